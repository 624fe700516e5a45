//! Commands in an open sandbox.

use std::future::pending;
use std::path::Path;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use rustix::process::Signal;
use stockade_policy::{Denial, Grant};
use stockade_protocol::Code;
use stockade_protocol::link::RunFrame;
use stockade_protocol::open::Exec;
use stockade_protocol::run::{Limit, RunEvent, RunId, RunRequest, RunResult, Status};
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::history::{Entered, History, MOST_COMMANDS, Record};
use super::registry::Caller;
use super::sandbox::{End, OpenSandbox};
use crate::isolation::Endpoint;
use crate::isolation::failed;
use crate::isolation::{Command, Error, Exit, Process, Sandbox, Streams};
use crate::job::Job;
use crate::run::outflow::Outflow;
use crate::run::supervise::Stop;
use crate::run::{outcome, spec};

const KILL: i32 = Signal::KILL.as_raw();
const SIGNALS: std::ops::RangeInclusive<u8> = 1..=64;
/// The kernel kills a process at the memory limit, and the keeper ends the sandbox within this time.
const MEMORY_REPORT_TIME: Duration = Duration::from_millis(1500);

/// A process, and the runner's ends of its pipes.
pub(super) struct Child {
    pub(super) process: Process,
    pub(super) stdin: Option<Endpoint>,
    pub(super) stdout: Endpoint,
    pub(super) stderr: Endpoint,
}

impl Child {
    pub(super) async fn spawn(sandbox: &Sandbox, command: Command) -> Result<Self, Error> {
        Self::of(sandbox.spawn(command, &[]).await?)
    }

    pub(super) fn of((process, streams): (Process, Streams)) -> Result<Self, Error> {
        let Streams::Pipes {
            stdin,
            stdout,
            stderr,
        } = streams
        else {
            return Err(failed(std::io::ErrorKind::Unsupported.into()));
        };
        let open = |descriptor| Endpoint::new(descriptor).map_err(failed);
        Ok(Self {
            process,
            stdin: Some(open(stdin)?),
            stdout: open(stdout)?,
            stderr: open(stderr)?,
        })
    }
}

/// A command that has started.
struct Running {
    exec: Exec,
    job: Job,
    grant: Grant,
    child: Child,
    denials: broadcast::Receiver<Denial>,
    started: Instant,
}

impl OpenSandbox {
    pub(super) async fn exec(&self, exec: Exec, caller: Caller) {
        let id = exec.id.unwrap_or_else(RunId::generate);
        let entered = self.history().enter(id, exec.background);
        let (record, signals) = match entered {
            Entered::New(record, signals) => (record, signals),
            Entered::Repeated if exec.background => return caller.answer(Some(self.success(id))),
            Entered::Repeated => {
                let result = self.wait(id, &caller.events).await;
                return caller.answer(result);
            }
            Entered::TooMany => {
                let message = format!("a sandbox runs at most {MOST_COMMANDS} commands");
                let problem = Code::Limit.problem(message).hint("Create another.");
                return caller.answer(Some(self.refuse(problem)));
            }
        };
        let mut caller = Some(caller);
        let mut running = match self.start(id, exec).await {
            Ok(running) => running,
            Err(result) => return self.finish(&record, caller, Some(*result)),
        };
        if let Some(caller) = caller.take_if(|_| running.exec.background) {
            caller.answer(Some(self.success(id)));
        }
        let events = caller.as_ref().map(|caller| &caller.events);
        let result = self.supervise(&mut running, &record, signals, events).await;
        let result =
            result.unwrap_or_else(|error| Some(outcome::not_started(&running.job, &error)));
        self.finish(&record, caller, result);
        // What the command left running may still write, and must not die of a closed pipe.
        let discard = |from| self.pass_on(from, &self.dead, RunEvent::Stdout, None, None);
        drop(tokio::join!(
            discard(&running.child.stdout),
            discard(&running.child.stderr)
        ));
    }

    pub(super) async fn wait(
        &self,
        command: RunId,
        events: &mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let Some(record) = self.history().find(command) else {
            return Some(self.unknown(command));
        };
        let mut follower = record.transcript.follow();
        loop {
            let frame = tokio::select! {
                biased;
                frame = follower.next() => frame?,
                () = events.closed() => return None,
                () = self.dead.cancelled() => return None,
            };
            match frame {
                RunFrame::Event(event) => events.send(event).await.ok()?,
                RunFrame::Finished(result) => return Some(*result),
                RunFrame::Started(_) | RunFrame::Declined(_) => {}
            }
        }
    }

    pub(super) fn signal(&self, command: RunId, signal: u8) -> RunResult {
        match self.history().find(command) {
            _ if !SIGNALS.contains(&signal) => {
                self.refuse(Code::Invalid.problem(format!("there is no signal {signal}")))
            }
            Some(record) => {
                // A command that is over stays as it is.
                let _ = record.signals.try_send(signal);
                self.success(command)
            }
            None => self.unknown(command),
        }
    }

    /// Each command is decided like a run of the sandbox's task.
    async fn start(&self, id: RunId, exec: Exec) -> Result<Running, Box<RunResult>> {
        let whole = &self.run.job.request;
        let cwd = Path::new(whole.cwd.as_deref().unwrap_or_default());
        let request = RunRequest {
            argv: exec.argv.clone(),
            env: whole
                .env
                .clone()
                .into_iter()
                .chain(exec.env.clone())
                .filter(|(name, _)| name != Exec::JOIN_STREAMS)
                .collect(),
            cwd: exec
                .cwd
                .as_ref()
                .map(|more| cwd.join(more).display().to_string())
                .or(whole.cwd.clone()),
            terminal: None,
            join_streams: exec.env.contains_key(Exec::JOIN_STREAMS),
            open: None,
            ..whole.clone()
        };
        let job = Job {
            id,
            request,
            ..self.run.job.clone()
        };
        let grant = job.grant()?;
        let command = Command {
            ends_sandbox: false,
            ..spec::command(&grant, &job)
        };
        let (denials, started) = (self.run.network.watch_denials(), Instant::now());
        match Child::spawn(&self.run.sandbox, self.run.network.add_to_command(command)).await {
            Ok(child) => Ok(Running {
                exec,
                job,
                grant,
                child,
                denials,
                started,
            }),
            Err(error) => Err(Box::new(outcome::not_started(&job, &error))),
        }
    }

    /// Carries the command's streams until it ends. There is no result if the sandbox ended first.
    async fn supervise(
        &self,
        running: &mut Running,
        record: &Record,
        mut signals: mpsc::Receiver<u8>,
        events: Option<&mpsc::Sender<RunEvent>>,
    ) -> Result<Option<RunResult>, Error> {
        let Running { exec, child, .. } = running;
        let (stdin, process) = (child.stdin.take(), &child.process);
        let exited = CancellationToken::new();
        let (mut is_late, mut was_signalled) = (false, false);
        let feed = async {
            if let Some(stdin) = stdin {
                drop(stdin.write_all(exec.stdin.as_bytes()).await);
            }
            pending::<()>().await;
        };
        let steer = async {
            let mut timeout =
                std::pin::pin!(OptionFuture::from(exec.timeout().map(tokio::time::sleep)));
            let mut owner = events.filter(|_| exec.id.is_none());
            loop {
                process.signal(tokio::select! {
                    Some(signal) = signals.recv() => signal.into(),
                    Some(()) = &mut timeout, if !is_late && exec.timeout.is_some() => { is_late = true; KILL }
                    Some(()) = OptionFuture::from(owner.map(mpsc::Sender::closed)) => { owner = None; KILL }
                });
                was_signalled = true;
            }
        };
        let wait = async {
            let exit = tokio::select! {
                exit = process.exit() => exit,
                () = feed => Ok(Exit::SandboxEnded),
                () = steer => Ok(Exit::SandboxEnded),
            };
            exited.cancel();
            exit
        };
        let (exit, (), ()) = tokio::try_join!(
            wait,
            self.pass_on(
                &child.stdout,
                &exited,
                RunEvent::Stdout,
                Some(record),
                events
            ),
            self.pass_on(
                &child.stderr,
                &exited,
                RunEvent::Stderr,
                Some(record),
                events
            ),
        )?;
        let wall_ms = running.started.elapsed().as_millis() as u64;
        if exit == Exit::Signal(KILL) && !was_signalled {
            drop(tokio::time::timeout(MEMORY_REPORT_TIME, self.dead.cancelled()).await);
        }
        let is_cut_short = exit == Exit::SandboxEnded
            || matches!(self.end.get(), Some(End::Stopped(Stop::OutputLimit)))
            || exit == Exit::Signal(KILL) && self.dead.is_cancelled();
        Ok((!is_cut_short).then(|| {
            let mut result = self.describe(running, &exit, is_late);
            result.usage.wall_ms = wall_ms;
            result
        }))
    }

    fn describe(&self, running: &mut Running, exit: &Exit, is_late: bool) -> RunResult {
        let Running {
            exec,
            job,
            grant,
            denials,
            ..
        } = running;
        self.run.network.settle_denials();
        let mut result = RunResult {
            exit_code: None,
            denials: distinct(denials),
            ..self.success(job.id)
        };
        match exec.timeout.filter(|_| is_late) {
            Some(timeout) => {
                result.limits_hit.push(Limit::WallTime);
                let message = format!(
                    "the command was ended by its timeout of {timeout}; the sandbox is still open"
                );
                outcome::set(&mut result, Status::Limit, Code::Limit.problem(message));
            }
            None => outcome::by_itself(exit, &mut result, job, grant),
        }
        result
    }

    /// Passes one stream to a record and a caller, until it is empty and `over` has fired.
    pub(super) async fn pass_on(
        &self,
        from: &Endpoint,
        over: &CancellationToken,
        event: fn(Bytes) -> RunEvent,
        record: Option<&Record>,
        events: Option<&mpsc::Sender<RunEvent>>,
    ) -> Result<(), Error> {
        let mut outflow = Outflow::new(from, &self.allowance, &self.secrets);
        while let Some(bytes) = outflow.next(over).await.map_err(failed)? {
            if outflow.is_cut() {
                self.kill(End::Stopped(Stop::OutputLimit));
            }
            if !bytes.is_empty() {
                let event = event(bytes);
                record.inspect(|record| record.transcript.record(&event));
                drop(OptionFuture::from(events.map(|events| events.send(event))).await);
            }
        }
        Ok(())
    }

    fn finish(&self, record: &Record, caller: Option<Caller>, result: Option<RunResult>) {
        if let Some(result) = &result {
            record.transcript.finish(result.clone());
        }
        if let Some(caller) = caller {
            caller.answer(result);
        }
    }

    fn unknown(&self, command: RunId) -> RunResult {
        let problem = Code::NotFound.problem(format!("the sandbox has no command {command}"));
        self.refuse(problem.hint("Only the latest of those that have ended are kept."))
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The denials that have come, each once. After very many, only the latest are left.
fn distinct(denials: &mut broadcast::Receiver<Denial>) -> Vec<Denial> {
    let mut distinct = Vec::new();
    for _ in 0..=denials.len() {
        match denials.try_recv() {
            Ok(denial) if !distinct.contains(&denial) => distinct.push(denial),
            Ok(_) | Err(TryRecvError::Lagged(_)) => {}
            Err(_) => break,
        }
    }
    distinct
}
