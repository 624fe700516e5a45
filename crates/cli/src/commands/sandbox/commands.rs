//! The commands of `stockade sandbox` that start and steer programs, and that ask about its time.

use std::io::{self, Read};
use std::process::ExitCode;
use std::time::Duration;

use miette::IntoDiagnostic;
use stockade_client::not_started;
use stockade_policy::TimeSpan;
use stockade_protocol::Code;
use stockade_protocol::open::{Operation, SandboxStatus, Start};
use stockade_protocol::run::{RunId, RunResult, Status};
use stockade_protocol::transfer::CHUNK_BYTES;

use super::place::Sandbox;
use super::{code, live};
use crate::commands::run;
use crate::flags::{any_bytes, duration, parse, variable};
use crate::print;
use crate::remote::{Format, block_on};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run a command in a sandbox
    Exec(ExecArgs),
    /// Follow a background command to its end
    Wait {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// The command's id, which `exec --background` printed
        #[arg(value_parser = crate::ids::whole)]
        command: RunId,
    },
    /// Connect to a running command's input and output; Ctrl-] or a signal leaves it running
    Attach {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// The command's id, which `exec --background` printed
        #[arg(value_parser = crate::ids::whole)]
        command: RunId,
    },
    /// Pass standard input to a running command
    Send {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// The command's id, which `exec --background` printed
        #[arg(value_parser = crate::ids::whole)]
        command: RunId,
        /// End the command's input afterwards
        #[arg(long)]
        close: bool,
    },
    /// Signal a background command
    Kill {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// The command's id, which `exec --background` printed
        #[arg(required_unless_present = "all")]
        #[arg(value_parser = crate::ids::whole)]
        command: Option<RunId>,
        /// The signal's number
        #[arg(long, value_name = "N", default_value_t = 9)]
        signal: u8,
        /// Kill every process in the sandbox, and keep its files
        #[arg(long, conflicts_with_all = ["command", "signal"])]
        all: bool,
    },
    /// Run Python from standard input, in an interpreter that keeps its variables
    Code(code::Args),
    /// Interrupt the code that an interpreter is running
    Interrupt {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// The interpreter's name [default: default]
        #[arg(long, value_name = "NAME")]
        context: Option<String>,
    },
    /// Show a sandbox's time left and its running commands
    Status {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
    },
    /// Give a sandbox more time, as far as policy allows
    Extend {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// The time to add, such as 10m
        #[arg(value_parser = parse::<TimeSpan>)]
        time: TimeSpan,
    },
}

#[derive(clap::Args)]
pub(super) struct ExecArgs {
    /// The sandbox's id
    #[arg(value_parser = crate::ids::run)]
    sandbox: RunId,
    /// A variable for this command
    #[arg(long, value_name = "K=V", value_parser = variable())]
    env: Vec<(String, String)>,
    /// The folder in which it starts
    #[arg(long, value_name = "PATH")]
    cwd: Option<String>,
    /// Kill it, and all that it started, after this time, and keep the sandbox
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Give it this standard input
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give it a terminal
    #[arg(short = 't', long)]
    tty: bool,
    /// In a sandbox that was created with --user root, run it as this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Print the command's id and leave it running, for `wait`, `attach` and `kill`
    #[arg(long)]
    background: bool,
    /// With --background, keep its input open for `attach` and `send`
    #[arg(long, requires = "background")]
    keep_stdin: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, value_parser = any_bytes())]
    command: Vec<String>,
}

pub(super) fn main(command: Command, format: Format) -> miette::Result<ExitCode> {
    let (sandbox, operation) = match command {
        Command::Exec(args) => return exec(args, format),
        Command::Attach { sandbox, command } => return attach(sandbox, command, format),
        Command::Send {
            sandbox,
            command,
            close,
        } => {
            let result = block_on(send(&Sandbox::find(sandbox)?, command, close))??;
            return Ok(run::report(&result.into(), format.json));
        }
        Command::Code(args) => return code::main(args, format),
        Command::Status { sandbox } => return status(sandbox, Operation::Status, format),
        Command::Extend { sandbox, time } => {
            return status(sandbox, Operation::Extend { by: time }, format);
        }
        Command::Wait { sandbox, command } => (sandbox, Operation::Wait { command }),
        Command::Kill {
            sandbox,
            command,
            signal,
            ..
        } => {
            let one = |command| Operation::Signal { command, signal };
            (sandbox, command.map_or(Operation::KillAll, one))
        }
        Command::Interrupt { sandbox, context } => (sandbox, Operation::Interrupt { context }),
    };
    follow(&Sandbox::find(sandbox)?, operation, format)
}

/// Says so if a new sandbox will not last as its creator expects. An older node cannot tell.
pub(super) fn warn_of_times(sandbox: RunId) -> miette::Result<()> {
    let status = block_on(Sandbox::find(sandbox)?.status(Operation::Status))??;
    if let Some(warning) = status.ok().and_then(|status| status.warning) {
        print::hinted(
            format_args!("warning: {warning}"),
            ["Raise --wall-time, or use `stockade sandbox extend`."],
        );
    }
    Ok(())
}

fn exec(args: ExecArgs, format: Format) -> miette::Result<ExitCode> {
    let sandbox = Sandbox::find(args.sandbox)?;
    let start = Start {
        argv: args.command,
        env: args.env.into_iter().collect(),
        cwd: args.cwd,
        timeout: args.timeout.map(|time| TimeSpan(time.as_millis() as u64)),
        background: args.background,
        keep_stdin: args.stdin || args.keep_stdin,
        terminal: args.tty.then(run::terminal_size),
        join_streams: !format.json && !args.background && run::streams_are_one(),
        user: args.user,
        ..Start::default()
    };
    if !args.background && (args.stdin || args.tty) {
        let live = async |input, events| live::exec(&sandbox, start, input, events).await;
        return Ok(run::report(
            &run::attach_to_sandbox(args.tty, format.json, live)?,
            format.json,
        ));
    }
    let operation = match start.keep_stdin {
        true => Operation::Start(start),
        false => live::plain(start).map_or_else(|start| Operation::Start(*start), Operation::Exec),
    };
    if !args.background {
        return follow(&sandbox, operation, format);
    }
    let started = block_on(async {
        let started = sandbox.ask(operation).await;
        if args.stdin && started.exit_code == Some(0) {
            // The command need not read any of it.
            send(&sandbox, started.id, !args.keep_stdin && !args.tty).await?;
        }
        miette::Result::<_>::Ok(run::Ended::from(started))
    })??;
    match started.result.exit_code {
        Some(0) => format.value(&started, started.result.id.to_string()),
        _ => Ok(run::report(&started, format.json)),
    }
}

fn attach(sandbox: RunId, command: RunId, format: Format) -> miette::Result<ExitCode> {
    let sandbox = Sandbox::find(sandbox)?;
    let running = block_on(sandbox.status(Operation::Status))??.map(|status| status.commands);
    let has_terminal = running
        .iter()
        .flatten()
        .any(|one| one.id == command && one.terminal);
    let mut has_left = false;
    let ended = run::attach_to_sandbox(has_terminal, format.json, async |input, events| {
        if has_terminal && io::IsTerminal::is_terminal(&io::stdin()) {
            let size = run::terminal_size();
            sandbox.ask(Operation::Resize { command, size }).await;
        }
        let result = live::attach(&sandbox, command, has_terminal, input, events).await;
        has_left = result.is_none();
        let left = Code::Cancelled.problem(format!("detached; command {command} is still running"));
        result.unwrap_or_else(|| not_started(Status::Cancelled, left))
    })?;
    let code = run::report(&ended, format.json);
    Ok(if has_left { ExitCode::SUCCESS } else { code })
}

/// Passes all of standard input on, or stops at the first piece that is refused.
async fn send(sandbox: &Sandbox, command: RunId, close: bool) -> miette::Result<RunResult> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let length = io::stdin().read(&mut chunk).into_diagnostic()?;
        let bytes = chunk.get(..length).unwrap_or_default();
        let result = live::write(sandbox, command, bytes, close && length == 0).await;
        if length == 0 || result.exit_code != Some(0) {
            return Ok(result);
        }
    }
}

fn follow(sandbox: &Sandbox, operation: Operation, format: Format) -> miette::Result<ExitCode> {
    let follow = async |events| Ok(sandbox.follow(operation, events).await);
    Ok(run::report(
        &block_on(run::show_events(format.json, follow))??,
        format.json,
    ))
}

fn status(sandbox: RunId, operation: Operation, format: Format) -> miette::Result<ExitCode> {
    let status = match block_on(Sandbox::find(sandbox)?.status(operation))?? {
        Ok(status) if format.json => return print::json(&status).map(|()| ExitCode::SUCCESS),
        Ok(status) => status,
        Err(refused) => return Ok(run::report(&refused, format.json)),
    };
    let SandboxStatus {
        ended,
        wall_ms,
        left_ms,
        idle_ms,
        output_left_bytes,
        commands,
        ..
    } = status;
    let seconds = |ms: u64| format!("{:#}", jiff::SignedDuration::from_secs((ms / 1000) as i64));
    let time = match ended {
        Some(reason) => format!("{} to collect its files: {reason}", seconds(left_ms)),
        None => format!("{} of {}", seconds(left_ms), seconds(wall_ms)),
    };
    let output = indicatif::HumanBytes(output_left_bytes);
    print::text(format_args!(
        "time left    {time}\nidle time    {}\noutput left  {output}",
        seconds(idle_ms)
    ))?;
    if commands.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    print::text("")?;
    format.list(
        &commands,
        ["COMMAND ID", "RUNNING", "TERMINAL", "COMMAND"],
        |one| {
            let terminal = if one.terminal { "yes" } else { "no" };
            [
                one.id.to_string(),
                seconds(one.wall_ms),
                terminal.to_owned(),
                one.command.clone(),
            ]
        },
    )
}
