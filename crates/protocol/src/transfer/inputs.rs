//! Reads a caller's files for a run elsewhere.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use stockade_policy::ImageRef;

use super::folder::{FileType, Version};
use super::{ByteString, Digest, Entry, FileHeader, Folder, Piece, RelativePath, next_chunk};

/// Files, and the contents of folders, that together make a workspace.
///
/// As in a local run, a later folder wins over an earlier one and a file over any folder. Links
/// inside a folder travel as links; sockets, FIFOs and devices are left out.
#[derive(Debug)]
pub struct Inputs {
    paths: Vec<PathBuf>,
    bytes: u64,
}

impl Inputs {
    /// The files of an image, if it is a layout or an archive. `image` then loses its path, which
    /// means nothing elsewhere, and keeps its tag.
    pub fn of_image(image: &mut ImageRef) -> io::Result<Option<Self>> {
        let (ImageRef::Layout(text) | ImageRef::Archive(text)) = image else {
            return Ok(None);
        };
        let (path, tag) = split_tag(text);
        if !path.is_file() && !path.join("index.json").is_file() {
            let message = format!("{path:?} is neither an image's archive nor an OCI layout");
            return Err(io::Error::other(message));
        }
        *text = tag.map_or("image".into(), |tag| format!("image:{tag}"));
        Self::open(&[path]).map(Some)
    }

    /// Finds and measures the inputs, with the rights of this process.
    pub fn open(paths: &[PathBuf]) -> io::Result<Self> {
        let resolve = |path: &PathBuf| path.canonicalize().map_err(|error| blame(path, &error));
        let mut paths: Vec<_> = paths.iter().map(resolve).collect::<io::Result<_>>()?;
        paths.sort_by_key(|path| !path.is_dir());
        let mut bytes = 0u64;
        visit_all(&paths, &mut |entry| {
            if entry.kind() == FileType::RegularFile {
                bytes = bytes.saturating_add(entry.bytes());
            }
            Ok(true)
        })?;
        Ok(Self { paths, bytes })
    }

    /// Gives every piece to `send`, from [`Piece::Total`] to [`Piece::End`].
    pub fn send(&self, send: impl FnMut(Piece) -> io::Result<()>) -> io::Result<()> {
        self.send_knowing(&HashMap::new(), send)
    }

    /// Like [`Inputs::send`], without the contents that the receiver has. `held` is given the
    /// digests of all contents, and returns those.
    pub fn send_missing(
        &self,
        held: impl FnOnce(Vec<Digest>) -> HashSet<Digest>,
        send: impl FnMut(Piece) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut known = HashMap::new();
        visit_all(&self.paths, &mut |entry| {
            if entry.kind() == FileType::RegularFile && entry.bytes() >= Digest::SMALLEST_FILE {
                let digest = Digest::of(entry.open_file()?, entry.bytes());
                let digest = digest.map_err(|error| entry.path.blame(error))?;
                known.insert(entry.version(), digest);
            }
            Ok(true)
        })?;
        let held = held(known.values().copied().collect());
        known.retain(|_, digest| held.contains(digest));
        self.send_knowing(&known, send)
    }

    fn send_knowing(
        &self,
        held: &HashMap<Version, Digest>,
        mut send: impl FnMut(Piece) -> io::Result<()>,
    ) -> io::Result<()> {
        send(Piece::Total(self.bytes))?;
        visit_all(&self.paths, &mut |entry| {
            match held.get(&entry.version()) {
                Some(&sha256) => send(Piece::Held {
                    header: header(entry),
                    sha256,
                })?,
                None => entry.send(&mut send)?,
            }
            Ok(true)
        })?;
        send(Piece::End)
    }
}

impl Entry<'_> {
    /// Gives its pieces to `send`. A socket, a FIFO or a device has none.
    pub fn send(&self, send: &mut impl FnMut(Piece) -> io::Result<()>) -> io::Result<()> {
        let path = self.path.clone();
        match self.kind() {
            FileType::Directory => send(Piece::Folder(path)),
            FileType::Symlink => send(Piece::Link(path, ByteString(self.link_target()?))),
            FileType::RegularFile => send_file(self, send),
            _ => Ok(()),
        }
    }
}

/// Splits `PATH[:TAG]` after the longest part that exists. A tag may hold colons too.
pub fn split_tag(text: &str) -> (PathBuf, Option<String>) {
    let splits = text.rmatch_indices(':').map(|(at, _)| text.split_at(at));
    let found = std::iter::once((text, ""))
        .chain(splits)
        .find(|(path, _)| Path::new(path).exists());
    let (path, tag) = found.unwrap_or((text, ""));
    (path.into(), tag.strip_prefix(':').map(str::to_owned))
}

fn visit_all(
    paths: &[PathBuf],
    visit: &mut dyn FnMut(&Entry<'_>) -> io::Result<bool>,
) -> io::Result<()> {
    paths
        .iter()
        .try_for_each(|path| visit_one(path, visit).map_err(|error| blame(path, &error)))
}

fn visit_one(path: &Path, visit: &mut dyn FnMut(&Entry<'_>) -> io::Result<bool>) -> io::Result<()> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.is_file() => {
            visit(&Folder::open(parent)?.entry(RelativePath::join(None, name)?)?).map(drop)
        }
        _ if path.is_dir() => Folder::open(path)?.walk(visit),
        _ => Err(io::Error::other("it is neither a file nor a folder")),
    }
}

fn send_file(entry: &Entry<'_>, send: &mut impl FnMut(Piece) -> io::Result<()>) -> io::Result<()> {
    let (mut file, mut left) = (entry.open_file()?, entry.bytes());
    let mut read =
        |left: &mut u64| next_chunk(&mut file, left).map_err(|error| entry.path.blame(error));
    send(Piece::File {
        header: header(entry),
        data: read(&mut left)?,
    })?;
    while left > 0 {
        send(Piece::More(read(&mut left)?))?;
    }
    Ok(())
}

fn header(entry: &Entry<'_>) -> FileHeader {
    FileHeader {
        path: entry.path.clone(),
        bytes: entry.bytes(),
        executable: entry.is_executable(),
        // Build tools compare times.
        modified: entry.modified(),
    }
}

fn blame(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot read the input {path:?}: {error}"),
    )
}
