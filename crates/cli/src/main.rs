//! The `stockade` binary: arguments and printing.
//!
//! On macOS and Windows, a module that needs Linux gives way to the one of its name in `elsewhere/`.

mod commands;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/desktop.rs")]
mod desktop;
mod flags;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/host.rs")]
mod host;
mod ids;
mod print;
#[cfg(target_os = "linux")]
mod pulls;
mod remote;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/service.rs")]
mod service;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Runs code that nobody trusts, under Cedar policies that the Linux kernel enforces.
#[derive(Parser)]
#[command(name = "stockade", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Building every command's arguments would add a millisecond to each start.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command or a task in a sandbox
    Run(Box<commands::run::Args>),
    /// Keep a sandbox open for many commands over the same files
    Sandbox(commands::sandbox::Args),
    /// List and remove the saved files of sandboxes
    Snapshot(commands::snapshot::Args),
    /// Pull, list and remove this host's images
    #[command(subcommand)]
    Image(commands::image::Command),
    /// Offer the tasks that you may run as tools, over MCP on standard input and output
    Mcp(Box<commands::mcp::Args>),
    /// Serve E2B's Python and TypeScript SDKs, on this host or in front of a fleet
    E2b(Box<commands::e2b::Args>),
    /// Serve one request of the Python SDK on this host
    #[command(hide = true)]
    Frames(Box<commands::frames::Args>),
    /// Show what this host can enforce, and how to fix what it cannot
    Doctor(commands::doctor::Args),
    /// Run the adversarial suite against decoys on this host
    Verify(commands::verify::Args),
    /// Start a control plane and one node on this host
    Up(commands::up::Args),
    /// Serve a control plane
    Server(Box<commands::server::Args>),
    /// Run a control plane's tasks on this host
    Node(commands::node::Args),
    /// Invite, list, label, drain and revoke nodes; block and suspend; rotate keys
    Fleet(commands::fleet::Args),
    /// List, follow and cancel a fleet's runs
    Runs(commands::runs::Args),
    /// List, approve and deny what waits for a person's agreement
    Approvals(commands::approvals::Args),
    /// Search, follow, export and verify the audit log
    Audit(commands::audit::Args),
    /// Sign in to a control plane through its identity provider
    Login(commands::login::Login),
    /// End and forget a login
    Logout(commands::login::Server),
    /// Show your name, roles, groups and teams at the control plane
    Whoami(remote::Format),
    /// Create, list and revoke API tokens
    Token(commands::token::Args),
    /// Set, list and remove the secrets that tasks may use
    Secret(commands::secret::Args),
    /// Write a control plane's store to a file; by default, that of STOCKADE_SERVER
    Backup(commands::backup::Backup),
    /// Fill an empty store from a backup
    Restore(commands::backup::Restore),
    /// Write, test, compare and publish policies
    #[command(subcommand)]
    Policy(commands::policy::Command),
    /// List and fetch the files that runs withheld
    #[command(subcommand)]
    Quarantine(commands::quarantine::Command),
    /// List, fetch and remove the files that were kept of suspect runs
    Kept(commands::kept::Args),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

// No runtime starts here: a command that makes sandboxes must fork while there is one thread.
fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return bad_arguments(&error),
    };
    let outcome = match command {
        Command::Run(args) => Ok(commands::run::main(*args)),
        Command::Verify(args) => commands::verify::main(&args),
        Command::Sandbox(args) => commands::sandbox::main(args),
        Command::Snapshot(args) => commands::snapshot::main(args),
        Command::Image(command) => commands::image::main(command),
        Command::Mcp(args) => commands::mcp::main(&args),
        Command::E2b(args) => commands::e2b::main(*args),
        Command::Frames(args) => commands::frames::main(&args),
        Command::Doctor(args) => commands::doctor::main(&args),
        Command::Up(args) => commands::up::main(&args),
        Command::Server(args) => commands::server::main(*args),
        Command::Node(args) => commands::node::main(args),
        Command::Fleet(args) => commands::fleet::main(args),
        Command::Runs(args) => commands::runs::main(args),
        Command::Approvals(args) => commands::approvals::main(args),
        Command::Secret(args) => commands::secret::main(args),
        Command::Audit(args) => commands::audit::main(args),
        Command::Login(args) => commands::login::login(&args),
        Command::Logout(server) => commands::login::logout(&server),
        Command::Whoami(format) => commands::login::whoami(format),
        Command::Token(args) => commands::token::main(args),
        Command::Backup(args) => commands::backup::backup(&args),
        Command::Restore(args) => commands::backup::restore(&args),
        Command::Policy(command) => commands::policy::main(command),
        Command::Quarantine(command) => commands::quarantine::main(command),
        Command::Kept(args) => commands::kept::main(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stockade", &mut script);
            print::text(String::from_utf8_lossy(&script).trim_end()).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|report| {
        if report.is::<print::ReaderGone>() {
            return print::READER_GONE.into();
        }
        print::error(&*report);
        ExitCode::from(print::FAILED)
    })
}

fn bad_arguments(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    commands::run::report_bad_arguments(error);
    ExitCode::from(print::FAILED)
}
