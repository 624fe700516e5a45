//! What this host can enforce, and how to fix what it cannot.

use serde::Serialize;
use stockade_policy::Limits;
use stockade_protocol::run::{RunRequest, Status};
use stockade_protocol::{Code, Problem};
use tokio::sync::mpsc;

use crate::isolation::{Error, guards};
use crate::local::{self, LocalRun};
use crate::run::Runner;
use crate::run::sandbox_limits;

/// The outcome of trying one guard.
#[derive(Debug, Serialize)]
pub struct Check {
    /// The guard.
    pub name: &'static str,
    /// Whether tasks can have it.
    pub ok: bool,
    /// What was found.
    pub detail: String,
    /// What to do about a failure, where that is known.
    pub fix: Option<String>,
}

/// Names this host: its distribution, what that runs on, and its kernel.
pub fn host() -> String {
    guards::describe()
}

/// Tries each guard alone, and then all together on a real task. The caller must have one thread.
pub fn examine() -> Vec<Check> {
    let user = if rustix::process::geteuid().is_root() {
        "a user of its own"
    } else {
        "you"
    };
    let limits = sandbox_limits(&Limits::default());
    let mut checks = vec![
        check("namespaces", guards::check_namespaces(), |()| {
            format!("each task runs as {user}")
        }),
        check("landlock", try_landlock(), |found| found),
        check("seccomp", guards::check_seccomp(), |()| {
            "the filter loads".to_owned()
        }),
        check("cgroups", guards::check_cgroups(&limits), |version| {
            format!("{version}, with limits on memory, processes and processors")
        }),
    ];
    if checks.iter().all(|check| check.ok) {
        checks.push(match run_a_task() {
            Ok(()) => passed("sandbox", "a task ran with every guard on".to_owned()),
            Err(Problem { message, hint, .. }) => failed("sandbox", message, hint),
        });
    }
    checks
}

/// Tries root inside, which only some tasks ask for. The caller must have one thread.
pub fn examine_root() -> Check {
    let ids = if rustix::process::geteuid().is_root() {
        "ids of its own"
    } else {
        "your subordinate ids"
    };
    check("root", guards::check_root_inside(), |()| {
        format!("a task can be root inside, with {ids}")
    })
}

fn try_landlock() -> Result<String, Error> {
    let kernel = rustix::system::uname();
    let kernel = kernel.release().to_string_lossy();
    let abi = guards::check_landlock()?;
    let mut sentences = vec![format!("ABI {abi}, on Linux {kernel}")];
    sentences.extend(guards::check_landlock_ruleset()?);
    Ok(sentences.join(". "))
}

fn run_a_task() -> Result<(), Problem> {
    let runner = Runner::start(local::runner_config()).map_err(|error| Problem {
        hint: error.hint.clone(),
        ..Code::GuardFailed.problem(error)
    })?;
    let request = RunRequest {
        argv: vec!["true".to_owned()],
        ..RunRequest::default()
    };
    let job = LocalRun::default()
        .into_job(request)
        .map_err(|error| Code::Invalid.problem(error))?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| Code::Unavailable.problem(error))?;
    let ((_, input), (events, _unread)) = (mpsc::channel(1), mpsc::channel(16));
    let result = runtime.block_on(runner.run(job, input, events));
    match (result.status, result.exit_code) {
        (Status::Exited, Some(0)) => Ok(()),
        (status, _) => Err(result
            .problem
            .unwrap_or_else(|| Code::Internal.problem(format_args!("`true` failed ({status})")))),
    }
}

fn check<T>(name: &'static str, outcome: Result<T, Error>, detail: impl Fn(T) -> String) -> Check {
    match outcome {
        Ok(found) => passed(name, detail(found)),
        Err(error) => failed(name, error.message, error.hint),
    }
}

fn passed(name: &'static str, detail: String) -> Check {
    Check {
        name,
        ok: true,
        detail,
        fix: None,
    }
}

fn failed(name: &'static str, detail: String, fix: Option<String>) -> Check {
    Check {
        name,
        ok: false,
        detail,
        fix,
    }
}
