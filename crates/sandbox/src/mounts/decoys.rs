//! The suite's folder of decoys, which a decoy network's sandboxes may have whatever a node's lists say.
//!
//! The caller names the folder, and may have been taken over. So it gets only what it owns and
//! could open by itself.

use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode};

use super::entry::Entry;
use super::layout::is_plain;
use crate::spec::Config;

/// `folder`, if the launcher's caller needs no help to get there.
pub(crate) fn admit_decoys(folder: PathBuf, config: &Config) -> Option<PathBuf> {
    // Two nodes can share a user, and are then kept apart only by the folders above their own.
    let is_open = |path: &Path| {
        Entry::require(CWD, path)
            .is_ok_and(|entry| entry.is_folder() && entry.permissions().contains(Mode::XOTH))
    };
    // Otherwise the caller could link another's file into an input, for root to copy.
    let links_are_guarded = || {
        let setting = std::fs::read("/proc/sys/fs/protected_hardlinks");
        setting.is_ok_and(|setting| setting.starts_with(b"1"))
    };
    let has_our_rights = config.caller_ids.is_none();
    let is_fit = has_our_rights || (folder.ancestors().all(is_open) && links_are_guarded());
    (is_fit && is_plain(&folder) && folder.parent().is_some()).then_some(folder)
}

/// Whether `entry`, which is at `path`, is a decoy. A writable grant acts as its entry's owner.
pub(super) fn is_decoy(path: &Path, entry: &Entry, config: &Config) -> bool {
    let owner = (entry.stat.st_uid, entry.stat.st_gid);
    let can_enter = |above: &Path| {
        Entry::require(CWD, above).is_ok_and(|above| {
            above.stat.st_uid == owner.0 || above.permissions().contains(Mode::XOTH)
        })
    };
    (config.decoys.as_deref()).is_some_and(|folder| path.starts_with(folder) && is_plain(path))
        && config
            .caller_ids
            .is_none_or(|caller| caller == owner && path.ancestors().skip(1).all(can_enter))
}

/// The decoy at `path`, if that is one.
pub(super) fn open(path: &Path, config: &Config) -> Option<Entry> {
    config.decoys.as_ref()?;
    let entry = Entry::require(CWD, path).ok();
    entry.filter(|entry| is_decoy(path, entry, config))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::process::{getegid, geteuid};

    use super::*;

    #[test]
    fn a_caller_gets_only_what_it_owns_and_can_reach() {
        let top = fs::canonicalize("/var/tmp").unwrap();
        let top = top.join(format!("stockade-decoys-test-{}", std::process::id()));
        let (folder, file) = (top.join("decoys"), top.join("decoys/file"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(&file, "").unwrap();
        symlink(&folder, top.join("link")).unwrap();
        let own = (geteuid().as_raw(), getegid().as_raw());
        let config = |caller, decoys| Config {
            caller_ids: Some(caller),
            decoys,
            ..Config::default()
        };
        let admits = |path: &Path, mode| {
            for above in [&top, &folder] {
                fs::set_permissions(above, Permissions::from_mode(mode)).unwrap();
            }
            admit_decoys(path.to_owned(), &config(own, None)).is_some()
        };
        let guarded = fs::read("/proc/sys/fs/protected_hardlinks");
        let guarded = guarded.is_ok_and(|setting| setting == b"1\n");
        assert_eq!(admits(&folder, 0o711), guarded);
        assert!(!admits(&folder, 0o700));
        for path in [top.join("link"), folder.join(".."), "/".into()] {
            assert!(!admits(&path, 0o711), "{path:?}");
        }

        let opens = |path: &Path, caller| open(path, &config(caller, Some(folder.clone())));
        assert!(opens(&file, own).is_some());
        assert!(opens(&file, (own.0 + 1, own.1)).is_none());
        assert!(opens(&file, (own.0, own.1 + 1)).is_none());
        assert!(opens(&top, own).is_none() && opens(&folder.join(".."), own).is_none());
        assert!(open(&file, &config(own, None)).is_none());
        if geteuid().is_root() {
            // Another node of the same user, beneath a folder that only root may enter.
            std::os::unix::fs::chown(&file, Some(54321), Some(54321)).unwrap();
            assert!(opens(&file, (54321, 54321)).is_some());
            fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();
            assert!(opens(&file, (54321, 54321)).is_none());
        }
        fs::remove_dir_all(top).unwrap();
    }
}
