//! The third step of a run: starts its command, and waits until every process is dead.

use std::os::fd::BorrowedFd;
use std::pin::pin;

use stockade_protocol::run::{RunEvent, RunInput};
use tokio::sync::mpsc;

use super::in_force::InForce;
use super::prepare::Prepared;
use super::supervise::{Ending, Stop, Task};
use super::trace::{self, Trace};
use super::{spec, transfer};
use crate::files::release;
use crate::isolation::{Command, Error, Inspector};

/// A task whose processes are all dead.
pub(super) struct Executed {
    pub(super) ending: Ending,
    pub(super) trace: Trace,
    pub(super) collector: Option<Inspector>,
}

impl From<Ending> for Executed {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            trace: Trace::default(),
            collector: None,
        }
    }
}

impl Prepared {
    /// The command that was granted, with the variables that lead to its proxy.
    pub(super) fn command(&self) -> Command {
        self.network
            .add_to_command(spec::command(&self.grant, &self.job))
    }

    /// Runs `command`, which is passed `descriptors`, to the end of the sandbox.
    pub(super) async fn execute(
        &self,
        mut command: Command,
        descriptors: &[BorrowedFd<'_>],
        input: &mut mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Result<Executed, Error> {
        let Self {
            job,
            grant,
            sandbox,
            ..
        } = self;
        let secrets = &transfer::held_secrets(job);
        let (mut trace, mut collector) = (Trace::default(), None);
        let running = async {
            let _step = job.observer.task(&mut command);
            let against = job.trace.then_some((grant, job.kept_paths.as_slice()));
            let (process, streams, tracing) =
                trace::spawn(sandbox, command, descriptors, against).await?;
            job.observer.command_started();
            (trace, collector) = (tracing, release::start_collector(sandbox));
            let task = Task {
                secrets,
                observer: &job.observer,
                sandbox,
                process: &process,
                events,
            };
            let stdin = job.request.stdin.clone();
            task.supervise(streams, stdin, input, grant.limits.output_bytes)
                .await
        };
        let ending = self.watch(running).await?;
        Ok(Executed {
            ending,
            trace,
            collector,
        })
    }

    /// Awaits `running`, while the network follows new revisions and keeps to its limit,
    /// and the task loses what expires.
    /// Afterwards every process is dead, even if `running` failed.
    pub(super) async fn watch(
        &self,
        running: impl Future<Output = Result<Ending, Error>>,
    ) -> Result<Ending, Error> {
        let running = self.attending(running);
        let mut watching = pin!(self.network.watching(&self.job, &self.sandbox, running));
        let (ending, expired) = tokio::select! {
            biased;
            denial = InForce::new(&self.job).expired(&self.grant), if self.was_decided => {
                self.sandbox.kill();
                (watching.await, Some(denial))
            }
            ending = &mut watching => (ending, None),
        };
        // A recorder whose reports nobody reads never lets its processes die.
        let ending = tokio::select! {
            biased;
            ending = self.sandbox.dead_on_error(ending) => ending,
            Ok(never) = self.sandbox.follow_programs(|it| self.note_program(it)) => match never {},
        };
        (self.sandbox.last_programs()).for_each(|program| self.note_program(program));
        let mut ending = ending?;
        if let Some(denial) = expired {
            let reason = format!("the policy no longer allows the task at this time: {denial}");
            // Nothing leaves a task that was cancelled, even if it had met a limit before.
            ending.report.ended_by = None;
            ending.stop.get_or_insert(Stop::Cancelled(reason));
        }
        if self.network.is_limit_reached() {
            ending.stop.get_or_insert(Stop::NetworkLimit);
        }
        Ok(ending)
    }
}
