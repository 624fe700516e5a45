//! The process that speaks QUIC and HTTP runs as a user who owns one folder and nothing else.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::{Gid, Uid, User, geteuid, setgroups, setresgid, setresuid};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use stockade_protocol::Code;

use super::error::{Context, Result};

/// The part of the data folder that the unprivileged process owns.
pub(super) const AGENT_FOLDER: &str = "agent";
/// That folder, once it is the working directory. The agent may not be able to enter its parents.
pub(super) const AGENT_HOME: &str = "/proc/self/cwd";
/// The folder, within the agent's, that holds callers' inputs while their tasks run.
pub(super) const UPLOADS: &str = "inputs";
/// The folder, within the agent's, of the package cache.
pub(super) const PACKAGES: &str = "packages";
/// The folder, within the agent's, that holds the store of images.
pub(super) const IMAGES: &str = "images";
/// The folder, within the agent's, that keeps uploaded files for their senders' later runs.
pub(super) const UPLOADED: &str = "uploaded";

const USER: &str = "stockade-node";
/// The id used where that user does not exist: just below the tasks' range, and unlike `nobody`
/// shared with no other service.
const FALLBACK_ID: u32 = 0x6fff_0000;

/// Makes a folder that only its owner can enter, unless it exists, and resolves its path.
pub(super) fn make_private_folder(path: &Path) -> Result<PathBuf> {
    let made = stockade_durable::create_folder(path);
    made.and_then(|()| path.canonicalize())
        .context(format_args!("cannot create {}", path.display()))
}

/// Whom the agent becomes, if it is root.
pub(super) fn account() -> Result<Option<(Uid, Gid)>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    Ok(Some(
        match User::from_name(USER).context("cannot look up users")? {
            Some(user) if !user.uid.is_root() => (user.uid, user.gid),
            _ => (Uid::from_raw(FALLBACK_ID), Gid::from_raw(FALLBACK_ID)),
        },
    ))
}

/// Enters the agent's folder and, as root, becomes its user for good.
pub(super) fn confine_to(data: &Path, account: Option<(Uid, Gid)>) -> Result<()> {
    let folder = data.join(AGENT_FOLDER);
    let entering = format!("cannot use {}", folder.display());
    std::env::set_current_dir(&folder).context(&entering)?;
    if let Some((user, group)) = account {
        let owner = std::fs::metadata(".").context(&entering)?.uid();
        if owner != 0 && owner != user.as_raw() {
            return Err(Code::Invalid
                .problem(format_args!(
                    "{} belongs to user {owner}, and the node runs as user {user}",
                    folder.display()
                ))
                .hint(format_args!(
                    "if you trust what is in it, run `chown -R {user}:{group}` on it"
                )));
        }
        nix::unistd::chown(".", Some(user), Some(group))
            .and_then(|()| setgroups(&[]))
            .and_then(|()| setresgid(group, group, group))
            .and_then(|()| setresuid(user, user, user))
            .context("cannot give up root")?;
    }
    // Other processes of the same user must not read the node's key from its memory.
    rustix::thread::set_no_new_privs(true)
        .and_then(|()| set_dumpable_behavior(DumpableBehavior::NotDumpable))
        .context("cannot protect the process")
}
