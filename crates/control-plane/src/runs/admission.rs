//! Bounds each caller's runs, and gives each run its turn among the teams.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use stockade_policy::PolicySet;
use stockade_protocol::link::Assignment;

use super::fairness::{Fairness, Turn};
use crate::{
    config::ServerLimits,
    error::{Error, Result},
    fleet::Links,
};

/// Counts each caller's runs on this replica, the waiting ones included.
pub(super) struct Admission {
    per_caller: usize,
    by_caller: Arc<Mutex<HashMap<String, usize>>>,
    fairness: Arc<Fairness>,
    starts: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Admission {
    pub(super) fn new(limits: &ServerLimits, links: Arc<Links>) -> Self {
        let wake = move |node: &str| {
            if let Some(link) = links.get(node) {
                links.announce_change(&link);
            }
        };
        Self {
            per_caller: limits.runs_per_caller as usize,
            by_caller: Arc::default(),
            starts: Mutex::default(),
            fairness: Fairness::new(limits.queue_length as usize, wake),
        }
    }

    pub(super) fn enter(&self, run: &Assignment, live: Option<&PolicySet>) -> Result<Ticket> {
        let caller = run.requester.owner();
        let team = live.and_then(|set| set.team_of(run.request.task_name()));
        let team = team.map(|team| team.name.as_str());
        let has_teams = live.is_some_and(|set| set.teams().next().is_some());
        let mut by_caller = self.by_caller.lock();
        let count = by_caller.get(caller).copied().unwrap_or(0);
        self.check(caller, count)?;
        by_caller.insert(caller.to_owned(), count + 1);
        Ok(Ticket {
            turn: self.fairness.turn(run.id, team, has_teams),
            caller: caller.to_owned(),
            by_caller: Arc::clone(&self.by_caller),
        })
    }

    /// The lock by which a team's starts take turns. If they raced for its quota, all but one would
    /// be tried again.
    pub(super) fn starts_of(&self, team: &str) -> Arc<tokio::sync::Mutex<()>> {
        Arc::clone(self.starts.lock().entry(team.into()).or_default())
    }

    /// Refuses a caller who has `count` runs already, if that is its cap.
    pub(super) fn check(&self, caller: &str, count: usize) -> Result<()> {
        if count < self.per_caller {
            return Ok(());
        }
        Err(Error::busy(format_args!(
            "`{caller}` has {count} runs under way, the most allowed"
        ))
        .hint("wait for one to end, or raise the server's --runs-per-caller"))
    }
}

/// One of a caller's runs, until it is dropped.
pub(super) struct Ticket {
    pub(super) turn: Turn,
    caller: String,
    by_caller: Arc<Mutex<HashMap<String, usize>>>,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut by_caller = self.by_caller.lock();
        if let Some(count @ 2..) = by_caller.remove(&self.caller) {
            by_caller.insert(std::mem::take(&mut self.caller), count - 1);
        }
    }
}
