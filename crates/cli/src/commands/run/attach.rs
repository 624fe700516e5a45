//! Connects a run to this process's streams.

use std::io::{self, ErrorKind};

use miette::IntoDiagnostic;
use stockade_protocol::Code;
use stockade_protocol::run::{RunEvent, RunInput, RunResult, Status};
use stockade_protocol::transfer::Delivery;
use tokio::sync::mpsc;

use super::{ended::Ended, input, output, terminal};
use crate::print::ReaderGone;

/// Connects this process's streams and signals to a run, until it ends.
pub(super) fn attach(
    has_terminal: bool,
    collect: bool,
    delivery: Delivery,
    run: impl AsyncFnOnce(mpsc::Receiver<RunInput>, mpsc::Sender<RunEvent>) -> RunResult,
) -> io::Result<Ended> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let raw_mode = has_terminal.then(terminal::RawMode::enter).flatten();
    let outcome = runtime.block_on(async {
        let input = input::start(has_terminal, raw_mode.clone())?;
        let (events, received) = mpsc::channel(4);
        let output =
            tokio::task::spawn_blocking(move || output::receive(received, collect, delivery));
        let mut result = run(input, events).await;
        // A run that was cancelled does not wait for a reader that has stalled.
        let patience = tokio::time::sleep(std::time::Duration::from_secs(1));
        let collected = tokio::select! {
            collected = output => collected??,
            () = patience, if result.status == Status::Cancelled && !collect => Default::default(),
        };
        if let Some(error) = collected.undelivered {
            result.status = Status::Error;
            result.set_problem(Code::Unavailable.problem(error));
        }
        Ok(Ended {
            result,
            stdout: collected.stdout,
            stderr: collected.stderr,
        })
    });
    runtime.shutdown_background();
    outcome
}

/// The same for a command in an open sandbox.
pub(crate) fn attach_to_sandbox(
    has_terminal: bool,
    collect: bool,
    run: impl AsyncFnOnce(mpsc::Receiver<RunInput>, mpsc::Sender<RunEvent>) -> RunResult,
) -> miette::Result<Ended> {
    input::prepare();
    match attach(has_terminal, collect, Delivery::default(), run) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(miette::Report::msg(ReaderGone)),
        ended => ended.into_diagnostic(),
    }
}

/// Prints the output of something that goes on elsewhere, or with `collect` puts it in the result.
pub(crate) async fn show_events(
    collect: bool,
    source: impl AsyncFnOnce(mpsc::Sender<RunEvent>) -> miette::Result<RunResult>,
) -> miette::Result<Ended> {
    let (events, received) = mpsc::channel(4);
    let output = tokio::task::spawn_blocking(move || {
        output::receive(received, collect, Delivery::default())
    });
    let result = source(events).await;
    let collected = match output.await.into_diagnostic()? {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            return Err(miette::Report::msg(ReaderGone));
        }
        collected => collected.into_diagnostic()?,
    };
    let result = result?;
    if result.truncated && !collect {
        crate::print::message("not all of this output was kept");
    }
    Ok(Ended {
        result,
        stdout: collected.stdout,
        stderr: collected.stderr,
    })
}
