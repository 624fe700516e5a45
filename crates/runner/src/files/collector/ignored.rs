//! What git would leave out of a change.

use std::io::{self, Read};
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use stockade_protocol::transfer::RelativePath;

use super::layers::Layers;

/// The rest of a longer `.gitignore` is not read.
const RULE_BYTES: u64 = 256 << 10;
/// Nor is a larger index.
const INDEX_BYTES: u64 = 64 << 20;

/// The rules of the folders that a walk is in, outermost first.
pub(super) struct Ignored {
    rules: Vec<Gitignore>,
    /// Git's index, if it is there and of version 2 or 3.
    index: Option<Vec<u8>>,
}

impl Ignored {
    /// Reads the repository of the workspace as it began, if it is one.
    pub(super) fn new(original: &Layers) -> Self {
        let child = |folder: &Layers, name: &str| folder.child(&RelativePath::new(name).ok()?).ok();
        let git = child(original, ".git");
        let info = git.as_ref().and_then(|git| child(git, "info"));
        let excluded = info.and_then(|info| read(&info, "exclude", RULE_BYTES).ok());
        Self {
            rules: vec![rules(Path::new(""), &excluded.unwrap_or_default())],
            index: git
                .and_then(|git| read(&git, "index", INDEX_BYTES).ok())
                .filter(|index| (index.len() as u64) < INDEX_BYTES)
                .filter(|index| matches!(index.get(4..8), Some([0, 0, 0, 2 | 3]))),
        }
    }

    /// Adds the rules of the folder at `path`, until [`Ignored::leave`].
    pub(super) fn enter(&mut self, path: Option<&RelativePath>, folder: Option<&Layers>) {
        let text = folder.and_then(|folder| read(folder, ".gitignore", RULE_BYTES).ok());
        self.rules.push(rules(
            path.map_or(Path::new(""), RelativePath::as_path),
            &text.unwrap_or_default(),
        ));
    }

    pub(super) fn leave(&mut self) {
        self.rules.pop();
    }

    /// Whether the nearest rule that matches says to ignore `path`.
    pub(super) fn matches(&self, path: &RelativePath, is_folder: bool) -> bool {
        let mut verdicts = self
            .rules
            .iter()
            .rev()
            .map(|rules| rules.matched(path.as_path(), is_folder));
        verdicts
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }

    /// Whether git tracks the file, or may track something in the folder. No rule applies then.
    ///
    /// An index of version 2 or 3 holds each path whole, between its length and a zero. Without
    /// one, as in a linked worktree or a repository's subfolder, git may track anything.
    pub(super) fn is_tracked(&self, path: &RelativePath, is_folder: bool) -> bool {
        let path = path.as_bytes();
        let entry = if is_folder {
            [path, b"/"].concat()
        } else {
            [&[path.len() as u8], path, b"\0"].concat()
        };
        let index = self.index.as_ref();
        index.is_none_or(|index| memchr::memmem::find(index, &entry).is_some())
    }
}

fn read(folder: &Layers, name: &str, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    folder
        .entry(&RelativePath::new(name)?)?
        .ok_or(io::ErrorKind::NotFound)?
        .open_file()?
        .take(most)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Like git, this passes over a line that is no pattern.
fn rules(folder: &Path, text: &[u8]) -> Gitignore {
    let mut builder = GitignoreBuilder::new(folder);
    for line in String::from_utf8_lossy(text)
        .trim_start_matches('\u{feff}')
        .lines()
    {
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
