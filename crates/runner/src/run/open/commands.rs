//! Commands in an open sandbox. Each is a unit: whatever ends one leaves the sandbox open.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use stockade_protocol::Code;
use stockade_protocol::open::Start;
use stockade_protocol::run::{RunEvent, RunId, RunResult};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::child::{Child, KILL};
use super::decide::Decided;
use super::ending::Circumstances;
use super::history::{Entered, MOST_COMMANDS};
use super::inlet::Inlet;
use super::record::{Cut, Record, Steering};
use super::registry::Caller;
use super::sandbox::{End, OpenSandbox};
use crate::isolation::{Endpoint, Error, Exit, failed};
use crate::run::outcome;
use crate::run::outflow::Outflow;
use crate::run::supervise::Stop;

/// Between two reads of output that nobody gets, so that a flood of it costs the host little.
const DISCARD_PAUSE: Duration = Duration::from_millis(5);

impl OpenSandbox {
    /// With `announces`, a caller in the foreground gets the event `opened` with the command's id.
    pub(super) async fn exec(&self, start: Start, announces: bool, caller: Caller) {
        let id = start.id.unwrap_or_else(RunId::generate);
        let (record, signals) = Record::new(id, start.background, &start.argv, self.output_share());
        let entered = self.enter(&record);
        if !matches!(entered, Ok(true))
            && let Err(failed) = self.on_record().await
        {
            return caller.answer(Some(*failed));
        }
        match entered {
            Ok(true) => {}
            Ok(false) if start.background => return caller.answer(Some(self.success(id))),
            Ok(false) => {
                let result = match announces {
                    true => self.attach(id, &caller.events).await,
                    false => self.wait(id, &caller.events).await,
                };
                return caller.answer(result);
            }
            Err(refused) => return caller.answer(Some(*refused)),
        }
        let mut caller = Some(caller);
        let (decided, circumstances, mut child) = match self.start(id, &start).await {
            Ok(started) => started,
            Err(result) => return self.finish(&record, caller, Some(*result)),
        };
        if let Some(caller) = caller.take_if(|_| start.background) {
            caller.answer(Some(self.success(id)));
        }
        let events = caller.as_ref().map(|caller| &caller.events);
        if let Some(events) = events.filter(|_| announces) {
            drop(events.send(RunEvent::Opened(id)).await);
        }
        let owner = events.filter(|_| start.id.is_none());
        let mut steering = Steering::new(&record, signals, start.timeout, owner);
        let result = match self
            .supervise(&start, &mut child, &record, &mut steering, events)
            .await
        {
            Ok((exit, cut)) => {
                let ended = circumstances.after(exit, cut, start.timeout);
                self.describe(ended, &decided, &record, Some(&child.process))
                    .await
            }
            Err(error) => Some(outcome::not_started(&decided.job, &error)),
        };
        let signals = steering.into_signals();
        self.finish(&record, caller, result);
        tokio::spawn(outlast(child, signals, self.dead.clone()));
    }

    /// Says whether the record's id is new.
    pub(super) fn enter(&self, record: &Arc<Record>) -> Result<bool, Box<RunResult>> {
        let entered = self.history.lock().enter(record);
        match entered {
            Entered::New => Ok(true),
            Entered::Repeated => Ok(false),
            Entered::TooMany => {
                let message = format!("a sandbox runs at most {MOST_COMMANDS} commands");
                Err(self
                    .refuse(Code::Limit.problem(message).hint("Create another."))
                    .into())
            }
        }
    }

    pub(super) fn finish(
        &self,
        record: &Record,
        caller: Option<Caller>,
        result: Option<RunResult>,
    ) {
        record.finish(result.as_ref());
        self.history.lock().finish(record);
        if let Some(caller) = caller {
            caller.answer(result);
        }
    }

    async fn start(
        &self,
        id: RunId,
        start: &Start,
    ) -> Result<(Decided, Circumstances, Child), Box<RunResult>> {
        let decided = match self.decide(id, start) {
            Ok(decided) => decided,
            Err(refused) => return self.on_record().await.and(Err(refused)),
        };
        let spawn = async {
            let circumstances = self.circumstances()?;
            let (command, recorded) = (decided.command.clone(), self.run.job.observer.on_record());
            let started = self.run.sandbox.spawn_after(command, recorded).await?;
            Ok((circumstances, Child::of(started)?))
        };
        match spawn.await {
            Ok((circumstances, child)) => Ok((decided, circumstances, child)),
            Err(error) => Err(outcome::not_started(&decided.job, &error).into()),
        }
    }

    /// A command that does not start is also answered only once the log is sure to hear of it.
    async fn on_record(&self) -> Result<(), Box<RunResult>> {
        let job = &self.run.job;
        let recorded = job.observer.on_record().await;
        recorded.map_err(|error| outcome::not_started(job, &error).into())
    }

    /// Carries the command's streams until it ends. Also returns why the runner killed it, if it did.
    async fn supervise(
        &self,
        start: &Start,
        child: &mut Child,
        record: &Record,
        steering: &mut Steering<'_>,
        events: Option<&mpsc::Sender<RunEvent>>,
    ) -> Result<(Exit, Option<Cut>), Error> {
        let has_terminal = start.terminal.is_some();
        let inlet = child
            .stdin
            .take()
            .map(|stdin| Arc::new(Inlet::new(stdin.into(), has_terminal)));
        let (child, exited, mut killed_for) = (&*child, CancellationToken::new(), None);
        let feed = async {
            if let Some(inlet) = &inlet {
                record.inlet.get_or_init(|| Arc::downgrade(inlet));
                record.begun.cancel();
                let close = !start.keep_stdin && !has_terminal;
                drop(inlet.write(None, start.stdin.as_bytes(), close).await);
            }
            pending::<Infallible>().await
        };
        let steer = async {
            loop {
                match steering.next().await {
                    Cut::Signal(signal) if i32::from(signal) != KILL => {
                        child.process.signal(signal.into())
                    }
                    cut => {
                        killed_for.get_or_insert(cut);
                        child.process.signal(KILL);
                    }
                }
            }
        };
        let wait = async {
            let exit = tokio::select! {
                exit = child.process.exit() => exit,
                never = feed => match never {},
                never = steer => never,
            };
            exited.cancel();
            exit
        };
        let (exit, ()) = tokio::try_join!(wait, self.pass_both_on(child, &exited, record, events))?;
        let flood = record.flooded.is_cancelled().then_some(Cut::Flood);
        Ok((exit, killed_for.or(flood)))
    }

    pub(super) async fn pass_both_on(
        &self,
        child: &Child,
        over: &CancellationToken,
        record: &Record,
        events: Option<&mpsc::Sender<RunEvent>>,
    ) -> Result<(), Error> {
        let stdout = self.pass_on(&child.stdout, over, RunEvent::Stdout, Some(record), events);
        let stderr = child.stderr.as_ref();
        let stderr =
            stderr.map(|from| self.pass_on(from, over, RunEvent::Stderr, Some(record), events));
        let stderr = async { OptionFuture::from(stderr).await.transpose() };
        tokio::try_join!(stdout, stderr).map(drop)
    }

    /// Passes one stream to a record and a caller, until it is empty and `over` has fired.
    /// A record has a share of the sandbox's output, and what goes beyond that is dropped.
    /// Says whether any was.
    pub(super) async fn pass_on(
        &self,
        from: &Endpoint,
        over: &CancellationToken,
        event: fn(Bytes) -> RunEvent,
        record: Option<&Record>,
        events: Option<&mpsc::Sender<RunEvent>>,
    ) -> Result<bool, Error> {
        let reserve = self.output_reserve();
        let mut outflow = Outflow::new(from, &self.allowance, &self.secrets)
            .observed(&self.run.job.observer, event)
            .within(record.map(|record| (&record.share, reserve.unwrap_or_default())));
        while let Some(bytes) = outflow.next(over).await.map_err(failed)? {
            match record {
                _ if !outflow.is_cut() => {}
                _ if reserve.is_none() => self.kill(End::Stopped(Stop::OutputLimit)),
                Some(record) => record.flooded.cancel(),
                None => {}
            }
            if !bytes.is_empty() {
                let event = event(bytes);
                OptionFuture::from(record.map(|record| record.publish(&event))).await;
                drop(OptionFuture::from(events.map(|events| events.send(event))).await);
            }
        }
        if outflow.is_cut() && record.is_some() && !self.was_killed() {
            discard(from, over).await;
        }
        Ok(outflow.is_cut())
    }
}

/// Stays with what a command has left running. That may still write, and must not die of a closed
/// pipe. It may also be killed.
async fn outlast(child: Child, mut signals: mpsc::Receiver<u8>, dead: CancellationToken) {
    let kill = async {
        while let Some(signal) = signals.recv().await {
            child.process.signal(signal.into());
        }
        pending::<Infallible>().await
    };
    let stderr = child.stderr.as_ref().map(|stderr| discard(stderr, &dead));
    // Its supervisor hangs up once nothing of it is left.
    let gone = async {
        tokio::join!(
            discard(&child.stdout, &dead),
            OptionFuture::from(stderr),
            child.process.exit()
        )
    };
    tokio::select! {
        _ = gone => {}
        never = kill => match never {},
    }
}

/// Reads and drops a stream until it ends, or until `over` has fired.
async fn discard(from: &Endpoint, over: &CancellationToken) {
    while let Ok(Some(_)) = from.read(over).await
        && !over.is_cancelled()
    {
        tokio::time::sleep(DISCARD_PAUSE).await;
    }
}
