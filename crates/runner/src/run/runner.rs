//! Starts a runner under the host's own rules.

use std::path::{Path, PathBuf};

use stockade_protocol::run::Enforcement;
use stockade_protocol::transfer::Digests;

use super::{network, open};
use crate::files::release::Forecast;
use crate::files::uploaded::Uploaded;
use crate::files::{Quarantine, collector, operations, parameters};
use crate::images::{ImageFolder, Images, unpacker};
use crate::isolation::{Builtin, Config, Error, Isolation, Range};
use crate::kept::{KeptStore, reader};
use crate::snapshot::archiver;

/// The functions of this program that can run as a confined process.
const BUILTINS: &[(&str, Builtin)] = &[
    (collector::NAME, collector::main),
    (operations::NAME, operations::main),
    (parameters::NAME, parameters::main),
    (archiver::NAME, archiver::main),
    (reader::NAME, reader::main),
    (unpacker::NAME, unpacker::main),
];

/// The host's own rules, which no policy can override.
#[derive(Debug, Clone, Default)]
pub struct RunnerConfig {
    /// Folders that no task sees, such as the data folder.
    pub hidden: Vec<PathBuf>,
    /// If set, a grant may name only host paths beneath these.
    pub grantable: Option<Vec<PathBuf>>,
    /// If set, a task may write only host paths beneath these.
    pub writable: Option<Vec<PathBuf>>,
    /// The user and group that this process will become, if it is root and will not stay so.
    pub caller_ids: Option<(u32, u32)>,
    /// If set, every input must lie beneath this folder, given with no link in its path.
    pub inputs_beneath: Option<PathBuf>,
    /// That same folder, as this process can reach it. Without it, uploads are refused.
    pub uploads: Option<PathBuf>,
    /// Where withheld files go. Without one they are discarded.
    pub quarantine: Option<Quarantine>,
}

/// What a program adds to a [`RunnerConfig`].
#[derive(Debug, Clone, Default)]
pub struct StartOptions {
    /// The folder that holds this host's keys. It must be among [`RunnerConfig::hidden`].
    pub data_folder: Option<PathBuf>,
    /// The most memory that all tasks may hold together.
    pub memory_cap_bytes: Option<u64>,
    /// The store of images. By default, that of this user.
    pub images: Option<ImageFolder>,
    /// More functions of this program that can run as a confined process, by name.
    pub builtins: &'static [(&'static str, Builtin)],
}

/// Runs any number of tasks at once.
#[derive(Debug, Clone)]
pub struct Runner {
    pub(super) isolation: Isolation,
    /// The folder for uploads, as this process and as the launcher reach it.
    pub(super) uploads: Option<(PathBuf, PathBuf)>,
    pub(super) uploaded: Option<Uploaded>,
    pub(super) quarantine: Option<Quarantine>,
    pub(super) kept: Option<KeptStore>,
    pub(super) forecast: Forecast,
    pub(super) images: Images,
    pub(super) open_sandboxes: open::OpenSandboxes,
    data_folder: Option<PathBuf>,
}

impl Runner {
    /// Forks the launcher. Call this before any thread exists and before any key is read.
    /// Afterwards the caller may drop its privileges.
    pub fn start(config: RunnerConfig) -> Result<Self, Error> {
        Self::start_with(config, StartOptions::default())
    }

    /// Like [`Runner::start`], with other options than the default ones.
    pub fn start_with(config: RunnerConfig, options: StartOptions) -> Result<Self, Error> {
        let RunnerConfig {
            mut hidden,
            grantable,
            writable,
            caller_ids,
            inputs_beneath,
            uploads,
            quarantine,
        } = config;
        let images = options.images.or_else(|| ImageFolder::of_user(&mut hidden));
        let uploads = uploads.zip(inputs_beneath.clone());
        let config = Config {
            hidden,
            grantable,
            writable,
            caller_ids,
            inputs_beneath,
            images_beneath: images.as_ref().map(|images| images.real.clone()),
            decoys: None,
            builtins: [BUILTINS, options.builtins].concat(),
        };
        let isolation = Isolation::start(config, options.memory_cap_bytes)?;
        // After the fork, so that tasks keep the caller's limit.
        network::raise_descriptor_limit();
        Ok(Self {
            isolation,
            uploads,
            uploaded: None,
            kept: None,
            forecast: Forecast::default(),
            quarantine,
            images: Images::new(images),
            open_sandboxes: open::OpenSandboxes::default(),
            data_folder: options.data_folder,
        })
    }

    /// Keeps single-use sandboxes prepared for requests like the latest ones.
    #[must_use]
    pub fn preparing_ahead(self) -> Self {
        Self {
            isolation: self.isolation.preparing_ahead(),
            ..self
        }
    }

    /// Keeps uploaded files in `folder` for a while, for their senders' later runs. The folder must
    /// be empty before the first run.
    #[must_use]
    pub fn keeping_uploads(self, folder: PathBuf) -> Self {
        Self {
            uploaded: Some(Uploaded::new(folder)),
            ..self
        }
    }

    /// Lets a job's [`Custody`](crate::Custody) freeze it, and keep its files in `store`.
    #[must_use]
    pub fn keeping_suspect_files(self, store: KeptStore) -> Self {
        Self {
            kept: Some(store),
            ..self
        }
    }

    /// Those of the contents that this caller need not upload.
    pub fn held_files(&self, caller: &str, asked: Digests) -> Digests {
        let held = (self.uploaded.as_ref()).map(|store| store.held(caller, asked.sha256));
        Digests {
            sha256: held.unwrap_or_default(),
        }
    }

    /// Removes the uploaded files that nobody has used for a while. This blocks.
    pub fn expire_uploads(&self) {
        self.uploaded.iter().for_each(Uploaded::expire);
    }

    /// Starts on the sandbox of the only run that this runner will have. That must not be an open one.
    pub fn for_one_run(self) -> Result<Self, Error> {
        self.isolation.expect_one()?;
        Ok(Self {
            forecast: Forecast::AsAsked,
            ..self
        })
    }

    /// A runner that makes its sandboxes in `range`, and discards the files that it withholds.
    #[must_use]
    pub fn within(&self, range: &Range) -> Self {
        Self {
            isolation: self.isolation.within(range),
            quarantine: None,
            ..self.clone()
        }
    }

    /// A runner that keeps its images and snapshots in `folder`.
    #[must_use]
    pub fn storing_in(&self, folder: ImageFolder) -> Self {
        Self {
            images: Images::new(Some(folder)),
            ..self.clone()
        }
    }

    /// The guards that every task on this host gets.
    pub fn enforcement(&self) -> Enforcement {
        self.isolation.enforcement()
    }

    /// What makes this runner's sandboxes.
    pub fn isolation(&self) -> &Isolation {
        &self.isolation
    }

    /// See [`StartOptions::data_folder`].
    pub fn data_folder(&self) -> Option<&Path> {
        self.data_folder.as_deref()
    }
}
