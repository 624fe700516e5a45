//! Runs one command as another user, in a sandbox with root inside.
//!
//! The accounts are read as plain text. The C library would load the sandbox's own modules for that.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::spec::Exit;

struct Account {
    name: String,
    user: u32,
    group: u32,
    home: String,
}

/// Becomes the user with this name or number, who then owns `streams` and is named in `env`.
pub(super) fn switch(
    wanted: &str,
    streams: &[OwnedFd],
    env: &mut BTreeMap<String, String>,
) -> Result<(), Exit> {
    let read =
        |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let account = find(&read("/etc/passwd"), wanted).ok_or(Exit::NoUser)?;
    let groups = groups_of(&read("/etc/group"), &account);
    become_user(&account, &groups, streams)
        .map_err(|errno| Exit::NotStarted(errno.raw_os_error()))?;
    let Account { name, home, .. } = account;
    for (variable, value) in [("HOME", home), ("USER", name.clone()), ("LOGNAME", name)] {
        env.entry(variable.to_owned()).or_insert(value);
    }
    Ok(())
}

fn become_user(account: &Account, groups: &[Gid], streams: &[OwnedFd]) -> rustix::io::Result<()> {
    let (user, group) = (Uid::from_raw(account.user), Gid::from_raw(account.group));
    for stream in streams {
        rustix::fs::fchown(stream, Some(user), None)?;
    }
    thread::set_thread_groups(groups)?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    if !user.is_root() {
        let none = CapabilitySets {
            effective: CapabilitySet::empty(),
            permitted: CapabilitySet::empty(),
            inheritable: CapabilitySet::empty(),
        };
        thread::set_capabilities(None, none)?;
    }
    // A change of user resets this, and the process is still a copy of PID 1.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// A number needs no account.
fn find(passwd: &str, wanted: &str) -> Option<Account> {
    let number = id(wanted);
    let mut accounts = passwd.lines().filter_map(|line| {
        let [name, _, user, group, _, home, ..] = *Vec::from_iter(line.split(':')) else {
            return None;
        };
        Some(Account {
            name: name.to_owned(),
            user: id(user)?,
            group: id(group)?,
            home: home.to_owned(),
        })
    });
    let listed = accounts.find(|account| account.name == wanted || Some(account.user) == number);
    listed.or(number.map(|number| Account {
        name: wanted.to_owned(),
        user: number,
        group: number,
        home: "/".to_owned(),
    }))
}

fn groups_of(listing: &str, account: &Account) -> Vec<Gid> {
    let others = listing.lines().filter_map(|line| {
        let [_, _, group, members] = *Vec::from_iter(line.split(':')) else {
            return None;
        };
        id(group).filter(|_| members.split(',').any(|member| member == account.name))
    });
    others.chain([account.group]).map(Gid::from_raw).collect()
}

/// The sandbox has 65,536 ids. To the kernel, the largest number would mean "stay root".
fn id(text: &str) -> Option<u32> {
    text.parse::<u16>().ok().map(u32::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_by_name_or_number_and_never_beyond_the_sandboxs_ids() {
        let passwd = "broken\nann:x:7:8::/home/ann:/bin/sh\nwide:x:4294967295:0::/:/bin/sh\n";
        let found =
            |wanted| find(passwd, wanted).map(|found| (found.user, found.group, found.home));
        assert_eq!(found("ann"), Some((7, 8, "/home/ann".into())));
        assert_eq!(found("7"), found("ann"));
        assert_eq!(found("9"), Some((9, 9, "/".into())));
        assert_eq!(
            [found("bo"), found("wide"), found("4294967295")],
            [None, None, None]
        );
        let ann = find(passwd, "ann").unwrap();
        let groups = groups_of("a:x:1:bo,ann\nb:x:2:anne\n", &ann);
        assert_eq!(groups, [1, 8].map(Gid::from_raw));
    }
}
