//! The commands of a sandbox that can still be followed or signalled.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use stockade_protocol::run::RunId;

use super::record::Record;

/// What is kept of all finished commands together.
const KEPT_BYTES: usize = 4 << 20;
/// Commands in a sandbox's life. Every id is remembered, so that none runs twice.
pub(super) const MOST_COMMANDS: usize = 100_000;

/// No step takes longer as it fills.
#[derive(Default)]
pub(super) struct History {
    used: HashSet<RunId>,
    kept: HashMap<RunId, Arc<Record>>,
    /// Oldest first.
    running: Vec<Arc<Record>>,
    /// The ids and sizes of those that have finished, oldest first.
    foreground: VecDeque<(RunId, usize)>,
    background: VecDeque<(RunId, usize)>,
    finished_bytes: usize,
}

pub(super) enum Entered {
    New,
    Repeated,
    TooMany,
}

impl History {
    pub(super) fn enter(&mut self, record: &Arc<Record>) -> Entered {
        if self.used.contains(&record.id) {
            return Entered::Repeated;
        }
        if self.used.len() >= MOST_COMMANDS {
            return Entered::TooMany;
        }
        self.make_room();
        self.used.insert(record.id);
        self.kept.insert(record.id, Arc::clone(record));
        self.running.push(Arc::clone(record));
        Entered::New
    }

    pub(super) fn finish(&mut self, record: &Record) {
        self.running.retain(|running| running.id != record.id);
        let bytes = record.transcript.bytes();
        self.finished_bytes += bytes;
        match record.background {
            true => self.background.push_back((record.id, bytes)),
            false => self.foreground.push_back((record.id, bytes)),
        }
    }

    pub(super) fn find(&self, id: RunId) -> Option<Arc<Record>> {
        self.kept.get(&id).cloned()
    }

    pub(super) fn running(&self) -> &[Arc<Record>] {
        &self.running
    }

    /// Forgets the oldest finished commands, and first those whose callers have seen them end.
    fn make_room(&mut self) {
        while self.finished_bytes > KEPT_BYTES
            && let Some((id, bytes)) = self
                .foreground
                .pop_front()
                .or_else(|| self.background.pop_front())
        {
            self.kept.remove(&id);
            self.finished_bytes -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use stockade_protocol::run::RunEvent;

    use super::*;

    #[test]
    fn a_forgotten_command_never_runs_again_and_background_ones_are_kept_longest() {
        let mut history = History::default();
        let mut run = |background| {
            let (record, _) = Record::new(RunId::generate(), background, &[], 0);
            assert!(matches!(history.enter(&record), Entered::New));
            let output = RunEvent::Stdout(vec![0; 128 << 10].into());
            record.transcript.record(&output);
            history.finish(&record);
            record
        };
        let (background, first) = (run(true), run(false));
        let last = (0..64).map(|_| run(false)).last().unwrap();
        let is_kept = |record: &Arc<Record>| history.find(record.id).is_some();
        assert_eq!(
            [&background, &first, &last].map(is_kept),
            [true, false, true]
        );
        assert!(history.running().is_empty());
        assert!(matches!(history.enter(&first), Entered::Repeated));
    }
}
