//! What the adversarial suite last found on a node, as the context of `run` has it.

use serde::{Deserialize, Serialize};

use crate::invalid::{Invalid, choices, quote};
use crate::quantity::TimeSpan;

/// The two keys of the context.
pub(crate) const VERDICT: &str = "verdict";
pub(crate) const VERDICT_AGE: &str = "verdict_age";

/// Every value of `context.verdict`.
pub(crate) const VERDICTS: [&str; 5] =
    ["contained", "unavailable", "inconclusive", "escaped", NONE];
/// That of a host on which no pass has run.
pub(crate) const NONE: &str = "none";
/// The age of that verdict: 100 years, so that no test for a fresh pass accepts it.
pub(crate) const NEVER_MS: i64 = 36_500 * 86_400_000;

/// A node's verdict with its age. The default is that of a local run, which has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeVerdict {
    /// `context.verdict`
    pub verdict: String,
    /// `context.verdict_age`: the time since the pass ended.
    pub age_ms: u64,
}

impl Default for NodeVerdict {
    fn default() -> Self {
        Self {
            verdict: NONE.into(),
            age_ms: NEVER_MS.unsigned_abs(),
        }
    }
}

impl NodeVerdict {
    /// Reads the two keys of a question. A verdict without an age is fresh.
    pub(crate) fn parse(verdict: Option<&str>, age: Option<&str>) -> Result<Option<Self>, Invalid> {
        let age = age.map(str::parse::<TimeSpan>).transpose()?;
        match (verdict.map(parse_verdict).transpose()?, age) {
            (None, None) => Ok(None),
            (Some(NONE), None) => Ok(Some(Self::default())),
            (None | Some(NONE), Some(_)) => Err(Invalid::new(
                "`verdict_age` is the age of a verdict, and the context has none",
                "add one, as in verdict=contained",
            )),
            (Some(verdict), age) => Ok(Some(Self {
                verdict: verdict.into(),
                age_ms: age.map_or(0, |TimeSpan(ms)| ms),
            })),
        }
    }
}

pub(crate) fn parse_verdict(text: &str) -> Result<&'static str, Invalid> {
    let known = VERDICTS.into_iter().find(|known| *known == text);
    known.ok_or_else(|| {
        Invalid::new(
            format!("{} is not a verdict", quote(text)),
            choices(text, "verdicts", VERDICTS),
        )
    })
}
