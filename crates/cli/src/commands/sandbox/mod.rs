//! `stockade sandbox`.

mod access;
mod code;
mod commands;
mod files;
mod live;
mod place;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use miette::{Context, IntoDiagnostic};
use stockade_policy::TimeSpan;
use stockade_protocol::open::{Entry, EntryKind, Operation};
use stockade_protocol::run::{RunId, RunInput, RunRequest};
use stockade_protocol::snapshot::NewSnapshot;
use stockade_protocol::transfer::CHUNK_BYTES;
use tokio::sync::mpsc;

use self::place::Sandbox;
use super::run::{self, Ended};
use super::setup::Setup;
use crate::flags::parse;
use crate::host::holder;
use crate::print;
use crate::remote::{Format, block_on};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Open a sandbox, and print its id
    Create(Box<Create>),
    #[command(flatten)]
    Commands(commands::Command),
    /// Put a file in a sandbox
    Write {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        path: String,
        /// The file of this host to copy [default: standard input]
        from: Option<PathBuf>,
        /// Write into the file itself, as a program would: honour its mode, and follow a link
        #[arg(long)]
        in_place: bool,
        /// With root inside, write in place and with the rights of this user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
    /// Print a sandbox's file, once it is scanned
    Read {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        path: String,
        /// With root inside, read with the rights of this user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
    /// List a sandbox's folder
    Ls {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        #[arg(default_value = ".")]
        path: String,
    },
    /// Remove a sandbox's file, or a folder with all in it
    Rm {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        path: String,
    },
    /// Print the changes to /workspace, once they are scanned, as a patch for `git apply`
    Diff {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// Leave out this path, or what this pattern matches in a .gitignore
        #[arg(long, value_name = "PATH")]
        exclude: Vec<String>,
    },
    #[command(flatten)]
    Files(files::Command),
    /// Save a sandbox's files, and print the id that `--from` takes
    Snapshot {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// Remove the snapshot after this time [default: the longest that is allowed]
        #[arg(long, value_name = "TIME", value_parser = parse::<TimeSpan>)]
        keep: Option<TimeSpan>,
    },
    /// Print a local address that leads to a port in a sandbox, and serve it until interrupted
    Forward(access::ForwardArgs),
    /// Print a token that is good for one sandbox of a fleet, and for nothing else
    Token(access::TokenArgs),
    /// Show your open sandboxes; on a fleet, with the role view or admin, everyone's
    List,
    /// Destroy a sandbox
    Close {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
    },
}

#[derive(clap::Args)]
struct Create {
    /// The task whose grant and limits the sandbox gets [default: shell]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Be the sandbox's holder
    #[arg(long, hide = true)]
    hold: bool,
    #[command(flatten)]
    setup: Setup,
}

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    let (content, input) = mpsc::channel(4);
    let (sandbox, operation) = match command {
        Command::Create(args) => return create(&args, format),
        Command::Forward(args) => return access::forward(&args, format),
        Command::Token(args) => return access::token(&args, format),
        Command::List => return access::list(format),
        Command::Commands(command) => return commands::main(command, format),
        Command::Write {
            sandbox,
            path,
            from,
            in_place,
            user,
        } => {
            let source = open_source(from)?;
            std::thread::spawn(move || send(source, &content));
            (sandbox, files::write(path, in_place, user))
        }
        Command::Read {
            sandbox,
            path,
            user,
        } => match user {
            Some(user) => (sandbox, Operation::ReadAs { path, user }),
            None => (sandbox, Operation::Read { path }),
        },
        Command::Ls { sandbox, path } => (sandbox, Operation::List { path }),
        Command::Rm { sandbox, path } => (sandbox, Operation::Remove { path }),
        Command::Diff { sandbox, exclude } => (sandbox, Operation::diff(exclude)),
        Command::Files(command) => return files::main(command, format),
        Command::Snapshot { sandbox, keep } => (sandbox, Operation::Snapshot(NewSnapshot { keep })),
        Command::Close { sandbox } => (sandbox, Operation::Close),
    };
    let sandbox = Sandbox::find(sandbox)?;
    let collect = format.json || matches!(operation, Operation::List { .. });
    let operate = async |events| Ok(sandbox.operate(operation.clone(), input, events).await);
    let result = block_on(run::show_events(collect, operate))??;
    report(&operation, result, format)
}

fn create(args: &Create, format: Format) -> miette::Result<ExitCode> {
    if args.hold {
        block_on(holder::keep_open(args.setup.local()))?.into_diagnostic()?;
        return Ok(ExitCode::SUCCESS);
    }
    let request = RunRequest {
        task: args.task.clone(),
        ..args.setup.request()
    };
    let has_idle_time = request.open.is_some_and(|open| open.idle_time.is_some());
    let opened = match args.setup.fleet()? {
        Some(fleet) => block_on(fleet.open(request))?.map(|opened| opened.id),
        None => block_on(holder::launch(request))?,
    };
    if let (Ok(id), true) = (&opened, has_idle_time) {
        commands::warn_of_times(*id)?;
    }
    match opened {
        Ok(id) => format.value(&serde_json::json!({ "id": id }), id.to_string()),
        Err(result) => Ok(run::report(&(*result).into(), format.json)),
    }
}

fn report(operation: &Operation, mut ended: Ended, format: Format) -> miette::Result<ExitCode> {
    match operation {
        _ if ended.result.exit_code != Some(0) => {}
        Operation::Snapshot(_) => {
            if let Some(snapshot) = &ended.result.snapshot {
                return format.value(snapshot, snapshot.id.to_string());
            }
        }
        Operation::List { .. } => {
            let entries: Vec<Entry> = serde_json::from_slice(&ended.stdout).into_diagnostic()?;
            return format.list(&entries, ["NAME", "BYTES"], |entry| match entry.kind {
                EntryKind::File => [entry.name.clone(), entry.bytes.to_string()],
                EntryKind::Folder => [format!("{}/", entry.name), String::new()],
                EntryKind::Link | EntryKind::Other => [entry.name.clone(), String::new()],
            });
        }
        // Nobody asked for the files that are left, so one that would be withheld is no failure.
        Operation::Close if format.json => return print::json(&ended).map(|()| ExitCode::SUCCESS),
        Operation::Close => (ended.result.outputs, ended.result.denials) = Default::default(),
        _ => {}
    }
    Ok(run::report(&ended, format.json))
}

fn open_source(path: Option<PathBuf>) -> miette::Result<Box<dyn Read + Send>> {
    let Some(path) = path else {
        return Ok(Box::new(io::stdin()));
    };
    let file = File::open(&path).into_diagnostic();
    Ok(Box::new(
        file.wrap_err_with(|| format!("cannot read {path:?}"))?,
    ))
}

/// Only content that was read to its end is followed by `StdinClosed`.
fn send(mut source: impl Read, content: &mpsc::Sender<RunInput>) -> Option<()> {
    loop {
        let mut chunk = Vec::new();
        let read = source
            .by_ref()
            .take(CHUNK_BYTES as u64)
            .read_to_end(&mut chunk);
        match read
            .inspect_err(|error| print::message(format_args!("cannot read the content: {error}")))
        {
            Ok(0) => return content.blocking_send(RunInput::StdinClosed).ok(),
            Ok(_) => content.blocking_send(RunInput::Stdin(chunk.into())).ok()?,
            Err(_) => {
                return content
                    .blocking_send(RunInput::Cancel {
                        reason: String::new(),
                    })
                    .ok();
            }
        }
    }
}
