//! An administrator's orders about suspect runs, and about the files that were kept of them.

use std::fs::File;
use std::io::{self, ErrorKind};

use futures_util::future::join_all;
use stockade_protocol::{
    Code, Problem,
    frame::FrameError,
    quic::Channel,
    run::RunId,
    suspect::{Measure, Order, Reply},
};
use stockade_runner::Custody;
use tokio::task::block_in_place;

use super::{agent::Agent, quarantine::send_content};

pub(super) async fn answer(
    agent: &Agent,
    order: Order,
    mut channel: Channel,
) -> Result<(), FrameError> {
    let (store, mut content) = (&agent.kept, None::<(File, u64)>);
    let reply = match order {
        Order::Run(id, measure) => take(agent, id, measure).await,
        Order::Frozen => {
            let frozen = agent.runs.frozen();
            let looks = join_all(frozen.iter().map(Custody::look)).await;
            Ok(Reply::Runs(looks.into_iter().flatten().collect()))
        }
        Order::Kept => on_disk(|| store.list().map(Reply::Kept)),
        Order::Entries(id) => on_disk(|| Ok(Reply::Entries(store.listing(id)?.into()))),
        Order::Remove(id) => on_disk(|| Ok(Reply::Kept(vec![store.remove(id)?]))),
        Order::Fetch(id) => on_disk(|| {
            let (kept, file) = store.open(id)?;
            content = Some((file, kept.bytes));
            Ok(Reply::Kept(vec![kept]))
        }),
    };
    channel.send(reply.unwrap_or_else(Reply::Failed)).await?;
    match content {
        Some((file, bytes)) => send_content(channel, file, bytes, Reply::More).await,
        None => Ok(()),
    }
}

async fn take(agent: &Agent, id: RunId, measure: Measure) -> Result<Reply, Problem> {
    let run = agent.runs.find(id).ok_or_else(Custody::not_under_way)?;
    let kept = match measure {
        Measure::Look => None,
        measure => run.custody.take(measure).await?,
    };
    Ok(match kept {
        Some(kept) => Reply::Kept(vec![kept]),
        None => Reply::Runs(vec![run.custody.look().await?]),
    })
}

fn on_disk(work: impl FnOnce() -> io::Result<Reply>) -> Result<Reply, Problem> {
    block_in_place(work).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Code::NotFound.problem("the node has no such archive"),
        _ => Code::Unavailable.problem(format_args!("the node cannot use its kept files: {error}")),
    })
}
