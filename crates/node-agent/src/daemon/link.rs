//! The connection to one replica.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use quinn::{Connection, RecvStream, SendStream};
use stockade_protocol::{
    Code,
    backoff::Backoff,
    bundle::SignedBundle,
    frame::{self, FrameError, Reader},
    link::{Directive, Greeting, NodeStatus, ToNode, ToReplica},
    quic::{self, Channel, Dismissal, Transport},
};
use tokio::sync::{mpsc, watch};

use super::{
    agent::{Agent, Link},
    calls,
    error::{Context, Result},
    greeting::greet,
    monitor::Findings,
    trust::{self, Trust},
};

const LOST: &str = "the connection was lost";

/// Keeps a replica connected. Returns only when the node stops or has been revoked.
pub(super) async fn maintain(agent: Arc<Agent>, server: String) -> Result<()> {
    let mut backoff = Backoff::default();
    loop {
        let identity = agent.identity.borrow().clone();
        if identity.certificate()?.remaining().is_zero() {
            let hint = "start the node with a new join token";
            return Err(Code::Unauthenticated
                .problem("the node's certificate expired while it was out of contact")
                .hint(hint));
        }
        let dial = quic::reach(&server, &identity.authority, Some(&identity.credential));
        match agent.stopped.run_until_cancelled(dial).await {
            None => return Ok(()),
            Some(Err(error)) if quic::is_tls_failure(&error) => tracing::error!(
                server,
                %error,
                "cannot connect; if the node has missed a rotation of the CA, start it with a new join token"
            ),
            Some(Err(error)) => {
                tracing::warn!(server, %error, "cannot connect; a node needs UDP or TCP to this port")
            }
            Some(Ok((connection, transport))) => {
                if transport == Transport::Tcp {
                    tracing::info!(server, "UDP gets no answer, so this link uses TCP");
                }
                let since = Instant::now();
                let trust = Trust::new(&connection, identity.authority.clone());
                hold(&agent, &server, &connection, trust).await?;
                backoff.connection_lasted(since.elapsed());
            }
        }
        if agent
            .stopped
            .run_until_cancelled(backoff.wait())
            .await
            .is_none()
        {
            return Ok(());
        }
    }
}

async fn hold(
    agent: &Arc<Agent>,
    server: &str,
    connection: &Connection,
    trust: Trust,
) -> Result<()> {
    static SERIALS: AtomicU64 = AtomicU64::new(0);
    let link = Arc::new(Link {
        serial: SERIALS.fetch_add(1, Ordering::Relaxed),
        directive: watch::Sender::new(None),
        trust,
    });
    let ended = agent
        .stopped
        .run_until_cancelled(converse(agent, &link, connection))
        .await;
    if link.directive.borrow().is_some() {
        agent.contacts.send_modify(|count| *count -= 1);
    }
    let dismissal = match ended {
        Some(_) => Dismissal::awaited(connection).await,
        None => None,
    };
    connection.close(0u32.into(), b"");
    match (ended, dismissal) {
        (_, Some(revoked @ Dismissal::Revoked)) => {
            return Err(Code::Unauthenticated
                .problem(revoked)
                .hint("to enrol this host again, give it a new data folder and join token"));
        }
        (_, Some(Dismissal::Refused(reason))) => tracing::error!(server, reason, "refused"),
        (Some(Err(error)), None) => tracing::warn!(server, %error),
        // Lets the closing packet leave before the process ends.
        (None, None) => tokio::time::sleep(Duration::from_millis(20)).await,
    }
    Ok(())
}

async fn converse(
    agent: &Arc<Agent>,
    link: &Arc<Link>,
    connection: &Connection,
) -> Result<Infallible> {
    let Channel { writer, reader } = greet(connection, Greeting::Hello(agent.facts.clone()))
        .await
        .context(LOST)?;
    let (replies, unsent) = mpsc::channel(4);
    tokio::select! {
        ended = receive(agent, link, reader, replies) => ended,
        ended = report(agent, link, writer, unsent) => ended.context(LOST),
        ended = accept_calls(agent, link, connection) => ended.context(LOST),
        ended = link.trust.watch(&agent.identity) => ended,
    }
}

async fn accept_calls(
    agent: &Arc<Agent>,
    link: &Arc<Link>,
    connection: &Connection,
) -> Result<Infallible, FrameError> {
    loop {
        let channel = Channel::accept(connection).await?;
        tokio::spawn(calls::answer(Arc::clone(agent), Arc::clone(link), channel));
    }
}

async fn receive(
    agent: &Arc<Agent>,
    link: &Link,
    mut reader: Reader<RecvStream>,
    replies: mpsc::Sender<ToReplica>,
) -> Result<Infallible> {
    loop {
        match reader.expect().await.context(LOST)? {
            ToNode::Directive(directive) => obey(agent, link, directive),
            ToNode::Bundle(bundle) => {
                if let Some(rejection) = offer(agent, bundle).await? {
                    replies.send(rejection).await.ok();
                }
            }
            ToNode::Certificate(certificate) => {
                trust::renew((&agent.identity, &agent.store), &certificate)?;
            }
            ToNode::Recorded(id) => agent.runs.recorded(id),
        }
    }
}

fn obey(agent: &Agent, link: &Link, directive: Directive) {
    agent.monitor.take_orders(&directive);
    let blocks = directive.blocks.clone();
    // A run enters the table before it reads the directive, so it meets a block either there or here.
    if link.directive.send_replace(Some(directive)).is_none() {
        agent.contacts.send_modify(|count| *count += 1);
    }
    agent.runs.end_blocked(&blocks);
}

async fn offer(agent: &Arc<Agent>, bundle: SignedBundle) -> Result<Option<ToReplica>> {
    let spool = &agent.spool;
    let (agent, revision) = (Arc::clone(agent), bundle.seal.revision);
    let offered = tokio::task::spawn_blocking(move || agent.policy.offer(&agent.store, bundle));
    Ok(offered
        .await
        .context("cannot check a bundle")?
        .err()
        .map(|error| {
            let reason = error.to_string();
            tracing::error!(revision, reason, "refused a bundle");
            spool.add_refusal(
                "bundle_refused",
                &format!("revision {revision} was refused: {reason}"),
            );
            ToReplica::Rejected { revision, reason }
        }))
}

/// Sends the status whenever it changes, and each result that no replica has recorded.
async fn report(
    agent: &Agent,
    link: &Link,
    mut writer: SendStream,
    mut replies: mpsc::Receiver<ToReplica>,
) -> Result<Infallible, FrameError> {
    let (mut policy, mut directive) = (agent.policy.watch(), link.directive.subscribe());
    let (mut runs, mut findings) = (agent.runs.watch(), agent.monitor.watch());
    let mut spool_full = agent.spool.full();
    let mut images = agent.images.subscribe();
    let mut launcher_works = agent.readiness.watch();
    let (mut reported, mut delivered) = (None, Default::default());
    loop {
        let Findings {
            health, verdict, ..
        } = findings.borrow_and_update().clone();
        // Without a launcher the suite's verdicts say nothing of the next task. A node that
        // reports none is `verifying` to every server. That it is fenced is never hidden.
        let works = *launcher_works.borrow_and_update();
        let health = health.filter(|health| works || health.quarantined);
        let status = NodeStatus {
            seal: agent.policy.seal(),
            edition: directive
                .borrow()
                .as_ref()
                .map_or(0, |directive| directive.edition),
            other_runs: agent.runs.not_from(link.serial),
            verdict,
            health,
            spool_full: *spool_full.borrow_and_update(),
            stopping: agent.runs.is_stopping(),
            images: images.borrow_and_update().clone(),
            process: Some(agent.process.clone()),
        };
        if reported.replace(status.clone()).as_ref() != Some(&status) {
            frame::write(&mut writer, ToReplica::Status(status)).await?;
        }
        for result in agent.runs.unrecorded(&mut delivered) {
            frame::write(&mut writer, ToReplica::Finished(Box::new(result))).await?;
        }
        tokio::select! {
            Some(reply) = replies.recv() => frame::write(&mut writer, reply).await?,
            _ = policy.changed() => {}
            _ = directive.changed() => {}
            _ = runs.changed() => {}
            _ = findings.changed() => {}
            _ = spool_full.changed() => {}
            _ = images.changed() => {}
            _ = launcher_works.changed() => {}
        }
    }
}
