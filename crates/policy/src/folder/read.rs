//! Reads a policy folder from disk.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::stray::{self, Stray};
use super::{
    FileKind, MAX_DEPTH, MAX_ENTRIES, PolicyFolder, check_size, foreign, is_edition_2,
    needs_edition_2, too_large,
};
use crate::invalid::{Invalid, quote};
use crate::name::{TEAMS, check_team_name, split_team_file, team_folder};

/// How much of an ignored file is read, to see whether it was meant to count.
const SAMPLE_BYTES: usize = 16 << 10;

impl PolicyFolder {
    /// Reads every `*.cedar` file at any depth, the `*.toml` files at the top, and `tests/*.toml`.
    /// In edition 2 it also reads nested tests and the teams' TOML files, and refuses a folder with
    /// a file that looks meant to count and does not.
    ///
    /// Links are followed, so a folder mounted from a Kubernetes ConfigMap reads like any other.
    /// Where one leads out of the folder to a file that is not valid, its bytes are not kept.
    pub fn read(folder: &Path) -> Result<Self, Invalid> {
        Self::read_part(folder, None)
    }

    /// Reads a folder that holds one team's files, and names each as `teams/TEAM/...`.
    pub fn read_team(folder: &Path, team: &str) -> Result<Self, Invalid> {
        check_team_name(team)?;
        Self::read_part(folder, Some(team))
    }

    fn read_part(folder: &Path, team: Option<&str>) -> Result<Self, Invalid> {
        let generation = || fs::read_link(folder.join("..data")).ok();
        let before = generation();
        let mut reader = Reader {
            root: real_path(folder)?,
            is_a_teams: team.is_some(),
            ..Reader::default()
        };
        let prefix = team.map(|team| team_folder(team) + "/");
        reader.folder(folder, &prefix.unwrap_or_default())?;
        let strays = reader.settle_the_rest()?;
        if generation() != before {
            return Err(Invalid::new(
                "the ConfigMap changed while it was being read",
                "try again",
            ));
        }
        Ok(Self {
            strays,
            ..Self::from_files(reader.files)?
        })
    }
}

#[derive(Default)]
struct Reader {
    root: PathBuf,
    /// Whether `root` is one team's folder, and not the top.
    is_a_teams: bool,
    /// The first link by which a team's folder takes in files that may be another's.
    trespass: Option<String>,
    files: BTreeMap<String, Vec<u8>>,
    /// The files that do not count, or only in edition 2.
    rest: Vec<Found>,
    visited: HashSet<PathBuf>,
    bytes: usize,
    entries: usize,
}

/// Anything in the folder but a folder.
struct Found {
    /// Its path inside the folder.
    name: String,
    path: PathBuf,
    metadata: Metadata,
}

impl Reader {
    fn folder(&mut self, folder: &Path, prefix: &str) -> Result<(), Invalid> {
        let failed = |error| unreadable(folder, &error);
        if !self.visited.insert(real_path(folder)?) {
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
                self.entry(folder.join(&name), format!("{prefix}{text}"))?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, path: PathBuf, name: String) -> Result<(), Invalid> {
        // A broken link may have been a folder of forbids, so it is an error whatever its name.
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&path, &error))?;
        if self.trespass.is_none() && self.trespasses(&path, &name)? {
            self.trespass = Some(name.clone());
        }
        if metadata.is_dir() {
            return self.folder(&path, &format!("{name}/"));
        }
        let counts = |name: &str| FileKind::of(name).is_some() && !needs_edition_2(name);
        let found = Found {
            name,
            path,
            metadata,
        };
        if counts(&found.name) {
            return self.keep(found);
        }
        let lower = found.name.to_ascii_lowercase();
        if counts(lower.trim_end_matches(".txt").trim_end()) {
            return Err(Invalid::new(
                format!(
                    "{} looks like a policy file, but would be ignored",
                    quote(&found.name)
                ),
                "end its name with .cedar or .toml, or move it out of the folder",
            ));
        }
        self.rest.push(found);
        Ok(())
    }

    /// Whether it lies in a team's folder and leads out of it, or is such a folder and leads to
    /// another part of the top's. A folder is read once, so the link would take it from its owner.
    fn trespasses(&self, path: &Path, name: &str) -> Result<bool, Invalid> {
        let is_beneath_teams = name
            .split_once('/')
            .is_some_and(|(first, _)| first == TEAMS);
        if self.is_a_teams || !is_beneath_teams || !path.is_symlink() {
            return Ok(false);
        }
        let real = real_path(path)?;
        Ok(match split_team_file(name) {
            Some((team, _)) => !real.starts_with(real_path(&self.root.join(team_folder(team)))?),
            None => real.starts_with(&self.root) || self.root.starts_with(&real),
        })
    }

    fn keep(&mut self, found: Found) -> Result<(), Invalid> {
        let mut bytes = found.read(PolicyFolder::MAX_BYTES - self.bytes + 1)?;
        self.bytes += bytes.len();
        check_size(self.files.len() + 1, self.bytes)?;
        if !self.owns(&found) {
            bytes = foreign::screen(&found.name, bytes);
        }
        // Two names that are not UTF-8 can read alike.
        match self.files.insert(found.name.clone(), bytes) {
            None => Ok(()),
            Some(_) => Err(super::given_twice(&found.name)),
        }
    }

    /// Takes in the files of edition 2, and finds the strays among the other files.
    fn settle_the_rest(&mut self) -> Result<Vec<Stray>, Invalid> {
        let rest = std::mem::take(&mut self.rest);
        let matters = !rest.is_empty() || self.trespass.is_some();
        let edition_2 = self.is_a_teams || matters && is_edition_2(&self.files);
        if let Some(link) = self.trespass.as_ref().filter(|_| edition_2) {
            return Err(Invalid::new(
                format!("the link {} leads out of its team's folder", quote(link)),
                "put a copy in its place",
            ));
        }
        let mut strays = Vec::new();
        for found in rest {
            if edition_2 && needs_edition_2(&found.name) {
                self.keep(found)?;
                continue;
            }
            let sample = || self.owns(&found).then(|| found.read(SAMPLE_BYTES).ok())?;
            strays.extend(stray::judge(&found.name, sample, &self.files));
        }
        match strays.first().filter(|_| edition_2) {
            Some(stray) => Err(stray.problem()),
            None => Ok(strays),
        }
    }

    /// False for a link that leads out of the folder, or to another sort of file such as `.env`.
    fn owns(&self, found: &Found) -> bool {
        real_path(&found.path).is_ok_and(|real| {
            real.starts_with(&self.root) && real.extension() == found.path.extension()
        })
    }
}

impl Found {
    /// Its first `most` bytes.
    fn read(&self, most: usize) -> Result<Vec<u8>, Invalid> {
        let failed = |error| unreadable(&self.path, &error);
        if !self.metadata.is_file() {
            return Err(failed(io::Error::other("not a regular file")));
        }
        let mut bytes = Vec::new();
        File::open(&self.path)
            .and_then(|file| file.take(most as u64).read_to_end(&mut bytes))
            .map_err(failed)?;
        Ok(bytes)
    }
}

fn real_path(path: &Path) -> Result<PathBuf, Invalid> {
    path.canonicalize()
        .map_err(|error| unreadable(path, &error))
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
