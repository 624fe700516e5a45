//! Lists, describes, moves and removes the names in folders.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use serde::Serialize;
use stockade_protocol::open::{Entry, EntryKind, Stat};
use stockade_protocol::run::RunId;

use super::content::{not_regular, refuse_proc};
use super::{make_parents, stdout};

/// The most entries in a listing.
const MOST_ENTRIES: usize = 20_000;

pub(super) fn list(path: &Path) -> io::Result<()> {
    let mut entries = Vec::new();
    for found in fs::read_dir(path)? {
        if entries.len() == MOST_ENTRIES {
            let message =
                format!("it has more than {MOST_ENTRIES} entries; list it with a command");
            return Err(io::Error::new(ErrorKind::ArgumentListTooLong, message));
        }
        let found = found?;
        // A name may be gone by now.
        let metadata = found.metadata().ok();
        entries.extend(metadata.map(|metadata| describe(&found.file_name(), &metadata)));
    }
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    print(&entries)
}

pub(super) fn stat(path: &Path, follow: bool) -> io::Result<()> {
    let metadata = match follow {
        true => path.metadata()?,
        false => path.symlink_metadata()?,
    };
    let target = path.read_link().ok();
    print(&Stat {
        entry: describe(path.file_name().unwrap_or_default(), &metadata),
        mode: metadata.mode() & 0o7777,
        modified_ns: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
        target: target.map(|target| target.to_string_lossy().into_owned()),
    })
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    }
}

/// Each scratch folder is a mount of its own, and an overlay may refuse to rename a folder. So like
/// `mv`, this copies where it cannot rename.
pub(super) fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    from.symlink_metadata()?;
    make_parents(to)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
        renamed => return renamed,
    }
    let beside = to.with_file_name(format!(".stockade-{}", RunId::generate()));
    let folder = beside.parent().map(Path::canonicalize).transpose()?;
    if from.symlink_metadata()?.is_dir()
        && let Some(folder) = folder
        && folder.starts_with(from.canonicalize()?)
    {
        return Err(io::Error::other("a folder cannot be moved into itself"));
    }
    if let Err(error) = copy_tree(from, &beside).and_then(|()| fs::rename(&beside, to)) {
        drop(remove(&beside));
        return Err(error);
    }
    remove(from)
}

/// Keeps modes, times of modification and links.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    if found.is_symlink() {
        return symlink(from.read_link()?, to);
    }
    if !found.is_dir() && !found.is_file() {
        return Err(not_regular());
    }
    let mut source = File::open(from)?;
    refuse_proc(&source)?;
    let copy = if found.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))?;
        }
        File::open(to)?
    } else {
        let mut copy = File::create_new(to)?;
        io::copy(&mut source, &mut copy)?;
        copy
    };
    copy.set_modified(found.modified()?)?;
    copy.set_permissions(found.permissions())
}

fn describe(name: &OsStr, metadata: &Metadata) -> Entry {
    let (kind, bytes) = match metadata.file_type() {
        kind if kind.is_file() => (EntryKind::File, metadata.len()),
        kind if kind.is_dir() => (EntryKind::Folder, 0),
        kind if kind.is_symlink() => (EntryKind::Link, 0),
        _ => (EntryKind::Other, 0),
    };
    Entry {
        name: name.to_string_lossy().into_owned(),
        kind,
        bytes,
        changed_ns: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
    }
}

fn nanoseconds(seconds: i64, more: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(more)
}

fn print(answer: &impl Serialize) -> io::Result<()> {
    let mut output = BufWriter::new(stdout()?);
    serde_json::to_writer(&mut output, answer)?;
    output.flush()
}
