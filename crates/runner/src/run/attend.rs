//! Beside a running task: records its programs, and takes an administrator's measures.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use jiff::Timestamp;
use stockade_protocol::Problem;
use stockade_protocol::suspect::{Frozen, Kept, LiveRun, Measure};
use tokio::time::{Instant, sleep_until};

use super::outcome;
use super::prepare::Prepared;
use super::supervise::{Ending, Stop};
use crate::custody::Custody;
use crate::isolation::{Error, Motion, ProgramStart};
use crate::kept::{Keeping, KeptStore};
use crate::observe::Activity;

/// A frozen run holds its memory and its place on the node, so one that is forgotten must end.
const LONGEST_FREEZE: Duration = Duration::from_secs(24 * 3600);

/// Takes the measures for one run, one at a time.
struct Attendant<'a> {
    run: &'a Prepared,
    custody: &'a Custody,
    store: &'a KeptStore,
    /// Set while the run is frozen.
    deadline: Option<Instant>,
    /// Whether its files have been kept since it was frozen.
    is_kept: bool,
}

impl Prepared {
    /// Awaits `running`, and meanwhile attends to the task.
    pub(super) async fn attending(
        &self,
        running: impl Future<Output = Result<Ending, Error>>,
    ) -> Result<Ending, Error> {
        let programs = self.sandbox.follow_programs(|it| self.note_program(it));
        let mut was_forgotten = false;
        let mut ending = tokio::select! {
            biased;
            ending = running => ending?,
            Err(error) = programs => return Err(error),
            never = Box::pin(self.obey_custody(&mut was_forgotten)) => match never {},
        };
        if was_forgotten {
            let reason = "it was frozen for 24 hours".to_owned();
            ending.stop.get_or_insert(Stop::Cancelled(reason));
        }
        Ok(ending)
    }

    pub(super) fn note_program(&self, program: ProgramStart) {
        self.job.observer.note(Activity::Program(program));
    }

    async fn obey_custody(&self, was_forgotten: &mut bool) -> Infallible {
        let (Some(custody), Some(store)) = (&self.job.custody, &self.kept) else {
            return pending().await;
        };
        let mut attendance = custody.attend();
        let (measures, looks) = (&mut attendance.measures, &mut attendance.looks);
        let show = async {
            while let Some(answer) = looks.recv().await {
                drop(answer.send(self.look(custody)));
            }
        };
        let mut attendant = Attendant {
            run: self,
            custody,
            store,
            deadline: None,
            is_kept: false,
        };
        let act = async {
            *was_forgotten = loop {
                let deadline = attendant.deadline;
                tokio::select! {
                    biased;
                    () = self.sandbox.end_wanted() => break false,
                    () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break true,
                    Some((measure, answer)) = measures.recv() => {
                        drop(answer.send(attendant.take(measure).await));
                    }
                }
            };
            attendant.end().await;
        };
        tokio::join!(show, act);
        pending().await
    }

    fn look(&self, custody: &Custody) -> LiveRun {
        LiveRun {
            run: self.job.id,
            frozen: custody.frozen(),
            denials: self.job.observer.denials(),
            traffic: self.network.traffic(),
        }
    }
}

impl Attendant<'_> {
    async fn take(&mut self, measure: Measure) -> Result<Option<Kept>, Problem> {
        match (measure, self.deadline) {
            (Measure::Keep(by), Some(_)) => {
                let kept = self.keep(by, true).await?;
                self.is_kept = true;
                return Ok(Some(kept));
            }
            (Measure::Keep(by), None) => return self.keep_in_a_pause(by).await.map(Some),
            (Measure::Freeze(by), None) => {
                self.set(Motion::Frozen).await?;
                let since = Timestamp::now();
                self.custody.set_frozen(Some(Frozen { by, since }));
                (self.deadline, self.is_kept) = (Some(Instant::now() + LONGEST_FREEZE), false);
            }
            (Measure::Thaw, Some(_)) => {
                self.set(Motion::Running).await?;
                self.custody.set_frozen(None);
                self.deadline = None;
            }
            (Measure::Look, _) | (Measure::Freeze(_), Some(_)) | (Measure::Thaw, None) => {}
        }
        Ok(None)
    }

    /// A caller who is under suspicion can stop the run too, and that must not destroy its files.
    async fn end(&self) {
        if let Some(Frozen { by, .. }) = self.custody.frozen().filter(|_| !self.is_kept)
            && let Err(problem) = self.keep(by, true).await
        {
            let run = self.run.job.id;
            tracing::warn!(%run, %problem, "a frozen run ends, and its files could not be kept");
        }
        self.run.sandbox.kill_now();
    }

    /// A host that cannot freeze keeps the files of the running task, and the archive says so.
    async fn keep_in_a_pause(&self, by: String) -> Result<Kept, Problem> {
        let is_paused = self.set(Motion::Paused).await.is_ok();
        let kept = self.keep(by, is_paused).await;
        if is_paused && self.set(Motion::Running).await.is_err() {
            // No limit would ever end a task that stays paused.
            self.run.sandbox.kill_now();
        }
        kept
    }

    async fn keep(&self, by: String, is_frozen: bool) -> Result<Kept, Problem> {
        let Prepared {
            job,
            grant,
            sandbox,
            begun,
            ..
        } = self.run;
        let keeping = Keeping {
            sandbox,
            grant,
            begun: *begun,
            facts: job.facts(),
            by,
            is_frozen,
        };
        let kept = keeping.put_in(self.store).await?;
        let kept = kept.ok_or_else(Custody::not_under_way)?;
        job.observer.note(Activity::Kept(&kept));
        Ok(kept)
    }

    async fn set(&self, motion: Motion) -> Result<(), Problem> {
        let is_done = self.run.sandbox.set_motion(motion).await;
        let is_done = is_done.map_err(|error| outcome::problem(&error))?;
        is_done.then_some(()).ok_or_else(Custody::not_under_way)
    }
}
