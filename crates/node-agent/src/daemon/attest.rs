//! Signs each pass of the suite for the audit log, and answers a replica's questions about them.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;
use stockade_protocol::{
    audit::{Suite, clipped},
    bundle::Seal,
    evidence::{Answer, Ask, Counts, Host, Pass, Uncontained},
    frame::FrameError,
    quic::Channel,
    suite::{ProbeResult, Verdict},
};

use super::{
    agent::Agent,
    error::{Context, Result},
};

/// The most entries in each list of a record. Its counts include the rest.
const MAX_LISTED: usize = 200;
/// How long an answer waits for the node's records to reach the log.
const DELIVERY: Duration = Duration::from_secs(10);

/// What a pass has left the node knowing.
pub(super) struct Outcome<'a> {
    pub(super) suite: Suite,
    /// Every verdict that still holds.
    pub(super) probes: Vec<ProbeResult>,
    /// The revision that was probed.
    pub(super) seal: Option<&'a Seal>,
    /// Whether every task of that revision has its verdicts.
    pub(super) complete: bool,
    /// The tasks that this pass probed.
    pub(super) tasks: Vec<String>,
    pub(super) tasks_covered: usize,
    /// What a time budget left out.
    pub(super) left_out: Vec<String>,
}

/// Signs a pass, and adds it to the spool.
pub(super) async fn record(agent: &Agent, outcome: Outcome<'_>) -> Result<()> {
    let binary = agent.witness.binary().await;
    let identity = agent.identity.borrow().clone();
    let mut counts = Counts::default();
    for probe in &outcome.probes {
        counts.add(probe.verdict, 1);
    }
    let key = identity.certificate()?.key;
    let left_out = outcome.left_out.iter().take(MAX_LISTED);
    let pass = |interim, active: Option<&Seal>| Pass {
        node: agent.id.clone(),
        key,
        time: Timestamp::now(),
        revision: outcome.seal.map(|seal| seal.revision),
        policy_hash: outcome.seal.map(|seal| seal.digest.hex()),
        complete: outcome.complete && outcome.seal == active,
        tasks: outcome.tasks,
        tasks_covered: outcome.tasks_covered as u64,
        left_out: left_out.map(|what| clipped(what)).collect(),
        counts,
        questions: stockade_evidence::count_by_question(&outcome.probes),
        not_contained: not_contained(outcome.probes),
        host: Host {
            name: agent.facts.hostname.clone(),
            kernel: agent.facts.kernel.clone(),
            version: agent.facts.version.clone(),
            binary,
        },
        interim,
    };
    let watched = (&agent.contacts, &agent.policy);
    agent.witness.conclude(watched, |interim, active| {
        let signed = pass(interim, active).sign(&identity.credential.key);
        let signed = signed.context("cannot sign a pass of the suite")?;
        let mut suite = outcome.suite;
        suite.pass = Some(Box::new(signed.clone()));
        agent.spool.add_suite(suite);
        Ok(signed)
    })
}

/// Worst first. A probe that is unavailable under many grants for one reason is listed once.
fn not_contained(mut probes: Vec<ProbeResult>) -> Vec<Uncontained> {
    probes.retain(|probe| probe.verdict != Verdict::Contained);
    probes.sort_by_cached_key(|it| (Reverse(it.verdict), it.id.clone(), it.detail.clone()));
    let are_alike = |one: &ProbeResult, next: &ProbeResult| {
        one.verdict == Verdict::Unavailable && one.id == next.id && one.detail == next.detail
    };
    let entries = probes.chunk_by(are_alike).filter_map(|alike| {
        alike.first().map(|probe| Uncontained {
            id: clipped(&probe.id),
            task: probe.task.clone(),
            verdict: probe.verdict,
            reason: clipped(&probe.detail),
            count: alike.len() as u64,
        })
    });
    entries.take(MAX_LISTED).collect()
}

/// Answers once the audit log has the passes of which the answer speaks.
pub(super) async fn answer(
    agent: &Agent,
    ask: Ask,
    mut channel: Channel,
) -> std::result::Result<(), FrameError> {
    let answer = match ask {
        Ask::Pass => match agent.witness.request().await {
            Some(pass) => Answer::Pass(Box::new(pass)),
            None => return Ok(()),
        },
        Ask::Interim => Answer::Interim(agent.witness.interim(&agent.contacts, &agent.policy)),
        Ask::Probes => {
            let probes = stockade_suite::guarantees().into_iter();
            Answer::Probes(probes.map(|(id, text)| (id.into(), text.into())).collect())
        }
    };
    tokio::time::timeout(DELIVERY, agent.spool.delivered())
        .await
        .ok();
    channel.send(answer).await
}
