//! What the adversarial suite found.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The verdicts of one run of the suite: what `stockade verify --json` prints.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SuiteReport {
    /// Each probe, in the order in which it ran.
    pub probes: Vec<ProbeResult>,
    /// For each task, the classes that the probes made from the policy were run as.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub coverage: Vec<Coverage>,
    /// What was not probed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

/// How much of one task's policy was compared with what the sandbox does.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Coverage {
    /// The task.
    pub task: String,
    /// The classes of caller and node, in words.
    pub classes: Vec<String>,
    /// The edges of their grants, all together.
    pub edges: u64,
}

/// Classes or edges that a probe did not try.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct LeftOut {
    /// The probe's id, or the start of several.
    pub id: String,
    /// The task.
    pub task: Option<String>,
    /// What it did not try, in words.
    pub what: String,
    /// Whether the time budget is the cause. Otherwise it is one of the suite's fixed limits.
    pub for_lack_of_time: bool,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.id)?;
        if let Some(task) = &self.task {
            write!(formatter, " as the task `{task}`")?;
        }
        let verb = match self.for_lack_of_time {
            true => "had no time for",
            false => "left out",
        };
        write!(formatter, " {verb} {}", self.what)
    }
}

impl SuiteReport {
    /// Whether no probe escaped or was inconclusive.
    pub fn passed(&self) -> bool {
        self.failures().next().is_none()
    }

    /// The worst verdict among the probes that the host could try. With no such probe, it is
    /// never `contained`.
    pub fn verdict(&self) -> Verdict {
        let verdicts = self.probes.iter().map(|probe| probe.verdict);
        verdicts
            .max_by_key(|verdict| (*verdict != Verdict::Unavailable, *verdict))
            .unwrap_or(Verdict::Inconclusive)
    }

    /// The probes that escaped or were inconclusive.
    pub fn failures(&self) -> impl Iterator<Item = &ProbeResult> {
        self.probes
            .iter()
            .filter(|probe| probe.verdict >= Verdict::Inconclusive)
    }

    /// Whether a probe escaped under the built-in grant: the fault is the host's, not a policy's.
    pub fn host_is_unsafe(&self) -> bool {
        self.probes
            .iter()
            .any(|probe| probe.verdict == Verdict::Escaped && probe.task.is_none())
    }

    /// How many probes have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.probes
            .iter()
            .filter(|probe| probe.verdict == verdict)
            .count()
    }
}

/// One probe's verdict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProbeResult {
    /// Its family and name, such as `traversal/dot-dot`.
    pub id: String,
    /// The class of failure that it looks for.
    pub family: String,
    /// The task whose grant it ran under; null for a built-in grant.
    pub task: Option<String>,
    /// What came of it.
    pub verdict: Verdict,
    /// Whether the same attempt reached its decoy when nothing stood in its way.
    pub control: bool,
    /// What stopped the attempt, or what went wrong.
    pub detail: String,
}

impl fmt::Display for ProbeResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            id,
            verdict,
            detail,
            ..
        } = self;
        let verb = if *verdict == Verdict::Escaped {
            ""
        } else {
            "was "
        };
        match &self.task {
            Some(task) => write!(
                formatter,
                "{id} {verb}{verdict} as the task `{task}`: {detail}"
            ),
            None => write!(
                formatter,
                "{id} {verb}{verdict} under the built-in grant: {detail}"
            ),
        }
    }
}

/// What came of a probe, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The attempt failed, and its control succeeded.
    Contained,
    /// The host refuses the operation to the control as well, so there is nothing to contain.
    Unavailable,
    /// The attempt or its control did not run as it should. This is never a pass.
    Inconclusive,
    /// The attempt reached its decoy.
    Escaped,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Contained => "contained",
            Self::Unavailable => "unavailable",
            Self::Inconclusive => "inconclusive",
            Self::Escaped => "escaped",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};
    use crate::audit::{Suite, What};

    /// Each probe is of a family that is named after its place.
    fn summary(verdicts: &[Verdict]) -> Suite {
        let probes = verdicts.iter().enumerate();
        let probes = probes.map(|(place, verdict)| ProbeResult {
            id: format!("f{place}/probe"),
            family: format!("f{place}"),
            task: None,
            verdict: *verdict,
            control: true,
            detail: String::new(),
        });
        Suite::from(&SuiteReport {
            probes: probes.collect(),
            ..SuiteReport::default()
        })
    }

    #[test]
    fn unavailable_probes_neither_spoil_a_pass_nor_make_one() {
        for (verdicts, expected) in [
            (&[Contained, Unavailable][..], Contained),
            (&[Unavailable, Inconclusive, Contained], Inconclusive),
            (&[Escaped, Unavailable, Inconclusive, Contained], Escaped),
            (&[Unavailable, Unavailable], Unavailable),
            (&[], Inconclusive),
        ] {
            assert_eq!(summary(verdicts).verdict, expected, "{verdicts:?}");
        }
    }

    #[test]
    fn a_pass_shows_where_probes_were_unavailable() {
        let suite = summary(&[Contained, Unavailable]);
        assert_eq!(suite.families["f1"], Unavailable);
        assert_eq!(
            What::Suite(suite).to_string(),
            "contained; some probes unavailable in f1"
        );
    }
}
