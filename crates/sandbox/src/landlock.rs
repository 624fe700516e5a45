//! Landlock: a second wall behind the mounts, built from the same layout.
//!
//! Landlock only adds rights going down a tree, so lesser rights inside a grant are the mounts' job.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, RulesetCreated, RulesetCreatedAttr,
    RulesetStatus,
};
use rustix::fs::FileType;

use crate::error::Result;
use crate::folders::Folders;
use crate::landlock_abi::failure;
use crate::landlock_ruleset::{self, Accepted};
use crate::mounts::{Entry, Kind, Layout};
use crate::spec::Access;
use crate::switches::{Guard, is_on};

/// Rules that are ready to be enforced.
pub(crate) struct Layer {
    rules: RulesetCreated,
    abi: ABI,
}

impl Layer {
    /// Call this in the new root.
    pub(crate) fn prepare(
        layout: &Layout,
        readable: &[OwnedFd],
        writes_added: bool,
    ) -> Result<Self> {
        let Accepted { rules, abi, .. } = landlock_ruleset::create()?;
        let mut layer = Self { rules, abi };

        layer.allow_path(Path::new("/"), AccessFs::ReadDir.into())?;
        for (path, node) in layout.widenings() {
            layer.allow_path(&path, rights(&node.kind, node.access))?;
        }
        for folder in readable {
            layer.allow(folder, AccessFs::ReadFile | AccessFs::ReadDir)?;
        }
        if let Some(added) = readable.get(Folders::ADDED).filter(|_| writes_added) {
            layer.allow(added, AccessFs::from_write(ABI::V3))?;
        }
        Ok(layer)
    }

    pub(crate) fn enforce(self) -> Result<()> {
        if !is_on(Guard::Landlock) {
            return Ok(());
        }
        match self.rules.restrict_self().map_err(failure)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            status => Err(failure(format_args!("the rules are {status:?}"))),
        }
    }

    /// A path that is absent or a link gets no rule, and so no rights.
    fn allow_path(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<()> {
        match Entry::open(rustix::fs::CWD, path).map_err(failure)? {
            Some(entry) if entry.is(FileType::Directory) => self.allow(&entry, rights),
            Some(entry) if entry.is(FileType::RegularFile) => {
                self.allow(&entry, rights & AccessFs::from_file(self.abi))
            }
            _ => Ok(()),
        }
    }

    fn allow(&mut self, file: impl AsFd, rights: BitFlags<AccessFs>) -> Result<()> {
        let rule = PathBeneath::new(file, rights & AccessFs::from_all(self.abi));
        (&mut self.rules).add_rule(rule).map(drop).map_err(failure)
    }
}

/// No rule grants `ResolveUnix`: sockets that the task makes itself are reachable without it.
fn rights(kind: &Kind, access: Access) -> BitFlags<AccessFs> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let overwrite = AccessFs::WriteFile | AccessFs::Truncate;
    match kind {
        Kind::Proc => read | overwrite,
        Kind::Dev => read | overwrite | AccessFs::IoctlDev,
        Kind::Sys | Kind::Generated(_) | Kind::Blank(_) => read,
        Kind::Host | Kind::Scratch | Kind::Kept(_) => {
            let mut rights = read;
            if access.write {
                rights |= AccessFs::from_write(ABI::V3);
            }
            if access.execute {
                rights |= AccessFs::Execute;
            }
            rights
        }
    }
}
