//! Blocks a caller, a group or a task, and finds out whether its runs have really ended.
//!
//! Nodes enforce the block of a caller or a task themselves. For a group, and for a suspension, the
//! control plane refuses new runs and ends the others one by one, which works with nodes of any version.

mod suspend;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use stockade_protocol::{link::Block, run::RunId};

use crate::{
    audit::{Action, Log},
    auth::{Suspensions, Tokens},
    error::{Error, Result},
    fleet::{Fleet, Invitations, Link},
    names::check_name,
    runs::Runs,
    state::SharedState,
    store::Store,
    wire::{AuditQuery, BlockOutcome, BlockTarget, Page, Reach, Run},
};

const BLOCK_CONFIRMATION: Duration = Duration::from_secs(3);
/// For the runs that any replica let in just before an order to get their records.
const LAST_RECORDS: Duration = Duration::from_millis(500);

/// Gives the message for a run that an order stops.
type Stops<'a> = dyn Fn(&Run) -> Option<String> + Sync + 'a;
/// Runs, each with the reason that its caller is given.
type Stopped = BTreeMap<RunId, (Run, String)>;

/// Adds and lifts blocks and suspensions.
pub(crate) struct Blocks {
    pub(crate) store: Arc<Store>,
    pub(crate) suspensions: Arc<Suspensions>,
    pub(crate) invitations: Arc<Invitations>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) runs: Arc<Runs>,
    pub(crate) tokens: Tokens,
    pub(crate) audit: Arc<Log>,
}

impl Blocks {
    /// Stores a block in `admin`'s name, and waits until the nodes have ended the runs that it stops.
    pub(crate) async fn add(&self, admin: &str, target: &BlockTarget) -> Result<BlockOutcome> {
        let (BlockTarget::Caller(name) | BlockTarget::Task(name) | BlockTarget::Group(name)) =
            target;
        check_name("the name to block", name)?;
        let block = target.for_nodes();
        if block.is_none() {
            self.store.require_upgraded("block a group").await?;
        }
        let stops = |run: &Run| target.stops(&run.caller, &run.task);
        // Some runs will be over before the second look. A failure here must not prevent the block.
        let before = self.stopped_by(&stops).await.unwrap_or_default();
        let stored = self.state.update(|state, _| match &block {
            Some(block) => Ok(state.blocks.insert(block.clone())),
            None => Ok(state.blocked_groups.insert(name.clone())),
        });
        stored.await?;
        self.audit.record(Action::Blocked, admin, target).await;
        let reach = match &block {
            Some(block) => self.await_block(block).await?,
            None => self.await_last_starts().await?,
        };
        self.settle(target, &stops, before, reach).await
    }

    /// Ends the runs that a stored order stops. `runs` are those from before it was stored.
    async fn settle(
        &self,
        target: &BlockTarget,
        stops: &Stops<'_>,
        mut runs: Stopped,
        mut reach: Reach,
    ) -> Result<BlockOutcome> {
        runs.extend(self.stopped_by(stops).await?);
        let endings = runs.values().map(|(run, reason)| async {
            let has_ended = match reach.unreached.contains(&run.node) {
                true => false,
                false => self.runs.end(run, reason).await,
            };
            (!has_ended).then_some(&*run)
        });
        let unconfirmed: Vec<&Run> = join_all(endings).await.into_iter().flatten().collect();
        // Clients judge a block by `unreached`, so a node where a task may live on belongs there.
        let doubted: BTreeSet<_> = unconfirmed.iter().map(|run| &run.node).collect();
        for node in self.fleet.members().await? {
            if doubted.contains(&node.name) && !reach.unreached.contains(&node.name) {
                reach.confirmed = reach.confirmed.saturating_sub(1);
                reach.unreached.push(node.name);
            }
        }
        let mut outcome = BlockOutcome::new(reach);
        outcome.ended = Some(runs.len() - unconfirmed.len());
        outcome.unconfirmed = unconfirmed.iter().map(|run| run.id).collect();
        outcome.never_seen = runs.is_empty() && !self.is_known(target).await?;
        Ok(outcome)
    }

    /// Ends the runs of blocked groups and suspended callers that are still going, such as those of
    /// a node that was away.
    pub(crate) async fn enforce(&self) -> Result<()> {
        let suspensions = self.suspensions.list().await?;
        let groups: Vec<_> = self.state.refresh().await?.state.group_blocks().collect();
        if suspensions.is_empty() && groups.is_empty() {
            return Ok(());
        }
        let stops = |run: &Run| {
            let blocked = groups
                .iter()
                .find_map(|it| it.stops(&run.caller, &run.task));
            blocked.or_else(|| suspensions.iter().find_map(|it| suspend::stops(it, run)))
        };
        let mut runs = self.stopped_by(&stops).await?;
        runs.retain(|_, (run, _)| self.fleet.links.get(&run.node).is_some());
        let mut endings = Vec::new();
        for (run, reason) in runs.values() {
            endings.push(self.runs.end(run, reason));
        }
        join_all(endings).await;
        Ok(())
    }

    pub(crate) async fn lift(&self, target: &BlockTarget) -> Result<()> {
        let lifted = self.state.update(|state, _| match target {
            BlockTarget::Group(name) => Ok(state.blocked_groups.remove(name)),
            _ => Ok(target
                .for_nodes()
                .is_some_and(|it| state.blocks.remove(&it))),
        });
        match lifted.await? {
            true => Ok(()),
            false => {
                Err(Error::not_found("there is no such block").hint("see `stockade fleet blocks`"))
            }
        }
    }

    /// Waits a moment for the nodes to confirm that they have applied a stored block.
    async fn await_block(&self, block: &Block) -> Result<Reach> {
        let confirmed = |link: &Link| link.applies(block);
        let mut awaited = self.fleet.links.all();
        let all_confirmed = self.fleet.links.until(|_| {
            let settled = |link: &mut Arc<Link>| {
                let current = self.fleet.links.get(&link.node.name);
                current.is_none_or(|link| confirmed(&link))
            };
            while awaited.pop_if(settled).is_some() {}
            awaited.is_empty().then_some(())
        });
        tokio::time::timeout(BLOCK_CONFIRMATION, all_confirmed)
            .await
            .ok();
        self.reach(confirmed).await
    }

    /// For an order that nodes are not sent. One that is connected has reported all its runs.
    async fn await_last_starts(&self) -> Result<Reach> {
        tokio::time::sleep(LAST_RECORDS.max(Suspensions::SPREAD)).await;
        self.reach(|_| true).await
    }

    async fn reach(&self, confirmed: impl Fn(&Link) -> bool) -> Result<Reach> {
        let (reached, unreached): (Vec<_>, Vec<_>) = (self.fleet.members().await?.into_iter())
            .map(|node| node.name)
            .partition(|id| {
                self.fleet
                    .links
                    .get(id)
                    .is_some_and(|link| confirmed(&link))
            });
        Ok(Reach {
            confirmed: reached.len(),
            unreached,
        })
    }

    /// The runs under way that an order stops.
    async fn stopped_by(&self, stops: &Stops<'_>) -> Result<Stopped> {
        let runs = self.runs.under_way().await?.into_iter();
        let stopped = runs.filter_map(|run| {
            let reason = stops(&run)?;
            Some((run.id, (run, reason)))
        });
        Ok(stopped.collect())
    }

    /// Whether a token or one of the latest runs has the group.
    async fn is_known_group(&self, name: &String) -> Result<bool> {
        let tokens = self.tokens.list().await?;
        let latest = Page {
            before: None,
            limit: Some(1000),
        };
        let runs = self.runs.records.list(None, &latest).await?;
        Ok(tokens.iter().any(|it| it.principal.groups.contains(name))
            || runs.iter().any(|run| run.caller.groups.contains(name)))
    }

    /// Whether the policy, a token, a run's record or the audit log has the name.
    async fn is_known(&self, target: &BlockTarget) -> Result<bool> {
        let mut query = AuditQuery {
            limit: Some(1),
            ..AuditQuery::default()
        };
        let is_current = match target {
            BlockTarget::Group(name) => return self.is_known_group(name).await,
            BlockTarget::Task(name) => {
                query.task = Some(name.clone());
                let snapshot = self.state.snapshot();
                let policies = snapshot.stable.policies.as_ref();
                policies.is_some_and(|policies| policies.task(Some(name)).is_ok())
            }
            BlockTarget::Caller(name) => {
                query.caller = Some(name.clone());
                let tokens = self.tokens.list().await?;
                let newest = Page {
                    before: None,
                    limit: Some(1),
                };
                tokens.iter().any(|token| token.principal.name == *name)
                    || !self
                        .runs
                        .records
                        .list(Some((name, &[])), &newest)
                        .await?
                        .is_empty()
            }
        };
        Ok(is_current || self.audit.has_seen(&query).await?)
    }
}
