//! The caller's side: handles to the launcher, a sandbox and a process.

mod command;
mod decoy_network;
mod inquest;
mod network;
mod open;

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, Shutdown};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions, waitpid};

pub use self::command::{Held, Process, Starting, Streams};
pub use self::decoy_network::DecoyNetwork;
pub use self::inquest::{Asking, Programs, Root};
pub use self::network::Network;
use self::network::locked;
use crate::cgroup::{CgroupVersion, Hierarchy};
use crate::channel::{Channel, out_of_turn};
use crate::error::{Cause, Result, Step};
use crate::folders::Folders;
use crate::process::launcher;
use crate::process::messages::{FromKeeper, ToInit, ToKeeper, ToLauncher};
use crate::spec::{Command, Config, GeneratedFile, Limits, Memory, News, Report, Spec};
use crate::{host, landlock_abi};

/// The process that creates sandboxes. It keeps the privileges that the caller had at its start.
///
/// Dropping the last handle waits until every sandbox has been cleaned up.
#[derive(Debug, Clone)]
pub struct Launcher(Arc<LauncherProcess>);

#[derive(Debug)]
struct LauncherProcess {
    channel: Mutex<Channel<ToLauncher, Result<()>>>,
    /// The way to the only keeper, between [`Launcher::expect_one`] and [`Launcher::create`].
    expected: Mutex<Option<Channel<ToKeeper, FromKeeper>>>,
    /// `None` for a decoy network's launcher, which is not this process's child.
    pid: Option<Pid>,
    landlock_abi: u32,
    cgroups: CgroupVersion,
}

impl Launcher {
    /// Forks the launcher. Call this before any thread exists and before any key is read:
    /// every sandbox's PID 1 holds a copy of the caller's memory as it is now.
    pub fn start(config: Config) -> Result<Self> {
        Self::start_capped(config, None)
    }

    /// Like [`Launcher::start`], with the most memory that all sandboxes may hold together.
    /// By default that is a little less than the host, or the cgroup of this process, has.
    pub fn start_capped(config: Config, memory_bytes: Option<u64>) -> Result<Self> {
        host::require_one_thread()?;
        let landlock_abi = landlock_abi::abi()?;
        let hierarchy = Hierarchy::discover()?;
        let cgroups = hierarchy.version();
        let (channel, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        let pid = Some(launcher::start(far, config, hierarchy, memory_bytes)?);
        let channel = Mutex::new(channel);
        Ok(Self(Arc::new(LauncherProcess {
            channel,
            expected: Mutex::default(),
            pid,
            landlock_abi,
            cgroups,
        })))
    }

    /// The kernel's Landlock ABI version.
    pub fn landlock_abi(&self) -> u32 {
        self.0.landlock_abi
    }

    /// The version of cgroups that enforces the limits.
    pub fn cgroups(&self) -> CgroupVersion {
        self.0.cgroups
    }

    /// Begins the part of the next sandbox's set-up that needs no spec. That sandbox and its
    /// [`Sandbox::inspect`] are then the launcher's last, which spares a process.
    pub fn expect_one(&self) -> Result<()> {
        *locked(&self.0.expected) = Some(self.ask_for(&ToLauncher::LastKeeper)?);
        Ok(())
    }

    /// Asks whether the launcher works, and how much memory is free.
    pub fn check(&self) -> Result<Checking> {
        let (channel, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        self.ask(&ToLauncher::Check, &[far.as_fd()])?;
        Ok(Checking(channel))
    }

    /// Begins to set up a sandbox.
    pub fn create(&self, spec: Spec) -> Result<Pending> {
        Pending::begin(self.keeper()?, &ToKeeper::Create(spec.into(), None), &[])
    }

    /// The same. It also sets up the sandbox for [`Sandbox::inspect`] with these limits, so that
    /// this is ready when the first has ended.
    pub fn create_with_inspection(&self, spec: Spec, limits: Limits) -> Result<Pending> {
        let (init, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        let request = ToKeeper::Create(spec.into(), Some(limits));
        Ok(Pending {
            inspection: Some((limits, Network::new(init))),
            ..Pending::begin(self.keeper()?, &request, &[far.as_fd()])?
        })
    }

    /// Makes a [`DecoyNetwork`] whose loopback interface also has these addresses, and whose
    /// launcher hides one more folder. See [`Config::decoys`] for the last.
    pub fn decoy_network(
        &self,
        addresses: &[Ipv4Addr],
        hidden: std::path::PathBuf,
        decoys: Option<std::path::PathBuf>,
    ) -> Result<DecoyNetwork> {
        let (channel, far) =
            Channel::<_, Result<()>>::pair().step(Cause::Launcher, "make a channel")?;
        let (outside, far_outside) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        self.ask(
            &ToLauncher::DecoyNetwork {
                addresses: addresses.to_vec(),
                hidden,
                decoys,
            },
            &[far.as_fd(), far_outside.as_fd()],
        )?;
        drop((far, far_outside));
        channel
            .receive()
            .step(Cause::Launcher, "hear from the range")?
            .0?;
        let process = LauncherProcess {
            channel: Mutex::new(channel),
            expected: Mutex::default(),
            pid: None,
            ..*self.0
        };
        Ok(DecoyNetwork::new(
            Network::new(outside),
            Self(Arc::new(process)),
        ))
    }

    fn keeper(&self) -> Result<Keeper> {
        let expected = locked(&self.0.expected).take();
        Ok(Keeper {
            is_last: expected.is_some(),
            channel: expected.map_or_else(|| self.ask_for(&ToLauncher::Keeper), Ok)?,
            launcher: self.clone(),
        })
    }

    fn ask_for(&self, keeper: &ToLauncher) -> Result<Channel<ToKeeper, FromKeeper>> {
        let (channel, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        self.ask(keeper, &[far.as_fd()])?;
        Ok(channel)
    }

    fn ask(&self, request: &ToLauncher, channels: &[BorrowedFd<'_>]) -> Result<()> {
        locked(&self.0.channel)
            .send(request, channels)
            .step(Cause::Launcher, "reach the launcher")
    }
}

impl Drop for LauncherProcess {
    fn drop(&mut self) {
        locked(&self.expected).take();
        let channel = locked(&self.channel);
        if let (Ok(()), Some(pid)) = (channel.hang_up(Shutdown::Write), self.pid) {
            let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            // A spare that has taken over is no child of this process. It closes its end last.
            let _ = channel.receive();
        }
    }
}

/// A question to the launcher. Its descriptor turns readable when [`Checking::wait`] can return.
#[derive(Debug)]
pub struct Checking(Channel<(), Result<(u32, Memory)>>);

impl Checking {
    /// The launcher's pid, which changes when its spare takes over, and the sandboxes' memory.
    pub fn wait(self) -> Result<(u32, Memory)> {
        self.0
            .receive()
            .step(Cause::Launcher, "hear from the launcher")?
            .0
    }
}

/// The way to the process that watches over one sandbox. Closing it kills the sandbox.
#[derive(Debug)]
struct Keeper {
    channel: Channel<ToKeeper, FromKeeper>,
    launcher: Launcher,
    /// Whether it is the one of [`Launcher::expect_one`].
    is_last: bool,
}

/// A sandbox that is being set up. Its descriptor turns readable when [`Pending::wait`] can return.
#[derive(Debug)]
pub struct Pending {
    keeper: Keeper,
    init: Network,
    as_root: bool,
    inspection: Option<Inspection>,
}

/// The limits of a sandbox that was set up to inspect another, and the way to its PID 1.
type Inspection = (Limits, Network);

impl Pending {
    fn begin(keeper: Keeper, request: &ToKeeper, more: &[BorrowedFd<'_>]) -> Result<Self> {
        let (init, far) = Channel::pair().step(Cause::Launcher, "make a channel")?;
        let descriptors = [&[far.as_fd()], more].concat();
        keeper
            .channel
            .send(request, &descriptors)
            .step(Cause::Launcher, "send the request")?;
        Ok(Self {
            keeper,
            init: Network::new(init),
            as_root: request.is_for_root(),
            inspection: None,
        })
    }

    /// Whether its keeper or its PID 1 is gone, so that it can never be used.
    pub fn is_dead(&self) -> bool {
        self.keeper.channel.is_closed() || self.init.is_closed()
    }

    /// Waits until every guard is in place.
    pub fn wait(self) -> Result<Sandbox> {
        match self
            .keeper
            .channel
            .receive()
            .step(Cause::Launcher, "hear from the launcher")?
        {
            (FromKeeper::Ready(outline), descriptors) => {
                let begin = self.keeper.channel.send(&ToKeeper::Begin, &[]);
                begin.step(Cause::Launcher, "take the sandbox into use")?;
                let mut descriptors = descriptors.into_iter();
                Ok(Sandbox {
                    pid_one: descriptors.next().ok_or_else(out_of_turn)?,
                    memory_events: outline
                        .is_open
                        .then(|| descriptors.next())
                        .flatten()
                        .map(Into::into),
                    programs: outline
                        .is_recorded
                        .then(|| descriptors.next())
                        .flatten()
                        .map(|reports| Programs(reports.into())),
                    blanks: descriptors.by_ref().take(outline.blanks).collect(),
                    inspection: self.inspection,
                    keeper: self.keeper,
                    as_root: self.as_root,
                    init: self.init,
                    folders: Folders::from_descriptors(descriptors.collect())
                        .ok_or_else(out_of_turn)?,
                })
            }
            (FromKeeper::Failed(error), _) => Err(error),
            (FromKeeper::Expired(_) | FromKeeper::Ended(_), _) => Err(out_of_turn()),
        }
    }
}

/// A confined PID 1, ready for commands. Dropping it kills everything inside.
///
/// Its descriptor turns readable when [`Sandbox::news`] can return.
#[derive(Debug)]
pub struct Sandbox {
    keeper: Keeper,
    init: Network,
    /// A pidfd. It gives no right over the process.
    pid_one: OwnedFd,
    /// Only an open sandbox has them.
    memory_events: Option<File>,
    programs: Option<Programs>,
    blanks: Vec<OwnedFd>,
    inspection: Option<Inspection>,
    folders: Folders,
    as_root: bool,
}

impl Sandbox {
    /// Writes the [`Spec::blanks`], in their order. After that nothing can change them.
    pub fn fill_blanks(&mut self, contents: &[Vec<u8>]) -> Result<()> {
        let mut files = std::mem::take(&mut self.blanks).into_iter().zip(contents);
        files
            .try_for_each(|(file, contents)| File::from(file).write_all(contents))
            .step(Cause::Mounts, "write a generated file")
    }

    /// Gives the task a file of its own, before the next command starts. It is written with the
    /// task's rights, and left out where those do not suffice.
    pub fn give(&self, file: GeneratedFile) -> Result<()> {
        let request = self.init.ask::<(), ()>(&ToInit::Write(file), &[]);
        request.map(drop).step(Cause::Launcher, "send a file")
    }

    /// Begins to start a process. A plain file does not receive `descriptors`.
    pub fn spawn(&self, command: Command, descriptors: &[BorrowedFd<'_>]) -> Result<Starting> {
        self.init.spawn(command, descriptors)
    }

    /// Begins to start a built-in that will read this sandbox's folders, in the sandbox that
    /// [`Sandbox::inspect`] will return. `None` if that was not set up ahead.
    pub fn spawn_inspector(&self, command: Command) -> Option<Starting> {
        let (_, init) = self.inspection.as_ref()?;
        init.spawn(command, &self.folders.descriptors()).ok()
    }

    /// A handle that makes sockets in the sandbox's network namespace.
    pub fn network(&self) -> Network {
        self.init.clone()
    }

    /// The sandbox's folders. They outlive its processes.
    pub fn folders(&self) -> &Folders {
        &self.folders
    }

    /// Kills every process. [`Sandbox::wait`] returns soon after.
    pub fn kill(&self) {
        // If this fails, the keeper is gone, and the sandbox went with it.
        let _ = self.keeper.channel.send(&ToKeeper::Kill, &[]);
        // PID 1 exits when this closes, so the end does not depend on the keeper alone.
        if let Ok(init) = self.init.0.try_lock() {
            let _ = init.hang_up(Shutdown::Write);
        }
    }

    /// A descriptor that turns readable once every process is dead, with or without a keeper.
    pub fn death(&self) -> BorrowedFd<'_> {
        self.pid_one.as_fd()
    }

    /// Whether the keeper is gone. [`Sandbox::wait`] then blocks until [`Sandbox::death`].
    pub fn has_lost_keeper(&self) -> bool {
        self.keeper.channel.is_closed()
    }

    /// Waits until every process is dead. Call it once.
    pub fn wait(&self) -> Result<Report> {
        loop {
            if let News::Ended(report) = self.news()? {
                return Ok(report);
            }
        }
    }

    /// Waits until the sandbox expires or ends.
    pub fn news(&self) -> Result<News> {
        let answer = self.keeper.channel.receive();
        if answer.is_err() && self.has_lost_keeper() {
            // The kernel kills PID 1 with its keeper, but only after it has closed that channel.
            let mut events = [PollFd::new(&self.pid_one, PollFlags::IN)];
            crate::process::poll(&mut events, None)
                .step(Cause::Launcher, "wait for the sandbox's end")?;
            return Err(Cause::Launcher
                .error("the sandbox's keeper was killed, and the task ended with it"));
        }
        match answer.step(Cause::Launcher, "hear how the sandbox ended")? {
            (FromKeeper::Expired(limit), _) => Ok(News::Expired(limit)),
            (FromKeeper::Ended(report), _) => Ok(News::Ended(report)),
            (FromKeeper::Failed(error), _) => Err(error),
            (FromKeeper::Ready(_), _) => Err(out_of_turn()),
        }
    }

    /// After [`Sandbox::wait`]: if this was the sandbox of [`Launcher::expect_one`], the launcher
    /// can make one more.
    pub fn make_way(self) {
        if self.keeper.is_last {
            *locked(&self.keeper.launcher.0.expected) = Some(self.keeper.channel);
        }
    }

    /// After [`Sandbox::wait`]: begins a second, empty sandbox under the same user, in which a
    /// built-in may read the returned folders. Pass them to it when you spawn it.
    pub fn inspect(self, limits: Limits) -> Result<(Pending, Folders)> {
        let fits = |(given, init): &Inspection| *given == limits && !init.is_closed();
        let Some((_, init)) = self.inspection.filter(fits) else {
            let request = ToKeeper::Inspect(limits, self.as_root);
            let pending = Pending::begin(self.keeper, &request, &self.folders.descriptors())?;
            return Ok((pending, self.folders));
        };
        let sent = self.keeper.channel.send(&ToKeeper::InspectAsPrepared, &[]);
        sent.step(Cause::Launcher, "send the request")?;
        let pending = Pending {
            keeper: self.keeper,
            init,
            as_root: self.as_root,
            inspection: None,
        };
        Ok((pending, self.folders))
    }

    /// Like [`Sandbox::inspect`], while this sandbox goes on and may change its folders.
    pub fn inspect_beside(&self, limits: Limits) -> Result<Pending> {
        self.beside(&ToKeeper::InspectBeside(limits, self.as_root))
    }

    /// Like [`Sandbox::inspect_beside`], for a built-in that writes to [`Folders::added`].
    pub fn add_beside(&self, limits: Limits) -> Result<Pending> {
        self.beside(&ToKeeper::AddBeside(limits, self.as_root))
    }

    fn beside(&self, request: &ToKeeper) -> Result<Pending> {
        let keeper = self.keeper.launcher.keeper()?;
        Pending::begin(keeper, request, &self.folders.descriptors())
    }
}

impl AsFd for Checking {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Pending {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.keeper.channel.as_fd()
    }
}

impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.keeper.channel.as_fd()
    }
}
