//! Permits that allow only once a person has agreed: `@approval("GROUP")`.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::invalid::{Invalid, is_invisible, quote};
use crate::quantity::TimeSpan;

const SHORTEST_WAIT: TimeSpan = TimeSpan(1000);
const MAX_GROUP_BYTES: usize = 256;

/// Whose agreement something needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Approval {
    /// A member of any one of these may agree.
    pub groups: BTreeSet<String>,
    /// The ids of the permits that name them.
    pub policies: BTreeSet<String>,
    /// How long the request waits before it is denied.
    pub wait: TimeSpan,
}

impl Approval {
    /// The most that `@approvalWait` can state.
    pub const LONGEST_WAIT: TimeSpan = TimeSpan(3_600_000);

    /// Each permit allows by itself, so either agreement will do.
    pub(crate) fn or(mut self, other: Self) -> Self {
        self.groups.extend(other.groups);
        self.policies.extend(other.policies);
        self.wait = TimeSpan(self.wait.0.max(other.wait.0));
        self
    }
}

/// Such as "the approval of `security`".
impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = Vec::from_iter(self.groups.iter().map(String::as_str));
        write!(f, "the approval of `{}`", groups.join("` or `"))
    }
}

/// Reads the value of `@approval`.
pub(crate) fn parse_group(text: &str) -> Result<String, Invalid> {
    let is_odd = text.contains(is_invisible) || text.trim() != text;
    if is_odd || !(1..=MAX_GROUP_BYTES).contains(&text.len()) {
        return Err(Invalid::new(
            format!("{} cannot be the name of a group", quote(text)),
            format!(
                "write `@approval(\"GROUP\")`, with 1 to {MAX_GROUP_BYTES} bytes and no control \
                 character or outer space"
            ),
        ));
    }
    Ok(text.to_owned())
}

/// Reads the value of `@approvalWait`.
pub(crate) fn parse_wait(text: &str) -> Result<TimeSpan, Invalid> {
    let (wait, longest): (TimeSpan, _) = (text.parse()?, Approval::LONGEST_WAIT);
    if !(SHORTEST_WAIT.0..=longest.0).contains(&wait.0) {
        return Err(Invalid::new(
            format!("a request cannot wait {wait} for its approval"),
            format!("give a time from {SHORTEST_WAIT} to {longest}"),
        ));
    }
    Ok(wait)
}
