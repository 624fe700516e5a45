//! The plan of a task's file system: a tree with a node wherever the content or the rights change.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::kept::{self, Forbid};
use super::table::MountTable;
use super::{scratch, system};
use crate::error::{Cause, Result};
use crate::spec::{Access, Config, Kept, Region, Source, Spec, VAR_TMP};
use crate::switches::{Guard, is_on};

const MAX_DEPTH: usize = 256;

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub(super) root: Node,
}

/// A path. Whatever lies beneath it and has no node of its own is of the same kind and access.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) access: Access,
    pub(super) children: BTreeMap<OsString, Node>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Kind {
    Host,
    Scratch,
    /// A scratch folder at a path of the host.
    Kept(Kept),
    /// The sandbox's own `/proc`.
    Proc,
    /// The sandbox's own `/dev`.
    Dev,
    /// The sandbox's own `/sys`.
    Sys,
    Generated(Vec<u8>),
    /// The one at this index of [`Spec::blanks`].
    Blank(usize),
}

impl Layout {
    /// `resolve` follows the links in a path.
    pub(super) fn new(
        spec: &Spec,
        config: &Config,
        table: &MountTable,
        resolve: impl Fn(&Path) -> PathBuf,
    ) -> Result<Self> {
        let mut regions: Vec<&Region> = spec.regions.iter().collect();
        // For a test build: a region of this name gets the rights of the one above it.
        regions.retain(|region| !region.path.ends_with("mismounted") || is_on(Guard::Region));
        regions.sort_by(|a, b| a.path.cmp(&b.path));
        let mut root = Node::leaf(Kind::Host, Access::NONE);
        // What is the image's is not laid out here.
        for region in regions
            .iter()
            .filter(|region| region.source != Source::Image || spec.image.is_none())
        {
            root.grant(region)?;
        }
        let mut forbids = Vec::new();
        for region in regions
            .iter()
            .filter(|region| region.forbidden != Access::NONE)
        {
            let forbid = |path, is_link_target| Forbid {
                path,
                rights: region.forbidden,
                is_link_target,
            };
            forbids.push(forbid(region.path.clone(), false));
            let target = resolve(&region.path);
            if target != region.path && is_plain(&target) {
                root.at(&target).withdraw(region.forbidden, None);
                forbids.push(forbid(target, true));
            }
        }
        let hidden = config.hidden.iter().map(|path| resolve(path));
        for path in hidden.chain(table.kernel_views().map(Path::to_owned)) {
            root.at(&path).withdraw(Access::ALL, Some(&Kind::Host));
        }
        root.add_own_parts(spec)?;
        kept::add_to(&mut root, &spec.kept_paths, &forbids)?;
        root.prune();
        root.divide_at_mounts(table);
        Ok(Self { root })
    }

    /// The nodes that have a right which no node above them has, with their paths.
    pub(crate) fn widenings(&self) -> Vec<(PathBuf, &Node)> {
        let mut found = Vec::new();
        let mut pending = vec![(PathBuf::from("/"), &self.root, Access::NONE)];
        while let Some((path, node, above)) = pending.pop() {
            let below = node.children.iter();
            pending.extend(below.map(|(name, child)| (path.join(name), child, node.access)));
            if node.access.exceeds(above) || matches!(node.kind, Kind::Proc | Kind::Dev | Kind::Sys)
            {
                found.push((path, node));
            }
        }
        found
    }

    pub(crate) fn writes_to_host(&self) -> bool {
        self.root
            .any(&|node| node.kind == Kind::Host && node.access.write)
    }

    /// For a test build: the folder that holds the suite's decoys is there to be read.
    pub(super) fn unguarded(&self, table: &MountTable) -> Self {
        let mut root = self.root.clone();
        *root.at(Path::new("/var/tmp")) = Node::leaf(Kind::Host, Access::READ);
        root.divide_at_mounts(table);
        Self { root }
    }
}

impl Node {
    pub(super) fn leaf(kind: Kind, access: Access) -> Self {
        Self {
            kind,
            access,
            children: BTreeMap::new(),
        }
    }

    /// Whether this node, or one beneath it, passes the test.
    pub(super) fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.children.values().any(|child| child.any(test))
    }

    /// The node at `path`. Missing ones are added, each like its parent.
    pub(super) fn at(&mut self, path: &Path) -> &mut Self {
        path.iter().skip(1).fold(self, |node, name| {
            let like_parent = Self::leaf(node.kind.clone(), node.access);
            node.children.entry(name.to_owned()).or_insert(like_parent)
        })
    }

    /// The node that decides about `path`.
    fn nearest(&self, path: &Path) -> &Self {
        let mut node = self;
        for name in path.iter().skip(1) {
            let Some(child) = node.children.get(name) else {
                break;
            };
            node = child;
        }
        node
    }

    /// Regions must come parents first.
    fn grant(&mut self, region: &Region) -> Result<()> {
        let (path, access) = (&region.path, region.allowed.effective());
        let refuse = |reason: &str| Cause::Grant.error(format_args!("{path:?} {reason}"));
        if !is_plain(path) {
            return Err(refuse("is not a plain absolute path of at most 256 parts"));
        }
        let scratch_root = scratch::FOLDERS
            .iter()
            .find(|(root, ..)| path.starts_with(root));
        let kind = match (region.source, scratch_root) {
            (Source::Scratch, Some(_)) => Kind::Scratch,
            (Source::Scratch, None) if path.starts_with(VAR_TMP) => Kind::Scratch,
            (Source::Host, None) => Kind::Host,
            (Source::Host, Some(("/tmp", ..))) if path != Path::new("/tmp") => Kind::Host,
            _ => return Err(refuse("mixes up the host's folders and the task's own")),
        };
        *self.at(path) = Self::leaf(kind, access);
        Ok(())
    }

    /// Takes rights from this node and all beneath it, or `only` from those of one kind.
    pub(super) fn withdraw(&mut self, rights: Access, only: Option<&Kind>) {
        if only.is_none_or(|kind| *kind == self.kind) {
            self.access = self.access.minus(rights).effective();
        }
        self.children
            .values_mut()
            .for_each(|child| child.withdraw(rights, only));
    }

    fn add_own_parts(&mut self, spec: &Spec) -> Result<()> {
        // A scratch folder that the spec does not mention is there, with no rights.
        for (path, ..) in scratch::FOLDERS {
            let node = self.at(Path::new(path));
            if node.kind != Kind::Scratch {
                (node.kind, node.access) = (Kind::Scratch, Access::NONE);
            }
        }
        *self.at(Path::new("/proc")) = Self::leaf(Kind::Proc, Access::NONE);
        *self.at(Path::new("/sys")) = Self::leaf(Kind::Sys, Access::NONE);
        let dev = self.at(Path::new("/dev"));
        (dev.kind, dev.access) = (Kind::Dev, Access::NONE);
        dev.children.retain(|name, _| name == "shm");

        for file in system::generated_files().iter().chain(&spec.files) {
            self.add_file(&file.path, Kind::Generated(file.contents.clone()))?;
        }
        let mut blanks = spec.blanks.iter().enumerate();
        blanks.try_for_each(|(index, path)| self.add_file(path, Kind::Blank(index)))
    }

    fn add_file(&mut self, path: &Path, kind: Kind) -> Result<()> {
        let outside_scratch = matches!(self.nearest(path).kind, Kind::Host | Kind::Generated(_));
        if !is_plain(path) || path.parent().is_none() || !outside_scratch {
            return Err(Cause::Grant.error(format_args!("cannot generate {path:?}")));
        }
        *self.at(path) = Self::leaf(kind, Access::READ);
        Ok(())
    }

    /// Removes the nodes that change nothing.
    fn prune(&mut self) {
        self.children.values_mut().for_each(Self::prune);
        self.children.retain(|_, child| {
            !child.children.is_empty() || child.kind != self.kind || child.access != self.access
        });
    }

    /// A read-only grant is mounted one file system at a time, so each mount in it needs a node.
    fn divide_at_mounts(&mut self, table: &MountTable) {
        for mount in table.iter() {
            let node = self.nearest(&mount.point);
            if node.kind == Kind::Host && node.access.read && !node.access.write {
                self.at(&mount.point);
            }
        }
    }
}

pub(super) fn is_plain(path: &Path) -> bool {
    let mut parts = path.components();
    parts.next() == Some(Component::RootDir)
        && parts.clone().count() <= MAX_DEPTH
        && parts.all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::spec::Limits;

    fn region(path: &str, allowed: Access, forbidden: Access) -> Region {
        Region {
            path: path.into(),
            source: Source::Host,
            allowed,
            forbidden,
        }
    }

    fn plan(regions: Vec<Region>, config: &Config) -> Result<Layout> {
        let (wall_time, cpu_time) = (Duration::ZERO, Duration::ZERO);
        let limits = Limits {
            memory_bytes: 0,
            millicpus: 0,
            processes: 0,
            wall_time,
            cpu_time,
            disk_bytes: 0,
        };
        let table = MountTable::parse(b"1 0 0:1 / /srv/jail/proc rw - proc proc rw\n");
        Layout::new(
            &Spec {
                regions,
                ..Spec::empty(limits)
            },
            config,
            &table,
            |path| {
                path.strip_prefix("/link")
                    .map_or(path.to_owned(), |rest| Path::new("/srv").join(rest))
            },
        )
    }

    fn access(layout: &Layout, path: &str) -> Access {
        layout.root.nearest(Path::new(path)).access
    }

    #[test]
    fn a_forbid_also_holds_where_its_link_leads() {
        let regions = vec![
            region("/srv", Access::ALL, Access::NONE),
            region("/link/secret", Access::NONE, Access::READ),
            region("/link/unnamed", Access::NONE, Access::NONE),
        ];
        let layout = plan(regions, &Config::default()).unwrap();
        assert_eq!(access(&layout, "/srv/secret/a"), Access::NONE);
        assert_eq!(access(&layout, "/srv/unnamed/a"), Access::ALL);
    }

    #[test]
    fn no_grant_exposes_the_data_folder_or_the_kernel() {
        let config = Config {
            hidden: vec!["/link/data".into()],
            ..Config::default()
        };
        let granted = ["/", "/srv/data/keys", "/sys/kernel", "/dev/sda", "/proc/1"];
        let regions = granted
            .map(|path| region(path, Access::READ, Access::NONE))
            .to_vec();
        let layout = plan(regions, &config).unwrap();
        assert_eq!(access(&layout, "/srv/other"), Access::READ);
        for path in [
            "/srv/data/keys/a",
            "/sys/kernel",
            "/dev/sda",
            "/proc/1",
            "/srv/jail/proc/1",
        ] {
            assert_eq!(access(&layout, path), Access::NONE, "{path}");
        }
    }

    #[test]
    fn a_path_must_be_plain_and_absolute() {
        let config = Config::default();
        let grant = |path| plan(vec![region(path, Access::READ, Access::NONE)], &config);
        assert!(grant("/usr/share").is_ok());
        for path in ["/usr/../etc", "usr"] {
            assert_eq!(grant(path).unwrap_err().cause, Cause::Grant, "{path}");
        }
    }
}
