//! The caller's own terminal, while a task has one.

use std::io;
use std::os::fd::AsFd;

use nix::unistd::{getpgrp, tcgetpgrp};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use stockade_protocol::run::TerminalSize;

/// The size of the caller's terminal, or the customary size if there is none.
pub(crate) fn size() -> TerminalSize {
    match tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())) {
        Ok(size) if size.ws_row > 0 => TerminalSize {
            rows: size.ws_row,
            cols: size.ws_col,
        },
        _ => TerminalSize { rows: 24, cols: 80 },
    }
}

/// Whether this process is in the terminal's foreground. `None` if the terminal is not its own.
pub(super) fn is_in_front(terminal: impl AsFd) -> Option<bool> {
    // A group whose leader is outside this PID namespace has the number 0, which rustix cannot hold.
    Some(tcgetpgrp(terminal).ok()? == getpgrp())
}

/// Passes every key through to the task's terminal, until it or a clone is dropped.
#[derive(Clone)]
pub(super) struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is not a terminal.
    pub(super) fn enter() -> Option<Self> {
        let this = Self(tcgetattr(io::stdin()).ok()?);
        this.resume();
        Some(this)
    }

    pub(super) fn resume(&self) {
        let mut raw = self.0.clone();
        raw.make_raw();
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &raw);
    }

    pub(super) fn leave(&self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        self.leave();
    }
}
