//! Folders that lie over one another, and are read as one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};

use rustix::fs::FileType;
use stockade_protocol::transfer::{Entry, Folder, RelativePath};

/// The topmost comes first. As in an overlay, a name means what the topmost folder that has it
/// holds, and folders of one name are joined.
pub(super) struct Layers(pub(super) Vec<Folder>);

impl Layers {
    pub(super) fn names(&self) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for layer in &self.0 {
            names.extend(layer.names()?);
        }
        Ok(names)
    }

    /// What they hold under the last name of `path`.
    pub(super) fn entry(&self, path: &RelativePath) -> io::Result<Option<Entry<'_>>> {
        self.entries(path).next().transpose()
    }

    /// The folder under the last name of `path`. It is empty if there is none.
    pub(super) fn child(&self, path: &RelativePath) -> io::Result<Self> {
        let mut layers = Vec::new();
        for entry in self.entries(path) {
            match entry? {
                entry if entry.kind() == FileType::Directory => layers.push(entry.open_folder()?),
                _ => break,
            }
        }
        Ok(Self(layers))
    }

    /// Whether there is a regular file at `path`, which starts at these folders.
    pub(super) fn has_file(&self, path: &RelativePath) -> bool {
        let find = || {
            let mut folder: Option<Self> = None;
            for name in path.as_path().parent()? {
                let name = RelativePath::join(None, name).ok()?;
                folder = Some(folder.as_ref().unwrap_or(self).child(&name).ok()?);
            }
            Some(folder.as_ref().unwrap_or(self).entry(path).ok()??.kind())
        };
        find() == Some(FileType::RegularFile)
    }

    fn entries(&self, path: &RelativePath) -> impl Iterator<Item = io::Result<Entry<'_>>> {
        let found = move |layer| match Folder::entry(layer, path.clone()) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found.map_err(|error| path.blame(error))),
        };
        self.0.iter().filter_map(found)
    }
}
