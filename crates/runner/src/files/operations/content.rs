//! Writes and reads one file.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC};
use rustix::io::Errno;
use stockade_protocol::transfer::PendingFile;

use super::{make_parents, stdout};

/// Content that is cut off never replaces the file.
pub(super) fn replace(path: &Path) -> io::Result<()> {
    let old = path.symlink_metadata().ok();
    old.as_ref().map(require_regular).transpose()?;
    make_parents(path)?;
    let pending = PendingFile::replacing(path)?;
    if let Some(old) = old {
        rustix::fs::fchmod(pending.file(), Mode::from_raw_mode(old.mode() & 0o777))?;
    }
    receive(pending.file())?;
    pending.finish()
}

/// Writes into the file itself, so the kernel decides as it would for any program of the task.
pub(super) fn overwrite(path: &Path) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE;
    let file = match open(path, flags) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            make_parents(path)?;
            open(path, flags)?
        }
        opened => opened?,
    };
    file.set_len(0)?;
    receive(&file)
}

pub(super) fn read(path: &Path) -> io::Result<()> {
    io::copy(&mut open(path, OFlags::RDONLY)?, &mut stdout()?).map(drop)
}

/// Writes all of standard input to a new file.
pub(super) fn copy(path: &Path) -> io::Result<()> {
    make_parents(path)?;
    io::copy(&mut io::stdin().lock(), &mut File::create_new(path)?).map(drop)
}

/// Opens a regular file, and waits for nothing else.
fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = match rustix::fs::open(path, flags, Mode::from_raw_mode(0o666)) {
        Err(Errno::NXIO) => return Err(not_regular()),
        opened => File::from(opened?),
    };
    require_regular(&file.metadata()?)?;
    refuse_proc(&file)?;
    Ok(file)
}

/// This process is a copy of Stockade, and `/proc/self` would describe that.
pub(super) fn refuse_proc(file: impl std::os::fd::AsFd) -> io::Result<()> {
    match rustix::fs::fstatfs(file)?.f_type {
        PROC_SUPER_MAGIC => Err(Errno::ACCESS.into()),
        _ => Ok(()),
    }
}

fn require_regular(found: &Metadata) -> io::Result<()> {
    match found {
        _ if found.is_dir() => Err(Errno::ISDIR.into()),
        _ if found.is_file() => Ok(()),
        _ => Err(not_regular()),
    }
}

pub(super) fn not_regular() -> io::Error {
    io::Error::other("it is not a regular file")
}

/// The content comes in chunks, each behind its length, and an empty one ends it.
fn receive(mut file: &File) -> io::Result<()> {
    let mut content = io::stdin().lock();
    loop {
        let mut length = [0; size_of::<u64>()];
        content.read_exact(&mut length)?;
        match u64::from_be_bytes(length) {
            0 => return Ok(()),
            length => io::copy(&mut (&mut content).take(length), &mut file)?,
        };
    }
}
