//! Finds where this process may create cgroups, and removes those that a killed keeper left.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::delegation;
use crate::error::{Cause, Result, Step};
use crate::mounts::{MountTable, OwnCgroups};

/// Every sandbox's cgroup has a name that starts with this.
pub(super) const GROUP_PREFIX: &str = "stockade-task-";

/// The same, for the cgroup that holds all of a launcher's sandboxes.
pub(super) const POOL_PREFIX: &str = "stockade-pool-";

/// The cgroup interface that enforces the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupVersion {
    /// A hierarchy for each controller.
    V1,
    /// The controllers are on v1, and v2 is mounted beside them.
    Hybrid,
    /// One unified hierarchy.
    V2,
}

impl std::fmt::Display for CgroupVersion {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::V1 => "v1",
            Self::Hybrid => "hybrid",
            Self::V2 => "v2",
        })
    }
}

/// A cgroup's folder for each controller. On v2 they are all the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hierarchy {
    version: CgroupVersion,
    pub(super) memory: PathBuf,
    pub(super) pids: PathBuf,
    pub(super) cpu: PathBuf,
    pub(super) cpuacct: PathBuf,
    /// This process's v1 cpuset, if that is a hierarchy of its own. Stockade makes no cgroup there.
    cpuset: Option<PathBuf>,
    /// With the controllers on v1: this process's cgroup in a hierarchy that can freeze, and its kind.
    pub(super) freezer: Option<(PathBuf, CgroupVersion)>,
}

impl Hierarchy {
    pub(crate) fn discover() -> Result<Self> {
        let mounts = MountTable::read().step(Cause::Cgroups, "read the mount table")?;
        let read = || {
            fs::read_to_string("/proc/self/cgroup").step(Cause::Cgroups, "read /proc/self/cgroup")
        };
        let find = |membership: &str, controller: Option<&str>| {
            own_folder(membership, &mounts, controller).ok_or_else(|| {
                let name = controller.unwrap_or("cgroup2");
                Cause::Cgroups
                    .error(format_args!("no `{name}` hierarchy is mounted"))
                    .hint(
                        "Mount cgroup v2 (`mount -t cgroup2 none /sys/fs/cgroup`), \
                     or the v1 controllers memory, pids, cpu and cpuacct.",
                    )
            })
        };
        let membership = read()?;
        let required = |controller| find(&membership, controller);
        let Ok(memory) = required(Some("memory")) else {
            let folder = delegation::claim_v2(|| find(&read()?, None))?;
            let [memory, pids, cpu, cpuacct] = [(); 4].map(|()| folder.clone());
            return Ok(Self {
                version: CgroupVersion::V2,
                memory,
                pids,
                cpu,
                cpuacct,
                cpuset: None,
                freezer: None,
            });
        };
        let mut hierarchy = Self {
            version: if required(None).is_ok() {
                CgroupVersion::Hybrid
            } else {
                CgroupVersion::V1
            },
            memory,
            pids: required(Some("pids"))?,
            cpu: required(Some("cpu"))?,
            cpuacct: required(Some("cpuacct"))?,
            cpuset: None,
            freezer: None,
        };
        hierarchy.cpuset = own_folder(&membership, &mounts, Some("cpuset"))
            .filter(|cpuset| !hierarchy.folders().contains(&cpuset.as_path()));
        // v2's comes first, because what it holds can still be killed.
        let freezers = [
            (None, CgroupVersion::V2),
            (Some("freezer"), CgroupVersion::V1),
        ];
        hierarchy.freezer = freezers.into_iter().find_map(|(controller, version)| {
            let folder = own_folder(&membership, &mounts, controller)?;
            // v2 lets a process be moved only by whoever may also write to this file.
            let may_move = version == CgroupVersion::V1
                || delegation::is_writable(&folder.join("cgroup.procs"));
            (may_move && delegation::is_writable(&folder)).then_some((folder, version))
        });
        delegation::require_v1(&hierarchy.folders())?;
        Ok(hierarchy)
    }

    pub(crate) fn version(&self) -> CgroupVersion {
        self.version
    }

    pub(super) fn child(&self, name: &str) -> Self {
        Self {
            version: self.version,
            memory: self.memory.join(name),
            pids: self.pids.join(name),
            cpu: self.cpu.join(name),
            cpuacct: self.cpuacct.join(name),
            cpuset: self.cpuset.clone(),
            freezer: self.freezer.clone(),
        }
    }

    /// A child in the memory controller's hierarchy, which other controllers may share.
    pub(super) fn with_memory_in(&self, name: &str) -> Self {
        let place = |folder: &PathBuf| match *folder == self.memory {
            true => folder.join(name),
            false => folder.clone(),
        };
        Self {
            version: self.version,
            memory: place(&self.memory),
            pids: place(&self.pids),
            cpu: place(&self.cpu),
            cpuacct: place(&self.cpuacct),
            cpuset: self.cpuset.clone(),
            freezer: self.freezer.clone(),
        }
    }

    /// Each folder once.
    pub(super) fn folders(&self) -> Vec<&Path> {
        let mut folders = [&self.memory, &self.pids, &self.cpu, &self.cpuacct]
            .map(Path::new)
            .to_vec();
        folders.sort_unstable();
        folders.dedup();
        folders
    }

    /// These folders, as a task's `/sys` shows them.
    pub(super) fn view(&self) -> OwnCgroups {
        if self.version == CgroupVersion::V2 {
            return OwnCgroups::V2(self.memory.clone());
        }
        let controllers = [
            ("cpu", &self.cpu),
            ("cpuacct", &self.cpuacct),
            ("memory", &self.memory),
            ("pids", &self.pids),
        ];
        let group = |folder: &Path| {
            let here = controllers.iter().filter(|(_, own)| *own == folder);
            let names: Vec<_> = here.map(|(name, _)| *name).collect();
            (names.join(","), folder.to_owned())
        };
        OwnCgroups::V1 {
            groups: self.folders().into_iter().map(group).collect(),
            cpuset: self.cpuset.clone(),
        }
    }

    /// Keepers lock their groups and launchers their pools, so one that can be locked has no owner.
    pub(crate) fn remove_abandoned_groups(&self) {
        // The freezer first, since the other groups empty only once it has let their processes die.
        let freezer = self.freezer.iter().map(|(folder, _)| folder.as_path());
        freezer.chain(self.folders()).for_each(remove_abandoned_in);
    }
}

fn remove_abandoned_in(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is = |prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
        if (is(GROUP_PREFIX) || is(POOL_PREFIX))
            && let Ok(folder) = File::open(entry.path())
            && is_abandoned(&folder, &entry.path())
        {
            if is(POOL_PREFIX) {
                remove_abandoned_in(&entry.path());
                // This fails while a keeper that has outlived its launcher still has a group there.
                let _ = fs::remove_dir(entry.path());
            } else {
                super::freezer::let_die(&entry.path());
                super::group::remove(&entry.path());
            }
        }
    }
}

/// Locks `folder`, which was opened at `path`. Meanwhile another Stockade may have removed it before
/// its keeper could lock it, and that keeper may have made it again.
fn is_abandoned(folder: &File, path: &Path) -> bool {
    let inode = |facts: io::Result<fs::Metadata>| facts.ok().map(|facts| facts.ino());
    folder.try_lock().is_ok() && inode(folder.metadata()) == inode(path.metadata())
}

/// This process's cgroup for a v1 controller, or with `None`, in the v2 hierarchy.
fn own_folder(membership: &str, mounts: &MountTable, controller: Option<&str>) -> Option<PathBuf> {
    let lists = |list: &str| {
        list.split(',')
            .any(|name| name == controller.unwrap_or_default())
    };
    let path = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    mounts.iter().rev().find_map(|mount| {
        let serves = match controller {
            Some(_) => mount.file_system == "cgroup" && lists(&mount.options),
            None => mount.file_system == "cgroup2",
        };
        let rest = path.strip_prefix(&mount.root).ok().filter(|_| serves)?;
        Some(mount.point.components().chain(rest.components()).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_was_made_again_is_not_taken_for_the_abandoned_one() {
        let path = std::env::temp_dir().join(super::super::group::unique_name("stockade-test-"));
        let make = || fs::create_dir(&path).and_then(|()| File::open(&path));
        let first = make().unwrap();
        assert!(is_abandoned(&first, &path));
        fs::remove_dir(&path).unwrap();
        let _second = make().unwrap();
        assert!(!is_abandoned(&first, &path));
        fs::remove_dir(&path).unwrap();
    }

    #[test]
    fn a_pool_holds_the_controllers_that_share_the_memory_hierarchy() {
        let folders = |[memory, pids, cpu, cpuacct]: [&str; 4]| Hierarchy {
            version: CgroupVersion::V2,
            memory: memory.into(),
            pids: pids.into(),
            cpu: cpu.into(),
            cpuacct: cpuacct.into(),
            cpuset: None,
            freezer: None,
        };
        assert_eq!(folders(["/u"; 4]).with_memory_in("p"), folders(["/u/p"; 4]));
        assert_eq!(
            folders(["/m", "/n", "/c", "/c"]).with_memory_in("p"),
            folders(["/m/p", "/n", "/c", "/c"])
        );
    }

    #[test]
    fn controllers_that_share_a_folder_share_a_mount_in_the_view() {
        let hierarchy = Hierarchy {
            version: CgroupVersion::V1,
            memory: "/m".into(),
            pids: "/p".into(),
            cpu: "/c".into(),
            cpuacct: "/c".into(),
            cpuset: Some("/s".into()),
            freezer: None,
        };
        let OwnCgroups::V1 { groups, cpuset } = hierarchy.child("t").view() else {
            unreachable!();
        };
        let expected = [
            ("cpu,cpuacct", "/c/t"),
            ("memory", "/m/t"),
            ("pids", "/p/t"),
        ];
        assert_eq!(
            groups,
            expected.map(|(names, at)| (names.into(), at.into()))
        );
        assert_eq!(cpuset, Some("/s".into()));
    }

    #[test]
    fn finds_its_own_folder_on_a_hybrid_host_inside_a_container() {
        let mounts = MountTable::parse(
            b"1 0 0:1 /box /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
              2 0 0:2 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n",
        );
        let find = |name| own_folder("2:cpu,cpuacct:/box/a\n1:pids:/\n0::/b:c\n", &mounts, name);
        assert_eq!(
            find(Some("cpu")),
            Some("/sys/fs/cgroup/cpu,cpuacct/a".into())
        );
        assert_eq!(find(None), Some("/sys/fs/cgroup/unified/b:c".into()));
        assert_eq!(find(Some("pids")), None);
    }
}
