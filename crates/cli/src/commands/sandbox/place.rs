//! An open sandbox, on the fleet that the environment names or else on this host.

use miette::IntoDiagnostic;
use stockade_client::{Backend, Client};
use stockade_protocol::open::{Operation, SandboxStatus};
use stockade_protocol::run::{RunEvent, RunId, RunInput, RunResult};
use tokio::sync::mpsc;

use crate::commands::run;
use crate::host::holder;

pub(super) struct Sandbox {
    id: RunId,
    fleet: Option<Backend>,
}

impl Sandbox {
    pub(super) fn find(id: RunId) -> miette::Result<Self> {
        let fleet = Client::from_env()?.map(|client| Backend::fleet(client, Vec::new()));
        Ok(Self { id, fleet })
    }

    pub(super) async fn operate(
        &self,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        match &self.fleet {
            Some(fleet) => fleet.operate(self.id, operation, input, events).await,
            None => holder::operate(self.id, operation, input, events).await,
        }
    }

    /// An operation that takes no input.
    pub(super) async fn follow(
        &self,
        operation: Operation,
        events: mpsc::Sender<RunEvent>,
    ) -> RunResult {
        self.operate(operation, mpsc::channel(1).1, events).await
    }

    /// An operation that gives no output either.
    pub(super) async fn ask(&self, operation: Operation) -> RunResult {
        let (events, _open) = mpsc::channel(1);
        self.follow(operation, events).await
    }

    /// The answer to `status` or `extend`, or the result that says why there is none.
    pub(super) async fn status(
        &self,
        operation: Operation,
    ) -> miette::Result<Result<SandboxStatus, run::Ended>> {
        let ended = run::show_events(true, async |events| {
            Ok(self.follow(operation, events).await)
        })
        .await?;
        match ended.result.exit_code {
            Some(0) => serde_json::from_slice(&ended.stdout)
                .into_diagnostic()
                .map(Ok),
            _ => Ok(Err(ended)),
        }
    }
}
