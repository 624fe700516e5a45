//! The gateway's answers at addresses that are not beneath a registry's URL.
//!
//! A lock file names the host that a file came from, and a client goes there without asking the
//! index first. So where no permit leads to a host, the gateway reads the request, and answers it
//! if it is for a package's file. That host is never looked up or dialled for it: the file comes
//! from the address that the task's own registry lists.

use http::header::USER_AGENT;
use http::{HeaderMap, Method, Response};
use percent_encoding::percent_decode_str;
use stockade_policy::{PackageName, Registry};
use tokio_util::sync::CancellationToken;

use super::pypi::Route;
use super::upstream::{Artifact, Upstream};
use super::{Gateway, host_settings, npm, pypi};
use crate::body::{Body, holding};
use crate::destination::Destination;
use crate::rejection::Rejection;
use crate::request::Wanted;

/// How the `User-Agent` of each package client starts.
const INSTALLERS: [&str; 7] = ["bun/", "npm/", "pip/", "pnpm/", "poetry/", "uv/", "yarn/"];

impl Gateway {
    /// Whether to read a connection that the policy does not permit, instead of refusing it.
    ///
    /// A program that names itself as something other than a package client, as curl and git do,
    /// is refused at once, which it reports more clearly. That is no guard.
    pub(crate) fn may_be_for_a_package(&self, to: &Destination, headers: &HeaderMap) -> bool {
        let agent = headers.get(USER_AGENT);
        let may_be_installer = agent.is_none_or(|agent| {
            let agent = agent.as_bytes().to_ascii_lowercase();
            INSTALLERS
                .iter()
                .any(|name| agent.starts_with(name.as_bytes()))
        });
        let could_be_locked = may_be_installer && to.host.address().is_none();
        self.with_locked_addresses().any(|upstream| {
            (could_be_locked || upstream.has_files_at(to)) && upstream.unpermitted(to).is_some()
        })
    }

    /// Whether a listing has linked to `to`, or the task has asked for a package there.
    pub(crate) fn has_files_at(&self, to: &Destination) -> bool {
        self.0.iter().any(|upstream| upstream.has_files_at(to))
    }

    /// Answers a request for a package. None leaves the request to the policy's rules on hosts.
    pub(crate) async fn answer_elsewhere(
        &self,
        wanted: &Wanted,
        headers: &HeaderMap,
        connection: &CancellationToken,
    ) -> Result<Option<Response<Body>>, Rejection> {
        let (to, mut refusal) = (&wanted.to, None);
        for upstream in self.with_locked_addresses() {
            let unpermitted = upstream.unpermitted(to);
            if unpermitted.is_none() && !upstream.hosts.contains(to) {
                continue;
            }
            upstream.task.gate.preview().not_forbidden(to)?;
            let loan = upstream.fetcher.lend(connection);
            let answer = answer(upstream, wanted, headers, connection).await;
            if let Some(answer) = answer.transpose() {
                upstream.note_files_at(to);
                return Ok(Some(answer?.map(|body| holding(body, loan))));
            }
            refusal = unpermitted;
        }
        // The connection was accepted only to see this request, so it is the connection that is denied.
        let refusal = refusal.filter(|_| wanted.tls && !self.stands_at(to));
        refusal.map_or(Ok(None), |denial| Err(denial.into()))
    }

    /// The registries whose clients write addresses into their lock files.
    pub(super) fn with_locked_addresses(&self) -> impl Iterator<Item = &Upstream> {
        let all = self.0.iter();
        all.filter(|upstream| matches!(upstream.registry, Registry::Pypi | Registry::Npm))
    }
}

async fn answer(
    upstream: &Upstream,
    wanted: &Wanted,
    headers: &HeaderMap,
    connection: &CancellationToken,
) -> Result<Option<Response<Body>>, Rejection> {
    if !matches!(wanted.method, Method::GET | Method::HEAD) {
        return Ok(None);
    }
    let path = percent_decode_str(wanted.path.as_str()).decode_utf8_lossy();
    if upstream.registry == Registry::Npm {
        return match npm::is_file(&path) {
            true => npm::answer(upstream, &path, headers, connection).await,
            false => Ok(None),
        };
    }
    let Some(route) = Route::anywhere(&path) else {
        return Ok(None);
    };
    let to = &wanted.to;
    let is_own = *to == upstream.fetcher.at || upstream.hosts.contains(to);
    match route {
        Route::File(project, file) if !is_own => {
            if PackageName::new(Registry::Pypi, project).is_err() {
                return Ok(None);
            }
            let package = upstream.package(project)?;
            match pypi::find(upstream, &package, file).await {
                Ok(artifact) if is_same_file(&artifact, to, &path) => {
                    let response = upstream.download(&package, &artifact, connection).await;
                    response.map(Some)
                }
                Ok(_) | Err(Rejection::NotFound(_)) => Ok(None),
                Err(other) => Err(other),
            }
        }
        // Answering for any other index would give a public package in place of a private one.
        _ if is_own || host_settings::is_pips_default(to).await => {
            route.answer(upstream, headers, connection).await.map(Some)
        }
        _ => Ok(None),
    }
}

/// Whether an address means the index's file. Many hosts serve other builds under the same file
/// name, so it must be the address that the index lists, or have a hash in it as PyPI's do.
fn is_same_file(artifact: &Artifact, to: &Destination, path: &str) -> bool {
    let listed_path = percent_decode_str(artifact.url.path()).decode_utf8_lossy();
    let listed_at = Destination::of_url(&artifact.url).map(|(at, _)| at);
    let is_hex = |text: &str, length| {
        text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let has_hash = matches!(
        *path.split('/').collect::<Vec<_>>(),
        [.., "packages", a, b, rest, _] if is_hex(a, 2) && is_hex(b, 2) && is_hex(rest, 60)
    );
    has_hash || (listed_at.as_ref() == Some(to) && listed_path == path)
}
