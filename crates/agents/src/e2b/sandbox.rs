//! Operations in one open sandbox, with one caller's rights.

use std::io;
use std::path::{Path, PathBuf};

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use serde::de::DeserializeOwned;
use stockade_client::{Backend, not_started};
use stockade_protocol::Code;
use stockade_protocol::open::{Operation, SandboxStatus, Start};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult, Status};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::refusal::{Outcome, Refusal, succeeded};

/// What an operation may give as its answer. A listing of long names is the largest.
const ANSWER_BYTES: usize = 32 << 20;
/// What E2B's templates call their ordinary user.
const ORDINARY_USER: &str = "user";

#[derive(Clone)]
pub(super) struct Sandbox {
    pub(super) backend: Backend,
    pub(super) run: RunId,
    /// Where relative paths start. It is empty if only the sandbox's image says.
    pub(super) folder: String,
}

/// An operation under way. Dropping it is the caller's departure.
pub(super) struct Running {
    events: mpsc::Receiver<RunEvent>,
    task: AbortOnDropHandle<RunResult>,
}

/// Takes the parts of a response's body. An error breaks the connection off.
pub(super) type Sink = mpsc::Sender<io::Result<Bytes>>;

impl Sandbox {
    pub(super) fn begin(&self, operation: Operation) -> Running {
        self.begin_with(operation, mpsc::channel(1).1)
    }

    pub(super) fn begin_with(
        &self,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
    ) -> Running {
        let (backend, run, (sender, events)) = (self.backend.clone(), self.run, mpsc::channel(4));
        let work = async move { backend.operate(run, operation, input, sender).await };
        let task = AbortOnDropHandle::new(tokio::spawn(work));
        Running { events, task }
    }

    pub(super) async fn require(&self, operation: Operation) -> Outcome<RunResult> {
        succeeded(self.begin(operation).result().await)
    }

    /// The JSON that an operation gives as its output.
    pub(super) async fn ask<T: DeserializeOwned>(&self, operation: Operation) -> Outcome<T> {
        let json = self.output(operation).await?;
        serde_json::from_slice(&json).map_err(|error| Code::Internal.problem(error).into())
    }

    async fn output(&self, operation: Operation) -> Outcome<Vec<u8>> {
        let (mut running, mut output) = (self.begin(operation), Vec::new());
        while let Some(bytes) = running.output().await {
            if output.len() + bytes.len() > ANSWER_BYTES {
                return Err(Refusal::too_large("the sandbox's answer is too large"));
            }
            output.extend_from_slice(&bytes);
        }
        succeeded(running.result().await).map(|_| output)
    }

    /// Fails unless the sandbox can still run commands.
    pub(super) async fn status(&self) -> Outcome<SandboxStatus> {
        let status: SandboxStatus = self.ask(Operation::Status).await?;
        match &status.ended {
            Some(reason) => Err(Refusal::gone(reason)),
            None => Ok(status),
        }
    }

    /// Says whether it was still open.
    pub(super) async fn close(&self) -> Outcome<bool> {
        let result = self.begin(Operation::Close).result().await;
        // The result of a sandbox's whole run names its guards, however it ended.
        if result.enforcement.is_some() {
            return Ok(true);
        }
        match succeeded(result) {
            Err(refusal) if refusal.is_gone() => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// The user to change to, unless `wanted` means the sandbox's own.
    pub(super) async fn other_user(&self, wanted: Option<String>) -> Outcome<Option<String>> {
        let Some(wanted) = wanted.filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let own = self.status().await?.user;
        match (own.as_str(), wanted.as_str()) {
            ("task", "task" | ORDINARY_USER) | ("root", "root") => Ok(None),
            ("root", _) => Ok(Some(wanted)),
            _ => Err(Refusal::forbidden(format_args!(
                "this sandbox has only its ordinary user, and not {wanted:?}"
            ))
            .hint(
                "Use a template whose task has `user = \"root\"`, which needs a `beRoot` permit.",
            )),
        }
    }

    /// The path that a caller means. A `~` at its start is the home of `user`.
    pub(super) async fn path(&self, given: &str, user: Option<&str>) -> Outcome<String> {
        let beneath = given.strip_prefix('~');
        let Some(rest) = beneath.filter(|rest| rest.is_empty() || rest.starts_with('/')) else {
            return Ok(self.joined(given));
        };
        // Only a process inside knows the home, which depends on the image and on the user.
        let print_home = Start {
            argv: ["/bin/sh", "-c", r#"printf %.4096s "$HOME""#]
                .map(Into::into)
                .into(),
            user: user.map(Into::into),
            ..Start::default()
        };
        let home = self.output(Operation::Start(print_home)).await?;
        Ok(self.joined(&format!("{}{rest}", String::from_utf8_lossy(&home))))
    }

    pub(super) fn joined(&self, path: &str) -> String {
        let whole = Path::new(&self.folder).join(if path.is_empty() { "." } else { path });
        PathBuf::from_iter(whole.components()).display().to_string()
    }
}

impl Running {
    pub(super) async fn next(&mut self) -> Option<RunEvent> {
        self.events.recv().await
    }

    pub(super) async fn output(&mut self) -> Option<Bytes> {
        loop {
            if let RunEvent::Stdout(bytes) = self.next().await? {
                return Some(bytes);
            }
        }
    }

    /// Skips the events that are left.
    pub(super) async fn result(mut self) -> RunResult {
        while self.next().await.is_some() {}
        let failed = |error| not_started(Status::Error, Code::Internal.problem(error));
        self.task.await.unwrap_or_else(failed)
    }
}

/// A body that `work` fills. `work` is dropped when the caller leaves.
pub(super) fn streamed<Work>(work: impl FnOnce(Sink) -> Work) -> Body
where
    Work: Future<Output = ()> + Send + 'static,
{
    let (sink, mut parts) = mpsc::channel(2);
    let task = AbortOnDropHandle::new(tokio::spawn(work(sink)));
    Body::from_stream(stream::poll_fn(move |context| {
        let _kept = &task;
        parts.poll_recv(context)
    }))
}
