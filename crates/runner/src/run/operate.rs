//! Operations in a sandbox that is open.

use stockade_protocol::frame::{FrameError, Reader};
use stockade_protocol::open::{self, Operation};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use super::runner::Runner;

impl Runner {
    /// Does one thing in the open sandbox of a run, or returns `None` if there is no such sandbox.
    /// Whoever calls this has checked that the sandbox is the asker's own.
    ///
    /// Closing `events` gives the operation up.
    pub async fn operate(
        &self,
        sandbox: RunId,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        if let Operation::Snapshot(wish) = operation {
            return Box::pin(self.save_locally(sandbox, wish, events)).await;
        }
        self.open_sandboxes
            .operate(sandbox, operation, None, input, events)
            .await
    }

    /// The same, for an operation that comes on a stream. `node` is this host's name.
    pub async fn answer(
        &self,
        sandbox: RunId,
        node: &str,
        mut reader: Reader<impl AsyncRead + Unpin>,
        writer: impl AsyncWrite + Unpin,
    ) -> Result<(), FrameError> {
        let operation = match reader.expect().await {
            Ok(operation) => operation,
            Err(error) => return Err(open::refuse(writer, error).await),
        };
        open::answer(reader, writer, |input, events| async move {
            let sandboxes = &self.open_sandboxes;
            let result = sandboxes
                .operate(sandbox, operation, None, input, events)
                .await;
            result.unwrap_or_else(|| sandboxes.not_open(sandbox, node))
        })
        .await
    }
}
