//! Joins a task's sandbox to its proxy.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stockade_egress::{
    AddressClass, Egress, Outside, PackageCache, Roots, TaskSetup, Trust, Visit, VisitError,
};
use stockade_policy::{Denial, Grant, Region, Source};
use stockade_protocol::audit::Traffic;
use tokio::task::spawn_blocking;

use super::in_force::InForce;
use super::spec::{self, SYSTEM_PATH};
use crate::isolation::{
    Cause, Command, Error, GeneratedFile, OUTPUT, Sandbox, Spec, WORKSPACE, is_hang_up,
};
use crate::isolation::{Guard, is_on};
use crate::job::Job;
use crate::observe::{Activity, Observer, Progress};
use crate::snapshot::NetworkUses;

/// A task's network, from before its sandbox exists until the run ends.
pub(super) struct Network {
    egress: Arc<Egress>,
    setup: TaskSetup,
    permitted: bool,
    /// Set if the sandbox stays open, so that it could be saved.
    uses: Option<Arc<NetworkUses>>,
    observer: Observer,
}

impl Network {
    pub(super) fn prepare(job: &Job, grant: &Grant) -> Result<Self, Error> {
        reserve_package_cache(job, grant);
        let permitted = grant.decider.has_network();
        let mut outside = match permitted {
            true => outside(job)?,
            false => Arc::new(Outside::direct(Roots::only(&[]))),
        };
        if !is_on(Guard::AddressCheck) {
            Arc::make_mut(&mut outside).classify = |_| AddressClass::Public;
        }
        let bytes = if is_on(Guard::NetworkBytes) {
            grant.limits.network_bytes
        } else {
            u64::MAX
        };
        let egress =
            Egress::new(grant.decider.clone(), &job.secrets, bytes, outside).map_err(failed)?;
        egress.set_approver(Arc::new(job.approvals.clone()));
        let inherited = job.origin.as_ref().map(|origin| &origin.record.rights);
        let uses = job
            .request
            .open
            .map(|_| Arc::new(NetworkUses::new(inherited, job.observer.witness())));
        if let Some(uses) = &uses {
            egress.set_witness(uses.clone());
        } else if let Some(witness) = job.observer.witness() {
            egress.set_witness(witness);
        }
        Ok(Self {
            setup: egress.setup_without_trust(),
            egress: Arc::new(egress),
            permitted,
            uses,
            observer: job.observer.clone(),
        })
    }

    pub(super) fn add_to_spec(&mut self, mut spec: Spec) -> Spec {
        let files = self.setup.files.drain(..);
        spec.files
            .extend(files.map(|(path, contents)| GeneratedFile {
                path: path.into(),
                contents,
            }));
        (spec.blanks).extend(self.setup.trust_files.iter().map(Into::into));
        spec.addresses.extend(&self.setup.addresses);
        spec.held_networks.extend(&self.setup.held_networks);
        spec
    }

    /// Begins to make the task's CA and to read the host's, on another thread.
    pub(super) fn trust(&self) -> impl Future<Output = Result<Trust, Error>> + use<> {
        let egress = Arc::clone(&self.egress);
        let making = self
            .permitted
            .then(|| spawn_blocking(move || egress.trust()));
        async {
            let Some(making) = making else {
                return Ok(Trust::default());
            };
            let trust = making.await.map_err(|error| Error {
                cause: Cause::Network,
                message: format!("cannot make the task's CA: {error}"),
                hint: None,
            })?;
            trust.map_err(failed)
        }
    }

    pub(super) fn add_to_command(&self, mut command: Command) -> Command {
        self.setup.add_to(&mut command.env);
        let home = command.env.get("HOME").cloned();
        if let Some((home, path)) = home.zip(command.env.get_mut("PATH")) {
            // What the task installs comes before the system's programs, but after its own choice.
            let is_default = path.ends_with(SYSTEM_PATH);
            for folder in &self.setup.program_folders {
                *path = match is_default {
                    true => format!("{home}/{folder}:{path}"),
                    false => format!("{path}:{home}/{folder}"),
                };
            }
        }
        command
    }

    /// Opens the listeners. No process runs in the sandbox yet, so its PID 1 answers at once.
    pub(super) fn listen(&self, sandbox: &Sandbox) -> Result<(), Error> {
        if !self.permitted && !is_on(Guard::NetworkNamespace) {
            return Ok(());
        }
        match self.egress.listen(sandbox.network()) {
            // A limit has ended the sandbox already, and its report will say which.
            Err(stockade_egress::Error::Listen { cause, .. }) if is_hang_up(&cause) => Ok(()),
            listening => listening.map_err(failed),
        }
    }

    /// Runs `work`. Meanwhile each change of policy reaches the proxy, and the limit ends the task.
    pub(super) async fn watching<T>(
        &self,
        job: &Job,
        sandbox: &Sandbox,
        work: impl Future<Output = T>,
    ) -> T {
        let watch = async {
            let limit = async {
                self.egress.limit_reached().await;
                sandbox.expire();
            };
            tokio::join!(limit, self.follow_revisions(job));
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            done = work => done,
            never = watch => match never {},
        }
    }

    /// A task that started without a network stays without one.
    async fn follow_revisions(&self, job: &Job) {
        if !self.permitted {
            return;
        }
        let mut in_force = InForce::new(job);
        if Arc::ptr_eq(&in_force.policies, &job.policies) {
            in_force.changed().await;
        }
        loop {
            match in_force.decider() {
                Ok(decider) => self.egress.set_decider(decider),
                Err(_) => self.egress.close(),
            }
            job.observer.progressed(Progress::NetworkRevised);
            in_force.changed().await;
        }
    }

    /// Connects to a server of the task's own.
    pub(super) async fn visit(&self, socket: OwnedFd, to: SocketAddr) -> Result<Visit, VisitError> {
        self.egress.visit(socket, to).await
    }

    pub(super) fn uses(&self) -> Option<&NetworkUses> {
        self.uses.as_deref()
    }

    /// The host that was sent most comes first.
    pub(super) fn traffic(&self) -> Vec<Traffic> {
        let hosts = self.egress.traffic().into_iter();
        let mut hosts = Vec::from_iter(hosts.map(|(host, sent_bytes, received_bytes)| Traffic {
            host,
            sent_bytes,
            received_bytes,
        }));
        hosts.sort_by_key(|host| std::cmp::Reverse(host.sent_bytes));
        hosts
    }

    pub(super) fn is_limit_reached(&self) -> bool {
        self.egress.is_limit_reached()
    }

    pub(super) fn denials(&self) -> Vec<Denial> {
        self.egress.denials()
    }

    /// Call this when a command has ended, before its denials are read from a watch.
    pub(super) fn settle_denials(&self) {
        self.egress.settle_denials();
    }

    pub(super) fn watch_denials(&self) -> tokio::sync::broadcast::Receiver<Denial> {
        self.egress.watch_denials()
    }
}

impl Drop for Network {
    // What a dead task had written can leave until now.
    fn drop(&mut self) {
        self.egress.close();
        self.observer.note(Activity::Traffic(self.traffic()));
    }
}

/// Writes the task's CA into its sandbox. What is for its home folder goes neither to the host nor
/// among the task's results.
pub(super) fn install(
    trust: Trust,
    sandbox: &mut Sandbox,
    job: &Job,
    grant: &Grant,
) -> Result<(), Error> {
    let in_home = |(name, contents)| {
        let path = Path::new(spec::command(grant, job).env.get("HOME")?).join(name);
        let region = grant.region(&path.as_path().try_into().ok()?)?;
        let is_result = [WORKSPACE, OUTPUT]
            .iter()
            .any(|folder| path.starts_with(folder));
        (region.source != Source::Host && !is_result).then_some(GeneratedFile { path, contents })
    };
    for file in trust.home_files.into_iter().filter_map(in_home) {
        sandbox.give(file)?;
    }
    sandbox.fill_blanks(&trust.contents)
}

/// Each proxied connection takes two descriptors, and the usual soft limit is 1,024.
pub(super) fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// How this host reaches the world on behalf of `job`.
pub(super) fn outside(job: &Job) -> Result<Arc<Outside>, Error> {
    match &job.outside {
        Some(outside) => Ok(outside.clone()),
        None => this_hosts_outside().map_err(failed),
    }
}

/// The sandbox can hide a folder in a writable grant only if it exists. So this user's cache is made
/// before any task that could otherwise make it, and fill it for later tasks.
fn reserve_package_cache(job: &Job, grant: &Grant) {
    let Some(folder) = PackageCache::folder_of_user().filter(|_| job.outside.is_none()) else {
        return;
    };
    let could_make_it = |region: &Region| {
        region.source == Source::Host
            && region.allowed.write
            && folder.starts_with(region.path.as_str())
    };
    if grant.regions.iter().any(could_make_it)
        && let Err(error) = PackageCache::make_folder(&folder)
    {
        tracing::debug!(%error, "this user has no package cache");
    }
}

fn this_hosts_outside() -> Result<Arc<Outside>, stockade_egress::Error> {
    static OUTSIDE: OnceLock<Arc<Outside>> = OnceLock::new();
    if let Some(outside) = OUTSIDE.get() {
        return Ok(outside.clone());
    }
    let packages = PackageCache::folder_of_user().map(PackageCache::sized_by_env);
    let outside = Outside {
        packages: packages.transpose()?.flatten(),
        ..Outside::from_env()?
    };
    Ok(OUTSIDE.get_or_init(|| outside.into()).clone())
}

fn failed(error: stockade_egress::Error) -> Error {
    Error {
        cause: Cause::Network,
        hint: error.hint().map(Into::into),
        message: error.to_string(),
    }
}
