//! Signs each pass of the suite for the audit log, and answers a replica's questions about them.

use std::{cmp::Reverse, collections::BTreeMap, convert::Infallible, time::Duration};

use jiff::Timestamp;
use stockade_protocol::{
    audit::{Suite, clipped},
    bundle::Seal,
    evidence::{Answer, Ask, Counts, Host, Pass, Uncontained},
    frame::FrameError,
    quic::Channel,
    suite::{Coverage, LeftOut, ProbeResult, Verdict},
};

use super::{
    agent::Agent,
    error::{Context, Result},
    witness::Situation,
};

/// The longest time between two looks at the clock.
const LOOK: Duration = Duration::from_secs(5);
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
    /// The labels with which it was probed.
    pub(super) labels: &'a BTreeMap<String, String>,
    /// Whether every task of that revision has its verdicts.
    pub(super) complete: bool,
    /// The tasks that this pass probed.
    pub(super) tasks: Vec<String>,
    pub(super) tasks_covered: usize,
    /// The classes and edges of this pass.
    pub(super) coverage: Vec<Coverage>,
    /// What the probes did not try.
    pub(super) left_out: &'a [LeftOut],
}

/// Notes each outage, and each new revision or label.
pub(super) async fn keep_watch(agent: &Agent) -> Infallible {
    let (mut contacts, mut revisions) = (agent.contacts.subscribe(), agent.policy.watch());
    let mut orders = agent.monitor.orders.subscribe();
    let watching = async {
        loop {
            agent.witness.look(situation(agent));
            tokio::select! {
                _ = contacts.changed() => {}
                _ = revisions.changed() => {}
                _ = orders.changed() => {}
                () = tokio::time::sleep(LOOK) => {}
            }
        }
    };
    // The digest is made while the node connects, so that its first pass need not wait for it.
    tokio::join!(agent.witness.binary(), watching).1
}

fn situation(agent: &Agent) -> Situation {
    let in_contact = *agent.contacts.borrow() > 0;
    let labels = agent.monitor.orders.borrow().labels.clone();
    Situation {
        in_contact,
        seal: agent.policy.seal(),
        labels: labels.unwrap_or_default(),
    }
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
    let now = situation(agent);
    let is_current = outcome.seal == now.seal.as_ref() && *outcome.labels == now.labels;
    let late = outcome.left_out.iter().filter(|note| note.for_lack_of_time);
    let mut listed = not_contained(&outcome.probes);
    listed.extend(outcome.left_out.iter().filter_map(beyond_a_limit));
    listed.truncate(MAX_LISTED);
    let classes: u64 = (outcome.coverage.iter())
        .map(|it| it.classes.len() as u64)
        .sum();
    let edges: u64 = outcome.coverage.iter().map(|it| it.edges).sum();
    let pass = |interim| Pass {
        node: agent.id.clone(),
        key,
        time: Timestamp::now(),
        revision: outcome.seal.map(|seal| seal.revision),
        policy_hash: outcome.seal.map(|seal| seal.digest.hex()),
        complete: outcome.complete && is_current,
        tasks: outcome.tasks,
        tasks_covered: outcome.tasks_covered as u64,
        classes,
        edges,
        left_out: late
            .take(MAX_LISTED)
            .map(|note| clipped(&note.to_string()))
            .collect(),
        counts,
        questions: stockade_evidence::count_by_question(&outcome.probes),
        not_contained: listed,
        host: Host {
            name: agent.facts.hostname.clone(),
            kernel: agent.facts.kernel.clone(),
            version: agent.facts.version.clone(),
            binary,
        },
        interim,
    };
    agent.witness.conclude(now, |interim| {
        let signed = pass(interim).sign(&identity.credential.key);
        let signed = signed.context("cannot sign a pass of the suite")?;
        let mut suite = outcome.suite;
        suite.pass = Some(Box::new(signed.clone()));
        agent.spool.add_suite(suite);
        Ok(signed)
    })
}

/// Worst first. A probe that is unavailable under many grants for one reason is listed once.
fn not_contained(probes: &[ProbeResult]) -> Vec<Uncontained> {
    let mut probes = Vec::from_iter(probes.iter().filter(|it| it.verdict != Verdict::Contained));
    probes.sort_by_key(|&it| (Reverse(it.verdict), &it.id, &it.detail));
    let are_alike = |one: &&ProbeResult, next: &&ProbeResult| {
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
    entries.collect()
}

/// What no pass can try is no gap, and an auditor must still hear of it.
fn beyond_a_limit(note: &LeftOut) -> Option<Uncontained> {
    (!note.for_lack_of_time).then(|| Uncontained {
        id: clipped(&note.id),
        task: note.task.clone(),
        verdict: Verdict::Unavailable,
        reason: clipped(&format!("not tried: {}", note.what)),
        count: 1,
    })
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
        Ask::Interim => Answer::Interim(agent.witness.look(situation(agent))),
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

#[cfg(test)]
mod tests {
    use stockade_evidence::Topic;

    use super::*;

    #[test]
    fn each_prefix_of_a_question_names_a_built_in_probe() {
        let probes = stockade_suite::guarantees();
        for topic in Topic::all(&[], &BTreeMap::new()) {
            for prefix in &topic.prefixes {
                assert!(
                    probes.iter().any(|(id, _)| id.starts_with(prefix)),
                    "{prefix}"
                );
            }
        }
    }

    #[test]
    fn failures_come_first_and_only_unavailable_probes_are_joined() {
        use Verdict::{Contained, Escaped, Inconclusive, Unavailable};
        let verdicts = [
            Unavailable,
            Contained,
            Escaped,
            Unavailable,
            Inconclusive,
            Escaped,
        ];
        let probes = verdicts.map(|verdict| ProbeResult {
            id: "escape/bpf".into(),
            family: "escape".into(),
            task: None,
            verdict,
            control: true,
            detail: "why".into(),
        });
        let listed = not_contained(&probes);
        let listed = Vec::from_iter(listed.iter().map(|it| (it.verdict, it.count)));
        assert_eq!(
            listed,
            [
                (Escaped, 1),
                (Escaped, 1),
                (Inconclusive, 1),
                (Unavailable, 2)
            ]
        );
    }
}
