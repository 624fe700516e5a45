//! Parsers for the ids on a command line. They drop stray spaces, and ask the fleet for the whole of
//! a short id. A whole one costs no request.

use stockade_client::{Client, Error, wire::IdKind};
use stockade_protocol::run::RunId;
use stockade_scan::printable;

use crate::remote::block_on;

const NODE_DIGITS: usize = 12;

/// A run, or an open sandbox.
pub(crate) fn run(text: &str) -> Result<RunId, String> {
    complete(IdKind::Runs, "a run's", text)
}

pub(crate) fn approval(text: &str) -> Result<RunId, String> {
    complete(IdKind::Approvals, "a request's", text)
}

pub(crate) fn snapshot(text: &str) -> Result<RunId, String> {
    complete(IdKind::Snapshots, "a snapshot's", text)
}

pub(crate) fn archive(text: &str) -> Result<RunId, String> {
    complete(IdKind::Kept, "an archive's", text)
}

/// For a node's id in a request's body. In a path or a filter, the server completes it.
pub(crate) fn node(text: &str) -> Result<String, String> {
    let text = text.trim();
    let digits = text.strip_prefix("node-").unwrap_or(text);
    let is_short = (1..NODE_DIGITS).contains(&digits.len()) || digits == text;
    let is_hex = !digits.is_empty() && digits.chars().all(|digit| digit.is_ascii_hexdigit());
    match Client::from_env() {
        Ok(Some(client)) if is_short && is_hex => ask(&client, IdKind::Nodes, text),
        _ => Ok(text.to_owned()),
    }
}

/// The snapshot of `--from`. Without a fleet, the run itself says what is wrong with it.
pub(crate) fn origin(text: &str) -> Result<String, String> {
    let text = text.trim();
    match whole(text).is_err() && matches!(Client::from_env(), Ok(Some(_))) {
        true => snapshot(text).map(String::from),
        false => Ok(text.to_owned()),
    }
}

/// An id that no server knows, such as that of a command in a sandbox.
pub(crate) fn whole(text: &str) -> Result<RunId, String> {
    text.trim().parse().map_err(|error| format!("{error}"))
}

fn complete(kind: IdKind, whose: &str, text: &str) -> Result<RunId, String> {
    let text = text.trim();
    if let Ok(id) = text.parse() {
        return Ok(id);
    }
    let shape = format!("{whose} id has 26 letters and digits");
    if !text.chars().any(char::is_alphanumeric) {
        return Err(shape);
    }
    let client = Client::from_env().map_err(one_line)?;
    let client = client.ok_or_else(|| format!("{shape}; only a fleet takes a short one"))?;
    whole(&ask(&client, kind, text)?)
}

fn ask(client: &Client, kind: IdKind, short: &str) -> Result<String, String> {
    let found = block_on(client.complete_id(kind, short)).map_err(|error| error.to_string())?;
    found.map_err(one_line)
}

fn one_line(error: Error) -> String {
    let hint = error.hint.map(|hint| format!("; {hint}"));
    printable(error.message + &hint.unwrap_or_default())
}
