//! What comes from the task: streamed to the caller, or collected for the JSON result.

use std::io::{self, IsTerminal};

use stockade_protocol::run::RunEvent;
use stockade_protocol::transfer::Delivery;
use stockade_scan::TerminalFilter;
use tokio::sync::mpsc;

use super::progress::Progress;
use super::streams::{self, Target};

/// Standard output and standard error, when they were collected.
#[derive(Default)]
pub(super) struct Collected {
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: Vec<u8>,
    /// Why a file could not be written.
    pub(super) undelivered: Option<io::Error>,
}

/// Handles events until there are no more. It blocks, so it needs a thread of its own.
pub(super) fn receive(
    mut events: mpsc::Receiver<RunEvent>,
    collect: bool,
    mut delivery: Delivery,
) -> io::Result<Collected> {
    let mut collected = Collected::default();
    let (mut stdout, mut stderr) = (Stream::new(io::stdout()), Stream::new(io::stderr()));
    let mut progress = Progress::new("receiving");
    while let Some(event) = events.blocking_recv() {
        match event {
            RunEvent::Stdout(bytes) if collect => collected.stdout.extend(&bytes),
            RunEvent::Stderr(bytes) if collect => collected.stderr.extend(&bytes),
            RunEvent::Stdout(bytes) => stdout.write(&bytes)?,
            RunEvent::Stderr(bytes) => stderr.write(&bytes)?,
            RunEvent::Output(piece) => {
                progress.note(&piece);
                delivery.output(piece);
            }
            RunEvent::Patch(piece) => delivery.patch(piece),
            RunEvent::Opened(_) => {}
        }
    }
    collected.undelivered = delivery.finish().err();
    Ok(collected)
}

/// A pipe or a file gets the exact bytes. A terminal gets only what cannot take it over.
struct Stream<T> {
    target: T,
    filter: Option<TerminalFilter>,
}

impl<T: Target + IsTerminal> Stream<T> {
    fn new(target: T) -> Self {
        Self {
            filter: target.is_terminal().then(TerminalFilter::new),
            target,
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let filtered = self.filter.as_mut().map(|filter| filter.push(bytes));
        streams::write_all(&mut self.target, filtered.as_deref().unwrap_or(bytes))
    }
}
