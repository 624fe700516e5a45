//! An image as the task's root.
//!
//! The ordinary root is built first, with only the sandbox's own parts and the host's mounts in it.
//! Each of those is then *grafted* onto an overlay of three layers:
//!
//! | Layer | Holds |
//! |---|---|
//! | Private, on the scratch file system | What the task writes |
//! | Stubs, on the stage | A place for every mount, and a few system files |
//! | The image, read-only | |
//!
//! Nothing here lets the kernel follow a link of the image. Where one lies on the way to a graft,
//! a folder among the stubs hides it. A forbid is a mount on top of the overlay.

mod accounts;
mod private;
mod rights;
mod stubs;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType};

use self::rights::Rights;
use self::stubs::{Stubs, relative};
use super::entry::Entry;
use super::layout::{Kind, Layout, Node};
use super::mount::Mount;
use super::place::{Builder, failed};
use super::stage::Stage;
use super::table::MountTable;
use super::{covers, decoys, links, system, workspace};
use crate::error::{Cause, Result, Step};
use crate::spec::{Access, Config, Image, Spec};

/// What is mounted at one path of the new root.
struct Part {
    content: Content,
    is_folder: bool,
}

enum Content {
    /// The same path of the ordinary root.
    Graft(Entry),
    /// The same path of the overlay, with these rights.
    Image(Access),
}

/// Parents come first.
type Parts = BTreeMap<PathBuf, Part>;

/// Opens a folder of the image store. No link leads to it.
pub(super) fn open_stored(path: &Path, config: &Config) -> Result<Entry> {
    if let Some(decoy) = decoys::open(path, config).filter(Entry::is_folder) {
        return Ok(decoy);
    }
    let store = config.images_beneath.as_deref();
    if !store.is_some_and(|store| path.starts_with(store))
        || path.components().any(|part| part == Component::ParentDir)
    {
        return Err(Cause::Input.error(format_args!("{path:?} is outside the image store")));
    }
    let entry = Entry::require(CWD, path).step(Cause::Input, format_args!("open {path:?}"))?;
    if !entry.is_folder() {
        return Err(Cause::Input.error(format_args!("{path:?} is not a folder")));
    }
    Ok(entry)
}

/// Makes a stored folder a read-only layer whose files are the task's. Returns its mount, and its
/// name on the stage.
pub(super) fn as_layer(stage: &Stage, stored: &Entry) -> Result<(Mount, String)> {
    let park = || -> io::Result<_> {
        let idmap = stage.idmap_for(stored)?;
        let idmap = idmap.as_ref().map(AsFd::as_fd);
        stage.park(Mount::bind(stored)?.set(libc::MOUNT_ATTR_RDONLY, idmap)?)
    };
    park()
        .step(Cause::Mounts, "map the image's files to the task")
        .map_err(|error| {
            error.hint("The image store needs idmapped mounts. Keep it on ext4, XFS or Btrfs.")
        })
}

/// The root of a task that has an image.
pub(super) struct ImageRoot<'a> {
    pub(super) builder: &'a Builder<'a>,
    pub(super) spec: &'a Spec,
    pub(super) image: &'a Image,
    /// The image's folder.
    pub(super) stored: Option<&'a Entry>,
    /// The host's `/`.
    pub(super) host: &'a Entry,
}

impl ImageRoot<'_> {
    /// Returns the layout for Landlock, and the new root, attached to the stage.
    pub(super) fn build(&self, table: &MountTable) -> Result<(Layout, Mount)> {
        let Builder {
            config,
            stage,
            scratch,
            ..
        } = *self.builder;
        let stubs = Stubs::new(stage, self.stored)?;

        // Which links a forbid meets depends on what is grafted over the image's.
        let unresolved = Layout::new(self.spec, config, table, Path::to_owned)?;
        if unresolved.root.access.read {
            return Err(Cause::Grant
                .error("the host's / cannot be mounted in an image")
                .hint("Name a folder."));
        }
        let covered = self.graft_paths(&unresolved)?;
        let followed = RefCell::new(BTreeSet::new());
        let targets = |path: &Path| self.targets(path, &covered, &stubs, &followed);
        let mut layout = Layout::new(self.spec, config, table, |path| {
            // No link of the image may lead the mask of a hidden folder away.
            if config.hidden.iter().any(|hidden| hidden == path) {
                return links::resolve(path, scratch);
            }
            let [as_mounted, _] = self.targets(path, &covered, &stubs, &RefCell::default());
            as_mounted
        })?;
        let rights = Rights::new(&self.spec.regions, targets)?;

        let covers = covers::plan(&mut layout, &self.spec.covers)?;
        let ordinary = self.builder.build(&layout, self.host)?;
        covers.lay(self.builder, &ordinary, self.host)?;
        let mut parts = self.grafts(&layout, &ordinary, &stubs)?;
        self.add_system_files(&parts, &rights, &stubs)?;
        add_rights(&mut parts, &rights, &stubs)?;
        pin_links(&mut parts, &followed.take(), &rights, &stubs)?;
        let private = if workspace::can_hold_changes(scratch, stage.identity) {
            private::overlay(stage, scratch, &stubs)?
        } else {
            pin_folders(&mut parts, &rights);
            private::copy(stage, scratch, &stubs)?
        };
        let root = assemble(stage, &private, &parts)?;

        // A task may add to `/`, and Landlock's rights reach all beneath. The mounts narrow them.
        (layout.root.kind, layout.root.access) = (Kind::Scratch, rights.widest());
        Ok((layout, root))
    }

    /// The topmost paths of the layout that hold something.
    fn graft_paths(&self, layout: &Layout) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        let mut pending: Vec<(PathBuf, &Node)> = vec![("/".into(), &layout.root)];
        while let Some((path, node)) = pending.pop() {
            let is_graft = match node.kind {
                Kind::Host => node.access.read && self.is_on_host(&path)?,
                _ => !self.is_system_file(&path),
            };
            if is_graft {
                found.push(path);
            } else {
                let children = node.children.iter();
                pending.extend(children.map(|(name, child)| (path.join(name), child)));
            }
        }
        Ok(found)
    }

    fn is_on_host(&self, path: &Path) -> Result<bool> {
        let entry = Entry::open(self.host, relative(path)).map_err(failed(path))?;
        Ok(entry.is_some_and(|entry| {
            entry.is_folder() || entry.is(FileType::RegularFile) || entry.is(FileType::Symlink)
        }))
    }

    /// Whether this is one of the files that every sandbox gets, and the spec does not replace it.
    fn is_system_file(&self, path: &Path) -> bool {
        let is_it = |file: &crate::spec::GeneratedFile| file.path == path;
        path.starts_with("/etc")
            && system::generated_files().iter().any(is_it)
            && !self.spec.files.iter().any(is_it)
    }

    /// Where `path` leads for the task, and where it would lead if no stub hid a link of the image.
    /// The image's links on the way are added to `followed`.
    fn targets(
        &self,
        path: &Path,
        covered: &[PathBuf],
        stubs: &Stubs<'_>,
        followed: &RefCell<BTreeSet<PathBuf>>,
    ) -> [PathBuf; 2] {
        [true, false].map(|as_mounted| {
            links::follow(path, |step| {
                let is_hidden =
                    || step == Path::new("/etc") || covered.iter().any(|g| g.starts_with(step));
                if covered.iter().any(|graft| step.starts_with(graft)) {
                    links::read_link(step, self.builder.scratch)
                } else if as_mounted && is_hidden() {
                    None
                } else {
                    let target = stubs.link_in_image(step)?;
                    followed.borrow_mut().insert(step.to_owned());
                    Some(target)
                }
            })
        })
    }

    /// The parts that come from the ordinary root, each with a place among the stubs.
    fn grafts(&self, layout: &Layout, ordinary: &Mount, stubs: &Stubs<'_>) -> Result<Parts> {
        let mut parts = Parts::new();
        for path in self.graft_paths(layout)? {
            if let Some(entry) = Entry::open(ordinary, relative(&path)).map_err(failed(&path))? {
                let is_folder = entry.is_folder();
                stubs.ensure(&path, is_folder).map_err(failed(&path))?;
                let content = Content::Graft(entry);
                parts.insert(path, Part { content, is_folder });
            }
        }
        Ok(parts)
    }

    /// These are plain files, not mounts, because `useradd` and the like replace them.
    fn add_system_files(&self, grafts: &Parts, rights: &Rights, stubs: &Stubs<'_>) -> Result<()> {
        let may_read = |path: &Path| rights.at(path).read && !is_grafted(path, grafts);
        for file in system::generated_files() {
            let path = &file.path;
            if path.starts_with("/etc") && !is_grafted(path, grafts) {
                accounts::merged(&file, self.spec.as_root, stubs, may_read)
                    .and_then(|contents| stubs.write(path, &contents))
                    .map_err(failed(path))?;
            }
        }
        for path in &self.image.made {
            rights::require_plain(path)?;
            if !is_grafted(path, grafts) && stubs.reach(path).map_err(failed(path))?.is_none() {
                stubs.ensure(path, true).map_err(failed(path))?;
            }
        }
        Ok(())
    }
}

fn is_grafted(path: &Path, parts: &Parts) -> bool {
    let mut above = path.ancestors().filter_map(|folder| parts.get(folder));
    above.any(|part| matches!(part.content, Content::Graft(_)))
}

/// Adds a part wherever the rights change.
fn add_rights(parts: &mut Parts, rights: &Rights, stubs: &Stubs<'_>) -> Result<()> {
    for (path, access) in rights.changes() {
        if is_grafted(path, parts) {
            continue;
        }
        let (place, is_folder) = match stubs.reach(path).map_err(failed(path))? {
            // This may be a link or a file on the way. As a mount, it cannot be replaced by a folder.
            Some((place, entry)) => (place, entry.is_folder()),
            // An empty folder keeps the task from making what is absent.
            None => {
                stubs.ensure(path, true).map_err(failed(path))?;
                (path, true)
            }
        };
        if access.read || place.parent().is_none_or(|above| rights.at(above).read) {
            let content = Content::Image(rights.at(place));
            parts.insert(place.to_owned(), Part { content, is_folder });
        }
    }
    Ok(())
}

/// Makes a mount of each link between a forbidden path and its target. A task could otherwise
/// remove one and take a snapshot, in which the forbid would no longer reach that target.
fn pin_links(
    parts: &mut Parts,
    followed: &BTreeSet<PathBuf>,
    rights: &Rights,
    stubs: &Stubs<'_>,
) -> Result<()> {
    for path in followed {
        let is_masked = path.parent().is_some_and(|above| !rights.at(above).read);
        if is_masked || is_grafted(path, parts) {
            continue;
        }
        if let Some((place, entry)) = stubs.reach(path).map_err(failed(path))?
            && entry.is(FileType::Symlink)
            && place == path.as_path()
        {
            let content = Content::Image(rights.at(place));
            let is_folder = false;
            parts
                .entry(place.to_owned())
                .or_insert(Part { content, is_folder });
        }
    }
    Ok(())
}

/// Makes a mount of each folder above a change of rights, so that it cannot be moved aside.
fn pin_folders(parts: &mut Parts, rights: &Rights) {
    let is_image = |(_, part): &(&PathBuf, &Part)| matches!(part.content, Content::Image(_));
    let changes = parts.iter().filter(is_image);
    let above = changes.flat_map(|(path, _)| path.ancestors().skip(1));
    for folder in Vec::from_iter(above.map(Path::to_owned)) {
        let content = Content::Image(rights.at(&folder));
        let is_folder = true;
        parts.entry(folder).or_insert(Part { content, is_folder });
    }
}

/// Mounts the parts on top of each other. The first is `/`.
fn assemble(stage: &Stage, overlay: &Mount, parts: &Parts) -> Result<Mount> {
    let mut root: Option<Mount> = None;
    for (path, part) in parts {
        let mount = match &part.content {
            Content::Graft(entry) => Mount::bind_recursively(entry),
            Content::Image(access) => view(stage, overlay, path, *access, parts),
        };
        let attached = mount.and_then(|mount| match (&root, path.parent(), path.file_name()) {
            (Some(root), Some(parent), Some(name)) => {
                mount.attach(Entry::require(root, relative(parent))?, name)
            }
            _ => Ok(stage.park(mount)?.0),
        });
        root.get_or_insert(attached.map_err(failed(path))?);
    }
    root.ok_or_else(|| Cause::Grant.error("the image has no root"))
}

/// What the task sees of the overlay at `path`.
fn view(
    stage: &Stage,
    overlay: &Mount,
    path: &Path,
    access: Access,
    parts: &Parts,
) -> io::Result<Mount> {
    let entry = Entry::require(overlay, relative(path))?;
    if access.read || entry.is(FileType::Symlink) {
        return Mount::bind(&entry)?.restrict(access);
    }
    if !entry.is_folder() {
        return stage.mask();
    }
    let (mask, _) = stage.folder()?;
    for (inner, part) in parts {
        if let Ok(rest) = inner.strip_prefix(path)
            && inner != path
        {
            stubs::make_place(&mask, rest, part.is_folder)?;
        }
    }
    Mount::bind(mask)?.restrict(Access::READ)
}
