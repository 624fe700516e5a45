//! Blocks a caller or a task, and finds out whether its runs have really ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use stockade_protocol::{link::Block, run::RunId};

use crate::{
    audit::{Action, Log},
    auth::Tokens,
    error::{Error, Result},
    fleet::{Fleet, Link},
    names::check_name,
    runs::Runs,
    state::SharedState,
    wire::{AuditQuery, BlockOutcome, Page, Reach, Run},
};

const BLOCK_CONFIRMATION: Duration = Duration::from_secs(3);

/// Adds and lifts blocks.
pub(crate) struct Blocks {
    pub(crate) state: Arc<SharedState>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) runs: Arc<Runs>,
    pub(crate) tokens: Tokens,
    pub(crate) audit: Arc<Log>,
}

impl Blocks {
    /// Stores a block in `admin`'s name, and waits until the nodes have ended the runs that it stops.
    pub(crate) async fn add(&self, admin: &str, block: &Block) -> Result<BlockOutcome> {
        let (Block::Caller(name) | Block::Task(name)) = block;
        check_name("the name to block", name)?;
        // Some runs will be over before the second look. A failure here must not prevent the block.
        let mut runs = self.stopped_by(block).await.unwrap_or_default();
        self.state
            .update(|state, _| Ok(state.blocks.insert(block.clone())))
            .await?;
        self.audit.record(Action::Blocked, admin, block).await;
        let mut reach = self.await_block(block).await?;
        runs.extend(self.stopped_by(block).await?);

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
        outcome.never_seen = runs.is_empty() && !self.is_known(block).await?;
        Ok(outcome)
    }

    pub(crate) async fn lift(&self, block: &Block) -> Result<()> {
        match self
            .state
            .update(|state, _| Ok(state.blocks.remove(block)))
            .await?
        {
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

    /// The runs under way that a block stops, each with the reason that its caller is given.
    async fn stopped_by(&self, block: &Block) -> Result<BTreeMap<RunId, (Run, String)>> {
        let runs = self.runs.under_way().await?.into_iter();
        let stopped = runs.filter_map(|run| {
            let reason = block.stops(&run.caller, &run.task)?;
            Some((run.id, (run, reason)))
        });
        Ok(stopped.collect())
    }

    /// Whether the policy, a token, a run's record or the audit log has the name.
    async fn is_known(&self, block: &Block) -> Result<bool> {
        let mut query = AuditQuery {
            limit: Some(1),
            ..AuditQuery::default()
        };
        let is_current = match block {
            Block::Task(name) => {
                query.task = Some(name.clone());
                let snapshot = self.state.snapshot();
                let policies = snapshot.stable.policies.as_ref();
                policies.is_some_and(|policies| policies.task(Some(name)).is_ok())
            }
            Block::Caller(name) => {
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
