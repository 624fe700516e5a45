//! File operations in an open sandbox.
//!
//! A file that is to leave is first copied into an empty sandbox, where the task can no longer
//! change it. From there it goes the way of any run's output: collector, Cedar, caller or quarantine.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_policy::Grant;
use stockade_protocol::Code;
use stockade_protocol::files::Watch;
use stockade_protocol::open::Operation;
use stockade_protocol::run::{Files, Limit, RunEvent, RunInput, RunRequest, RunResult, Status};
use stockade_protocol::transfer::{Piece, RelativePath};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::file_call::{Failure, Outcome, feed, spawn, without_dots};
use super::record::Record;
use super::sandbox::OpenSandbox;
use crate::files::excluded::Excluded;
use crate::files::operations::Verb;
use crate::files::release::OutputRelease;
use crate::isolation::failed;
use crate::isolation::{Access, Limits, OUTPUT, Region, Sandbox, Source, Spec, WORKSPACE};
use crate::job::Job;
use crate::run::outcome;

/// What a scan looks at.
enum Subject {
    /// The output folder of a sandbox whose processes are dead.
    Copy(Box<Sandbox>),
    /// The workspace, but for the paths that these patterns match.
    Changes(Vec<String>),
}

impl OpenSandbox {
    /// The operation's result, or `None` if its sandbox or its caller went first.
    pub(super) async fn conclude(
        &self,
        work: impl Future<Output = Outcome>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Option<RunResult> {
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = events.closed() => return Some(self.failure(Status::Cancelled, Code::Cancelled.problem("the caller went away"))),
            () = self.dead.cancelled() => return None,
        };
        match outcome {
            Ok(result) => Some(result),
            Err(Failure::Refused(result)) => Some(*result),
            Err(Failure::Sandbox(error)) if !self.was_killed() => {
                Some(self.failure(Status::Error, outcome::problem(&error)))
            }
            Err(Failure::Sandbox(_) | Failure::SandboxEnded) => None,
        }
    }

    /// Carries out any operation on files.
    pub(super) async fn on_files(
        &self,
        operation: Operation,
        input: mpsc::Receiver<RunInput>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Outcome {
        let (verb, path) = match operation {
            Operation::Write { path, text } => {
                return self.write(Verb::Write, &path, None, text, input).await;
            }
            Operation::WriteInPlace { path, text } => {
                return self
                    .write(Verb::WriteInPlace, &path, None, text, input)
                    .await;
            }
            Operation::Upload(upload) => return self.upload(&upload, input).await,
            Operation::WriteAs { path, user, text } => {
                return self
                    .write(Verb::WriteInPlace, &path, Some(&user), text, input)
                    .await;
            }
            Operation::Read { path } => return self.read(&path, None, events).await,
            Operation::ReadAs { path, user } => return self.read(&path, Some(&user), events).await,
            Operation::Download { path, exclude } => {
                return self.download(&path, exclude, events).await;
            }
            Operation::Diff => return self.diff(Vec::new(), events).await,
            Operation::DiffExcept { exclude } => return self.diff(exclude, events).await,
            Operation::List { path } => (Verb::List, path),
            Operation::Remove { path } => (Verb::Remove, path),
            Operation::MakeFolder { path } => (Verb::MakeFolder, path),
            Operation::Stat { path, no_follow } => (Verb::Stat { follow: !no_follow }, path),
            Operation::Move { from, to } => (Verb::Move(self.resolve(&to)?), from),
            Operation::Watch(Watch {
                path,
                recursive,
                timeout,
            }) => (Verb::Watch { recursive, timeout }, path),
            _ => {
                let problem = Code::Internal.problem("this is no operation on files");
                return Err(self.failure(Status::Error, problem).into());
            }
        };
        self.plain(&verb, &path, events).await
    }

    /// An operation whose standard output is its answer.
    async fn plain(&self, verb: &Verb, path: &str, events: &mpsc::Sender<RunEvent>) -> Outcome {
        let child = spawn(&self.run.sandbox, verb, &self.resolve(path)?).await?;
        // How much a watch says is up to the task, so it gets a share as a command does.
        let (watch, _) = Record::new(self.run.job.id, false, &[], self.output_share());
        let share = matches!(verb, Verb::Watch { .. }).then_some(&*watch);
        let passing = self.pass_on(
            &child.stdout,
            &self.dead,
            RunEvent::Stdout,
            share,
            Some(events),
        );
        let is_cut = watch
            .flooded
            .run_until_cancelled(passing)
            .await
            .unwrap_or(Ok(true))?;
        if self.was_killed() {
            return Err(Failure::SandboxEnded);
        }
        if is_cut {
            return Ok(self.over_limit(self.success(self.run.job.id)));
        }
        self.await_end(child, verb, path).await
    }

    pub(super) async fn read(
        &self,
        path: &str,
        user: Option<&str>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Outcome {
        let place = Path::new(OUTPUT).join(name_outside(&self.resolve(path)?));
        let _turn = self.scans.acquire().await;
        let copy = self
            .copy_out(path, user, Verb::Read, Verb::Copy, &place)
            .await?;
        self.release(Subject::Copy(copy.into()), as_stdout, events)
            .await
    }

    async fn download(
        &self,
        path: &str,
        exclude: Vec<String>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Outcome {
        let name = name_outside(&self.resolve(path)?);
        let pack = Verb::Pack {
            name: name.clone(),
            exclude: self.checked(exclude)?,
        };
        let _turn = self.scans.acquire().await;
        let copy = self.copy_out(path, None, pack, Verb::UnpackCopy, Path::new(OUTPUT));
        let as_output = |piece: Piece| {
            piece
                .moved(|path| beneath(path, &name))
                .map(RunEvent::Output)
        };
        self.release(Subject::Copy(copy.await?.into()), as_output, events)
            .await
    }

    async fn diff(&self, exclude: Vec<String>, events: &mpsc::Sender<RunEvent>) -> Outcome {
        let subject = Subject::Changes(self.checked(exclude)?);
        let _turn = self.scans.acquire().await;
        self.release(subject, as_stdout, events).await
    }

    fn checked(&self, exclude: Vec<String>) -> Outcome<Vec<String>> {
        match Excluded::new(&exclude) {
            Ok(_) => Ok(exclude),
            Err(error) => Err(self.refuse(Code::Invalid.problem(error)).into()),
        }
    }

    /// Pipes what `from` prints of `path` to `to`, which writes it at `place` in an empty sandbox.
    /// Returns that sandbox, with its processes dead.
    async fn copy_out(
        &self,
        path: &str,
        user: Option<&str>,
        from: Verb,
        to: Verb,
        place: &Path,
    ) -> Outcome<Sandbox> {
        let room = self.allowance.left();
        let staging = self.isolation.create(staging(room)).await?;
        let reader = self.spawn_as(user, &from, &self.resolve(path)?).await?;
        let writer = spawn(&staging, &to, place).await?;
        let (mut bytes, never) = (0, CancellationToken::new());
        while let Some(chunk) = reader.stdout.read(&never).await.map_err(failed)? {
            bytes += chunk.len() as u64;
            if bytes > room {
                return Err(self.over_limit(self.success(self.run.job.id)).into());
            }
            if feed(&writer, &chunk).await.is_err() {
                self.await_end(writer, &to, path).await?;
                return Err(failed(io::ErrorKind::BrokenPipe.into()).into());
            }
        }
        self.await_end(reader, &from, path).await?;
        self.await_end(writer, &to, path).await?;
        staging.kill();
        staging.report().await?;
        Ok(staging)
    }

    /// Scans, and gives the caller the event that `wrap` makes of each piece that policy releases.
    async fn release(
        &self,
        subject: Subject,
        wrap: impl Fn(Piece) -> Option<RunEvent>,
        events: &mpsc::Sender<RunEvent>,
    ) -> Outcome {
        let (job, grant) = self.for_release(matches!(subject, Subject::Changes(_)))?;
        let (pieces, mut unsent) = mpsc::channel(4);
        let scan = async {
            let pieces = pieces;
            let (quarantine, room) = (self.quarantine.as_ref(), self.allowance.left());
            let mut release = OutputRelease::new(&job, &grant, &self.secrets, &pieces, quarantine);
            let outcome = match subject {
                Subject::Copy(staging) => release.run(*staging, None, room).await,
                Subject::Changes(exclude) => {
                    release.run_beside(&self.run.sandbox, room, exclude).await
                }
            };
            (outcome, release.finish())
        };
        let deliver = async {
            while let Some(RunEvent::Output(piece) | RunEvent::Patch(piece)) = unsent.recv().await {
                self.allowance.take(piece.content_bytes());
                if let Some(event) = wrap(piece) {
                    drop(events.send(event).await);
                }
            }
        };
        let ((outcome, listing), ()) = tokio::join!(scan, deliver);
        let kept = listing.outputs.iter().filter(|output| output.quarantined);
        self.allowance.take(kept.map(|output| output.bytes).sum());
        let result = RunResult {
            outputs: listing.outputs,
            denials: listing.denials,
            ..self.success(job.id)
        };
        Ok(match outcome {
            Err(problem) => RunResult {
                status: Status::Error,
                exit_code: None,
                ..result
            }
            .because(outcome::in_context("the scan failed", problem)),
            Ok(()) if listing.over_limit => self.over_limit(result),
            Ok(()) => result,
        })
    }

    /// A release is decided by the newest revision.
    pub(super) fn for_release(&self, patch: bool) -> Outcome<(Job, Grant)> {
        let newest = self
            .run
            .job
            .revisions
            .as_ref()
            .map(|revisions| revisions.borrow().clone());
        let files = Files {
            upload: false,
            outputs: !patch,
            patch,
        };
        let job = Job {
            request: RunRequest {
                files,
                ..self.run.job.request.clone()
            },
            policies: newest.unwrap_or_else(|| self.run.job.policies.clone()),
            ..self.run.job.clone()
        };
        let decider = job.grant().map_err(Failure::Refused)?.decider;
        Ok((
            job,
            Grant {
                decider,
                ..self.run.grant.clone()
            },
        ))
    }

    fn over_limit(&self, result: RunResult) -> RunResult {
        let (job, grant) = (&self.run.job, &self.run.grant);
        let problem = outcome::at_limit("has no room for this within", Limit::Output, job, grant);
        RunResult {
            status: Status::Limit,
            exit_code: None,
            limits_hit: vec![Limit::Output],
            ..result
        }
        .because(problem)
    }
}

fn as_stdout(piece: Piece) -> Option<RunEvent> {
    match piece {
        Piece::File { data, .. } | Piece::More(data) => Some(RunEvent::Stdout(data)),
        _ => None,
    }
}

/// The path that the caller of a download of `name` gets for one of its files.
fn beneath(path: &RelativePath, name: &Path) -> Option<RelativePath> {
    let rest = path.as_path().strip_prefix(name).ok()?.as_os_str();
    RelativePath::join(None, if rest.is_empty() { path.name() } else { rest }).ok()
}

/// A sandbox with nothing in it but room for one file of up to `bytes`.
fn staging(bytes: u64) -> Spec {
    const SLACK_BYTES: u64 = 64 << 20;
    let bytes = bytes.min(1 << 50) + SLACK_BYTES;
    let limits = Limits {
        memory_bytes: bytes + SLACK_BYTES,
        millicpus: 1000,
        processes: 4,
        wall_time: Duration::from_secs(3600),
        cpu_time: Duration::from_secs(3600),
        disk_bytes: bytes,
    };
    let output = Region {
        path: OUTPUT.into(),
        source: Source::Scratch,
        allowed: Access {
            write: true,
            ..Access::READ
        },
        forbidden: Access::NONE,
    };
    Spec {
        regions: vec![output],
        ..Spec::empty(limits)
    }
}

/// The name by which the scanner and policy know a file: its path beneath `/output` or
/// `/workspace`, as in a run, and otherwise beneath `/`.
fn name_outside(path: &Path) -> PathBuf {
    let plain = without_dots(path);
    let beneath = [OUTPUT, WORKSPACE, "/"]
        .into_iter()
        .find_map(|top| plain.strip_prefix(top).ok());
    beneath.map(Path::to_owned).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_stays_beneath_its_folder() {
        for (path, name) in [
            ("/output/a/./b.csv", "a/b.csv"),
            ("/workspace/../output/a", "a"),
            ("/workspace/../../../tmp/.bashrc", "tmp/.bashrc"),
        ] {
            assert_eq!(name_outside(Path::new(path)), Path::new(name));
        }
    }
}
