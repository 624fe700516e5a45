//! `stockade node`: serves a control plane's runs under its signed policy.
//!
//! The node dials every replica and listens on nothing. Each `link` keeps its policy current and
//! takes `calls`, which go through the same [`Runner`] as a local run.

mod agent;
mod approvals;
mod attest;
mod calls;
mod config;
mod disk;
mod enrol;
mod error;
mod greeting;
mod health;
mod images;
mod link;
mod lists;
mod memory;
mod monitor;
mod policy;
mod privileges;
mod quarantine;
mod reach;
mod readiness;
mod runs;
mod secrets;
mod snapshots;
mod standing;
mod store;
mod suspects;
mod trust;
mod witness;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use stockade_egress::{Outside, PackageCache};
use stockade_policy::HostName;
use stockade_protocol::{
    Blob, Code,
    link::{Feature, NodeFacts},
};
use stockade_runner::{ImageFolder, KeptStore, Runner, RunnerConfig, StartOptions};
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use self::{
    agent::Agent,
    approvals::Approvals,
    error::{Context, Result},
    monitor::Monitor,
    policy::Policy,
    privileges::{AGENT_HOME, IMAGES, PACKAGES, UPLOADS},
    readiness::Readiness,
    runs::Runs,
    secrets::RunSecrets,
    store::Store,
    witness::Witness,
};
pub use self::{
    config::NodeConfig, error::Error, lists::system_folders, memory::MemoryRules,
    reach::check_reach,
};
use crate::audit::Spool;

/// How long a node that is stopping waits for its tasks' results to be delivered.
const FAREWELL: Duration = Duration::from_secs(2);

/// A node that has its launcher, and no privileges of its own.
pub struct Daemon {
    config: NodeConfig,
    runner: Runner,
    outside: Outside,
    facts: NodeFacts,
    readiness: Readiness,
    admission: memory::Admission,
    witness: Witness,
}

impl Daemon {
    /// Forks the launcher, moves into the data folder and gives up root. Call this before any
    /// thread exists.
    pub fn start(config: NodeConfig) -> Result<Self, Error> {
        Self::start_with(config, MemoryRules::default())
    }

    /// Like [`Daemon::start`], with other rules for memory than the default ones.
    pub fn start_with(config: NodeConfig, rules: MemoryRules) -> Result<Self, Error> {
        let data = privileges::make_private_folder(&config.data)?;
        let home = privileges::make_private_folder(&data.join(privileges::AGENT_FOLDER))?;
        let resolved = |paths: &[PathBuf]| -> Result<Vec<PathBuf>> {
            let resolve = |path: &PathBuf| {
                path.canonicalize()
                    .context(format_args!("cannot find {}", path.display()))
            };
            paths.iter().map(resolve).collect()
        };

        let account = privileges::account()?;
        let host = RunnerConfig {
            hidden: [vec![home.clone(), data.clone()], resolved(&config.hidden)?].concat(),
            grantable: config.grantable.as_deref().map(resolved).transpose()?,
            writable: config.writable.as_deref().map(resolved).transpose()?,
            caller_ids: account.map(|(user, group)| (user.as_raw(), group.as_raw())),
            inputs_beneath: Some(data.join(privileges::AGENT_FOLDER).join(UPLOADS)),
            quarantine: Some(quarantine::of_node()),
            uploads: Some(Path::new(AGENT_HOME).join(UPLOADS)),
        };
        let images = stockade_image::Store::at(&Path::new(AGENT_HOME).join(IMAGES));
        images.capacity()?;
        let options = StartOptions {
            images: Some(ImageFolder::on_node(images, home.join(IMAGES))),
            data_folder: Some(home),
            memory_cap_bytes: rules.cap_bytes,
            builtins: stockade_suite::BUILTINS,
        };
        let works = |feature: &Feature| match feature {
            Feature::Disk => account.is_some(),
            Feature::Root => stockade_runner::doctor::examine_root().ok,
            _ => true,
        };
        let features: Vec<_> = Feature::ALL.into_iter().filter(works).collect();
        let unrestricted = lists::unrestricted(host.grantable.as_deref(), host.writable.as_deref());
        let runner = Runner::start_with(host, options)?
            .preparing_ahead()
            .keeping_uploads(Path::new(AGENT_HOME).join(privileges::UPLOADED));
        let memory = runner.isolation().memory()?;
        let outside = Outside {
            packages: PackageCache::sized_by_env(Path::new(AGENT_HOME).join(PACKAGES))
                .context("cannot set up the package cache")?,
            ..Outside::from_env().context("cannot set up the network for tasks")?
        };
        let witness = Witness::new();
        privileges::confine_to(&data, account)?;
        Ok(Self {
            facts: facts(&runner, config.capacity, &features, unrestricted),
            config,
            runner,
            outside,
            readiness: Readiness::new(memory),
            admission: memory::Admission::new(rules, memory),
            witness,
        })
    }

    /// Enrols if need be, tells `enrolled` the node's id, and serves until `stop` or revocation.
    pub async fn serve(
        self,
        enrolled: impl FnOnce(&str),
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        self.serve_and_drain(enrolled, stop, async {}).await
    }

    /// Like [`Daemon::serve`], but after `stop` the running tasks may finish, until `patience` ends.
    /// That is not polled before `stop`.
    pub async fn serve_and_drain(
        self,
        enrolled: impl FnOnce(&str),
        stop: impl Future<Output = ()>,
        patience: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self {
            config,
            runner,
            outside,
            facts,
            readiness,
            admission,
            witness,
        } = self;
        let mut stop = std::pin::pin!(stop);
        endpoints(&config.servers)?;
        let store = Store::open().await?;
        // The store's lock shows that no other node uses this folder.
        disk::clear_uploads().context("cannot clear old uploads")?;
        tokio::spawn(disk::keep_expiring_uploads(runner.clone()));
        let identity = tokio::select! {
            identity = enrol::identity(&store, &config) => identity?,
            () = &mut stop => return Ok(()),
        };
        let spool = Spool::open(&Path::new(AGENT_HOME).join("spool"), config.spool_bytes);
        let spool = Arc::new(spool.context("cannot open the audit spool")?);
        tokio::spawn(Arc::clone(&spool).keep_flushing());
        let servers = identity.servers.clone();
        let contacts = watch::Sender::new(0);
        let kept = KeptStore::at(&Path::new(AGENT_HOME).join("kept"));
        let agent = Arc::new(Agent {
            id: identity.certificate()?.key.node_id(),
            process: Blob(rand::random::<[u8; 32]>().into()),
            facts,
            outside: Arc::new(Outside {
                control_plane: endpoints(&servers)?,
                ..outside
            }),
            policy: Policy::resume(&store, &identity)?,
            identity: watch::Sender::new(identity),
            runs: Runs::new(config.capacity),
            secrets: RunSecrets::default(),
            monitor: Monitor::default(),
            images: watch::Sender::default(),
            approvals: Approvals::start(contacts.subscribe()),
            contacts,
            stopped: CancellationToken::new(),
            runner: runner.keeping_suspect_files(kept.clone()),
            kept,
            readiness,
            admission,
            spool,
            store,
            witness,
        });
        enrolled(&agent.id);
        let drained = async {
            stop.await;
            agent.drain(patience).await;
        };
        Ok(work(&agent, &config, servers, drained).await?)
    }
}

/// Keeps the links and the node's chores going, until `end` or a failure.
async fn work(
    agent: &Arc<Agent>,
    config: &NodeConfig,
    servers: Vec<String>,
    end: impl Future<Output = ()>,
) -> Result<()> {
    let mut links: JoinSet<_> = servers
        .into_iter()
        .map(|server| link::maintain(Arc::clone(agent), server))
        .collect();
    let outcome = tokio::select! {
        Some(ended) = links.join_next() => ended.context("a link failed").flatten(),
        failure = agent.store.failed() => Err(failure),
        failure = agent.spool.failed() => Err(Code::Unavailable.problem(failure).hint("free space on its disk, then start the node again")),
        failure = agent.readiness.keep_checking(agent.runner.isolation(), &agent.runs) => Err(failure),
        never = agent.limit_time_offline(config.offline_limit) => match never {},
        never = snapshots::keep_expiring(&agent.runner) => match never {},
        never = agent.runs.expire_kept_output() => match never {},
        never = images::keep_listing(agent) => match never {},
        never = attest::keep_watch(agent) => match never {},
        Err(failure) = health::monitor(agent, config.suite_interval) => Err(failure),
        () = end => Ok(()),
    };
    wind_down(agent, links, &outcome).await;
    outcome
}

/// Ends every task, gives their results and audit events a moment to be delivered, and closes the links.
async fn wind_down(agent: &Agent, links: JoinSet<Result<()>>, outcome: &Result<()>) {
    agent.runs.stop_admitting();
    agent.runs.end_all(
        &outcome
            .as_ref()
            .map_or_else(ToString::to_string, |()| "its node was stopped".into()),
    );
    timeout(FAREWELL, agent.runs.all_over()).await.ok();
    if *agent.contacts.borrow() > 0 {
        timeout(FAREWELL, agent.spool.emptied()).await.ok();
    }
    agent.stopped.cancel();
    timeout(FAREWELL, links.join_all()).await.ok();
}

fn endpoints(servers: &[String]) -> Result<Vec<(HostName, u16)>> {
    let parse = |server: &String| match HostName::parse_with_port(server) {
        Ok((host, Some(port))) => Ok((host, port)),
        _ => Err(Code::Invalid
            .problem(format_args!("`{server}` is not a server's address"))
            .hint("write it as HOST:PORT")),
    };
    servers.iter().map(parse).collect()
}

fn facts(
    runner: &Runner,
    capacity: u32,
    features: &[Feature],
    unrestricted: Vec<String>,
) -> NodeFacts {
    let host = rustix::system::uname();
    NodeFacts {
        hostname: host.nodename().to_string_lossy().into(),
        version: env!("CARGO_PKG_VERSION").into(),
        kernel: host.release().to_string_lossy().into(),
        enforcement: runner.enforcement(),
        capacity,
        features: features
            .iter()
            .map(|feature| feature.as_str().into())
            .collect(),
        unrestricted: Some(unrestricted),
    }
}
