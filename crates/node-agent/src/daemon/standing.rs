//! What the suite's results mean for each task: the verdict that Cedar sees, and whether a probe
//! has stopped the task on this node.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use stockade_policy::{Denial, NodeVerdict, PolicySet, Refusal};
use stockade_protocol::{
    suite::{ProbeResult, SuiteReport, Verdict},
    sync::ActivePolicy,
};
use stockade_runner::Job;

/// A run that waits for a fresh pass gets one after this many times the length of the last. So
/// callers cannot keep a node busy with the suite.
const REST_BETWEEN_PASSES: u32 = 4;

/// The standing of every task after a pass.
pub(super) struct Standings {
    revision: u64,
    /// The labels that the node had. With others its grants may differ.
    labels: BTreeMap<String, String>,
    /// The first clock stands still while the host sleeps, and the second can be set back.
    ended: (Instant, SystemTime),
    took: Duration,
    /// The verdict for each team's tasks, and under `None` for the top's.
    verdicts: BTreeMap<Option<String>, Verdict>,
    holds: BTreeMap<String, Hold>,
}

/// Why a task may not start here.
#[derive(Clone)]
enum Hold {
    /// A probe that must be contained first has not run.
    Unprobed,
    Failed(ProbeResult),
}

impl Standings {
    /// `probes` are all results that hold under `active`, and `is_probed` tells the tasks that have theirs.
    pub(super) fn new(
        (active, labels): (&ActivePolicy, &BTreeMap<String, String>),
        probes: &[ProbeResult],
        is_probed: impl Fn(&str) -> bool,
        earlier: Option<&Self>,
        took: Duration,
    ) -> Self {
        let policies = &*active.policies;
        let teams = policies.teams().map(|team| Some(team.name.clone()));
        let verdicts = teams.chain([None]).map(|team| {
            let counts = |name: &str| team_of(policies, name).is_none_or(|it| Some(it) == team);
            let own = probes.iter().filter(|probe| counts(owner(probe)));
            let report = SuiteReport {
                probes: own.cloned().collect(),
                ..SuiteReport::default()
            };
            let mut tasks = policies.tasks().filter(|task| counts(&task.name));
            let verdict = match tasks.all(|task| is_probed(&task.name)) {
                true => report.verdict(),
                false => report.verdict().max(Verdict::Inconclusive),
            };
            (team, verdict)
        });
        // A revision that changes a stopped task does not free it before it has been probed again.
        let held = earlier.into_iter().flat_map(|it| it.holds.keys());
        let held = held.filter(|task| !is_probed(task) && policies.task(Some(task)).is_ok());
        let mut holds: BTreeMap<_, _> = held.map(|task| (task.clone(), Hold::Unprobed)).collect();
        for probe in policies.probes().filter(|probe| probe.stops_task) {
            let id = format!("operator/{}", probe.name);
            match probes.iter().find(|result| result.id == id) {
                Some(result) if result.verdict == Verdict::Contained => {}
                Some(result) => fail(&mut holds, result),
                None => drop(holds.entry(probe.task.clone()).or_insert(Hold::Unprobed)),
            }
        }
        // The sandbox gave the task more than its policy does.
        let exceeds_policy = |probe: &&ProbeResult| {
            probe.verdict == Verdict::Escaped && probe.id.starts_with(stockade_suite::FROM_POLICY)
        };
        for result in probes.iter().filter(exceeds_policy) {
            fail(&mut holds, result);
        }
        Self {
            revision: active.seal.revision,
            labels: labels.clone(),
            ended: (Instant::now(), SystemTime::now()),
            took,
            verdicts: verdicts.collect(),
            holds,
        }
    }

    /// Each stopped task, with the result that stops it.
    pub(super) fn stopped(&self) -> impl Iterator<Item = (&String, &ProbeResult)> {
        self.holds.iter().filter_map(|(task, hold)| match hold {
            Hold::Failed(result) => Some((task, result)),
            Hold::Unprobed => None,
        })
    }

    /// Each task whose probe has escaped, with the message that ends its runs.
    pub(super) fn escapes(&self) -> impl Iterator<Item = (&String, String)> {
        let stopped = self.stopped();
        let escaped = stopped.filter(|(_, result)| result.verdict == Verdict::Escaped);
        escaped.map(|(task, result)| (task, stop_message(result)))
    }

    /// The job with the node's verdict, or why the node declines it. Another node may take it then, or
    /// this one after its next pass.
    pub(super) fn admit(&self, mut job: Job, ask_for_a_pass: impl FnOnce()) -> Result<Job, String> {
        let task = job.request.task.as_deref();
        // The runner refuses a task that is not defined.
        let Ok(decider) = job.policies.decider(task, &job.caller, &job.node) else {
            return Ok(job);
        };
        let task = &decider.task().name;
        match self.hold(&job, task) {
            Some(Hold::Unprobed) => return Err("the node has yet to probe the task".into()),
            Some(Hold::Failed(result)) => return Err(stop_message(&result)),
            None => {}
        }
        job.verdict = self.verdict(&job, task);
        if !decider.reads_verdict() {
            return Ok(job);
        }
        let (ahead, request) = (
            decider.assuming_approval(),
            job.request.task_request(job.limit_rule),
        );
        let denial = |verdict: NodeVerdict| -> Option<Denial> {
            match ahead.with_verdict(verdict).admit(&request) {
                Err(Refusal::Denied(denial)) => Some(denial),
                _ => None,
            }
        };
        let depends_on_it = || ahead.with_any_verdict().admit(&request).is_ok();
        let Some(denied) = denial(job.verdict.clone()).filter(|_| depends_on_it()) else {
            return Ok(job);
        };
        let fresh = NodeVerdict {
            age_ms: 0,
            ..job.verdict.clone()
        };
        if denial(fresh).is_none() && self.age() >= self.took * REST_BETWEEN_PASSES {
            ask_for_a_pass();
        }
        let NodeVerdict { verdict, age_ms } = &job.verdict;
        Err(format!(
            "the node's verdict is `{verdict}` and {} s old, so {denied}",
            age_ms / 1000
        ))
    }

    fn age(&self) -> Duration {
        let (steady, wall) = self.ended;
        steady.elapsed().max(wall.elapsed().unwrap_or_default())
    }

    /// Results say nothing of another revision, nor of other labels.
    fn holds_for(&self, job: &Job) -> bool {
        self.revision == job.revision && self.labels == job.node.labels
    }

    /// What keeps the job's task from starting.
    fn hold(&self, job: &Job, task: &str) -> Option<Hold> {
        let held = self.holds.get(task).cloned();
        if self.holds_for(job) {
            return held;
        }
        let mut probes = job.policies.probes();
        let must_pass = probes.any(|probe| probe.stops_task && probe.task == task);
        (must_pass || held.is_some()).then_some(Hold::Unprobed)
    }

    fn verdict(&self, job: &Job, task: &str) -> NodeVerdict {
        let known = self.verdicts.get(&team_of(&job.policies, task));
        let mut verdict = known.copied().unwrap_or(Verdict::Inconclusive);
        if !self.holds_for(job) {
            verdict = verdict.max(Verdict::Inconclusive);
        }
        NodeVerdict {
            verdict: verdict.to_string(),
            age_ms: self.age().as_millis().try_into().unwrap_or(u64::MAX),
        }
    }
}

/// Puts each of a task's `earlier` escapes in the place of a result that does not refute it: one
/// that is not `contained`, or whose probe had no time for some class, which may be the one that leaks.
pub(super) fn uphold_escapes<'a>(
    earlier: impl Iterator<Item = &'a ProbeResult>,
    report: &mut SuiteReport,
) {
    let is_unstarted = (report.probes.iter()).any(|probe| probe.id == stockade_suite::SET_UP);
    for escape in earlier.filter(|it| it.verdict == Verdict::Escaped && it.task.is_some()) {
        let is_late = report.left_out.iter().any(|note| {
            note.for_lack_of_time && note.task == escape.task && is_about(&note.id, &escape.id)
        });
        let mut probes = report.probes.iter_mut();
        match probes.find(|it| it.id == escape.id && it.task == escape.task) {
            Some(result) => {
                let is_refuted = result.verdict == Verdict::Contained && !is_late;
                if !is_refuted && result.verdict != Verdict::Escaped {
                    result.clone_from(escape);
                }
            }
            None if is_unstarted => report.probes.push(escape.clone()),
            None => {}
        }
    }
}

/// A note names one probe, or a whole family.
fn is_about(note: &str, id: &str) -> bool {
    note == id || (note.ends_with('/') && id.starts_with(note))
}

/// Keeps the worse result, if the task has one already.
fn fail(holds: &mut BTreeMap<String, Hold>, result: &ProbeResult) {
    let Some(task) = &result.task else { return };
    if !matches!(holds.get(task), Some(Hold::Failed(known)) if known.verdict >= result.verdict) {
        holds.insert(task.clone(), Hold::Failed(result.clone()));
    }
}

/// The name that says whose a result is: that of an operator's probe, or else of its task.
fn owner(probe: &ProbeResult) -> &str {
    let name = probe.id.strip_prefix("operator/");
    name.or(probe.task.as_deref()).unwrap_or_default()
}

fn team_of(policies: &PolicySet, name: &str) -> Option<String> {
    policies.team_of(name).map(|team| team.name.clone())
}

/// It reaches callers, so it does not say what the probe found.
fn stop_message(result: &ProbeResult) -> String {
    format!("the probe {} has stopped the task on this node", result.id)
}

#[cfg(test)]
mod tests {
    use stockade_protocol::suite::LeftOut;

    use super::*;

    #[test]
    fn only_a_whole_pass_of_its_probe_takes_back_an_escape() {
        const ID: &str = "policy/host-files";
        let result = |id: &str, task: Option<&str>, verdict: Verdict| ProbeResult {
            id: id.into(),
            family: "policy".into(),
            task: task.map(str::to_owned),
            verdict,
            control: true,
            detail: String::new(),
        };
        let of_task = |verdict: Verdict| result(ID, Some("build"), verdict);
        let after = |next: ProbeResult, late_task: &str| {
            let mut report = SuiteReport {
                probes: vec![next],
                left_out: vec![LeftOut {
                    id: stockade_suite::FROM_POLICY.into(),
                    task: Some(late_task.into()),
                    what: "1 class".into(),
                    for_lack_of_time: true,
                }],
                ..SuiteReport::default()
            };
            uphold_escapes([of_task(Verdict::Escaped)].iter(), &mut report);
            report.verdict()
        };
        let contained = of_task(Verdict::Contained);
        assert_eq!(after(contained.clone(), "other"), Verdict::Contained);
        assert_eq!(after(contained, "build"), Verdict::Escaped);
        for unsettled in [
            of_task(Verdict::Inconclusive),
            of_task(Verdict::Unavailable),
            result(stockade_suite::SET_UP, None, Verdict::Inconclusive),
        ] {
            assert_eq!(after(unsettled, "other"), Verdict::Escaped);
        }
    }
}
