//! Goes through a tree without following a link.

use std::io;

use super::folder::FileType;
use super::{Entry, Folder, RelativePath};

impl Folder {
    /// Shows `visit` everything beneath this folder, in order. It returns whether to enter a folder.
    pub fn walk(&self, visit: &mut dyn FnMut(&Entry<'_>) -> io::Result<bool>) -> io::Result<()> {
        self.walk_from(None, visit)
    }

    fn walk_from(
        &self,
        at: Option<&RelativePath>,
        visit: &mut dyn FnMut(&Entry<'_>) -> io::Result<bool>,
    ) -> io::Result<()> {
        for name in self.names()? {
            let path = RelativePath::join(at, &name)?;
            let entry = self
                .entry(path.clone())
                .map_err(|error| path.blame(error))?;
            if visit(&entry)? && entry.kind() == FileType::Directory {
                entry.open_folder()?.walk_from(Some(&path), visit)?;
            }
        }
        Ok(())
    }
}

impl Entry<'_> {
    /// Opens it as a folder.
    pub fn open_folder(&self) -> io::Result<Folder> {
        self.parent
            .child(self.path.name())
            .map_err(|error| self.path.blame(error))
    }
}
