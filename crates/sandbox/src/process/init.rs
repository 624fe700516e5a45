//! PID 1, first half: puts every guard in place, in order.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Resource, Rlimit, Signal};

use super::messages::{Orders, ToInit};
use super::reaper::{self, Open};
use super::recorder;
use super::supervisors::{Supervisors, TASK_SCORE};
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::folders::Folders;
use crate::identity::{Identity, with_namespace_hint};
use crate::spec::{Config, Spec};
use crate::switches::{Guard, is_on};
use crate::{cgroup, landlock, mounts, network, root_inside, seccomp, sys};

/// `first` and `as_root` are what it was forked for. The orders may still name another identity.
pub(super) fn main(
    keeper: Channel<Result<()>, Orders>,
    config: &Config,
    first: Identity,
    as_root: bool,
) -> i32 {
    let begun = first
        .begin(as_root)
        .and_then(|()| die_first_when_memory_runs_out())
        .and_then(|()| enter_namespaces());
    let Ok((orders, mut entrances)) = keeper.receive() else {
        return 1;
    };
    let mut passed = entrances
        .split_off(orders.entrances.min(entrances.len()))
        .into_iter();
    let Some(commands) = passed.next().map(Channel::<(), ToInit>::from) else {
        return 1;
    };
    let readable: Vec<OwnedFd> = passed.collect();
    let (folders, for_keeper, supervisors) = match begun
        .and_then(|entered| confine(&orders, config, &commands, entered, entrances, readable))
    {
        Ok(confined) => confined,
        Err(error) => {
            let _ = keeper.send(&Err(error), &[]);
            return 1;
        }
    };
    // This also proves that the keeper was still alive when the death signal was set.
    let handed = for_keeper.iter().map(AsFd::as_fd);
    let handed = Vec::from_iter(handed.chain(folders.descriptors()));
    if keeper.send(&Ok(()), &handed).is_err() {
        return 1;
    }
    drop((folders, for_keeper));
    let score = supervisors.iter().map(|kept| kept.score().as_raw_fd());
    sys::close_all_but(&Vec::from_iter(
        score.chain([commands.as_raw_fd(), keeper.as_raw_fd()]),
    ));
    let open = supervisors.map(|supervisors| {
        keeper.next_stage().map(|keeper| Open {
            supervisors,
            keeper,
        })
    });
    let served = open
        .transpose()
        .and_then(|open| reaper::serve(&commands, config, open));
    i32::from(served.is_err())
}

/// Runs in new namespaces, with privileges over them. `readable` holds folders of an earlier sandbox.
/// Besides the folders, the keeper gets the task's `/`, the listener of a recorder, and the blanks.
fn confine(
    orders: &Orders,
    config: &Config,
    commands: &Channel<(), ToInit>,
    entered: CloneFlags,
    entrances: Vec<OwnedFd>,
    readable: Vec<OwnedFd>,
) -> Result<(Folders, Vec<OwnedFd>, Option<Supervisors>)> {
    let Orders { spec, identity, .. } = orders;
    let root = mounts::enter_new_root(spec, config, *identity, orders.cgroups.as_ref())?;
    // Joining after the mounts keeps copied inputs off the task's account.
    cgroup::join(entrances)?;
    furnish_namespaces(spec, entered)?;
    hold_connections(spec, entered, commands)?;
    let supervisors = spec.is_open.then(Supervisors::prepare).transpose()?;
    let layer = landlock::Layer::prepare(&root.layout, &readable, spec.writes_added)?;
    if spec.as_root {
        root_inside::become_root(*identity)?;
    } else {
        identity.drop_privileges()?;
    }
    settle()?;
    layer.enforce()?;
    seccomp::enforce(root.layout.writes_to_host())?;
    let listener = spec.records_programs.then(recorder::listen).transpose()?;
    let top = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .step(Cause::Mounts, "open the task's root")?;
    // Last, because a change of user clears it.
    process::set_parent_process_death_signal(Some(Signal::KILL))
        .step(Cause::Launcher, "tie the sandbox to its keeper")?;
    let for_keeper = [top].into_iter().chain(listener).chain(root.blanks);
    Ok((root.folders, for_keeper.collect(), supervisors))
}

/// Makes the kernel kill this sandbox's processes before any daemon. A command may lower its own
/// score again, but not that of PID 1, whose death ends the sandbox.
fn die_first_when_memory_runs_out() -> Result<()> {
    fs::write("/proc/self/oom_score_adj", TASK_SCORE)
        .step(Cause::Launcher, "raise the task's out-of-memory score")
}

/// The namespaces that need no spec.
fn enter_namespaces() -> Result<CloneFlags> {
    let namespaces = [
        (Guard::NetworkNamespace, CloneFlags::CLONE_NEWNET),
        (Guard::IpcNamespace, CloneFlags::CLONE_NEWIPC),
        (Guard::UtsNamespace, CloneFlags::CLONE_NEWUTS),
    ];
    let flags = namespaces
        .into_iter()
        .filter(|(guard, _)| is_on(*guard))
        .map(|(_, flag)| flag);
    let flags: CloneFlags = flags.collect();
    unshare(flags)
        .map(|()| flags)
        .step(
            Cause::Namespaces,
            "create the network, IPC and UTS namespaces",
        )
        .map_err(with_namespace_hint)
}

/// Call this in the task's root and cgroups.
fn furnish_namespaces(spec: &Spec, entered: CloneFlags) -> Result<()> {
    if is_on(Guard::CgroupNamespace) {
        unshare(CloneFlags::CLONE_NEWCGROUP)
            .step(Cause::Namespaces, "create the cgroup namespace")
            .map_err(with_namespace_hint)?;
    }
    if entered.contains(CloneFlags::CLONE_NEWNET) {
        network::raise_loopback()?;
        network::add_addresses(&spec.addresses)?;
    }
    if entered.contains(CloneFlags::CLONE_NEWUTS) {
        nix::unistd::sethostname(mounts::HOST_NAME).step(Cause::Namespaces, "set the host name")?;
    }
    Ok(())
}

/// The raw socket goes straight to the caller, so nothing in the sandbox keeps it.
fn hold_connections(spec: &Spec, entered: CloneFlags, caller: &Channel<(), ToInit>) -> Result<()> {
    if spec.held_networks.is_empty() {
        return Ok(());
    }
    let is_own = entered.contains(CloneFlags::CLONE_NEWNET);
    let socket = is_own
        .then(|| network::hold(&spec.held_networks))
        .transpose()?;
    caller
        .send(&(), socket.as_ref().map(AsFd::as_fd).as_slice())
        .step(Cause::Network, "pass a socket to the proxy")
}

/// Sets what every command inherits.
fn settle() -> Result<()> {
    process::umask(Mode::from_raw_mode(0o022));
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
