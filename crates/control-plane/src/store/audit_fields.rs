//! What a search can ask of an audit record. The index of documents and the table's columns are both
//! taken from here, and so agree.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use stockade_policy::{Action, team_in_name};
use stockade_protocol::{link::Block, run::RunId};

/// One field with one value, such as the task `build`. The field is also a column.
pub(crate) type Term = (&'static str, String);
/// A match has one term of each list.
pub(crate) type Conditions = Vec<Vec<Term>>;

/// As a `kind`, the decisions that a shadow forbid would have denied.
pub(crate) const SHADOW: &str = "shadow";

/// The parts of a record's line from which its terms are taken.
#[derive(Default, Deserialize)]
pub(crate) struct AuditFields {
    #[serde(default)]
    pub(crate) seq: u64,
    pub(crate) time: Timestamp,
    pub(super) logged: Timestamp,
    kind: String,
    run: Option<String>,
    task: Option<String>,
    caller: Option<String>,
    node: Option<String>,
    pub(super) action: Option<String>,
    resource: Option<String>,
    detail: Option<String>,
    operation: Option<String>,
    #[serde(default)]
    arguments: Vec<String>,
    pub(super) shadowed: Option<IgnoredAny>,
}

impl AuditFields {
    /// The fields that [`Self::value`] knows.
    pub(super) const SEARCHABLE: [&str; 9] = [
        "kind", "run", "task", "team", "caller", "node", "host", "secret", "subject",
    ];

    pub(crate) fn terms(&self) -> impl Iterator<Item = Term> {
        let present = Self::SEARCHABLE
            .into_iter()
            .filter_map(|field| Some((field, self.value(field)?)));
        present.chain(self.shadowed.map(|_| ("kind", SHADOW.to_owned())))
    }

    pub(crate) fn has(&self, (field, value): &Term) -> bool {
        match (*field, value.as_str()) {
            ("kind", SHADOW) => self.shadowed.is_some(),
            _ => self.value(field).as_ref() == Some(value),
        }
    }

    pub(super) fn value(&self, field: &str) -> Option<String> {
        match field {
            "kind" => Some(self.kind.clone()),
            "run" => (self.run.clone()).or_else(|| self.act()?.run().map(String::from)),
            "task" => self.task.clone(),
            "team" => team_in_name(self.task.as_deref()?).map(String::from),
            "caller" => self.caller.clone(),
            "node" => (self.node.clone()).or_else(|| self.act()?.node().map(String::from)),
            "host" => self.host().map(plain_host),
            "secret" => self.secret().map(String::from),
            "subject" => self.act()?.subject(),
            _ => None,
        }
    }

    fn act(&self) -> Option<ActText<'_>> {
        Some(ActText {
            action: self.action.as_deref()?,
            actor: self.caller.as_deref().unwrap_or_default(),
            detail: self.detail.as_deref()?,
        })
    }

    /// The host of a decision on the network, without its port.
    fn host(&self) -> Option<&str> {
        let resource = self.resource.as_deref()?;
        let address = match self.action.as_deref()?.parse().ok()? {
            Action::Connect | Action::ReachPrivate => resource,
            Action::Request => resource.split('/').next()?.rsplit(' ').next()?,
            Action::UseSecret => resource.rsplit_once('@')?.1,
            _ => return None,
        };
        Some(address.rsplit_once(':')?.0)
    }

    /// The secret that was used, that an administrator changed, or that changed in a run.
    fn secret(&self) -> Option<&str> {
        if let Some("secret_changed" | "secret_ended") = self.operation.as_deref() {
            return self.arguments.first().map(String::as_str);
        }
        match self.action.as_deref()?.parse() {
            Ok(Action::UseSecret) => Some(self.resource.as_deref()?.rsplit_once('@')?.0),
            _ => self.act()?.secret(),
        }
    }
}

/// A host as it is indexed: in lower case, without brackets or a final dot.
pub(crate) fn plain_host(host: &str) -> String {
    let host = host.trim_matches(['[', ']']);
    host.trim_end_matches('.').to_ascii_lowercase()
}

/// The text of an `admin` or `refusal` record. Version 0.1.0 says only here what was acted on, so
/// the shape of each action's `detail` is a part of the log's format.
pub(crate) struct ActText<'a> {
    pub(crate) action: &'a str,
    pub(crate) actor: &'a str,
    pub(crate) detail: &'a str,
}

impl<'a> ActText<'a> {
    pub(crate) fn node(&self) -> Option<&'a str> {
        let named = match self.action {
            "node_enrolled" | "node_refused" => self.actor,
            action if action.starts_with("node_") => first_word(self.detail),
            _ => return None,
        };
        named.starts_with("node-").then_some(named)
    }

    pub(crate) fn run(&self) -> Option<RunId> {
        let named = match self.action {
            "run_cancelled" => self.detail,
            "caller_refused" => self.detail.strip_prefix("run ")?,
            "withheld_file_fetched" => self.detail.rsplit_once(" of run ")?.1,
            "snapshot_saved" | "token_created" => self.detail.split_once(" sandbox ")?.1,
            _ => return None,
        };
        first_word(named).parse().ok()
    }

    fn secret(&self) -> Option<&'a str> {
        (self.action.starts_with("secret_")).then(|| first_word(self.detail))
    }

    /// The caller or the task that was stopped or let back in, as a [`Block`] is printed.
    fn subject(&self) -> Option<String> {
        let holder = self.detail.split_once(" for ").map(|(_, rest)| rest);
        let name = match self.action {
            "blocked" | "unblocked" => return Some(self.detail.to_owned()),
            "suspended" | "reinstated" => self.detail.split('`').nth(1)?,
            "token_revoked" => first_word(holder.unwrap_or(self.detail)),
            _ => return None,
        };
        Some(Block::Caller(name.to_owned()).to_string())
    }
}

fn first_word(text: &str) -> &str {
    text.split([' ', ':', ',']).next().unwrap_or_default()
}
