//! Shares the queue, and the room that becomes free on nodes, among teams.
//!
//! Room goes to the team that has the fewest runs, and among equals to the one that was served
//! longest ago. A run gives way on a node only until the other team's runs have found that they
//! cannot use it, so no room stays empty. The top's tasks count as one more team.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use stockade_protocol::run::RunId;

use crate::error::{Error, Result};

/// The runs of each team on this replica.
pub(super) struct Fairness {
    state: Mutex<State>,
    queue_length: usize,
    /// Makes the waiting runs look at a node again.
    wake: Box<dyn Fn(&str) + Send + Sync>,
}

#[derive(Default)]
struct State {
    teams: HashMap<String, Standing>,
    /// The nodes on which a run has given way since the last change.
    contested: BTreeSet<String>,
    queued: usize,
    served: u64,
}

#[derive(Default)]
struct Standing {
    running: HashSet<RunId>,
    last_served: u64,
    queued: usize,
    /// Each waiting run, with the nodes that have room and are of no use to it.
    waiting: HashMap<RunId, HashSet<String>>,
}

impl Standing {
    /// The lower comes first.
    fn rank(&self) -> (usize, u64) {
        (self.running.len(), self.last_served)
    }
}

/// One run's part in this, until it is dropped.
pub(super) struct Turn {
    fairness: Arc<Fairness>,
    /// Empty for the top.
    team: String,
    /// Whether the fleet has teams at all.
    is_shared: bool,
    id: RunId,
}

/// A place in the queue, until it is dropped.
pub(super) struct QueuePlace(Arc<Fairness>, String);

/// A run's claim on room that becomes free, until it is dropped.
pub(super) struct Waiting<'a>(&'a Turn);

impl Fairness {
    pub(super) fn new(
        queue_length: usize,
        wake: impl Fn(&str) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            queue_length,
            wake: Box::new(wake),
        })
    }

    pub(super) fn turn(self: &Arc<Self>, id: RunId, team: Option<&str>, is_shared: bool) -> Turn {
        Turn {
            fairness: Arc::clone(self),
            team: team.unwrap_or_default().into(),
            is_shared,
            id,
        }
    }
}

impl Turn {
    /// With teams, none takes a place unless more are free than it holds.
    pub(super) fn join_queue(&self) -> Result<QueuePlace> {
        let mut state = self.fairness.state.lock();
        let free = self.fairness.queue_length.saturating_sub(state.queued);
        let own = state.teams.entry(self.team.clone()).or_default();
        let message = if free == 0 {
            "no node is free, and the queue is full"
        } else if self.is_shared && own.queued >= free {
            "no node is free, and the task's team has its share of the queue"
        } else {
            own.queued += 1;
            state.queued += 1;
            return Ok(QueuePlace(Arc::clone(&self.fairness), self.team.clone()));
        };
        Err(Error::busy(message).hint("try again, or add nodes"))
    }

    pub(super) fn wait(&self) -> Waiting<'_> {
        self.change(|own, _| {
            own.waiting.insert(self.id, HashSet::new());
            false
        });
        Waiting(self)
    }

    /// Whether another team's run is to have the room on this node.
    pub(super) fn gives_way(&self, node: &str) -> bool {
        let mut state = self.fairness.state.lock();
        let rank = state.teams.get(&self.team).map(Standing::rank);
        let comes_first = |other: &Standing| {
            other.rank() < rank.unwrap_or_default()
                && other
                    .waiting
                    .values()
                    .any(|useless| !useless.contains(node))
        };
        let gives_way = state.teams.values().any(comes_first);
        if gives_way {
            state.contested.insert(node.into());
        }
        gives_way
    }

    /// Notes of each node whether this run has left room there that it cannot use.
    pub(super) fn has_seen<'a>(&self, nodes: impl IntoIterator<Item = (&'a str, bool)>) {
        self.change(|own, _| {
            let Some(useless) = own.waiting.get_mut(&self.id) else {
                return false;
            };
            let mut is_news = false;
            for (node, is_useless) in nodes {
                match is_useless {
                    true if !useless.contains(node) => is_news |= useless.insert(node.into()),
                    true => {}
                    false => _ = useless.remove(node),
                }
            }
            is_news
        });
    }

    /// Notes that the run has room on a node.
    pub(super) fn served(&self) {
        self.change(|own, served| {
            *served += 1;
            own.last_served = *served;
            own.running.insert(self.id)
        });
    }

    /// Notes that it has none any more.
    pub(super) fn released(&self) {
        self.change(|own, _| own.running.remove(&self.id));
    }

    /// `change` says whether a run that gave way may no longer have to.
    fn change(&self, change: impl FnOnce(&mut Standing, &mut u64) -> bool) {
        let mut guard = self.fairness.state.lock();
        let state = &mut *guard;
        let own = state.teams.entry(self.team.clone()).or_default();
        if change(own, &mut state.served) {
            let contested = std::mem::take(&mut state.contested);
            drop(guard);
            contested.iter().for_each(|node| (self.fairness.wake)(node));
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.released();
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0
            .change(|own, _| own.waiting.remove(&self.0.id).is_some());
    }
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.queued -= 1;
        if let Some(own) = state.teams.get_mut(&self.1) {
            own.queued -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_goes_to_the_team_with_the_fewest_runs_unless_it_cannot_use_it() {
        let woken = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&woken);
        let fairness = Fairness::new(8, move |node| log.lock().push(node.to_owned()));
        let turn = |team| fairness.turn(RunId::generate(), Some(team), true);
        let (running, busy, quiet) = (turn("busy"), turn("busy"), turn("quiet"));
        running.served();
        let _waiting = busy.wait();
        assert!(!busy.gives_way("a"));

        let waiting = quiet.wait();
        assert!(busy.gives_way("a") && !quiet.gives_way("a"));
        quiet.has_seen([("a", true)]);
        assert_eq!(std::mem::take(&mut *woken.lock()), ["a"]);
        assert!(!busy.gives_way("a") && busy.gives_way("b"));

        // With no run on either side, the one that was served last comes second.
        drop(running);
        assert!(busy.gives_way("b"));
        woken.lock().clear();
        drop(waiting);
        assert_eq!(*woken.lock(), ["b"]);
        assert!(!busy.gives_way("b"));
    }

    #[test]
    fn one_team_cannot_fill_the_queue() {
        let fairness = Fairness::new(8, |_| {});
        let fill = |team, is_shared| {
            let turn = fairness.turn(RunId::generate(), team, is_shared);
            Vec::from_iter(std::iter::from_fn(|| turn.join_queue().ok()))
        };
        let held = [Some("a"), Some("b"), None].map(|team| fill(team, true));
        assert_eq!(held.each_ref().map(Vec::len), [4, 2, 1]);
        drop(held);
        assert_eq!(fill(None, false).len(), 8);
    }
}
