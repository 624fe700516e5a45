//! Keeps running the adversarial suite: at the start, for each revision, and on a timer.
//!
//! Every pass probes the built-in grant. Each task's grant is probed when a revision changes it,
//! and again in turn by the timer. A canary's verdict is read off the same results.
//!
//! The node's verdict is `contained` only once every probe of its active revision has run.
//! A node on which a guard has failed is fenced: it takes no tasks until the host passes again.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use stockade_policy::{Caller, Node, PolicySet, Probe};
use stockade_protocol::{
    audit::Suite,
    bundle::Seal,
    link::{Health, Trial, TrialVerdict},
    suite::{Coverage, LeftOut, ProbeResult, SuiteReport, Verdict},
    sync::ActivePolicy,
};
use stockade_suite::{Plan, Subject};
use tokio::time::Instant;

use super::{
    agent::Agent,
    attest::{self, Outcome},
    error::Result,
    monitor::{Findings, Orders, withhold_all_clear},
    privileges::AGENT_HOME,
    standing::{Standings, uphold_escapes},
};

/// The store, the protocol and the log keep their first word for "fenced", which is `quarantined`.
const FENCED_KEY: &str = "quarantined";
/// The longest that a node which has not passed waits before it tries again.
const RETRY: Duration = Duration::from_secs(60);
/// Keeps a pass short, so that a canary's trial never waits long for its turn.
const TASKS_PER_PASS: usize = 4;
/// For the classes of one task, and for those of each operator's probe.
const BUDGET: Duration = Duration::from_secs(20);
/// How many stopped tasks, and how much of what was left out, replicas are told of.
const MAX_STOPPED: usize = 256;
const MAX_LEFT_OUT: usize = 8;

/// Returns only when the store fails.
pub(super) async fn monitor(agent: &Agent, interval: Duration) -> Result<Infallible> {
    tokio::select! {
        biased;
        never = doubt_new_revisions(agent) => match never {},
        failure = keep_probing(agent, interval) => failure,
    }
}

/// Takes back a pass as soon as the revision changes, also while the suite is busy with the old one.
async fn doubt_new_revisions(agent: &Agent) -> Infallible {
    let mut revisions = agent.policy.watch();
    while revisions.changed().await.is_ok() {
        agent.monitor.findings.send_modify(|findings| {
            if let Some(health) = &mut findings.health {
                withhold_all_clear(&mut health.suite);
            }
        });
    }
    std::future::pending().await
}

async fn keep_probing(agent: &Agent, interval: Duration) -> Result<Infallible> {
    let (mut revisions, mut orders) = (agent.policy.watch(), agent.monitor.orders.subscribe());
    let mut results = Results {
        fenced: agent.store.get(FENCED_KEY)?.unwrap_or(false),
        ..Results::default()
    };
    // The first pass waits for a revision and labels, as tasks do, so that it has the folder's probes.
    let mut timer = Instant::now() + interval.min(RETRY);
    loop {
        let Orders { labels, trial } = orders.borrow_and_update().clone();
        let active = revisions.borrow_and_update().clone();
        if let Some(active) = &active {
            tokio::task::block_in_place(|| results.adopt(active));
        }
        results.relabel(labels.as_ref());
        let trial = trial.filter(|trial| {
            active
                .as_ref()
                .is_some_and(|active| active.seal == trial.seal)
        });
        if let Some(verdict) = trial.as_ref().and_then(|trial| results.verdict(trial)) {
            // The first verdict on a revision stands: the fleet has acted on it.
            agent.monitor.findings.send_if_modified(|findings| {
                findings.verdict.take_if(|given| given.seal != verdict.seal);
                let is_first = findings.verdict.is_none();
                findings.verdict.get_or_insert(verdict);
                is_first
            });
        }
        let subject = |tasks| {
            let (active, labels) = active.clone().zip(labels.clone())?;
            Some(Subject {
                policies: active.policies,
                tasks,
                caller: Caller {
                    name: Probe::CALLER.into(),
                    groups: Vec::new(),
                },
                node: Node {
                    name: agent.id.clone(),
                    labels,
                },
            })
        };
        let owed = results.owed(trial.as_ref()).and_then(subject);
        let earlier = (owed.as_ref()).and_then(|_| results.compared_with(trial.is_some()));
        let mut stale = agent.monitor.stale.subscribe();
        let subject = match owed {
            Some(owed) => Some(owed),
            None => tokio::select! {
                () = tokio::time::sleep_until(timer) => subject(results.stalest()),
                _ = stale.changed() => subject(results.stalest()),
                tasks = agent.witness.wanted(active.as_ref()) => subject(tasks),
                _ = revisions.changed() => continue,
                _ = orders.changed() => continue,
            },
        };
        timer = results.pass(agent, subject, earlier, interval).await?;
    }
}

/// The latest verdicts that still hold.
#[derive(Default)]
struct Results {
    fenced: bool,
    revision: Option<ActivePolicy>,
    /// The policies of the revision before it.
    earlier: Option<Arc<PolicySet>>,
    labels: BTreeMap<String, String>,
    /// Whether a pass has run under that revision, with those labels.
    current: bool,
    /// The built-in grant's probes and those of the folder's top, from the last pass.
    general: Vec<ProbeResult>,
    by_task: BTreeMap<String, (Instant, Vec<ProbeResult>)>,
    /// What those probes did not try.
    left_out: Vec<LeftOut>,
    standings: Option<Arc<Standings>>,
}

impl Results {
    /// Forgets what a new revision has made out of date.
    fn adopt(&mut self, active: &ActivePolicy) {
        let earlier = self.revision.replace(active.clone());
        if let Some(earlier) = earlier.filter(|earlier| earlier.seal != active.seal) {
            let changed = earlier.policies.changed_tasks(&active.policies);
            self.by_task.retain(|task, _| !changed.contains(task));
            self.current = false;
            self.earlier = Some(earlier.policies);
        }
    }

    /// Forgets the tasks' results if the labels have changed, since their grants may have too.
    fn relabel(&mut self, labels: Option<&BTreeMap<String, String>>) {
        if let Some(labels) = labels.filter(|labels| **labels != self.labels) {
            self.labels = labels.clone();
            self.by_task.clear();
            self.current = false;
        }
    }

    /// The policies against which a class counts as changed. A canary that has just started does
    /// not know the revision before, so for it every class does.
    fn compared_with(&self, is_on_trial: bool) -> Option<Arc<PolicySet>> {
        let unknown = || is_on_trial.then(|| Arc::new(PolicySet::builtin()));
        self.earlier.clone().or_else(unknown)
    }

    /// The tasks for the next pass, if one is owed to the revision. A trial's come first.
    fn owed(&self, trial: Option<&Trial>) -> Option<Vec<String>> {
        let all = self
            .revision
            .as_ref()?
            .policies
            .tasks()
            .map(|task| &task.name);
        let mut tasks: Vec<_> = all
            .filter(|task| !self.by_task.contains_key(*task))
            .cloned()
            .collect();
        tasks.sort_by_key(|task| !trial.is_some_and(|trial| trial.tasks.contains(task)));
        // The node takes no tasks until its first pass has ended, so that one is kept short.
        let is_first = self.general.is_empty() && self.by_task.is_empty() && !self.current;
        tasks.truncate(if is_first { 0 } else { TASKS_PER_PASS });
        (!self.current || !tasks.is_empty()).then_some(tasks)
    }

    /// The task whose turn it is, and the stopped ones, which another pass may free.
    fn stalest(&self) -> Vec<String> {
        let mut tasks: Vec<_> = self.by_task.iter().collect();
        tasks.sort_by_key(|(_, (probed, _))| *probed);
        let stopped = self.standings.iter().flat_map(|it| it.stopped());
        let stopped: BTreeSet<_> = stopped.map(|(task, _)| task).collect();
        let due = tasks.into_iter().map(|(task, _)| task).enumerate();
        let due = due.filter(|(nth, task)| *nth == 0 || stopped.contains(task));
        Vec::from_iter(due.map(|(_, task)| task.clone()).take(TASKS_PER_PASS))
    }

    /// A failure as soon as there is one; a pass once all the trial's tasks have been probed.
    fn verdict(&self, trial: &Trial) -> Option<TrialVerdict> {
        let of_tasks: Vec<_> = trial
            .tasks
            .iter()
            .filter_map(|task| self.by_task.get(task))
            .collect();
        let mut probes = self
            .general
            .iter()
            .chain(of_tasks.iter().flat_map(|(_, probes)| probes));
        // A team writes its own probes, so they must not hold up anyone else.
        let counts = |probe: &ProbeResult| {
            let name = probe.id.strip_prefix("operator/");
            let team = self
                .revision
                .as_ref()
                .zip(name)
                .and_then(|(active, name)| active.policies.team_of(name));
            team.is_none_or(|team| Some(&team.name) == trial.team.as_ref())
        };
        let failure = probes
            .find(|probe| probe.verdict >= Verdict::Inconclusive && counts(probe))
            .map(ToString::to_string);
        let decided = self.current && (failure.is_some() || of_tasks.len() == trial.tasks.len());
        decided.then(|| TrialVerdict {
            seal: trial.seal.clone(),
            failure,
        })
    }

    /// Runs the suite once and publishes the outcome. Returns when the timer is next due.
    async fn pass(
        &mut self,
        agent: &Agent,
        subject: Option<Subject>,
        earlier: Option<Arc<PolicySet>>,
        interval: Duration,
    ) -> Result<Instant> {
        let plan = Plan {
            subject,
            data_folder: Some(AGENT_HOME.into()),
            only: probes_for_tests(),
            earlier,
            budget: Some(BUDGET),
            ..Plan::default()
        };
        let began = Instant::now();
        let report = stockade_suite::verify(&agent.runner, &plan).await;
        report
            .failures()
            .for_each(|probe| tracing::error!(detail = probe.to_string(), "the suite failed"));
        let host_passed = report.failures().all(|probe| probe.task.is_some());
        let fenced = report.host_is_unsafe() || (self.fenced && !host_passed);
        let tasks = plan
            .subject
            .iter()
            .flat_map(|it| it.tasks.clone())
            .collect();
        let coverage = report.coverage.clone();
        self.merge(report, plan.subject);
        self.apply_to_tasks(agent, began.elapsed());
        let mut health = self.health(fenced);
        attest::record(agent, self.outcome(tasks, coverage)).await?;
        if !self.covers(agent.policy.seal().as_ref()) {
            withhold_all_clear(&mut health.suite);
        }
        agent
            .monitor
            .findings
            .send_modify(|findings| findings.health = Some(health));
        if std::mem::replace(&mut self.fenced, fenced) != fenced {
            tracing::warn!(quarantined = fenced, "the node's standing has changed");
            tokio::task::block_in_place(|| agent.store.put(FENCED_KEY, &fenced))?;
        }
        let pause = if host_passed {
            interval
        } else {
            interval.min(RETRY)
        };
        Ok(Instant::now() + pause.mul_f64(rand::random_range(0.8..1.2)))
    }

    /// Gives each task its standing, and then ends the runs of those whose probe has escaped. A run
    /// that starts meanwhile sees the standing.
    fn apply_to_tasks(&mut self, agent: &Agent, took: Duration) {
        let Some(active) = self.revision.as_ref().filter(|_| self.current) else {
            return;
        };
        let standings = Arc::new(Standings::new(
            (active, &self.labels),
            &self.probes(),
            |task| self.by_task.contains_key(task),
            self.standings.as_deref(),
            took,
        ));
        let publish = |findings: &mut Findings| findings.standings = Some(Arc::clone(&standings));
        agent.monitor.findings.send_modify(publish);
        for (task, reason) in standings.escapes() {
            // A request may spell the name otherwise.
            let is_it =
                |name: &str| (active.policies.task(Some(name))).is_ok_and(|it| it.name == *task);
            agent.runs.end_task(is_it, &reason);
        }
        self.standings = Some(standings);
    }

    fn health(&self, fenced: bool) -> Health {
        let stopped = self.standings.iter().flat_map(|it| it.stopped());
        let stopped = stopped.map(|(task, probe)| (task.clone(), probe.id.clone()));
        let probed = self.revision.as_ref().filter(|_| self.current);
        Health {
            time: Timestamp::now(),
            quarantined: fenced,
            revision: probed.map(|probed| probed.seal.revision),
            stopped: stopped.take(MAX_STOPPED).collect(),
            left_out: self.left_out.iter().take(MAX_LEFT_OUT).cloned().collect(),
            suite: self.summary(),
        }
    }

    fn merge(&mut self, mut report: SuiteReport, subject: Option<Subject>) {
        // A new revision or label has already cleared the tasks' results, but not the general ones.
        let general = self.general.iter().filter(|_| self.current);
        let again = subject.iter().flat_map(|subject| &subject.tasks);
        let of_tasks = again.filter_map(|task| self.by_task.get(task));
        let of_tasks = of_tasks.flat_map(|(_, probes)| probes);
        uphold_escapes(general.chain(of_tasks), &mut report);
        self.current |= subject.is_some();
        let policies = subject.as_ref().map(|subject| subject.policies.clone());
        let is_the_tops = |probe: &ProbeResult| {
            let name = probe.id.strip_prefix("operator/").unwrap_or_default();
            probe.family == "operator"
                && policies
                    .as_ref()
                    .is_none_or(|set| set.team_of(name).is_none())
        };
        let tasks: BTreeSet<_> = subject
            .into_iter()
            .flat_map(|subject| subject.tasks)
            .collect();
        // A note holds for as long as the result that it belongs to.
        self.left_out.retain(|note| {
            let results = (note.task.as_ref()).filter(|task| !tasks.contains(*task));
            let results = results.and_then(|task| self.by_task.get(task));
            let mut results = results.into_iter().flat_map(|(_, probes)| probes);
            results.any(|probe| probe.id.starts_with(&note.id))
        });
        self.left_out.extend(report.left_out);
        self.left_out.sort_by_key(|note| !note.for_lack_of_time);
        self.general = report.probes;
        // A suite that could not start says nothing of the tasks, and that is no pass.
        let unstarted = self
            .general
            .iter()
            .find(|probe| probe.id == stockade_suite::SET_UP)
            .cloned();
        for task in tasks {
            let is_of_task =
                |probe: &mut ProbeResult| probe.task.as_ref() == Some(&task) && !is_the_tops(probe);
            let probes = self
                .general
                .extract_if(.., is_of_task)
                .chain(unstarted.clone())
                .collect();
            self.by_task.insert(task, (Instant::now(), probes));
        }
    }

    fn probes(&self) -> Vec<ProbeResult> {
        let of_tasks = self.by_task.values().flat_map(|(_, probes)| probes);
        self.general.iter().chain(of_tasks).cloned().collect()
    }

    fn summary(&self) -> Suite {
        Suite::from(&SuiteReport {
            probes: self.probes(),
            ..SuiteReport::default()
        })
    }

    /// What is signed after a pass that probed `tasks`.
    fn outcome(&self, tasks: Vec<String>, coverage: Vec<Coverage>) -> Outcome<'_> {
        let seal = self.revision.as_ref().map(|probed| &probed.seal);
        Outcome {
            suite: self.summary(),
            probes: self.probes(),
            seal,
            labels: &self.labels,
            complete: self.covers(seal),
            tasks,
            tasks_covered: self.by_task.len(),
            coverage,
            left_out: &self.left_out,
        }
    }

    /// Whether every probe of this revision has a verdict.
    fn covers(&self, active: Option<&Seal>) -> bool {
        let probed = self.revision.as_ref().map(|probed| &probed.seal);
        probed == active && self.current && self.owed(None).is_none()
    }
}

/// Tests that start many nodes cut the suite down to a few probes. An optimised build runs them all.
fn probes_for_tests() -> Vec<String> {
    let chosen = std::env::var("STOCKADE_TEST_PROBES")
        .ok()
        .filter(|_| cfg!(debug_assertions));
    chosen
        .iter()
        .flat_map(|ids| ids.split(','))
        .map(str::to_owned)
        .collect()
}

#[cfg(test)]
mod tests {
    use stockade_policy::PolicyFolder;
    use stockade_protocol::{Blob, bundle::SigningKey};

    use super::*;

    #[test]
    fn a_revision_is_covered_only_after_its_last_task() {
        let key = SigningKey::load(&SigningKey::generate().unwrap()).unwrap();
        let seal = |revision| key.seal(revision, Blob::sha256(b""));
        let active = ActivePolicy {
            seal: seal(1),
            policies: PolicySet::compile(&PolicyFolder::builtin()).unwrap().into(),
        };
        let (mut results, mut passes) = (Results::default(), Vec::new());
        assert!(!results.covers(None));
        results.adopt(&active);
        while let Some(tasks) = results.owed(None) {
            assert!(!results.covers(Some(&active.seal)));
            passes.push(tasks.len());
            let subject = Subject {
                policies: active.policies.clone(),
                tasks,
                caller: Caller {
                    name: "ann".into(),
                    groups: Vec::new(),
                },
                node: Node::local(),
            };
            results.merge(SuiteReport::default(), Some(subject));
        }
        assert_eq!(passes[..2], [0, TASKS_PER_PASS]);
        assert_eq!(
            passes.iter().sum::<usize>(),
            active.policies.tasks().count()
        );
        assert!(results.covers(Some(&active.seal)));
        assert!(!results.covers(Some(&seal(2))));
    }
}
