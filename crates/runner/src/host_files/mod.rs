//! Keeps the host's package settings and credentials from a task that may read their folders.
//!
//! `table` lists the files, and `clean` makes the copies. The sandbox lays the result over them.
//! `recent` spares a search while nothing that `looks` noted has changed.

mod clean;
mod credential;
mod git;
mod looks;
mod maven;
mod recent;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirEntry, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use stockade_policy::{Action, Grant, Region, SandboxPath, Source};

use self::clean::Format;
use self::looks::Looks;
use self::table::{Base, TABLE, Treatment};
use crate::isolation::Cover;

/// git's settings for the whole system. Every task with no image has this file.
const GIT_SETTINGS: &str = "/etc/gitconfig";

/// A larger file is hidden, and not cleaned.
const MAX_BYTES: u64 = 1 << 20;

/// Granted folders beneath these are parts of the system, and no prefixes.
const SYSTEM_PARTS: [&str; 10] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/sbin",
    "/var/cache",
    "/var/lib",
    "/usr/lib",
];

/// What to lay over the host's files. `search_path` is the task's `PATH`.
pub(crate) fn covers(grant: &Grant, search_path: &str) -> Vec<Cover> {
    recent::or_search(&grant.regions, search_path, |looks| {
        search(grant, search_path, looks)
    })
}

fn search(grant: &Grant, search_path: &str, looks: &Looks) -> Vec<Cover> {
    let mut found = Found {
        grant,
        looks,
        behind_forbidden_links: behind_forbidden_links(grant, looks),
        covers: BTreeMap::new(),
        git_settings: git::OWN_SETTINGS.to_owned(),
    };
    let (prefixes, homes) = (found.prefixes(search_path), found.homes());
    for &(base, treatment, names) in TABLE {
        let (folders, marker) = match base {
            Base::Folder(pattern) => (&found.expand(Path::new("/"), pattern), ""),
            Base::Prefix(marker) => (&prefixes, marker),
            Base::Home => (&homes, ""),
        };
        for folder in folders {
            for name in names.split_whitespace() {
                for file in found.expand(folder, name) {
                    if looks.facts(&file).is_some_and(|facts| facts.is_file())
                        && (marker.is_empty() || looks.facts(&folder.join(marker)).is_some())
                    {
                        found.treat(&file, treatment);
                    }
                }
            }
        }
    }
    let is_changeable = found
        .region(Path::new(GIT_SETTINGS))
        .is_some_and(|region| region.allowed.write);
    let mut covers = found.covers;
    if !is_changeable && !has_an_image(grant) {
        covers.insert(GIT_SETTINGS.into(), Some(found.git_settings));
    }
    let cover = |(path, contents)| Cover { path, contents };
    covers.into_iter().map(cover).collect()
}

/// The variables with which git accepts a granted repository, and has an author.
pub(crate) fn git_variables(grant: &Grant) -> impl Iterator<Item = (String, String)> {
    let settings = match has_an_image(grant) {
        // An image's own settings stay as they are.
        true => ("GIT_CONFIG_PARAMETERS", "'safe.directory=*'"),
        // A git that is not the system's own would look elsewhere.
        false => ("GIT_CONFIG_SYSTEM", GIT_SETTINGS),
    };
    // Any other way of naming an author wins over this one.
    [settings, ("EMAIL", "task@stockade.invalid")]
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
}

fn has_an_image(grant: &Grant) -> bool {
    let root = grant.regions.first();
    root.is_some_and(|root| root.source != Source::Host)
}

/// Where the links that the task may not read lead. The sandbox takes those places away too, and
/// the policy knows nothing of that.
fn behind_forbidden_links(grant: &Grant, looks: &Looks) -> Vec<PathBuf> {
    let regions = grant.regions.iter();
    regions
        .filter(|region| region.source == Source::Host && region.forbidden.read)
        .filter_map(|region| {
            let path = region.path.as_path();
            looks.real_path(path).filter(|real| real.as_path() != path)
        })
        .collect()
}

struct Found<'a> {
    grant: &'a Grant,
    /// Every look at the host goes through this.
    looks: &'a Looks,
    behind_forbidden_links: Vec<PathBuf>,
    covers: BTreeMap<PathBuf, Option<String>>,
    /// Stockade's own, then those of each git that the task can see.
    git_settings: String,
}

impl Found<'_> {
    fn treat(&mut self, file: &Path, treatment: Treatment) {
        let Some(region) = self
            .region(file)
            .filter(|_| !self.is_given_whole(file, treatment))
        else {
            return;
        };
        let is_named = region.path.as_path() == file;
        let copy = match treatment {
            Treatment::Hidden => None,
            Treatment::Cleaned(format) => {
                match self.looks.unless_failed(read_public(file)).flatten() {
                    // Leaving it in its folder saves rebuilding that.
                    Some(text) if !is_named && format.is_harmless(&text) => return,
                    text => text.map(|text| format.clean(&text)),
                }
            }
        };
        let real = self.looks.real_path(file).unwrap_or(file.to_owned());
        let copy = copy.filter(|_| self.region(&real).is_some() || !self.is_forbidden(&real));
        let holds_it = |place: &PathBuf| file.starts_with(place) || real.starts_with(place);
        let copy = copy.filter(|_| !self.behind_forbidden_links.iter().any(holds_it));
        if treatment == Treatment::Cleaned(Format::Git) {
            self.git_settings += copy.as_deref().unwrap_or_default();
        }
        if real != file && self.region(&real).is_some() && !self.is_given_whole(&real, treatment) {
            self.covers.insert(real.clone(), copy.clone());
        }
        // A link's target may be any file, so only root's own links in /etc lead to a copy.
        if real == file || file.starts_with("/etc") {
            self.covers.insert(file.to_owned(), copy);
        }
    }

    /// Whether a permit names the file itself. The built-in policy names the cleaned files in
    /// `/etc`, so for those it has to permit writing.
    fn is_given_whole(&self, file: &Path, treatment: Treatment) -> bool {
        let named = self
            .region(file)
            .filter(|region| region.path.as_path() == file);
        named.is_some_and(|region| {
            let action = match treatment {
                Treatment::Cleaned(_) if file.starts_with("/etc") => Action::Write,
                _ => Action::Read,
            };
            self.grant.decider.permits_by_name(action, &region.path)
        })
    }

    fn is_forbidden(&self, path: &Path) -> bool {
        SandboxPath::try_from(path).map_or(true, |path| {
            let decision = self.grant.decider.access(Action::Read, &path);
            decision.is_err_and(|denial| denial.is_forbid())
        })
    }

    /// The region that holds a path, if the task may read the host's files there.
    fn region(&self, path: &Path) -> Option<&Region> {
        let region = self.grant.region(&path.try_into().ok()?);
        region.filter(|region| shows_the_host(region))
    }

    /// The paths of the regions at or beneath `path` in which the task may read the host's files.
    fn grants_within<'p>(&'p self, path: &'p Path) -> impl Iterator<Item = &'p Path> {
        let regions = &self.grant.regions;
        let first = regions.partition_point(|region| region.path.as_path() < path);
        let from_here = regions.get(first..).unwrap_or_default().iter();
        from_here
            .take_while(move |region| region.path.is_within(path))
            .filter(|region| shows_the_host(region))
            .map(|region| region.path.as_path())
    }

    /// Whether the task may read the host's `path`, or something beneath it.
    fn leads_to_a_grant(&self, path: &Path) -> bool {
        self.region(path).is_some() || self.grants_within(path).next().is_some()
    }

    /// The paths beneath `folder` that match a pattern and lead to a grant. They may not exist.
    /// A `*` matches no link, since what that leads to is judged where it is.
    fn expand(&self, folder: &Path, pattern: &str) -> Vec<PathBuf> {
        let Some(before) = pattern.strip_suffix('*') else {
            let path = Some(folder.join(pattern));
            return Vec::from_iter(path.filter(|path| self.leads_to_a_grant(path)));
        };
        let (parent, start) = before.rsplit_once('/').unwrap_or(("", before));
        let parent = folder.join(parent);
        let mut names = BTreeSet::new();
        if self.region(&parent).is_some() {
            let entries = self.looks.entries(&parent).into_iter();
            let is_link = |entry: &DirEntry| entry.file_type().is_ok_and(|it| it.is_symlink());
            names.extend(entries.filter(|e| !is_link(e)).map(|e| e.file_name()));
        } else {
            let depth = parent.iter().count();
            let granted = self.grants_within(&parent);
            names.extend(granted.filter_map(|path| Some(path.iter().nth(depth)?.to_owned())));
        }
        names.retain(|name| name.as_encoded_bytes().starts_with(start.as_bytes()));
        names.iter().map(|name| parent.join(name)).collect()
    }

    /// Where programs may be installed. A folder that the task may change is a project instead,
    /// whose settings are its own.
    fn prefixes(&self, search_path: &str) -> Vec<PathBuf> {
        let on_path = search_path.split(':').map(Path::new);
        let granted = self.grant.regions.iter().filter(|r| shows_the_host(r));
        let in_system = |path: &Path| SYSTEM_PARTS.iter().any(|part| path.starts_with(part));
        let granted = granted.map(|region| region.path.as_path());
        let candidates: BTreeSet<PathBuf> = ["/usr", "/usr/local"]
            .map(Path::new)
            .into_iter()
            .chain(on_path.filter_map(Path::parent))
            .chain(granted.filter(|path| !in_system(path)))
            .map(Path::to_owned)
            .chain(self.expand(Path::new("/opt"), "*"))
            .collect();
        let is_prefix = |path: &PathBuf| {
            path.is_absolute()
                && path.parent().is_some()
                && self.region(path).is_none_or(|region| !region.allowed.write)
        };
        candidates.into_iter().filter(is_prefix).collect()
    }

    fn homes(&self) -> Vec<PathBuf> {
        let root = Path::new("/");
        let own = std::env::home_dir().filter(|home| self.leads_to_a_grant(home));
        let usual = ["root", "home/*", "var/home/*"].map(|pattern| self.expand(root, pattern));
        let homes: BTreeSet<_> = usual.into_iter().flatten().chain(own).collect();
        homes.into_iter().collect()
    }
}

fn shows_the_host(region: &Region) -> bool {
    region.source == Source::Host && region.allowed.read
}

/// The text of a file that every user may read. Stockade may be root, and the task is not.
fn read_public(path: &Path) -> io::Result<Option<String>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let facts = file.metadata()?;
    if !facts.is_file() || facts.mode() & 0o004 == 0 || facts.len() > MAX_BYTES {
        return Ok(None);
    }
    let mut bytes = vec![0; facts.len() as usize];
    (&file).read_exact(&mut bytes)?;
    Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}
