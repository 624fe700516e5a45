//! Tells whether the host has changed around a spec's forbidden paths.
//!
//! Set-up follows the links in such a path, and rebuilds the folders above it. A sandbox that was set
//! up ahead equals a new one only while none of those folders has changed.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stockade_sandbox::{Access, Spec};

use crate::stamp::{self, Stamp};

const MOST_LINKS: u32 = 8;

/// Each step on the way to a forbidden path, or to where its links lead, with the folder that holds
/// that name. Steps in absent folders are left out.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Surroundings(BTreeMap<PathBuf, Stamp>);

impl Surroundings {
    /// `None` if a later change might go unseen.
    pub(super) fn of(spec: &Spec) -> Option<Self> {
        let regions = spec.regions.iter();
        let forbidden = regions.filter(|region| region.forbidden != Access::NONE);
        let paths = Vec::from_iter(forbidden.map(|region| region.path.as_path()));
        // Their links may lead to the host, and cannot be followed from here.
        let has_stored_files = spec.image.is_some() || spec.snapshot.is_some();
        if has_stored_files && !paths.is_empty() {
            return None;
        }
        Self::around(&paths, stamp::settled())
    }

    /// Each folder must have last changed before the second `settled`.
    fn around(paths: &[&Path], settled: i64) -> Option<Self> {
        let mut found = BTreeMap::new();
        let mut pending = Vec::from_iter(paths.iter().map(|path| (path.to_path_buf(), 0)));
        while let Some((path, links)) = pending.pop() {
            for step in path.ancestors() {
                let Some(above) = step.parent().filter(|_| !found.contains_key(step)) else {
                    break;
                };
                let stamp = match above.metadata().map(|folder| Stamp::of(&folder)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    stamp => stamp.ok().filter(|stamp| stamp.is_before(settled))?,
                };
                found.insert(step.to_owned(), stamp);
                match step.read_link().map_err(|error| error.kind()) {
                    Ok(target) if links < MOST_LINKS => {
                        pending.push((above.join(target), links + 1))
                    }
                    // It is absent, or no link.
                    Err(ErrorKind::NotFound | ErrorKind::InvalidInput) => {}
                    _ => return None,
                }
            }
        }
        Some(Self(found))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    /// Without the folders that other tests change.
    fn within(top: &Path, forbidden: &str) -> Option<Surroundings> {
        let mut found = Surroundings::around(&[&top.join(forbidden)], i64::MAX)?;
        found
            .0
            .retain(|step, _| step.starts_with(top) && step != top);
        Some(found)
    }

    #[test]
    fn a_link_that_leads_elsewhere_is_a_change_at_any_hop() {
        let folder = tempfile::tempdir().unwrap();
        let top = &folder.path().canonicalize().unwrap();
        for name in ["hop", "one", "two"] {
            fs::create_dir(top.join(name)).unwrap();
        }
        symlink("hop/next", top.join("secret")).unwrap();
        symlink("../one", top.join("hop/next")).unwrap();
        let before = within(top, "secret").unwrap();
        fs::write(top.join("one/key"), "").unwrap();
        assert_eq!(within(top, "secret").unwrap(), before);
        // So a link that was changed and then put back is noticed too.
        let hop = top.join("hop").metadata().unwrap().ino();
        assert!(before.0.values().any(|folder| folder.inode == hop));

        fs::remove_file(top.join("hop/next")).unwrap();
        symlink("../two", top.join("hop/next")).unwrap();
        assert_ne!(within(top, "secret").unwrap(), before);
    }

    #[test]
    fn a_folder_that_has_just_changed_is_not_trusted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("absent/secret");
        let changed = folder.path().metadata().unwrap().ctime();
        assert_eq!(Surroundings::around(&[&path], changed), None);
        assert!(Surroundings::around(&[&path], i64::MAX).is_some());
    }
}
