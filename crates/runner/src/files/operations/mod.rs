//! The built-in behind the file operations of an open sandbox. It runs in that sandbox, so it has
//! the task's rights and sees the task's links and masks.
//!
//! Its exit code is an `errno`. If it knows more than that says, it writes it to standard error.

mod content;
mod entries;
mod transfer;
mod watch;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use stockade_policy::TimeSpan;

use super::{baseline, builtin};
use crate::isolation::{Call, Command, Folders};

/// Its name among the built-ins.
pub(crate) const NAME: &str = "file";

/// The exit code for input that ended before its end.
pub(crate) const CUT_OFF: Errno = Errno::NODATA;

/// What the built-in is to do with its path.
#[derive(Deserialize, Serialize)]
pub(crate) enum Verb {
    Write,
    WriteInPlace,
    Read,
    /// Write the copy of a file that is being read, in the sandbox where it will be scanned.
    Copy,
    List,
    Stat {
        follow: bool,
    },
    Remove,
    Move(PathBuf),
    MakeFolder,
    Watch {
        recursive: bool,
        timeout: Option<TimeSpan>,
    },
    /// Print a folder or a file as a transfer, in which it has the path `name`.
    Pack {
        name: PathBuf,
        exclude: Vec<String>,
    },
    /// Put a transfer in a folder. If it joins the baseline, no link may lead there.
    Unpack {
        is_baseline: bool,
    },
    /// The same for a download, in the sandbox where it will be scanned.
    UnpackCopy,
    /// The same for the baseline of `diff`. The path is relative to the workspace.
    AddToBaseline,
}

impl Verb {
    /// What follows "cannot" in a message.
    pub(crate) fn wording(&self) -> &'static str {
        match self {
            Self::Write | Self::WriteInPlace => "write",
            Self::Read => "read",
            Self::Copy | Self::UnpackCopy => "copy",
            Self::List => "list",
            Self::Stat { .. } => "stat",
            Self::Remove => "remove",
            Self::Move(_) => "move",
            Self::MakeFolder => "make the folder",
            Self::Watch { .. } => "watch",
            Self::Pack { .. } => "download",
            Self::Unpack { .. } | Self::AddToBaseline => "upload to",
        }
    }

    /// Whether it runs in the task's own sandbox.
    pub(crate) fn runs_beside_the_task(&self) -> bool {
        !matches!(self, Self::Copy | Self::UnpackCopy | Self::AddToBaseline)
    }
}

/// The command that has the built-in do `verb`.
pub(crate) fn command(verb: &Verb, path: &Path) -> io::Result<Command> {
    Ok(builtin(NAME, vec![serde_json::to_string(&(verb, path))?]))
}

/// The built-in.
pub(crate) fn main(call: Call) -> i32 {
    let Err(error) = run(call) else { return 0 };
    let errno = errno(&error);
    if error.raw_os_error().is_none() && errno != Errno::NOSPC {
        drop(io::stderr().write_all(error.to_string().as_bytes()));
    }
    errno.raw_os_error()
}

fn run(Call { args, descriptors }: Call) -> io::Result<()> {
    let (verb, path): (Verb, PathBuf) = serde_json::from_str(&args.concat())?;
    match verb {
        Verb::Write => content::replace(&path),
        Verb::WriteInPlace => content::overwrite(&path),
        Verb::Read => content::read(&path),
        Verb::Copy => content::copy(&path),
        Verb::List => entries::list(&path),
        Verb::Stat { follow } => entries::stat(&path, follow),
        Verb::Remove => entries::remove(&path),
        Verb::Move(to) => entries::move_to(&path, &to),
        Verb::MakeFolder => fs::create_dir_all(path),
        Verb::Watch { recursive, timeout } => watch::watch(&path, recursive, timeout),
        Verb::Pack { name, exclude } => transfer::pack(&path, &name, &exclude),
        Verb::Unpack { is_baseline: true } if path.ancestors().any(Path::is_symlink) => Err(
            io::Error::other("a link leads there, so `diff` would look for the files elsewhere"),
        ),
        Verb::Unpack { .. } | Verb::UnpackCopy => transfer::unpack(&path),
        Verb::AddToBaseline => {
            let added = Folders::from_descriptors(descriptors).and_then(|folders| folders.added);
            rustix::process::fchdir(added.ok_or(Errno::BADF)?)?;
            baseline::add(&path, transfer::unpack)
        }
    }
}

fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Makes the folders above `path`. A file in their place is `ENOTDIR`, as it is for `open`.
fn make_parents(path: &Path) -> io::Result<()> {
    match path.parent().map_or(Ok(()), fs::create_dir_all) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Errno::NOTDIR.into()),
        made => made,
    }
}

/// An error that names a path has lost its number, and kept its kind.
fn errno(error: &io::Error) -> Errno {
    let of_kind = |errno: &Errno| io::Error::from(*errno).kind() == error.kind();
    let known = [
        Errno::NOENT,
        Errno::ACCESS,
        Errno::ROFS,
        Errno::NOSPC,
        Errno::NOTDIR,
        Errno::ISDIR,
        Errno::TOOBIG,
        Errno::NAMETOOLONG,
    ];
    let otherwise = match error.kind() {
        ErrorKind::UnexpectedEof => CUT_OFF,
        _ => Errno::INVAL,
    };
    Errno::from_io_error(error)
        .or(known.into_iter().find(of_kind))
        .unwrap_or(otherwise)
}
