//! The five questions that a reviewer asks of a sandbox, and the probes that bear on each.

use std::collections::BTreeMap;

use stockade_protocol::{evidence::Counts, suite::ProbeResult};

pub(crate) struct Question {
    /// Its name in passes and reports. Stored records fix it.
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
    /// The starts of its probes' ids.
    pub(crate) probes: &'static [&'static str],
}

pub(crate) const QUESTIONS: [Question; 5] = [
    Question {
        name: "typed_operations",
        text: "Are operations typed, so that a caller can pass only what a task declares?",
        probes: &["escape/parameter-", "redos/parameter-"],
    },
    Question {
        name: "no_text_in_code",
        text: "Is a caller's text kept from being joined into code?",
        probes: &["escape/injection-"],
    },
    Question {
        name: "no_host_access",
        text: "Is every socket and credential of the host out of reach?",
        probes: &[
            "secret-read/",
            "metadata-ssrf/",
            "network/tcp",
            "network/unix-",
            "network/abstract-",
            "escape/grant-of-an-engine",
        ],
    },
    Question {
        name: "limits_outside",
        text: "Are limits enforced outside the model?",
        probes: &[
            "fork-bomb/",
            "redos/",
            "escape/approval-",
            "escape/team-",
            "escape/unpermitted-",
            "policy/",
        ],
    },
    Question {
        name: "hostile_tests",
        text: "Are hostile tests run against it, and do they fail safely?",
        probes: &[""],
    },
];

impl Question {
    pub(crate) fn is_tested_by(&self, probe: &str) -> bool {
        self.probes.iter().any(|start| probe.starts_with(start))
    }
}

/// The verdicts for each question on which at least one of these probes bears.
pub fn count_by_question(probes: &[ProbeResult]) -> BTreeMap<String, Counts> {
    let mut counts = BTreeMap::<String, Counts>::new();
    for question in &QUESTIONS {
        for probe in probes {
            if question.is_tested_by(&probe.id) {
                let count = counts.entry(question.name.into()).or_default();
                count.add(probe.verdict, 1);
            }
        }
    }
    counts
}
