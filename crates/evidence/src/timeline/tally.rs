//! What a node's passes found, apart from the time that they cover.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use stockade_protocol::{
    audit::Suite,
    evidence::{Pass, SignedPass},
    suite::Verdict,
};

use super::Seen;
use crate::{
    questions::QUESTIONS,
    report::{Finding, Node, Software, State},
};

/// For each node. The worst are kept.
const MAX_FINDINGS: usize = 200;

#[derive(Default)]
pub(super) struct Tally {
    passes: u64,
    failed_passes: u64,
    failed_questions: BTreeSet<String>,
    software: Vec<Software>,
    findings: BTreeMap<(Reverse<Verdict>, String, Option<String>), Finding>,
    findings_omitted: bool,
    first_failure: Option<SignedPass>,
    last_pass: Option<SignedPass>,
}

/// What a record says, if it is genuine.
pub(super) fn state_of(suite: &Suite) -> State {
    match (&suite.pass, suite.verdict) {
        (Some(signed), _) => State::of(&signed.pass),
        (None, Verdict::Escaped) => State::Escaped,
        (None, Verdict::Inconclusive) => State::Inconclusive,
        (None, Verdict::Contained | Verdict::Unavailable) => State::Unsigned,
    }
}

impl Tally {
    pub(super) fn entries(&self) -> usize {
        self.software.len() + self.findings.len()
    }

    pub(super) fn add(&mut self, Seen { seq, time, suite }: Seen) {
        let has_failed = state_of(&suite) >= State::Inconclusive;
        self.passes += 1;
        self.failed_passes += u64::from(has_failed);
        let finding = |id: &str, task: &Option<String>, verdict, reason: &str| Finding {
            id: id.to_owned(),
            task: task.clone(),
            verdict,
            reason: reason.to_owned(),
            seq,
            first: time,
            last: time,
            passes: 0,
        };
        let Some(signed) = suite.pass else {
            for probe in &suite.failures {
                let bear = QUESTIONS.iter().filter(|it| it.is_tested_by(&probe.id));
                self.failed_questions
                    .extend(bear.map(|it| it.name.to_owned()));
                self.note(finding(
                    &probe.id,
                    &probe.task,
                    probe.verdict,
                    &probe.detail,
                ));
            }
            self.last_pass = None;
            return;
        };
        for probe in &signed.pass.not_contained {
            self.note(finding(
                &probe.id,
                &probe.task,
                probe.verdict,
                &probe.reason,
            ));
        }
        self.note_pass(&signed.pass, time);
        if has_failed {
            self.first_failure.get_or_insert_with(|| (*signed).clone());
        }
        self.last_pass = Some(*signed);
    }

    fn note(&mut self, new: Finding) {
        let (key, time) = (
            (Reverse(new.verdict), new.id.clone(), new.task.clone()),
            new.last,
        );
        let finding = self.findings.entry(key).or_insert(new);
        (finding.last, finding.passes) = (time, finding.passes + 1);
        if self.findings.len() > MAX_FINDINGS {
            self.findings.pop_last();
            self.findings_omitted = true;
        }
    }

    fn note_pass(&mut self, pass: &Pass, time: Timestamp) {
        for question in &QUESTIONS {
            let counts = pass.questions.get(question.name);
            if counts.is_some_and(|counts| counts.has_failure()) {
                self.failed_questions.insert(question.name.into());
            }
        }
        match self.software.last_mut() {
            Some(software) if software.host == pass.host => software.last = time,
            _ => self.software.push(Software {
                host: pass.host.clone(),
                first: time,
                last: time,
            }),
        }
    }

    /// A node with what was found, and with no time.
    pub(super) fn into_node(self, id: String) -> Node {
        Node {
            passes: self.passes,
            failed_passes: self.failed_passes,
            failed_questions: self.failed_questions,
            software: self.software,
            findings: self.findings.into_values().collect(),
            findings_omitted: self.findings_omitted,
            first_failure: self.first_failure.filter(|signed| signed.is_by(&id)),
            last_pass: self.last_pass.filter(|signed| signed.is_by(&id)),
            id,
            labels: BTreeMap::new(),
            from: Timestamp::UNIX_EPOCH,
            to: Timestamp::UNIX_EPOCH,
            left: None,
            bad_signatures: 0,
            spans: Vec::new(),
        }
    }
}
