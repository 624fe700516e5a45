//! Waits for the result of a run or an operation, and takes its events on the way.

use stockade_client::Backend;
use stockade_protocol::open::Operation;
use stockade_protocol::run::{RunEvent, RunId, RunResult};
use tokio::sync::mpsc;

use super::arguments::Outcome;

/// Does one thing that has no content, and gives each of its events to `take`.
pub(super) async fn operate(
    backend: &Backend,
    sandbox: RunId,
    operation: Operation,
    take: impl FnMut(RunEvent),
) -> RunResult {
    let input = mpsc::channel(1).1;
    follow(
        |events| backend.operate(sandbox, operation, input, events),
        take,
    )
    .await
}

/// The result of `work`, each of whose events has gone to `take`.
pub(super) async fn follow<Work: Future<Output = RunResult>>(
    work: impl FnOnce(mpsc::Sender<RunEvent>) -> Work,
    mut take: impl FnMut(RunEvent),
) -> RunResult {
    let (events, mut received) = mpsc::channel(4);
    let receive = async {
        while let Some(event) = received.recv().await {
            take(event);
        }
    };
    tokio::join!(work(events), receive).0
}

pub(super) fn succeeded(result: RunResult) -> Outcome<RunResult> {
    match result.exit_code {
        Some(0) => Ok(result),
        _ => Err(result.into()),
    }
}
