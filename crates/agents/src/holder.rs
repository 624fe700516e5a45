//! Keeps a sandbox open on a host that has no daemon.
//!
//! Each such sandbox has a process of its own, its *holder*, which ends when the sandbox does. It
//! listens on an abstract unix socket. That leaves nothing on disk, and no task can reach it, since
//! each has its own network namespace. Both ends check that the other is the same user.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use stockade_protocol::frame::{self, FrameError, Reader};
use stockade_protocol::link::RunFrame;
use stockade_protocol::open::{self, Operation};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunRequest, RunResult, Status};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::{Backend, failure};

/// The flag that makes a command line the holder of the sandbox that it describes.
const FLAG: &str = "--hold";
/// The time that callers get to read their results, once the sandbox has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// Opens a sandbox by running this command line again, with `--hold`.
pub async fn launch(request: RunRequest) -> Result<RunId, Box<RunResult>> {
    let converse = async {
        let mut holder = tokio::process::Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .arg(FLAG)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (mut stdin, stdout) = holder
            .stdin
            .take()
            .zip(holder.stdout.take())
            .ok_or(FrameError::Truncated)?;
        frame::write(&mut stdin, request).await?;
        Reader::new(stdout).expect().await
    };
    match converse.await {
        Ok(RunFrame::Event(RunEvent::Opened(id))) => Ok(id),
        Ok(RunFrame::Finished(result)) => Err(result),
        Ok(_) => Err(failure(Status::Error, "the sandbox's holder answered out of turn").into()),
        Err(error) => Err(failure(
            Status::Error,
            format!("the sandbox's holder did not start: {error}"),
        )
        .into()),
    }
}

/// The holder's life: takes the request from [`launch`], and serves its sandbox to the end.
pub async fn hold(backend: Result<Backend, String>) -> Result<(), FrameError> {
    // No terminal's hang-up or interrupt concerns it.
    let _ = rustix::process::setsid();
    let request = Reader::new(tokio::io::stdin()).expect().await?;
    let backend = match backend {
        Ok(backend) => backend,
        Err(message) => {
            return tell(RunFrame::Finished(failure(Status::Error, message).into())).await;
        }
    };
    let mut opened = match backend.open(request).await {
        Ok(opened) => opened,
        Err(result) => return tell(RunFrame::Finished(result)).await,
    };
    let listener = UnixListener::bind(address(opened.id))?;
    tell(RunFrame::Event(RunEvent::Opened(opened.id))).await?;
    let callers = TaskTracker::new();
    loop {
        tokio::select! {
            _ = &mut opened.held => break,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) if is_own(&stream) => drop(callers.spawn(serve(backend.clone(), opened.id, stream))),
                Ok(_) => {}
                // It is out of descriptors until a caller leaves.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    drop(listener);
    callers.close();
    drop(tokio::time::timeout(LAST_ANSWERS, callers.wait()).await);
    Ok(())
}

/// Does one thing in a sandbox that this user has open on this host.
pub async fn operate(
    sandbox: RunId,
    operation: Operation,
    input: mpsc::Receiver<RunInput>,
    events: mpsc::Sender<RunEvent>,
) -> RunResult {
    let outcome = match UnixStream::connect(address(sandbox)).await {
        Ok(stream) if is_own(&stream) => {
            let (reader, writer) = stream.into_split();
            open::ask(Reader::new(reader), writer, operation, input, events).await
        }
        Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => Err(error.into()),
        _ => return open::not_open(sandbox, "local", None),
    };
    outcome.unwrap_or_else(|error| {
        failure(
            Status::Error,
            format!("contact with sandbox {sandbox} failed: {error}"),
        )
    })
}

async fn serve(backend: Backend, sandbox: RunId, stream: UnixStream) -> Result<(), FrameError> {
    let (reader, writer) = stream.into_split();
    let mut reader = Reader::new(reader);
    let operation = reader.expect().await?;
    open::answer(reader, writer, |input, events| {
        backend.operate(sandbox, operation, input, events)
    })
    .await
}

/// Sends a frame to the process that started this one.
pub(crate) async fn tell(message: RunFrame) -> Result<(), FrameError> {
    let mut stdout = tokio::io::stdout();
    frame::write(&mut stdout, message).await?;
    Ok(stdout.flush().await?)
}

/// The name holds the version of what is said on the socket.
fn address(sandbox: RunId) -> String {
    format!("\0stockade/v1/{sandbox}")
}

fn is_own(stream: &UnixStream) -> bool {
    let user = rustix::process::geteuid().as_raw();
    stream.peer_cred().is_ok_and(|peer| peer.uid() == user)
}
