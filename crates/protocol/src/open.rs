//! Sandboxes that stay open, and what a caller can do in one.
//!
//! An open sandbox is a run with no command of its own. Each [`Operation`] has a stream to itself
//! and behaves like a small run: [`RunInput`]s go in, and [`RunEvent`]s and a [`RunResult`] come out.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stockade_policy::TimeSpan;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use utoipa::ToSchema;

use crate::clip::clipped;
use crate::files::{Upload, Watch};
use crate::frame::{self, FrameError, Message, Reader};
use crate::link::{Feature, RunFrame};
use crate::port::Port;
use crate::problem::{Code, Problem};
pub use crate::run::interaction::{
    Cell, CellError, Input, RunningCommand, SandboxStatus, Source, Start,
};
pub use crate::run::request::Open;
use crate::run::{RunEvent, RunId, RunInput, RunResult, Status, TerminalSize};
use crate::snapshot::NewSnapshot;
use crate::transfer::Piece;

/// One thing to do in an open sandbox. A relative path starts at its working directory.
///
/// A file operation that fails has status `exited`, and the `errno` as its exit code. Status `lost`
/// means that the sandbox is not open.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    /// Runs a command.
    Exec(Exec),
    /// Runs a command that may have live input, a terminal or another user. In the foreground, its
    /// first event is `opened`, with its id.
    Start(Start),
    /// Writes to a command's input, and answers when the command has taken it.
    Input(Input),
    /// Changes the size of a command's terminal.
    Resize {
        /// The command's id.
        command: RunId,
        /// The new size.
        size: TerminalSize,
    },
    /// Like `wait`, after the event `opened`. The command waits for a caller that reads slowly.
    Attach {
        /// The command's id.
        command: RunId,
    },
    /// Kills every process, and leaves the files.
    KillAll,
    /// Runs Python in an interpreter that keeps its variables. The result has a `cell`.
    Code(Source),
    /// Interrupts the code that an interpreter is running.
    Interrupt {
        /// The interpreter's name. By default, `default`.
        #[serde(default)]
        context: Option<String>,
    },
    /// Gives the time left and the running commands as standard output, in JSON.
    Status,
    /// Adds to the wall time, as far as policy allows, and answers like `status`.
    Extend {
        /// The time to add.
        #[schema(value_type = String, example = "10m")]
        by: TimeSpan,
    },
    /// Gives the output that was kept of a command, all that follows, and its result.
    Wait {
        /// The id in the result of its `exec`.
        command: RunId,
    },
    /// Signals a command and its process group. Signal 9 reaches all that the command has started.
    Signal {
        /// The id in the result of its `exec`.
        command: RunId,
        /// The signal's number.
        signal: u8,
    },
    /// Replaces a file in one step, and makes the folders above it.
    Write {
        /// The file.
        path: String,
        /// Its content. Only a caller that streams the content may leave it out.
        #[serde(default)]
        text: Option<String>,
    },
    /// Scans a file, and gives it as standard output if policy releases it.
    Read {
        /// The file.
        path: String,
    },
    /// Gives a folder's entries as standard output: a JSON list with `name`, `kind` and `bytes`.
    List {
        /// The folder.
        path: String,
    },
    /// Removes a file, or a folder with all in it. One that is absent is no error.
    Remove {
        /// The file or folder.
        path: String,
    },
    /// Scans the changes to `/workspace`, and gives those that policy releases as a patch.
    Diff,
    /// Like `diff`, without some paths.
    DiffExcept {
        /// Paths or patterns, as in a `.gitignore` at the top of `/workspace`.
        exclude: Vec<String>,
    },
    /// Like `write`, but into the file itself, as `open` does. It honours the file's mode, and
    /// follows a link.
    WriteInPlace {
        /// The file.
        path: String,
        /// Its content. Only a caller that streams the content may leave it out.
        #[serde(default)]
        text: Option<String>,
    },
    /// Like `write_in_place`, with the rights of another user of a sandbox that has root inside.
    WriteAs {
        /// The file.
        path: String,
        /// The user's name or number.
        user: String,
        /// Its content. Only a caller that streams the content may leave it out.
        #[serde(default)]
        text: Option<String>,
    },
    /// Like `read`, with the rights of such a user.
    ReadAs {
        /// The file.
        path: String,
        /// The user's name or number.
        user: String,
    },
    /// Describes a file or folder as standard output, in JSON.
    Stat {
        /// The file or folder.
        path: String,
        /// Describes a link itself, in place of what it leads to.
        #[serde(default)]
        no_follow: bool,
    },
    /// Gives a file or folder another path, and makes the folders above that.
    Move {
        /// The file or folder.
        from: String,
        /// Its new path. A file or an empty folder there is replaced.
        to: String,
    },
    /// Makes a folder, and those above it. One that is there already is no error.
    MakeFolder {
        /// The folder.
        path: String,
    },
    /// Gives a line of JSON as standard output for each change in a folder.
    Watch(Watch),
    /// Puts the files of a transfer in a folder. Only a caller that streams can send one.
    Upload(Upload),
    /// Scans a folder or a file, and gives what policy releases as `output` events.
    Download {
        /// The folder or file.
        path: String,
        /// Paths or patterns to leave out, as in a `.gitignore` in that folder.
        #[serde(default)]
        exclude: Vec<String>,
    },
    /// Saves the sandbox's files, and describes them in the result's `snapshot`.
    Snapshot(NewSnapshot),
    /// Gives the event `opened` if the port may be reached, and lasts for as long as it may.
    /// Meanwhile the sandbox is not idle. It needs a channel.
    Expose(Port),
    /// Carries one TCP connection to the port. It needs a channel.
    Forward(Port),
    /// Destroys the sandbox. The result is that of its whole run.
    Close,
}

impl Message for Operation {}

impl Operation {
    /// The diff without `exclude`. With nothing to leave out, it is the one that every node knows.
    pub fn diff(exclude: Vec<String>) -> Self {
        match exclude.is_empty() {
            true => Self::Diff,
            false => Self::DiffExcept { exclude },
        }
    }

    /// Whether the content of a file, a transfer of files, or a client's bytes follow it as input.
    pub fn has_content(&self) -> bool {
        matches!(
            self,
            Self::Write { text: None, .. }
                | Self::WriteInPlace { text: None, .. }
                | Self::WriteAs { text: None, .. }
                | Self::Upload(_)
                | Self::Forward(_)
        )
    }

    /// What a node must have in order to know it, unless every node does.
    pub fn feature(&self) -> Option<Feature> {
        match self {
            Self::Exec(_)
            | Self::Wait { .. }
            | Self::Signal { .. }
            | Self::Write { .. }
            | Self::Read { .. }
            | Self::List { .. }
            | Self::Remove { .. }
            | Self::Diff
            | Self::Close => None,
            Self::Snapshot(_) => Some(Feature::Snapshots),
            Self::Expose(_) | Self::Forward(_) => Some(Feature::Ports),
            Self::DiffExcept { .. }
            | Self::WriteInPlace { .. }
            | Self::WriteAs { .. }
            | Self::ReadAs { .. }
            | Self::Stat { .. }
            | Self::Move { .. }
            | Self::MakeFolder { .. }
            | Self::Watch(_)
            | Self::Upload(_)
            | Self::Download { .. } => Some(Feature::Files),
            Self::Start(_)
            | Self::Input(_)
            | Self::Resize { .. }
            | Self::Attach { .. }
            | Self::KillAll
            | Self::Code(_)
            | Self::Interrupt { .. }
            | Self::Status
            | Self::Extend { .. } => Some(Feature::Interaction),
        }
    }
}

/// A command for an open sandbox.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Exec {
    /// A ULID that the caller made. The command then outlives its caller's connection, and a
    /// repeated request follows it and does not run it again.
    pub id: Option<RunId>,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Variables to add to the sandbox's.
    pub env: BTreeMap<String, String>,
    /// The folder in which it starts.
    pub cwd: Option<String>,
    /// The whole of standard input.
    pub stdin: String,
    /// Kills the command, and all that it started, after this time.
    #[schema(value_type = Option<String>, example = "30s")]
    pub timeout: Option<TimeSpan>,
    /// Answers as soon as the command has started.
    pub background: bool,
}

impl Exec {
    /// With this among its variables, the command gets one pipe for both of its streams. It is no
    /// field, because a node of the first version would refuse one.
    pub const JOIN_STREAMS: &str = "STOCKADE_JOIN_STREAMS";

    /// The timeout, if there is one.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout.map(|TimeSpan(ms)| Duration::from_millis(ms))
    }
}

impl From<Exec> for Start {
    fn from(mut exec: Exec) -> Self {
        Self {
            join_streams: exec.env.remove(Exec::JOIN_STREAMS).is_some(),
            id: exec.id,
            argv: exec.argv,
            env: exec.env,
            cwd: exec.cwd,
            stdin: exec.stdin,
            timeout: exec.timeout,
            background: exec.background,
            ..Self::default()
        }
    }
}

/// A name in a folder, as [`Operation::List`] gives it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Entry {
    /// The name, with U+FFFD for bytes that are not UTF-8.
    pub name: String,
    /// What it names.
    pub kind: EntryKind,
    /// A file's size.
    pub bytes: u64,
    /// When its content or its attributes last changed, in nanoseconds since 1970.
    pub changed_ns: i64,
}

/// A file or folder, as the operation `stat` describes it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Stat {
    /// What a listing says of it.
    #[serde(flatten)]
    pub entry: Entry,
    /// Its permission bits.
    pub mode: u32,
    /// When its content last changed, in nanoseconds since 1970.
    pub modified_ns: i64,
    /// Where the path leads, if it names a link.
    pub target: Option<String>,
}

/// What an [`Entry`] names.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link.
    Link,
    /// A FIFO, a socket or a device.
    Other,
}

/// The result of an operation on a sandbox that is not open, with the reason if it is known.
pub fn not_open(sandbox: RunId, node: &str, reason: Option<&str>) -> RunResult {
    let reason = reason.map(|reason| Code::SandboxClosed.problem(reason));
    not_open_because(sandbox, node, reason.as_ref())
}

/// Like [`not_open`], for a caller that has the problem which ended the sandbox. Its hint is kept.
pub fn not_open_because(sandbox: RunId, node: &str, reason: Option<&Problem>) -> RunResult {
    let closed = format!("sandbox {sandbox} is not open");
    let problem = match reason {
        Some(reason) => Problem {
            hint: reason.hint.clone(),
            ..Code::SandboxClosed.problem(format!("{closed}: {reason}"))
        },
        None => Code::SandboxClosed
            .problem(closed)
            .hint("A sandbox ends when it is closed, when it is idle, and at its limits."),
    };
    RunResult::new(sandbox, "", node, 0, Status::Lost).because(problem)
}

/// Like [`not_open`], for a caller that has the result of the sandbox's run.
pub fn not_open_after(whole: &RunResult) -> RunResult {
    let reason = match (whole.status, &whole.problem, &whole.message) {
        (Status::Exited, ..) => Some(Code::SandboxClosed.problem("it was closed")),
        (_, Some(problem), _) => Some(problem.clone()),
        // An older node sends only a message.
        (_, None, message) => message
            .as_ref()
            .map(|text| Code::SandboxClosed.problem(text)),
    };
    not_open_because(whole.id, &whole.node, reason.as_ref())
}

/// The asking end of an operation's stream. The other end takes its closing for the caller's departure.
pub async fn ask(
    mut reader: Reader<impl AsyncRead + Unpin>,
    mut writer: impl AsyncWrite + Unpin,
    operation: Operation,
    mut input: mpsc::Receiver<RunInput>,
    events: mpsc::Sender<RunEvent>,
) -> Result<RunResult, FrameError> {
    let has_content = operation.has_content();
    frame::write(&mut writer, operation).await?;
    let send = async {
        // If the other end stops reading, its result says why.
        if has_content {
            drop(send_content(&mut writer, &mut input).await);
        }
        while let Some(message) = input.recv().await
            && frame::write(&mut writer, message).await.is_ok()
        {}
        std::future::pending::<Infallible>().await
    };
    let receive = async {
        loop {
            match reader.expect().await? {
                RunFrame::Event(event) => drop(events.send(event).await),
                RunFrame::Finished(result) => return Ok(*result),
                RunFrame::Started(_) | RunFrame::Declined(_) => {}
            }
        }
    };
    tokio::select! {
        result = receive => result,
        never = send => match never {},
    }
}

/// Passes a write's content on. The other end always learns whether that was all of it.
async fn send_content(
    writer: &mut (impl AsyncWrite + Unpin),
    input: &mut mpsc::Receiver<RunInput>,
) -> Result<(), FrameError> {
    // The first bytes may take long, and this says that they are coming.
    frame::write(writer, RunInput::Stdin(Bytes::new())).await?;
    while let Some(message) = input.recv().await {
        let is_last = match &message {
            RunInput::File(piece) => *piece == Piece::End,
            other => !matches!(other, RunInput::Stdin(_)),
        };
        frame::write(writer, message).await?;
        if is_last {
            return Ok(());
        }
    }
    let reason = "the content ended early".to_owned();
    frame::write(writer, RunInput::Cancel { reason }).await
}

/// Answers a stream whose first message could not be read, and gives the error back.
pub async fn refuse(mut writer: impl AsyncWrite + Unpin, error: FrameError) -> FrameError {
    drop(frame::write(&mut writer, unreadable(&error)).await);
    error
}

/// The answering end of a stream whose first message has been read. If the asking end closes the
/// stream or sends a bad frame, `work` is dropped and the result says so.
pub async fn answer<Work: Future<Output = RunResult>>(
    mut reader: Reader<impl AsyncRead + Unpin>,
    mut writer: impl AsyncWrite + Unpin,
    work: impl FnOnce(mpsc::Receiver<RunInput>, mpsc::Sender<RunEvent>) -> Work,
) -> Result<(), FrameError> {
    let (input, unread) = mpsc::channel(4);
    let (events, mut unsent) = mpsc::channel(4);
    // The rest of the frame that is being written, which must go out before any other.
    let mut unwritten = Bytes::new();
    let mut has_result = false;
    let receive = async {
        loop {
            match reader.expect().await {
                Ok(message) => drop(input.send(message).await),
                Err(error) => return error,
            }
        }
    };
    let send = async {
        let pass_events = async {
            while let Some(event) = unsent.recv().await {
                unwritten = frame::encode(RunFrame::Event(event))?;
                writer.write_all_buf(&mut unwritten).await?;
                writer.flush().await?;
            }
            Ok::<_, FrameError>(())
        };
        let work = async { Ok(work(unread, events).await) };
        let (result, ()) = tokio::try_join!(work, pass_events)?;
        unwritten = frame::encode(RunFrame::Finished(Box::new(result)))?;
        has_result = true;
        Ok(writer.write_all_buf(&mut unwritten).await?)
    };
    let error = tokio::select! {
        sent = send => return sent,
        error = receive => error,
    };
    drop(unsent);
    writer.write_all_buf(&mut unwritten).await?;
    if has_result {
        return Ok(());
    }
    Err(refuse(writer, error).await)
}

fn unreadable(error: &FrameError) -> RunFrame {
    let message = clipped(&format!("cannot read the request: {error}"));
    let result = RunResult::refused(RunId::generate(), "", "", 0, Status::Invalid, message);
    RunFrame::Finished(Box::new(result))
}
