//! Whether a file may leave its sandbox, and what its caller is told.

use stockade_policy::{Decision, Denial, Grant, LimitRule};
use stockade_protocol::run::Finding;

use crate::files::collector::Item;

/// Whether a file may leave.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Verdict {
    Release,
    Withhold,
}

impl Verdict {
    /// A file is released only if Cedar allows every one of its findings.
    fn of(answers: &[Decision]) -> Self {
        if answers.iter().all(Result::is_ok) {
            Self::Release
        } else {
            Self::Withhold
        }
    }
}

/// The verdict on one file, and what the caller is told about it.
pub(super) struct Judgement {
    pub(super) verdict: Verdict,
    /// Each finding, with advice if it was denied.
    pub(super) findings: Vec<Finding>,
    pub(super) denials: Vec<Denial>,
}

/// Sums up the decision on each finding in one file.
pub(super) fn judge(
    grant: &Grant,
    limit_rule: LimitRule,
    item: &Item,
    found: Vec<stockade_scan::Finding>,
    answers: Vec<Decision>,
) -> Judgement {
    let mut judgement = Judgement {
        verdict: Verdict::of(&answers),
        findings: Vec::new(),
        denials: Vec::new(),
    };
    for (finding, answer) in found.into_iter().zip(answers) {
        let unchanged = !item.introduces(finding.kind);
        let denial = answer.err().map(|denial| Denial {
            advice: Some(advice(&denial, &grant.task, unchanged, limit_rule)),
            ..denial
        });
        judgement.findings.push(Finding {
            kind: finding.kind.to_string(),
            detail: finding.detail,
            place: finding.place,
            unchanged,
            advice: denial.as_ref().and_then(|denial| denial.advice.clone()),
        });
        judgement.denials.extend(denial);
    }
    judgement
}

/// What the forbid says, or the approval or the permit that is missing.
fn advice(denial: &Denial, task: &str, unchanged: bool, limit_rule: LimitRule) -> String {
    if denial.is_forbid() {
        return denial.advice.as_ref().unwrap_or(&denial.reason).clone();
    }
    let kind = &denial.resource;
    if denial.advice.is_some() {
        return format!("The finding `{kind}` stays back: {}.", denial.reason);
    }
    let condition = if unchanged {
        " unless { context.introduced }"
    } else {
        ""
    };
    let permit = format!(
        r#"permit (principal == Task::{task:?}, action == Action::"release", resource == Finding::"{kind}"){condition};"#
    );
    match limit_rule {
        LimitRule::Set => format!("Pass --release {kind}, or add to the policy: {permit}"),
        LimitRule::LowerOnly => format!("To release it, the policy needs: {permit}"),
    }
}

#[cfg(test)]
mod tests {
    use stockade_policy::Allowed;

    use super::*;

    #[test]
    fn one_denial_withholds_a_file_whatever_its_text() {
        let allowed = || Ok(Allowed::default());
        assert_eq!(Verdict::of(&[]), Verdict::Release);
        assert_eq!(Verdict::of(&[allowed(), allowed()]), Verdict::Release);
        for text in [None, Some(""), Some("allowed")] {
            let denial = Denial {
                action: "release".into(),
                resource: "script".into(),
                policies: Vec::new(),
                reason: text.unwrap_or_default().into(),
                advice: text.map(Into::into),
            };
            let answers = [allowed(), Err(denial), allowed()];
            assert_eq!(Verdict::of(&answers), Verdict::Withhold, "{text:?}");
        }
    }
}
