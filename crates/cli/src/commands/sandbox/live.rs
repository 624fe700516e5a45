//! Carries this process's input, signals and terminal size to a command in an open sandbox.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use stockade_client::not_started;
use stockade_protocol::Code;
use stockade_protocol::open::{Exec, Input, Operation, Start};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult, Status};
use tokio::sync::{mpsc, watch};

use super::place::Sandbox;

/// Ctrl-], as in telnet.
const DETACH_KEY: u8 = 0x1d;
/// What a node of the first version takes as standard input.
const MOST_WHOLE_STDIN_BYTES: usize = 256 << 10;
const BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Runs a command in the foreground, which ends with this process.
pub(super) async fn exec(
    sandbox: &Sandbox,
    start: Start,
    mut input: mpsc::Receiver<RunInput>,
    events: mpsc::Sender<RunEvent>,
) -> RunResult {
    let (command, mut started) = watch::channel(None);
    let steer = async {
        let id = started
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|id| *id);
        match id {
            Some(id) => steer(sandbox, id, &mut input, true).await,
            None => pending().await,
        }
    };
    let result = tokio::select! {
        result = follow(sandbox, Operation::Start(start.clone()), &command, &events) => result,
        failure = steer => failure,
    };
    // A node or a server that does not know the operation refuses it before it knows the task.
    let is_unknown = result.status == Status::Invalid && result.task.is_empty();
    match plain(start) {
        Ok(exec) if is_unknown && command.borrow().is_none() => {
            with_whole_stdin(sandbox, exec, input, events).await
        }
        _ => result,
    }
}

/// Follows a command that goes on without this process. `None` means that the user has left it.
pub(super) async fn attach(
    sandbox: &Sandbox,
    command: RunId,
    has_terminal: bool,
    mut input: mpsc::Receiver<RunInput>,
    events: mpsc::Sender<RunEvent>,
) -> Option<RunResult> {
    let (passed, mut to_pass) = mpsc::channel(32);
    let detach = async {
        while let Some(message) = input.recv().await {
            match message {
                RunInput::Signal(_) if message.is_job_control() => {}
                RunInput::Signal(_) => return,
                RunInput::Stdin(keys) if has_terminal && *keys == [DETACH_KEY] => return,
                message => drop(passed.send(message).await),
            }
        }
        pending().await
    };
    let started = watch::Sender::new(None);
    tokio::select! {
        result = follow(sandbox, Operation::Attach { command }, &started, &events) => Some(result),
        failure = steer(sandbox, command, &mut to_pass, false) => Some(failure),
        () = detach => None,
    }
}

/// Writes to a command's input. A server that is busy is asked again.
pub(super) async fn write(
    sandbox: &Sandbox,
    command: RunId,
    bytes: &[u8],
    close: bool,
) -> RunResult {
    loop {
        let result = sandbox
            .ask(Operation::Input(Input::new(command, bytes, close)))
            .await;
        if !has_code(&result, Code::Busy) {
            return result;
        }
        tokio::time::sleep(BUSY_PAUSE).await;
    }
}

/// The same command as every node knows it, unless it has a terminal or a user.
pub(super) fn plain(mut start: Start) -> Result<Exec, Box<Start>> {
    if start.terminal.is_some() || start.user.is_some() {
        return Err(start.into());
    }
    start.env.extend(
        start
            .join_streams
            .then(|| (Exec::JOIN_STREAMS.into(), "1".into())),
    );
    Ok(Exec {
        id: start.id,
        argv: start.argv,
        env: start.env,
        cwd: start.cwd,
        stdin: start.stdin,
        timeout: start.timeout,
        background: start.background,
    })
}

async fn follow(
    sandbox: &Sandbox,
    operation: Operation,
    command: &watch::Sender<Option<RunId>>,
    events: &mpsc::Sender<RunEvent>,
) -> RunResult {
    let (sender, mut received) = mpsc::channel(4);
    let pass = async move {
        while let Some(event) = received.recv().await {
            if let RunEvent::Opened(id) = event {
                command.send_replace(Some(id));
            } else if events.send(event).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(sandbox.follow(operation, sender), pass).0
}

/// Returns only if input was lost. A signal overtakes input that the command has not read.
async fn steer(
    sandbox: &Sandbox,
    command: RunId,
    input: &mut mpsc::Receiver<RunInput>,
    may_close: bool,
) -> RunResult {
    // The reader of standard input bounds what is queued here.
    let (queue, mut queued) = mpsc::unbounded_channel();
    let sort = async {
        while let Some(message) = input.recv().await {
            match message {
                RunInput::Stdin(bytes) => drop(queue.send(Some(bytes))),
                RunInput::StdinClosed if may_close => drop(queue.send(None)),
                RunInput::Resize(size) => {
                    drop(sandbox.ask(Operation::Resize { command, size }).await)
                }
                RunInput::Signal(signal) => {
                    let signal = signal.try_into().unwrap_or_default();
                    sandbox.ask(Operation::Signal { command, signal }).await;
                }
                _ => {}
            }
        }
        pending::<Infallible>().await
    };
    let feed = async {
        let mut batch = Vec::new();
        while queued.recv_many(&mut batch, 8).await > 0 {
            let close = batch.contains(&None);
            let bytes = Vec::from_iter(batch.drain(..).flatten()).concat();
            let result = write(sandbox, command, &bytes, close).await;
            match result.status {
                Status::Exited => {}
                Status::Error => return result,
                // It takes no more, or is over. Its own result says how it ended.
                _ => break,
            }
        }
        pending().await
    };
    tokio::select! {
        failure = feed => failure,
        never = sort => match never {},
    }
}

/// How an older node takes standard input: as text, inside the request.
async fn with_whole_stdin(
    sandbox: &Sandbox,
    exec: Exec,
    mut input: mpsc::Receiver<RunInput>,
    events: mpsc::Sender<RunEvent>,
) -> RunResult {
    let mut bytes = Vec::new();
    let is_whole = loop {
        match input.recv().await {
            Some(RunInput::Stdin(more)) if bytes.len() + more.len() <= MOST_WHOLE_STDIN_BYTES => {
                bytes.extend(more)
            }
            last => break last == Some(RunInput::StdinClosed),
        }
    };
    match String::from_utf8(bytes) {
        Ok(stdin) if is_whole => {
            sandbox
                .follow(Operation::Exec(Exec { stdin, ..exec }), events)
                .await
        }
        _ => {
            let problem = Code::Invalid
                .problem("this sandbox's node takes only text of up to 256KiB as standard input")
                .hint(
                    "Upgrade the node, or put the input in a file with `stockade sandbox write`.",
                );
            not_started(Status::Invalid, problem)
        }
    }
}

fn has_code(result: &RunResult, code: Code) -> bool {
    result
        .problem
        .as_ref()
        .is_some_and(|problem| problem.code == code)
}
