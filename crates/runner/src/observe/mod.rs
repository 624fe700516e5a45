//! Tells of a run as it goes: to the trace, the metrics and the log, and on a node to the audit log.
//!
//! Only the audit log gets commands, paths and queries. Telemetry goes to other people's systems.

mod audit_log;
mod inputs;
mod metrics;
mod progress;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use stockade_policy::{Action, Answer, Denial, Grant, User, Witness};
use stockade_protocol::open::Operation;
use stockade_protocol::run::{RunResult, Status};
use stockade_telemetry::Span;

pub use self::audit_log::{Activity, AuditLog, Progress, RunFacts};
pub(crate) use self::inputs::InputHashes;

use crate::isolation::{Cause, Command, Error};

/// Watches one run. The default one tells nobody.
#[derive(Clone, Debug, Default)]
pub struct Observer(Option<Arc<Watch>>);

#[derive(Debug)]
struct Watch {
    span: Span,
    /// From the task's first use of the network to its end.
    egress: OnceLock<Span>,
    journal: Option<Box<dyn AuditLog>>,
    taken: Instant,
    start_time: OnceLock<Duration>,
    denials: AtomicU64,
}

impl Observer {
    /// Watches a local run, within the trace that `traceparent` names.
    pub fn local(traceparent: Option<&str>) -> Self {
        Self::new(Span::remote(traceparent).child("run"), None)
    }

    /// Watches a node's run, which also goes to the audit log.
    pub fn on_node(traceparent: Option<&str>, journal: impl AuditLog + 'static) -> Self {
        Self::new(
            Span::remote(traceparent).serve("run"),
            Some(Box::new(journal)),
        )
    }

    fn new(span: Span, journal: Option<Box<dyn AuditLog>>) -> Self {
        Self(Some(Arc::new(Watch {
            span,
            egress: OnceLock::new(),
            journal,
            taken: Instant::now(),
            start_time: OnceLock::new(),
            denials: AtomicU64::new(0),
        })))
    }

    /// A step of the run, which lasts until it is dropped.
    pub(crate) fn step(&self, name: &'static str) -> Span {
        self.0
            .as_ref()
            .map(|watch| watch.span.child(name))
            .unwrap_or_default()
    }

    /// The step in which a command runs. What the command itself traces belongs to it.
    pub(crate) fn task(&self, command: &mut Command) -> Span {
        let step = self.step("task");
        command.env.extend(
            step.traceparent()
                .map(|parent| ("TRACEPARENT".to_owned(), parent)),
        );
        step
    }

    pub(crate) fn witness(&self) -> Option<Arc<dyn Witness>> {
        Some(self.0.clone()?)
    }

    pub(crate) fn granted(&self, job: RunFacts<'_>, grant: &Grant) {
        if let Some((watch, journal)) = self.journal() {
            journal.started(job, grant, watch.span.trace_id());
            if grant.user == User::Root {
                // The grant rests on this decision, which is repeated for the log.
                let decider = grant.decider.witnessed(self.witness());
                decider.be_root(&grant.image_name()).ok();
            }
        }
    }

    /// Starts on what [`Observer::on_record`] will wait for, so that the disk works meanwhile.
    pub(crate) fn begin_recording(&self) {
        if self.is_audited() {
            let this = self.clone();
            tokio::spawn(async move { this.on_record().await.ok() });
        }
    }

    /// Waits until the audit log is sure to hear of the run. No command may start before.
    pub(crate) async fn on_record(&self) -> Result<(), Error> {
        let Some((_, journal)) = self.journal() else {
            return Ok(());
        };
        journal.on_disk().await.map_err(|message| Error {
            cause: Cause::Audit,
            message,
            hint: None,
        })
    }

    /// Notes an operation in an open sandbox. It may be carried out after [`Observer::on_record`].
    pub(crate) fn operating(&self, operation: &Operation) -> Result<(), Error> {
        let only_winds_down = matches!(
            operation,
            Operation::Wait { .. }
                | Operation::Attach { .. }
                | Operation::Signal { .. }
                | Operation::Resize { .. }
                | Operation::Interrupt { .. }
                | Operation::KillAll
                | Operation::Status
                | Operation::Close
        );
        if !only_winds_down && self.journal().is_some_and(|(_, journal)| journal.is_full()) {
            return Err(Error {
                cause: Cause::Audit,
                message:
                    "the node's spool is full, so it starts nothing until the log has caught up"
                        .to_owned(),
                hint: None,
            });
        }
        self.journal()
            .inspect(|(_, journal)| journal.operating(operation));
        Ok(())
    }

    /// Takes the result of such an operation, which may have released files.
    pub(crate) fn operated(&self, result: &RunResult) {
        self.journal()
            .inspect(|(_, journal)| journal.scanned(result));
    }

    /// Whether the run has an audit log.
    pub(crate) fn is_audited(&self) -> bool {
        self.journal().is_some()
    }

    pub(crate) fn note(&self, activity: Activity<'_>) {
        if let Some((_, journal)) = self.journal() {
            journal.noted(activity);
        }
    }

    /// Something to show a caller's files to. [`Observer::note_inputs`] then records them.
    pub(crate) fn input_hashes(&self) -> InputHashes {
        InputHashes::new(self.is_audited())
    }

    pub(crate) fn note_inputs(&self, hashes: InputHashes) {
        if let Some(inputs) = hashes.finish() {
            self.note(Activity::Inputs(inputs));
        }
    }

    /// How often the task has been denied something so far.
    pub(crate) fn denials(&self) -> u64 {
        (self.0.as_ref()).map_or(0, |watch| watch.denials.load(Ordering::Relaxed))
    }

    pub(crate) fn command_started(&self) {
        if let Some(watch) = &self.0 {
            watch.start_time.get_or_init(|| watch.taken.elapsed());
        }
    }

    /// Takes the result of a run, granted or not. On a node it is then on disk.
    pub async fn ended(&self, job: RunFacts<'_>, result: &RunResult) {
        let Some(watch) = &self.0 else { return };
        let start_time = watch.start_time.get().copied();
        if let Some(journal) = &watch.journal {
            journal.ended(job, result, start_time);
            // A spool that fails stops the node, and the caller should still learn what happened.
            journal.on_disk().await.ok();
        }
        metrics::count(result, start_time);
        watch.egress.get().inspect(|egress| egress.end());
        describe(&watch.span, job, result);
        watch.span.end();
    }

    fn journal(&self) -> Option<(&Watch, &dyn AuditLog)> {
        let watch = self.0.as_deref()?;
        Some((watch, watch.journal.as_deref()?))
    }
}

fn describe(span: &Span, job: RunFacts<'_>, result: &RunResult) {
    span.set("stockade.run.id", job.id.to_string());
    span.set("stockade.task", result.task.clone());
    span.set("stockade.caller", job.caller.name.clone());
    span.set("stockade.node", job.node.name.clone());
    span.set("stockade.revision", job.revision as i64);
    span.set("stockade.status", result.status.to_string());
    span.set("stockade.denials", result.denials.len() as i64);
    if let Some(code) = result.exit_code {
        span.set("process.exit.code", i64::from(code));
    }
    if result.status != Status::Exited {
        span.fail(result.status.to_string());
    }
    let (run, status) = (job.id, result.status);
    span.in_scope(
        || tracing::info!(%run, task = result.task, caller = job.caller.name, %status, "run ended"),
    );
}

impl Watch {
    fn trace(&self, verdict: &'static str, action: &str, resource: &str, policies: &[String]) {
        if action.parse().is_ok_and(Action::is_on_image) {
            let facts = [("stockade.action", action), ("stockade.resource", resource)];
            return self.span.event(verdict, || {
                facts.map(|(key, value)| (key, value.to_owned()))
            });
        }
        let target = match resource.split_once('/') {
            Some((target, _path)) if action != Action::Install.as_str() => target,
            _ => resource,
        };
        let egress = self.egress.get_or_init(|| self.span.child("egress"));
        egress.event(verdict, || {
            [
                ("stockade.action", action.to_owned()),
                ("stockade.resource", target.to_owned()),
                ("stockade.policies", policies.join(",")),
            ]
        });
    }
}

impl Witness for Watch {
    fn answered(&self, answer: Answer<'_>) {
        if let Ok(allowed) = answer.decision {
            self.trace(
                "allowed",
                answer.action.as_str(),
                answer.resource,
                &allowed.policies,
            );
        }
        if let Some(journal) = &self.journal {
            journal.answered(answer);
        }
    }

    fn denied(&self, denial: &Denial) {
        self.denials.fetch_add(1, Ordering::Relaxed);
        self.trace("denied", &denial.action, &denial.resource, &denial.policies);
        if let Some(journal) = &self.journal {
            journal.denied(denial);
        }
    }
}
