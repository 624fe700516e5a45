//! The caller's own terminal on macOS and Windows, while a task has one.

use std::io::{self, IsTerminal};

use crossterm::terminal;
use stockade_protocol::run::TerminalSize;

/// The size of the caller's terminal, or the customary size if there is none.
pub(crate) fn size() -> TerminalSize {
    match terminal::size() {
        Ok((cols, rows)) if rows > 0 => TerminalSize { rows, cols },
        _ => TerminalSize { rows: 24, cols: 80 },
    }
}

/// Passes every key through to the task's terminal, until it or a clone is dropped.
#[derive(Clone)]
pub(super) struct RawMode(());

impl RawMode {
    /// `None` if standard input is not a terminal.
    pub(super) fn enter() -> Option<Self> {
        io::stdin()
            .is_terminal()
            .then(terminal::enable_raw_mode)?
            .ok()?;
        #[cfg(windows)]
        let _ = use_control_sequences(true);
        Some(Self(()))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        #[cfg(windows)]
        let _ = use_control_sequences(false);
        let _ = terminal::disable_raw_mode();
    }
}

/// Unless it is asked to, a console neither draws control sequences nor sends them for keys.
#[cfg(windows)]
fn use_control_sequences(for_keys: bool) -> io::Result<()> {
    use crossterm_winapi::{ConsoleMode, Handle};
    const ENABLE_VIRTUAL_TERMINAL_INPUT: u32 = 0x200;
    // Asking turns the drawing on.
    crossterm::ansi_support::supports_ansi();
    let keys = ConsoleMode::from(Handle::current_in_handle()?);
    keys.set_mode(match for_keys {
        true => keys.mode()? | ENABLE_VIRTUAL_TERMINAL_INPUT,
        false => keys.mode()? & !ENABLE_VIRTUAL_TERMINAL_INPUT,
    })
}
