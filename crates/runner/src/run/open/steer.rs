//! Operations on a command that another operation has started.

use std::sync::{Arc, Weak};

use stockade_protocol::Code;
use stockade_protocol::link::RunFrame;
use stockade_protocol::open::Input;
use stockade_protocol::run::{RunEvent, RunId, RunResult, TerminalSize};
use tokio::sync::mpsc;

use super::inlet::Inlet;
use super::record::Record;
use super::sandbox::OpenSandbox;

const SIGNALS: std::ops::RangeInclusive<u8> = 1..=64;

type Found<T> = Result<T, Box<RunResult>>;

impl OpenSandbox {
    pub(super) async fn wait(
        &self,
        command: RunId,
        events: &mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let record = match self.find_command(command) {
            Ok(record) => record,
            Err(unknown) => return Some(*unknown),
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

    /// Like [`OpenSandbox::wait`], but the command waits for a caller that reads slowly.
    pub(super) async fn attach(
        &self,
        command: RunId,
        events: &mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let record = match self.find_command(command) {
            Ok(record) => record,
            Err(unknown) => return Some(*unknown),
        };
        let (kept, is_all, mut following) = record.attach();
        for event in [RunEvent::Opened(command)].into_iter().chain(kept) {
            events.send(event).await.ok()?;
        }
        loop {
            tokio::select! {
                event = following.recv() => match event {
                    Some(event) => events.send(event).await.ok()?,
                    None => break,
                },
                () = events.closed() => return None,
            }
        }
        let mut result = record.transcript.result()?;
        result.truncated |= !is_all;
        Some(result)
    }

    pub(super) fn signal(&self, command: RunId, signal: u8) -> RunResult {
        match self.find_command(command) {
            _ if !SIGNALS.contains(&signal) => {
                self.refuse(Code::Invalid.problem(format!("there is no signal {signal}")))
            }
            Ok(record) => {
                // Once nothing of the command is left, nobody listens.
                let _ = record.signals.try_send(signal);
                self.success(command)
            }
            Err(unknown) => *unknown,
        }
    }

    pub(super) fn kill_all(&self) -> RunResult {
        self.run.sandbox.kill_processes();
        self.success(self.run.job.id)
    }

    /// Answers once the command has room for the input, however long that takes.
    pub(super) async fn input(
        &self,
        input: Input,
        events: &mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let write = async {
            let bytes = input.bytes().map_err(|problem| self.refuse(problem))?;
            let (record, inlet) = self.inlet(input.command).await?;
            let is_written = tokio::select! {
                biased;
                written = inlet.write(input.id, &bytes, input.close) => written.is_ok(),
                () = record.over.cancelled() => false,
            };
            is_written
                .then_some(())
                .ok_or_else(|| self.takes_no_input(input.command))
        };
        tokio::select! {
            written = write => Some(written.map_or_else(|refused| *refused, |()| self.success(input.command))),
            () = events.closed() => None,
        }
    }

    pub(super) async fn resize(&self, command: RunId, size: TerminalSize) -> RunResult {
        let terminal = match self.inlet(command).await {
            Ok((_, inlet)) => inlet.terminal.clone(),
            Err(refused) => return *refused,
        };
        match terminal.map(|terminal| terminal.resize(size)) {
            Some(Ok(())) => self.success(command),
            Some(Err(_)) => *self.takes_no_input(command),
            None => {
                self.refuse(Code::Invalid.problem(format!("command {command} has no terminal")))
            }
        }
    }

    async fn inlet(&self, command: RunId) -> Found<(Arc<Record>, Arc<Inlet>)> {
        let record = self.find_command(command)?;
        record.begun.cancelled().await;
        match record.inlet.get().and_then(Weak::upgrade) {
            Some(inlet) => Ok((record, inlet)),
            None => Err(self.takes_no_input(command)),
        }
    }

    fn takes_no_input(&self, command: RunId) -> Box<RunResult> {
        let problem = Code::Conflict
            .problem(format!("command {command} has ended, or its input is closed"))
            .hint("A command's input stays open if it was started with that option, or with a terminal.");
        self.refuse(problem).into()
    }

    fn find_command(&self, command: RunId) -> Found<Arc<Record>> {
        self.history.lock().find(command).ok_or_else(|| {
            let problem = Code::NotFound
                .problem(format!("the sandbox has no command {command}"))
                .hint("Only the latest of those that have ended are kept.");
            self.refuse(problem).into()
        })
    }
}
