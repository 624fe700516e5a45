//! Ctrl-Z: pauses the task, and then this process.
//!
//! `SIGTSTP` stays blocked and pending until the task has been told. Unblocking it then stops this
//! process as it would any other, unless a `SIGCONT` has come meanwhile and discarded it.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use stockade_protocol::run::RunInput;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::mpsc;

use super::terminal::{RawMode, is_in_front};

/// Nothing acknowledges a signal, so it gets this long to leave for the task.
const TIME_TO_LEAVE: Duration = Duration::from_millis(200);

static HAS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Call this before any thread starts, so that none of them takes the signals.
pub(super) fn hold_back() {
    let _ = (Signal::SIGTSTP | Signal::SIGCONT).thread_block();
}

/// Whether a shell may since have put this process in the background.
pub(super) fn has_paused() -> bool {
    HAS_PAUSED.load(Ordering::Relaxed)
}

/// Starts listening. Call this inside the runtime.
#[expect(
    deprecated,
    reason = "sound for an owned descriptor; its successor is unsafe"
)]
pub(super) fn start(sender: mpsc::Sender<RunInput>, raw_mode: Option<RawMode>) -> io::Result<()> {
    let pending = AsyncFd::with_interest(watch(Signal::SIGTSTP)?, Interest::READABLE)?;
    tokio::spawn(async move {
        while let Ok(mut arrival) = pending.readable().await {
            arrival.clear_ready();
            let _ = sender.send(RunInput::Signal(Signal::SIGTSTP as i32)).await;
            tokio::time::sleep(TIME_TO_LEAVE).await;
            HAS_PAUSED.store(true, Ordering::Relaxed);
            raw_mode.iter().for_each(RawMode::leave);
            let _ = stop_until_continued();
            raw_mode.iter().for_each(RawMode::resume);
            let _ = sender.send(RunInput::Signal(Signal::SIGCONT as i32)).await;
        }
    });
    Ok(())
}

fn stop_until_continued() -> io::Result<()> {
    let stop = SigSet::from(Signal::SIGTSTP);
    stop.thread_unblock()?;
    stop.thread_block()?;
    // The kernel drops SIGTSTP where no shell could undo it. That is right for a key. With no
    // terminal a program sent it, and that can send SIGCONT too.
    let was_continued = watch(Signal::SIGCONT)?.read_signal()?.is_some();
    let foreground = File::open("/dev/tty").ok().and_then(is_in_front);
    if !was_continued && foreground != Some(true) {
        raise(Signal::SIGSTOP)?;
    }
    Ok(())
}

fn watch(signal: Signal) -> nix::Result<SignalFd> {
    SignalFd::with_flags(
        &signal.into(),
        SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
    )
}
