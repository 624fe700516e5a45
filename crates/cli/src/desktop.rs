//! What differs between systems about the caller's streams, terminal, browser and file names.

use std::io;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};

/// Whether stdout leads nowhere any more, even if nothing has been written to it since.
pub(crate) fn stdout_is_broken() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok_and(|broken| broken > 0)
}

/// Whether this process would be stopped for reading its terminal.
pub(crate) fn is_background_job() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Calls `ask`, and reads a line that the terminal does not show.
pub(crate) fn read_hidden_line(ask: impl FnOnce()) -> io::Result<String> {
    let stdin = io::stdin();
    let normal = tcgetattr(&stdin)?;
    let mut silent = normal.clone();
    silent.local_modes.remove(LocalModes::ECHO);
    tcsetattr(&stdin, OptionalActions::Now, &silent)?;
    ask();
    let line = io::stdin().lines().next().unwrap_or(Ok(String::new()));
    tcsetattr(&stdin, OptionalActions::Now, &normal)?;
    line
}

/// The command that opens the URL which is added to it.
pub(crate) fn browser() -> Command {
    Command::new("xdg-open")
}

/// Refuses a path from a server that this system may not take as it is written. Linux takes all.
pub(crate) fn check_path(_: &str) -> io::Result<()> {
    Ok(())
}
