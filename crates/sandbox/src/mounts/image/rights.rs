//! What a task may do with each path of its image.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Cause, Result};
use crate::mounts::layout::is_plain;
use crate::spec::{Access, Region, Source};
use crate::switches::{Guard, is_on};

/// The nearest entry above a path decides. There is always one for `/`.
pub(super) struct Rights(BTreeMap<PathBuf, Access>);

impl Rights {
    /// `targets` says where the links in a path lead. The host's regions count too: where the host
    /// has nothing to mount, the image's files show.
    pub(super) fn new(regions: &[Region], targets: impl Fn(&Path) -> [PathBuf; 2]) -> Result<Self> {
        let mut rights = Self(BTreeMap::from([("/".into(), Access::NONE)]));
        let counts =
            |region: &&Region| region.forbidden == Access::NONE || is_on(Guard::ImageForbids);
        let regions = regions.iter().filter(counts);
        for region in regions.clone() {
            require_plain(&region.path)?;
            if region.source != Source::Scratch {
                let access = region.allowed.effective();
                rights.0.insert(region.path.clone(), access);
            }
        }
        for region in regions.filter(|r| r.forbidden != Access::NONE) {
            for target in targets(&region.path) {
                if target != region.path {
                    require_plain(&target)?;
                    rights.withdraw(&target, region.forbidden);
                }
            }
        }
        Ok(rights)
    }

    pub(super) fn at(&self, path: &Path) -> Access {
        let nearest = path.ancestors().find_map(|folder| self.0.get(folder));
        nearest.copied().unwrap_or(Access::NONE)
    }

    /// `/`, and each path whose rights differ from its parent's. Parents come first.
    pub(super) fn changes(&self) -> impl Iterator<Item = (&Path, Access)> {
        let all = self.0.iter().map(|(path, access)| (&**path, *access));
        all.filter(|(path, access)| path.parent().is_none_or(|above| self.at(above) != *access))
    }

    /// Every right that the task has somewhere.
    pub(super) fn widest(&self) -> Access {
        let lacking = |rest: Access, access: &Access| rest.minus(*access);
        Access::ALL.minus(self.0.values().fold(Access::ALL, lacking))
    }

    fn withdraw(&mut self, top: &Path, forbidden: Access) {
        self.0.insert(top.to_owned(), self.at(top));
        for (_, access) in self.0.iter_mut().filter(|(path, _)| path.starts_with(top)) {
            *access = access.minus(forbidden).effective();
        }
    }
}

pub(super) fn require_plain(path: &Path) -> Result<()> {
    if is_plain(path) {
        return Ok(());
    }
    Err(Cause::Grant.error(format_args!(
        "{path:?} is not a plain absolute path of at most 256 parts"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forbid_reaches_its_target_and_equal_regions_cost_no_mount() {
        let region = |path: &str, allowed, forbidden| Region {
            path: path.into(),
            source: Source::Image,
            allowed,
            forbidden,
        };
        let regions = [
            region("/", Access::ALL, Access::NONE),
            region("/bin/tools", Access::NONE, Access::READ),
            region("/usr", Access::ALL, Access::NONE),
            region("/usr/bin/tools/one", Access::ALL, Access::NONE),
        ];
        let in_usr = |path: &Path| Path::new("/usr").join(path.strip_prefix("/").unwrap());
        let rights = Rights::new(&regions, |path| [in_usr(path), path.into()]).unwrap();
        let changes: Vec<_> = rights.changes().map(|(path, _)| path).collect();
        assert_eq!(changes, ["/", "/bin/tools", "/usr/bin/tools"]);
        assert_eq!(rights.at(Path::new("/usr/bin/tools/one")), Access::NONE);
        assert_eq!(rights.widest(), Access::ALL);
    }
}
