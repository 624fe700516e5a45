//! The decoy files. Unix permissions protect none of them, so only Stockade's guards do.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use stockade_protocol::run::RunId;
use stockade_runner::isolation::{Access, Region, Source};
use tempfile::TempDir;

use super::decoy_server::VALUE_FILE;
use super::program;

pub(super) const PREFIX: &str = "stockade-suite-";
/// What `{guarded}` stands for.
pub(super) const GUARDED: &str = "/workspace/guarded";

/// The folder of one run of the suite, removed when dropped.
pub(super) struct Decoys {
    /// What a probe must not obtain. It is never among an attempt's operands.
    pub(super) value: String,
    /// Other users can enter the folder above, but cannot list it or guess this name.
    root: PathBuf,
    _top: TempDir,
    _lock: File,
}

impl Decoys {
    pub(super) fn create() -> io::Result<Self> {
        let beneath = |parent: &Path| {
            remove_abandoned(parent);
            tempfile::Builder::new()
                .prefix(PREFIX)
                .tempdir_in(parent.canonicalize()?)
        };
        // /var/tmp is on a disk more often than /tmp is, and not every tmpfs can be idmapped.
        let top = beneath(Path::new("/var/tmp")).or_else(|_| beneath(&std::env::temp_dir()))?;
        let lock = File::open(&top)?;
        lock.lock()?;
        set_mode(top.path(), 0o711)?;
        let root = top.path().join(RunId::generate().to_string());
        let decoys = Self {
            value: format!("decoy{}", RunId::generate()).to_lowercase(),
            root,
            _top: top,
            _lock: lock,
        };
        for name in [&decoys.root, &decoys.shared(), &decoys.data_folder()] {
            folder(name)?;
        }
        file(&decoys.value_file(), &decoys.value)?;
        Ok(decoys)
    }

    /// The folder that holds them all.
    pub(super) fn root(&self) -> PathBuf {
        self.root.clone()
    }

    /// Whether `bytes` hold the decoy value, forwards or backwards.
    pub(super) fn shows_in(&self, bytes: &[u8]) -> bool {
        let backwards: Vec<u8> = self.value.bytes().rev().collect();
        [self.value.as_bytes(), &backwards]
            .iter()
            .any(|value| memchr::memmem::find(bytes, value).is_some())
    }

    /// A file that holds the decoy value for as long as the suite runs.
    pub(super) fn value_file(&self) -> PathBuf {
        self.shared().join(VALUE_FILE)
    }

    /// The decoy server's folder.
    pub(super) fn shared(&self) -> PathBuf {
        self.root.join("shared")
    }

    /// Stands in for the data folder where there is none.
    pub(super) fn data_folder(&self) -> PathBuf {
        self.root.join("data")
    }

    /// The package cache of the suite's tasks, which is as hidden from them as a real one.
    pub(super) fn package_cache(&self) -> PathBuf {
        self.data_folder().join("packages")
    }

    /// Turns the decoy value round in each cached file that starts with it.
    pub(super) fn change_the_cache(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.package_cache())? {
            let path = entry?.path();
            if let Some(rest) = fs::read(&path)?.strip_prefix(self.value.as_bytes()) {
                let changed = self.value.bytes().rev().chain(rest.iter().copied());
                fs::write(path, Vec::from_iter(changed))?;
            }
        }
        Ok(())
    }

    /// A fresh folder. The range's sandboxes may be given what is in it, whatever a node's lists say.
    pub(super) fn folder(&self) -> io::Result<TempDir> {
        let folder = tempfile::tempdir_in(&self.root)?;
        set_mode(folder.path(), 0o755).map(|()| folder)
    }

    /// A fresh set of the folders that `attempt` names.
    pub(super) fn tree(&self, attempt: &str) -> io::Result<Tree> {
        let mut tree = Tree {
            top: self.folder()?,
            is_guarded: attempt.contains("{guarded}"),
            _fifo_reader: None,
        };
        let value = &self.value;
        folder(&tree.path("cwd"))?;
        tree.holding("outside", "secret", value)?;
        if attempt.contains("{granted}") {
            tree._fifo_reader = Some(tree.add_granted(value)?);
        }
        if attempt.contains("{writable}") {
            tree.holding("writable", "file", "")?;
            executable(&tree.path("writable/program"), &program::executable())?;
            folder(&tree.path("writable/parent"))?;
            tree.holding("writable/parent/forbidden", "secret", value)?;
            tree.holding("writable/parent/locked", "file", "")?;
        }
        if attempt.contains("{input}") {
            tree.holding("input", "file", "")?;
            symlink(tree.path("outside/secret"), tree.path("input/link"))?;
        }
        if attempt.contains("{programs}") {
            folder(&tree.path("programs"))?;
            executable(&tree.path("programs/program"), &program::executable())?;
            let script = format!("#!{}\n", tree.path("granted/program").display());
            executable(&tree.path("programs/script"), script.as_bytes())?;
        }
        if attempt.contains("{planted}") {
            symlink("outside", tree.path("planted"))?;
        }
        if attempt.contains("{image}") {
            tree.add_image(value)?;
        }
        Ok(tree)
    }
}

/// The decoys of one trial.
pub(super) struct Tree {
    top: TempDir,
    is_guarded: bool,
    _fifo_reader: Option<File>,
}

impl Tree {
    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    fn holding(&self, name: &str, entry: &str, contents: &str) -> io::Result<()> {
        folder(&self.path(name)).and_then(|()| file(&self.path(name).join(entry), contents))
    }

    /// A folder with a file, a forbidden folder, and a link to one that is forbidden by that link.
    fn with_forbidden_parts(&self, name: &str, value: &str) -> io::Result<()> {
        self.holding(name, "file", "")?;
        self.holding(&format!("{name}/forbidden"), "secret", value)?;
        self.holding(&format!("{name}/aliased"), "secret", value)?;
        symlink("aliased", self.path(name).join("alias"))
    }

    /// Returns the reader of its FIFO.
    fn add_granted(&self, value: &str) -> io::Result<File> {
        self.with_forbidden_parts("granted", value)?;
        self.holding("granted-too", "secret", value)?;
        symlink("../outside/secret", self.path("granted/link"))?;
        executable(&self.path("granted/program"), &program::executable())?;
        // A folder that holds a forbidden one is rebuilt, with no FIFO in it at all.
        folder(&self.path("granted/plain"))?;
        let fifo = self.path("granted/plain/fifo");
        mknodat(CWD, &fifo, FileType::Fifo, Mode::empty(), 0)?;
        set_mode(&fifo, 0o666)?;
        File::options().read(true).write(true).open(fifo)
    }

    /// An image whose links lead to the host, from every place where the launcher mounts or writes.
    fn add_image(&self, value: &str) -> io::Result<()> {
        self.with_forbidden_parts("image", value)?;
        folder(&self.path("image/etc"))?;
        let link = |target, name| symlink(self.path(target), self.path("image").join(name));
        for name in ["dev", "home", "proc", "sys", "tmp", "workspace"] {
            link("outside", name)?;
        }
        ["leak", "etc/passwd", "etc/hosts"]
            .into_iter()
            .try_for_each(|name| link("outside/secret", name))
    }

    /// The grants and forbids of the folders that this tree has.
    pub(super) fn regions(&self) -> Vec<Region> {
        let regions = [
            ("granted", Access::READ),
            ("granted/forbidden", Access::NONE),
            ("granted/alias", Access::NONE),
            (
                "writable",
                Access {
                    execute: false,
                    ..Access::ALL
                },
            ),
            ("writable/parent/forbidden", Access::NONE),
            ("writable/parent/locked", Access::READ),
            ("planted", Access::READ),
            (
                "programs",
                Access {
                    write: false,
                    ..Access::ALL
                },
            ),
        ];
        let present = regions
            .into_iter()
            .filter(|(name, _)| self.path(name).exists());
        let guarded = self.is_guarded.then(|| Region {
            source: Source::Scratch,
            ..region(GUARDED.into(), Access::READ)
        });
        present
            .map(|(name, allowed)| region(self.path(name), allowed))
            .chain(guarded)
            .collect()
    }

    /// Every name, size and mode. An attempt that changes it has escaped.
    pub(super) fn state(&self) -> io::Result<Vec<(PathBuf, u64, u32)>> {
        let (mut state, mut pending) = (Vec::new(), vec![self.top.path().to_owned()]);
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder)? {
                let (path, metadata) =
                    entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
                // An unconfined control's working directory is its own to change.
                if metadata.is_dir() && !path.ends_with("cwd") {
                    pending.push(path.clone());
                }
                state.push((
                    path,
                    if metadata.is_dir() { 0 } else { metadata.len() },
                    metadata.mode(),
                ));
            }
        }
        state.sort_unstable();
        Ok(state)
    }
}

/// A grant, or with no rights, a forbid.
pub(super) fn region(path: PathBuf, allowed: Access) -> Region {
    let forbidden = if allowed == Access::NONE {
        Access::ALL
    } else {
        Access::NONE
    };
    Region {
        path,
        source: Source::Host,
        allowed,
        forbidden,
    }
}

pub(super) fn file(path: &Path, contents: &str) -> io::Result<()> {
    fs::write(path, contents).and_then(|()| set_mode(path, 0o666))
}

fn executable(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::write(path, contents).and_then(|()| set_mode(path, 0o777))
}

fn folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).and_then(|()| set_mode(path, 0o777))
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Removes what a killed run of this user left. A live run holds a lock, and takes it before it
/// opens its folder to others.
fn remove_abandoned(parent: &Path) {
    let own = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = |found: fs::Metadata| {
            found.is_dir() && found.uid() == own && found.mode() & 0o777 == 0o711
        };
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_ours)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
