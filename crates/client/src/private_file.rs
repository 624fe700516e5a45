//! Files that hold secrets: private from the start, and never seen half written.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::error::{Context, Result};

/// Replaces a file, with mode 0600.
pub fn write(path: &Path, content: &str) -> Result<()> {
    let draft = Draft::new(path)?;
    draft
        .file()?
        .write_all(content.as_bytes())
        .context(writing(path))?;
    draft.publish()
}

/// A file with mode 0600 that gets its name once it is complete.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    /// Starts a file that will replace `path`.
    pub fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).context(writing(path))?;
        let file = NamedTempFile::new_in(path.parent().unwrap_or(&path)).context(writing(&path))?;
        Ok(Self { file, path })
    }

    /// A handle to write to.
    pub fn file(&self) -> Result<File> {
        self.file.as_file().try_clone().context(writing(&self.path))
    }

    /// Gives the file its name, and puts both on the disk.
    pub fn publish(self) -> Result<()> {
        self.file
            .as_file()
            .sync_all()
            .context(writing(&self.path))?;
        let file = self.file.persist(&self.path);
        let file = file.context(writing(&self.path))?;
        // A folder that may be written to but not listed cannot be opened.
        let folder = self.path.parent().and_then(|it| File::open(it).ok());
        let synced = folder.unwrap_or(file).sync_all();
        synced.context(writing(&self.path))
    }
}

fn writing(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
