//! The streams that a replica opens: to start a run, to follow one, or to give one input.

use std::{
    future::{pending, ready},
    sync::Arc,
};

use stockade_egress::Secrets;
use stockade_policy::{LimitRule, Node};
use stockade_protocol::{
    frame::FrameError,
    link::{Assignment, Call, RunFrame, ToNode},
    quic::Channel,
    run::{RunEvent, RunInput, RunResult, Status, StdinWindow},
    sync::ActivePolicy,
};
use stockade_runner::{Custody, Job, Observer, Progress, Transcript, follow_revisions};
use tokio::sync::{mpsc, watch};

use super::{
    agent::{Agent, Link},
    runs::Run,
};
use crate::audit::Journal;

/// The output kept of a run that is meant to be fetched later, and of any other while it lasts.
const KEPT_OUTPUT_BYTES: usize = 1 << 20;
const RECENT_OUTPUT_BYTES: usize = 128 << 10;

type Outcome = Result<(), FrameError>;

pub(super) async fn answer(agent: Arc<Agent>, link: Arc<Link>, mut channel: Channel) -> Outcome {
    let unknown = RunFrame::Declined("the node does not have this run".into());
    match channel.reader.expect().await? {
        Call::Start(assignment) => start(&agent, &link, *assignment, channel).await,
        Call::Quarantine(inquiry) => super::quarantine::answer(inquiry, channel).await,
        Call::Fetch(asked) => super::images::answer(&agent, &link, *asked, channel).await,
        Call::Snapshot(errand) => super::snapshots::answer(&agent, *errand, channel).await,
        Call::Evidence(ask) => super::attest::answer(&agent, ask, channel).await,
        Call::Suspect(order) => super::suspects::answer(&agent, order, channel).await,
        Call::Ping => Ok(()),
        Call::Secrets => agent.secrets.answer(channel, agent.policy.watch()).await,
        Call::Handover(handover) => {
            let node = (&agent.identity, &agent.store);
            link.trust.answer(node, *handover, channel).await
        }
        Call::Approvals => agent.approvals.answer(channel).await,
        Call::Audit => agent
            .spool
            .deliver(channel)
            .await
            .map(|never| match never {}),
        Call::Follow(id) => match agent.runs.find(id) {
            Some(run) => follow(&run, channel).await,
            None => channel.send(unknown).await,
        },
        Call::Operate(id) => {
            agent
                .runner
                .answer(id, &agent.id, channel.reader, channel.writer)
                .await
        }
        Call::Held(id, asked) => {
            let held = (agent.runs.find(id))
                .map(|run| agent.runner.held_files(&run.requester.name, asked));
            channel.send(held.unwrap_or_default()).await
        }
        Call::Input(id) => match agent.runs.find(id) {
            Some(run) => pass_input(&run, channel).await,
            None => channel.send(unknown).await,
        },
    }
}

async fn start(
    agent: &Agent,
    link: &Link,
    assignment: Assignment,
    mut channel: Channel,
) -> Outcome {
    let mut revisions = agent.policy.watch();
    let job = job(agent, link, &assignment, &mut revisions).map_err(String::from);
    let job = match job.and_then(|job| agent.monitor.admit(job)) {
        Ok(job) => job,
        Err(reason) => return channel.send(RunFrame::Declined(reason)).await,
    };
    let memory = agent.readiness.memory();
    let memory = memory.ok_or_else(|| "the node's launcher does not work".to_owned());
    let reservation = match memory.and_then(|memory| agent.admission.admit(&job, memory)) {
        Ok(reservation) => reservation,
        Err(reason) => return channel.send(RunFrame::Declined(reason)).await,
    };
    let (input, inputs) = mpsc::channel(2 * StdinWindow::CHUNKS);
    if !assignment.streams_input {
        input.try_send(RunInput::StdinClosed).ok();
    }
    let run = Arc::new(Run {
        id: job.id,
        task: job.request.task_name().to_owned(),
        requester: assignment.requester.clone(),
        input: Some(input).into(),
        window: StdinWindow::default(),
        custody: Custody::default(),
        transcript: Transcript::new(if assignment.keep_output {
            KEPT_OUTPUT_BYTES
        } else {
            RECENT_OUTPUT_BYTES
        }),
    });
    if !agent.runs.admit(&run, link.serial) {
        return channel
            .send(RunFrame::Declined("the node is full".into()))
            .await;
    }
    let following = agent
        .secrets
        .follow(&assignment, &job.secrets, &agent.spool);
    let blocked = link
        .directive
        .borrow()
        .as_ref()
        .and_then(|directive| run.blocked_by(&directive.blocks))
        .or_else(|| agent.monitor.escape_of(&job));
    let mut stream = Stream {
        agent,
        run: &run,
        channel: Some(channel),
    };
    stream.send(RunFrame::Started(run.id)).await;
    let result = match blocked {
        Some(reason) => {
            let result = RunResult::refused(
                run.id,
                &run.task,
                &agent.id,
                job.revision,
                Status::Denied,
                reason,
            );
            job.observer.ended(job.facts(), &result).await;
            result
        }
        None => execute(job, revisions, inputs, &mut stream).await,
    };
    drop((reservation, following));
    let brief = result.abridged();
    run.transcript.finish(brief.clone());
    let recorded = stream.deliver(result).await;
    agent.runs.close(brief, recorded, assignment.keep_output);
    Ok(())
}

/// Runs the job to its end, with its events going to `stream`.
async fn execute(
    mut job: Job,
    revisions: watch::Receiver<Option<ActivePolicy>>,
    inputs: mpsc::Receiver<RunInput>,
    stream: &mut Stream<'_>,
) -> RunResult {
    let (agent, run) = (stream.agent, stream.run);
    let (events, unsent) = mpsc::channel(4);
    job.custody = Some(run.custody.clone());
    job.ask_at(agent.approvals.desk.clone());
    let observer = job.observer.clone();
    let following = follow_revisions(
        &mut job,
        revisions,
        |active| {
            let ActivePolicy { seal, policies, .. } = active.as_ref()?;
            observer.progressed(Progress::Revised(seal.revision));
            Some(Arc::clone(policies))
        },
        |active, denial| {
            if let Some(ActivePolicy { seal, .. }) = active {
                let revision = seal.revision;
                run.end(format!(
                    "policy revision {revision} ended the task: {denial}"
                ));
            }
            ready(())
        },
    );
    let running = async {
        tokio::join!(
            agent.runner.run(job, inputs, events),
            stream.pass_events(unsent)
        )
        .0
    };
    tokio::select! {
        result = running => result,
        never = following => match never {},
        never = observer.keep_counting() => match never {},
    }
}

/// The job under the node's own revision, or why the node declines it.
fn job(
    agent: &Agent,
    link: &Link,
    assignment: &Assignment,
    revisions: &mut watch::Receiver<Option<ActivePolicy>>,
) -> Result<Job, &'static str> {
    if agent.runs.is_stopping() {
        return Err("the node is stopping");
    }
    if *agent.spool.full().borrow() {
        return Err("the node's audit spool is full");
    }
    if !agent.monitor.is_sound() {
        return Err("the node has not passed the suite");
    }
    let labels = link
        .directive
        .borrow()
        .as_ref()
        .map(|directive| directive.labels.clone());
    let active = revisions
        .borrow_and_update()
        .clone()
        .filter(|active| active.seal.revision >= assignment.revision);
    let (labels, active) = labels.zip(active).ok_or("the node has not caught up")?;
    if agent.monitor.doubts(&active.seal) {
        return Err("the node is a canary that has not passed");
    }
    let secrets = secrets(assignment).ok_or("the run has a malformed secret")?;
    let policy_hash = active.seal.digest.hex();
    let journal = Journal::new(&agent.spool, assignment, policy_hash, secrets.patterns());
    Ok(Job {
        observer: Observer::on_node(assignment.traceparent.as_deref(), journal),
        id: assignment.id,
        node: Node {
            name: agent.id.clone(),
            labels,
        },
        revision: active.seal.revision,
        limit_rule: LimitRule::LowerOnly,
        secrets,
        origin: assignment.origin.clone().map(Arc::new),
        outside: Some(Arc::clone(&agent.outside)),
        ..Job::new(
            assignment.request.clone(),
            assignment.requester.caller(),
            active.policies,
        )
    })
}

fn secrets(assignment: &Assignment) -> Option<Secrets> {
    let mut secrets = Secrets::default();
    for (name, value) in &assignment.secrets {
        secrets.insert(name, str::from_utf8(&value.0).ok()?).ok()?;
    }
    Some(secrets)
}

/// A run's way to the replica that started it. If that is lost, the task goes on without it.
struct Stream<'a> {
    agent: &'a Agent,
    run: &'a Run,
    channel: Option<Channel>,
}

impl Stream<'_> {
    async fn send(&mut self, frame: RunFrame) {
        if let Some(channel) = &mut self.channel
            && channel.send(frame).await.is_err()
        {
            self.lose();
        }
    }

    async fn pass_events(&mut self, mut events: mpsc::Receiver<RunEvent>) {
        loop {
            let broken = async {
                match &mut self.channel {
                    Some(channel) => drop(channel.reader.next::<ToNode>().await),
                    None => pending().await,
                }
            };
            tokio::select! {
                event = events.recv() => {
                    let Some(event) = event else { return };
                    self.run.transcript.record(&event);
                    self.send(RunFrame::Event(event)).await;
                }
                () = broken => self.lose(),
            }
        }
    }

    /// Whether the replica has stored the result.
    async fn deliver(mut self, result: RunResult) -> bool {
        self.send(RunFrame::Finished(Box::new(result))).await;
        match &mut self.channel {
            Some(channel) => matches!(channel.reader.expect().await, Ok(ToNode::Recorded(_))),
            None => false,
        }
    }

    /// No more input can come, so the task sees its end.
    fn lose(&mut self) {
        self.channel = None;
        self.agent.runs.orphan(self.run.id);
        self.run.give(RunInput::StdinClosed);
    }
}

async fn follow(run: &Run, mut channel: Channel) -> Outcome {
    let mut follower = run.transcript.follow();
    loop {
        let frame = tokio::select! {
            Some(frame) = follower.next() => frame,
            _ = channel.reader.next::<ToNode>() => return Ok(()),
        };
        let last = matches!(frame, RunFrame::Finished(_));
        channel.send(frame).await?;
        if last {
            return Ok(());
        }
    }
}

async fn pass_input(run: &Run, mut channel: Channel) -> Outcome {
    let over = RunFrame::Declined("the run is over".into());
    let Some(queue) = run.input() else {
        return channel.send(over).await;
    };
    let pass = async {
        while let Some(input) = channel.reader.next().await? {
            let input = match input {
                RunInput::Stdin(bytes) => run.window.admit(bytes).await,
                other => other,
            };
            queue.send(input).await.ok();
        }
        Ok(())
    };
    tokio::select! {
        passed = pass => passed,
        () = queue.closed() => channel.send(over).await,
    }
}
