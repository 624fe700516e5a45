//! Carries a run's frames between its caller and its node.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use stockade_protocol::{
    frame::{self, FrameError, Reader},
    link::{Call, RunFrame, ToNode},
    quic::Channel,
    run::{RunId, RunInput, RunResult, Status},
};
use tokio::{io::AsyncRead, sync::mpsc, time::Instant};

use super::{
    admission::Ticket,
    record::{Record, Records},
    service::Runs,
    stream::{Answer, RunStream},
};
use crate::{
    error::{Error, Result},
    fleet::{Kind, Link, Links, Slot},
    store::persist,
    wire::Run,
};

/// A caller who reads nothing for this long has left.
const STALL_LIMIT: Duration = Duration::from_secs(600);
/// How often a follower asks the store about a run whose node is away.
const STORE_POLL: Duration = Duration::from_millis(250);

/// A run that was sent to a node.
pub(super) struct Attachment {
    /// `None` if the node did not answer.
    pub(super) channel: Option<Channel>,
    pub(super) outlives_caller: bool,
    pub(super) kind: Kind,
    pub(super) sent: Instant,
    pub(super) record: Record,
    pub(super) slot: Slot,
    pub(super) ticket: Ticket,
}

impl Attachment {
    /// Passes the run's frames to its caller for as long as there is one, and stores the result.
    pub(super) async fn relay(mut self, runs: &Runs, answer: Answer) {
        let id = self.record.run.id;
        let (caller, stream) = RunStream::new(id);
        drop(answer.send(Ok(stream)));
        let mut caller = Some(caller);
        let reported = self.pass_events(&runs.fleet.links, &mut caller).await;
        // A replica that stops leaves its runs going, and the next to hear their node takes over.
        let goes_on = reported.is_none() && runs.fleet.links.is_stopping();
        let result = reported.unwrap_or_else(|| self.record.lost());
        self.judge_start(&result);
        if !goes_on {
            self.store(&runs.records, &result).await;
        }
        // The caller may start its next run the moment that it has this result.
        drop((self.slot, self.ticket, self.channel));
        if let Some(caller) = caller {
            caller
                .send_timeout(RunFrame::Finished(Box::new(result)), STALL_LIMIT)
                .await
                .ok();
        }
    }

    /// Tells placement whether the node could start the run. A refusal shows neither.
    fn judge_start(&self, result: &RunResult) {
        let link = &self.slot.link;
        if result.enforcement.is_some() {
            link.failed_starts.started(&self.kind, self.sent);
        } else if result.status == Status::Error
            && link.failed_starts.failed(&self.kind, Instant::now())
        {
            tracing::warn!(
                node = link.node.name,
                run = %result.id,
                "a node failed to start a run; others like it go elsewhere for a while"
            );
        }
    }

    async fn store(&mut self, records: &Records, result: &RunResult) {
        let id = result.id;
        match (
            records.finish(&self.record.run.node, result).await,
            &mut self.channel,
        ) {
            (Ok(()), Some(channel)) => drop(channel.send(ToNode::Recorded(id)).await),
            (Ok(()), None) => {}
            // The node sends it again, on its link, until it is stored.
            (Err(error), _) => tracing::error!(%id, %error, "a result was not stored"),
        }
    }

    async fn pass_events(
        &mut self,
        links: &Links,
        caller: &mut Option<mpsc::Sender<RunFrame>>,
    ) -> Option<RunResult> {
        let (id, reader) = (self.record.run.id, &mut self.channel.as_mut()?.reader);
        let (mut event, mut has_started) = (Some(RunFrame::Started(id)), false);
        loop {
            if let Some(sender) = caller {
                let present = match event.take() {
                    Some(event) => sender.send_timeout(event, STALL_LIMIT).await.is_ok(),
                    None => false,
                };
                if !present {
                    *caller = None;
                    // A replica that stops drops its callers, who have not left.
                    if !self.outlives_caller && !links.is_stopping() {
                        let link = Arc::clone(&self.slot.link);
                        tokio::spawn(async move {
                            send_cancel(&link, id, "the caller went away".into()).await
                        });
                    }
                }
            }
            event = tokio::select! {
                frame = reader.expect() => match frame.ok()? {
                    RunFrame::Finished(result) if result.id == id => return Some(*result),
                    event @ RunFrame::Event(_) => Some(event),
                    _ => return None,
                },
                Some(()) = OptionFuture::from(caller.as_ref().map(mpsc::Sender::closed)) => None,
            };
            if event.is_some() && !std::mem::replace(&mut has_started, true) {
                self.slot.link.failed_starts.started(&self.kind, self.sent);
            }
        }
    }
}

impl Runs {
    /// The output that the run's node has kept, all that follows, and the result.
    pub(crate) async fn follow(self: Arc<Self>, id: RunId) -> Result<RunStream> {
        let run = self.records.find(id).await?;
        let share = run.map(|run| self.streams.take(&run)).transpose()?;
        let (follower, stream) = RunStream::new(id);
        tokio::spawn(async move {
            let _share = share;
            tokio::select! {
                result = self.pass_kept_events(id, &follower) => if let Some(result) = result {
                    follower.send(RunFrame::Finished(Box::new(result))).await.ok();
                },
                () = follower.closed() => {}
            }
        });
        Ok(stream)
    }

    async fn pass_kept_events(
        &self,
        id: RunId,
        follower: &mpsc::Sender<RunFrame>,
    ) -> Option<RunResult> {
        let mut passed_any = false;
        loop {
            let run = persist("reading a run's record", || self.records.find(id)).await?;
            if !passed_any
                && let Some(link) = self.fleet.links.get(&run.node)
                && let Ok(mut channel) = Channel::open(&link.connection, Call::Follow(id)).await
            {
                loop {
                    match channel.reader.expect().await {
                        Ok(RunFrame::Finished(result)) => return Some(*result),
                        Ok(event @ RunFrame::Event(_)) => {
                            follower.send_timeout(event, STALL_LIMIT).await.ok()?
                        }
                        _ => break,
                    }
                    passed_any = true;
                }
            }
            if let Some(result) = run.result {
                let truncated = result.enforcement.is_some();
                return Some(RunResult {
                    truncated,
                    ..result
                });
            }
            tokio::time::sleep(STORE_POLL).await;
        }
    }

    /// Passes input on as fast as the task takes it. What comes after the run's end is dropped.
    pub(crate) async fn forward_input(
        &self,
        run: &Run,
        input: impl AsyncRead + Unpin,
    ) -> Result<()> {
        let _share = self.streams.take(run)?;
        match self.link_of(run)? {
            Some(link) => send_input(&link, run.id, Reader::new(input)).await,
            None => Ok(()),
        }
    }
}

async fn send_cancel(link: &Link, id: RunId, reason: String) -> Result<()> {
    let frame = frame::encode(RunInput::Cancel { reason })?;
    send_input(link, id, Reader::new(&frame[..])).await
}

async fn send_input(
    link: &Link,
    id: RunId,
    mut input: Reader<impl AsyncRead + Unpin>,
) -> Result<()> {
    let Channel {
        mut writer,
        mut reader,
    } = Channel::open(&link.connection, Call::Input(id)).await?;
    let malformed =
        |error: FrameError| Error::invalid(format_args!("the input is not valid: {error}"));
    let forward = async move {
        while let Some(message) = input.next::<RunInput>().await.map_err(malformed)? {
            if frame::write(&mut writer, message).await.is_err() {
                break;
            }
        }
        Ok::<_, Error>(())
    };
    // The node's end of the stream is its word that it has passed everything on.
    tokio::select! {
        Err(error) = forward => Err(error),
        end = reader.next::<RunFrame>() => Ok(end.map(drop)?),
    }
}
