//! One call of the built-in behind file operations: its path, its start, and what its end means.

use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;
use stockade_protocol::run::RunResult;
use stockade_protocol::{Code, Problem};
use stockade_scan::{Redactor, printable};
use tokio_util::sync::CancellationToken;

use super::child::Child;
use super::sandbox::OpenSandbox;
use crate::files::operations::{self, Verb};
use crate::isolation::{Error, Exit, Sandbox, WORKSPACE, failed};
use crate::run::outcome;

const LONGEST_PATH: usize = 3840;

/// Why a file operation was not done.
pub(super) enum Failure {
    /// With the operation's result.
    Refused(Box<RunResult>),
    Sandbox(Error),
    SandboxEnded,
}

pub(super) type Outcome<T = RunResult> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Sandbox(error)
    }
}

impl From<RunResult> for Failure {
    fn from(result: RunResult) -> Self {
        Self::Refused(Box::new(result))
    }
}

impl OpenSandbox {
    /// The result of a built-in that has been given all its input.
    pub(super) async fn await_end(&self, mut child: Child, verb: &Verb, path: &str) -> Outcome {
        child.stdin = None;
        drop(child.stdout);
        let result = self.success(self.run.job.id);
        let errno = match child.process.exit().await? {
            Exit::Code(0) => return Ok(result),
            Exit::Code(errno) => errno,
            Exit::SandboxEnded if verb.runs_beside_the_task() => return Err(Failure::SandboxEnded),
            Exit::NoUser => return Err(self.refuse(outcome::no_user(None)).into()),
            _ => Errno::INTR.raw_os_error(),
        };
        let mut problem = explain(errno);
        let ended = CancellationToken::new();
        ended.cancel();
        if let Some(stderr) = &child.stderr
            && let Some(detail) = stderr.read(&ended).await.map_err(failed)?
        {
            problem.message = printable(Redactor::new(&self.secrets).redact(&detail));
        }
        let context = format!("cannot {} {path:?}", verb.wording());
        let result = RunResult {
            exit_code: Some(errno),
            ..result
        };
        Err(result
            .because(outcome::in_context(&context, problem))
            .into())
    }

    /// Starts a built-in in this sandbox, as its own user unless another is named.
    pub(super) async fn spawn_as(
        &self,
        user: Option<&str>,
        verb: &Verb,
        path: &Path,
    ) -> Outcome<Child> {
        let mut command = operations::command(verb, path).map_err(failed)?;
        command.user = self.other_user(user).map_err(Failure::Refused)?;
        Ok(Child::spawn(&self.run.sandbox, command).await?)
    }

    /// The absolute path that a caller's means.
    pub(super) fn resolve(&self, path: &str) -> Outcome<PathBuf> {
        let (job, cwd) = (&self.run.job, self.run.job.request.cwd.as_deref());
        let start = match (cwd, &job.rootfs) {
            (None, Some(rootfs)) if job.kept_paths.is_empty() => {
                rootfs.working_folder(&self.run.grant)
            }
            _ => None,
        };
        let start = start.unwrap_or_else(|| Path::new(WORKSPACE).join(cwd.unwrap_or_default()));
        let whole = start.join(path);
        if path.is_empty() || path.contains('\0') || whole.as_os_str().len() > LONGEST_PATH {
            let message = format!("a path has 1 to {LONGEST_PATH} bytes, and no NUL");
            return Err(self.refuse(Code::Invalid.problem(message)).into());
        }
        Ok(whole)
    }
}

pub(super) async fn spawn(sandbox: &Sandbox, verb: &Verb, path: &Path) -> Result<Child, Error> {
    Child::spawn(sandbox, operations::command(verb, path).map_err(failed)?).await
}

/// Gives a built-in more input.
pub(super) async fn feed(child: &Child, bytes: &[u8]) -> io::Result<()> {
    let stdin = child.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
    stdin.write_all(bytes).await
}

/// An absolute path without `.` and `..`, as if it held no link.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// What the built-in's exit code means.
fn explain(errno: i32) -> Problem {
    match Errno::from_raw_os_error(errno) {
        errno @ Errno::TOOBIG => Code::TooLarge.problem(errno),
        Errno::NOSPC => Code::Limit.problem("the sandbox has reached its disk limit"),
        errno @ (Errno::ACCESS | Errno::ROFS) => Code::Denied
            .problem(errno)
            .hint("File operations have only the task's own rights."),
        errno @ Errno::PERM => Code::Denied.problem(errno),
        errno @ Errno::NOENT => Code::NotFound.problem(errno),
        errno @ (Errno::INVAL
        | Errno::ISDIR
        | Errno::NOTDIR
        | Errno::NOTEMPTY
        | Errno::NAMETOOLONG
        | Errno::LOOP
        | Errno::BUSY
        | Errno::EXIST) => Code::Invalid.problem(errno),
        errno => Code::Unavailable.problem(errno),
    }
}
