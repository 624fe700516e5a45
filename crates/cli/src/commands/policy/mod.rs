//! `stockade policy`.

mod author;
pub(super) mod folder;
mod inspect;
mod merge;
mod preview;
mod replay;
mod review;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Write a commented, working policy folder
    Init(author::Init),
    /// Report a folder's mistakes, dangerous grants and idle permits
    Check(author::Check),
    /// Run the expected decisions in a folder's tests/*.toml
    Test(author::Test),
    /// Format a folder's .cedar files
    Fmt(author::Fmt),
    /// Print all that a task gets, each line with its policy
    Grant(inspect::Grant),
    /// Answer one question, with the deciding policies; exits 1 for a denial
    Explain(inspect::Explain),
    /// Compare two folders or revisions by effect; exits 1 when NEW grants more
    Diff(review::Diff),
    /// Propose the narrowest permits for the denials in a run's result
    Suggest(review::Suggest),
    /// List the audit log's past decisions that a folder would change; exits 1 if there are any
    Replay(replay::Replay),
    /// Have the server check, test and compare a folder as a push would; exits 1 for an error
    Review(preview::Review),
    /// Carry a folder's changes over to the newest revision, in place; exits 1 for a conflict
    Merge(merge::Args),
    #[command(flatten)]
    Rollout(super::rollout::Command),
}

pub(crate) fn main(command: Command) -> miette::Result<ExitCode> {
    match command {
        Command::Init(args) => args.main(),
        Command::Check(args) => args.main(),
        Command::Test(args) => args.main(),
        Command::Fmt(args) => args.main(),
        Command::Grant(args) => args.main(),
        Command::Explain(args) => args.main(),
        Command::Diff(args) => args.main(),
        Command::Suggest(args) => args.main(),
        Command::Replay(args) => args.main(),
        Command::Review(args) => args.main(),
        Command::Merge(args) => args.main(),
        Command::Rollout(command) => super::rollout::main(command),
    }
}
