//! `stockade policy test`: a folder's tests and invariants together.

use jiff::Timestamp;
use serde::Serialize;

use super::cases::{self, TestReport, Tests};
use super::counterexample::Counterexample;
use super::invariant::Invariant;
use super::prove::Proof;
use crate::folder::{FileKind, PolicyFolder};
use crate::invalid::{Invalid, quote};
use crate::mistake::{Mistakes, Severity};
use crate::report::Report;
use crate::set::PolicySet;

/// The outcome of a folder's tests and invariants.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Examination {
    /// The counts and the failures of both.
    #[serde(flatten)]
    pub report: TestReport,
    /// The names of the invariants that hold.
    pub proved: Vec<String>,
    /// A request for each that is broken. A failed invariant with none could not be settled.
    pub counterexamples: Vec<Counterexample>,
}

impl PolicySet {
    /// Runs the tests of `folder` against this set, and proves its invariants. The error is for
    /// those that cannot be read.
    pub fn test(&self, folder: &PolicyFolder) -> Result<TestReport, Mistakes> {
        Ok(self.examine(folder)?.report)
    }

    /// [`Self::test`], with what became of each invariant.
    pub fn examine(&self, folder: &PolicyFolder) -> Result<Examination, Mistakes> {
        self.examine_some(folder, |_| {})
    }

    /// [`Self::test`] without the tests whose answer depends on when they are run. For a folder
    /// that a server starts with, which must not fail because a permit has expired meanwhile.
    pub fn test_at_any_time(&self, folder: &PolicyFolder) -> Result<TestReport, Mistakes> {
        let timeless = |tests: &mut Tests| tests.cases.retain(|case| !case.follows_the_clock(self));
        Ok(self.examine_some(folder, timeless)?.report)
    }

    fn examine_some(
        &self,
        folder: &PolicyFolder,
        choose: impl FnOnce(&mut Tests),
    ) -> Result<Examination, Mistakes> {
        let report = Report::default();
        let mut tests = cases::read(&folder.texts(FileKind::Tests, &report), Some(self), &report);
        choose(&mut tests);
        let mut found = Examination {
            report: self.run_cases(&tests.cases, &report),
            ..Examination::default()
        };
        report.finish()?;
        let proofs = self.prove(&tests.invariants, Timestamp::now());
        for (invariant, proof) in tests.invariants.iter().zip(proofs) {
            found.add(invariant, proof);
        }
        Ok(found)
    }
}

impl Examination {
    fn add(&mut self, invariant: &Invariant, proof: Proof) {
        let name = quote(&invariant.name);
        let problem = match proof {
            Proof::Holds => {
                self.report.passed += 1;
                return self.proved.push(invariant.name.clone());
            }
            Proof::Unknown(why) => Invalid::new(
                format!("cannot tell whether the invariant {name} holds: {why}"),
                "compare values of the request only with constants, or add a forbid with the \
                 invariant's own condition",
            ),
            Proof::Broken(example) => {
                let problem = broken(&name, &example);
                self.counterexamples.push(*example);
                problem
            }
        };
        let failure = invariant.place.mistake(Severity::Error, problem);
        self.report.failures.push(failure);
    }
}

fn broken(name: &str, example: &Counterexample) -> Invalid {
    let Counterexample {
        task,
        action,
        resource,
        policies,
        ..
    } = example;
    let when = example.context.get("now").map(|now| format!(" at {now}"));
    let is_own = policies.iter().all(|id| id.starts_with("built-in "));
    let fix = match is_own {
        true => {
            "these are the task's own files: forbid them, or add `host_only = true` to the invariant"
        }
        false => "narrow that permit, or add a forbid",
    };
    Invalid::new(
        format!(
            "the invariant {name} is broken: for the task {}, `{action} {resource}` is allowed{} by `{}`",
            quote(task),
            when.unwrap_or_default(),
            policies.join("`, `")
        ),
        format!(
            "{fix}. The whole request: stockade policy explain DIR {}",
            example.arguments()
        ),
    )
}
