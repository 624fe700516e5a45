//! The life of an open sandbox: takes operations from its inbox until it ends.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stockade_protocol::Code;
use stockade_protocol::open::Operation;
use stockade_protocol::port::MOST_CONNECTIONS;
use stockade_protocol::run::{Limit, RunEvent, RunInput, RunResult, Status};
use tokio::sync::mpsc;

use super::registry::{Inbox, Request};
use super::sandbox::{End, OpenSandbox};
use crate::isolation::{self, Error, Exit, Motion, News, Report};
use crate::run::prepare::Prepared;
use crate::run::supervise::{Ending, Stop};
use crate::run::{outcome, transfer};

/// Operations at one time, commands in the background included.
const MOST_OPERATIONS: usize = 128;
/// The time that operations get to pass on their last output, once every process is dead.
const DRAIN_TIME: Duration = Duration::from_secs(2);

impl OpenSandbox {
    /// Serves operations until every process is dead, and gives the run back for its release.
    pub(in crate::run) async fn serve(
        self,
        inbox: &mut Inbox,
        input: &mut mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Result<(Prepared, Ending), Error> {
        let serving = self.take_operations(inbox, input, events);
        let ending = self.run.watch(serving).await?;
        let grant = self.extended_grant();
        Ok((Prepared { grant, ..self.run }, ending))
    }

    async fn take_operations(
        &self,
        inbox: &mut Inbox,
        input: &mut mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Result<Ending, Error> {
        let job = &self.run.job;
        drop(events.send(RunEvent::Opened(job.id)).await);
        let idle_time = self.idle_time();
        let idleness = inbox.idleness(
            Duration::from_millis(idle_time.0),
            self.run.sandbox.motion(),
        );
        let reason_to_end = async {
            let stop = tokio::select! {
                () = idleness => Stop::Idle(idle_time),
                reason = transfer::interruption(input, events) => Stop::Cancelled(reason),
                reason = self.extension_lost() => Stop::Cancelled(reason),
            };
            self.kill(End::Stopped(stop));
        };
        let mut operations = FuturesUnordered::new();
        let report = {
            // They are counted apart, so that a busy server leaves room for commands.
            let mut connections = FuturesUnordered::new();
            let mut report = pin!(self.report());
            let mut reason_to_end = pin!(reason_to_end);
            loop {
                tokio::select! {
                    report = &mut report => break report?,
                    () = &mut reason_to_end, if !self.was_killed() => {}
                    Some(request) = inbox.next() => if let Operation::Forward(_) = request.operation {
                        let is_full = connections.len() >= MOST_CONNECTIONS;
                        connections.push(self.operate(request, is_full));
                    } else {
                        let is_full = operations.len() >= MOST_OPERATIONS;
                        operations.push(self.operate(request, is_full));
                    },
                    Some(()) = operations.next() => {}
                    Some(()) = connections.next() => {}
                }
            }
        };
        inbox.close();
        self.dead.cancel();
        drop(tokio::time::timeout(DRAIN_TIME, operations.collect::<()>()).await);
        let (exit, stop) = match self.end.get() {
            Some(End::Closed) => (Exit::Code(0), None),
            Some(End::Stopped(stop)) => (Exit::SandboxEnded, Some(stop.clone())),
            None => (Exit::SandboxEnded, None),
        };
        Ok(Ending {
            exit,
            report,
            stop,
            output_left: self.allowance.left(),
        })
    }

    /// Waits until every process is dead, and notes an expiry on the way.
    async fn report(&self) -> Result<Report, Error> {
        let mut report = loop {
            match self.run.sandbox.news().await? {
                // A sandbox that nobody has used has nothing to collect.
                News::Expired(_) if !self.clock.was_used() => self.kill(End::Closed),
                // The runner asks for an expiry only at the network's limit.
                News::Expired(limit) => self
                    .clock
                    .expire(limit.map_or(Limit::Network, outcome::limit)),
                News::Ended(report) => break report,
            }
        };
        let met_memory = report.limits_hit.contains(&isolation::Limit::Memory);
        match self.end.get() {
            // Nothing leaves a sandbox that was cancelled, even if it had expired before.
            Some(End::Stopped(Stop::Cancelled(_))) => report.ended_by = None,
            // The kernel had no other process left to kill than PID 1.
            None if met_memory && !self.run.network.is_limit_reached() => {
                report.ended_by.get_or_insert(isolation::Limit::Memory);
            }
            _ => {}
        }
        Ok(report)
    }

    /// An operation that the sandbox's end cuts short gets no answer from here.
    async fn operate(&self, request: Request, is_full: bool) {
        let Request {
            operation,
            terms,
            mut input,
            caller,
        } = request;
        // Input that nobody reads would hold up its stream, and hide that the caller has gone.
        if !operation.has_content() {
            input.close();
        }
        self.clock.note_use();
        let observer = &self.run.job.observer;
        // A command is prepared while its record goes to the disk, so `exec` waits for that itself.
        let is_command = matches!(operation, Operation::Exec(_) | Operation::Start(_)) && !is_full;
        let recorded = match observer.operating(&operation) {
            Ok(()) if !is_command => observer.on_record().await,
            noted => noted,
        };
        if let Err(error) = recorded {
            let problem = Code::Unavailable.problem(error);
            return caller.answer(Some(self.failure(Status::Error, problem)));
        }
        if let Some(refused) = self.refuse_while_frozen(&operation, is_full).await {
            return caller.answer(Some(refused));
        }
        let events = &caller.events;
        let result = match operation {
            Operation::Close => return self.kill(End::Closed),
            Operation::KillAll => Some(self.kill_all()),
            Operation::Interrupt { context } => Some(self.interrupt(context.as_deref())),
            Operation::Status => Some(self.status(events).await),
            Operation::Extend { by } => Some(self.extend(by, events).await),
            Operation::Signal { command, signal } => Some(self.signal(command, signal)),
            Operation::Forward(_) if is_full => Some(self.too_many_connections()),
            _ if is_full => Some(self.busy()),
            Operation::Expose(port) => self.expose(&port, events).await,
            Operation::Forward(port) => self.forward(&port, input, events).await,
            Operation::Exec(exec) => return self.exec(exec.into(), false, caller).await,
            Operation::Start(start) => return self.exec(start, true, caller).await,
            Operation::Code(code) => return Box::pin(self.run_code(code, caller)).await,
            Operation::Input(input) => self.input(input, events).await,
            Operation::Resize { command, size } => Some(self.resize(command, size).await),
            Operation::Attach { command } => self.attach(command, events).await,
            Operation::Wait { command } => self.wait(command, events).await,
            Operation::Snapshot(_) => self.conclude(self.snapshot(terms), events).await,
            on_files => {
                let work = Box::pin(self.on_files(on_files, input, events));
                self.conclude(work, events).await
            }
        };
        if let Some(result) = &result {
            observer.operated(result);
        }
        caller.answer(result);
    }

    /// A frozen sandbox only lets its caller look on. A short pause is waited out, if there is room to.
    async fn refuse_while_frozen(&self, operation: &Operation, is_full: bool) -> Option<RunResult> {
        if let Operation::Status | Operation::Wait { .. } | Operation::Attach { .. } = operation {
            return None;
        }
        let mut motion = self.run.sandbox.motion();
        let settled = motion
            .wait_for(|motion| is_full || *motion != Motion::Paused)
            .await;
        settled
            .is_ok_and(|motion| *motion != Motion::Running)
            .then(|| {
                let problem = Code::Conflict.problem("an administrator has frozen the sandbox");
                self.refuse(problem.hint("Try again once it is thawed."))
            })
    }

    fn busy(&self) -> RunResult {
        let message =
            format!("the sandbox has {MOST_OPERATIONS} commands and operations under way");
        self.refuse(
            Code::Busy
                .problem(message)
                .hint("Wait for one to end, or signal it."),
        )
    }
}
