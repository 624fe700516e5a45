//! Paths as a task sees them.

use std::cmp::Ordering;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::invalid::{Invalid, quote};

const MAX_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 128;

/// An absolute path with no `.`, `..`, doubled slash or trailing slash.
///
/// Names keep their exact bytes, as the kernel compares them. Paths sort as a walk of the tree
/// does: each is followed directly by all that lie beneath it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SandboxPath(String);

impl SandboxPath {
    /// The folders that are private to each task.
    pub const SCRATCH: [&str; 5] = ["/dev/shm", "/home/task", "/output", "/tmp", "/workspace"];

    /// `/`.
    pub fn root() -> Self {
        Self("/".into())
    }

    /// The path as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The path for file operations.
    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }

    /// The folder that holds this path; `None` for `/`.
    pub fn parent(&self) -> Option<Self> {
        self.ancestors().nth(1).map(|parent| Self(parent.into()))
    }

    /// This path, then each folder above it, ending with `/`.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.as_path().ancestors().filter_map(Path::to_str)
    }

    /// Whether this path is `folder` or lies beneath it.
    pub fn is_within(&self, folder: impl AsRef<Path>) -> bool {
        self.as_path().starts_with(folder)
    }
}

impl FromStr for SandboxPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let names: Vec<_> = text
            .split('/')
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        let (problem, hint) = if text.starts_with('~') {
            (
                "starts with `~`, which could be anyone's home",
                "write the folder in full, such as /home/alice; the task's own home is /home/task",
            )
        } else if !text.starts_with('/') {
            (
                "is not absolute",
                "start it with `/`; the task's files are in /workspace",
            )
        } else if text.contains('\0') {
            ("holds a NUL character", "remove it")
        } else if text.contains(|letter| letter != '/' && std::path::is_separator(letter)) {
            // Paths are compared as this system's, which would give other answers than a node's.
            (
                "holds `\\`, at which Windows would split it",
                "put `/` between names; a name that holds `\\` needs Linux or macOS",
            )
        } else if names.contains(&"..") {
            (
                "holds `..`, whose meaning depends on links",
                "write the path that it leads to",
            )
        } else if text.len() > MAX_BYTES
            || names.len() > MAX_DEPTH
            || names.iter().any(|name| name.len() > MAX_NAME_BYTES)
        {
            (
                "is too long",
                "a path has at most 4095 bytes and 128 names, each of at most 255 bytes",
            )
        } else {
            return Ok(Self(format!("/{}", names.join("/"))));
        };
        let message = format!("the path {} {problem}", quote(text));
        Err(Invalid::new(message, hint))
    }
}

impl TryFrom<&Path> for SandboxPath {
    type Error = Invalid;

    fn try_from(path: &Path) -> Result<Self, Invalid> {
        let text = path.to_str().ok_or_else(|| {
            Invalid::new(
                format!("the path {} is not UTF-8", quote(&path.to_string_lossy())),
                "rename it, or name a folder above it",
            )
        })?;
        text.parse()
    }
}

impl Ord for SandboxPath {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_path().cmp(other.as_path())
    }
}

impl PartialOrd for SandboxPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl AsRef<Path> for SandboxPath {
    fn as_ref(&self) -> &Path {
        self.as_path()
    }
}

impl fmt::Display for SandboxPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Refuses a permit for the host's `/proc`, `/sys` or `/dev`.
pub(crate) fn check_exposable(path: &SandboxPath) -> Result<(), Invalid> {
    match kernel_folder(path) {
        None => Ok(()),
        Some(folder) => Err(Invalid::new(
            format!("no policy can expose {}", quote(path.as_str())),
            format!(
                "the host's {folder} is never shown; each task has a /proc and a minimal /dev of its own"
            ),
        )),
    }
}

/// Which of `/proc`, `/sys` and `/dev` holds `path`, if one does.
pub(crate) fn kernel_folder(path: &SandboxPath) -> Option<&'static str> {
    let holds = |folder: &&str| path.is_within(folder) && !path.is_within("/dev/shm");
    ["/proc", "/sys", "/dev"].into_iter().find(holds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> SandboxPath {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_path_are_equal() {
        for text in ["/srv/data/", "//srv//data", "/srv/./data/."] {
            assert_eq!(path(text).as_str(), "/srv/data");
        }
        assert_eq!(path("//"), SandboxPath::root());
    }

    #[test]
    fn ambiguous_paths_are_refused() {
        for text in ["", "~/.ssh", "data", "/a/../b", "/a\0", &"/a".repeat(200)] {
            assert!(text.parse::<SandboxPath>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_folder_is_followed_by_its_contents() {
        assert!(path("/a") < path("/a/b") && path("/a/b") < path("/a-b"));
        assert!(path("/a/b").is_within("/a") && !path("/ab").is_within("/a"));
    }
}
