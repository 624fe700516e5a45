//! Passes an administrator's orders about suspect runs to their nodes, which alone know their state.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use stockade_protocol::{
    Code, Problem,
    frame::FrameError,
    link::{Call, Feature},
    quic::Channel,
    run::{RunId, Status},
    suspect::{FrozenSurvey, Kept, KeptSurvey, Measure, Order, Reply},
};

use super::service::Runs;
use crate::{
    audit::Action,
    error::{Error, Result},
    fleet::Link,
    wire::Run,
};

const REPLY_TIME: Duration = Duration::from_secs(20);
/// Longer than a node lets the reading of a run's files take.
const KEEP_TIME: Duration = Duration::from_secs(900);

impl Runs {
    /// Has a run's node take a measure. All but a look go in the audit log, as done by `actor`.
    pub(crate) async fn take_measure(
        &self,
        run: &Run,
        measure: Measure,
        actor: &str,
    ) -> Result<Reply> {
        let is_over = (run.result.as_ref()).is_some_and(|result| result.status != Status::Lost);
        if is_over {
            return Err(Error::conflict(format_args!("run {} is over", run.id)));
        }
        let action = match measure {
            Measure::Look => None,
            Measure::Freeze(_) => Some(Action::RunFrozen),
            Measure::Thaw => Some(Action::RunThawed),
            Measure::Keep(_) => Some(Action::FilesKept),
        };
        let link = self.able_link(&run.node)?;
        let answer = exchange(&link, Order::Run(run.id, measure)).await;
        let detail = match &answer {
            Ok((Reply::Failed(_), _)) => None,
            Ok((Reply::Kept(kept), _)) => kept.first().map(describe),
            Ok(_) => Some(run.id.to_string()),
            // The order may have reached the node.
            Err(_) => Some(format!("{}: not confirmed by {}", run.id, run.node)),
        };
        if let Some((action, detail)) = action.zip(detail) {
            let place = Some((run.id, run.task.as_str()));
            self.audit
                .record_in_run(place, action, actor, &detail)
                .await;
        }
        unless_failed(answer?.0, &format!("run {}", run.id))
    }

    /// Sends an order about one archive to the node that has it. A fetch or a removal is audited.
    pub(crate) async fn order_archive(
        &self,
        id: RunId,
        order: fn(RunId) -> Order,
        actor: &str,
    ) -> Result<(Kept, Reply, Channel)> {
        let (kept, order) = (self.find_archive(id).await?, order(id));
        let action = match order {
            Order::Fetch(_) => Some(Action::KeptFilesFetched),
            Order::Remove(_) => Some(Action::KeptFilesRemoved),
            _ => None,
        };
        let link = self.able_link(&kept.node)?;
        let answer = exchange(&link, order).await;
        if let Some(action) = action.filter(|_| !matches!(answer, Ok((Reply::Failed(_), _)))) {
            let doubt = if answer.is_ok() {
                ""
            } else {
                ": not confirmed"
            };
            let (place, detail) = (
                Some((kept.run, kept.task.as_str())),
                describe(&kept) + doubt,
            );
            self.audit
                .record_in_run(place, action, actor, &detail)
                .await;
        }
        let (reply, channel) = answer?;
        Ok((
            kept,
            unless_failed(reply, &format!("archive {id}"))?,
            channel,
        ))
    }

    pub(crate) async fn frozen(&self) -> Result<FrozenSurvey> {
        let (replies, unanswered) = self.ask_all(Order::Frozen).await?;
        let mut runs = Vec::new();
        for (_, reply) in replies {
            if let Reply::Runs(more) = reply {
                runs.extend(more);
            }
        }
        runs.sort_by_key(|live| live.run);
        Ok(FrozenSurvey { runs, unanswered })
    }

    pub(crate) async fn archives(&self) -> Result<KeptSurvey> {
        let (replies, unanswered) = self.ask_all(Order::Kept).await?;
        let mut kept = Vec::new();
        for (node, reply) in replies {
            if let Reply::Kept(more) = reply {
                // No node speaks for another.
                kept.extend(more.into_iter().filter(|kept| kept.node == node));
            }
        }
        kept.sort_by_key(|kept| kept.id);
        Ok(KeptSurvey { kept, unanswered })
    }

    async fn find_archive(&self, id: RunId) -> Result<Kept> {
        let KeptSurvey { kept, unanswered } = self.archives().await?;
        let mut found = kept.into_iter().filter(|kept| kept.id == id);
        match (found.next(), found.next(), unanswered.into_values().next()) {
            (Some(kept), None, _) => Ok(kept),
            (Some(one), Some(other), _) => Err(Error::conflict(format_args!(
                "both {} and {} claim the archive {id}",
                one.node, other.node
            ))
            .hint("the audit log says which node made it; revoke the other")),
            (None, _, Some(why)) => Err(Error::unavailable(format_args!(
                "cannot tell whether there is an archive {id}: {why}"
            ))),
            (None, _, None) => Err(Error::not_found(format_args!("there is no archive {id}"))
                .hint("see `stockade kept list`")),
        }
    }

    /// Each node's reply, and why the others gave none. A node that is too old has nothing to tell.
    async fn ask_all(
        &self,
        order: Order,
    ) -> Result<(Vec<(String, Reply)>, BTreeMap<String, String>)> {
        let nodes = self.fleet.members().await?;
        let answers = join_all(
            nodes
                .iter()
                .map(|node| self.ask_if_able(&node.name, &order)),
        )
        .await;
        let (mut replies, mut unanswered) = (Vec::new(), BTreeMap::new());
        for (node, answer) in nodes.into_iter().zip(answers) {
            match answer {
                Ok(reply) => replies.extend(reply.map(|reply| (node.name, reply))),
                Err(error) => drop(unanswered.insert(node.name, error.message)),
            }
        }
        Ok((replies, unanswered))
    }

    async fn ask_if_able(&self, node: &str, order: &Order) -> Result<Option<Reply>> {
        let facts = self.fleet.facts(node).await?;
        if !facts.is_some_and(|facts| facts.has(Feature::Freeze)) {
            return Ok(None);
        }
        let link = self.able_link(node)?;
        let (reply, _) = exchange(&link, order.clone()).await?;
        unless_failed(reply, node).map(Some)
    }

    fn able_link(&self, node: &str) -> Result<std::sync::Arc<Link>> {
        match self.fleet.links.get(node) {
            None => Err(Error::unavailable(format_args!("{node} is not connected"))),
            Some(link) if link.facts.has(Feature::Freeze) => Ok(link),
            Some(_) => {
                let message = format!("{node} is too old for this: it lacks `freeze`");
                Err(Error::invalid(message).hint("upgrade the node"))
            }
        }
    }
}

async fn exchange(link: &Link, order: Order) -> Result<(Reply, Channel)> {
    let patience = match order {
        Order::Run(_, Measure::Keep(_)) => KEEP_TIME,
        _ => REPLY_TIME,
    };
    let exchange = async {
        let mut channel = Channel::open(&link.connection, Call::Suspect(order)).await?;
        Ok::<_, FrameError>((channel.reader.expect().await?, channel))
    };
    let answer = tokio::time::timeout(patience, exchange).await;
    answer.ok().and_then(|answer| answer.ok()).ok_or_else(|| {
        let node = &link.node.name;
        Error::unavailable(format_args!("{node} did not answer, and may yet do it"))
    })
}

fn unless_failed(reply: Reply, subject: &str) -> Result<Reply> {
    let Reply::Failed(Problem {
        code,
        message,
        hint,
    }) = reply
    else {
        return Ok(reply);
    };
    let message = format!("{subject}: {message}");
    let mut error = match code {
        Code::Conflict => Error::conflict(message),
        Code::NotFound => Error::not_found(message),
        Code::Busy => Error::busy(message),
        _ => Error::unavailable(message),
    };
    error.hint = hint;
    Err(error)
}

fn describe(kept: &Kept) -> String {
    let Kept {
        id,
        node,
        bytes,
        sha256,
        ..
    } = kept;
    format!("{id} on {node}, {bytes} bytes, SHA-256 {sha256}")
}
