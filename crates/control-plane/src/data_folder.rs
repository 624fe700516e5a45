//! Files that hold secrets: private from the start, and never seen half written.

use std::{
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::error::{Context, Result};

/// Makes a folder that only its owner can enter, unless it exists.
pub(crate) fn create(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.context(format_args!("cannot create {}", folder.display()))
}

/// Replaces a file, with mode 0600.
pub(crate) fn write(path: &Path, content: &str) -> Result<()> {
    let draft = Draft::new(path)?;
    draft
        .file()?
        .write_all(content.as_bytes())
        .context(writing(path))?;
    draft.publish()
}

/// A file with mode 0600 that gets its name once it is complete.
pub(crate) struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).context(writing(path))?;
        let file = NamedTempFile::new_in(path.parent().unwrap_or(&path)).context(writing(&path))?;
        Ok(Self { file, path })
    }

    pub(crate) fn file(&self) -> Result<File> {
        self.file.as_file().try_clone().context(writing(&self.path))
    }

    pub(crate) fn publish(self) -> Result<()> {
        self.file
            .as_file()
            .sync_all()
            .context(writing(&self.path))?;
        self.file
            .persist(&self.path)
            .map(drop)
            .context(writing(&self.path))
    }
}

fn writing(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
