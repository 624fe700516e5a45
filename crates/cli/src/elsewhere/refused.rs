//! A command that needs Linux, on macOS or Windows.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::host::needs_linux;

// Any arguments are taken, so that the message is about the system and not about a flag.
#[derive(clap::Args)]
#[command(after_help = "This command needs Linux.")]
pub(crate) struct Args {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _arguments: Vec<OsString>,
}

pub(crate) fn main<A>(_: A) -> miette::Result<ExitCode> {
    Err(needs_linux("this command").into())
}
