//! The package gateway: it shows and serves only what `install` permits.
//!
//! Inside the task it stands at the upstream registry's own URL, so lock files that name the
//! upstream work, and those written in a task work outside it. Nothing of a task's request goes
//! upstream but the name of a permitted package.

mod cargo;
mod fetch;
mod host_settings;
mod npm;
mod pypi;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Method, Response};
use percent_encoding::percent_decode_str;
use stockade_policy::{Decider, Denial, PackageName, Registry};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::fetch::Fetcher;
pub use self::host_settings::host_registry;
use crate::rejection::Rejection;
use crate::relay::{self, Body};
use crate::request::{Destination, Wanted, malformed};
use crate::task::{Lease, Task, built_in_denial, lock};
use crate::{Error, Secrets, TaskSetup};

/// The most files whose addresses are remembered between a listing and a download.
const MOST_REMEMBERED: usize = 100_000;

/// The registries that a task may install from.
pub(crate) struct Gateway(Vec<Upstream>);

impl Gateway {
    pub(crate) fn new(task: &Arc<Task>, secrets: &Secrets) -> Result<Self, Error> {
        let mut upstreams = Vec::new();
        for (registry, settings) in task.decider().registries() {
            upstreams.push(Upstream {
                task: task.clone(),
                registry,
                fetcher: Fetcher::new(task, registry, settings, secrets)?,
                remembered: Mutex::default(),
                cargo_downloads: OnceCell::new(),
            });
        }
        // Where registries share a server, the most specific URL is tried first.
        upstreams.sort_by_key(|upstream| std::cmp::Reverse(upstream.base().path().len()));
        Ok(Self(upstreams))
    }

    pub(crate) fn destinations(&self) -> impl Iterator<Item = &Destination> {
        self.0.iter().map(|upstream| &upstream.fetcher.at)
    }

    pub(crate) fn stands_at(&self, to: &Destination) -> bool {
        self.destinations().any(|at| at == to)
    }

    /// The registry that answers a request: the one whose URL it is beneath, or one on the same
    /// server whose files it looks like, since lock files keep the upstream's own paths.
    pub(crate) fn upstream_for(&self, wanted: &Wanted) -> Option<&Upstream> {
        let here = || {
            self.0
                .iter()
                .filter(|upstream| upstream.fetcher.at == wanted.to)
        };
        let path = wanted.path.as_str();
        let by_file = here().find(|upstream| match upstream.registry {
            Registry::Pypi => pypi::is_file(path),
            Registry::Npm => npm::is_file(path),
            Registry::Cargo => false,
        });
        by_file.or_else(|| here().find(|upstream| path.starts_with(upstream.base().path())))
    }

    /// Points the package tools at the gateway.
    pub(crate) fn configure(&self, setup: &mut TaskSetup) {
        for upstream in &self.0 {
            match upstream.registry {
                Registry::Pypi => pypi::configure(upstream, setup),
                Registry::Npm => npm::configure(upstream, setup),
                Registry::Cargo => cargo::configure(upstream, setup),
            }
        }
    }
}

/// One registry.
pub(crate) struct Upstream {
    task: Arc<Task>,
    registry: Registry,
    fetcher: Fetcher,
    remembered: Mutex<HashMap<PackageName, Vec<Artifact>>>,
    /// The pattern of a crate's address, which a cargo registry is asked for once.
    cargo_downloads: OnceCell<String>,
}

/// One file that a registry offers.
#[derive(Clone)]
struct Artifact {
    /// What a download asks for: a file name on PyPI, and elsewhere the version.
    key: String,
    version: String,
    binary: bool,
    url: Url,
}

impl Upstream {
    /// Answers a request. A revision that withdraws a file being sent cancels `connection`.
    pub(crate) async fn answer(
        &self,
        wanted: &Wanted,
        headers: &HeaderMap,
        connection: &CancellationToken,
    ) -> Result<Response<Body>, Rejection> {
        wanted.to.not_forbidden(&self.task.decider())?;
        if !matches!(wanted.method, Method::GET | Method::HEAD) {
            return Err(self.not_served(wanted));
        }
        let path = wanted.path.as_str();
        let path = percent_decode_str(path.strip_prefix(self.base().path()).unwrap_or(path))
            .decode_utf8_lossy();
        let answer = match self.registry {
            Registry::Pypi => pypi::answer(self, &path, connection).await,
            Registry::Npm => npm::answer(self, &path, headers, connection).await,
            Registry::Cargo => cargo::answer(self, &path, connection).await,
        };
        answer?.ok_or_else(|| self.not_served(wanted))
    }

    fn not_served(&self, wanted: &Wanted) -> Rejection {
        let resource = format!("{} {}{}", wanted.method, wanted.to, wanted.path);
        let reason = format!(
            "the {} gateway serves only the listings and files of packages",
            self.registry
        );
        built_in_denial(
            "request",
            resource,
            reason,
            "Search, audit and publish outside the sandbox.",
        )
        .into()
    }

    /// The upstream's URL, with a final `/` and no credentials.
    fn base(&self) -> &Url {
        &self.fetcher.base
    }

    fn url(&self, path: &str) -> Result<Url, Rejection> {
        format!("{}{path}", self.base()).parse().map_err(malformed)
    }

    /// The package called `name`, if some version of it could be permitted. Only then may the
    /// upstream hear of it.
    fn package(&self, name: &str) -> Result<PackageName, Rejection> {
        let package = PackageName::new(self.registry, name).map_err(malformed)?;
        self.task.decider().may_install(&package)?;
        Ok(package)
    }

    /// Remembers a package's files, and keeps the entries of those that are permitted. When none
    /// is, the last one's denial.
    async fn permitted<T>(
        &self,
        package: &PackageName,
        listed: Vec<(Artifact, T)>,
    ) -> Result<Vec<(Artifact, T)>, Rejection> {
        self.remember(package, &listed);
        let decider = self.task.decider();
        let mut decisions = HashMap::new();
        let (mut kept, mut denied) = (Vec::new(), None);
        for (artifact, entry) in listed {
            let key = (artifact.version.clone(), artifact.binary);
            match decisions
                .entry(key)
                .or_insert_with(|| decide(&decider, package, &artifact))
            {
                Ok(()) => kept.push((artifact, entry)),
                Err(denial) => denied = Some(denial.clone()),
            }
            tokio::task::coop::consume_budget().await;
        }
        denied
            .filter(|_| kept.is_empty())
            .map_or(Ok(kept), |denial| Err(denial.into()))
    }

    fn remember<T>(&self, package: &PackageName, listed: &[(Artifact, T)]) {
        let mut remembered = lock(&self.remembered);
        if remembered
            .values()
            .map(|files| files.len() + 1)
            .sum::<usize>()
            > MOST_REMEMBERED
        {
            remembered.clear();
        }
        remembered.insert(
            package.clone(),
            listed
                .iter()
                .map(|(artifact, _)| artifact.clone())
                .collect(),
        );
    }

    /// The file `key` of a package. `list` is awaited unless an earlier listing had it.
    async fn artifact<T>(
        &self,
        package: &PackageName,
        key: &str,
        list: impl Future<Output = Result<Vec<(Artifact, T)>, Rejection>>,
    ) -> Result<Artifact, Rejection> {
        let known = lock(&self.remembered)
            .get(package)
            .and_then(|files| files.iter().find(|file| file.key == key).cloned());
        if let Some(artifact) = known {
            return Ok(artifact);
        }
        let listed = list.await?;
        self.remember(package, &listed);
        let found = listed
            .into_iter()
            .map(|(artifact, _)| artifact)
            .find(|file| file.key == key);
        found.ok_or_else(|| {
            Rejection::NotFound(format!("the registry does not list {key:?} for {package}"))
        })
    }

    fn approve(
        &self,
        package: &PackageName,
        artifact: &Artifact,
        connection: &CancellationToken,
    ) -> Result<Lease, Denial> {
        let (package, artifact) = (package.clone(), artifact.clone());
        self.task.lease(connection.clone(), move |decider| {
            decide(decider, &package, &artifact)
        })
    }

    /// Streams a file to the task, if it is permitted.
    async fn download(
        &self,
        package: &PackageName,
        artifact: &Artifact,
        connection: &CancellationToken,
    ) -> Result<Response<Body>, Rejection> {
        let lease = self.approve(package, artifact, connection)?;
        let response = self.fetcher.stream(package, artifact.url.clone()).await?;
        Ok(response.map(|body| relay::holding(body, lease)))
    }
}

fn decide(decider: &Decider, package: &PackageName, artifact: &Artifact) -> Result<(), Denial> {
    decider
        .install(package, &artifact.version, artifact.binary)
        .map(drop)
}

fn unreadable(what: impl std::fmt::Display, problem: impl std::fmt::Display) -> Rejection {
    Rejection::Upstream(format!(
        "the registry's answer for {what} cannot be read: {problem}"
    ))
}
