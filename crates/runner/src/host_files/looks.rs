//! Looks at the host's files, and notes what it saw. Asking whether all that still holds is much
//! quicker than searching again.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::stamp::Stamp;

#[derive(Default)]
pub(super) struct Looks {
    seen: RefCell<Seen>,
    /// Set by a failure that may not happen again.
    is_doubtful: Cell<bool>,
}

/// What each path led to when it was first looked at. `None` stands for nothing.
#[derive(Default)]
pub(super) struct Seen {
    stamps: BTreeMap<PathBuf, Option<Stamp>>,
    real_paths: BTreeMap<PathBuf, Option<PathBuf>>,
}

impl Looks {
    /// Call this before reading a file, so that a change of its contents is noticed.
    pub(super) fn facts(&self, path: &Path) -> Option<Metadata> {
        let facts = path.metadata().ok();
        let stamps = &mut self.seen.borrow_mut().stamps;
        let stamp = facts.as_ref().map(Stamp::of);
        stamps.entry(path.into()).or_insert(stamp);
        facts
    }

    pub(super) fn real_path(&self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok();
        let real_paths = &mut self.seen.borrow_mut().real_paths;
        real_paths.entry(path.into()).or_insert(real.clone());
        real
    }

    pub(super) fn entries(&self, folder: &Path) -> Vec<DirEntry> {
        if !self.facts(folder).is_some_and(|facts| facts.is_dir()) {
            return Vec::new();
        }
        let entries = self
            .unless_failed(fs::read_dir(folder))
            .into_iter()
            .flatten();
        entries.filter_map(|it| self.unless_failed(it)).collect()
    }

    /// Notes a failure that a new search might not meet.
    pub(super) fn unless_failed<T>(&self, outcome: io::Result<T>) -> Option<T> {
        let may_pass = |error: &io::Error| error.kind() != ErrorKind::PermissionDenied;
        if outcome.as_ref().is_err_and(may_pass) {
            self.is_doubtful.set(true);
        }
        outcome.ok()
    }

    /// `None` unless all of it last changed before the second `settled`.
    pub(super) fn finish(self, settled: i64) -> Option<Seen> {
        let seen = self.seen.into_inner();
        let is_settled = (seen.stamps.values().flatten()).all(|stamp| stamp.is_before(settled));
        (is_settled && !self.is_doubtful.get()).then_some(seen)
    }
}

impl Seen {
    pub(super) fn still_holds(&self) -> bool {
        let stamp = |path: &Path| path.metadata().ok().as_ref().map(Stamp::of);
        self.stamps.iter().all(|(path, seen)| stamp(path) == *seen)
            && (self.real_paths.iter()).all(|(path, seen)| path.canonicalize().ok() == *seen)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn every_change_that_could_alter_a_search_is_noticed() {
        let changes: [fn(&Path) -> std::io::Result<()>; 5] = [
            |top| fs::write(top.join("absent"), ""),
            |top| fs::write(top.join("one/file"), "newer"),
            |top| fs::set_permissions(top.join("one/file"), fs::Permissions::from_mode(0o600)),
            |top| fs::write(top.join("listed/new"), ""),
            // The file itself stays as it is.
            |top| {
                fs::rename(top.join("one"), top.join("two"))?;
                symlink("two", top.join("one"))
            },
        ];
        for (number, change) in changes.into_iter().enumerate() {
            let folder = tempfile::tempdir().unwrap();
            let top = folder.path();
            fs::create_dir(top.join("one")).unwrap();
            fs::write(top.join("one/file"), "older").unwrap();
            fs::create_dir(top.join("listed")).unwrap();
            let looks = Looks::default();
            assert!(looks.facts(&top.join("absent")).is_none());
            assert!(looks.facts(&top.join("one/file")).is_some());
            assert!(looks.real_path(&top.join("one/file")).is_some());
            assert!(looks.entries(&top.join("listed")).is_empty());
            let seen = looks.finish(i64::MAX).unwrap();

            // The clock that dates files must move on first.
            let time_of = |name| Stamp::of(&top.join(name).metadata().unwrap());
            fs::write(top.join("clock"), "tick").unwrap();
            let before = time_of("clock");
            while time_of("clock") == before {
                fs::write(top.join("clock"), "tock").unwrap();
            }
            assert!(seen.still_holds(), "{number}");
            change(top).unwrap();
            assert!(!seen.still_holds(), "{number}");
        }
    }

    #[test]
    fn a_search_that_met_a_passing_failure_is_not_kept() {
        for (kind, is_kept) in [
            (ErrorKind::PermissionDenied, true),
            (ErrorKind::OutOfMemory, false),
        ] {
            let looks = Looks::default();
            assert_eq!(looks.unless_failed::<()>(Err(kind.into())), None);
            assert_eq!(looks.finish(i64::MAX).is_some(), is_kept);
        }
    }

    #[test]
    fn what_has_just_changed_is_not_trusted() {
        let folder = tempfile::tempdir().unwrap();
        let looks = Looks::default();
        let changed = looks.facts(folder.path()).unwrap().ctime();
        assert!(looks.finish(changed).is_none());
    }
}
