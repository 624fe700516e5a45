//! Counters by task and team.
//!
//! A caller can ask for a task of any name, so a label is only ever a name in the live policy, and
//! only one of the first that this replica counted.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use stockade_policy::PolicySet;
use stockade_protocol::audit::{Event, What};
use stockade_telemetry::{Counter, KeyValue, meter};

/// With the statuses of a run, these stay below the 2,000 series that OpenTelemetry keeps of a metric.
const MOST_TASKS: usize = 150;
const MOST_TEAMS: usize = 50;
const OTHER: &str = "(other)";

type LivePolicy = Box<dyn Fn() -> Option<Arc<PolicySet>> + Send>;

static LIVE_POLICY: Mutex<Option<LivePolicy>> = Mutex::new(None);

/// Says where the live policy is, whose tasks and teams get labels of their own.
pub(crate) fn label_tasks_of(live: impl Fn() -> Option<Arc<PolicySet>> + Send + 'static) {
    *LIVE_POLICY.lock() = Some(Box::new(live));
}

pub(super) struct ByTask {
    names: Mutex<Names>,
    runs: Counter<u64>,
    denials: Counter<u64>,
    limits: Counter<u64>,
    findings: Counter<u64>,
    wall: Counter<f64>,
    cpu: Counter<f64>,
}

impl ByTask {
    pub(super) fn new() -> Self {
        let meter = meter();
        let count = |name, about| meter.u64_counter(name).with_description(about).build();
        let time = |name, about| {
            let counter = meter.f64_counter(name).with_description(about);
            counter.with_unit("s").build()
        };
        Self {
            names: Mutex::default(),
            runs: count(
                "stockade.task.runs",
                "Runs that ended or were refused, by task",
            ),
            denials: count("stockade.task.denials", "Denials, by task"),
            limits: count("stockade.task.limits", "Limits that were reached, by task"),
            findings: count("stockade.task.findings", "Findings, by task"),
            wall: time("stockade.task.wall", "How long runs lasted, by task"),
            cpu: time("stockade.task.cpu", "The processor time of runs, by task"),
        }
    }

    /// `status` is that of the run which the event ends, if it ends one.
    pub(super) fn count(&self, event: &Event, status: Option<String>) {
        let Some(task) = &event.task else { return };
        let labels = || {
            let live = LIVE_POLICY.lock().as_ref().and_then(|live| live());
            let (task, team) = self.names.lock().of(live.as_deref(), task);
            vec![KeyValue::new("task", task), KeyValue::new("team", team)]
        };
        if let Some(status) = status {
            let mut labels = labels();
            // Prometheus sees no increase in a series that is born above 0.
            for counter in [&self.denials, &self.limits, &self.findings] {
                counter.add(0, &labels);
            }
            if let What::RunEnded(ended) = &event.what {
                self.wall.add(ended.usage.wall_ms as f64 / 1e3, &labels);
                self.cpu.add(ended.usage.cpu_ms as f64 / 1e3, &labels);
            }
            labels.push(KeyValue::new("status", status));
            self.runs.add(1, &labels);
        }
        match &event.what {
            What::Denial(denial) => self.denials.add(denial.count, &labels()),
            What::Limit { .. } => self.limits.add(1, &labels()),
            What::Finding { .. } => self.findings.add(1, &labels()),
            _ => {}
        }
    }
}

/// The names that have labels.
#[derive(Default)]
struct Names {
    tasks: BTreeSet<String>,
    teams: BTreeSet<String>,
}

impl Names {
    /// The labels `task` and `team`. A task of no team has an empty one.
    fn of(&mut self, live: Option<&PolicySet>, task: &str) -> (String, String) {
        let team = live.and_then(|live| live.team_of(task));
        let team = team.map(|team| admit(&mut self.teams, MOST_TEAMS, &team.name));
        let task = match live.and_then(|live| live.task(Some(task)).ok()) {
            Some(known) => admit(&mut self.tasks, MOST_TASKS, &known.name),
            None => OTHER.to_owned(),
        };
        (task, team.unwrap_or_default())
    }
}

fn admit(names: &mut BTreeSet<String>, most: usize, name: &str) -> String {
    if names.len() < most {
        names.insert(name.to_owned());
    }
    names.get(name).map_or(OTHER, String::as_str).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_names_get_labels_and_they_keep_them() {
        let mut names = BTreeSet::new();
        let labels = ["a", "b", "c", "a"].map(|name| admit(&mut names, 2, name));
        assert_eq!(labels, ["a", "b", OTHER, "a"]);
    }
}
