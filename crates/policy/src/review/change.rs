//! One line of a diff.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::invalid::printable;

/// One change of effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    /// The task that it concerns; `None` for all.
    pub task: Option<String>,
    /// Which way it goes.
    pub direction: Direction,
    /// What changes, such as `read /srv/data` or `limit memory: 1GiB -> 2GiB`.
    pub what: String,
    /// The condition of the policy behind it.
    pub when: Option<String>,
    /// The id of that policy.
    pub policy: Option<String>,
}

/// Which way a change goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// The new set grants this, and the old one did not.
    More,
    /// The old set granted this, and the new one may not.
    Less,
    /// It cannot be settled, and so counts as more.
    Unsettled,
}

impl Change {
    pub(super) fn new(direction: Direction, what: &str) -> Self {
        Self {
            task: None,
            direction,
            what: printable(what),
            when: None,
            policy: None,
        }
    }
}

/// One line, marked `+`, `-` or `?`.
impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.direction {
            Direction::More => '+',
            Direction::Less => '-',
            Direction::Unsettled => '?',
        };
        write!(f, "{mark} {}", self.what)?;
        self.when
            .iter()
            .try_for_each(|when| write!(f, " when {when}"))?;
        self.policy
            .iter()
            .try_for_each(|policy| write!(f, "  [{policy}]"))
    }
}
