//! Keeps a sandbox open on a host that has no daemon.
//!
//! Each such sandbox has a process of its own, its *holder*, which ends when the sandbox does. It
//! listens on an abstract unix socket. No task can reach that, since
//! each has its own network namespace. Both ends check that the other is the same user.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use stockade_client::{Backend, not_started};
use stockade_protocol::frame::{self, FrameError, Reader};
use stockade_protocol::link::RunFrame;
use stockade_protocol::open::{self, Operation};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunRequest, RunResult, Status};
use stockade_protocol::transfer::Piece;
use stockade_protocol::{Code, Problem};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::endings;
use crate::listing;
use crate::socket::is_own;
use crate::staged::Staged;

/// The flag that makes a command line the holder of the sandbox that it describes.
const FLAG: &str = "--hold";
/// The time that callers get to read their results, once the sandbox has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(5);
/// The time that a caller gets to send its operation.
const OPERATION_TIME: Duration = Duration::from_secs(60);
/// The time after that in which a write without `text` must begin its content, if only with an
/// empty frame.
const CONTENT_TIME: Duration = Duration::from_secs(10);

/// Opens a sandbox by running this command line again, with `--hold`.
pub async fn launch(request: RunRequest) -> Result<RunId, Box<RunResult>> {
    launch_with(request, Reader::new(tokio::io::empty())).await
}

/// The same. If the request announces an upload, that goes from `upload` to the holder.
pub(crate) async fn launch_with(
    request: RunRequest,
    mut upload: Reader<impl AsyncRead + Unpin>,
) -> Result<RunId, Box<RunResult>> {
    let converse = async {
        let mut holder = tokio::process::Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .arg(FLAG)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // A terminal shows the pull of an image.
            .stderr(match io::stderr().is_terminal() {
                true => Stdio::inherit(),
                false => Stdio::null(),
            })
            .spawn()?;
        let (mut stdin, stdout) = holder
            .stdin
            .take()
            .zip(holder.stdout.take())
            .ok_or(FrameError::Truncated)?;
        let mut has_more = request.files.upload;
        frame::write(&mut stdin, request).await?;
        while has_more && let Some(message) = upload.next::<RunInput>().await? {
            has_more = matches!(&message, RunInput::File(piece) if *piece != Piece::End);
            // A holder that stops reading says why in its answer.
            has_more &= frame::write(&mut stdin, message).await.is_ok();
        }
        drop(stdin);
        Reader::new(stdout).expect().await
    };
    match converse.await {
        Ok(RunFrame::Event(RunEvent::Opened(id))) => Ok(id),
        Ok(RunFrame::Finished(result)) => Err(result),
        Ok(_) => Err(unavailable("the sandbox's holder answered out of turn").into()),
        Err(error) => {
            Err(unavailable(format!("the sandbox's holder did not start: {error}")).into())
        }
    }
}

/// The holder's life: takes the request from [`launch`], and serves its sandbox to the end.
pub async fn keep_open(backend: Result<Backend, Problem>) -> Result<(), FrameError> {
    // No terminal's hang-up or interrupt concerns it.
    let _ = rustix::process::setsid();
    let mut reader = Reader::new(tokio::io::stdin());
    let mut request: RunRequest = reader.expect().await?;
    let task = request.task_name().to_owned();
    let backend = match backend {
        Ok(backend) => backend,
        Err(problem) => {
            return tell(RunFrame::Finished(
                not_started(Status::Error, problem).into(),
            ))
            .await;
        }
    };
    let staged = match Staged::receive(&mut request, async || reader.expect().await.ok()).await {
        Ok(staged) => staged,
        Err(result) => return tell(RunFrame::Finished(result)).await,
    };
    let folder = staged.as_ref().map(|staged| staged.path().to_owned());
    let mut opened = match backend.open_with(request, folder).await {
        Ok(opened) => opened,
        Err(result) => return tell(RunFrame::Finished(result)).await,
    };
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stderr(null).map_err(io::Error::from)?;
    let listener = UnixListener::bind(address(opened.id))?;
    let listed = tokio::spawn(listing::announce(opened.id, task)?);
    tell(RunFrame::Event(RunEvent::Opened(opened.id))).await?;
    let callers = TaskTracker::new();
    loop {
        tokio::select! {
            whole = &mut opened.held => break drop(whole.as_ref().map(endings::note)),
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) if is_own(&stream) => drop(callers.spawn(serve(backend.clone(), opened.id, stream))),
                Ok(_) => {}
                // It is out of descriptors until a caller leaves.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    drop(listener);
    listed.abort();
    callers.close();
    drop(timeout(LAST_ANSWERS, callers.wait()).await);
    Ok(())
}

/// The released form of [`keep_open`], whose error is only a text.
pub async fn hold(backend: Result<impl Into<Backend>, String>) -> Result<(), FrameError> {
    let backend = backend.map_err(|message| Code::Unavailable.problem(message));
    keep_open(backend.map(Into::into)).await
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
        _ => return endings::not_open(sandbox),
    };
    outcome.unwrap_or_else(|error| {
        unavailable(format!("contact with sandbox {sandbox} failed: {error}"))
    })
}

async fn serve(backend: Backend, sandbox: RunId, stream: UnixStream) {
    let (mut reader, writer) = stream.into_split();
    drop(answer(&backend, sandbox, Reader::new(&mut reader), writer).await);
    // A caller that is still sending would get a broken pipe, and might not read its result.
    let mut nowhere = tokio::io::sink();
    drop(timeout(LAST_ANSWERS, tokio::io::copy(&mut reader, &mut nowhere)).await);
}

async fn answer(
    backend: &Backend,
    sandbox: RunId,
    mut reader: Reader<impl AsyncRead + Unpin>,
    writer: impl AsyncWrite + Unpin,
) -> Result<(), FrameError> {
    let too_late = |_| {
        let seconds = OPERATION_TIME.as_secs();
        io::Error::other(format!("it was not whole after {seconds}s")).into()
    };
    let operation = timeout(OPERATION_TIME, reader.expect()).await;
    let operation = match operation.map_err(too_late).flatten() {
        Ok(operation) => operation,
        Err(error) => return Err(open::refuse(writer, error).await),
    };
    open::answer(reader, writer, |input, events| async move {
        let (content, unread) = mpsc::channel(1);
        let pass = async {
            pass_input(input, content).await;
            std::future::pending().await
        };
        tokio::select! {
            result = backend.operate(sandbox, operation, unread, events) => result,
            never = pass => never,
        }
    })
    .await
}

/// Passes a caller's input on, or ends it if none comes in time.
async fn pass_input(mut input: mpsc::Receiver<RunInput>, content: mpsc::Sender<RunInput>) {
    let mut next = timeout(CONTENT_TIME, input.recv()).await.ok().flatten();
    while let Some(message) = next
        && content.send(message).await.is_ok()
    {
        next = input.recv().await;
    }
}

/// Sends a frame to the process that started this one.
pub(crate) async fn tell(message: RunFrame) -> Result<(), FrameError> {
    let mut stdout = tokio::io::stdout();
    frame::write(&mut stdout, message).await?;
    Ok(stdout.flush().await?)
}

fn unavailable(message: impl std::fmt::Display) -> RunResult {
    not_started(Status::Error, Code::Unavailable.problem(message))
}

/// The name holds the version of what is said on the socket.
fn address(sandbox: RunId) -> String {
    format!("\0stockade/v1/{sandbox}")
}
