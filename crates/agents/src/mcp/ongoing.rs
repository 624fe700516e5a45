//! What goes on between two calls: programs in terminals, and forwarded ports.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::time::Duration;

use serde::Deserialize;
use stockade_client::{Backend, not_started};
use stockade_protocol::Code;
use stockade_protocol::open::{Input, Operation, Start};
use stockade_protocol::run::{RunEvent, RunId, RunResult, Status, TerminalSize};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::answer::{Answer, Received};
use super::arguments::{Outcome, invalid};
use super::operate::{operate, succeeded};
use crate::forward::Forward;

const MOST_TERMINALS: usize = 16;
const MOST_FORWARDS: usize = 16;
const SIZE: TerminalSize = TerminalSize {
    rows: 50,
    cols: 200,
};
const USUAL_WAIT_SECONDS: u8 = 5;
/// Output that pauses for this long is taken to be all for now.
const QUIET_TIME: Duration = Duration::from_millis(500);

pub(super) struct Ongoing {
    backend: Backend,
    sandbox: RunId,
    terminals: Mutex<HashMap<RunId, Terminal>>,
    /// By the port inside: its local address, and the task that serves that.
    forwards: Mutex<HashMap<NonZeroU16, (String, AbortOnDropHandle<RunResult>)>>,
}

struct Terminal {
    screen: watch::Sender<Screen>,
    _follower: AbortOnDropHandle<()>,
}

/// What a terminal has shown since the last call.
#[derive(Default)]
struct Screen {
    unread: Option<Received>,
    result: Option<RunResult>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UseTerminal {
    command: Option<String>,
    id: Option<RunId>,
    input: Option<String>,
    wait_seconds: Option<u8>,
    kill: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ForwardPort {
    port: NonZeroU16,
}

impl Ongoing {
    pub(super) fn new(backend: Backend, sandbox: RunId) -> Self {
        Self {
            backend,
            sandbox,
            terminals: Mutex::default(),
            forwards: Mutex::default(),
        }
    }

    /// `shell` gives the arguments that run a command line.
    pub(super) async fn terminal(
        &self,
        call: UseTerminal,
        shell: impl FnOnce(String) -> Vec<String>,
    ) -> Outcome<Answer> {
        let command = match (call.command, call.id) {
            (Some(line), None) => self.start(shell(line)).await?,
            (None, Some(id)) => id,
            _ => {
                return Err(invalid(
                    "give either `command`, to start a program, or the `id` of one",
                ));
            }
        };
        let screen = self
            .terminals
            .lock()
            .await
            .get(&command)
            .map(|terminal| terminal.screen.clone());
        let screen = screen.ok_or_else(|| invalid(format!("there is no terminal {command}")))?;
        let wait = Duration::from_secs(call.wait_seconds.unwrap_or(USUAL_WAIT_SECONDS).into());
        let mut notes = Vec::new();
        if let Some(text) = call.input {
            let typed = self.ask(Operation::Input(Input::new(
                command,
                text.as_bytes(),
                false,
            )));
            if !matches!(
                tokio::time::timeout(wait + QUIET_TIME * 10, typed).await,
                Ok(Ok(_))
            ) {
                notes.push("The program did not take all of the input.".to_owned());
            }
        }
        if call.kill == Some(true) {
            self.ask(Operation::Signal { command, signal: 9 }).await?;
        }
        drop(tokio::time::timeout(wait, settled(screen.subscribe())).await);
        let Screen { unread, result } = screen.send_replace(Screen::default());
        let result = match result {
            Some(result) => {
                self.terminals.lock().await.remove(&command);
                result
            }
            None => {
                notes.push(format!("It is still running, and the exit code is only this call's. Its `id` is {command}."));
                done()
            }
        };
        Ok(Answer {
            result,
            received: unread.unwrap_or_default(),
            notes,
        })
    }

    pub(super) async fn forward(&self, ForwardPort { port }: ForwardPort) -> Outcome<Answer> {
        let mut forwards = self.forwards.lock().await;
        forwards.retain(|_, (_, serving)| !serving.is_finished());
        let address = match forwards.get(&port) {
            Some((address, _)) => address.clone(),
            None if forwards.len() >= MOST_FORWARDS => {
                return Err(invalid(format!(
                    "at most {MOST_FORWARDS} ports can be forwarded"
                )));
            }
            None => {
                let (address, serving) = self.serve(port).await?;
                forwards.insert(port, (address.clone(), serving));
                address
            }
        };
        Ok(Answer {
            notes: vec![format!(
                "The user's own programs reach port {port} at http://{address}"
            )],
            ..done().into()
        })
    }

    async fn serve(&self, port: NonZeroU16) -> Outcome<(String, AbortOnDropHandle<RunResult>)> {
        let forward = Forward {
            fleet: Some(self.backend.clone()),
            sandbox: self.sandbox,
            port,
            complain: |problem| tracing::debug!(error = problem.printed(), "a connection failed"),
        };
        let (ready, address) = oneshot::channel();
        let serving = AbortOnDropHandle::new(tokio::spawn(async move {
            let served = forward
                .serve(0, |address| drop(ready.send(address.to_string())))
                .await;
            served.unwrap_or_else(|error| {
                not_started(Status::Error, Code::Unavailable.problem(error))
            })
        }));
        match address.await {
            Ok(address) => Ok((address, serving)),
            Err(_) => Err(serving.await.map_err(invalid)?.into()),
        }
    }

    async fn start(&self, argv: Vec<String>) -> Outcome<RunId> {
        let mut terminals = self.terminals.lock().await;
        if terminals.len() >= MOST_TERMINALS {
            let ids = Vec::from_iter(terminals.keys().map(ToString::to_string)).join(", ");
            return Err(invalid(format!(
                "{MOST_TERMINALS} terminals are open; kill one of {ids}"
            )));
        }
        let start = Start {
            argv,
            // A model cannot read a screen that is drawn with control sequences.
            env: [("TERM".to_owned(), "dumb".to_owned())].into(),
            terminal: Some(SIZE),
            background: true,
            ..Start::default()
        };
        let command = self.ask(Operation::Start(start)).await?.id;
        let (backend, sandbox) = (self.backend.clone(), self.sandbox);
        let screen = watch::Sender::new(Screen::default());
        let shown = screen.clone();
        let follower = tokio::spawn(async move {
            let show = |event| {
                if let RunEvent::Stdout(_) = event {
                    shown.send_modify(|screen| screen.unread.get_or_insert_default().take(event));
                }
            };
            let result = operate(&backend, sandbox, Operation::Attach { command }, show).await;
            shown.send_modify(|screen| screen.result = Some(result));
        });
        let _follower = AbortOnDropHandle::new(follower);
        terminals.insert(command, Terminal { screen, _follower });
        Ok(command)
    }

    async fn ask(&self, operation: Operation) -> Outcome<RunResult> {
        let (events, _open) = mpsc::channel(1);
        succeeded(
            self.backend
                .operate(self.sandbox, operation, mpsc::channel(1).1, events)
                .await,
        )
    }
}

/// Waits for output and then for a pause in it, or for the program's end.
async fn settled(mut screen: watch::Receiver<Screen>) {
    drop(
        screen
            .wait_for(|screen| screen.unread.is_some() || screen.result.is_some())
            .await
            .map(drop),
    );
    while screen.borrow_and_update().result.is_none()
        && matches!(
            tokio::time::timeout(QUIET_TIME, screen.changed()).await,
            Ok(Ok(()))
        )
    {}
}

fn done() -> RunResult {
    RunResult {
        exit_code: Some(0),
        ..RunResult::new(RunId::generate(), "", "", 0, Status::Exited)
    }
}
