//! What the caller can learn of a running task, and how it can hold it still.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::{Pending, Sandbox};
use crate::channel::{Channel, is_hang_up};
use crate::error::{Cause, Result, Step};
use crate::process::messages::{Errand, ToKeeper};
use crate::spec::{Limits, ProgramStart};

/// The programs that start in a sandbox, each before its first instruction. They stall unless this
/// is read. Its descriptor turns readable when [`Programs::receive`] has one, or no more can come.
#[derive(Debug)]
pub struct Programs(pub(super) Channel<(), ProgramStart>);

/// A request to a keeper. Its descriptor turns readable when [`Asking::wait`] can return.
#[derive(Debug)]
pub struct Asking(Channel<(), Result<()>>);

/// A task's `/`, with every mount that the task has. Whatever is in it is hostile.
#[derive(Debug)]
pub struct Root(OwnedFd);

impl Sandbox {
    /// `None` unless its spec [asks for them](crate::Spec::records_programs).
    pub fn programs(&self) -> Option<&Programs> {
        self.programs.as_ref()
    }

    /// Holds every process still, with PID 1 and the wall time. Send PID 1 nothing meanwhile.
    pub fn freeze(&self) -> Result<Asking> {
        self.ask_keeper(Errand::Freeze)
    }

    /// Undoes [`Sandbox::freeze`].
    pub fn thaw(&self) -> Result<Asking> {
        self.ask_keeper(Errand::Thaw)
    }

    /// Asks for the task's [`Root`].
    pub fn root(&self) -> Result<Asking> {
        self.ask_keeper(Errand::ShowRoot)
    }

    /// Like [`Sandbox::inspect_beside`], for a built-in that is passed `root` and reads beneath it.
    pub fn inspect_root(&self, root: &Root, limits: Limits) -> Result<Pending> {
        let keeper = self.keeper.launcher.keeper()?;
        let request = ToKeeper::InspectBeside(limits, self.as_root);
        Pending::begin(
            keeper,
            &request,
            &[self.folders.output.as_fd(), root.as_fd()],
        )
    }

    fn ask_keeper(&self, errand: Errand) -> Result<Asking> {
        let (reply, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        // If this fails, the reply's channel closes, which says that the task is over.
        let _ = (self.keeper.channel).send(&ToKeeper::Errand(errand), &[far.as_fd()]);
        Ok(Asking(reply))
    }
}

impl Programs {
    /// The next one, if it has come.
    pub fn receive(&self) -> Option<ProgramStart> {
        let received = self.0.is_ready().then(|| self.0.receive().ok())??;
        Some(received.0)
    }

    /// Whether the recorder has gone. Its last reports may still be unread.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl Asking {
    /// Says whether the keeper has done it, which it has not if the task is over.
    pub fn wait(self) -> Result<bool> {
        Ok(self.answer()?.is_some())
    }

    /// The answer to [`Sandbox::root`], unless the task is over.
    pub fn wait_for_root(self) -> Result<Option<Root>> {
        Ok(self.answer()?.and_then(|mut sent| sent.pop()).map(Root))
    }

    fn answer(self) -> Result<Option<Vec<OwnedFd>>> {
        match self.0.receive() {
            Err(error) if is_hang_up(&error) => Ok(None),
            received => {
                let (outcome, sent) = received.step(Cause::Launcher, "hear from the keeper")?;
                outcome.map(|()| Some(sent))
            }
        }
    }
}

impl AsFd for Programs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Asking {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
