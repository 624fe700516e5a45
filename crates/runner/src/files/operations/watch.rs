//! Reports the changes in a folder, as the kernel's inotify sees them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use stockade_policy::TimeSpan;
use stockade_protocol::files::{Change, ChangeKind};

use super::stdout;

/// The most folders in one watch.
const MOST_FOLDERS: usize = 8192;
/// The pause after each report, in which a run of writes to one file becomes one change.
const PAUSE: Duration = Duration::from_millis(20);
/// The start of the name that a file has while it is being written or moved for a caller.
const OWN_PREFIX: &[u8] = b".stockade-";

struct Watcher<'a> {
    top: &'a Path,
    recursive: bool,
    inotify: &'a OwnedFd,
    /// The path beneath `top` of each watch.
    watched: HashMap<i32, PathBuf>,
    unreported: Vec<Change>,
}

/// Ends at `timeout`, when `top` is gone, or when the runner closes standard input.
pub(super) fn watch(top: &Path, recursive: bool, timeout: Option<TimeSpan>) -> io::Result<()> {
    let end = timeout.and_then(|time| Instant::now().checked_add(Duration::from_millis(time.0)));
    let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let mut watcher = Watcher {
        top,
        recursive,
        inotify: &inotify,
        watched: HashMap::new(),
        unreported: Vec::new(),
    };
    watcher.add(Path::new(""))?;
    watcher.unreported.clear();
    watcher.note(ChangeKind::Ready, Path::new(""), top.is_dir());
    let (stdin, mut output) = (io::stdin(), BufWriter::new(stdout()?));
    loop {
        for change in watcher.unreported.drain(..) {
            writeln!(output, "{}", serde_json::to_string(&change)?)?;
        }
        output.flush()?;
        let left = end.map(|end| end.saturating_duration_since(Instant::now()));
        if watcher.watched.is_empty() || left == Some(Duration::ZERO) {
            return Ok(());
        }
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        let mut events = [
            PollFd::new(&stdin, PollFlags::IN),
            PollFd::new(&inotify, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut events, left.as_ref()))?;
        let [runner, _] = &events;
        if !runner.revents().is_empty() {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
        watcher.read()?;
    }
}

impl Watcher<'_> {
    /// Watches `path`, and notes what a folder there holds already.
    fn add(&mut self, path: &Path) -> io::Result<()> {
        let mut unvisited = vec![path.to_owned()];
        while let Some(path) = unvisited.pop() {
            let is_top = path.as_os_str().is_empty();
            let whole = if is_top {
                self.top.to_owned()
            } else {
                self.top.join(&path)
            };
            let number = match inotify::add_watch(self.inotify, &whole, flags(is_top)) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) if !is_top => continue,
                Err(Errno::NOSPC) => return Err(too_many("the host allows")),
                added => added?,
            };
            self.watched.insert(number, path.clone());
            if self.watched.len() > MOST_FOLDERS {
                return Err(too_many(MOST_FOLDERS));
            }
            let entries = fs::read_dir(whole).ok().filter(|_| self.recursive);
            for entry in entries.into_iter().flatten().flatten() {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let path = path.join(entry.file_name());
                self.note(ChangeKind::Created, &path, is_folder);
                unvisited.extend(is_folder.then_some(path));
            }
        }
        Ok(())
    }

    /// Takes one buffer of events from the kernel.
    fn read(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 64 << 10];
        let mut reader = inotify::Reader::new(self.inotify, &mut buffer);
        loop {
            match reader.next() {
                Ok(event) => {
                    let name = event.file_name().map(|name| name.to_bytes());
                    self.take(event.wd(), event.events(), name)?;
                }
                Err(Errno::AGAIN) => return Ok(()),
                Err(errno) => return Err(errno.into()),
            }
            if reader.is_buffer_empty() {
                return Ok(());
            }
        }
    }

    fn take(&mut self, number: i32, what: ReadFlags, name: Option<&[u8]>) -> io::Result<()> {
        let is_folder = what.contains(ReadFlags::ISDIR);
        if what.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.note(ChangeKind::Overflow, Path::new(""), false);
            // Folders may have come meanwhile.
            return self.add(Path::new(""));
        }
        let path = match (self.watched.get(&number), name) {
            (Some(folder), Some(name)) if !name.starts_with(OWN_PREFIX) => {
                folder.join(OsStr::from_bytes(name))
            }
            // Of any other folder, the one above tells.
            (Some(top), None) if top.as_os_str().is_empty() => PathBuf::new(),
            _ => return Ok(()),
        };
        if what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.note(ChangeKind::Created, &path, is_folder);
            if is_folder && self.recursive {
                self.add(&path)?;
            }
        } else if what.intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB) {
            self.note(ChangeKind::Changed, &path, is_folder);
        } else {
            self.note(ChangeKind::Removed, &path, is_folder);
            if is_folder || name.is_none() {
                self.forget(&path);
            }
        }
        Ok(())
    }

    fn forget(&mut self, path: &Path) {
        for (number, _) in self.watched.extract_if(|_, known| known.starts_with(path)) {
            // The kernel has ended the watch of a folder that was removed.
            let _ = inotify::remove_watch(self.inotify, number);
        }
    }

    fn note(&mut self, kind: ChangeKind, path: &Path, folder: bool) {
        let path = match path.to_string_lossy() {
            text if text.is_empty() => ".".to_owned(),
            text => text.into_owned(),
        };
        let change = Change { kind, path, folder };
        if self.unreported.last() != Some(&change) {
            self.unreported.push(change);
        }
    }
}

fn flags(is_top: bool) -> WatchFlags {
    let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    let changes = changes | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::EXCL_UNLINK;
    match is_top {
        true => changes | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF,
        false => changes | WatchFlags::DONT_FOLLOW | WatchFlags::ONLYDIR,
    }
}

fn too_many(most: impl std::fmt::Display) -> io::Error {
    let message = format!("it has more folders than {most}");
    io::Error::new(ErrorKind::ArgumentListTooLong, message)
}
