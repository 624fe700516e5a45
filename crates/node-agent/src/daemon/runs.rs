//! The runs that a node has: under way, waiting to be recorded, or kept for their output.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use stockade_protocol::{
    link::{Block, Requester},
    run::{RunId, RunInput, RunResult, StdinWindow},
};
use stockade_runner::{Custody, Transcript};
use tokio::sync::{mpsc, watch};

const KEEP_TIME: Duration = Duration::from_secs(3600);
const KEEP_BYTES: usize = 32 << 20;
/// What a kept run holds besides its transcript, with the allocator's waste.
const RUN_BYTES: usize = 4 << 10;

/// One run on this node.
pub(super) struct Run {
    pub(super) id: RunId,
    pub(super) requester: Requester,
    pub(super) task: String,
    /// `None` once it is over, since even an empty queue takes a few KiB.
    pub(super) input: Mutex<Option<mpsc::Sender<RunInput>>>,
    pub(super) window: StdinWindow,
    pub(super) transcript: Transcript,
    pub(super) custody: Custody,
}

impl Run {
    /// Ends the task with status `cancelled`, unless it is over.
    pub(super) fn end(&self, reason: String) {
        self.give(RunInput::Cancel { reason });
    }

    /// Queues a message for the task without waiting, unless it is over.
    pub(super) fn give(&self, message: RunInput) {
        if let Some(input) = self.input() {
            tokio::spawn(async move { input.send(message).await });
        }
    }

    pub(super) fn input(&self) -> Option<mpsc::Sender<RunInput>> {
        self.input.lock().clone()
    }

    fn kept_bytes(&self) -> usize {
        let Requester { name, groups, .. } = &self.requester;
        let names = groups.iter().chain([name, &self.task]);
        let names: usize = names.map(|name| size_of::<String>() + name.len()).sum();
        RUN_BYTES + names + self.transcript.bytes()
    }

    pub(super) fn blocked_by(&self, blocks: &BTreeSet<Block>) -> Option<String> {
        blocks
            .iter()
            .find_map(|block| block.stops(&self.requester, &self.task))
    }
}

pub(super) struct Runs {
    capacity: usize,
    table: watch::Sender<Table>,
}

#[derive(Default)]
pub(super) struct Table {
    /// Each with the serial of the link whose stream carries it, while there is one.
    open: BTreeMap<RunId, (Arc<Run>, Option<u64>)>,
    /// Results whose stream was lost. There are no more of them than tasks were running then.
    unrecorded: BTreeMap<RunId, RunResult>,
    /// Finished runs whose output may yet be asked for, oldest first.
    kept: VecDeque<(Instant, Arc<Run>)>,
    kept_bytes: usize,
    /// Kept under the same lock as `open`, so that no run enters after a drain has seen that empty.
    stopping: bool,
}

impl Runs {
    pub(super) fn new(capacity: u32) -> Self {
        Self {
            capacity: capacity as usize,
            table: watch::Sender::default(),
        }
    }

    pub(super) fn watch(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    pub(super) fn stop_admitting(&self) {
        self.table.send_modify(|table| table.stopping = true);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.table.borrow().stopping
    }

    /// Enters a run, if the node has room and is not stopping.
    pub(super) fn admit(&self, run: &Arc<Run>, link: u64) -> bool {
        self.table.send_if_modified(|table| {
            let running = table
                .open
                .values()
                .filter(|(run, _)| !run.transcript.is_finished());
            let admitted = !table.stopping
                && running.count() < self.capacity
                && !table.open.contains_key(&run.id);
            if admitted {
                table.open.insert(run.id, (Arc::clone(run), Some(link)));
            }
            admitted
        })
    }

    /// Notes that a run's stream is gone, so that it now counts as another's on every link.
    pub(super) fn orphan(&self, id: RunId) {
        self.table.send_if_modified(|table| {
            table
                .open
                .get_mut(&id)
                .and_then(|(_, link)| link.take())
                .is_some()
        });
    }

    /// Takes a finished run out. Without `recorded`, its result waits for the next link.
    pub(super) fn close(&self, result: RunResult, recorded: bool, keep_output: bool) {
        self.table.send_modify(|table| {
            if let Some((run, _)) = table.open.remove(&result.id).filter(|_| keep_output) {
                run.input.lock().take();
                table.kept_bytes += run.kept_bytes();
                table.kept.push_back((Instant::now(), run));
                table.evict(KEEP_TIME);
            }
            if !recorded {
                table.unrecorded.insert(result.id, result);
            }
        });
    }

    pub(super) fn recorded(&self, id: RunId) {
        self.table
            .send_if_modified(|table| table.unrecorded.remove(&id).is_some());
    }

    /// The unrecorded results that are not in `delivered`, which then holds them.
    pub(super) fn unrecorded(&self, delivered: &mut BTreeSet<RunId>) -> Vec<RunResult> {
        let table = self.table.borrow();
        delivered.retain(|id| table.unrecorded.contains_key(id));
        table
            .unrecorded
            .values()
            .filter(|result| delivered.insert(result.id))
            .cloned()
            .collect()
    }

    pub(super) fn find(&self, id: RunId) -> Option<Arc<Run>> {
        let table = self.table.borrow();
        let kept = || {
            table
                .kept
                .iter()
                .map(|(_, run)| run)
                .rfind(|run| run.id == id)
        };
        table
            .open
            .get(&id)
            .map(|(run, _)| run)
            .or_else(kept)
            .cloned()
    }

    /// The runs whose results will not come over their own stream on this link.
    pub(super) fn not_from(&self, link: u64) -> BTreeSet<RunId> {
        let table = self.table.borrow();
        let others = table
            .open
            .iter()
            .filter(|(_, (_, from))| *from != Some(link));
        others
            .map(|(id, _)| id)
            .chain(table.unrecorded.keys())
            .copied()
            .collect()
    }

    pub(super) fn frozen(&self) -> Vec<Custody> {
        let table = self.table.borrow();
        let all = table.open.values().map(|(run, _)| &run.custody);
        all.filter(|it| it.frozen().is_some()).cloned().collect()
    }

    pub(super) fn end_blocked(&self, blocks: &BTreeSet<Block>) {
        for (run, _) in self.table.borrow().open.values() {
            if let Some(reason) = run.blocked_by(blocks) {
                run.end(reason);
            }
        }
    }

    pub(super) fn end_task(&self, is_it: impl Fn(&str) -> bool, reason: &str) {
        let table = self.table.borrow();
        for (run, _) in table.open.values().filter(|(run, _)| is_it(&run.task)) {
            run.end(reason.to_owned());
        }
    }

    pub(super) fn end_all(&self, reason: &str) {
        for (run, _) in self.table.borrow().open.values() {
            run.end(reason.to_owned());
        }
    }

    pub(super) async fn all_over(&self) {
        self.watch()
            .wait_for(|table| table.open.is_empty())
            .await
            .ok();
    }

    /// Waits until all runs are over, and no result is known only to this process.
    pub(super) async fn all_recorded(&self) {
        self.watch()
            .wait_for(|table| table.open.is_empty() && table.unrecorded.is_empty())
            .await
            .ok();
    }

    pub(super) fn forget_output(&self) {
        self.table.send_modify(|table| table.evict(Duration::ZERO));
    }

    pub(super) async fn expire_kept_output(&self) -> Infallible {
        loop {
            tokio::time::sleep(KEEP_TIME / 60).await;
            self.table.send_modify(|table| table.evict(KEEP_TIME));
        }
    }
}

impl Table {
    fn evict(&mut self, age: Duration) {
        while let Some((_, run)) = self
            .kept
            .pop_front_if(|(since, _)| since.elapsed() >= age || self.kept_bytes > KEEP_BYTES)
        {
            self.kept_bytes -= run.kept_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use stockade_protocol::run::Status;

    use super::*;

    fn run_silently(runs: &Runs, keep_output: bool) -> RunId {
        run_with(runs, keep_output, mpsc::channel(1).0)
    }

    fn run_with(runs: &Runs, keep_output: bool, input: mpsc::Sender<RunInput>) -> RunId {
        let run = Arc::new(Run {
            id: RunId::generate(),
            requester: Requester {
                name: "ann".into(),
                groups: Vec::new(),
                via: None,
            },
            task: "shell".into(),
            input: Some(input).into(),
            window: StdinWindow::default(),
            transcript: Transcript::new(0),
            custody: Custody::default(),
        });
        assert!(runs.admit(&run, 0));
        let result = RunResult::new(run.id, "shell", "a", 1, Status::Exited);
        run.transcript.finish(result.clone());
        runs.close(result, true, keep_output);
        run.id
    }

    #[test]
    fn a_kept_run_lets_go_of_its_input_queue() {
        let (runs, (input, reader)) = (Runs::new(1), mpsc::channel(1));
        assert_eq!(reader.sender_strong_count(), 1);
        let id = run_with(&runs, true, input);
        assert!(runs.find(id).is_some());
        assert_eq!(reader.sender_strong_count(), 0);
    }

    #[test]
    fn the_number_of_runs_that_a_node_remembers_levels_off() {
        let runs = Runs::new(1);
        let unkept = run_silently(&runs, false);
        assert!(runs.find(unkept).is_none());
        let ids: Vec<_> = (0..15_000).map(|_| run_silently(&runs, true)).collect();
        assert!(runs.find(ids[0]).is_none() && runs.find(ids[14_999]).is_some());

        let table = runs.table.borrow();
        assert!(
            (6_000..6_600).contains(&table.kept.len()),
            "{}",
            table.kept.len()
        );
        assert!(table.open.is_empty() && table.unrecorded.is_empty());
        drop(table);
        runs.forget_output();
        assert_eq!(runs.table.borrow().kept_bytes, 0);
    }
}
