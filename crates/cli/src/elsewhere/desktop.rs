//! The caller's streams, terminal, browser and file names, on macOS and Windows.

use std::io;
use std::process::Command;

pub(crate) use stockade_protocol::transfer::check_path;

/// Only a write tells here: Windows has no `poll`, and that of macOS fails on devices.
pub(crate) fn stdout_is_broken() -> bool {
    false
}

/// Whether this process would be stopped for reading its terminal.
#[cfg(unix)]
pub(crate) fn is_background_job() -> bool {
    rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Windows has no job control.
#[cfg(windows)]
pub(crate) fn is_background_job() -> bool {
    false
}

/// Calls `ask`, and reads a line that the terminal does not show.
pub(crate) fn read_hidden_line(ask: impl FnOnce()) -> io::Result<String> {
    ask();
    rpassword::read_password()
}

/// The command that opens the URL which is added to it. It is no shell, which would read the `&`.
pub(crate) fn browser() -> Command {
    if cfg!(windows) {
        let mut command = Command::new("rundll32");
        command.arg("url.dll,FileProtocolHandler");
        command
    } else {
        Command::new("open")
    }
}
