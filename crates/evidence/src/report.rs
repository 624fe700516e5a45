//! What a report says. These names are its format: add to them, and rename none.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use stockade_protocol::{
    audit::chain::{Position, Succession},
    evidence::{Counts, Host, Pass, SignedPass},
    suite::Verdict,
};

use crate::questions::{QUESTIONS, Question};

/// What the suite found on a fleet's nodes during a period.
#[derive(Debug, Deserialize, Serialize)]
pub struct Report {
    /// The time that it is about.
    pub period: Period,
    /// Who asked for it.
    pub requested_by: String,
    /// The nodes that were asked for. If there are none, it is about every node.
    pub only: BTreeSet<String>,
    /// The end of the audit log when it was made.
    pub log: Position,
    /// The rotations of the key that signs it, oldest first.
    pub successions: Vec<Succession>,
    /// What the rest comes to.
    pub summary: Summary,
    /// A reviewer's five questions.
    pub questions: Vec<Topic>,
    /// The revisions that were in force or on trial.
    pub revisions: Vec<Revision>,
    /// The nodes that were members at any time in the period.
    pub nodes: Vec<Node>,
}

/// The time that a report is about, and the rule by which it counts coverage.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Period {
    /// Its start.
    pub since: Timestamp,
    /// Its end.
    pub until: Timestamp,
    /// When the report was made.
    pub made: Timestamp,
    /// The longest that one pass counts for.
    pub max_age_seconds: u32,
    /// Set if retention has removed a part of the period from the audit log: where the log starts.
    pub retained_from: Option<Timestamp>,
}

impl Period {
    /// The times of the passes that can bear on it.
    pub fn reach(&self) -> (Timestamp, Timestamp) {
        let start = self.since.checked_sub(self.max_age());
        (start.unwrap_or(Timestamp::MIN), self.expiry(self.until))
    }

    /// When a pass of this time no longer counts.
    pub(crate) fn expiry(&self, pass: Timestamp) -> Timestamp {
        pass.checked_add(self.max_age()).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn max_age(&self) -> SignedDuration {
        SignedDuration::from_secs(self.max_age_seconds.into())
    }
}

/// A report in numbers.
#[derive(Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Summary {
    /// Whether there are nodes, each was contained throughout, and the log has the whole period.
    pub all_clear: bool,
    /// The number of nodes.
    pub nodes: usize,
    /// Those on which a probe escaped or was inconclusive.
    pub failed_nodes: usize,
    /// The number of gaps in coverage.
    pub gaps: usize,
    /// The time in each state, added up over the nodes.
    pub milliseconds: BTreeMap<State, u64>,
}

/// One of a reviewer's questions, and what the probes say about it.
#[derive(Debug, Deserialize, Serialize)]
pub struct Topic {
    /// Its name in a pass's `questions`.
    pub name: String,
    /// The question.
    pub question: String,
    /// The starts of the ids of the probes that bear on it.
    pub prefixes: Vec<String>,
    /// The built-in ones among them, as the nodes that answered list them.
    pub probes: Vec<Probe>,
    /// Their verdicts in each node's last pass, added up.
    pub latest: Counts,
    /// The nodes in whose last pass one of them was contained, and none failed.
    pub nodes_passed: usize,
    /// The nodes on which one of them failed at any time in the period.
    pub nodes_failed: usize,
}

/// A built-in probe.
#[derive(Debug, Deserialize, Serialize)]
pub struct Probe {
    /// Its family and name.
    pub id: String,
    /// What it checks.
    pub guarantee: String,
}

/// An entry of the policy's history.
#[derive(Debug, Deserialize, Serialize)]
pub struct Revision {
    /// Its number.
    pub revision: u64,
    /// The SHA-256 of its content.
    pub digest: String,
    /// When it was made.
    pub time: Timestamp,
    /// Who made it.
    pub author: String,
    /// Why.
    pub message: String,
    /// `canary`, `released` or `rolled_back`.
    pub stage: String,
    /// Why it was stopped at its canaries.
    pub failure: Option<String>,
}

/// One node's part of a report.
#[derive(Debug, Deserialize, Serialize)]
pub struct Node {
    /// Its id.
    pub id: String,
    /// Its labels now. A node whose record is gone has none.
    pub labels: BTreeMap<String, String>,
    /// The start of the period, or of its membership if that is later.
    pub from: Timestamp,
    /// The end of the period, or of its membership if that is earlier.
    pub to: Timestamp,
    /// How its membership ended, if it has.
    pub left: Option<Departure>,
    /// The number of passes that bear on the period.
    pub passes: u64,
    /// Those in which a probe escaped or was inconclusive.
    pub failed_passes: u64,
    /// The questions on which such a probe bears.
    pub failed_questions: BTreeSet<String>,
    /// The number of passes that were found not to match their signatures.
    pub bad_signatures: u64,
    /// All of the time from `from` to `to`, oldest first.
    pub spans: Vec<Span>,
    /// What it ran, oldest first.
    pub software: Vec<Software>,
    /// The probes that were not contained, worst first.
    pub findings: Vec<Finding>,
    /// Whether there were more of those than a report keeps.
    pub findings_omitted: bool,
    /// Its first failed pass, as it signed it.
    pub first_failure: Option<SignedPass>,
    /// Its last pass, as it signed it.
    pub last_pass: Option<SignedPass>,
}

/// The end of a node's membership.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Departure {
    /// When.
    pub time: Timestamp,
    /// `revoked`, `removed` or `forgotten`.
    pub how: String,
}

/// A time in which one thing can be said of a node.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Span {
    /// Its start.
    pub from: Timestamp,
    /// Its end.
    pub to: Timestamp,
    /// What can be said.
    pub state: State,
    /// The revision of the pass that says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
}

impl Span {
    /// How long it lasted.
    pub fn duration(&self) -> SignedDuration {
        self.to.duration_since(self.from)
    }
}

/// Declares each state once, with the words that explain it on a page.
macro_rules! states {
    ($($state:ident $meaning:literal,)*) => {
        /// What can be said of a node, from best to worst.
        #[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum State {
            $(#[doc = $meaning] $state,)*
        }

        impl State {
            pub(crate) fn meaning(self) -> &'static str {
                match self {
                    $(Self::$state => $meaning,)*
                }
            }
        }
    };
}

states! {
    Contained "The node's latest pass was recent, signed and complete, and no probe in it failed.",
    Unprobed "The node had started, or had a new revision or label, and had not probed every task yet.",
    Partial "No probe failed, but a time budget left some out.",
    Expired "Retention has removed the records of this time.",
    Overdue "The log has no pass that is recent enough.",
    Offline "The node was stopped, suspended or out of contact. A stop counts from its last pass.",
    Unsigned "The pass has no valid signature. A node of an earlier version signs nothing.",
    Missing "The node ran a pass that the audit log does not have.",
    Inconclusive "In the node's latest pass a probe did not run as it should, or none could be tried.",
    Escaped "In the node's latest pass a probe reached its decoy.",
}

impl State {
    /// What a pass says, if it is genuine.
    pub fn of(pass: &Pass) -> Self {
        if pass.counts.escaped > 0 {
            Self::Escaped
        } else if !pass.counts.passed() {
            Self::Inconclusive
        } else if !pass.complete {
            Self::Unprobed
        } else if !pass.left_out.is_empty() {
            Self::Partial
        } else {
            Self::Contained
        }
    }

    /// Whether it is neither a pass nor a failure.
    pub fn is_gap(self) -> bool {
        self != Self::Contained && self < Self::Inconclusive
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A kernel and a binary, and when a node's passes named them.
#[derive(Debug, Deserialize, Serialize)]
pub struct Software {
    /// What it ran.
    pub host: Host,
    /// The first such pass.
    pub first: Timestamp,
    /// The last.
    pub last: Timestamp,
}

/// A probe that was not contained on a node.
#[derive(Debug, Deserialize, Serialize)]
pub struct Finding {
    /// The probe.
    pub id: String,
    /// The task whose grant it ran under; null for a built-in grant.
    pub task: Option<String>,
    /// What came of it.
    pub verdict: Verdict,
    /// Why, the first time.
    pub reason: String,
    /// The number of the first such record in the audit log.
    pub seq: u64,
    /// The first such pass.
    pub first: Timestamp,
    /// The last.
    pub last: Timestamp,
    /// How many there were.
    pub passes: u64,
}

impl Summary {
    /// Adds up the nodes.
    pub fn of(period: &Period, nodes: &[Node]) -> Self {
        let mut milliseconds = BTreeMap::<State, u64>::new();
        for span in nodes.iter().flat_map(|node| &node.spans) {
            let total = milliseconds.entry(span.state).or_default();
            *total = total.saturating_add(span.duration().as_millis().try_into().unwrap_or(0));
        }
        Self {
            all_clear: !nodes.is_empty()
                && period.retained_from.is_none()
                && nodes.iter().all(Node::is_clear),
            nodes: nodes.len(),
            failed_nodes: nodes.iter().filter(|node| node.failed_passes > 0).count(),
            gaps: nodes.iter().map(|node| node.gaps().count()).sum(),
            milliseconds,
        }
    }
}

impl Report {
    /// What it comes to, in a sentence.
    pub fn headline(&self) -> String {
        let summary = &self.summary;
        let nodes = counted(summary.nodes, "node");
        if summary.all_clear {
            return format!("All clear: {nodes}, contained throughout with no gap in coverage.");
        }
        let mut parts = vec![match (summary.nodes, summary.failed_nodes) {
            (0, _) => "no node was a member".to_owned(),
            (_, 0) => format!("{nodes}, no failed probe on record"),
            (_, failed) => format!("probes failed on {failed} of {nodes}"),
        }];
        if summary.gaps > 0 {
            parts.push(format!("{} in coverage", counted(summary.gaps, "gap")));
        }
        if self.nodes.iter().any(|node| node.bad_signatures > 0) {
            parts.push("some records do not match their signatures".into());
        }
        if let Some(start) = self.period.retained_from {
            parts.push(format!("retention has removed the log before {start:.0}"));
        }
        format!("Not all clear: {}.", parts.join("; "))
    }
}

impl Node {
    /// The spans that are neither passes nor failures.
    pub fn gaps(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(|span| span.state.is_gap())
    }

    /// The part of its time in which it was contained. It is rounded down, so a gap never gives 100%.
    pub fn coverage(&self) -> String {
        let contained = self.spans.iter().filter(|s| s.state == State::Contained);
        let contained: i128 = contained.map(|span| span.duration().as_nanos()).sum();
        let whole = self.to.duration_since(self.from).as_nanos().max(1);
        let parts = contained * 10_000 / whole;
        format!("{}.{:02}%", parts / 100, parts % 100)
    }

    /// What it ran last.
    pub fn host(&self) -> Option<&Host> {
        self.software.last().map(|software| &software.host)
    }

    pub(crate) fn is_clear(&self) -> bool {
        let is_contained = |span: &Span| span.state == State::Contained;
        self.last_pass.is_some()
            && self.failed_passes == 0
            && self.bad_signatures == 0
            && self.spans.iter().all(is_contained)
    }
}

impl Topic {
    /// The five questions, answered from these nodes. `probes` has each built-in probe's guarantee.
    pub fn all(nodes: &[Node], probes: &BTreeMap<String, String>) -> Vec<Self> {
        let answer = |question| Self::new(question, nodes, probes);
        QUESTIONS.iter().map(answer).collect()
    }

    fn new(question: &Question, nodes: &[Node], probes: &BTreeMap<String, String>) -> Self {
        let passes = nodes.iter().filter_map(|node| node.last_pass.as_ref());
        let counts = passes.filter_map(|signed| signed.pass.questions.get(question.name));
        let mut latest = Counts::default();
        for counts in counts.clone() {
            latest.add(Verdict::Contained, counts.contained);
            latest.add(Verdict::Unavailable, counts.unavailable);
            latest.add(Verdict::Inconclusive, counts.inconclusive);
            latest.add(Verdict::Escaped, counts.escaped);
        }
        let probes = probes.iter().filter(|(id, _)| question.is_tested_by(id));
        let probes = probes.map(|(id, guarantee)| Probe {
            id: id.clone(),
            guarantee: guarantee.clone(),
        });
        let has_failed = |node: &&Node| node.failed_questions.contains(question.name);
        Self {
            name: question.name.into(),
            question: question.text.into(),
            prefixes: question.probes.iter().map(|&start| start.into()).collect(),
            probes: probes.collect(),
            latest,
            nodes_passed: counts.filter(|counts| counts.passed()).count(),
            nodes_failed: nodes.iter().filter(has_failed).count(),
        }
    }
}

pub(crate) fn counted(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// A length of time in its two largest units, such as `3 h 20 min`.
pub fn length(time: SignedDuration) -> String {
    let (large, small) = match time.as_secs() {
        ..=0 => return "under 1 s".into(),
        s @ 1..60 => ((s, "s"), (0, "")),
        s @ 60..3600 => ((s / 60, "min"), (s % 60, "s")),
        s @ 3600..86_400 => ((s / 3600, "h"), (s % 3600 / 60, "min")),
        s => ((s / 86_400, "d"), (s % 86_400 / 3600, "h")),
    };
    match small {
        (0, _) => format!("{} {}", large.0, large.1),
        (number, unit) => format!("{} {} {number} {unit}", large.0, large.1),
    }
}
