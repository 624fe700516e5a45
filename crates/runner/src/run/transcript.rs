//! The latest output of a run, for callers that follow it or come back for it.

use std::collections::VecDeque;

use bytes::Bytes;
use stockade_protocol::{
    link::RunFrame,
    run::{RunEvent, RunResult},
};
use tokio::sync::watch;

/// What an event, or a file or denial of a result, costs beyond its bytes.
const ENTRY_BYTES: usize = 64;
const RESULT_ENTRY_BYTES: usize = 512;

pub struct Transcript {
    limit: usize,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// Each event with its cost.
    events: VecDeque<(RunEvent, usize)>,
    /// The number of earlier events.
    dropped: usize,
    bytes: usize,
    result: Option<RunResult>,
}

impl Transcript {
    /// Keeps the last `limit` bytes of stdout and stderr.
    pub fn new(limit: usize) -> Self {
        let state = watch::Sender::default();
        Self { limit, state }
    }

    pub fn record(&self, event: &RunEvent) {
        // A copy, since a short chunk may be part of a long buffer.
        let (length, copy) = match event {
            RunEvent::Stdout(bytes) => {
                (bytes.len(), RunEvent::Stdout(Bytes::copy_from_slice(bytes)))
            }
            RunEvent::Stderr(bytes) => {
                (bytes.len(), RunEvent::Stderr(Bytes::copy_from_slice(bytes)))
            }
            RunEvent::Opened(id) => (0, RunEvent::Opened(*id)),
            RunEvent::Output(_) | RunEvent::Patch(_) => return,
        };
        self.state.send_modify(|state| {
            state.events.push_back((copy, length + ENTRY_BYTES));
            state.bytes += length + ENTRY_BYTES;
            while let Some((_, cost)) = state.events.pop_front_if(|_| state.bytes > self.limit) {
                state.bytes -= cost;
                state.dropped += 1;
            }
        });
    }

    pub fn finish(&self, result: RunResult) {
        self.state.send_modify(|state| {
            state.bytes += (2 + result.outputs.len() + result.denials.len()) * RESULT_ENTRY_BYTES;
            state.bytes += result.cell.as_ref().map_or(0, |cell| cell.bytes());
            state.result = Some(result);
        });
    }

    pub fn is_finished(&self) -> bool {
        self.state.borrow().result.is_some()
    }

    /// The events that it holds, and whether those are all so far.
    pub(crate) fn kept(&self) -> (Vec<RunEvent>, bool) {
        let state = self.state.borrow();
        let events = state.events.iter().map(|(event, _)| event.clone());
        (events.collect(), state.dropped == 0)
    }

    pub(crate) fn result(&self) -> Option<RunResult> {
        self.state.borrow().result.clone()
    }

    pub fn bytes(&self) -> usize {
        self.state.borrow().bytes
    }

    pub fn follow(&self) -> Follower {
        Follower {
            state: self.state.subscribe(),
            position: 0,
            missed: false,
        }
    }
}

/// A reader that never slows the task. If it falls behind, its result says `truncated`.
pub struct Follower {
    state: watch::Receiver<State>,
    position: usize,
    missed: bool,
}

impl Follower {
    /// The next event, or after the last one the result.
    pub async fn next(&mut self) -> Option<RunFrame> {
        let position = self.position;
        let has_news =
            |state: &State| position < state.dropped + state.events.len() || state.result.is_some();
        let state = self.state.wait_for(has_news).await.ok()?;
        self.missed |= self.position < state.dropped;
        self.position = self.position.max(state.dropped);
        if let Some((event, _)) = state.events.get(self.position - state.dropped) {
            self.position += 1;
            return Some(RunFrame::Event(event.clone()));
        }
        let mut result = state.result.clone()?;
        result.truncated |= self.missed;
        Some(RunFrame::Finished(Box::new(result)))
    }
}
