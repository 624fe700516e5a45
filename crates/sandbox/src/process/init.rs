//! PID 1, first half: puts every guard in place, in order.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::sched::{CloneFlags, unshare};
use rustix::process::{self, Resource, Rlimit, Signal};

use super::messages::ToInit;
use super::reaper;
use crate::cgroup::Group;
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::handle::Folders;
use crate::identity::Identity;
use crate::spec::{Config, Spec};
use crate::switches::{Guard, is_on};
use crate::{landlock, mounts, network, seccomp, sys};

pub(super) struct Init<'a> {
    pub(super) spec: &'a Spec,
    pub(super) config: &'a Config,
    pub(super) identity: Identity,
    pub(super) group: &'a Group,
    pub(super) commands: Channel<(), ToInit>,
    /// Folders of an earlier sandbox that this one may read.
    pub(super) readable: Vec<OwnedFd>,
}

impl Init<'_> {
    /// The descriptors that PID 1 needs from the keeper.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let readable = self.readable.iter().map(AsRawFd::as_raw_fd);
        self.group
            .entrances()
            .chain(readable)
            .chain([self.commands.as_raw_fd()])
    }

    pub(super) fn main(self, keeper: Channel<Result<()>, ()>) -> i32 {
        let folders = match self.confine() {
            Ok(folders) => folders,
            Err(error) => {
                let _ = keeper.send(&Err(error), &[]);
                return 1;
            }
        };
        // This also proves that the keeper was still alive when the death signal was set.
        if keeper.send(&Ok(()), &folders.descriptors()).is_err() {
            return 1;
        }
        drop((keeper, folders, self.readable));
        sys::close_all_but(&[self.commands.as_raw_fd()]);
        i32::from(reaper::serve(&self.commands, self.config).is_err())
    }

    /// Runs in new mount and PID namespaces, with privileges over them.
    fn confine(&self) -> Result<Folders> {
        self.identity.begin()?;
        let root = mounts::enter_new_root(self.spec, self.config, self.identity)?;
        // Joining after the mounts keeps copied inputs off the task's account.
        self.group.join()?;
        enter_other_namespaces(self.spec)?;
        let layer = landlock::Layer::prepare(&root.layout, &self.readable)?;
        self.identity.drop_privileges()?;
        settle()?;
        layer.enforce()?;
        seccomp::enforce(root.layout.writes_to_host())?;
        // Last, because a change of user clears it.
        process::set_parent_process_death_signal(Some(Signal::KILL))
            .step(Cause::Launcher, "tie the sandbox to its keeper")?;
        Ok(root.folders)
    }
}

fn enter_other_namespaces(spec: &Spec) -> Result<()> {
    let namespaces = [
        (Guard::NetworkNamespace, CloneFlags::CLONE_NEWNET),
        (Guard::IpcNamespace, CloneFlags::CLONE_NEWIPC),
        (Guard::UtsNamespace, CloneFlags::CLONE_NEWUTS),
        (Guard::CgroupNamespace, CloneFlags::CLONE_NEWCGROUP),
    ];
    let flags = namespaces
        .into_iter()
        .filter(|(guard, _)| is_on(*guard))
        .map(|(_, flag)| flag);
    let flags: CloneFlags = flags.collect();
    unshare(flags).step(
        Cause::Namespaces,
        "create the network, IPC, UTS and cgroup namespaces",
    )?;
    if flags.contains(CloneFlags::CLONE_NEWNET) {
        network::raise_loopback()?;
        network::add_addresses(&spec.addresses)?;
    }
    if flags.contains(CloneFlags::CLONE_NEWUTS) {
        nix::unistd::sethostname(mounts::HOST_NAME).step(Cause::Namespaces, "set the host name")?;
    }
    Ok(())
}

/// Sets what every command inherits.
fn settle() -> Result<()> {
    process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // A limit of one byte, unlike zero, also stops dumps that the host pipes to a program.
    let core = Some(
        process::getrlimit(Resource::Core)
            .maximum
            .unwrap_or(1)
            .min(1),
    );
    process::setrlimit(
        Resource::Core,
        Rlimit {
            current: core,
            maximum: core,
        },
    )
    .step(Cause::Launcher, "turn off core dumps")?;
    process::setsid()
        .map(drop)
        .step(Cause::Launcher, "start a session")
}
