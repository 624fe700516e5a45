//! Files that hold secrets: private from the start, and never seen half written.
//!
//! Windows has no modes: a new file has its folder's access list. So there such a file must be in
//! the user's profile, which other users may not read.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::error::{Context, Error, Result};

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
        let folder = path.parent().unwrap_or(&path);
        if cfg!(windows) && !is_in_profile(folder, std::env::home_dir()).context(writing(&path))? {
            let message = format!("{}: other users may be able to read it", writing(&path));
            return Err(Error::invalid(message).hint("choose a place beneath %USERPROFILE%"));
        }
        let file = NamedTempFile::new_in(folder).context(writing(&path))?;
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

/// Links are resolved, since the access list is that of the place where they lead.
fn is_in_profile(folder: &Path, profile: Option<PathBuf>) -> io::Result<bool> {
    let folder = folder.canonicalize()?;
    let profile = profile.and_then(|profile| profile.canonicalize().ok());
    Ok(profile.is_some_and(|profile| profile.parent().is_some() && folder.starts_with(profile)))
}

fn writing(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_in_the_profile_only_if_it_really_lies_there() {
        let users = tempfile::tempdir().unwrap();
        let at = |path| users.path().join(path);
        for folder in ["ann/state", "anna"] {
            std::fs::create_dir_all(at(folder)).unwrap();
        }
        std::os::unix::fs::symlink(at("anna"), at("ann/link")).unwrap();
        let is_anns = |folder| is_in_profile(&at(folder), Some(at("ann"))).unwrap();
        assert!(is_anns("ann") && is_anns("ann/state"));
        assert!(!is_anns("anna") && !is_anns("ann/link") && !is_anns("ann/.."));
        for profile in [None, Some(at("absent")), Some("/".into())] {
            assert!(!is_in_profile(&at("ann"), profile).unwrap());
        }
    }
}
