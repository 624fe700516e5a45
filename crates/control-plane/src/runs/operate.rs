//! Passes operations to open sandboxes, and says which tasks a caller may run.

use stockade_protocol::{
    Code,
    link::{Call, Feature, RunFrame},
    offer::Offer,
    open::{self, Operation},
    quic::Channel,
    run::{RunInput, RunRequest, RunResult, Status},
};
use tokio::sync::mpsc;

use super::{
    requester::requester,
    service::Runs,
    stream::{FRAMES_AHEAD, RunStream},
};
use crate::{
    audit::keep_source,
    error::{Error, Result},
    wire::{Principal, Run},
};

impl Runs {
    /// Starts an operation in a run's sandbox. Dropping the stream gives it up.
    pub(crate) async fn operate(
        &self,
        run: Run,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
    ) -> Result<RunStream> {
        // Once a run has a result, even `lost`, a caller needs to hear that it should open another.
        let link = self
            .link_of(&run)
            .or_else(|away| run.result.as_ref().map(|_| None).ok_or(away))?;
        // The node of a run that was lost may be back, with the sandbox still open.
        let ended = run
            .result
            .clone()
            .filter(|result| result.status != Status::Lost);
        let (Some(link), None) = (link, &ended) else {
            return Ok(RunStream::of(match ended {
                Some(result) if matches!(operation, Operation::Close) => result,
                Some(result) => open::not_open_after(&result),
                None => open::not_open(run.id, &run.node, None),
            }));
        };
        // A snapshot has a refusal of its own.
        let needed = operation
            .feature()
            .filter(|needed| *needed != Feature::Snapshots);
        if let Some(lacking) = needed.filter(|needed| !link.facts.has(*needed)) {
            let message = format!(
                "{} is too old for this: it lacks `{}`",
                run.node,
                lacking.as_str()
            );
            return Err(Error::invalid(message).hint("upgrade the node"));
        }
        let share = self.streams.take(&run)?;
        if let Operation::Snapshot(wish) = operation {
            let (snapshots, (caller, stream)) = (self.snapshots.clone(), RunStream::new(run.id));
            tokio::spawn(keep_source(async move {
                let _share = share;
                let result = snapshots.save(&run, &link, wish, caller.closed()).await;
                caller.send(RunFrame::Finished(Box::new(result))).await.ok();
            }));
            return Ok(stream);
        }
        let Channel { writer, reader } =
            Channel::open(&link.connection, Call::Operate(run.id)).await?;
        let (caller, stream) = RunStream::new(run.id);
        tokio::spawn(async move {
            let _share = share;
            let (events, mut unsent) = mpsc::channel(FRAMES_AHEAD);
            let pass_events = async {
                while let Some(event) = unsent.recv().await {
                    caller.send(RunFrame::Event(event)).await.ok();
                }
            };
            let ask = async {
                tokio::join!(
                    open::ask(reader, writer, operation, input, events),
                    pass_events
                )
                .0
            };
            let outcome = tokio::select! {
                outcome = ask => outcome,
                () = caller.closed() => return,
            };
            let result = outcome.unwrap_or_else(|error| {
                let message = format!(
                    "contact with {} failed, and the operation may have been done: {error}",
                    run.node
                );
                RunResult::new(run.id, run.task, run.node, 0, Status::Error)
                    .because(Code::Lost.problem(message))
            });
            caller.send(RunFrame::Finished(Box::new(result))).await.ok();
        });
        Ok(stream)
    }

    /// The tasks that the live revision lets a caller run on some node, and that are not blocked.
    pub(crate) async fn offers(&self, principal: Principal) -> Result<Vec<Offer>> {
        let requester = requester(principal, &RunRequest::default())?;
        let (snapshot, nodes) = (self.state.refresh().await?, self.fleet.members().await?);
        let list = move || {
            let mut offers = snapshot.stable.offers(&requester.caller(), &nodes);
            offers.retain(|offer| snapshot.state.stops(&requester, &offer.name).is_none());
            offers
        };
        Ok(tokio::task::spawn_blocking(list).await?)
    }
}
