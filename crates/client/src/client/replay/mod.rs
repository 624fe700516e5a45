//! Asks a candidate policy the questions that the audit log has recorded.
//!
//! A denial goes first to the revision under which it arose. Only if that denies
//! it too was it a policy's, and not that of a block, a quota or another rule of Stockade's.

mod ask;
mod shadow;
mod unknown;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;
use stockade_policy::{Action, Caller, Node, PolicySet, TaskRequest};
use stockade_protocol::{
    audit::{Asked, Event, What, chain::Checkpoint},
    run::RunId,
};

pub use self::{ask::Difference, shadow::Shadowed};
use self::{
    ask::{Outcome, Revision, Setting},
    unknown::Doubt,
};
use super::connection::Client;
use crate::{
    error::Result,
    wire::{AuditQuery, Order},
};

/// The runs, and the revisions, that are kept at hand. When there are this many, all are dropped.
const MAX_RUNS: usize = 10_000;
const MAX_REVISIONS: usize = 16;
const MAX_CHANGES: usize = 10_000;

/// What a candidate would have decided otherwise.
#[derive(Debug, Default, Serialize)]
pub struct Replay {
    /// The past decisions that were asked again.
    pub decisions: u64,
    /// Those that could not be: no policy made them, or the log does not hold enough.
    pub skipped: u64,
    /// Each different change, those that newly deny first; at most 10,000.
    pub changes: Vec<Change>,
    /// The decisions that would change and are not listed.
    pub unlisted: u64,
}

/// A [`Replay`] with what the log could not answer.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ReplayReport {
    /// What it could.
    #[serde(flatten)]
    pub replay: Replay,
    /// Each different question whose answer cannot be told; at most 10,000.
    pub unknown: Vec<Unknown>,
    /// What the candidate's forbids with `@shadow` would have denied. They change nothing.
    pub shadowed: Vec<Shadowed>,
    /// The time of the log's oldest record, if earlier ones were asked for and have expired.
    pub expired_before: Option<Timestamp>,
}

impl ReplayReport {
    /// Whether it is known that nothing would change.
    pub fn is_all_clear(&self) -> bool {
        self.replay.changes.is_empty() && self.unknown.is_empty() && self.expired_before.is_none()
    }
}

/// Something that a task did, and that a candidate may or may not change.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Unknown {
    /// The task.
    pub task: String,
    /// The Cedar action.
    pub action: String,
    /// What it was aimed at.
    pub resource: String,
    /// Why the log cannot tell.
    pub reason: String,
    /// How often it arose.
    pub count: u64,
    /// The latest run in which it did.
    pub run: RunId,
}

/// One question that would get another answer.
#[derive(Debug, Serialize)]
pub struct Change {
    /// The task.
    pub task: String,
    /// The question, and the candidate's answer.
    #[serde(flatten)]
    pub difference: Difference,
    /// How often it arose.
    pub count: u64,
    /// The latest run in which it did.
    pub run: RunId,
    /// That run's caller.
    pub caller: String,
    /// When.
    pub time: Timestamp,
}

impl Client {
    /// Replays the records that `filter` selects by time, task, caller and node.
    /// [`Client::replay_report`] also tells whether an empty list of changes can be trusted.
    pub async fn replay(&self, candidate: &PolicySet, filter: AuditQuery) -> Result<Replay> {
        Ok(self.replay_report(candidate, filter).await?.replay)
    }

    /// Replays as [`Client::replay`] does, and lists what the log cannot answer.
    pub async fn replay_report(
        &self,
        candidate: &PolicySet,
        filter: AuditQuery,
    ) -> Result<ReplayReport> {
        let checkpoint = self.audit_checkpoint().await?;
        let expired_before = self.expired_before(&checkpoint).await?;
        let expired_before =
            expired_before.filter(|time| filter.since.is_none_or(|since| since < *time));
        let mut query = AuditQuery {
            kind: Some("run_started,run_refused,decision,denial".into()),
            before: Some(checkpoint.at.seq + 1),
            order: Some(Order::Oldest),
            limit: Some(1000),
            ..filter
        };
        let node = |node: crate::wire::NodeSummary| Node {
            name: node.id,
            labels: node.labels,
        };
        let mut replayer = Replayer {
            client: self,
            candidate,
            nodes: self.nodes().await?.into_iter().map(node).collect(),
            revisions: HashMap::new(),
            runs: HashMap::new(),
            changes: BTreeMap::new(),
            unknown: BTreeMap::new(),
            shadowed: shadow::Sums::default(),
            replay: Replay::default(),
        };
        loop {
            let page = self.audit(&mut query).await?;
            for record in &page.records {
                replayer.take(&record.event).await?;
            }
            if page.next.is_none() {
                let changes = replayer.changes.into_values().collect();
                return Ok(ReplayReport {
                    replay: Replay {
                        changes,
                        ..replayer.replay
                    },
                    unknown: replayer.unknown.into_values().collect(),
                    shadowed: replayer.shadowed.into_list(),
                    expired_before,
                });
            }
        }
    }

    /// Where the log starts, if records have been removed from its front.
    async fn expired_before(&self, end: &Checkpoint) -> Result<Option<Timestamp>> {
        let mut query = AuditQuery {
            order: Some(Order::Oldest),
            limit: Some(1),
            ..AuditQuery::default()
        };
        let page = self.audit(&mut query).await?;
        Ok(match page.records.first() {
            Some(oldest) => (oldest.seq > 1).then_some(oldest.event.time),
            None => (end.at.seq > 0).then_some(end.time),
        })
    }
}

struct Replayer<'a> {
    client: &'a Client,
    candidate: &'a PolicySet,
    nodes: Vec<Node>,
    /// `None` for one that this version cannot validate.
    revisions: HashMap<u64, Option<Arc<Revision>>>,
    /// `None` for one whose start has expired.
    runs: HashMap<RunId, Option<Arc<Setting>>>,
    changes: BTreeMap<(bool, String, Difference), Change>,
    unknown: BTreeMap<([String; 3], Doubt), Unknown>,
    shadowed: shadow::Sums,
    replay: Replay,
}

impl Replayer<'_> {
    async fn take(&mut self, event: &Event) -> Result<()> {
        let (Some(run), candidate) = (event.run, self.candidate) else {
            return Ok(());
        };
        let start = |setting: Option<Arc<Setting>>, granted| match setting {
            Some(setting) => setting
                .start(candidate, granted)
                .map_or(Outcome::NotPolicy, Outcome::Asked),
            None => Outcome::Unknown(unknown::NO_SETTING),
        };
        let (count, outcome) = match &event.what {
            What::RunStarted(started) => {
                let setting = self.setting(event, &started.request).await?;
                self.remember(run, setting.clone());
                if let Some(setting) = &setting {
                    self.note_shadowed(event, run, 1, setting.shadowed_start(candidate));
                    if setting.lowers_a_limit(candidate) {
                        self.cannot_tell(event, run, 1, unknown::LOWER_LIMIT);
                    }
                    if setting.changes_the_environment(candidate) {
                        self.cannot_tell(event, run, 1, unknown::OTHER_ENVIRONMENT);
                    }
                }
                (1, start(setting, true))
            }
            // There was no node or no room for it.
            What::RunRefused { status, .. } if *status == stockade_protocol::run::Status::Error => {
                (1, Outcome::NotPolicy)
            }
            What::RunRefused { request, .. } => {
                // A denial of its image, or of being root, may follow.
                let setting = self.setting(event, request).await?;
                self.remember(run, setting.clone());
                (1, start(setting, false))
            }
            What::Decision(decided) | What::Denial(decided)
                if !decided.is(Action::Run) && !decided.is_on_path() =>
            {
                let outcome = match self.setting_of(run).await? {
                    Some(setting) => {
                        let hits = setting.shadowed(candidate, decided, event.time);
                        self.note_shadowed(event, run, decided.count, hits);
                        setting.decision(candidate, decided, event.time)
                    }
                    None => Outcome::Unknown(unknown::NO_SETTING),
                };
                (decided.count, outcome)
            }
            _ => return Ok(()),
        };
        match outcome {
            Outcome::NotPolicy => self.replay.skipped += count,
            Outcome::Unknown(doubt) => {
                self.replay.skipped += count;
                self.cannot_tell(event, run, count, doubt);
            }
            Outcome::Asked(differences) => {
                self.replay.decisions += count;
                differences
                    .into_iter()
                    .for_each(|difference| self.note(event, run, count, difference));
            }
        }
        Ok(())
    }

    fn note_shadowed(&mut self, event: &Event, run: RunId, count: u64, hits: Vec<shadow::Hit>) {
        let task = event.task.as_deref().unwrap_or_default();
        hits.into_iter()
            .for_each(|hit| self.shadowed.add(task, run, count, hit));
    }

    fn cannot_tell(&mut self, event: &Event, run: RunId, count: u64, doubt: Doubt) {
        let task = event.task.clone().unwrap_or_default();
        let (action, resource) = match &event.what {
            What::Decision(decided) | What::Denial(decided) => {
                (decided.action.clone(), decided.resource.clone())
            }
            _ => (Action::Run.to_string(), task.clone()),
        };
        let key = ([task.clone(), action.clone(), resource.clone()], doubt);
        let earlier = self.unknown.get(&key).map(|unknown| unknown.count);
        if earlier.is_some() || self.unknown.len() < MAX_CHANGES {
            let unknown = Unknown {
                task,
                action,
                resource,
                reason: doubt.into(),
                count: count + earlier.unwrap_or(0),
                run,
            };
            self.unknown.insert(key, unknown);
        }
    }

    fn note(&mut self, event: &Event, run: RunId, count: u64, difference: Difference) {
        let task = event.task.clone().unwrap_or_default();
        let key = (difference.allowed, task.clone(), difference.clone());
        let earlier = self.changes.get(&key).map(|change| change.count);
        if earlier.is_none() && self.changes.len() >= MAX_CHANGES {
            self.replay.unlisted += count;
            return;
        }
        let (count, caller) = (
            count + earlier.unwrap_or(0),
            event.caller.clone().unwrap_or_default(),
        );
        self.changes.insert(
            key,
            Change {
                task,
                difference,
                count,
                run,
                caller,
                time: event.time,
            },
        );
    }

    /// A run may have started before the time that is replayed.
    async fn setting_of(&mut self, run: RunId) -> Result<Option<Arc<Setting>>> {
        if let Some(known) = self.runs.get(&run) {
            return Ok(known.clone());
        }
        let mut query = AuditQuery {
            run: Some(run),
            kind: Some("run_started".into()),
            ..AuditQuery::default()
        };
        let setting = match self
            .client
            .audit(&mut query)
            .await?
            .records
            .first()
            .map(|record| &record.event)
        {
            Some(
                event @ Event {
                    what: What::RunStarted(started),
                    ..
                },
            ) => self.setting(event, &started.request).await?,
            _ => None,
        };
        self.remember(run, setting.clone());
        Ok(setting)
    }

    fn remember(&mut self, run: RunId, setting: Option<Arc<Setting>>) {
        if self.runs.len() >= MAX_RUNS {
            self.runs.clear();
        }
        self.runs.insert(run, setting);
    }

    async fn setting(&mut self, event: &Event, request: &Asked) -> Result<Option<Arc<Setting>>> {
        let has_labels = |node: &&Node| {
            request
                .labels
                .iter()
                .all(|(name, value)| node.labels.get(name) == Some(value))
        };
        let nodes = match &event.node {
            Some(name) => vec![Node {
                name: name.clone(),
                labels: request.labels.clone(),
            }],
            None => self.nodes.iter().filter(has_labels).cloned().collect(),
        };
        let setting = |revision| Setting {
            revision,
            task: event.task.clone(),
            caller: Caller {
                name: event.caller.clone().unwrap_or_default(),
                groups: request.groups.clone(),
            },
            nodes,
            // A node that records none had none to give to policy.
            verdict: (event.node.as_ref())
                .map(|_| request.node_verdict.clone().unwrap_or_default()),
            time: event.time,
            request: TaskRequest {
                limits: request.limits,
                image: request.environment.image.clone(),
                user: request.environment.user,
                storage: request.environment.storage,
                from: request.environment.from.clone(),
                ..TaskRequest::default()
            },
        };
        Ok(self
            .revision(request.revision)
            .await?
            .map(setting)
            .map(Arc::new))
    }

    async fn revision(&mut self, number: u64) -> Result<Option<Arc<Revision>>> {
        if let Some(known) = self.revisions.get(&number) {
            return Ok(known.clone());
        }
        let policies = match self.client.pull(number).await {
            Err(error) if error.status == reqwest::StatusCode::NOT_FOUND => None,
            folder => PolicySet::compile_stored(&folder?).ok(),
        };
        let revision = policies.map(|policies| {
            Arc::new(Revision {
                policies,
                changed_tasks: Default::default(),
            })
        });
        if self.revisions.len() >= MAX_REVISIONS {
            self.revisions.clear();
        }
        self.revisions.insert(number, revision.clone());
        Ok(revision)
    }
}
