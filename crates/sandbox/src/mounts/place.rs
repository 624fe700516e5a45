//! Walks the layout, and puts each node in its place in the new root.
//!
//! A folder is either *mounted* from its source, and then refined by mounts on top, or it is a
//! *skeleton*: a read-only folder of our own, filled entry by entry.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, FileType, Mode};
use rustix::io::Errno;

use super::entry::Entry;
use super::kept;
use super::layout::{Kind, Layout, Node};
use super::mount::Mount;
use super::scratch::Scratch;
use super::stage::Stage;
use super::sys::{self, OwnCgroups};
use super::system;
use crate::error::{Cause, Error, Result};
use crate::spec::{Access, Config};

pub(super) struct Builder<'a> {
    pub(super) config: &'a Config,
    pub(super) stage: &'a Stage,
    pub(super) scratch: &'a Scratch,
    /// Whether Landlock will allow writing everywhere, as it does in an image.
    pub(super) under_writable: bool,
    pub(super) cgroups: Option<&'a OwnCgroups>,
}

/// A folder of the new root, and the folders of the same path that its entries come from.
#[derive(Clone, Copy)]
pub(super) struct Folder<'a> {
    pub(super) path: &'a Path,
    pub(super) target: BorrowedFd<'a>,
    pub(super) made_of: MadeOf,
    pub(super) host: Option<&'a Entry>,
    pub(super) scratch: Option<&'a Entry>,
    /// The idmap of the writable host grant that this folder is in.
    pub(super) idmap: Option<BorrowedFd<'a>>,
    /// Whether a folder above is writable, so that Landlock allows writing here.
    pub(super) under_writable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MadeOf {
    Skeleton,
    Scratch,
    /// A writable host folder with these rights. Nothing may be created in it.
    Host(Access),
}

/// One name in a [`Folder`].
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) parent: Folder<'a>,
    pub(super) name: &'a OsStr,
    pub(super) path: &'a Path,
}

impl Builder<'_> {
    /// Returns the new root, attached to the stage.
    pub(super) fn build(&self, layout: &Layout, host: &Entry) -> Result<Mount> {
        let path = Path::new("/");
        if layout.root.access.write {
            return Err(Cause::Grant
                .error("the host's / cannot be writable")
                .hint("Name a folder."));
        }
        super::host::require_listed(layout.root.access, path, self.config)?;
        let root = self
            .stage
            .folder()
            .and_then(|(folder, name)| Mount::bind(folder)?.attach(self.stage, name));
        let root = root.map_err(failed(path))?;
        let folder = Folder {
            path,
            target: root.as_fd(),
            made_of: MadeOf::Skeleton,
            host: Some(host),
            scratch: None,
            idmap: None,
            under_writable: self.under_writable,
        };
        self.fill_skeleton(&layout.root, folder)?;
        root.restrict(Access::READ).map_err(failed(path))
    }

    /// Places the children of `node`.
    pub(super) fn refine(&self, node: &Node, folder: Folder<'_>) -> Result<()> {
        node.children
            .iter()
            .try_for_each(|(name, child)| self.place(child, folder, name))
    }

    pub(super) fn place(&self, node: &Node, parent: Folder<'_>, name: &OsStr) -> Result<()> {
        let path = &parent.path.join(name);
        let slot = Slot { parent, name, path };
        let host = open(parent.host, name).map_err(failed(path))?;
        if let MadeOf::Host(granted) = parent.made_of {
            super::host::require_maskable(node, host.as_ref(), granted, path)?;
        }
        match &node.kind {
            Kind::Host => self.place_host(node, slot, host.as_ref()),
            Kind::Scratch | Kind::Kept(_) => self.place_scratch(node, slot, host.as_ref()),
            Kind::Proc => self.place_proc(slot).map_err(failed(path)),
            Kind::Sys => self.cgroups.map_or(Ok(()), |cgroups| {
                self.skeleton(slot, None, None, |own| {
                    sys::fill(self.stage, own.target, cgroups).map_err(failed(path))
                })
            }),
            Kind::Dev => self.skeleton(slot, None, None, |dev| {
                system::fill_dev(self.stage, dev.target).map_err(failed(path))?;
                self.refine(node, dev)
            }),
            Kind::Generated(contents) => system::place_file(slot, contents).map_err(failed(path)),
            Kind::Blank(index) => slot.attach(self.stage.show_blank(*index), false).map(drop),
        }
    }

    fn place_proc(&self, slot: Slot<'_>) -> io::Result<()> {
        system::place_proc(self.stage, slot)?;
        self.cgroups
            .map_or(Ok(()), |cgroups| sys::list_controllers(self.stage, cgroups))
    }

    fn place_scratch(&self, node: &Node, slot: Slot<'_>, host: Option<&Entry>) -> Result<()> {
        let source = self.scratch_source(node, slot).map_err(failed(slot.path))?;
        if !node.access.read && source.is_folder() {
            return self.skeleton(slot, host, Some(&source), |folder| {
                self.refine(node, folder)
            });
        }
        let mount = if node.access.read {
            Mount::bind(&source).and_then(|mount| mount.restrict(node.access))
        } else {
            self.stage.mask()
        };
        // Being a mount also pins a folder: the task cannot rename it and make another.
        let mount = slot.attach(mount, source.is_folder())?;
        if !source.is_folder() {
            return Ok(());
        }
        let folder = Folder {
            made_of: MadeOf::Scratch,
            scratch: Some(&source),
            under_writable: slot.parent.under_writable || node.access.write,
            ..slot.folder(mount.as_fd(), host)
        };
        self.refine(node, folder)
    }

    /// The scratch entry for a node. An absent one is made, so that there is something to mount on.
    /// It is made as a folder: an empty one troubles neither archivers nor copiers, and git skips it.
    fn scratch_source(&self, node: &Node, slot: Slot<'_>) -> io::Result<Entry> {
        if let Kind::Kept(holds) = node.kind {
            return Entry::require(self.scratch, kept::scratch_name(holds));
        }
        if let Some(root) = self.scratch.folder_at(slot.path) {
            return root;
        }
        let parent = slot.parent.scratch.ok_or(Errno::NOTDIR)?;
        if let Some(entry) = Entry::open(parent, slot.name)? {
            return Ok(entry);
        }
        fs::mkdirat(parent, slot.name, Mode::from_raw_mode(0o755))?;
        self.stage.give_to_task(parent, slot.name)?;
        Entry::require(parent, slot.name)
    }

    /// Makes a skeleton folder in the slot, and has `fill` put entries in it.
    pub(super) fn skeleton(
        &self,
        slot: Slot<'_>,
        host: Option<&Entry>,
        scratch: Option<&Entry>,
        fill: impl FnOnce(Folder<'_>) -> Result<()>,
    ) -> Result<()> {
        let fill = |target: BorrowedFd<'_>| {
            fill(Folder {
                scratch,
                ..slot.folder(target, host)
            })
        };
        if slot.parent.made_of == MadeOf::Skeleton {
            let made = slot
                .make(true)
                .and_then(|()| Entry::require(slot.parent.target, slot.name));
            return fill(made.map_err(failed(slot.path))?.as_fd());
        }
        let mount = slot.attach(
            self.stage.folder().and_then(|(own, _)| Mount::bind(own)),
            true,
        )?;
        fill(mount.as_fd())?;
        mount
            .restrict(Access::READ)
            .map(drop)
            .map_err(failed(slot.path))
    }
}

impl<'a> Slot<'a> {
    /// Attaches a mount here, on a stub if nothing has this name yet.
    pub(super) fn attach(self, mount: io::Result<Mount>, is_folder: bool) -> Result<Mount> {
        let attach = || {
            let mount = mount?;
            self.make(is_folder)?;
            mount.attach(self.parent.target, self.name)
        };
        attach().map_err(failed(self.path))
    }

    /// The skeleton folder at this slot. Callers override what differs for a mounted one.
    pub(super) fn folder(self, target: BorrowedFd<'a>, host: Option<&'a Entry>) -> Folder<'a> {
        let host = host.filter(|entry| entry.is_folder());
        let made_of = MadeOf::Skeleton;
        Folder {
            path: self.path,
            target,
            made_of,
            host,
            scratch: None,
            idmap: None,
            ..self.parent
        }
    }

    fn make(self, is_folder: bool) -> io::Result<()> {
        let folder = match (self.parent.made_of, self.parent.scratch) {
            (MadeOf::Host(_), _) => return Ok(()),
            // The mounted view may be read-only.
            (MadeOf::Scratch, Some(source)) => source.as_fd(),
            _ => self.parent.target,
        };
        let made = if is_folder {
            fs::mkdirat(folder, self.name, Mode::from_raw_mode(0o755))
        } else {
            fs::mknodat(folder, self.name, FileType::RegularFile, Mode::empty(), 0)
        };
        match made {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }
}

fn open(folder: Option<&Entry>, name: &OsStr) -> io::Result<Option<Entry>> {
    folder.map_or(Ok(None), |folder| Entry::open(folder, name))
}

pub(super) fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Cause::Mounts.error(format_args!("cannot mount {path:?}: {error}"))
}
