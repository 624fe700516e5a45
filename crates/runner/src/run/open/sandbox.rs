//! An open sandbox, and the state that its operations share.

use std::sync::OnceLock;

use parking_lot::Mutex;
use stockade_image::Root;
use stockade_protocol::Problem;
use stockade_protocol::run::{RunId, RunResult, Status};
use stockade_scan::Secrets;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use super::history::History;
use super::interpreter::Contexts;
use crate::files::{Quarantine, baseline};
use crate::images::Images;
use crate::isolation::Isolation;
use crate::run::outflow::Allowance;
use crate::run::prepare::Prepared;
use crate::run::supervise::Stop;
use crate::run::transfer;

/// A command may print a quarter of what is left of the sandbox's `output`, or this if it is more.
const SMALLEST_SHARE: u64 = 16 << 10;

/// A sandbox that outlives its commands. It borrows nothing, and dropping it kills all inside.
pub(crate) struct OpenSandbox {
    /// Its job, grant, sandbox and network.
    pub(super) run: Prepared,
    /// Makes the sandboxes that files are copied to for their scan.
    pub(super) isolation: Isolation,
    pub(super) quarantine: Option<Quarantine>,
    pub(super) saving: Saving,
    pub(super) secrets: Secrets,
    pub(super) allowance: Allowance,
    /// What is left for the copies that make uploads part of the baseline of `diff`.
    pub(super) baseline_room: Allowance,
    pub(super) clock: Clock,
    pub(super) contexts: Contexts,
    pub(super) history: Mutex<History>,
    /// A scan has memory of its own, so a sandbox gets one at a time.
    pub(super) scans: Semaphore,
    /// A thread waits while PID 1 makes a socket, so a sandbox asks for one at a time.
    pub(super) sockets: Semaphore,
    /// Why the runner ended the sandbox, if it did.
    pub(super) end: OnceLock<End>,
    /// Fires when every process is dead.
    pub(super) dead: CancellationToken,
}

/// What an open sandbox needs in order to be saved.
pub(crate) struct Saving {
    pub(crate) images: Images,
    /// Its image, without the snapshot that it may have started from.
    pub(crate) image: Option<Root>,
}

/// Why the runner ended an open sandbox.
pub(super) enum End {
    /// Its caller closed it, which is the usual way.
    Closed,
    Stopped(Stop),
}

impl OpenSandbox {
    pub(in crate::run) fn new(
        run: Prepared,
        isolation: Isolation,
        quarantine: Option<Quarantine>,
        saving: Saving,
    ) -> Self {
        Self {
            isolation,
            quarantine,
            saving,
            secrets: transfer::held_secrets(&run.job),
            allowance: Allowance::new(run.grant.limits.output_bytes),
            baseline_room: Allowance::new(baseline::room(&run.grant)),
            clock: Clock::start(run.grant.limits.wall_ms),
            contexts: Contexts::default(),
            history: Mutex::default(),
            scans: Semaphore::new(1),
            sockets: Semaphore::new(1),
            end: OnceLock::new(),
            dead: CancellationToken::new(),
            run,
        }
    }

    /// Kills every process. Only the first reason counts.
    pub(super) fn kill(&self, reason: End) {
        if self.end.set(reason).is_ok() {
            self.run.sandbox.kill();
        }
    }

    /// The most that a command which starts now may print.
    pub(super) fn output_share(&self) -> u64 {
        let left = self.allowance.left();
        let share = (left / 4).max(SMALLEST_SHARE);
        self.output_reserve()
            .map_or(share, |reserve| share.min(left.saturating_sub(reserve)))
    }

    /// The part of the `output` limit that no command can use, so that files can still be collected.
    /// A limit that one share covers has none, and the sandbox ends when it is used up.
    pub(super) fn output_reserve(&self) -> Option<u64> {
        let limit = self.run.grant.limits.output_bytes;
        (limit > SMALLEST_SHARE).then_some(limit / 8)
    }

    pub(super) fn was_killed(&self) -> bool {
        self.end.get().is_some()
    }

    /// The result of an operation that has done its work.
    pub(super) fn success(&self, id: RunId) -> RunResult {
        RunResult {
            id,
            exit_code: Some(0),
            enforcement: Some(self.isolation.enforcement()),
            ..self.run.job.result(Status::Exited)
        }
    }

    pub(super) fn failure(&self, status: Status, problem: Problem) -> RunResult {
        self.run.job.result(status).because(problem)
    }

    /// The result of an operation that cannot be done as it was asked for.
    pub(super) fn refuse(&self, problem: Problem) -> RunResult {
        self.failure(Status::Invalid, problem)
    }
}
