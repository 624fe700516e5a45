//! Puts how a task ended into words: the result's status and problem.

use std::io::{self, ErrorKind};

use stockade_policy::{ByteSize, Grant, LimitRule};
use stockade_protocol::run::{Limit, RunResult, Status, Usage};
use stockade_protocol::{Code, Problem};

use super::supervise::{Ending, Stop};
use crate::isolation::{self, Cause, Exit};
use crate::job::Job;

pub(super) fn not_started(job: &Job, error: &isolation::Error) -> RunResult {
    let status = if error.cause == Cause::Input {
        Status::Invalid
    } else {
        Status::Error
    };
    job.result(status).because(problem(error))
}

/// An error of a sandbox, as its caller is told of it.
pub fn problem(error: &isolation::Error) -> Problem {
    let code = match error.cause {
        Cause::Input => Code::Invalid,
        Cause::Launcher | Cause::Audit => Code::Unavailable,
        Cause::Namespaces
        | Cause::Mounts
        | Cause::Landlock
        | Cause::Seccomp
        | Cause::Cgroups
        | Cause::Network
        | Cause::Grant => Code::GuardFailed,
    };
    Problem {
        hint: error.hint.clone(),
        ..code.problem(error)
    }
}

/// Puts what was being done before a problem's message.
pub(super) fn in_context(context: &str, problem: Problem) -> Problem {
    Problem {
        message: format!("{context}: {problem}"),
        ..problem
    }
}

/// Changes how a run ended, and why.
pub(super) fn set(result: &mut RunResult, status: Status, problem: Problem) {
    result.status = status;
    result.set_problem(problem);
}

pub(super) fn ended(job: &Job, grant: &Grant, ending: Ending) -> RunResult {
    let Ending {
        exit, report, stop, ..
    } = ending;
    let mut result = job.result(Status::Exited);
    result.limits_hit = report.limits_hit.iter().copied().map(limit).collect();
    result.usage = Usage {
        wall_ms: report.wall_time.as_millis() as u64,
        cpu_ms: report.cpu_time.as_millis() as u64,
        peak_memory_bytes: report.peak_memory_bytes,
    };
    let ended_by = |result: &mut RunResult, limit| {
        set(
            result,
            Status::Limit,
            at_limit("was ended by", limit, job, grant),
        );
    };
    match (report.ended_by, stop) {
        (Some(isolation::Limit::Memory), _) if is_below_its_limit(&report, grant) => {
            set(&mut result, Status::Limit, host_out_of_memory());
        }
        (Some(cause), _) => ended_by(&mut result, limit(cause)),
        (None, Some(Stop::OutputLimit)) => {
            result.limits_hit.push(Limit::Output);
            ended_by(&mut result, Limit::Output);
        }
        (None, Some(Stop::NetworkLimit)) => {
            result.limits_hit.push(Limit::Network);
            ended_by(&mut result, Limit::Network);
        }
        (None, Some(Stop::Cancelled(reason))) => {
            set(
                &mut result,
                Status::Cancelled,
                Code::Cancelled.problem(reason),
            );
        }
        (None, Some(Stop::Idle(time))) => {
            let problem = Code::SandboxClosed.problem(format!("the sandbox was idle for {time}"));
            set(&mut result, Status::Cancelled, problem);
        }
        (None, None) => by_itself(&exit, &mut result, job, grant),
    }
    if result.problem.is_none()
        && let Some(&limit) = result
            .limits_hit
            .iter()
            .find(|limit| **limit != Limit::Cpus)
    {
        result.set_problem(at_limit("ran into", limit, job, grant));
    }
    result
}

fn host_out_of_memory() -> Problem {
    Code::Limit
        .problem("the task was ended below its own memory limit, because its host had no more memory for tasks")
        .hint("Run fewer tasks at once. On a node, see --task-memory and --reserve-memory.")
}

/// The kernel refuses several pages at a time, so a task that meets its limit may peak just under it.
fn is_below_its_limit(report: &isolation::Report, grant: &Grant) -> bool {
    const SLACK_BYTES: u64 = 1 << 20;
    report.peak_memory_bytes + SLACK_BYTES < grant.limits.memory_bytes
}

/// Records the end of a command that no limit and no caller stopped. `result` says `exited` so far.
pub(super) fn by_itself(exit: &Exit, result: &mut RunResult, job: &Job, grant: &Grant) {
    match *exit {
        Exit::Code(code) => result.exit_code = Some(code),
        Exit::Signal(signal) => {
            result.signal = Some(signal);
            result.status = Status::Signaled;
        }
        Exit::NotStarted(errno) => {
            let program = grant.argv.first().map_or("", String::as_str);
            let (code, problem) = cannot_run(&io::Error::from_raw_os_error(errno));
            result.exit_code = Some(code);
            result.set_problem(in_context(&format!("cannot run {program:?}"), problem));
        }
        Exit::NoDirectory(errno) => {
            let folder = super::spec::working_folder(grant, job);
            let folder = job.request.cwd.as_ref().map_or(folder, Into::into);
            let error = io::Error::from_raw_os_error(errno);
            let problem = Code::Invalid
                .problem(format!("cannot start in {folder:?}: {error}"))
                .hint("The folder must be in the workspace, or be granted to the task.");
            set(result, Status::Invalid, problem);
        }
        Exit::NoUser => set(result, Status::Invalid, no_user(None)),
        Exit::SandboxEnded => {
            let problem = Code::Unavailable.problem("the sandbox was killed from outside");
            set(result, Status::Error, problem);
        }
    }
}

pub(super) fn no_user(name: Option<&str>) -> Problem {
    let user = name.map_or("such user".to_owned(), |name| format!("user {name:?}"));
    Code::Invalid
        .problem(format!("the sandbox has no {user}"))
        .hint("Give a name from its /etc/passwd, or a number below 65536.")
}

/// The exit code that a shell would give, and the reason.
fn cannot_run(error: &io::Error) -> (i32, Problem) {
    match error.kind() {
        ErrorKind::NotFound => (
            127,
            Code::CannotExecute.problem("command not found").hint(
                "A task sees only what its policy grants, and that must include the program's \
                 interpreter. Locally, --tool or --exec adds programs from elsewhere.",
            ),
        ),
        ErrorKind::PermissionDenied => (
            126,
            Code::CannotExecute.problem("permission denied").hint(
                "The file needs its execute bit, and the task needs an `execute` permit for it.",
            ),
        ),
        _ => (126, Code::CannotExecute.problem(error)),
    }
}

/// Says "the task `verb` its ... limit", and how to raise that.
pub(super) fn at_limit(verb: &str, limit: Limit, job: &Job, grant: &Grant) -> Problem {
    let disk = ByteSize(super::spec::limits(grant, job).disk_bytes);
    if limit == Limit::Disk && disk.0 < grant.limits.disk_bytes {
        return Code::Limit
            .problem(format!(
                "the task {verb} the {disk} that its memory limit leaves for files"
            ))
            .hint("Raise its memory limit, or keep its files on disk with --storage disk.");
    }
    let name = limit.to_string();
    let value = grant
        .limits
        .described()
        .into_iter()
        .find(|(known, ..)| *known == name);
    let value = value.map(|(.., text)| text).unwrap_or_default();
    let flag = format!("--{}", name.replace('_', "-"));
    let key = format!("`limits.{name}` of {}", table_of(job.request.task_name()));
    let hint = match job.limit_rule {
        LimitRule::Set => format!("Raise it with {flag}, or with {key} in a policy folder."),
        LimitRule::LowerOnly => {
            format!("Raise {key} in the policy folder; {flag} can only lower it.")
        }
    };
    Code::Limit
        .problem(format!("the task {verb} its {name} limit of {value}"))
        .hint(hint)
}

/// The table that defines a task. A team writes it without the team's name.
fn table_of(task: &str) -> String {
    match task.split_once('/') {
        Some((team, task)) => format!("the team {team}'s [tasks.{task}]"),
        None => format!("[tasks.{task}]"),
    }
}

pub(super) fn limit(limit: isolation::Limit) -> Limit {
    match limit {
        isolation::Limit::Memory => Limit::Memory,
        isolation::Limit::Cpus => Limit::Cpus,
        isolation::Limit::Processes => Limit::Processes,
        isolation::Limit::WallTime => Limit::WallTime,
        isolation::Limit::CpuTime => Limit::CpuTime,
        isolation::Limit::Disk => Limit::Disk,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hint_names_a_tasks_table_as_its_author_wrote_it() {
        assert_eq!(super::table_of("build"), "[tasks.build]");
        assert_eq!(super::table_of("web/build"), "the team web's [tasks.build]");
    }
}
