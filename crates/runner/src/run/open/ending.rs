//! Puts the end of one command into words.

use stockade_policy::{ByteSize, Denial, TimeSpan};
use stockade_protocol::Code;
use stockade_protocol::run::{Limit, RunResult, Status};
use tokio::sync::broadcast::{self, error::TryRecvError};

use super::child::KILL;
use super::decide::Decided;
use super::record::{Cut, Record};
use super::sandbox::{End, OpenSandbox};
use crate::isolation::{Error, Exit, Process};
use crate::run::outcome;
use crate::run::supervise::Stop;

/// What the sandbox had seen when a command started.
pub(super) struct Circumstances {
    denials: broadcast::Receiver<Denial>,
    memory_kills: u64,
}

pub(super) struct Ended {
    before: Circumstances,
    exit: Exit,
    /// Why the runner stopped it, if it did.
    cut: Option<Cut>,
    timeout: Option<TimeSpan>,
}

impl Circumstances {
    pub(super) fn after(self, exit: Exit, cut: Option<Cut>, timeout: Option<TimeSpan>) -> Ended {
        Ended {
            before: self,
            exit,
            cut,
            timeout,
        }
    }
}

impl OpenSandbox {
    pub(super) fn circumstances(&self) -> Result<Circumstances, Error> {
        Ok(Circumstances {
            denials: self.run.network.watch_denials(),
            memory_kills: self.run.sandbox.memory_kills()?,
        })
    }

    /// If a limit ended the command, this kills what is left of `process`. There is no result if the
    /// sandbox ended first.
    pub(super) async fn describe(
        &self,
        mut ended: Ended,
        decided: &Decided,
        record: &Record,
        process: Option<&Process>,
    ) -> Option<RunResult> {
        let wall_ms = record.entered.elapsed().as_millis() as u64;
        if matches!(self.end.get(), Some(End::Stopped(Stop::OutputLimit))) {
            return None;
        }
        self.run.network.settle_denials();
        let mut result = RunResult {
            exit_code: None,
            denials: distinct(&mut ended.before.denials),
            ..self.success(record.id)
        };
        result.usage.wall_ms = wall_ms;
        if ended.exit == Exit::SandboxEnded {
            let (limit, problem) = self.expiry().await?;
            result.limits_hit.push(limit);
            outcome::set(&mut result, Status::Limit, problem);
            return Some(result);
        }
        let kills = self.run.sandbox.memory_kills().unwrap_or_default();
        let met_memory = kills > ended.before.memory_kills;
        let Decided { job, grant, .. } = decided;
        let memory = ByteSize(grant.limits.memory_bytes);
        let (limit, cause) = match (ended.cut, ended.timeout) {
            (Some(Cut::Timeout), Some(timeout)) => {
                (Limit::WallTime, format!("its timeout of {timeout}"))
            }
            (Some(Cut::Flood), _) => {
                let share = ByteSize(record.share_bytes);
                (
                    Limit::Output,
                    format!("its share of the output limit, {share}"),
                )
            }
            // A shell passes on the death of its last program as this code.
            (None, _)
                if met_memory
                    && [Exit::Signal(KILL), Exit::Code(128 + KILL)].contains(&ended.exit) =>
            {
                (
                    Limit::Memory,
                    format!("the sandbox's memory limit of {memory}"),
                )
            }
            _ => {
                outcome::by_itself(&ended.exit, &mut result, job, grant);
                if ended.exit == Exit::NoUser {
                    result.set_problem(outcome::no_user(decided.command.user.as_deref()));
                }
                if met_memory && result.problem.is_none() {
                    result.limits_hit.push(Limit::Memory);
                    result.set_problem(outcome::at_limit(
                        "lost a process to",
                        Limit::Memory,
                        job,
                        grant,
                    ));
                }
                return Some(result);
            }
        };
        process.inspect(|process| process.signal(KILL));
        let mut problem = Code::Limit.problem(format!(
            "the command was ended by {cause}; the sandbox is still open"
        ));
        problem.hint = match limit {
            Limit::Memory => outcome::at_limit("", limit, job, grant).hint,
            Limit::Output => Some(
                "One command may print a quarter of what is left. Send the rest to a file.".into(),
            ),
            _ => None,
        };
        result.limits_hit.push(limit);
        outcome::set(&mut result, Status::Limit, problem);
        Some(result)
    }
}

/// The denials that have come, each once. After very many, only the latest are left.
fn distinct(denials: &mut broadcast::Receiver<Denial>) -> Vec<Denial> {
    let mut distinct = Vec::new();
    for _ in 0..=denials.len() {
        match denials.try_recv() {
            Ok(denial) if !distinct.contains(&denial) => distinct.push(denial),
            Ok(_) | Err(TryRecvError::Lagged(_)) => {}
            Err(_) => break,
        }
    }
    distinct
}
