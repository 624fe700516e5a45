//! Hears the questions of a node's runs, and tells it each ruling, whichever replica took the answer.

use std::{collections::BTreeSet, convert::Infallible, future::pending, time::Duration};

use stockade_policy::TimeSpan;
use stockade_protocol::{
    approval::{Ask, News, Ruled, Ruling},
    link::{Call, Feature},
    quic::Channel,
    run::RunId,
};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{approvals::Approvals, error::Result, fleet::Link, runs::Records, wire::ApprovalState};

/// How often the store is asked about each question that waits.
const POLL: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_secs(1);

/// Listens for as long as the node is connected. After a failure the node repeats what still waits.
pub(super) async fn attend(approvals: &Approvals, records: &Records, link: &Link) -> Infallible {
    while link.facts.has(Feature::Approvals) {
        let Err(error) = converse(approvals, records, link).await;
        if link.connection.close_reason().is_none() {
            tracing::warn!(node = link.node.name, %error, "a node's questions were not heard");
        }
        sleep(PAUSE).await;
    }
    pending().await
}

async fn converse(approvals: &Approvals, records: &Records, link: &Link) -> Result<Infallible> {
    let mut channel = Channel::open(&link.connection, Call::Approvals).await?;
    let (mut waiting, mut rounds) = (BTreeSet::<RunId>::new(), interval(POLL));
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let news = tokio::select! {
            news = channel.reader.expect::<News>() => Some(news?),
            _ = rounds.tick(), if !waiting.is_empty() => None,
        };
        match news {
            Some(News::Asked(ask, left)) => {
                let id = ask.id;
                match submit(approvals, records, link, *ask, left).await? {
                    Some(refusal) => channel.send(Ruled(id, refusal)).await?,
                    None => drop(waiting.insert(id)),
                }
            }
            // A node can end only the questions that it has asked.
            Some(News::Expired(id)) if waiting.remove(&id) => {
                approvals.close(id, ApprovalState::Expired).await?;
            }
            Some(News::Over(id)) if waiting.remove(&id) => {
                approvals.close(id, ApprovalState::Withdrawn).await?;
            }
            Some(News::Expired(_) | News::Over(_)) => {}
            None => {
                for id in waiting.clone() {
                    if let Some(ruling) = approvals.ruling(id).await? {
                        waiting.remove(&id);
                        channel.send(Ruled(id, ruling)).await?;
                    }
                }
            }
        }
    }
}

/// A node asks only for its own runs, and the run's record says who the caller is.
async fn submit(
    approvals: &Approvals,
    records: &Records,
    link: &Link,
    ask: Ask,
    left: TimeSpan,
) -> Result<Option<Ruling>> {
    let run = records.find(ask.run).await?;
    match run.filter(|run| run.node == link.node.name) {
        Some(run) => approvals.submit(run, ask, left).await,
        None => Ok(Some(Ruling::Unasked(
            "the server does not know the run".into(),
        ))),
    }
}
