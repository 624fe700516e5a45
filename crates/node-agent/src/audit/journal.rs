//! Turns one run into audit events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use stockade_policy::{Action, Answer, Decider, Denial, Grant, Region, Source, Storage, User};
use stockade_protocol::audit::{
    Asked, Decided, Ended, Environment, Event, Granted, GrantedPath, Operated, Started, Traffic,
    What, clipped,
};
use stockade_protocol::link::{Assignment, Requester};
use stockade_protocol::open::Operation;
use stockade_protocol::port::Port;
use stockade_protocol::run::{Finding, Output, RunId, RunResult, Status};
use stockade_runner::isolation::ProgramStart;
use stockade_runner::{Activity, AuditLog, Progress, RunFacts};
use stockade_scan::Secrets;

use super::{cleaner::Cleaner, followed::Followed, programs::Programs, spool::Spool, tally::Tally};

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
    cleaner: Cleaner,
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
    /// Set if the task has them recorded.
    programs: Option<Programs>,
    traffic: Vec<Traffic>,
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
            cleaner: Cleaner::new(secrets),
            state: Mutex::new(State {
                decider: None,
                allowed: Tally::new(MOST_ALLOWED),
                denied: Tally::new(MOST_DENIED),
                followed: Followed::default(),
                questions: Vec::new(),
                programs: None,
                traffic: Vec::new(),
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
        self.state.lock().programs = grant.decider.task().record_programs.then(Programs::default);
        let (request, findings) = self.asked(job, &grant.argv);
        let started = Started {
            request,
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
        self.note(findings);
        self.note_shadows(grant);
    }

    fn answered(&self, answer: Answer<'_>) {
        let mut state = self.state.lock();
        let safe = |text: &str| match answer.action {
            Action::Request => self.safe_request(text, answer.decision.is_ok()),
            _ => self.safe(text),
        };
        let resource = safe(answer.resource);
        let context = (answer.context.iter())
            .map(|(key, value)| (key.clone(), safe(value)))
            .collect();
        match answer.decision {
            Ok(allowed) => {
                let decided = Decided {
                    action: answer.action.to_string(),
                    resource,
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
            let (request, findings) = self.asked(job, &job.request.argv);
            self.note([What::RunRefused {
                request: request.into(),
                status: result.status,
                message,
            }]);
            self.note(findings);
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
        self.note(
            state
                .programs
                .as_mut()
                .and_then(Programs::rest)
                .map(What::Operation),
        );
        let start_us = start_time.map(|time| time.as_micros() as u64);
        let ended = Ended {
            message,
            traffic: std::mem::take(&mut state.traffic),
            programs: state.programs.as_ref().map(Programs::count),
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
        let (arguments, findings) = self.cleaner.command(arguments);
        self.note([What::Operation(Operated::new(name, &arguments))]);
        self.note(findings);
    }

    fn noted(&self, activity: Activity<'_>) {
        match activity {
            Activity::Program(program) => self.note_program(&program),
            Activity::Inputs(mut inputs) => {
                for file in &mut inputs.files {
                    file.path = self.safe(&file.path);
                }
                self.note([What::Operation(Operated {
                    inputs: Some(inputs.into()),
                    ..Operated::new("inputs", &[])
                })]);
            }
            Activity::Printed {
                stream,
                what,
                released,
            } => {
                self.note(self.cleaner.finding(stream, what, released));
            }
            Activity::Traffic(traffic) => self.state.lock().traffic = traffic,
            Activity::Kept(kept) => {
                let arguments = [kept.id.to_string(), kept.sha256.clone()];
                self.note([What::Operation(Operated::new("kept", &arguments))]);
            }
        }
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

    fn note_program(&self, start: &ProgramStart) {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let file = start.file.as_ref().map(|file| self.safe(&text(file)));
        let name = if start.is_confirmed {
            "program"
        } else {
            "program_attempt"
        };
        let mut findings = Vec::new();
        let describe = || {
            let arguments;
            (arguments, findings) = self
                .cleaner
                .command(&Vec::from_iter(start.arguments.iter().map(text)));
            let mut record = Operated::new(name, &arguments);
            record
                .arguments
                .extend(start.has_more.then(|| "…(more)".to_owned()));
            record.program = file.clone();
            record
        };
        let mut state = self.state.lock();
        let programs = state.programs.get_or_insert_default();
        let record = programs.add(file.as_deref().unwrap_or_default(), describe);
        self.note(record.map(What::Operation).into_iter().chain(findings));
    }

    /// Also returns the findings in the command, which belong after the run's first record.
    fn asked(&self, job: RunFacts<'_>, argv: &[String]) -> (Asked, Vec<What>) {
        let (argv, findings) = self.cleaner.command(argv);
        let mut asked = Asked::new(
            job.request,
            &self.requester,
            job.revision,
            &job.node.labels,
            &argv,
        );
        asked.node_verdict = Some(job.verdict.clone());
        (asked, findings)
    }

    fn safe(&self, text: &str) -> String {
        self.cleaner.text(text).text
    }

    /// The same for a part of a request, in which a credential is a finding.
    fn safe_request(&self, text: &str, was_sent: bool) -> String {
        let masked = self.cleaner.text(text);
        let found = masked.found.iter();
        self.note(found.filter_map(|what| self.cleaner.finding("request", what, was_sent)));
        masked.text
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
