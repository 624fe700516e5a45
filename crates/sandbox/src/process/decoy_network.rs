//! A decoy network's processes: a launcher in namespaces of its own, and an unconfined reaper.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use nix::sched::{CloneFlags, unshare};
use rustix::process::{self, DumpableBehavior, Gid, Uid, getegid, geteuid};
use rustix::thread;

use super::messages::{ToInit, ToLauncher};
use super::reaper;
use crate::channel::Channel;
use crate::error::{Cause, Result, Step};
use crate::spec::Config;
use crate::{identity, network, root_inside, sys};

pub(crate) const HOST_NAME: &str = "stockade-range";

/// Makes this process the decoy network's launcher, and tells the caller.
/// Returns whether that worked.
pub(super) fn prepare(
    caller: &Channel<Result<()>, ToLauncher>,
    outside: Channel<(), ToInit>,
    addresses: &[Ipv4Addr],
    config: &Config,
) -> bool {
    let ready = enter(addresses).and_then(|()| {
        let keep = [outside.as_raw_fd()];
        let main = move || {
            i32::from(
                become_caller(config)
                    .and_then(|()| reaper::serve(&outside, config, None))
                    .is_err(),
            )
        };
        sys::fork(CloneFlags::empty(), &keep, main)
            .map(drop)
            .step(Cause::Launcher, "start the range")
    });
    caller.send(&ready, &[]).is_ok() && ready.is_ok()
}

fn enter(addresses: &[Ipv4Addr]) -> Result<()> {
    let ids = (geteuid().as_raw(), getegid().as_raw());
    let mut flags = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
    // Subordinate ids cannot be had from inside, so they are taken now. A user who has none learns
    // that from the first sandbox that needs them.
    let is_privileged = ids.0 == 0 || root_inside::take_subordinate_ids().is_ok();
    flags.set(CloneFlags::CLONE_NEWUSER, !is_privileged);
    unshare(flags)
        .step(Cause::Namespaces, "create the range")
        .map_err(identity::with_namespace_hint)?;
    if flags.contains(CloneFlags::CLONE_NEWUSER) {
        identity::map_ids(ids, ids)?;
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .step(Cause::Namespaces, "protect the range's launcher")?;
    }
    nix::unistd::sethostname(HOST_NAME).step(Cause::Namespaces, "name the range")?;
    sys::create_decoy_segment().step(Cause::Namespaces, "create a decoy in shared memory")?;
    network::raise_loopback()?;
    network::add_addresses(addresses)
}

/// Takes the caller's rights, so that it gains none through the decoy network.
fn become_caller(config: &Config) -> io::Result<()> {
    if !geteuid().is_root() {
        return Ok(identity::drop_capabilities()?);
    }
    if let Some((user, group)) = config.caller_ids {
        let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
    }
    Ok(thread::set_no_new_privs(true)?)
}
