//! Lays the inputs under the workspace, so that the task's changes never reach them.
//!
//! A folder becomes a lower layer of an overlay, which costs the same whatever its size.
//! What cannot be a layer is copied to the stage first.

use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, CWD, FileType, Mode, XattrFlags};
use rustix::process::{getegid, geteuid};

use super::copy::Copier;
use super::decoys;
use super::entry::Entry;
use super::kept;
use super::mount::{Mount, path_of};
use super::scratch::{Scratch, Views};
use super::stage::{self, Stage};
use super::table::MountTable;
use crate::error::{Cause, Error, Result, Step};
use crate::identity::Identity;
use crate::spec::{Config, Kept, KeptPath};

/// An overlay's list of layers must fit in one mount option.
const MAX_FOLDERS: usize = 32;

pub(super) struct Input<'a> {
    path: &'a Path,
    entry: Entry,
}

pub(super) fn open_inputs<'a>(paths: &'a [PathBuf], config: &Config) -> Result<Vec<Input<'a>>> {
    let inputs: Vec<_> = paths
        .iter()
        .map(|path| open(path, config))
        .collect::<Result<_>>()?;
    if inputs
        .iter()
        .filter(|input| input.entry.is_folder())
        .count()
        > MAX_FOLDERS
    {
        return Err(Cause::Input.error(format_args!("there are more than {MAX_FOLDERS} folders")));
    }
    Ok(inputs)
}

/// The git repository among the kept paths. It is held to the same rules as any input.
pub(super) fn open_repository<'a>(
    kept: &'a [KeptPath],
    config: &Config,
) -> Result<Option<Input<'a>>> {
    let repository = kept.iter().find(|kept| kept.holds == Kept::Repository);
    repository.map(|kept| open(&kept.path, config)).transpose()
}

fn open<'a>(path: &'a Path, config: &Config) -> Result<Input<'a>> {
    let refuse = |reason: &str| Err(Cause::Input.error(format_args!("{path:?} {reason}")));
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return refuse("is not a resolved path");
    }
    match &config.inputs_beneath {
        Some(folder) if !path.starts_with(folder) => {
            return match decoys::open(path, config).filter(Entry::is_folder) {
                Some(entry) => Ok(Input { path, entry }),
                None => refuse("is outside the inputs folder"),
            };
        }
        Some(_) => {}
        None if config
            .hidden
            .iter()
            .any(|own| path.starts_with(own) || (own.starts_with(path) && !is_cache(own))) =>
        {
            return refuse("would expose Stockade's data folder");
        }
        None => {}
    }
    let entry = Entry::require(CWD, path).step(Cause::Input, format_args!("open {path:?}"))?;
    if !entry.is_folder() && !entry.is(FileType::RegularFile) {
        return refuse("is neither a file nor a folder");
    }
    Ok(Input { path, entry })
}

/// A cache holds no key, and lies in its user's home, which may be an input. A task cannot change
/// an input on the host. Only a cache is hidden before it exists.
fn is_cache(folder: &Path) -> bool {
    folder.join("CACHEDIR.TAG").is_file() || folder.try_exists().is_ok_and(|exists| !exists)
}

/// Puts the inputs in the workspace, over the files of `beneath`. With `keep_original`, returns
/// unchanging views of them.
pub(super) fn fill(
    scratch: &Scratch,
    stage: &Stage,
    inputs: &[Input<'_>],
    beneath: Option<&Entry>,
    table: &MountTable,
    keep_original: bool,
) -> Result<Views> {
    if inputs.is_empty() && beneath.is_none() && !keep_original {
        return Ok(Views::default());
    }
    let of_inputs = layers(stage, inputs, table)?;
    let all = match beneath {
        Some(beneath) => format!("{of_inputs}:{}", path_of(beneath)),
        None => of_inputs.clone(),
    };
    let view = |layers: &str| -> io::Result<Entry> {
        let lower = format!("{layers}:{}", stage::EMPTY);
        let (_, name) = stage.park(Mount::new("overlay", &[("lowerdir", &lower)])?)?;
        Entry::require(stage, name)
    };
    let fill = || -> io::Result<Views> {
        if can_hold_changes(scratch, stage.identity) {
            overlay(scratch, stage, &all, "workspace")?;
        } else {
            let workspace = scratch.workspace()?;
            scratch.fill_for_free(|| Copier(stage).contents(&view(&all)?, &workspace, 0))?;
        }
        let kept = |layers: &str| keep_original.then(|| view(layers)?.open_folder());
        Ok(Views {
            original: kept(&all).transpose()?,
            inputs: beneath.and_then(|_| kept(&of_inputs)).transpose()?,
        })
    };
    fill()
        .step(Cause::Input, "lay the inputs under /workspace")
        .map_err(|error| {
            error.hint("The kernel needs overlayfs, and no input folder may lie inside another.")
        })
}

/// Lays a git repository under a scratch folder of its own.
pub(super) fn lay_repository(
    scratch: &Scratch,
    stage: &Stage,
    repository: Input<'_>,
    table: &MountTable,
) -> Result<()> {
    let (name, path) = (kept::scratch_name(Kept::Repository), repository.path);
    let repository = [repository];
    let layers = layers(stage, &repository, table)?;
    let lay = || -> io::Result<()> {
        fs::mkdirat(&*scratch, name, Mode::from_raw_mode(0o755))?;
        stage.give_to_task(&*scratch, name)?;
        if can_hold_changes(scratch, stage.identity) {
            return overlay(scratch, stage, &layers, name);
        }
        let ([from], to) = (&repository, Entry::require(&*scratch, name)?);
        scratch.fill_for_free(|| Copier(stage).contents(&from.entry, &to, 0))
    };
    lay().step(Cause::Input, format_args!("take in {path:?}"))
}

/// Makes the scratch folder `name` start with the files of `lower`.
pub(super) fn lay(scratch: &Scratch, stage: &Stage, name: &str, lower: &Entry) -> io::Result<()> {
    if can_hold_changes(scratch, stage.identity) {
        return overlay(scratch, stage, &path_of(lower), name);
    }
    let folder = Entry::require(scratch, name)?;
    scratch.fill_for_free(|| Copier(stage).contents(lower, &folder, 0))
}

/// The overlay's `lowerdir`, topmost layer first.
fn layers(stage: &Stage, inputs: &[Input<'_>], table: &MountTable) -> Result<String> {
    let (files, files_name) = stage.folder().step(Cause::Mounts, "make a layer")?;
    let mut layers = vec![files_name];
    for input in inputs.iter().rev() {
        if table
            .kernel_views()
            .any(|view| is_exposed(view, input, table))
        {
            let message = format_args!(
                "{:?} would expose the host's /proc, /sys or /dev",
                input.path
            );
            return Err(Cause::Input.error(message));
        }
        if input.entry.is_folder() {
            layers.push(layer(stage, input, table).map_err(|error| not_copied(input, &error))?);
        } else {
            let name = input.path.file_name().unwrap_or_default();
            Copier(stage)
                .entry(&input.entry, &files, name, 0)
                .map_err(|e| not_copied(input, &e))?;
        }
    }
    Ok(layers.join(":"))
}

/// Whether a view of the kernel is inside the input, or is the mount that the input is on.
fn is_exposed(view: &Path, input: &Input<'_>, table: &MountTable) -> bool {
    let above = table
        .iter()
        .map(|mount| &mount.point)
        .filter(|point| input.path.starts_with(point));
    view.starts_with(input.path) || above.max().is_some_and(|nearest| nearest == view)
}

fn layer(stage: &Stage, input: &Input<'_>, table: &MountTable) -> io::Result<String> {
    // An overlay does not cross into other mounts.
    if !table.has_mount_inside(input.path) {
        let idmap = stage.idmap_for(&input.entry)?;
        // Without an idmap, the task could not change what belongs to another user or group.
        let is_own = (input.entry.stat.st_uid, input.entry.stat.st_gid)
            == (geteuid().as_raw(), getegid().as_raw());
        // Not every file system can be idmapped.
        if (idmap.is_some() || is_own)
            && let Ok(mount) = Mount::bind(&input.entry)?
                .set(libc::MOUNT_ATTR_RDONLY, idmap.as_ref().map(AsFd::as_fd))
        {
            return Ok(stage.park(mount)?.1);
        }
    }
    let (copy, name) = stage.folder()?;
    Copier(stage).contents(&input.entry, &copy, 0)?;
    Ok(name)
}

/// An ordinary user's overlay keeps its records in user attributes, which tmpfs has from Linux 6.6.
pub(super) fn can_hold_changes(scratch: &Scratch, identity: Identity) -> bool {
    matches!(identity, Identity::Dedicated(_))
        || fs::setxattr(path_of(scratch), "user.stockade", b"", XattrFlags::empty()).is_ok()
}

fn overlay(scratch: &Scratch, stage: &Stage, layers: &str, name: &str) -> io::Result<()> {
    fs::mkdirat(scratch, format!("{name}-work"), Mode::RWXU)?;
    let (upper, work) = (
        format!("{}/{name}", scratch.name),
        format!("{}/{name}-work", scratch.name),
    );
    let records = match stage.identity {
        // Lets the task rename a folder that came from an input.
        Identity::Dedicated(_) => ("redirect_dir", "on"),
        Identity::Caller(..) => ("userxattr", ""),
    };
    let options = [
        ("lowerdir", layers),
        ("upperdir", &upper),
        ("workdir", &work),
        records,
    ];
    Mount::new("overlay", &options)?
        .attach(scratch, name)
        .map(drop)
}

fn not_copied(input: &Input<'_>, error: &io::Error) -> Error {
    let failure = Cause::Input.error(format_args!("cannot take in {:?}: {error}", input.path));
    match error.kind() {
        io::ErrorKind::StorageFull => failure.hint(format_args!(
            "Inputs that must be copied are limited to {}. A read grant copies nothing.",
            stage::CAPACITY
        )),
        io::ErrorKind::AlreadyExists => failure.hint("Two input files have the same name."),
        _ => failure,
    }
}
