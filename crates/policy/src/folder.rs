//! The files of a policy folder, byte for byte.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::invalid::{Invalid, is_invisible, quote};
use crate::mistake::Report;
use crate::source::Place;

const MAX_FILES: usize = 4096;
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 1024;
/// Directory entries looked at, so that naming a home folder by mistake ends quickly.
const MAX_ENTRIES: usize = 100_000;

/// The exact bytes of a policy folder's files, by their path inside it.
///
/// It travels as a map from each path to its bytes in base64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyFolder {
    files: BTreeMap<String, Vec<u8>>,
}

/// What a file of a policy folder holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Policies,
    Settings,
    Tests,
}

impl FileKind {
    /// The kind that a path inside the folder has, if it belongs to the policy at all.
    pub(crate) fn of(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        match (name.rsplit_once('/'), name.rsplit_once('.')?.1) {
            (_, "cedar") => Some(Self::Policies),
            (None, "toml") => Some(Self::Settings),
            (Some(("tests", _)), "toml") => Some(Self::Tests),
            _ => None,
        }
    }
}

impl PolicyFolder {
    /// The most bytes that a folder's files may hold together.
    pub const MAX_BYTES: usize = 8 << 20;

    /// Reads every `*.cedar` file at any depth, the `*.toml` files at the top, and `tests/*.toml`.
    ///
    /// Links are followed, so a folder mounted from a Kubernetes ConfigMap reads like any other.
    pub fn read(folder: &Path) -> Result<Self, Invalid> {
        let generation = || fs::read_link(folder.join("..data")).ok();
        let before = generation();
        let mut reader = Reader::default();
        reader.folder(folder, "")?;
        if generation() != before {
            return Err(Invalid::new(
                "the ConfigMap changed while it was being read",
                "try again",
            ));
        }
        Self::from_files(reader.files)
    }

    /// A folder with these files, each given by its relative path.
    pub fn from_files<N: Into<String>, B: Into<Vec<u8>>>(
        files: impl IntoIterator<Item = (N, B)>,
    ) -> Result<Self, Invalid> {
        let mut checked = BTreeMap::new();
        let mut total = 0;
        for (name, bytes) in files {
            let (name, bytes) = (name.into(), bytes.into());
            check_name(&name)?;
            total += bytes.len();
            check_size(checked.len() + 1, total)?;
            if checked.insert(name.clone(), bytes).is_some() {
                let message = format!("the file {} is given twice", quote(&name));
                return Err(Invalid::new(message, "give each file once"));
            }
        }
        Ok(Self { files: checked })
    }

    /// Every file's bytes, by its relative path. No path leads out of the folder.
    pub fn files(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.files
    }

    /// The text of each file of one kind that can be decoded.
    pub(crate) fn texts(&self, kind: FileKind, report: &Report) -> Vec<Place> {
        let files = self
            .files
            .iter()
            .filter(|(name, _)| FileKind::of(name) == Some(kind));
        files
            .filter_map(|(name, bytes)| Place::of_file(name, bytes, report))
            .collect()
    }

    /// The SHA-256 of all names and contents, in hex.
    pub fn hash(&self) -> String {
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        for (name, bytes) in &self.files {
            for part in [name.as_bytes(), bytes] {
                digest.update(&(part.len() as u64).to_be_bytes());
                digest.update(part);
            }
        }
        hex::encode(digest.finish())
    }
}

fn check_name(name: &str) -> Result<(), Invalid> {
    let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(is_invisible);
    if name.len() > MAX_NAME_BYTES
        || name.split('/').count() > MAX_DEPTH
        || !name.split('/').all(plain)
    {
        return Err(Invalid::new(
            format!("{} cannot be the name of a policy file", quote(name)),
            format!(
                "use a relative path of at most {MAX_DEPTH} parts and {MAX_NAME_BYTES} bytes, \
                 without `..` or control characters"
            ),
        ));
    }
    match FileKind::of(name) {
        Some(_) => Ok(()),
        None => Err(Invalid::new(
            format!("{} is not part of a policy folder", quote(name)),
            "a folder has *.cedar files at any depth, *.toml files at its top, and tests/*.toml",
        )),
    }
}

fn check_size(files: usize, bytes: usize) -> Result<(), Invalid> {
    if files > MAX_FILES || bytes > PolicyFolder::MAX_BYTES {
        return Err(too_large());
    }
    Ok(())
}

fn too_large() -> Invalid {
    Invalid::new(
        "the policy folder is too large",
        format!(
            "it may hold {MAX_FILES} policy files with {}MiB in all, among {MAX_ENTRIES} entries \
             at most {MAX_DEPTH} folders deep",
            PolicyFolder::MAX_BYTES >> 20
        ),
    )
}

#[derive(Default)]
struct Reader {
    files: Vec<(String, Vec<u8>)>,
    visited: HashSet<PathBuf>,
    bytes: usize,
    entries: usize,
}

impl Reader {
    fn folder(&mut self, folder: &Path, prefix: &str) -> Result<(), Invalid> {
        let failed = |error| unreadable(folder, &error);
        if !self.visited.insert(folder.canonicalize().map_err(failed)?) {
            return Ok(());
        }
        let mut names = Vec::new();
        for entry in fs::read_dir(folder).map_err(failed)? {
            self.entries += 1;
            if self.entries > MAX_ENTRIES || prefix.matches('/').count() >= MAX_DEPTH {
                return Err(too_large());
            }
            names.push(entry.map_err(failed)?.file_name());
        }
        names.sort();
        for name in names {
            let text = name.to_string_lossy();
            if !is_tool_litter(&text) {
                self.entry(&folder.join(&name), format!("{prefix}{text}"))?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path, name: String) -> Result<(), Invalid> {
        // A broken link may have been a folder of forbids, so it is an error whatever its name.
        let metadata = fs::metadata(path).map_err(|error| unreadable(path, &error))?;
        if metadata.is_dir() {
            return self.folder(path, &format!("{name}/"));
        }
        let lower = name.to_ascii_lowercase();
        if FileKind::of(&name).is_none() {
            return match FileKind::of(lower.trim_end_matches(".txt").trim_end()) {
                Some(_) => Err(Invalid::new(
                    format!(
                        "{} looks like a policy file, but would be ignored",
                        quote(&name)
                    ),
                    "end its name with .cedar or .toml, or move it out of the folder",
                )),
                None => Ok(()),
            };
        }
        if !metadata.is_file() {
            return Err(unreadable(path, &io::Error::other("not a regular file")));
        }
        let room = (PolicyFolder::MAX_BYTES - self.bytes) as u64;
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(room + 1).read_to_end(&mut bytes))
            .map_err(|error| unreadable(path, &error))?;
        self.bytes += bytes.len();
        self.files.push((name, bytes));
        check_size(self.files.len(), self.bytes)
    }
}

/// A ConfigMap's own copies, git's store, editors' locks and macOS's resource forks.
fn is_tool_litter(name: &str) -> bool {
    name == ".git" || ["..", ".#", "._"].iter().any(|mark| name.starts_with(mark))
}

fn unreadable(path: &Path, error: &io::Error) -> Invalid {
    Invalid::new(
        format!("cannot read {}: {error}", quote(&path.to_string_lossy())),
        "a policy folder is a readable folder of .cedar and .toml files; \
         `stockade policy init DIR` makes one",
    )
}

impl Serialize for PolicyFolder {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let files = self.files.iter();
        serializer.collect_map(files.map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes))))
    }
}

impl<'de> Deserialize<'de> for PolicyFolder {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut files = Vec::new();
        for (name, text) in BTreeMap::<String, String>::deserialize(deserializer)? {
            let bytes = BASE64_STANDARD.decode(text).map_err(|error| {
                de::Error::custom(format!("the file {} is not base64: {error}", quote(&name)))
            })?;
            files.push((name, bytes));
        }
        Self::from_files(files).map_err(|invalid| de::Error::custom(invalid.with_hint()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(root: &Path, name: &str, text: &str) {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[test]
    fn only_policy_files_are_read() {
        let root = tempfile::tempdir().unwrap();
        let wanted = ["A.CEDAR", "a/b/é c.cedar", "tasks.toml", "tests/t.toml"];
        for name in wanted.iter().chain(&["README.md", "a/x.toml", "._a.cedar"]) {
            write(root.path(), name, "x");
        }
        symlink("..", root.path().join("a/loop")).unwrap();
        let folder = PolicyFolder::read(root.path()).unwrap();
        assert!(folder.files().keys().eq(wanted));
    }

    #[test]
    fn a_config_map_reads_like_a_plain_folder() {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "..2026_01_01.1/main.cedar", "x");
        symlink("..2026_01_01.1", root.path().join("..data")).unwrap();
        symlink("..data/main.cedar", root.path().join("main.cedar")).unwrap();
        let plain = PolicyFolder::from_files([("main.cedar", "x")]);
        assert_eq!(PolicyFolder::read(root.path()), plain);
    }

    #[test]
    fn a_file_is_never_dropped_in_silence() {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "forbids.cedar.txt", "x");
        assert!(PolicyFolder::read(root.path()).is_err());
        let root = tempfile::tempdir().unwrap();
        symlink("gone", root.path().join("forbids")).unwrap();
        assert!(PolicyFolder::read(root.path()).is_err());
    }

    #[test]
    fn a_folder_from_the_network_is_checked() {
        let folder = PolicyFolder::from_files([("a.cedar", [0xff, 0xfe])]).unwrap();
        let json = serde_json::to_string(&folder).unwrap();
        assert_eq!(serde_json::from_str::<PolicyFolder>(&json).unwrap(), folder);
        for name in ["../a.cedar", "/a.cedar", "a.sh"] {
            assert!(serde_json::from_str::<PolicyFolder>(&json.replace("a.cedar", name)).is_err());
        }
        let huge = vec![b' '; PolicyFolder::MAX_BYTES + 1];
        assert_eq!(
            PolicyFolder::from_files([("a.cedar", huge)]),
            Err(too_large())
        );
    }
}
