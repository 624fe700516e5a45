//! Holds a sandbox still, and looks into it.

use std::convert::Infallible;
use std::time::Duration;

use stockade_sandbox::{Error, Limits, ProgramStart, Root};
use tokio::sync::watch;

use super::sandbox::{Pending, Sandbox};
use super::stillness::Motion;
use super::wait::readable;

impl Sandbox {
    /// Says whether it was done, which it is not once the task is over. Whoever holds a sandbox
    /// must await [`Sandbox::end_wanted`].
    pub(crate) async fn set_motion(&self, motion: Motion) -> Result<bool, Error> {
        let before = *self.1.motion.borrow();
        let asking = match motion {
            Motion::Running => self.0.thaw()?,
            Motion::Paused | Motion::Frozen => self.0.freeze()?,
        };
        if before == Motion::Running {
            self.1.set(motion);
        }
        let done = readable(&asking).await.and_then(|()| asking.wait());
        self.1.set(if matches!(done, Ok(true)) {
            motion
        } else {
            before
        });
        done
    }

    pub(crate) fn motion(&self) -> watch::Receiver<Motion> {
        self.1.motion.subscribe()
    }

    /// How long it has been held, in all.
    pub(crate) fn time_held(&self) -> Duration {
        self.1.time_held()
    }

    /// Whether one more signal may be sent to a command.
    pub(crate) fn takes_signal(&self) -> bool {
        self.1.takes_signal()
    }

    /// Waits until someone has tried to end it while it was held. [`Sandbox::kill_now`] does end it.
    pub(crate) async fn end_wanted(&self) {
        self.1.end_wanted.notified().await;
    }

    pub(crate) fn kill_now(&self) {
        self.0.kill();
    }

    /// The task's `/`, and a sandbox in which to read it. `None` once the task is over.
    pub(crate) async fn inspect_root(
        &self,
        limits: Limits,
    ) -> Result<Option<(Sandbox, Root)>, Error> {
        let asking = self.0.root()?;
        readable(&asking).await?;
        let Some(root) = asking.wait_for_root()? else {
            return Ok(None);
        };
        let inspection = Pending(self.0.inspect_root(&root, limits)?);
        Ok(Some((inspection.ready().await?, root)))
    }

    /// Passes on each program that starts, if they are recorded. It returns only a failure.
    pub(crate) async fn follow_programs(
        &self,
        started: impl Fn(ProgramStart),
    ) -> Result<Infallible, Error> {
        while let Some(programs) = self.0.programs().filter(|programs| !programs.is_closed()) {
            readable(programs).await?;
            programs.receive().into_iter().for_each(&started);
        }
        std::future::pending().await
    }

    /// Once every process is dead: the programs that [`Sandbox::follow_programs`] has not passed on.
    pub(crate) fn last_programs(&self) -> impl Iterator<Item = ProgramStart> {
        std::iter::from_fn(|| self.0.programs()?.receive())
    }
}
