//! A running task: carries its streams, passes signals on, and waits for its end.

use std::convert::Infallible;
use std::sync::OnceLock;

use bytes::Bytes;
use stockade_policy::TimeSpan;
use stockade_protocol::run::{RunEvent, RunInput, StdinWindow};
use stockade_scan::Secrets;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::outflow::{Allowance, Outflow};
use crate::isolation::Endpoint;
use crate::isolation::failed;
use crate::isolation::{Error, Exit, Process, Report, Sandbox, Streams};
use crate::observe::Observer;

pub(super) struct Task<'a> {
    pub(super) sandbox: &'a Sandbox,
    pub(super) process: &'a Process,
    pub(super) events: &'a mpsc::Sender<RunEvent>,
    pub(super) secrets: &'a Secrets,
    pub(super) observer: &'a Observer,
}

/// How a task ended. Every process of it is dead.
pub(super) struct Ending {
    pub(super) exit: Exit,
    pub(super) report: Report,
    /// Why the agent ended the task, if it did.
    pub(super) stop: Option<Stop>,
    /// What its streams left of the `output` limit.
    pub(super) output_left: u64,
}

#[derive(Debug, Clone)]
pub(super) enum Stop {
    OutputLimit,
    NetworkLimit,
    Cancelled(String),
    /// An open sandbox had no caller for this long.
    Idle(TimeSpan),
}

/// What the parts of one supervision share.
struct Supervision<'a> {
    task: Task<'a>,
    allowance: Allowance,
    stop: OnceLock<Stop>,
    /// Fires when every process is dead.
    dead: CancellationToken,
    /// Fires when the caller no longer wants the rest of the output.
    abandoned: CancellationToken,
}

impl Task<'_> {
    /// With `whole_stdin`, that is all the input that the task gets.
    pub(super) async fn supervise(
        self,
        streams: Streams,
        whole_stdin: Option<String>,
        input: &mut mpsc::Receiver<RunInput>,
        output_limit: u64,
    ) -> Result<Ending, Error> {
        let open = |descriptor| Endpoint::new(descriptor).map_err(failed);
        let (stdin, stdout, stderr) = match streams {
            Streams::Pipes {
                stdin,
                stdout,
                stderr,
            } => (Some(open(stdin)?), open(stdout)?, Some(open(stderr)?)),
            Streams::Terminal(master) => (None, open(master)?, None),
        };
        let terminal = stdin.is_none().then_some(&stdout);
        let this = Supervision {
            task: self,
            allowance: Allowance::new(output_limit),
            stop: OnceLock::new(),
            dead: CancellationToken::new(),
            abandoned: CancellationToken::new(),
        };

        let (queue, queued) = mpsc::channel(2 * StdinWindow::CHUNKS);
        let inward = async {
            tokio::join!(
                this.obey(input, whole_stdin, queue, terminal),
                feed(queued, stdin, terminal)
            )
            .0
        };
        let outward = async {
            tokio::try_join!(
                this.wait(),
                this.forward(Some(&stdout), RunEvent::Stdout),
                this.forward(stderr.as_ref(), RunEvent::Stderr),
            )
        };
        let ((exit, report), (), ()) = tokio::select! {
            ended = outward => ended?,
            never = inward => match never {},
        };
        Ok(Ending {
            exit,
            report,
            stop: this.stop.into_inner(),
            output_left: this.allowance.left(),
        })
    }
}

impl Supervision<'_> {
    async fn wait(&self) -> Result<(Exit, Report), Error> {
        let report = self.task.sandbox.report().await?;
        self.dead.cancel();
        Ok((self.task.process.exit().await?, report))
    }

    async fn forward(
        &self,
        from: Option<&Endpoint>,
        event: fn(Bytes) -> RunEvent,
    ) -> Result<(), Error> {
        let Some(from) = from else { return Ok(()) };
        let mut outflow = Outflow::new(from, &self.allowance, self.task.secrets)
            .observed(self.task.observer, event);
        while let Some(bytes) = outflow.next(&self.dead).await.map_err(failed)? {
            if outflow.is_cut() {
                self.end(Stop::OutputLimit);
            }
            self.emit(event, bytes).await;
        }
        Ok(())
    }

    async fn emit(&self, event: fn(Bytes) -> RunEvent, bytes: Bytes) {
        if !bytes.is_empty() {
            self.abandoned
                .run_until_cancelled(self.task.events.send(event(bytes)))
                .await;
        }
    }

    /// Acts on what the caller sends, for as long as the supervision lasts.
    async fn obey(
        &self,
        input: &mut mpsc::Receiver<RunInput>,
        whole_stdin: Option<String>,
        queue: mpsc::Sender<Bytes>,
        terminal: Option<&Endpoint>,
    ) -> Infallible {
        let mut queue = Some(queue);
        if let Some((text, queue)) = whole_stdin.and_then(|text| Some((text, queue.take()?))) {
            let _ = queue.send(text.into()).await;
        }
        let listen = async {
            while let Some(message) = input.recv().await {
                match (message, &queue, terminal) {
                    (RunInput::Stdin(bytes), Some(queue), _) => drop(queue.send(bytes).await),
                    (RunInput::StdinClosed, ..) => queue = None,
                    (RunInput::Resize(size), _, Some(terminal)) => drop(terminal.resize(size)),
                    (message, ..) if message.is_job_control() && self.dead.is_cancelled() => {}
                    (RunInput::Signal(signal), ..) => self.signal(signal),
                    (RunInput::Cancel { reason }, ..) => self.cancel(reason),
                    _ => {}
                }
            }
            queue = None;
        };
        let notice_departure = async {
            self.task.events.closed().await;
            self.cancel("the caller went away".to_owned());
        };
        tokio::join!(listen, notice_departure);
        std::future::pending().await
    }

    fn signal(&self, signal: i32) {
        if self.dead.is_cancelled() {
            // Only output that the caller is not reading keeps the run from its end.
            self.cancel(format!(
                "signal {signal} came before all output was delivered"
            ));
        } else if self.task.sandbox.takes_signal() {
            self.task.process.signal(signal);
        }
    }

    fn cancel(&self, reason: String) {
        self.end(Stop::Cancelled(reason));
        self.abandoned.cancel();
    }

    fn end(&self, stop: Stop) {
        if self.stop.set(stop).is_ok() {
            self.task.sandbox.kill();
        }
    }
}

/// Writes queued input to the task, and then ends its input. The task need not read any.
async fn feed(
    mut queued: mpsc::Receiver<Bytes>,
    pipe: Option<Endpoint>,
    terminal: Option<&Endpoint>,
) {
    let Some(stdin) = pipe.as_ref().or(terminal) else {
        return;
    };
    let mut inside_a_line = false;
    while let Some(bytes) = queued.recv().await {
        if stdin.write_all(&bytes).await.is_err() {
            // Unread chunks stay queued, which holds back a sender that has endless input.
            return std::future::pending().await;
        }
        inside_a_line = bytes
            .last()
            .map_or(inside_a_line, |last| !b"\r\n".contains(last));
    }
    if let Some(terminal) = terminal {
        let _ = terminal.type_end_of_file(inside_a_line).await;
    }
}
