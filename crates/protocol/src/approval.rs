//! A run's question to a person, and its way to whoever can answer.
//!
//! The runner puts each question on a [`Desk`]. Behind that is the caller's terminal, an MCP client,
//! or a node, which tells each replica on the stream of a [`Call::Approvals`](crate::link::Call).

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::TimeSpan;
use stockade_scan::printable;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::blob::Blob;
use crate::frame::Message;
use crate::run::RunId;

/// The longest time for which one agreement can hold.
pub const LONGEST_TIME: TimeSpan = TimeSpan(7 * 86_400_000);

/// Where a run's questions go.
pub type Desk = mpsc::UnboundedSender<Pending>;

/// What a person is asked to agree to. All of its text may come from a hostile task.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Matter {
    /// `run`, `connect`, `request`, `install`, `release` or `push`.
    pub action: String,
    /// What it is aimed at. For `release`, the file's path.
    pub resource: String,
    /// The rest of the question, such as a run's `command` or a request's `query`.
    pub details: BTreeMap<String, String>,
    /// A run's variables and input, a file's text, or what a push grants. Only the caller and those
    /// who may answer see it.
    pub content: Option<String>,
    /// A member of any one of these may answer.
    #[schema(value_type = Vec<String>)]
    pub groups: BTreeSet<String>,
}

impl Matter {
    /// A longer question is denied, since to shorten it would hide part of what is agreed to.
    pub const MOST_BYTES: usize = 64 << 10;

    /// The size of all its text.
    pub fn bytes(&self) -> usize {
        let details = self.details.iter().flat_map(|(key, value)| [key, value]);
        let texts = details.chain(&self.content).chain(&self.groups);
        let texts = texts.chain([&self.action, &self.resource]);
        texts.map(String::len).sum()
    }

    /// As lines that are safe to print. The content comes first, each line behind a bar, so that it
    /// can neither pass for the rest nor push that out of sight.
    pub fn lines(&self) -> Vec<String> {
        let content = (self.content.iter()).flat_map(|text| text.split_terminator('\n'));
        let content = content.map(|line| format!("  | {line}"));
        let details = (self.details.iter()).map(|(key, value)| format!("  {key}: {value}"));
        let headline = format!("{} {}", self.action, self.resource);
        let lines = content.chain([headline]).chain(details);
        lines.map(printable).collect()
    }

    /// The same for two questions only if they are alike in every part, and so are their `askers`.
    pub fn digest(&self, askers: &[&str]) -> String {
        Blob::sha256(serde_json::json!([askers, self]).to_string().as_bytes()).hex()
    }
}

/// One question of one run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Ask {
    /// Names the question.
    pub id: RunId,
    /// The run that waits.
    pub run: RunId,
    /// Its task.
    pub task: String,
    /// What is asked.
    pub matter: Matter,
    /// The permits that need the approval.
    pub policies: BTreeSet<String>,
}

/// A question that waits for its answer.
#[derive(Debug)]
pub struct Pending {
    /// The question.
    pub ask: Ask,
    /// When it is denied for lack of an answer.
    pub deadline: Instant,
    /// Closes when the run no longer waits.
    pub reply: oneshot::Sender<Ruling>,
}

impl Pending {
    /// The question for this host's own user, as lines that are safe to print.
    pub fn lines(&self) -> Vec<String> {
        let Ask { task, policies, .. } = &self.ask;
        let policies = Vec::from_iter(policies.iter().cloned()).join(", ");
        let heading = format!("stockade: the task `{task}` needs your approval [{policies}]");
        [vec![printable(heading)], self.ask.matter.lines()].concat()
    }

    /// The time until the deadline, in whole seconds and rounded up.
    pub fn time_left(&self) -> TimeSpan {
        let left = self.deadline.saturating_duration_since(Instant::now());
        TimeSpan((left.as_millis() as u64).next_multiple_of(1000))
    }

    /// Whether an answer would come too late.
    pub fn is_over(&self) -> bool {
        self.reply.is_closed() || self.deadline <= Instant::now()
    }

    /// Waits until that is so.
    pub async fn over(&mut self) {
        drop(tokio::time::timeout_at(self.deadline, self.reply.closed()).await);
    }

    /// The yes of this host's own user, who stands for every group.
    pub fn agreement(&self, extent: Extent) -> Ruling {
        let group = self.ask.matter.groups.first().cloned().unwrap_or_default();
        Ruling::Yes { group, extent }
    }

    /// Answers it, unless that is too late.
    pub fn answer(self, ruling: Ruling) {
        let ruling = match self.is_over() {
            true => Ruling::Unanswered,
            false => ruling,
        };
        drop(self.reply.send(ruling));
    }
}

/// What became of a question.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    /// Someone agreed.
    Yes {
        /// The group for which they did.
        group: String,
        /// How far that reaches.
        extent: Extent,
    },
    /// Someone refused. The text says who and why, as the end of a sentence.
    No(String),
    /// Nobody answered in time.
    Unanswered,
    /// Nobody was asked. The text says why, as the end of a sentence.
    Unasked(String),
}

/// How far an agreement reaches. It never covers a question that differs in any part.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    /// One attempt.
    Once,
    /// The rest of the run.
    Run,
    /// Any run of the same caller and task, up to this time.
    Until(Timestamp),
}

impl Extent {
    /// Whether it was for a time that has passed.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Until(end) if end <= Timestamp::now())
    }

    /// From now on for `time`. `None` if that is no time, or more than [`LONGEST_TIME`].
    pub fn lasting(time: TimeSpan) -> Option<Self> {
        let time = Some(time.0).filter(|time| (1..=LONGEST_TIME.0).contains(time))?;
        let end = Timestamp::now().checked_add(std::time::Duration::from_millis(time));
        end.ok().map(Self::Until)
    }
}

/// From a node. A new stream starts with every question that waits.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    /// A question, with the time that is left for it.
    Asked(Box<Ask>, TimeSpan),
    /// Nobody answered this question in time.
    Expired(RunId),
    /// The run no longer waits for this question.
    Over(RunId),
}

impl Message for News {}

/// From a replica: the ruling on the question with this id.
#[derive(Debug, Deserialize, Serialize)]
pub struct Ruled(pub RunId, pub Ruling);

impl Message for Ruled {}
