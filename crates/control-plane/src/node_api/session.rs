//! An enrolled node's connection, from its greeting to its end.
//!
//! The connection carries the output of every run on the node, so once the node is admitted no
//! failure of the store ends it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use quinn::{Connection, RecvStream, SendStream};
use stockade_protocol::{
    frame::{self, Reader},
    link::{Directive, NodeFacts, NodeStatus, ToNode, ToReplica, Trial, TrialVerdict},
    pki::NodeCertificate,
    quic::{Channel, Dismissal, Transport},
    run::{RunId, RunResult},
};
use tokio::sync::mpsc;

use super::{approvals, prefetch, secrets};
use crate::{
    approvals::Approvals,
    audit::{self, Log},
    authority::Authorities,
    error::{Context, Error, Result},
    fleet::{Clones, Enrolled, Fleet, Invitations, Link},
    runs::Records,
    secret_changes::SecretChanges,
    secrets::Secrets,
    state::SharedState,
    store::persist,
};

/// How often a node's report is stored, its certificate checked, and a refused bundle sent again.
const ROUND: Duration = Duration::from_secs(10);
/// How many of a node's results may wait for the store before the node is made to wait.
const RESULTS_AHEAD: usize = 64;

/// The services that nodes' connections use.
pub(crate) struct NodeApi {
    pub(crate) state: Arc<SharedState>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) clones: Arc<Clones>,
    pub(crate) secret_changes: Arc<SecretChanges>,
    pub(crate) invitations: Arc<Invitations>,
    pub(crate) records: Records,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) audit: Arc<Log>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) authorities: Arc<Authorities>,
    pub(crate) certificate_lifetime: Duration,
}

/// Why a connection ends.
pub(super) enum End {
    Dismissed(Dismissal),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for End {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) fn refused(reason: impl Into<String>) -> End {
    End::Dismissed(Dismissal::Refused(reason.into()))
}

/// Serves a node that has shown its certificate, until its connection ends.
pub(super) async fn attend(
    api: &NodeApi,
    (connection, transport): (&Connection, Transport),
    Channel { writer, mut reader }: Channel,
    facts: NodeFacts,
    certificate: NodeCertificate,
) -> std::result::Result<Infallible, End> {
    let revocations = api.state.refresh().await?.state.revocations;
    let record = membership(api.fleet.enrolment(&certificate).await?)?;
    if !api
        .authorities
        .admits(&record.node.name, connection)
        .await?
    {
        return Err(refused(
            "the node's certificate is from a CA that has been replaced",
        ));
    }
    let ToReplica::Status(status) = reader.expect().await? else {
        return Err(refused("the node did not start with its status"));
    };
    let link = Arc::new(Link::new(
        record.node,
        (connection.clone(), transport),
        facts,
        status.clone(),
    ));
    let session = Session { api, link: &link };
    let (recorded, to_acknowledge) = mpsc::channel(16);
    let (results, to_record) = mpsc::channel(RESULTS_AHEAD);
    if let Some(dismissal) = api.clones.admit(&link).await? {
        return Err(End::Dismissed(dismissal));
    }
    tracing::info!(node = link.node.name, "node connected");
    let end = tokio::select! {
        Err(end) = session.receive(reader, status, results) => end.into(),
        never = session.record(to_record, recorded) => match never {},
        Err(end) = session.send(writer, certificate.clone(), to_acknowledge) => end.into(),
        Err(end) = link.liveness.watch(connection, || api.fleet.links.announce_change(&link)) => end.into(),
        Err(end) = await_revocation(api, &certificate, revocations) => end,
        never = prefetch::keep_ahead(&api.state, &api.fleet.links, &api.secrets, &link) => match never {},
        never = approvals::attend(&api.approvals, &api.records, &link) => match never {},
        dismissal = api.clones.watch(&link) => End::Dismissed(dismissal),
        never = secrets::attend(&api.secret_changes, &link) => match never {},
        never = api.authorities.keep_current((&certificate.key, &link.facts), connection, api.certificate_lifetime) => match never {},
        never = audit::collect(&api.audit, session.id(), connection) => match never {},
    };
    api.fleet.links.remove(&link);
    if let End::Dismissed(dismissal) = &end {
        // The node's streams must not stay open while the store is slow.
        dismissal.close(connection);
    }
    api.clones.holders.leave(&link).await;
    api.fleet.save_report(&link).await;
    Err(end)
}

fn membership(record: Option<Enrolled>) -> std::result::Result<Enrolled, End> {
    match record {
        Some(record) if record.revoked => Err(End::Dismissed(Dismissal::Revoked)),
        Some(record) => Ok(record),
        None => Err(refused("the node is not enrolled in this fleet")),
    }
}

async fn await_revocation(
    api: &NodeApi,
    certificate: &NodeCertificate,
    mut checked: u64,
) -> std::result::Result<Infallible, End> {
    let mut snapshots = api.state.watch();
    loop {
        let changed = snapshots
            .wait_for(|snapshot| snapshot.state.revocations != checked)
            .await;
        checked = changed
            .map(|snapshot| snapshot.state.revocations)
            .context("the server is stopping")?;
        membership(
            persist("looking for a revocation", || {
                api.fleet.enrolment(certificate)
            })
            .await,
        )?;
        let id = certificate.key.node_id();
        if let Some(dismissal) = persist("looking for a clone", || api.clones.bar(&id)).await {
            return Err(End::Dismissed(dismissal));
        }
    }
}

struct Session<'a> {
    api: &'a NodeApi,
    link: &'a Link,
}

impl Session<'_> {
    fn id(&self) -> &str {
        &self.link.node.name
    }

    async fn receive(
        &self,
        mut reader: Reader<RecvStream>,
        first: NodeStatus,
        results: mpsc::Sender<RunResult>,
    ) -> Result<Infallible> {
        self.take_status(first).await;
        loop {
            match reader.expect().await? {
                ToReplica::Status(status) => self.take_status(status).await,
                ToReplica::Rejected { revision, reason } => {
                    let reason = format!("revision {revision} was refused: {reason}");
                    let trial = self.api.state.snapshot().state.trial(self.id());
                    if let Some(Trial { seal, .. }) =
                        trial.filter(|trial| trial.seal.revision == revision)
                    {
                        let failure = Some(reason);
                        self.take_verdict(&TrialVerdict { seal, failure }).await;
                    }
                }
                ToReplica::Finished(result) => drop(results.send(result.abridged()).await),
            }
        }
    }

    /// Stores results side by side, so that one damaged record does not hold up the others.
    async fn record(
        &self,
        mut results: mpsc::Receiver<RunResult>,
        recorded: mpsc::Sender<RunId>,
    ) -> Infallible {
        let recorded = &recorded;
        stream::poll_fn(|context| results.poll_recv(context))
            .for_each_concurrent(RESULTS_AHEAD, |result| async move {
                let store = || self.api.records.finish(self.id(), &result);
                persist("storing a node's result", store).await;
                recorded.send(result.id).await.ok();
            })
            .await;
        std::future::pending().await
    }

    async fn take_status(&self, status: NodeStatus) {
        let (seal, verdict) = (status.seal.clone(), status.verdict.clone());
        self.link.set_status(status);
        self.api.fleet.links.announce_change(self.link);
        if let Some(held) =
            seal.filter(|held| self.api.state.snapshot().state.is_ahead(self.id(), held))
        {
            let overtake = || {
                self.api
                    .state
                    .update(|state, _| state.overtake(self.id(), &held, Timestamp::now()))
            };
            persist("reissuing the revision", overtake).await;
        }
        if let Some(verdict) = verdict {
            self.take_verdict(&verdict).await;
        }
    }

    async fn take_verdict(&self, verdict: &TrialVerdict) {
        if self.api.state.snapshot().state.trial(self.id()).is_some() {
            let judge = || {
                self.api
                    .state
                    .update(|state, _| state.judge(self.id(), verdict, Timestamp::now()))
            };
            persist("storing a canary's verdict", judge).await;
        }
    }

    async fn send(
        &self,
        mut writer: SendStream,
        mut certificate: NodeCertificate,
        mut recorded: mpsc::Receiver<RunId>,
    ) -> Result<Infallible> {
        let lifetime = self.api.certificate_lifetime;
        let mut rounds = tokio::time::interval((lifetime / 4).clamp(ROUND / 100, ROUND));
        let mut snapshots = self.api.state.watch();
        let (mut directed, mut offered) = (None, None);
        let mut relabellings = 0;
        rounds.tick().await;
        let mut new_round = true;
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let state = &snapshot.state;
            if std::mem::replace(&mut relabellings, state.relabellings) != state.relabellings {
                self.read_labels(&certificate, state.edition).await;
            }
            if directed.replace(state.edition) != Some(state.edition) {
                let directive = Directive {
                    edition: state.edition,
                    labels: self.link.node.now().labels.clone(),
                    blocks: state.blocks.clone(),
                    trial: state.trial(self.id()),
                };
                // Most editions, such as each canary's pass, order nothing new to most nodes.
                if self.link.is_news(&directive) {
                    frame::write(&mut writer, ToNode::Directive(directive)).await?;
                }
            }
            let bundle = &snapshot.target(self.id()).bundle;
            let target = Some(bundle.seal.revision);
            if self.link.revision() < target && (new_round || offered != target) {
                frame::write(&mut writer, ToNode::Bundle(bundle.clone())).await?;
                offered = target;
            }
            if new_round {
                self.api.fleet.save_report(self.link).await;
                self.renew(&mut writer, &mut certificate).await?;
            }
            new_round = tokio::select! {
                _ = rounds.tick() => true,
                _ = snapshots.changed() => false,
                Some(id) = recorded.recv() => {
                    frame::write(&mut writer, ToNode::Recorded(id)).await?;
                    false
                }
            };
        }
    }

    async fn read_labels(&self, certificate: &NodeCertificate, edition: u64) {
        let fleet = &self.api.fleet;
        if let Some(record) = persist("reading labels", || fleet.enrolment(certificate)).await {
            self.link.relabel(record.node.labels, edition);
            fleet.links.announce_change(self.link);
        }
    }

    /// Sends a new certificate once half of the old one's time is gone.
    async fn renew(
        &self,
        writer: &mut SendStream,
        certificate: &mut NodeCertificate,
    ) -> Result<()> {
        let lifetime = self.api.certificate_lifetime;
        if certificate.remaining() <= lifetime / 2 {
            let ca = self.api.authorities.current();
            let renewed = ca.authority.issue_node(&certificate.key, lifetime)?;
            *certificate = NodeCertificate::parse(&renewed.0)?;
            frame::write(writer, ToNode::Certificate(renewed)).await?;
        }
        Ok(())
    }
}
