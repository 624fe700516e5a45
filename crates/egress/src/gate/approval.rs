//! Puts a question that only a person's agreement can allow to the run's approver.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use stockade_policy::{Action, Approval, Decider, Denial};

use super::question::Question;

/// Finds a person who may agree to what a task wants of the network.
pub trait Approver: Send + Sync {
    /// The group of whoever agreed, or else why nobody did, as the end of a sentence.
    fn ask(&self, wish: Wish, approval: Approval) -> BoxFuture<'_, Result<String, String>>;
}

/// What a task wants of the network.
pub struct Wish {
    /// `connect`, `request` or `install`.
    pub action: Action,
    /// What it is aimed at, as in a denial.
    pub resource: String,
    /// The rest of the question.
    pub details: BTreeMap<String, String>,
}

/// A question, with the approver's answer if it was put to one.
pub(super) struct Asked {
    pub(super) question: Arc<Question>,
    pub(super) answer: Option<Result<String, String>>,
}

impl Asked {
    /// An agreement counts under any revision that lets the same group give it.
    pub(super) fn ask(&self, decider: &Decider) -> Result<(), Denial> {
        let informed = self.answer.as_ref().and_then(|answer| match answer {
            Ok(group) => Some(decider.approved(self.question.wish()?.action, group)),
            Err(why) => Some(decider.unapproved(why)),
        });
        let decider = informed.as_ref().unwrap_or(decider);
        self.question.ask(decider).map(drop)
    }
}

impl Question {
    /// The question as a person is shown it. `None` for one that no approval can allow.
    pub(super) fn wish(&self) -> Option<Wish> {
        let (action, resource, details) = match self {
            Self::Tunnel(to) => (Action::Connect, to.to_string(), Vec::new()),
            Self::Request { wanted, secrets } => (
                Action::Request,
                format!("{} {}{}", wanted.method, wanted.to, wanted.path),
                vec![
                    ("query", wanted.query.clone().unwrap_or_default()),
                    ("secrets", secrets.join(", ")),
                    ("tls", wanted.tls.to_string()),
                ],
            ),
            Self::Install {
                package,
                version,
                binary,
                ..
            } => (
                Action::Install,
                format!("{package}@{version}"),
                vec![("runs code as it installs", (!binary).to_string())],
            ),
            Self::Dial(_) | Self::DialPrivate(..) => return None,
        };
        let details = details.into_iter().filter(|(_, value)| !value.is_empty());
        Some(Wish {
            action,
            resource,
            details: details.map(|(key, value)| (key.into(), value)).collect(),
        })
    }
}
