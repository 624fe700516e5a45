//! The fleet's metrics, for `/metrics` and OTLP alike.
//!
//! Counters follow the audit log: the replica that stores an event counts it, so their sum over
//! replicas counts each once. Gauges are each replica's view of the whole fleet.

mod tasks;

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::Timestamp;
use parking_lot::Mutex;
use stockade_protocol::{
    audit::{Event, What},
    run::Status,
    suite::Verdict,
};
use stockade_telemetry::{Counter, Histogram, KeyValue, meter, seconds};

use self::tasks::ByTask;
pub(crate) use self::tasks::label_tasks_of;
use crate::wire::{NodeState, NodeSummary};

const NODES: &str = "stockade.nodes";
const CLONED: &str = "stockade.nodes.cloned";
const RUNNING: &str = "stockade.tasks.running";
const CAPACITY: &str = "stockade.tasks.capacity";
const PROBES: &str = "stockade.suite.nodes";
const SUITE_AGE: &str = "stockade.suite.age_seconds";
const REVISION: &str = "stockade.policy.revision";
const STORE: &str = "stockade.store.bytes";
const GAUGES: [(&str, &str); 8] = [
    (STORE, "The room that the store takes on disk"),
    (NODES, "Enrolled nodes, by state"),
    (
        CLONED,
        "Nodes that are shut out because their key had two holders",
    ),
    (RUNNING, "Tasks that run now"),
    (CAPACITY, "Tasks that the ready nodes can run at once"),
    (
        PROBES,
        "Nodes, by their latest verdict for each family of probes",
    ),
    (
        SUITE_AGE,
        "The longest time since a connected node ran the suite",
    ),
    (REVISION, "The revision that the whole fleet should hold"),
];

/// Each gauge's value for each set of labels.
type Readings = BTreeMap<(&'static str, Vec<(&'static str, String)>), u64>;

static READINGS: Mutex<Readings> = Mutex::new(BTreeMap::new());
static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(Instruments::new);

struct Instruments {
    by_task: ByTask,
    runs: Counter<u64>,
    denials: Counter<u64>,
    limits: Counter<u64>,
    findings: Counter<u64>,
    refusals: Counter<u64>,
    records: Counter<u64>,
    write_failures: Counter<u64>,
    start: Histogram<f64>,
    duration: Histogram<f64>,
    delay: Histogram<f64>,
}

impl Instruments {
    fn new() -> Self {
        let meter = meter();
        for (name, description) in GAUGES {
            let gauge = meter
                .u64_observable_gauge(name)
                .with_description(description);
            let gauge = gauge.with_callback(move |gauge| {
                for ((_, labels), value) in
                    READINGS.lock().iter().filter(|((of, _), _)| *of == name)
                {
                    let labels = labels
                        .iter()
                        .map(|(key, value)| KeyValue::new(*key, value.clone()));
                    gauge.observe(*value, &labels.collect::<Vec<_>>());
                }
            });
            gauge.build();
        }
        let counter = |name, description| {
            meter
                .u64_counter(name)
                .with_description(description)
                .build()
        };
        let instruments = Self {
            by_task: ByTask::new(),
            runs: counter(
                "stockade.runs",
                "Runs that ended or were refused, by status",
            ),
            denials: counter("stockade.denials", "Denials, by action"),
            limits: counter("stockade.limits", "Runs that reached a limit, by limit"),
            findings: counter("stockade.findings", "Findings in outputs, by kind"),
            refusals: counter(
                "stockade.refusals",
                "Callers, nodes and bundles that were turned away",
            ),
            records: counter("stockade.audit.records", "Records added to the audit log"),
            write_failures: counter(
                "stockade.audit.write_failures",
                "Failed writes to the audit log",
            ),
            start: seconds(
                "stockade.run.start",
                "From a node's taking a run to the start of its command",
            ),
            duration: seconds("stockade.run.duration", "How long tasks ran"),
            delay: seconds(
                "stockade.audit.delay",
                "From an event to its record in the audit log",
            ),
        };
        // Prometheus sees no increase in a series that is born at 1, and alerts depend on these.
        instruments.write_failures.add(0, &[]);
        instruments
            .refusals
            .add(0, &label("action", "bundle_refused"));
        instruments.findings.add(0, &label("finding", "secret"));
        for status in [Status::Exited, Status::Error, Status::Lost] {
            instruments.runs.add(0, &label("status", status));
        }
        instruments.runs.add(0, &label("status", "turned_away"));
        instruments
    }

    fn count(&self, event: &Event) {
        self.records.add(1, &[]);
        self.delay.record(
            Timestamp::now()
                .duration_since(event.time)
                .as_secs_f64()
                .max(0.0),
            &[],
        );
        let status = final_status(event);
        if let Some(status) = &status {
            self.runs.add(1, &label("status", status));
        }
        self.by_task.count(event, status);
        match &event.what {
            What::RunEnded(ended) => {
                if let Some(start_us) = ended.start_us {
                    self.start.record(start_us as f64 / 1e6, &[]);
                    self.duration.record(ended.usage.wall_ms as f64 / 1e3, &[]);
                }
            }
            What::Denial(denial) => self
                .denials
                .add(denial.count, &label("action", &denial.action)),
            What::Limit { limit } => self.limits.add(1, &label("limit", limit)),
            What::Finding { finding, .. } => self.findings.add(1, &label("finding", finding)),
            What::Refusal(refusal) => self
                .refusals
                .add(refusal.count, &label("action", &refusal.action)),
            _ => {}
        }
    }
}

/// The label `status` of the run that an event ends.
fn final_status(event: &Event) -> Option<String> {
    match &event.what {
        What::RunEnded(ended) => Some(ended.status.to_string()),
        // A full fleet, or a caller at its cap, is no failure of Stockade's.
        What::RunRefused {
            status: Status::Error,
            ..
        } if event.node.is_none() => Some("turned_away".into()),
        What::RunRefused { status, .. } => Some(status.to_string()),
        _ => None,
    }
}

fn label(key: &'static str, value: impl ToString) -> [KeyValue; 1] {
    [KeyValue::new(key, value.to_string())]
}

/// Counts an event that this replica has added to the audit log.
pub(crate) fn count(event: &Event) {
    INSTRUMENTS.count(event);
}

pub(crate) fn count_write_failure() {
    INSTRUMENTS.write_failures.add(1, &[]);
}

/// Makes the metrics exist, even if nothing has been counted yet.
pub(crate) fn register() {
    LazyLock::force(&INSTRUMENTS);
}

/// Brings the gauges up to date. `revision` is the one that the whole fleet should hold.
pub(crate) fn set_gauges(nodes: &[NodeSummary], revision: u64) {
    let mut readings = Readings::from([
        ((NODES, vec![("state", NodeState::Ready.to_string())]), 0),
        ((CLONED, Vec::new()), 0),
        ((RUNNING, Vec::new()), 0),
        ((CAPACITY, Vec::new()), 0),
    ]);
    nodes.iter().for_each(|node| add_node(&mut readings, node));
    readings.insert((REVISION, Vec::new()), revision);
    let mut current = READINGS.lock();
    readings.extend(current.remove_entry(&(STORE, Vec::new())));
    *current = readings;
}

/// A size that is not known is not reported.
pub(crate) fn set_store_size(bytes: Option<u64>) {
    let mut readings = READINGS.lock();
    readings.remove(&(STORE, Vec::new()));
    readings.extend(bytes.map(|bytes| ((STORE, Vec::new()), bytes)));
}

fn add_node(readings: &mut Readings, node: &NodeSummary) {
    let mut add =
        |gauge, labels, amount: u64| *readings.entry((gauge, labels)).or_default() += amount;
    add(NODES, vec![("state", node.state.to_string())], 1);
    add(RUNNING, Vec::new(), node.running as u64);
    if let Some(cloned) = &node.cloned {
        let addresses = cloned.addresses.join(" ");
        let labels = vec![("node", node.id.clone()), ("addresses", addresses)];
        return add(CLONED, labels, 1);
    }
    let Some(report) = node
        .report
        .as_ref()
        .filter(|_| node.state != NodeState::Revoked)
    else {
        return;
    };
    if node.state == NodeState::Ready {
        add(CAPACITY, Vec::new(), report.facts.capacity.into());
    }
    let Some(health) = &report.suite else { return };
    for (family, worst) in &health.suite.families {
        for verdict in [
            Verdict::Contained,
            Verdict::Unavailable,
            Verdict::Inconclusive,
            Verdict::Escaped,
        ] {
            add(
                PROBES,
                vec![("family", family.clone()), ("verdict", verdict.to_string())],
                (verdict == *worst).into(),
            );
        }
    }
    if node.state != NodeState::Offline {
        let age = Timestamp::now()
            .duration_since(health.time)
            .as_secs()
            .try_into()
            .unwrap_or(0);
        let oldest = readings.entry((SUITE_AGE, Vec::new())).or_default();
        *oldest = age.max(*oldest);
    }
}
