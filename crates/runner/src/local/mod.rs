//! A run on this host with no daemon: the caller is the Unix user, and flags can add permits.

mod error;
mod network;
mod paths;
mod snapshots;
mod surroundings;
mod tool;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::{Group, User, getegid, geteuid, getgroups};
use stockade_egress::PackageCache;
use stockade_policy::{Caller, ImageRef, LimitRule, Permit, PolicyFolder, PolicySet};
use stockade_protocol::run::RunRequest;

pub use error::LocalError;
pub use snapshots::{remove_snapshot, snapshots};
pub use tool::Tool;

use crate::files::Quarantine;
use crate::job::Job;
use crate::run::RunnerConfig;

/// Where a packaged Stockade keeps its keys.
const SYSTEM_DATA_FOLDERS: [&str; 3] = [
    "/var/lib/stockade",
    "/var/lib/stockade-node",
    "/var/lib/stockade-server",
];

/// What a local caller can give besides the request. Paths may be relative.
#[derive(Clone, Debug, Default)]
pub struct LocalRun {
    /// The policy folder. Without one, the built-in policy applies.
    pub policies: Option<PathBuf>,
    /// Files and folders for the workspace.
    pub inputs: Vec<PathBuf>,
    /// Paths to permit reading.
    pub read: Vec<PathBuf>,
    /// Paths to permit reading and writing.
    pub write: Vec<PathBuf>,
    /// Paths to permit reading and executing.
    pub execute: Vec<PathBuf>,
    /// Toolchains to permit.
    pub tools: Vec<Tool>,
    /// Registries to permit every package of.
    pub registries: Vec<stockade_policy::Registry>,
    /// Whether to report the files that the task tried and was not granted.
    pub trace: bool,
    /// Permits that need no look at the host.
    pub permits: Vec<Permit>,
}

/// The host's rules in a local run.
pub fn runner_config() -> RunnerConfig {
    let quarantine = Quarantine::of_user();
    // `stockade login` keeps its tokens beside it.
    let logins = Quarantine::state_of_user().map(|state| state.join("logins"));
    let own = quarantine
        .iter()
        .map(Quarantine::folder)
        .chain(logins.as_deref())
        .chain(SYSTEM_DATA_FOLDERS.map(Path::new));
    RunnerConfig {
        hidden: own
            .filter_map(|folder| folder.canonicalize().ok())
            .chain(PackageCache::folder_of_user())
            .collect(),
        quarantine,
        ..RunnerConfig::default()
    }
}

/// The Unix user and its groups, by name. An id that has no name stands as its number.
pub fn caller() -> Caller {
    let user = geteuid();
    let name = User::from_uid(user)
        .ok()
        .flatten()
        .map_or(user.to_string(), |user| user.name);
    let ids = getgroups()
        .unwrap_or_default()
        .into_iter()
        .chain([getegid()]);
    let mut groups: Vec<String> = ids
        .map(|id| {
            Group::from_gid(id)
                .ok()
                .flatten()
                .map_or(id.to_string(), |group| group.name)
        })
        .collect();
    groups.sort_unstable();
    groups.dedup();
    Caller { name, groups }
}

impl LocalRun {
    /// Reads the policies, adds the permits, and resolves every path.
    pub fn into_job(self, mut request: RunRequest) -> Result<Job, LocalError> {
        let mut permits = self.permits;
        let origin = snapshots::origin(&mut request)?;
        if let (Some(origin), None) = (&origin, &self.policies) {
            permits.extend(snapshots::permits(&origin.record));
        }
        permits.extend(
            paths::permitted("--read", &self.read)?
                .into_iter()
                .map(Permit::Read),
        );
        permits.extend(
            paths::permitted("--write", &self.write)?
                .into_iter()
                .map(Permit::Write),
        );
        permits.extend(
            paths::permitted("--exec", &self.execute)?
                .into_iter()
                .map(Permit::Execute),
        );
        let toolchains = tool::find(&self.tools)?;
        permits.extend(
            paths::permitted("--tool", &toolchains.paths)?
                .into_iter()
                .map(Permit::Execute),
        );

        let granted = [self.read, self.write, self.execute].concat();
        request.cwd = request
            .cwd
            .map(|cwd| paths::working_directory(cwd, &granted));
        let inputs = self.inputs.iter().map(|path| paths::resolve("--in", path));
        let inputs = inputs.collect::<Result<_, _>>()?;

        let folder = self
            .policies
            .as_deref()
            .map(PolicyFolder::read)
            .transpose()?;
        permits.extend(network::registry_permits(
            &self.registries,
            folder.as_ref(),
        )?);
        let policies = Arc::new(PolicySet::for_local_run(folder.as_ref(), &permits)?);
        let task = policies.task(request.task.as_deref()).ok();
        let image = request
            .image
            .as_ref()
            .or(task.and_then(|task| task.image.as_ref()));
        let image_file = image.and_then(ImageRef::file).map(PathBuf::from);
        let job = Job {
            limit_rule: LimitRule::Set,
            trace: self.trace,
            origin: origin.map(Arc::new),
            image_file,
            inputs,
            base_env: toolchains.env,
            ..Job::new(request, caller(), policies)
        };
        Ok(network::with_secrets(job, &permits)?)
    }
}
