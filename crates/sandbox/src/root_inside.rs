//! Root inside: uid 0 of a user namespace that has 65,536 ids and owns no other namespace.
//!
//! When root started Stockade, the ids are a range that the keeper reserves. When an ordinary user
//! did, uid 0 is that user, and the rest are their subordinate ids.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::process::Command;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sched::{CloneFlags, setns};
use nix::unistd::User;
use rustix::process::{self, DumpableBehavior, Pid};
use rustix::thread::{self, CapabilitySet};

use crate::error::{Cause, Error, Result, Step};
use crate::identity::{self, FIRST_HOST_ID, Identity};
use crate::switches::{Guard, is_on};

/// What package managers need: to own, change and read every user's files, to become another
/// user, and to end that user's processes. Each counts only for the ids of the namespace.
pub(crate) const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

/// The ids of one namespace. Distributions use both ends: `nobody` is 65534.
const IDS: u32 = 65_536;
/// Single tasks have the ids below, one for each possible pid.
const FIRST_RANGE: u32 = FIRST_HOST_ID + (1 << 22);
/// systemd reserves the ids from `0x7ffe_0000`.
const RANGES: u32 = (0x7ffe_0000 - FIRST_RANGE) / IDS;
/// Where an ordinary user's subordinate ids appear in the namespace of [`take_subordinate_ids`].
const SUBORDINATE: u32 = FIRST_RANGE + 1;

/// The ids that a keeper has for root inside. It gets them when they are first needed.
#[derive(Default)]
pub(crate) struct Ids {
    /// The first id of a range, and the lock that reserves it.
    reserved: Option<(u32, File)>,
}

impl Ids {
    /// The identity of root in a sandbox of this keeper, whose `own` identity is for other tasks.
    pub(crate) fn for_task(&mut self, own: Identity) -> Result<Identity> {
        if let Identity::Caller(..) = own {
            return take_subordinate_ids().map(|()| own);
        }
        let reserved = self.reserved.take().map_or_else(reserve, Ok)?;
        Ok(Identity::Dedicated(self.reserved.insert(reserved).0))
    }
}

/// The identity of root in another keeper's sandbox, in which `owner` is one of the users.
pub(crate) fn beside(owner: Identity) -> Result<Identity> {
    match owner {
        Identity::Caller(..) => take_subordinate_ids().map(|()| owner),
        Identity::Dedicated(id) if (FIRST_RANGE..first_id(RANGES)).contains(&id) => {
            Ok(Identity::Dedicated(first_id((id - FIRST_RANGE) / IDS)))
        }
        Identity::Dedicated(_) => Err(Cause::Launcher.error("the folder's task is not root")),
    }
}

/// Becomes uid 0 of a new user namespace, with [`CAPABILITIES`] and no way to gain more.
pub(crate) fn become_root(identity: Identity) -> Result<()> {
    let (user, group, others) = match identity {
        Identity::Dedicated(first) => {
            identity::become_user(first)?;
            (first, first, first + 1)
        }
        Identity::Caller(user, group) => (user, group, SUBORDINATE),
    };
    let map = |root: u32| format!("0 {root} 1\n1 {others} {}\n", IDS - 1);
    let enter = || -> io::Result<()> {
        let proc = File::open("/proc")?;
        let namespace = identity::mapped_namespace(proc.as_fd(), [map(user), map(group)])?;
        Ok(setns(namespace, CloneFlags::CLONE_NEWUSER)?)
    };
    enter()
        .step(Cause::Namespaces, "create root's user namespace")
        .map_err(identity::with_namespace_hint)?;
    let kept = match is_on(Guard::RootCapabilities) {
        true => CAPABILITIES,
        false => CAPABILITIES | CapabilitySet::SETFCAP,
    };
    identity::keep_only(kept).step(Cause::Namespaces, "drop capabilities")
}

/// Moves an ordinary user's process into a user namespace that also has their subordinate ids,
/// unless it is in one. There it has every capability, and the same user and group as before.
pub(crate) fn take_subordinate_ids() -> Result<()> {
    if has_subordinate_ids() {
        return Ok(());
    }
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let name = User::from_uid(user.into()).ok().flatten();
    let name = name.map_or(user.to_string(), |user| user.name);
    let first = |file: &str| {
        let listing = fs::read_to_string(file).unwrap_or_default();
        first_subordinate(&listing, &[&name, &user.to_string()])
            .ok_or_else(|| no_subordinate_ids(file, &listing, &name))
    };
    let (users, groups) = (first("/etc/subuid")?, first("/etc/subgid")?);
    let enter = || -> io::Result<()> {
        let proc = File::open("/proc")?;
        // Otherwise the holder's files in /proc would be root's.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        let namespace = identity::new_namespace(proc.as_fd(), |holder| {
            map_with("newuidmap", holder, user, users)?;
            map_with("newgidmap", holder, group, groups)
        });
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        Ok(setns(namespace?, CloneFlags::CLONE_NEWUSER)?)
    };
    enter()
        .step(Cause::Namespaces, "map the subordinate ids")
        .map_err(|error| {
            error.hint(
                "Root inside needs the set-user-id programs newuidmap and newgidmap. Install \
                 `uidmap` (Debian, Ubuntu) or `shadow-utils` (Fedora), and do not start Stockade \
                 with NoNewPrivileges.",
            )
        })
}

fn has_subordinate_ids() -> bool {
    let first = SUBORDINATE.to_string();
    let maps_them = |line: &str| line.split_whitespace().next() == Some(&first);
    thread::capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SETUID))
        && fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.lines().any(maps_them))
}

fn map_with(program: &str, holder: Pid, own: u32, first: u32) -> io::Result<()> {
    let ranges = [own, own, 1, SUBORDINATE, first, IDS - 1];
    let output = Command::new(program)
        .arg(holder.as_raw_nonzero().to_string())
        .args(ranges.map(|number| number.to_string()))
        .output()
        .map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(complaint.trim().to_owned()))
}

/// Each owner in the text of `/etc/subuid` or `/etc/subgid`, with their first id and its count.
fn ranges(listing: &str) -> impl Iterator<Item = (&str, u32, u32)> {
    listing.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        let owner = fields.next()?;
        let mut number = || fields.next()?.parse().ok();
        Some((owner, number()?, number()?))
    })
}

/// The start of a large enough range that belongs to one of `owners`.
fn first_subordinate(listing: &str, owners: &[&str]) -> Option<u32> {
    ranges(listing)
        .find(|(owner, _, count)| owners.contains(owner) && *count >= IDS - 1)
        .map(|(_, first, _)| first)
}

/// The hint names ids that nobody has yet.
fn no_subordinate_ids(file: &str, listing: &str, name: &str) -> Error {
    let ends = ranges(listing).map(|(_, first, count)| u64::from(first) + u64::from(count));
    let first = ends.fold(100_000, u64::max);
    let ids = format!("{first}-{}", first + u64::from(IDS) - 1);
    Cause::Namespaces
        .error(format_args!(
            "root inside needs {} subordinate ids, and {file} does not give {name} so many",
            IDS - 1
        ))
        .hint(format_args!(
            "Run `sudo usermod --add-subuids {ids} --add-subgids {ids} {name}`."
        ))
}

fn first_id(range: u32) -> u32 {
    FIRST_RANGE + range * IDS
}

/// Reserves a range by locking one byte of the file that stands for the host's user namespace.
/// Every process that shares these ids sees that same file, even in a container or a service with
/// no writable folder, and a lock ends with its keeper.
fn reserve() -> Result<(u32, File)> {
    let start = std::process::id();
    for range in (0..RANGES).map(|step| (start + step) % RANGES) {
        let lock = lock_alone(range).step(Cause::Namespaces, "reserve ids for root")?;
        if let Some(lock) = lock {
            return Ok((first_id(range), lock));
        }
    }
    Err(Cause::Namespaces.error(format_args!(
        "all {RANGES} ranges of ids for root inside are in use"
    )))
}

/// The file cannot be opened for writing, which an exclusive lock needs. So this takes a shared
/// one, and then asks whether anyone else has one. Of two that race, at most one finds none.
fn lock_alone(byte: u32) -> io::Result<Option<File>> {
    let file = File::open("/proc/self/ns/user")?;
    let lock = |kind: libc::c_int| libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte.into(),
        l_len: 1,
        l_pid: 0,
    };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK)))?;
    let mut other = lock(libc::F_WRLCK);
    fcntl(&file, FcntlArg::F_OFD_GETLK(&mut other))?;
    Ok((libc::c_int::from(other.l_type) == libc::F_UNLCK).then_some(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_reserved_once() {
        // One process starts its search at one place, so the second must pass over the first.
        let (first, second) = (reserve().unwrap(), reserve().unwrap());
        assert!(first.0.abs_diff(second.0) >= IDS);
        assert!(lock_alone((first.0 - FIRST_RANGE) / IDS).unwrap().is_none());
    }

    #[test]
    fn any_user_of_a_range_leads_to_its_root() {
        let root_of = |id| match beside(Identity::Dedicated(id)) {
            Ok(Identity::Dedicated(root)) => Some(root),
            _ => None,
        };
        assert_eq!(root_of(first_id(3)), Some(first_id(3)));
        assert_eq!(root_of(first_id(4) - 1), Some(first_id(3)));
        assert_eq!(root_of(FIRST_RANGE - 1), None);
        assert_eq!(root_of(first_id(RANGES)), None);
    }

    #[test]
    fn subordinate_ids_are_found_by_name_or_number_and_the_hint_names_free_ones() {
        let listing = "# none\nann:100000:1000\nann:200000:65536\n1001:300000:65536\n";
        assert_eq!(first_subordinate(listing, &["ann", "7"]), Some(200_000));
        assert_eq!(first_subordinate(listing, &["bo", "1001"]), Some(300_000));
        assert_eq!(first_subordinate(listing, &["cy", "9"]), None);
        let hint = no_subordinate_ids("/etc/subuid", listing, "cy").hint;
        assert!(hint.unwrap().contains("--add-subuids 365536-431071"));
    }
}
