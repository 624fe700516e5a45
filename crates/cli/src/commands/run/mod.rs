//! `stockade run`.

mod args;
mod attach;
mod ended;
#[cfg_attr(not(target_os = "linux"), path = "../../elsewhere/run/input.rs")]
mod input;
mod output;
#[cfg(target_os = "linux")]
mod pause;
mod progress;
#[cfg(target_os = "linux")]
mod prompt;
mod report;
#[cfg_attr(not(target_os = "linux"), path = "../../elsewhere/run/streams.rs")]
mod streams;
#[cfg_attr(not(target_os = "linux"), path = "../../elsewhere/run/terminal.rs")]
mod terminal;
#[cfg(target_os = "linux")]
mod wait;
mod waiting;

use std::io::{ErrorKind, IsTerminal};
use std::process::ExitCode;

use stockade_client::{Backend, Client, Error};
use stockade_policy::Mistakes;
use stockade_protocol::run::{RunId, RunRequest, RunResult, Status};
use stockade_protocol::transfer::Delivery;
use stockade_protocol::{Code, Problem};
use stockade_telemetry::{Service, Telemetry};

pub(crate) use self::{
    args::Args,
    attach::{attach_to_sandbox, show_events},
    ended::Ended,
    report::report,
    streams::are_one as streams_are_one,
    terminal::size as terminal_size,
};
use self::{attach::attach, progress::Progress};
use crate::print;
use crate::remote::{Format, block_on, chosen_fleet};

/// Why there is no result from a node.
enum Failure {
    Refused(Status, Problem),
    /// The local policy folder is wrong.
    Mistakes(Mistakes, Problem),
    ReaderGone,
}

pub(crate) fn main(args: Args) -> ExitCode {
    let request = args.request();
    let task = request.task_name().to_owned();
    let (status, problem) = match run(&args, request) {
        Ok(code) => return code,
        Err(Failure::Refused(status, problem)) => (status, problem),
        Err(Failure::Mistakes(_, problem)) if args.json => (Status::Invalid, problem),
        Err(Failure::Mistakes(mistakes, _)) => {
            print::error(&mistakes);
            return print::FAILED.into();
        }
        Err(Failure::ReaderGone) => return print::READER_GONE.into(),
    };
    let result = RunResult::new(RunId::generate(), task, "local", 0, status).because(problem);
    report(&result.into(), args.json)
}

/// Prints a run's output and its result, as `run` does.
pub(crate) async fn follow(client: &Client, id: RunId, json: bool) -> miette::Result<ExitCode> {
    let result = show_events(json, async |events| Ok(client.follow(id, events).await?)).await?;
    Ok(report(&result, json))
}

/// `run --json` prints a result even when its own arguments are wrong.
pub(crate) fn report_bad_arguments(error: &clap::Error) {
    let mut flags = std::env::args_os()
        .skip(1)
        .take_while(|argument| argument != "--");
    if flags.next().is_some_and(|command| command == "run") && flags.any(|flag| flag == "--json") {
        let text = error.render().to_string();
        let message = text
            .split("\n\n")
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ");
        report(
            &RunResult::refused(RunId::generate(), "", "", 0, Status::Invalid, message).into(),
            true,
        );
    }
}

fn run(args: &Args, request: RunRequest) -> Result<ExitCode, Failure> {
    let needs_fleet = (args.fleet.background || !args.fleet.on.is_empty())
        .then_some("--on and --background need a control plane");
    match chosen_fleet(args.local_only_flag(), needs_fleet)? {
        Some(client) if args.fleet.background => start_in_background(&client, &request, args.json),
        fleet => {
            let could_trace = fleet.is_none() && !args.trace && !args.json;
            let ended = run_to_end(args, fleet, request)?;
            let code = report(&ended, args.json);
            if could_trace {
                report::suggest_tracing(&ended.result);
            }
            Ok(code)
        }
    }
}

/// No thread may exist yet, since a local backend forks.
fn run_to_end(args: &Args, fleet: Option<Client>, request: RunRequest) -> Result<Ended, Failure> {
    let is_local = fleet.is_none();
    let watched = fleet.clone().filter(|_| std::io::stderr().is_terminal());
    let backend = match fleet {
        Some(client) => Backend::fleet(client, args.inputs.clone()),
        None => crate::host::for_one_run(args.local(), args.keep_path)
            .map_err(|problem| Failure::Refused(Status::Error, problem))?,
    };
    input::prepare();
    let prepared = backend.prepare(request, None)?;
    if let Some((warning, hint)) = args.local().warning(args.keep_path).filter(|_| !args.json) {
        print::hinted(warning, [hint]);
    }
    // On a fleet, the node reports the run.
    let _telemetry = is_local.then(|| Telemetry::start(Service::Command, None, print::message));
    let delivery =
        Delivery::prepare(args.out.as_deref(), args.patch.as_deref()).map_err(Error::invalid)?;
    let mut progress = Progress::new("sending");
    let run = async |input, events| {
        watched.map(waiting::announce).map(tokio::spawn);
        #[cfg(target_os = "linux")]
        backend.questions().map(prompt::attend).map(tokio::spawn);
        prepared
            .run(move |piece| progress.note(piece), input, events)
            .await
    };
    attach(args.tty, args.json, delivery, run).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::ReaderGone,
        _ => unavailable(format_args!("cannot pass the task's streams on: {error}")),
    })
}

fn start_in_background(
    client: &Client,
    request: &RunRequest,
    json: bool,
) -> Result<ExitCode, Failure> {
    let run = block_on(client.start(request)).map_err(unavailable)??;
    match run.result {
        Some(refused) if run.node.is_empty() => Ok(report(&refused.into(), json)),
        _ => Format { json }
            .value(&run, run.id.to_string())
            .map_err(unavailable),
    }
}

fn unavailable(message: impl std::fmt::Display) -> Failure {
    Failure::Refused(Status::Error, Code::Unavailable.problem(message))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.mistakes.is_empty() {
            true => Self::Refused(error.run_status(), error.into()),
            false => Self::Mistakes(error.mistakes.clone().into(), error.into()),
        }
    }
}
