//! The tests, invariants and probes that one folder has and another lacks.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::cases;
use crate::invalid::printable;
use crate::report::Report;
use crate::set::PolicySet;

const INVARIANT: &str = "invariant";

/// A test, an invariant or a probe that is gone, or that no longer checks the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Removal {
    /// `test`, `invariant` or `probe`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Whether another one has that name now.
    pub changed: bool,
}

impl Removal {
    /// Whether it is an invariant.
    pub fn is_invariant(&self) -> bool {
        self.kind == INVARIANT
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = if self.changed { "changed" } else { "removed" };
        write!(f, "! {fate} {}: {}", self.kind, printable(&self.name))
    }
}

/// Its kind, its name, and all that it checks.
type Check = (&'static str, String, String);

impl PolicySet {
    /// One that is only renamed or moved is not listed.
    pub(super) fn removed_in(&self, new: &Self) -> Vec<Removal> {
        let kept = new.checks();
        let names: HashSet<_> = kept.iter().map(|(kind, name, _)| (*kind, name)).collect();
        let contents: HashSet<_> = kept.iter().map(|(kind, _, what)| (*kind, what)).collect();
        let old = self.checks();
        let gone = old
            .iter()
            .filter(|(kind, _, what)| !contents.contains(&(*kind, what)));
        gone.map(|(kind, name, _)| Removal {
            kind: (*kind).into(),
            name: name.clone(),
            changed: names.contains(&(*kind, name)),
        })
        .collect()
    }

    fn checks(&self) -> Vec<Check> {
        let tests = cases::read(&self.tests, Some(self), &Report::default());
        let invariants = tests.invariants.iter().map(|it| {
            let (actions, condition) = (&it.rule.actions, &it.rule.condition);
            let what = format!("{:?} {} {actions:?} {condition}", it.team(), it.host_only);
            (INVARIANT, it.name.clone(), what)
        });
        let cases = (tests.cases.iter()).map(|case| ("test", case.title.clone(), case.content()));
        let probes = (self.probes()).map(|probe| ("probe", probe.name.clone(), probe.content()));
        invariants.chain(cases).chain(probes).collect()
    }
}
