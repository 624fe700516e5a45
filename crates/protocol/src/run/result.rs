//! How a run ended.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use stockade_policy::{Denial, Refusal};
use utoipa::ToSchema;

use super::interaction::Cell;
use super::{RunId, Snapshot};
use crate::clip::{clipped, masked};
use crate::problem::{Code, Problem};

/// What `stockade run --json` prints and `POST /v1/runs` returns, also when the task never started.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct RunResult {
    /// The run's id.
    pub id: RunId,
    /// The task's name.
    pub task: String,
    /// The node's id, or `local`. Empty when no node was chosen.
    pub node: String,
    /// The policy revision that decided the run; 0 in a local run.
    pub revision: u64,
    /// How the run ended. Only this is authoritative: a task can return any exit code.
    pub status: Status,
    /// The command's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended the command.
    pub signal: Option<i32>,
    /// Why the task was refused or ended. Further lines that start with `hint: ` say what to do.
    pub message: Option<String>,
    /// The same as a code, a message and a hint. A result from an older node lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// The limits that the task reached.
    pub limits_hit: Vec<Limit>,
    /// Standard output, with U+FFFD for bytes that are not UTF-8.
    pub stdout: String,
    /// Standard error, likewise.
    pub stderr: String,
    /// The exact bytes of standard output, when they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout_base64: Option<String>,
    /// The exact bytes of standard error, when they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr_base64: Option<String>,
    /// Present, and true, when `stdout` and `stderr` hold only part of what the task wrote.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// What the task used.
    pub usage: Usage,
    /// What policy refused.
    #[schema(value_type = Vec<Object>)]
    pub denials: Vec<Denial>,
    /// The files that the task delivered, or that were withheld.
    pub outputs: Vec<Output>,
    /// The guards that confined the task; null when it never started.
    pub enforcement: Option<Enforcement>,
    /// What the operation `snapshot` has saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Box<Snapshot>>,
    /// What the operation `code` has returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cell: Option<Box<Cell>>,
}

impl RunResult {
    /// A result with only a status, to be filled in.
    pub fn new(
        id: RunId,
        task: impl Into<String>,
        node: impl Into<String>,
        revision: u64,
        status: Status,
    ) -> Self {
        Self {
            id,
            task: task.into(),
            node: node.into(),
            revision,
            status,
            exit_code: None,
            signal: None,
            message: None,
            problem: None,
            limits_hit: Vec::new(),
            stdout: String::new(),
            stderr: String::new(),
            stdout_base64: None,
            stderr_base64: None,
            truncated: false,
            usage: Usage::default(),
            denials: Vec::new(),
            outputs: Vec::new(),
            enforcement: None,
            snapshot: None,
            cell: None,
        }
    }

    /// The result of a task that never started.
    pub fn refused(
        id: RunId,
        task: impl Into<String>,
        node: impl Into<String>,
        revision: u64,
        status: Status,
        message: impl Into<String>,
    ) -> Self {
        Self::new(id, task, node, revision, status).because(status.code().problem(message.into()))
    }

    /// Says why the task was refused or ended.
    #[must_use]
    pub fn because(mut self, problem: Problem) -> Self {
        self.set_problem(problem);
        self
    }

    /// The same, in place. Set `message` only through this, so that it agrees with `problem`.
    pub fn set_problem(&mut self, problem: Problem) {
        self.message = Some(problem.printed());
        self.problem = Some(problem);
    }

    /// The result of a request that got no grant.
    pub fn from_refusal(
        id: RunId,
        task: impl Into<String>,
        node: impl Into<String>,
        revision: u64,
        refusal: Refusal,
    ) -> Self {
        let (status, message, hint, denial) = match refusal {
            Refusal::Invalid { message, hint } => (Status::Invalid, message, hint, None),
            Refusal::Denied(denial) => {
                let message = match revision {
                    0 => denial.reason.clone(),
                    _ => format!("{} (policy revision {revision})", denial.reason),
                };
                (Status::Denied, message, denial.advice.clone(), Some(denial))
            }
        };
        let code = status.code();
        Self {
            denials: denial.into_iter().collect(),
            ..Self::new(id, task, node, revision, status).because(Problem {
                code,
                message,
                hint,
            })
        }
    }

    /// Puts the task's collected output into the result.
    #[must_use]
    pub fn with_streams(mut self, stdout: impl AsRef<[u8]>, stderr: impl AsRef<[u8]>) -> Self {
        (self.stdout, self.stdout_base64) = text_and_base64(stdout.as_ref());
        (self.stderr, self.stderr_base64) = text_and_base64(stderr.as_ref());
        self
    }

    /// A copy that is small enough to keep: without streams, and with at most 1,000 outputs and as
    /// many denials. Withheld outputs are the last to be left out. Credentials are masked.
    #[must_use]
    pub fn abridged(&self) -> Self {
        const MOST: usize = 1000;
        let withheld = self
            .outputs
            .iter()
            .filter(|output| !output.released)
            .count();
        let mut room = [MOST, MOST.saturating_sub(withheld)];
        let fits = |output: &&Output| {
            let [for_withheld, for_released] = &mut room;
            let room = if output.released {
                for_released
            } else {
                for_withheld
            };
            room.checked_sub(1).map(|left| *room = left).is_some()
        };
        let safe = |text: &str| clipped(&masked(text));
        let safe_denial = |denial: &Denial| Denial {
            resource: masked(&denial.resource),
            reason: masked(&denial.reason),
            advice: denial.advice.as_deref().map(masked),
            ..denial.clone()
        };
        Self {
            exit_code: self.exit_code,
            signal: self.signal,
            message: self.message.as_deref().map(safe),
            problem: self.problem.as_ref().map(|problem| Problem {
                code: problem.code,
                message: safe(&problem.message),
                hint: problem.hint.as_deref().map(safe),
            }),
            limits_hit: self.limits_hit.clone(),
            usage: self.usage,
            denials: self.denials.iter().take(MOST).map(safe_denial).collect(),
            outputs: self.outputs.iter().filter(fits).cloned().collect(),
            enforcement: self.enforcement.clone(),
            ..Self::new(self.id, &self.task, &self.node, self.revision, self.status)
        }
    }

    /// The exit code of `stockade run`.
    pub fn process_exit_code(&self) -> u8 {
        let withheld = self.outputs.iter().any(|output| !output.released);
        let timed_out = self.limits_hit.iter().any(|limit| limit.is_time());
        let code = match self.status {
            Status::Exited if self.exit_code == Some(0) && withheld => Some(123),
            Status::Exited => self.exit_code,
            Status::Signaled => self.signal.map(|signal| signal.saturating_add(128)),
            Status::Limit if timed_out => Some(124),
            Status::Limit => Some(137),
            Status::Denied => Some(126),
            Status::Invalid | Status::Cancelled | Status::Lost | Status::Error => None,
        };
        code.and_then(|code| code.try_into().ok()).unwrap_or(125)
    }
}

fn text_and_base64(bytes: &[u8]) -> (String, Option<String>) {
    match str::from_utf8(bytes) {
        Ok(text) => (text.to_owned(), None),
        Err(_) => (
            String::from_utf8_lossy(bytes).into_owned(),
            Some(BASE64_STANDARD.encode(bytes)),
        ),
    }
}

/// The ways in which a run ends.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The command exited. One that could not start has code 126 or 127, and a message.
    Exited,
    /// A signal ended the command.
    Signaled,
    /// A limit ended the task.
    Limit,
    /// Policy refused the task.
    Denied,
    /// The request is wrong.
    Invalid,
    /// The caller, an administrator or a new revision ended the task.
    Cancelled,
    /// Contact with the node was lost; the task may have run.
    Lost,
    /// Stockade failed.
    Error,
}

impl Status {
    /// The code of a problem that ends a run in this way, where no closer one is known.
    pub fn code(self) -> Code {
        match self {
            Self::Exited => Code::CannotExecute,
            Self::Signaled | Self::Cancelled => Code::Cancelled,
            Self::Limit => Code::Limit,
            Self::Denied => Code::Denied,
            Self::Invalid => Code::Invalid,
            Self::Lost => Code::Lost,
            Self::Error => Code::Unavailable,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A limit, by its name in a task's `limits`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// Memory, scratch files included.
    Memory,
    /// The share of processors.
    Cpus,
    /// Processes and threads.
    Processes,
    /// Elapsed time.
    WallTime,
    /// Processor time.
    CpuTime,
    /// Bytes and inodes of scratch.
    Disk,
    /// Bytes of output.
    Output,
    /// Bytes through the proxy.
    Network,
}

impl Limit {
    fn is_time(self) -> bool {
        matches!(self, Self::WallTime | Self::CpuTime)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a task used.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Usage {
    /// Elapsed milliseconds.
    pub wall_ms: u64,
    /// Milliseconds of processor time, over all its processes.
    pub cpu_ms: u64,
    /// The most memory that it held at once.
    pub peak_memory_bytes: u64,
}

/// A file that a task wrote for its caller.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Output {
    /// The path beneath `/output`, or beneath `/workspace` for a part of the patch.
    pub path: String,
    /// Present, and true, for a file's part of the patch. The size and hash are that part's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub patch: bool,
    /// The size.
    pub bytes: u64,
    /// The SHA-256 of the content, in hex. Empty if the content was not read.
    pub sha256: String,
    /// False when the file was withheld.
    pub released: bool,
    /// Present, and true, when the withheld content went into the quarantine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quarantined: bool,
    /// What the scanner found in it.
    pub findings: Vec<Finding>,
}

/// Something in an output that could harm whoever opens it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Finding {
    /// The name of the `Finding` entity in policies.
    pub kind: String,
    /// What was found.
    pub detail: String,
    /// Where in the file.
    pub place: String,
    /// Present, and true, for the scripts of a patched page that the change neither added nor altered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchanged: bool,
    /// When policy did not release it: the permit that would, or the advice of the forbid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

/// The guards that a host applies.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
pub struct Enforcement {
    /// The kernel's Landlock ABI.
    pub landlock_abi: u32,
    /// `v2`, `v1` or `hybrid`.
    pub cgroups: String,
    /// Whether the system call filter is on.
    pub seccomp: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(status: Status, change: impl FnOnce(&mut RunResult)) -> RunResult {
        let mut result = RunResult::new(RunId::generate(), "shell", "local", 0, status);
        change(&mut result);
        result
    }

    #[test]
    fn exit_codes_follow_the_table() {
        let withheld = |code| {
            result(Status::Exited, |r| {
                r.exit_code = Some(code);
                r.outputs.push(Output::default());
            })
        };
        let limit = |limit| result(Status::Limit, |r| r.limits_hit.push(limit));
        for (result, code) in [
            (result(Status::Exited, |r| r.exit_code = Some(127)), 127),
            (result(Status::Signaled, |r| r.signal = Some(15)), 143),
            (withheld(0), 123),
            (withheld(3), 3),
            (limit(Limit::CpuTime), 124),
            (limit(Limit::Memory), 137),
            (result(Status::Denied, |_| ()), 126),
            (result(Status::Lost, |r| r.exit_code = Some(0)), 125),
        ] {
            assert_eq!(result.process_exit_code(), code, "{result:?}");
        }
    }

    #[test]
    fn an_abridged_result_keeps_its_exit_code() {
        let long = result(Status::Exited, |r| {
            r.exit_code = Some(0);
            r.outputs = vec![
                Output {
                    released: true,
                    ..Output::default()
                };
                2000
            ];
            r.outputs.push(Output::default());
        });
        assert_eq!(
            (
                long.abridged().outputs.len(),
                long.abridged().process_exit_code()
            ),
            (1000, 123)
        );
    }

    #[test]
    fn only_a_stream_that_is_not_utf8_also_comes_as_base64() {
        let result = result(Status::Exited, |_| ()).with_streams(b"a\xff", "é");
        let json = serde_json::to_value(result).unwrap();
        assert_eq!(json["stdout"], "a\u{fffd}");
        assert_eq!(json["stdout_base64"], "Yf8=");
        assert_eq!(json["stderr"], "é");
        assert!(json.get("stderr_base64").is_none());
    }
}
