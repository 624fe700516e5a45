//! Starts the collector in a sandbox of its own, and reads its reports.

use std::fmt::Display;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::Dir;
use stockade_policy::{Action, Grant, Source};
use stockade_protocol::frame::Reader;
use stockade_protocol::{Code, Problem};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use crate::files::builtin;
use crate::files::collector::{self, Orders, Report};
use crate::isolation::{Command, Folders, Inspector, Limits, Process, Sandbox, Streams, WORKSPACE};
use crate::job::Job;

/// A collector at work.
pub(super) struct Scan {
    reports: Reader<pipe::Receiver>,
    /// Held open, so that the collector does not die if it writes there.
    _stderr: OwnedFd,
    _process: Process,
}

impl Scan {
    /// Starts the collector on a task's `folders`, in the empty sandbox `inspection`, unless it waits
    /// there already.
    pub(super) async fn start(
        inspection: &Sandbox,
        waiting: Option<Inspector>,
        folders: &Folders,
        orders: &Orders,
    ) -> Result<Self, Problem> {
        let waiting = match waiting {
            Some(collector) => collector.started().await,
            None => None,
        };
        let (command, folders) = (builtin(collector::NAME, Vec::new()), folders.descriptors());
        let (process, streams) = match waiting {
            Some(started) => started,
            None => inspection.spawn(command, &folders).await.map_err(failed)?,
        };
        let Streams::Pipes {
            stdin,
            stdout,
            stderr,
        } = streams
        else {
            return Err(failed(ErrorKind::Unsupported));
        };
        pipe::Sender::from_owned_fd(stdin)
            .map_err(failed)?
            .write_all(&serde_json::to_vec(orders).map_err(failed)?)
            .await
            .map_err(failed)?;
        Ok(Self {
            reports: Reader::new(pipe::Receiver::from_owned_fd(stdout).map_err(failed)?),
            _stderr: stderr,
            _process: process,
        })
    }

    pub(super) async fn next(&mut self) -> Result<Report, Problem> {
        self.reports.expect().await.map_err(failed)
    }
}

/// Starts the collector while `task` runs, if its sandbox is there. It reads nothing before its orders.
pub(crate) fn start_collector(task: &Sandbox) -> Option<Inspector> {
    task.spawn_inspector(Command {
        // If it is killed for lack of memory, its cgroup would hold that against the next one.
        ends_sandbox: true,
        ..builtin(collector::NAME, Vec::new())
    })
}

/// Ends the collector's sandbox. If that reached a limit, the limit explains a failed `outcome`.
pub(super) async fn end(inspection: &Sandbox, outcome: Result<(), Problem>) -> Result<(), Problem> {
    inspection.kill();
    let Err(problem) = outcome else {
        return Ok(());
    };
    let report = inspection.report().await.map_err(failed)?;
    Err(match report.ended_by {
        Some(limit) => failed(format!("the scanner reached its own limit ({limit:?})")),
        None => problem,
    })
}

/// The orders for a task that has ended, whose files may take up `room` bytes.
pub(super) fn orders(job: &Job, grant: &Grant, room: u64) -> Orders {
    let unreadable = grant.regions.iter().filter(|region| !region.allowed.read);
    Orders {
        secrets: job.secrets.every_value(),
        room,
        patch: job.request.files.patch,
        live: false,
        exclude: Vec::new(),
        inputs_are_writable: can_write_an_input(job, grant),
        deliver: job.request.files.outputs,
        hidden: unreadable
            .filter_map(|region| Some(region.path.as_path().strip_prefix(WORKSPACE).ok()?.into()))
            .collect(),
    }
}

fn can_write_an_input(job: &Job, grant: &Grant) -> bool {
    let regions = grant.regions.iter();
    let mut writable =
        regions.filter(|region| region.source == Source::Host && region.allowed.write);
    writable.any(|region| {
        let path = region.path.as_path();
        let mut inputs = job.inputs.iter();
        inputs.any(|input| input.starts_with(path) || path.starts_with(input))
    })
}

/// The collector's limits: enough for any honest run of this size, even if its caller reads slowly.
pub(super) fn limits(grant: &Grant) -> Limits {
    let megabytes = grant.limits.output_bytes >> 20;
    // It stands still while a person is asked about a file.
    let approving = 86_400 * u64::from(grant.decider.may_need_approval(Action::Release));
    Limits {
        memory_bytes: 1 << 30,
        millicpus: 1000,
        processes: 4,
        wall_time: Duration::from_secs(900 + megabytes + approving),
        cpu_time: Duration::from_secs(120 + megabytes / 4),
        disk_bytes: 4096,
    }
}

/// Whether `/output` is known to be empty, as in most runs. Then they need no collector.
pub(super) fn has_no_outputs(folders: &Folders) -> bool {
    let entries = folders
        .output
        .try_clone()
        .ok()
        .and_then(|output| Dir::new(output).ok());
    entries.is_some_and(|mut entries| {
        entries.all(|entry| {
            entry.is_ok_and(|entry| matches!(entry.file_name().to_bytes(), b"." | b".."))
        })
    })
}

/// The collector, or the way to it, did not work.
pub(super) fn failed(error: impl Display) -> Problem {
    Code::Unavailable.problem(error)
}
