//! The built-in that goes through a task's files. It follows no link, and opens only plain files.
//!
//! It runs beside the task, as the same user and under limits of its own, so that the task can
//! neither see it nor starve it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Bound;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, chmodat};
use stockade_protocol::frame;
use stockade_protocol::suspect::KeptEntry;
use stockade_protocol::transfer::{CHUNK_BYTES, Entry, Folder, RelativePath};
use stockade_scan::printable;

use super::messages::{BLOCK_BYTES, Choice, Orders, Report};
use crate::isolation::Call;

/// Its name among the built-ins.
pub(crate) const NAME: &str = "keep";

/// Larger files come last, so that they cannot crowd the small ones out.
const SMALL_BYTES: u64 = 1 << 20;
const LARGEST_BYTES: u64 = 256 << 20;
const DEEPEST: usize = 256;

/// The built-in.
pub(crate) fn main(call: Call) -> i32 {
    i32::from(read(call).is_err())
}

fn read(
    Call {
        args,
        mut descriptors,
    }: Call,
) -> io::Result<()> {
    let (orders, root) = args
        .first()
        .zip(descriptors.pop())
        .ok_or(ErrorKind::InvalidInput)?;
    let root = Folder::from(root).child(OsStr::new("."))?;
    let mut walk = Walk {
        orders: serde_json::from_str(orders)?,
        reports: io::stdout().as_fd().try_clone_to_owned()?.into(),
        takes_large: false,
        unlisted: 0,
    };
    let top = Path::new("/");
    let choice = walk.orders.regions.get(top).copied();
    for takes_large in [false, true] {
        walk.takes_large = takes_large;
        walk.folder(&root, root.names()?, top, choice.unwrap_or(Choice::Nothing))?;
    }
    walk.send(Report::Done(walk.unlisted))
}

struct Walk {
    orders: Orders,
    reports: File,
    /// Whether this is the second pass, which takes only the large files.
    takes_large: bool,
    unlisted: u64,
}

impl Walk {
    /// Fails only if the runner cannot be told.
    fn folder(
        &mut self,
        folder: &Folder,
        names: Vec<OsString>,
        at: &Path,
        above: Choice,
    ) -> io::Result<()> {
        for name in names {
            let path = at.join(&name);
            let choice = self.orders.regions.get(&path).copied().unwrap_or(above);
            if choice == Choice::Nothing && !self.keeps_beneath(&path) {
                continue;
            }
            match RelativePath::join(None, &name).and_then(|name| folder.entry(name)) {
                Ok(entry) => self.entry(&entry, &path, choice)?,
                Err(_) if self.takes_large => {}
                Err(error) => self
                    .list(unreadable(named(&path), &error), None)
                    .map(drop)?,
            }
        }
        Ok(())
    }

    fn entry(&mut self, entry: &Entry<'_>, path: &Path, choice: Choice) -> io::Result<()> {
        let is_large = entry.kind() == FileType::RegularFile && entry.bytes() > SMALL_BYTES;
        let is_wanted = is_large == self.takes_large && self.is_chosen(entry, choice);
        match entry.kind() {
            FileType::Directory => self.enter(entry, path, choice, is_wanted),
            _ if !is_wanted => Ok(()),
            FileType::RegularFile => self.file(entry, describe(entry, path, "file")),
            FileType::Symlink => {
                let link = KeptEntry {
                    target: entry.link_target().ok().map(printable),
                    ..describe(entry, path, "link")
                };
                self.list(link, None).map(drop)
            }
            _ => self.list(describe(entry, path, "other"), None).map(drop),
        }
    }

    fn enter(
        &mut self,
        entry: &Entry<'_>,
        path: &Path,
        choice: Choice,
        is_wanted: bool,
    ) -> io::Result<()> {
        let _opened = Opened::with(entry, Mode::RUSR | Mode::XUSR);
        let inner = match path.iter().count() > DEEPEST {
            true => Err(io::Error::other(format!("it is {DEEPEST} folders deep"))),
            false => entry.parent.child(entry.path.name()),
        };
        let inner = inner.and_then(|folder| Ok((folder.names()?, folder)));
        let about = describe(entry, path, "folder");
        match inner {
            Ok((names, folder)) => {
                if is_wanted {
                    self.list(about, None)?;
                }
                self.folder(&folder, names, path, choice)
            }
            Err(_) if self.takes_large => Ok(()),
            Err(error) => self.list(unreadable(about, &error), None).map(drop),
        }
    }

    fn file(&mut self, entry: &Entry<'_>, mut about: KeptEntry) -> io::Result<()> {
        let opened = Opened::with(entry, Mode::RUSR);
        let file = entry.open_file();
        drop(opened);
        let mut file = match file {
            Ok(file) => file,
            Err(error) => {
                return self
                    .list(unreadable(about, &error.kind().into()), None)
                    .map(drop);
            }
        };
        let room = self.orders.room.content.checked_sub(2 * BLOCK_BYTES);
        let bytes = room.map(|room| about.bytes.min(LARGEST_BYTES).min(room));
        if bytes != Some(about.bytes) {
            about.note = Some(format!(
                "only its first {} bytes are kept",
                bytes.unwrap_or(0)
            ));
        }
        if !self.list(about, bytes)? {
            return Ok(());
        }
        let (mut left, mut flaw) = (bytes.unwrap_or(0), None);
        while left > 0 {
            let mut chunk = vec![0; left.min(CHUNK_BYTES as u64) as usize];
            flaw = flaw.or_else(|| file.read_exact(&mut chunk).err());
            left -= chunk.len() as u64;
            self.send(Report::More(chunk.into()))?;
        }
        flaw.map_or(Ok(()), |flaw| {
            self.send(Report::Flaw(format!(
                "it could not be read to its end: {}",
                flaw.kind()
            )))
        })
    }

    /// Says whether the listing had room.
    fn list(&mut self, entry: KeptEntry, content: Option<u64>) -> io::Result<bool> {
        if self.orders.room.take(&entry, content).is_none() {
            self.unlisted += 1;
            return Ok(false);
        }
        self.send(Report::Entry(entry, content)).map(|()| true)
    }

    fn is_chosen(&self, entry: &Entry<'_>, choice: Choice) -> bool {
        // Unlike the time of modification, no task can set this one.
        let (seconds, nanoseconds) = (entry.stat.st_ctime, entry.stat.st_ctime_nsec);
        let changed_ms = i128::from(seconds) * 1000 + i128::from(nanoseconds) / 1_000_000;
        match choice {
            Choice::All => true,
            Choice::Changes => changed_ms >= i128::from(self.orders.begun_ms),
            Choice::Nothing => false,
        }
    }

    fn keeps_beneath(&self, path: &Path) -> bool {
        let after = (Bound::Excluded(path), Bound::Unbounded);
        (self.orders.regions.range::<Path, _>(after))
            .take_while(|(region, _)| region.starts_with(path))
            .any(|(_, choice)| *choice != Choice::Nothing)
    }

    fn send(&self, report: Report) -> io::Result<()> {
        (&self.reports).write_all(&frame::encode(report).map_err(io::Error::other)?)
    }
}

/// An entry with rights that the task took from itself. Dropping this takes them away again.
struct Opened<'a>(&'a Entry<'a>);

impl<'a> Opened<'a> {
    fn with(entry: &'a Entry<'a>, needed: Mode) -> Option<Self> {
        let mode = Mode::from_raw_mode(entry.stat.st_mode);
        (!mode.contains(needed) && set_mode(entry, mode | needed)).then(|| Self(entry))
    }
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        set_mode(self.0, Mode::from_raw_mode(self.0.stat.st_mode));
    }
}

/// A task that runs could put a link there meanwhile. That reaches only what its user owns here.
fn set_mode(entry: &Entry<'_>, mode: Mode) -> bool {
    chmodat(entry.parent, entry.path.name(), mode, AtFlags::empty()).is_ok()
}

fn named(path: &Path) -> KeptEntry {
    KeptEntry {
        path: printable(path.as_os_str().as_bytes()),
        kind: "other".into(),
        ..KeptEntry::default()
    }
}

fn describe(entry: &Entry<'_>, path: &Path, kind: &str) -> KeptEntry {
    KeptEntry {
        kind: kind.into(),
        mode: entry.stat.st_mode & 0o7777,
        bytes: entry.bytes(),
        modified: entry.stat.st_mtime,
        ..named(path)
    }
}

fn unreadable(entry: KeptEntry, error: &io::Error) -> KeptEntry {
    KeptEntry {
        note: Some(format!(
            "it could not be read: {}",
            printable(error.to_string())
        )),
        ..entry
    }
}
