//! The commands of `stockade sandbox` that describe, move, watch and carry files and folders.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use miette::IntoDiagnostic;
use stockade_policy::TimeSpan;
use stockade_protocol::files::{Change, Upload, Watch};
use stockade_protocol::open::{Operation, Stat};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult};
use stockade_protocol::transfer::{Delivery, Inputs};
use stockade_scan::printable;
use tokio::sync::mpsc;

use super::place::Sandbox;
use crate::commands::run;
use crate::flags::duration;
use crate::print;
use crate::remote::{Format, block_on};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Describe a sandbox's file or folder
    Stat {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        path: String,
        /// Describe a link itself, in place of what it leads to
        #[arg(long)]
        no_follow: bool,
    },
    /// Give a sandbox's file or folder another path
    Mv {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        from: String,
        to: String,
    },
    /// Make a folder in a sandbox, and those above it
    Mkdir {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        path: String,
    },
    /// Print each change in a sandbox's folder as it happens
    Watch {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        #[arg(default_value = ".")]
        path: String,
        /// Also watch the folders beneath it
        #[arg(short, long)]
        recursive: bool,
        /// Stop after this time
        #[arg(long, value_name = "TIME", value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Put a file, or a folder's contents, in a sandbox's folder
    Upload {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        /// The file or folder of this host
        from: PathBuf,
        /// The sandbox's folder
        #[arg(default_value = ".")]
        path: String,
        /// Let `diff` show the files; otherwise they count as what the workspace began with
        #[arg(long)]
        as_change: bool,
    },
    /// Copy a sandbox's file, or a folder's contents, to this host, once they are scanned
    Download {
        /// The sandbox's id
        #[arg(value_parser = crate::ids::run)]
        sandbox: RunId,
        path: String,
        /// The folder of this host
        to: PathBuf,
        /// Leave out this path, or what this pattern matches in a .gitignore
        #[arg(long, value_name = "PATH")]
        exclude: Vec<String>,
    },
}

pub(super) fn main(command: Command, format: Format) -> miette::Result<ExitCode> {
    let quietly = |sandbox, operation| operate(sandbox, operation, no_input(), |_| Ok(()));
    let result = match command {
        Command::Stat {
            sandbox,
            path,
            no_follow,
        } => {
            return stat(sandbox, Operation::Stat { path, no_follow }, format);
        }
        Command::Mv { sandbox, from, to } => quietly(sandbox, Operation::Move { from, to }),
        Command::Mkdir { sandbox, path } => quietly(sandbox, Operation::MakeFolder { path }),
        Command::Watch {
            sandbox,
            path,
            recursive,
            timeout,
        } => {
            let timeout = timeout.map(|time| TimeSpan(time.as_millis() as u64));
            return watch(
                sandbox,
                Watch {
                    path,
                    recursive,
                    timeout,
                },
                format,
            );
        }
        Command::Upload {
            sandbox,
            from,
            path,
            as_change,
        } => upload(sandbox, from, Upload { path, as_change }),
        Command::Download {
            sandbox,
            path,
            to,
            exclude,
        } => download(sandbox, Operation::Download { path, exclude }, &to),
    };
    Ok(run::report(&result?.into(), format.json))
}

/// The operation of `sandbox write`, whose content is streamed.
pub(super) fn write(path: String, in_place: bool, user: Option<String>) -> Operation {
    match user {
        Some(user) => Operation::WriteAs {
            path,
            user,
            text: None,
        },
        None if in_place => Operation::WriteInPlace { path, text: None },
        None => Operation::Write { path, text: None },
    }
}

fn stat(sandbox: RunId, operation: Operation, format: Format) -> miette::Result<ExitCode> {
    let mut answer = Vec::new();
    let result = operate(sandbox, operation, no_input(), |event| {
        if let RunEvent::Stdout(bytes) = event {
            answer.extend(bytes);
        }
        Ok(())
    })?;
    if result.exit_code != Some(0) {
        return Ok(run::report(&result.into(), format.json));
    }
    let stat: Stat = serde_json::from_slice(&answer).into_diagnostic()?;
    if format.json {
        return print::json(&stat).map(|()| ExitCode::SUCCESS);
    }
    let headings = ["KIND", "BYTES", "MODE", "MODIFIED", "TARGET"];
    format.list(&[stat], headings, |stat| {
        let modified = jiff::Timestamp::from_second(stat.modified_ns / 1_000_000_000);
        [
            format!("{:?}", stat.entry.kind).to_lowercase(),
            stat.entry.bytes.to_string(),
            format!("{:04o}", stat.mode),
            modified.map(|time| time.to_string()).unwrap_or_default(),
            stat.target.clone().unwrap_or_default(),
        ]
    })
}

fn watch(sandbox: RunId, watch: Watch, format: Format) -> miette::Result<ExitCode> {
    let mut unread = Vec::new();
    let result = operate(sandbox, Operation::Watch(watch), no_input(), |event| {
        if let RunEvent::Stdout(bytes) = event {
            unread.extend(bytes);
        }
        let whole = unread.iter().rposition(|byte| *byte == b'\n');
        let lines = Vec::from_iter(unread.drain(..whole.map_or(0, |end| end + 1)));
        for change in serde_json::Deserializer::from_slice(&lines).into_iter() {
            let change: Change = change.into_diagnostic()?;
            let kind = format!("{:?}", change.kind).to_lowercase();
            match format.json {
                true => print::json(&change)?,
                false => print::text(format_args!("{kind} {}", printable(&change.path)))?,
            }
        }
        match print::reader_has_gone() {
            true => Err(miette::Report::msg(print::ReaderGone)),
            false => Ok(()),
        }
    })?;
    // Every line of standard output is a change.
    Ok(run::report(&result.into(), false))
}

fn upload(sandbox: RunId, from: PathBuf, upload: Upload) -> miette::Result<RunResult> {
    let inputs = Inputs::open(&[from]).into_diagnostic()?;
    let (pieces, input) = mpsc::channel(4);
    std::thread::spawn(move || {
        let sent = inputs.send(|piece| {
            let sent = pieces.blocking_send(RunInput::File(piece));
            sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
        });
        // The transfer then lacks its end, so the operation fails too.
        if let Some(error) = sent.err().filter(|_| !pieces.is_closed()) {
            print::message(error);
        }
    });
    operate(sandbox, Operation::Upload(upload), input, |_| Ok(()))
}

fn download(sandbox: RunId, operation: Operation, to: &Path) -> miette::Result<RunResult> {
    let mut delivery = Delivery::prepare(Some(to), None).into_diagnostic()?;
    let result = operate(sandbox, operation, no_input(), |event| {
        if let RunEvent::Output(piece) = event {
            delivery.output(piece);
        }
        Ok(())
    })?;
    delivery.finish().into_diagnostic().map(|()| result)
}

/// Does one thing in a sandbox, here or on the fleet. An error of `take` gives it up.
fn operate(
    sandbox: RunId,
    operation: Operation,
    input: mpsc::Receiver<RunInput>,
    mut take: impl FnMut(RunEvent) -> miette::Result<()>,
) -> miette::Result<RunResult> {
    let sandbox = Sandbox::find(sandbox)?;
    let (events, mut received) = mpsc::channel(4);
    let ask = async { Ok(sandbox.operate(operation, input, events).await) };
    let follow = async {
        while let Some(event) = received.recv().await {
            take(event)?;
        }
        Ok::<_, miette::Report>(())
    };
    block_on(async { tokio::try_join!(ask, follow) })?.map(|(result, ())| result)
}

fn no_input() -> mpsc::Receiver<RunInput> {
    mpsc::channel(1).1
}
