//! Turns one run into audit events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use stockade_policy::{Action, Answer, Decider, Denial, Grant, Region, Source, Storage, User};
use stockade_protocol::audit::{
    Asked, Decided, Ended, Environment, Event, Granted, GrantedPath, Operated, Started, What,
    clipped,
};
use stockade_protocol::link::{Assignment, Requester};
use stockade_protocol::open::Operation;
use stockade_protocol::port::Port;
use stockade_protocol::run::{Finding, Output, RunId, RunResult, Status};
use stockade_runner::{AuditLog, Progress, RunFacts};
use stockade_scan::{Redactor, Secrets};

use super::{followed::Followed, spool::Spool, tally::Tally};

const MOST_ALLOWED: usize = 1000;
const MOST_DENIED: usize = 200;
const MOST_PATHS: usize = 200;
const MOST_FINDINGS: usize = 200;

/// One run's way into the spool.
pub(crate) struct Journal {
    spool: Arc<Spool>,
    run: RunId,
    task: String,
    requester: Requester,
    policy_hash: String,
    secrets: Secrets,
    state: Mutex<State>,
}

struct State {
    /// Set once the run has its grant.
    decider: Option<Decider>,
    allowed: Tally,
    denied: Tally,
    followed: Followed,
    /// The latest questions that were answered no. A [`Denial`] alone lacks their context.
    questions: Vec<(Denial, BTreeMap<String, String>)>,
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Journal({})", self.run)
    }
}

impl Journal {
    pub(crate) fn new(
        spool: &Arc<Spool>,
        assignment: &Assignment,
        policy_hash: String,
        secrets: Secrets,
    ) -> Self {
        Self {
            spool: Arc::clone(spool),
            run: assignment.id,
            task: assignment.request.task_name().to_owned(),
            requester: assignment.requester.clone(),
            policy_hash,
            secrets,
            state: Mutex::new(State {
                decider: None,
                allowed: Tally::new(MOST_ALLOWED),
                denied: Tally::new(MOST_DENIED),
                followed: Followed::default(),
                questions: Vec::new(),
            }),
        }
    }
}

impl AuditLog for Journal {
    fn on_disk(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.spool.on_disk())
    }

    fn is_full(&self) -> bool {
        *self.spool.full().borrow()
    }

    fn started(&self, job: RunFacts<'_>, grant: &Grant, trace_id: Option<String>) {
        self.state.lock().decider = Some(grant.decider.clone());
        let started = Started {
            request: self.asked(job, &grant.argv),
            grant: granted(grant),
            policy_hash: self.policy_hash.clone(),
            node_version: env!("CARGO_PKG_VERSION").into(),
            suite: self.spool.latest_verdict(),
            trace_id,
        };
        let lost = RunResult::refused(
            self.run,
            "",
            "",
            0,
            Status::Lost,
            "its node died while it ran",
        );
        let ended = What::RunEnded(Ended::new(&lost, None).into());
        self.spool.begin(
            self.event(What::RunStarted(started.into())),
            &self.event(ended),
        );
        self.note_shadows(grant);
    }

    fn answered(&self, answer: Answer<'_>) {
        let mut state = self.state.lock();
        let context = answer
            .context
            .into_iter()
            .map(|(key, value)| (key, self.safe(&value)))
            .collect();
        match answer.decision {
            Ok(allowed) => {
                let decided = Decided {
                    action: answer.action.to_string(),
                    resource: self.safe(answer.resource),
                    context,
                    policies: allowed.policies.clone(),
                    shadowed: allowed.shadowed.clone(),
                    revision: None,
                    reason: None,
                    count: 1,
                };
                let decided = state.followed.stamp(decided);
                self.note(state.allowed.add(decided).map(What::Decision));
            }
            Err(denial) => {
                if state.questions.len() == MOST_DENIED {
                    state.questions.remove(0);
                }
                state.questions.push((denial.clone(), context));
            }
        }
    }

    fn denied(&self, denial: &Denial) {
        let mut state = self.state.lock();
        let asked = state
            .questions
            .iter()
            .rposition(|(answer, _)| answer == denial);
        let decided = Decided {
            resource: self.safe(&denial.resource),
            reason: Some(self.safe(&denial.reason)),
            context: asked
                .map(|nth| state.questions.remove(nth).1)
                .unwrap_or_default(),
            ..denial.into()
        };
        let decided = state.followed.stamp(decided);
        self.note(state.denied.add(decided).map(What::Denial));
    }

    fn progressed(&self, progress: Progress) {
        let mut state = self.state.lock();
        state.followed.note(progress);
        if progress == Progress::Waited {
            self.note(state.denied.catch_up().into_iter().map(What::Denial));
        }
    }

    fn ended(&self, job: RunFacts<'_>, result: &RunResult, start_time: Option<Duration>) {
        let message = result.message.as_deref().map(|message| self.safe(message));
        if self.state.lock().decider.is_none() {
            let request = self.asked(job, &job.request.argv).into();
            self.note([What::RunRefused {
                request,
                status: result.status,
                message,
            }]);
            return result.denials.iter().for_each(|denial| self.denied(denial));
        }
        self.scanned(result);
        let mut state = self.state.lock();
        self.note(state.allowed.rest().map(What::Decision));
        self.note(state.denied.rest().map(What::Denial));
        self.note(
            result
                .limits_hit
                .iter()
                .map(|limit| What::Limit { limit: *limit }),
        );
        let start_us = start_time.map(|time| time.as_micros() as u64);
        let ended = Ended {
            message,
            ..Ended::new(result, start_us)
        };
        self.spool.end(self.event(What::RunEnded(ended.into())));
    }

    fn operating(&self, operation: &Operation) {
        let (both, by_user, time);
        let (name, arguments) = match operation {
            Operation::Exec(exec) => ("exec", exec.argv.as_slice()),
            Operation::Start(start) => {
                by_user = start
                    .user
                    .as_ref()
                    .map(|user| format!("exec as {}", self.safe(user)));
                (by_user.as_deref().unwrap_or("exec"), start.argv.as_slice())
            }
            Operation::ReadAs { path, user } => {
                both = [path.clone(), user.clone()];
                ("read_as", both.as_slice())
            }
            Operation::WriteAs { path, user, .. } => {
                both = [path.clone(), user.clone()];
                ("write_as", both.as_slice())
            }
            Operation::Code(code) => ("code", std::slice::from_ref(&code.source)),
            Operation::Extend { by } => {
                time = [by.to_string()];
                ("extend", time.as_slice())
            }
            Operation::KillAll => ("kill_all", [].as_slice()),
            Operation::Input(_)
            | Operation::Resize { .. }
            | Operation::Attach { .. }
            | Operation::Interrupt { .. }
            | Operation::Status => return,
            Operation::Write { path, .. } => ("write", std::slice::from_ref(path)),
            Operation::Read { path } => ("read", std::slice::from_ref(path)),
            Operation::List { path } => ("list", std::slice::from_ref(path)),
            Operation::Remove { path } => ("remove", std::slice::from_ref(path)),
            Operation::Diff => ("diff", [].as_slice()),
            Operation::DiffExcept { exclude } => ("diff", exclude.as_slice()),
            Operation::WriteInPlace { path, .. } => ("write", std::slice::from_ref(path)),
            Operation::Stat { path, .. } => ("stat", std::slice::from_ref(path)),
            Operation::Move { from, to } => {
                both = [from.clone(), to.clone()];
                ("move", both.as_slice())
            }
            Operation::MakeFolder { path } => ("make_folder", std::slice::from_ref(path)),
            Operation::Watch(watch) => ("watch", std::slice::from_ref(&watch.path)),
            Operation::Upload(upload) => ("upload", std::slice::from_ref(&upload.path)),
            Operation::Download { path, .. } => ("download", std::slice::from_ref(path)),
            Operation::Snapshot(_) => ("snapshot", [].as_slice()),
            Operation::Expose(Port { port, .. }) => ("expose", &[port.to_string()][..]),
            Operation::Forward(Port { port, .. }) => ("forward", &[port.to_string()][..]),
            Operation::Wait { .. } | Operation::Signal { .. } | Operation::Close => return,
        };
        self.note([What::Operation(Operated::new(
            name,
            &self.all_redacted(arguments),
        ))]);
    }

    fn scanned(&self, result: &RunResult) {
        let Some(decider) = self.state.lock().decider.clone() else {
            return;
        };
        let findings = result
            .outputs
            .iter()
            .flat_map(|output| output.findings.iter().map(move |finding| (output, finding)));
        for (nth, (output, finding)) in findings.enumerate() {
            self.found(&decider, output, finding, nth < MOST_FINDINGS);
        }
    }
}

impl Journal {
    /// What shadow forbids would have taken from the run at its start.
    fn note_shadows(&self, grant: &Grant) {
        let decider = &grant.decider;
        let paths = decider.shadowed_paths().into_iter().take(MOST_PATHS);
        let paths = paths
            .map(|(action, path, _)| (action, path.to_string(), decider.access(action, &path)));
        let run = (Action::Run, grant.task.clone(), decider.run(&grant.limits));
        for (action, resource, decision) in paths.chain([run]) {
            if decision.as_ref().is_ok_and(|it| !it.shadowed.is_empty()) {
                self.answered(Answer {
                    action,
                    resource: &resource,
                    context: BTreeMap::new(),
                    decision: &decision,
                });
            }
        }
    }

    /// A finding comes with the decision on its release, which the run's own decider repeats.
    fn found(&self, decider: &Decider, output: &Output, finding: &Finding, listed: bool) {
        self.note(listed.then(|| What::Finding {
            path: self.safe(&output.path),
            finding: finding.kind.clone(),
            detail: self.safe(&finding.detail),
            released: output.released,
        }));
        if let Ok(kind) = finding.kind.parse() {
            // A file that was released had whatever approval it needed.
            let ahead = output.released.then(|| decider.assuming_approval());
            let decider = ahead.as_ref().unwrap_or(decider);
            let decision = decider.release_finding(kind, &output.path, !finding.unchanged);
            // Only where it is false, since a client of the first version cannot replay the key.
            let introduced = finding
                .unchanged
                .then(|| ("introduced".to_owned(), "false".to_owned()));
            self.answered(Answer {
                action: Action::Release,
                resource: &finding.kind,
                context: [("path".to_owned(), output.path.clone())]
                    .into_iter()
                    .chain(introduced)
                    .collect(),
                decision: &decision,
            });
            decision.err().inspect(|denial| self.denied(denial));
        }
    }

    fn asked(&self, job: RunFacts<'_>, argv: &[String]) -> Asked {
        let argv = self.all_redacted(argv);
        Asked::new(
            job.request,
            &self.requester,
            job.revision,
            &job.node.labels,
            &argv,
        )
    }

    /// Redacted before it is cut, or the start of a secret could remain.
    fn safe(&self, text: &str) -> String {
        clipped(&self.redacted(text))
    }

    fn all_redacted(&self, texts: &[String]) -> Vec<String> {
        texts.iter().map(|text| self.redacted(text)).collect()
    }

    fn redacted(&self, text: &str) -> String {
        String::from_utf8_lossy(&Redactor::new(&self.secrets).redact(text.as_bytes())).into()
    }

    fn note(&self, events: impl IntoIterator<Item = What>) {
        events
            .into_iter()
            .for_each(|what| self.spool.add(self.event(what)));
    }

    fn event(&self, what: What) -> Event {
        Event::of_run(self.run, &self.task, &self.requester.name, what)
    }
}

/// Whether it only repeats what holds for the image's `/`.
fn is_plain_image(region: &Region) -> bool {
    let is_whole = region.allowed.write && region.allowed.execute;
    region.source == Source::Image && is_whole && region.path.parent().is_some()
}

fn granted(grant: &Grant) -> Granted {
    let telling = || {
        grant
            .regions
            .iter()
            .filter(|region| !region.respelt && !region.policies.is_empty())
            .filter(|region| !is_plain_image(region))
    };
    let path = |region: &Region| GrantedPath {
        path: clipped(region.path.as_str()),
        access: region.allowed.to_string(),
        policies: region.policies.clone(),
        in_image: region.source == Source::Image,
    };
    Granted {
        policies: grant
            .decider
            .run(&grant.limits)
            .map(|allowed| allowed.policies)
            .unwrap_or_default(),
        limits: grant.limits,
        paths: telling().take(MOST_PATHS).map(path).collect(),
        paths_omitted: telling().count().saturating_sub(MOST_PATHS),
        environment: Environment {
            image: grant.image.clone(),
            user: Some(grant.user).filter(|user| *user != User::default()),
            storage: Some(grant.storage).filter(|storage| *storage != Storage::default()),
            from: grant.from.as_deref().map(clipped),
        },
    }
}
