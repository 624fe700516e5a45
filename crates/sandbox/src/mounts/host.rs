//! The host's files in the new root: read-only grants and writable ones.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Uid};

use super::decoys::is_decoy;
use super::entry::{Entry, is_out_of_reach};
use super::layout::{Kind, Node};
use super::mount::{Mount, path_of};
use super::place::{Builder, Folder, MadeOf, Slot, failed};
use super::stage;
use crate::error::{Cause, Result, Step};
use crate::identity::Identity;
use crate::landlock_abi;
use crate::spec::{Access, Config};

/// Each entry of a rebuilt folder costs a mount.
const MAX_REBUILT_ENTRIES: usize = 20_000;
const MAX_SEARCH_DEPTH: usize = 256;

impl Builder<'_> {
    pub(super) fn place_host(
        &self,
        node: &Node,
        slot: Slot<'_>,
        host: Option<&Entry>,
    ) -> Result<()> {
        let holds_own_parts = node.any(&|node| node.kind != Kind::Host);
        let is_visible = node.any(&|node| node.access.read);
        let in_writable_grant = matches!(slot.parent.made_of, MadeOf::Host(_));
        // A link or an absent path grants nothing, so the node's lists need not name it.
        if let Some(entry) = host.filter(|entry| !entry.is(FileType::Symlink))
            && !is_decoy(slot.path, entry, self.config)
        {
            require_listed(node.access, slot.path, self.config)?;
        }
        match host {
            Some(folder)
                if folder.is_folder() && (is_visible || holds_own_parts || in_writable_grant) =>
            {
                if node.access.write {
                    self.writable(node, slot, folder)
                } else if node.access.read && node.children.is_empty() {
                    self.read_only(node, slot, folder)
                } else {
                    self.skeleton(slot, host, None, |folder| self.fill_skeleton(node, folder))
                }
            }
            _ if holds_own_parts => self.skeleton(slot, None, None, |own| self.refine(node, own)),
            Some(file) if file.is(FileType::RegularFile) && node.access.write => {
                self.writable(node, slot, file)
            }
            Some(file) if file.is(FileType::RegularFile) && node.access.read => slot
                .attach(
                    Mount::bind(file).and_then(|m| m.restrict(node.access)),
                    false,
                )
                .map(drop),
            _ if in_writable_grant => Ok(()),
            Some(link) if link.is(FileType::Symlink) && is_visible => {
                let folder = slot
                    .parent
                    .scratch
                    .filter(|_| slot.parent.made_of == MadeOf::Scratch);
                let folder = folder.map_or(slot.parent.target, AsFd::as_fd);
                let made = link
                    .link_target()
                    .and_then(|to| Ok(fs::symlinkat(to, folder, slot.name)?));
                made.map_err(failed(slot.path))
            }
            // The name is the host's, so the task must not be able to take it for a file of its own.
            None if slot.parent.made_of == MadeOf::Scratch => {
                self.skeleton(slot, None, None, |_| Ok(()))
            }
            _ if slot.parent.made_of == MadeOf::Scratch => {
                slot.attach(self.stage.mask(), false).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Fills a skeleton. If the folder is granted, it is rebuilt from its permitted entries: unlike
    /// a mask, that holds when the host replaces a forbidden file or creates it later.
    pub(super) fn fill_skeleton(&self, node: &Node, folder: Folder<'_>) -> Result<()> {
        self.refine(node, folder)?;
        let Some(host) = folder.host.filter(|_| node.access.read) else {
            return Ok(());
        };
        let names = match host.list() {
            Err(error) if is_out_of_reach(&error) => Vec::new(),
            names => names.map_err(failed(folder.path))?,
        };
        if names.len() > MAX_REBUILT_ENTRIES {
            return Err(Cause::Grant
                .error(format_args!(
                    "{:?} has too many entries to rebuild",
                    folder.path
                ))
                .hint(format_args!(
                    "A folder that holds a path with other rights, or a mount, may have \
                     {MAX_REBUILT_ENTRIES} entries. Grant the paths that the task needs."
                )));
        }
        let like_parent = Node::leaf(Kind::Host, node.access);
        for (name, _) in names
            .iter()
            .filter(|(name, _)| !node.children.contains_key(name))
        {
            self.place(&like_parent, folder, name)?;
        }
        self.copy_permissions(host, folder)
            .map_err(failed(folder.path))
    }

    fn copy_permissions(&self, host: &Entry, folder: Folder<'_>) -> io::Result<()> {
        if matches!(self.stage.identity, Identity::Dedicated(_)) {
            let (user, group) = (
                Uid::from_raw(host.stat.st_uid),
                Gid::from_raw(host.stat.st_gid),
            );
            fs::chownat(
                folder.target,
                ".",
                Some(user),
                Some(group),
                AtFlags::empty(),
            )?;
        }
        Ok(fs::chmodat(
            folder.target,
            ".",
            host.permissions(),
            AtFlags::empty(),
        )?)
    }

    /// Never idmapped, or a grant of `/etc` would expose `shadow`.
    fn read_only(&self, node: &Node, slot: Slot<'_>, folder: &Entry) -> Result<()> {
        // A read-only mount stops neither a connection to a socket nor a write to a FIFO.
        // Where Landlock does not either, an overlay does: its special files are its own.
        let mount = if landlock_abi::guards_unix_sockets() && !slot.parent.under_writable {
            Mount::bind(folder)
        } else {
            Mount::new(
                "overlay",
                &[("lowerdir", &format!("{}:{}", path_of(folder), stage::EMPTY))],
            )
        };
        slot.attach(mount.and_then(|mount| mount.restrict(node.access)), true)
            .map(drop)
    }

    fn writable(&self, node: &Node, slot: Slot<'_>, source: &Entry) -> Result<()> {
        let is_top = !matches!(slot.parent.made_of, MadeOf::Host(_));
        let mut own_idmap = None;
        if is_top {
            if source.is_folder() && !landlock_abi::guards_unix_sockets() {
                require_no_socket(node, source, slot.path)?;
            }
            own_idmap = self.stage.idmap_for(source).map_err(failed(slot.path))?;
        }
        let idmap = own_idmap.as_ref().map(AsFd::as_fd).or(slot.parent.idmap);
        let mount = Mount::bind_recursively(source).map_err(failed(slot.path))?;
        let mount = mount
            .set(0, idmap)
            .step(
                Cause::Grant,
                format_args!("map {:?} to its owner", slot.path),
            )
            .map_err(|error| {
                error.hint(
                    "Its file system has no idmapped mounts. Use a folder on ext4, XFS or Btrfs, \
                     or run Stockade as the folder's owner.",
                )
            })?;
        // Being a mount also pins a folder: the task cannot rename it and make another.
        let mount = slot.attach(mount.restrict(node.access), source.is_folder())?;
        if !source.is_folder() {
            return Ok(());
        }
        let made_of = MadeOf::Host(node.access);
        let folder = slot.folder(mount.as_fd(), Some(source));
        self.refine(
            node,
            Folder {
                made_of,
                idmap,
                under_writable: true,
                ..folder
            },
        )
    }
}

/// Holds a grant to the node's own lists. What may be written may also be read.
pub(super) fn require_listed(access: Access, path: &Path, config: &Config) -> Result<()> {
    let names = |list: &[PathBuf]| list.iter().any(|folder| path.starts_with(folder));
    let (grantable, writable) = (config.grantable.as_deref(), config.writable.as_deref());
    let flag = if access.write && !writable.is_none_or(names) {
        "--writable"
    } else if access.read && !grantable.is_none_or(names) && !writable.is_some_and(names) {
        "--grantable"
    } else {
        return Ok(());
    };
    Err(Cause::Grant
        .error(format_args!(
            "{path:?} is not among the folders that this node may grant so"
        ))
        .hint(format_args!(
            "The node's administrator lists them with {flag}."
        )))
}

/// In a writable grant, only an existing folder can keep lesser rights: a mask over a file comes
/// off when the host replaces the file, and a stub for an absent path would be left on the host.
pub(super) fn require_maskable(
    node: &Node,
    host: Option<&Entry>,
    granted: Access,
    path: &Path,
) -> Result<()> {
    if node.any(&|node| node.kind != Kind::Host) {
        return Err(Cause::Grant
            .error(format_args!(
                "{path:?} is the sandbox's own, so the folder above cannot be writable"
            ))
            .hint("Grant writing on a narrower path."));
    }
    if !host.is_some_and(Entry::is_folder) && node.any(&|node| granted.exceeds(node.access)) {
        return Err(Cause::Grant
            .error(format_args!(
                "cannot protect {path:?} inside a writable grant: it is not a folder"
            ))
            .hint("Forbid a folder that exists, or pass the files with --in instead."));
    }
    Ok(())
}

fn require_no_socket(node: &Node, folder: &Entry, path: &Path) -> Result<()> {
    let found = find_socket(Some(node), folder, 0)
        .step(Cause::Grant, format_args!("search {path:?} for sockets"))?;
    let Some(socket) = found else { return Ok(()) };
    Err(Cause::Grant
        .error(format_args!(
            "the writable grant holds the socket {:?}",
            path.join(socket)
        ))
        .hint(
            "Below Landlock ABI 9 the task could connect to it. Move the socket, forbid its \
             folder, or make the grant read-only.",
        ))
}

fn find_socket(node: Option<&Node>, folder: &Entry, depth: usize) -> io::Result<Option<PathBuf>> {
    if depth > MAX_SEARCH_DEPTH {
        return Err(io::Error::other(format!(
            "it is more than {MAX_SEARCH_DEPTH} folders deep"
        )));
    }
    let names = match folder.list() {
        // What this user cannot enter, the task cannot either.
        Err(_) if Entry::open(folder, ".")?.is_none() => return Ok(None),
        names => names?,
    };
    for (name, file_type) in names {
        let child = node.and_then(|node| node.children.get(&name));
        let is_plain = matches!(file_type, FileType::RegularFile | FileType::Symlink);
        if is_plain || child.is_some_and(|child| !child.access.write) {
            continue;
        }
        match Entry::open(folder, &name)? {
            Some(entry) if entry.is(FileType::Socket) => return Ok(Some(name.into())),
            Some(entry) if entry.is_folder() => {
                if let Some(rest) = find_socket(child, &entry, depth + 1)? {
                    return Ok(Some(Path::new(&name).join(rest)));
                }
            }
            _ => {}
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_grants_only_what_its_lists_name() {
        let (grantable, writable) = (Some(vec!["/usr".into()]), Some(vec!["/srv/work".into()]));
        let config = Config {
            grantable,
            writable,
            ..Config::default()
        };
        let allows = |access, path| require_listed(access, Path::new(path), &config).is_ok();
        assert!(allows(Access::READ, "/usr/share") && allows(Access::ALL, "/srv/work/a"));
        assert!(
            !allows(Access::ALL, "/usr")
                && !allows(Access::READ, "/usr2")
                && !allows(Access::READ, "/")
        );
    }
}
