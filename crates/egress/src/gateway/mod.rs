//! The package gateway: it shows and serves only what `install` permits.
//!
//! Inside the task it stands at the upstream registry's own URL, so lock files that name the
//! upstream work, and those written in a task work outside it. Nothing of a task's request goes
//! upstream but the name of a permitted package.

mod apt;
mod cargo;
mod checksum;
mod credential;
mod fetch;
mod files;
mod go;
mod host_companions;
mod host_query;
mod host_settings;
mod lock_files;
mod npm;
mod pypi;
mod release_date;
mod spool;
mod upstream;

use std::sync::Arc;

use http::{HeaderMap, Method, Response};
use percent_encoding::percent_decode_str;
use stockade_policy::{Action, Registry};
use tokio_util::sync::CancellationToken;

pub use self::host_companions::host_companion;
pub use self::host_settings::host_registry;
use self::upstream::Upstream;
use crate::body::{Body, holding};
use crate::denial::built_in_denial;
use crate::destination::Destination;
use crate::error::Error;
use crate::rejection::Rejection;
use crate::request::Wanted;
use crate::secrets::Secrets;
use crate::setup::TaskSetup;
use crate::task::Task;

/// The registries that a task may install from.
pub(crate) struct Gateway(Vec<Upstream>);

impl Gateway {
    pub(crate) fn new(task: &Arc<Task>, secrets: &Secrets) -> Result<Self, Error> {
        let mut upstreams = Vec::new();
        for (registry, settings) in task.gate.preview().registries() {
            upstreams.push(Upstream::new(task, registry, settings, secrets)?);
        }
        // Where registries share a server, the most specific URL is tried first.
        upstreams.sort_by_key(|upstream| std::cmp::Reverse(upstream.base().path().len()));
        Ok(Self(upstreams))
    }

    pub(crate) fn destinations(&self) -> impl Iterator<Item = &Destination> {
        let further = self.with_locked_addresses();
        let own = self.0.iter().map(|upstream| &upstream.fetcher.at);
        let security = self.0.iter().flat_map(|upstream| &upstream.apt_security);
        own.chain(security)
            .chain(further.flat_map(|upstream| &upstream.hosts))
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
            Registry::Cargo | Registry::Go | Registry::Apt => false,
        });
        by_file
            .or_else(|| here().find(|upstream| path.starts_with(upstream.base().path())))
            .or_else(|| self.0.iter().find(|upstream| apt::claims(upstream, wanted)))
    }

    /// Points the package tools at the gateway.
    pub(crate) fn configure(&self, setup: &mut TaskSetup) {
        for upstream in &self.0 {
            match upstream.registry {
                Registry::Pypi => pypi::configure(upstream, setup),
                Registry::Npm => npm::configure(upstream, setup),
                Registry::Cargo => cargo::configure(upstream, setup),
                Registry::Go => go::configure(upstream, setup),
                Registry::Apt => apt::configure(setup),
            }
        }
    }
}

/// Answers a request. A revision that withdraws a file being sent cancels `connection`.
pub(crate) async fn answer(
    upstream: &Upstream,
    wanted: &Wanted,
    headers: &HeaderMap,
    connection: &CancellationToken,
) -> Result<Response<Body>, Rejection> {
    upstream.task.gate.preview().not_forbidden(&wanted.to)?;
    if !matches!(wanted.method, Method::GET | Method::HEAD) {
        return Err(not_served(upstream, wanted));
    }
    let path = wanted.path.as_str();
    let path = percent_decode_str(path.strip_prefix(upstream.base().path()).unwrap_or(path))
        .decode_utf8_lossy();
    let loan = upstream.fetcher.lend(connection);
    let answer = match upstream.registry {
        Registry::Pypi => pypi::answer(upstream, &path, headers, connection).await,
        Registry::Npm => npm::answer(upstream, &path, headers, connection).await,
        Registry::Cargo => cargo::answer(upstream, &path, connection).await,
        Registry::Go => go::answer(upstream, &path, connection).await,
        Registry::Apt => apt::answer(upstream, wanted, connection).await,
    };
    let response = answer?.ok_or_else(|| not_served(upstream, wanted))?;
    Ok(response.map(|body| holding(body, loan)))
}

fn not_served(upstream: &Upstream, wanted: &Wanted) -> Rejection {
    let resource = format!("{} {}{}", wanted.method, wanted.to, wanted.path);
    let reason = format!(
        "the {} gateway serves only the listings and files of packages",
        upstream.registry
    );
    built_in_denial(
        Action::Request,
        resource,
        reason,
        "Search, audit and publish outside the sandbox.",
    )
    .into()
}
