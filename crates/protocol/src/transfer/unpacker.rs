//! Writes a transfer into a folder, and nowhere else.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::names::{Names, System};
use super::{FileHeader, Folder, PendingFile, Piece, RelativePath};

/// Whether a transfer may make symbolic links. They are never followed either way.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Links {
    /// For inputs, which only a sandbox will see.
    Allowed,
    /// For outputs.
    Refused,
}

/// Takes the pieces of one transfer, in order. After an error it can go on with the next file.
#[derive(Debug)]
pub struct Unpacker {
    top: Arc<Folder>,
    links: Links,
    /// The folder of the last file, since the next is usually beside it.
    recent: (PathBuf, Arc<Folder>),
    open: Option<OpenFile>,
    /// `None` on Linux, where every name means itself.
    names: Option<Names>,
}

#[derive(Debug)]
struct OpenFile {
    pending: PendingFile,
    header: FileHeader,
    left: u64,
}

impl Unpacker {
    /// Unpacks into `top`.
    pub fn new(top: Folder, links: Links) -> Self {
        Self::on(System::THIS, top, links)
    }

    pub(super) fn on(system: Option<System>, top: Folder, links: Links) -> Self {
        let top = Arc::new(top);
        Self {
            recent: (PathBuf::new(), top.clone()),
            top,
            links,
            open: None,
            names: system.map(Names::new),
        }
    }

    /// Applies the next piece.
    pub fn accept(&mut self, piece: Piece) -> io::Result<()> {
        match (self.open.take(), piece) {
            (Some(open), Piece::More(data)) => self.append(open, &data),
            (Some(open), _) => Err(open
                .header
                .path
                .blame(io::Error::other("its content ended early"))),
            (None, Piece::More(_)) => Err(io::Error::other("content came without a file")),
            (None, Piece::Held { header, .. }) => Err(header
                .path
                .blame(io::Error::other("its content must be sent"))),
            (None, Piece::Total(_) | Piece::End) => Ok(()),
            (None, Piece::Folder(path)) => self
                .admit(&path)
                .and_then(|()| self.folder(path.as_path()))
                .map(drop)
                .map_err(|error| path.blame(error)),
            (None, Piece::Link(path, target)) => self
                .link(&path, &target.0)
                .map_err(|error| path.blame(error)),
            (None, Piece::File { header, data }) => {
                let path = &header.path;
                let pending = self
                    .parent(path)
                    .and_then(|parent| PendingFile::create(parent, path.name(), header.executable));
                let pending = pending.map_err(|error| path.blame(error))?;
                self.append(
                    OpenFile {
                        pending,
                        left: header.bytes,
                        header,
                    },
                    &data,
                )
            }
        }
    }

    fn append(&mut self, mut open: OpenFile, data: &[u8]) -> io::Result<()> {
        let path = open.header.path.clone();
        let append = || {
            let left = open.left.checked_sub(data.len() as u64);
            open.left = left.ok_or_else(|| io::Error::other("it is longer than was announced"))?;
            open.pending.file().write_all(data)?;
            if open.left > 0 {
                self.open = Some(open);
                return Ok(());
            }
            if let Some((seconds, nanoseconds)) = open.header.modified {
                open.pending.set_modified(seconds, nanoseconds)?;
            }
            open.pending.finish()
        };
        append().map_err(|error| path.blame(error))
    }

    fn link(&mut self, path: &RelativePath, target: &[u8]) -> io::Result<()> {
        if self.links == Links::Refused {
            return Err(io::Error::other("a link is not accepted"));
        }
        self.parent(path)?.make_link(path.name(), target)
    }

    fn parent(&mut self, path: &RelativePath) -> io::Result<Arc<Folder>> {
        self.admit(path)?;
        self.folder(path.as_path().parent().unwrap_or(Path::new("")))
    }

    fn admit(&mut self, path: &RelativePath) -> io::Result<()> {
        (self.names.as_mut()).map_or(Ok(()), |names| names.admit(path))
    }

    /// Opens a folder one name at a time, and makes what is missing.
    fn folder(&mut self, path: &Path) -> io::Result<Arc<Folder>> {
        let (mut folder, rest) = match path.strip_prefix(&self.recent.0) {
            Ok(rest) => (self.recent.1.clone(), rest),
            Err(_) => (self.top.clone(), path),
        };
        for name in rest {
            folder = Arc::new(enter(&folder, name)?);
        }
        self.recent = (path.to_owned(), folder.clone());
        Ok(folder)
    }
}

fn enter(parent: &Folder, name: &OsStr) -> io::Result<Folder> {
    match parent.make_folder(name) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    parent.child(name).map_err(|error| match error.kind() {
        ErrorKind::NotADirectory => {
            io::Error::other(format!("{name:?} is there already, as a file or a link"))
        }
        _ => error,
    })
}
