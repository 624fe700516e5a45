//! One command or cell of code, as the other operations of its sandbox see it.

use std::future::pending;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use stockade_policy::TimeSpan;
use stockade_protocol::open::RunningCommand;
use stockade_protocol::run::{RunEvent, RunId, RunResult};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::inlet::Inlet;
use crate::run::outflow::Allowance;
use crate::run::transcript::Transcript;

/// The end of each command's output that is kept.
const TAIL_BYTES: usize = 256 << 10;
const LISTED_CHARACTERS: usize = 200;

pub(super) struct Record {
    pub(super) id: RunId,
    pub(super) background: bool,
    pub(super) transcript: Transcript,
    pub(super) signals: mpsc::Sender<u8>,
    /// The output that it may write, and what is left of that.
    pub(super) share_bytes: u64,
    pub(super) share: Allowance,
    /// Fires when it has written more than its share.
    pub(super) flooded: CancellationToken,
    /// Its input, once it has started and while it runs.
    pub(super) inlet: OnceLock<Weak<Inlet>>,
    /// Fires when it has started or failed to.
    pub(super) begun: CancellationToken,
    /// Fires when it has ended.
    pub(super) over: CancellationToken,
    pub(super) entered: Instant,
    line: String,
    /// Those who get all of its output. `None` once it is over.
    attached: Mutex<Option<Vec<mpsc::Sender<RunEvent>>>>,
}

/// What may cut a command short.
pub(super) struct Steering<'a> {
    record: &'a Record,
    signals: mpsc::Receiver<u8>,
    deadline: Option<tokio::time::Instant>,
    /// The caller whose departure ends it.
    owner: Option<&'a mpsc::Sender<RunEvent>>,
    has_flooded: bool,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Cut {
    Signal(u8),
    Timeout,
    Flood,
    Departure,
}

impl Record {
    /// Also returns the signals that callers send it.
    pub(super) fn new(
        id: RunId,
        background: bool,
        argv: &[String],
        share_bytes: u64,
    ) -> (Arc<Self>, mpsc::Receiver<u8>) {
        let (signals, unsent) = mpsc::channel(16);
        let line = argv
            .iter()
            .flat_map(|argument| [' '].into_iter().chain(argument.chars()));
        let record = Self {
            id,
            background,
            transcript: Transcript::new(TAIL_BYTES),
            signals,
            share_bytes,
            share: Allowance::new(share_bytes),
            flooded: CancellationToken::new(),
            inlet: OnceLock::new(),
            begun: CancellationToken::new(),
            over: CancellationToken::new(),
            entered: Instant::now(),
            line: line.skip(1).take(LISTED_CHARACTERS).collect(),
            attached: Mutex::new(Some(Vec::new())),
        };
        (Arc::new(record), unsent)
    }

    /// Keeps an event, and waits until everyone who is attached has room for it.
    pub(super) async fn publish(&self, event: &RunEvent) {
        self.transcript.record(event);
        let attached = self.attached.lock().clone();
        for listener in attached.iter().flatten() {
            drop(listener.send(event.clone()).await);
        }
    }

    /// The output that was kept, whether that is all so far, and the output that follows.
    pub(super) fn attach(&self) -> (Vec<RunEvent>, bool, mpsc::Receiver<RunEvent>) {
        let (listener, following) = mpsc::channel(4);
        if let Some(attached) = &mut *self.attached.lock() {
            attached.retain(|listener| !listener.is_closed());
            attached.push(listener);
        }
        let (kept, is_all) = self.transcript.kept();
        (kept, is_all, following)
    }

    /// There is no result if the sandbox ended first.
    pub(super) fn finish(&self, result: Option<&RunResult>) {
        result.inspect(|result| self.transcript.finish((*result).clone()));
        self.begun.cancel();
        self.over.cancel();
        self.attached.lock().take();
    }

    pub(super) fn describe(&self) -> RunningCommand {
        let inlet = self.inlet.get().and_then(Weak::upgrade);
        RunningCommand {
            id: self.id,
            command: self.line.clone(),
            terminal: inlet.is_some_and(|inlet| inlet.terminal.is_some()),
            wall_ms: self.entered.elapsed().as_millis() as u64,
        }
    }
}

impl<'a> Steering<'a> {
    pub(super) fn new(
        record: &'a Record,
        signals: mpsc::Receiver<u8>,
        timeout: Option<TimeSpan>,
        owner: Option<&'a mpsc::Sender<RunEvent>>,
    ) -> Self {
        let after = |TimeSpan(ms)| {
            tokio::time::Instant::now().checked_add(std::time::Duration::from_millis(ms))
        };
        Self {
            record,
            signals,
            deadline: timeout.and_then(after),
            owner,
            has_flooded: false,
        }
    }

    /// The signals that come after the command's end.
    pub(super) fn into_signals(self) -> mpsc::Receiver<u8> {
        self.signals
    }

    /// Each cause but a signal comes once.
    pub(super) async fn next(&mut self) -> Cut {
        let (deadline, owner) = (self.deadline, self.owner);
        let timeout = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => pending().await,
            }
        };
        let departure = async {
            match owner {
                Some(owner) => owner.closed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            Some(signal) = self.signals.recv() => Cut::Signal(signal),
            () = timeout => { self.deadline = None; Cut::Timeout }
            () = departure => { self.owner = None; Cut::Departure }
            () = self.record.flooded.cancelled(), if !self.has_flooded => { self.has_flooded = true; Cut::Flood }
        }
    }
}
