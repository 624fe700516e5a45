//! Starts a run: admits it, finds a node, stores its record and sends it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use stockade_policy::{ImageRef, Node};
use stockade_protocol::{
    Code, Problem,
    link::{Assignment, Call, Requester, RunFrame},
    quic::Channel,
    run::{RunId, RunRequest, RunResult, Status},
};
use stockade_telemetry::Span;
use tokio::sync::oneshot;

use super::{
    admission::Ticket,
    fairness::QueuePlace,
    placement::Placement,
    record::{Idempotency, Record},
    relay::Attachment,
    requester::requester,
    service::Runs,
    stream::{Answer, RunStream},
};
use crate::{
    audit::keep_source,
    error::{Context, Error, Result},
    fleet::{Kind, Link},
    names::check_name,
    wire::{Principal, Run, RunMode},
};

/// Lets the status arrive that explains why a node declined.
const PAUSE_AFTER_DECLINE: Duration = Duration::from_millis(25);

impl Runs {
    /// Starts a run, or with an idempotency key that was used before, follows that one.
    ///
    /// Dropping the stream cancels the run, unless it is in the background, stays open or has such a key.
    pub(crate) async fn start(
        self: Arc<Self>,
        principal: Principal,
        request: RunRequest,
        mode: RunMode,
        idempotency_key: Option<&str>,
        span: Span,
    ) -> Result<RunStream> {
        check_name("a task's name", request.task_name())?;
        let is_upload = request.image.as_ref().and_then(ImageRef::file).is_some();
        if is_upload && mode != RunMode::Stream {
            return Err(Error::invalid(
                "a layout or an archive has to be uploaded, since no node opens a path",
            )
            .hint(
                "run it in the foreground, which is `mode=stream`, or push the image to a registry",
            ));
        }
        let requester = requester(principal, &request)?;
        let idempotency = idempotency_key
            .map(|key| Idempotency::new(&requester, key, &request))
            .transpose()?;
        let is_open = request.open.is_some();
        let mut assignment = Assignment {
            id: RunId::generate(),
            request,
            requester,
            revision: 0,
            secrets: Default::default(),
            secret_versions: Default::default(),
            traceparent: span.traceparent(),
            streams_input: mode == RunMode::Stream,
            keep_output: mode == RunMode::Background || idempotency.is_some() || is_open,
            origin: None,
        };
        span.set("stockade.run.id", assignment.id.to_string());
        // A task of its own, so that a caller who leaves never interrupts the bookkeeping.
        let (mut answer, answered) = oneshot::channel();
        tokio::spawn(keep_source(async move {
            let placing = span.child("place");
            let launched = self.launch(&mut assignment, idempotency, &mut answer).await;
            launched
                .as_ref()
                .err()
                .inspect(|error| span.fail(error.status.to_string()));
            placing.end();
            match launched {
                Ok(Launch::Attached(attachment)) => attachment.relay(&self, answer).await,
                Ok(Launch::Refused(result)) => drop(answer.send(Ok(RunStream::of(*result)))),
                Ok(Launch::Repeated(id)) => drop(answer.send(self.follow(id).await)),
                Err(error) => {
                    self.record_turned_away(&assignment, &error).await;
                    drop(answer.send(Err(error)));
                }
            }
        }));
        answered.await.context("the server is stopping")?
    }

    async fn launch(
        &self,
        assignment: &mut Assignment,
        idempotency: Option<Idempotency>,
        answer: &mut Answer,
    ) -> Result<Launch> {
        if let Some(problem) = self.snapshots.attach(assignment).await? {
            return self.refuse_invalid(assignment, problem).await;
        }
        let mut held = None::<Ticket>;
        let deadline = tokio::time::Instant::now() + self.queue_time;
        let (kind, mut declined_by) = (Kind::of(assignment), Vec::<String>::new());
        let mut queued = None::<QueuePlace>;
        loop {
            if let Some(key) = &idempotency
                && let Some(first) = self.records.first_run(key).await?
            {
                return Ok(Launch::Repeated(first));
            }
            let ticket = held.take().map_or_else(|| self.enter(assignment), Ok)?;
            let is_queued = queued.is_some();
            let placement = tokio::select! {
                placement = self.place(assignment, &ticket.turn, &declined_by, is_queued, deadline) => placement?,
                () = answer.closed() => return Err(Error::unavailable("the caller has left")),
            };
            let (slot, revision) = match placement {
                Placement::Node(slot, revision) => (slot, revision),
                Placement::Refused(result) => {
                    self.record_refused(assignment, &result).await?;
                    return Ok(Launch::Refused(result));
                }
            };
            if !slot.link.liveness.confirm(&slot.link.connection).await {
                if deadline <= tokio::time::Instant::now() {
                    return Err(
                        Error::busy("no node answered in time").hint("see `stockade fleet list`")
                    );
                }
                held = Some(ticket);
                continue;
            }
            assignment.revision = revision;
            self.add_secrets(assignment, &slot.link.node.now()).await?;
            self.check_cap(&assignment.requester).await?;
            let mut record = Record::new(
                describe(assignment, &slot.link.node.name),
                revision,
                idempotency.clone(),
            );
            if self
                .insert_within_quota(&mut record, &assignment.request)
                .await?
            {
                // From here on the node may have the run, so only its own word allows another attempt.
                let sent = tokio::time::Instant::now();
                let (channel, first) = send(&slot.link, assignment).await.unzip();
                if let Some(RunFrame::Declined(reason)) = first {
                    tracing::debug!(node = slot.link.node.name, reason, "a node declined a run");
                    self.records.remove(&record).await?;
                    // A node is asked again only after all others, so from here on the run waits.
                    if !is_queued && declined_by.contains(&record.run.node) {
                        queued = Some(ticket.turn.join_queue()?);
                    }
                    declined_by.retain(|node| *node != record.run.node);
                    declined_by.push(record.run.node.clone());
                    drop(slot);
                    tokio::time::sleep(PAUSE_AFTER_DECLINE).await;
                    if deadline <= tokio::time::Instant::now() {
                        return Err(Error::busy(format_args!("no node took the run: {reason}")));
                    }
                } else {
                    return Ok(Launch::Attached(Box::new(Attachment {
                        channel: channel.filter(|_| matches!(first, Some(RunFrame::Started(_)))),
                        outlives_caller: assignment.keep_output,
                        kind,
                        sent,
                        record,
                        slot,
                        ticket,
                    })));
                }
            }
            held = Some(ticket);
        }
    }

    fn enter(&self, assignment: &Assignment) -> Result<Ticket> {
        let live = self.state.snapshot().stable.policies.clone();
        self.admission.enter(assignment, live.as_deref())
    }

    async fn refuse_invalid(&self, assignment: &Assignment, problem: Problem) -> Result<Launch> {
        let task = assignment.request.task_name();
        let result = RunResult::new(assignment.id, task, "", 0, Status::Invalid).because(problem);
        self.record_refused(assignment, &result).await?;
        Ok(Launch::Refused(result.into()))
    }

    /// Puts a run that no node would take in the audit log and among the records.
    async fn record_refused(&self, assignment: &Assignment, result: &RunResult) -> Result<()> {
        self.audit.record_refused_run(assignment, result).await;
        let run = Run {
            result: Some(result.abridged()),
            ..describe(assignment, "")
        };
        let record = Record::new(run, result.revision, None);
        self.records.insert(&record).await.map(drop)
    }

    /// Logs a run for which there was no node or no room. Its caller gets no id, so it has no record
    /// among the runs. A failure of the store, or a caller that left, turned nobody away.
    async fn record_turned_away(&self, assignment: &Assignment, error: &Error) {
        if !error.status.is_client_error() {
            return;
        }
        let status = match error.code {
            Code::Unavailable => Status::Error,
            _ => error.run_status(),
        };
        let (id, task) = (assignment.id, assignment.request.task_name());
        let revision = self.state.snapshot().state.stable().revision;
        let result = RunResult::refused(id, task, "", revision, status, error.message.clone());
        self.audit.record_refused_run(assignment, &result).await;
    }

    /// Gives a run the secrets that it may use under the revision that `node` should hold.
    async fn add_secrets(&self, assignment: &mut Assignment, node: &Node) -> Result<()> {
        let policies = self.state.snapshot().target(&node.name).policies.clone();
        let secrets = self.secrets.for_run(assignment, node, policies).await?;
        (assignment.secrets, assignment.secret_versions) = (secrets.into_iter())
            .map(|(name, it)| ((name.clone(), it.value), (name, it.version)))
            .unzip();
        Ok(())
    }

    /// Applies a caller's cap to its runs through all replicas. A delegate has one for all its users.
    async fn check_cap(&self, caller: &Requester) -> Result<()> {
        let active = self.records.count_active(caller).await?;
        self.admission.check(caller.owner(), active)
    }
}

enum Launch {
    Attached(Box<Attachment>),
    Refused(Box<RunResult>),
    Repeated(RunId),
}

/// The run's stream and the node's first frame, unless the node does not answer.
async fn send(link: &Link, assignment: &Assignment) -> Option<(Channel, RunFrame)> {
    let exchange = async {
        let mut assignment = Box::new(assignment.clone());
        if link.facts.features.is_empty() {
            // Such a node would refuse these fields. It got the run, so they only repeat its defaults.
            (assignment.request.user, assignment.request.storage) = (None, None);
            // It keeps the two streams apart.
            assignment.request.join_streams = false;
        }
        let start = Call::Start(assignment);
        let mut channel = Channel::open(&link.connection, start).await?;
        let first = channel.reader.expect().await?;
        Ok((channel, first))
    };
    link.liveness.await_answer(exchange).await
}

fn describe(assignment: &Assignment, node: &str) -> Run {
    Run {
        id: assignment.id,
        caller: assignment.requester.clone(),
        task: assignment.request.task_name().to_owned(),
        node: node.to_owned(),
        started: Timestamp::now(),
        open: assignment.request.open.is_some(),
        result: None,
    }
}
