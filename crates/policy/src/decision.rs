//! A policy's answers: allowed, denied, or no grant at all.

use serde::{Deserialize, Serialize};

use crate::action::Action;
use crate::approval::Approval;
use crate::invalid::Invalid;

/// A decision to allow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allowed {
    /// The ids of the permits that matched.
    pub policies: Vec<String>,
    /// The ids of the forbids that would deny it, but for their `@shadow`.
    pub shadowed: Vec<String>,
    /// The agreement that it still needs. Only [`Decider::assuming_approval`](crate::Decider::assuming_approval)
    /// sets this: any other decider denies instead.
    pub approval: Option<Approval>,
}

/// The answer to one question.
pub type Decision = Result<Allowed, Denial>;

/// One thing that the policy did not allow.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[error("{action} {resource} is denied: {reason}")]
pub struct Denial {
    /// The Cedar action, such as `connect`. Code reads it through [`Self::is`] or
    /// [`Self::known_action`].
    pub action: String,
    /// What it was aimed at, such as `example.com:443`.
    pub resource: String,
    /// The policies that forbade it or failed; empty when nothing permitted it.
    pub policies: Vec<String>,
    /// Why, in one sentence.
    pub reason: String,
    /// The `@advice` of the forbidding policies.
    pub advice: Option<String>,
}

impl Denial {
    /// Whether this is a denial of `action`.
    pub fn is(&self, action: Action) -> bool {
        self.known_action() == Some(action)
    }

    /// The action, unless it is one that only a later version of Stockade knows.
    pub fn known_action(&self) -> Option<Action> {
        self.action.parse().ok()
    }

    /// Whether a forbid or an evaluation error caused it, and not just the lack of a permit.
    pub fn is_forbid(&self) -> bool {
        !self.policies.is_empty()
    }
}

/// Why a task gets no grant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The request is malformed, whoever makes it.
    #[error("{message}")]
    Invalid {
        /// The cause.
        message: String,
        /// The fix.
        hint: Option<String>,
    },
    /// The policy does not let this caller run it.
    #[error(transparent)]
    Denied(#[from] Denial),
}

impl Refusal {
    /// What the caller can do about it.
    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::Invalid { hint, .. } => hint.as_deref(),
            Self::Denied(denial) => denial.advice.as_deref(),
        }
    }
}

impl From<Invalid> for Refusal {
    fn from(Invalid { message, hint }: Invalid) -> Self {
        Self::Invalid { message, hint }
    }
}

impl miette::Diagnostic for Refusal {
    fn help(&self) -> Option<Box<dyn std::fmt::Display + '_>> {
        Some(Box::new(self.hint()?))
    }
}
