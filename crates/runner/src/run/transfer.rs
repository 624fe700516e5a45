//! The steps of a run that move files: the upload before the task, and the release after it.

use std::io;
use std::path::PathBuf;

use stockade_policy::Grant;
use stockade_protocol::run::{Limit, RunEvent, RunInput, RunResult, Status};
use stockade_protocol::{Code, Problem};
use stockade_scan::Secrets;
use tokio::sync::mpsc;

use super::outcome;
use super::prepare::Prepared;
use crate::files::Quarantine;
use crate::files::release::OutputRelease;
use crate::files::upload::{Broken, Upload};
use crate::files::uploaded::Uploaded;
use crate::isolation::{Guard, Inspector, is_on};
use crate::job::Job;

/// Receives the workspace, if the request announces one, and adds it to the job's inputs.
///
/// `folder` is where uploads go, as this process and as the launcher reach it.
pub(super) async fn receive_upload(
    folder: Option<&(PathBuf, PathBuf)>,
    uploaded: Option<&Uploaded>,
    job: &mut Job,
    grant: &Grant,
    input: &mut mpsc::Receiver<RunInput>,
) -> Result<Option<Upload>, Box<RunResult>> {
    let upload = match folder {
        _ if !job.request.files.upload => return Ok(None),
        Some((own, launchers)) => {
            job.inputs.push(launchers.join(job.id.to_string()));
            let earlier = uploaded.map(|store| (store, job.caller.name.as_str()));
            Upload::receive(own, job.id, &grant.limits, earlier, input, &job.observer).await
        }
        None => Err(io::Error::other("this host takes none").into()),
    };
    let (status, problem) = match upload {
        Ok(upload) => return Ok(Some(upload)),
        Err(Broken::TooLarge) => {
            let problem = outcome::at_limit("has an input that exceeds", Limit::Disk, job, grant);
            (
                Status::Invalid,
                Problem {
                    code: Code::TooLarge,
                    ..problem
                },
            )
        }
        Err(Broken::Cancelled(reason)) => (Status::Cancelled, Code::Cancelled.problem(reason)),
        Err(Broken::Failed(error)) => (Status::Error, upload_failed(&error)),
    };
    Err(Box::new(job.result(status).because(problem)))
}

pub(super) fn upload_failed(error: &io::Error) -> Problem {
    let message = format!("the upload failed: {error}");
    match error.kind() {
        io::ErrorKind::StorageFull => Code::Busy
            .problem(message)
            .hint("Upload less, try again when other runs have ended, or free space on the node."),
        _ => Code::Unavailable.problem(message),
    }
}

/// Scans and delivers up to `room` bytes that the dead task left, and adds them to its result.
pub(super) async fn release_outputs(
    run: Prepared,
    collector: Option<Inspector>,
    quarantine: Option<&Quarantine>,
    room: u64,
    input: &mut mpsc::Receiver<RunInput>,
    events: &mpsc::Sender<RunEvent>,
    result: &mut RunResult,
) {
    if result.status == Status::Cancelled {
        return;
    }
    let (job, grant) = (&run.job, &run.grant);
    let secrets = held_secrets(job);
    let mut release = OutputRelease::new(job, grant, &secrets, events, quarantine);
    let failure = tokio::select! {
        done = release.run(run.sandbox, collector, room) => done.err().map(|problem| {
            (Status::Error, outcome::in_context("not all outputs could be collected", problem))
        }),
        reason = interruption(input, events) => Some((Status::Cancelled, Code::Cancelled.problem(reason))),
    };
    let listing = release.finish();
    result.outputs = listing.outputs;
    result.denials.extend(listing.denials);
    if listing.over_limit && !result.limits_hit.contains(&Limit::Output) {
        result.limits_hit.push(Limit::Output);
        if result.status != Status::Limit {
            let problem = outcome::at_limit("left files that exceed", Limit::Output, job, grant);
            outcome::set(result, Status::Limit, problem);
        }
    }
    if let Some((status, problem)) = failure {
        outcome::set(result, status, problem);
    }
}

/// The values to keep out of whatever leaves the job's sandbox.
pub(super) fn held_secrets(job: &Job) -> Secrets {
    match is_on(Guard::Scanner) {
        true => job.secrets.patterns(),
        false => Secrets::default(),
    }
}

/// Waits until the caller no longer wants the outputs, and says why.
pub(super) async fn interruption(
    input: &mut mpsc::Receiver<RunInput>,
    events: &mpsc::Sender<RunEvent>,
) -> String {
    loop {
        tokio::select! {
            Some(message) = input.recv() => match message {
                RunInput::Cancel { reason } => return reason,
                RunInput::Signal(signal) if !message.is_job_control() => return format!("signal {signal} came before all outputs were delivered"),
                _ => {}
            },
            () = events.closed() => return "the caller went away".to_owned(),
        }
    }
}
