//! Parsers for the ids on a command line. They drop stray spaces, and ask the fleet for the whole of
//! a short id. A whole one costs no request.

use stockade_client::{Client, wire::IdKind};
use stockade_protocol::run::RunId;
use stockade_scan::printable;

use crate::remote::block_on;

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
    let said = |error: stockade_client::Error| {
        let hint = error.hint.map(|hint| format!("; {hint}"));
        printable(error.message + &hint.unwrap_or_default())
    };
    if !text.chars().any(char::is_alphanumeric) {
        return Err(shape);
    }
    let client = Client::from_env().map_err(said)?;
    let client = client.ok_or_else(|| format!("{shape}; only a fleet takes a short one"))?;
    let found = block_on(client.complete_id(kind, text)).map_err(|error| error.to_string())?;
    whole(&found.map_err(said)?)
}
