//! The task's file system: an empty, read-only root that holds only what the grant names.
//!
//! `layout` decides what goes where, with no I/O. The rest mounts it: `place` walks the layout,
//! and `host`, `scratch`, `system` and `sys` each supply one kind of content. `image` lays all that over
//! an image, for a task that has one.

mod copy;
mod covers;
mod decoys;
mod disk;
mod entry;
mod host;
mod image;
mod kept;
mod layout;
mod links;
mod mount;
mod place;
mod restore;
mod scratch;
mod stage;
mod sys;
mod system;
mod table;
mod workspace;

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::{chdir, fchdir, pivot_root};

pub(crate) use decoys::admit_decoys;
pub use disk::disk_footprint;
pub(crate) use entry::Entry;
pub(crate) use layout::{Kind, Layout};
pub(crate) use sys::OwnCgroups;
pub(crate) use system::HOST_NAME;
pub(crate) use table::MountTable;

use crate::error::{Cause, Result, Step};
use crate::folders::Folders;
use crate::identity::Identity;
use crate::spec::{Config, Spec};
use crate::switches::{Guard, is_on};

/// The file system that this process has entered.
pub(crate) struct Root {
    pub(crate) layout: Layout,
    pub(crate) folders: Folders,
    /// The spec's blanks, open for writing.
    pub(crate) blanks: Vec<OwnedFd>,
}

/// Builds the task's root and moves into it. Call this in a new mount namespace.
/// Without `cgroups` it has no `/sys`.
pub(crate) fn enter_new_root(
    spec: &Spec,
    config: &Config,
    identity: Identity,
    cgroups: Option<&OwnCgroups>,
) -> Result<Root> {
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .step(Cause::Mounts, "separate the mounts from the host's")?;
    let table = MountTable::read().step(Cause::Mounts, "read the mount table")?;
    let inputs = workspace::open_inputs(&spec.inputs, config)?;
    let stored = spec.image.as_ref().and_then(|image| image.folder.as_ref());
    let stored = (spec.snapshot.as_ref().or(stored))
        .map(|path| image::open_stored(path, config))
        .transpose()?;
    let repository = workspace::open_repository(&spec.kept_paths, config)?;
    let host = Entry::require(rustix::fs::CWD, Path::new("/")).step(Cause::Mounts, "open /")?;

    let disk = || disk::mount(&spec.limits, config, identity);
    let disk = spec.on_disk.then(disk).transpose()?;

    let stage = stage::Stage::mount(identity)?;
    let scratch = scratch::Scratch::mount(&stage, spec.limits.disk_bytes, disk)?;
    let beneath = restore::fill(&scratch, &stage, spec, stored.as_ref())?;
    let views = workspace::fill(
        &scratch,
        &stage,
        &inputs,
        beneath.as_ref(),
        &table,
        spec.keep_original,
    )?;
    if let Some(repository) = repository {
        workspace::lay_repository(&scratch, &stage, repository, &table)?;
    }
    let folders = scratch.folders(&stage, views)?;
    let blanks = (0..spec.blanks.len()).map(|index| stage.make_blank(index));
    let blanks = blanks.collect::<Result<_>>()?;

    let builder = place::Builder {
        config,
        stage: &stage,
        scratch: &scratch,
        under_writable: spec.image.is_some(),
        cgroups,
    };
    let (layout, root) = if let Some(image) = &spec.image {
        let root = image::ImageRoot {
            builder: &builder,
            spec,
            image,
            stored: stored.as_ref(),
            host: &host,
        };
        root.build(&table)?
    } else {
        let mut layout = Layout::new(spec, config, &table, |path| links::resolve(path, &scratch))?;
        let covers = covers::plan(&mut layout, &spec.covers)?;
        let root = if is_on(Guard::Mounts) {
            builder.build(&layout, &host)?
        } else {
            builder.build(&layout.unguarded(&table), &host)?
        };
        covers.lay(&builder, &root, &host)?;
        (layout, root)
    };

    // The old root lands on top of the new one, and is then taken away with the stage.
    fchdir(&root)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| unmount(".", UnmountFlags::DETACH))
        .and_then(|()| chdir("/"))
        .step(Cause::Mounts, "enter the new root")?;
    Ok(Root {
        layout,
        folders,
        blanks,
    })
}
