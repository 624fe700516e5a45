//! The npm registry API: a package's listing, one version of it, its tags and its tarballs.

mod listing;
mod scripts;

use http::header::ACCEPT;
use http::{HeaderMap, Response};
use stockade_policy::PackageName;
use tokio_util::sync::CancellationToken;

use self::listing::{Listing, Show};
use self::scripts::tarball_runs_code;
use super::fetch::{Slot, off_thread, unreadable};
use super::spool::Spooled;
use super::upstream::Upstream;
use crate::body::{Body, holding};
use crate::rejection::Rejection;
use crate::setup::TaskSetup;

const ABBREVIATED: &str = "application/vnd.npm.install-v1+json, application/json;q=0.8";
const FULL: &str = "application/json";
const GLOBAL_SETTINGS: &str = "/etc/stockade/npmrc";

pub(super) fn configure(upstream: &Upstream, setup: &mut TaskSetup) {
    let base = upstream.base();
    // npm, Yarn 1, bun and pnpm up to 10 read the first. Later versions of pnpm read the second.
    for prefix in ["npm_config", "pnpm_config"] {
        setup.set(&format!("{prefix}_registry"), base);
        setup.set(&format!("{prefix}_update_notifier"), false);
    }
    for name in ["YARN_NPM_REGISTRY_SERVER", "COREPACK_NPM_REGISTRY"] {
        setup.set(name, base.as_str().trim_end_matches('/'));
    }
    if base.scheme() == "http" {
        setup.set("YARN_UNSAFE_HTTP_WHITELIST", &upstream.fetcher.at.host);
    }
    // Each of these sends something other than a request for a package.
    setup.set("npm_config_audit", false);
    setup.set("YARN_ENABLE_TELEMETRY", false);
    // Node's own folder is read-only. A variable would override the task's `npm config set prefix`.
    setup.set("npm_config_globalconfig", GLOBAL_SETTINGS);
    setup
        .files
        .push((GLOBAL_SETTINGS, b"prefix=~/.local\n".to_vec()));
    setup.program_folders.insert(".local/bin");
}

pub(super) fn is_file(path: &str) -> bool {
    path.contains("/-/") && path.ends_with(".tgz")
}

pub(super) async fn answer(
    upstream: &Upstream,
    path: &str,
    headers: &HeaderMap,
    connection: &CancellationToken,
) -> Result<Option<Response<Body>>, Rejection> {
    let Some((name, route)) = Route::of(path) else {
        return Ok(None);
    };
    let package = upstream.package(name)?;
    let response = match route {
        Route::Tarball(version) => tarball(upstream, &package, version, connection).await?,
        Route::Version(wanted) => version(upstream, &package, wanted).await?,
        Route::Tags => {
            let (listing, slot) = list(upstream, &package, ABBREVIATED, Show::Permitted).await?;
            slot.respond(FULL, listing.shown_tags().to_string().into_bytes())
        }
        Route::Listing => {
            let accept = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok());
            let types = match accept.is_some_and(|accept| accept.contains("install-v1")) {
                true => ABBREVIATED,
                false => FULL,
            };
            let (listing, slot) = list(upstream, &package, types, Show::Permitted).await?;
            let text = off_thread(move || listing.into_text()).await;
            text.map_err(|error| unreadable(&package, error))?
                .respond(FULL, slot)
        }
    };
    Ok(Some(response))
}

#[derive(Debug, PartialEq)]
enum Route<'a> {
    Listing,
    Tags,
    /// By its number or a tag.
    Version(&'a str),
    Tarball(&'a str),
}

impl<'a> Route<'a> {
    /// The name of the package that a path is about, and what it asks for.
    fn of(path: &'a str) -> Option<(&'a str, Self)> {
        if let Some((name, version)) = tarball_name(path) {
            return Some((name, Self::Tarball(version)));
        }
        if let Some(rest) = path.strip_prefix("-/") {
            let name = rest.strip_prefix("package/")?.strip_suffix("/dist-tags")?;
            return Some((name, Self::Tags));
        }
        let path = path.strip_suffix('/').unwrap_or(path);
        let after_name = path.matches('/').count();
        match after_name.checked_sub(path.starts_with('@').into())? {
            0 if !path.is_empty() => Some((path, Self::Listing)),
            1 => path
                .rsplit_once('/')
                .map(|(name, version)| (name, Self::Version(version))),
            _ => None,
        }
    }
}

/// The package and version in `.../[@scope/]name/-/[@scope/]name-version.tgz`.
fn tarball_name(path: &str) -> Option<(&str, &str)> {
    let (folder, file) = path.strip_suffix(".tgz")?.rsplit_once("/-/")?;
    let mut segments = folder.rsplit('/');
    let bare = segments.next()?;
    let scope = segments
        .next()
        .filter(|scope| scope.starts_with('@'))
        .map_or(0, |scope| scope.len() + 1);
    let version = file
        .rsplit('/')
        .next()?
        .strip_prefix(bare)?
        .strip_prefix('-')?;
    Some((folder.get(folder.len() - bare.len() - scope..)?, version))
}

/// Fetches a listing, and remembers its files. It is denied if the policy hides every version.
async fn list(
    upstream: &Upstream,
    package: &PackageName,
    types: &'static str,
    show: Show,
) -> Result<(Listing, Slot), Rejection> {
    let url = upstream.url(&package.name().replace('/', "%2f"))?;
    let slot = upstream.fetcher.slot(package).await?;
    // Only the full listing has the dates.
    let needs_dates = upstream.task.gate.preview().reads_age(package);
    let types = if needs_dates { FULL } else { types };
    let mut document = Spooled::fetch(&upstream.fetcher, package, url, types, &slot).await?;
    let new = |show| Listing::new(upstream, package, document.url.clone(), show);
    let (mut listing, for_dates) = (new(show), needs_dates.then(|| new(Show::Nothing)));
    let read = off_thread(move || {
        if let Some(for_dates) = for_dates {
            listing = listing.with_dates_of(for_dates.read(document.text()?)?);
        }
        Ok((listing.read(document.text()?)?, slot))
    });
    let (listing, slot) = read.await.map_err(|error| unreadable(package, error))?;
    upstream.remember(package, listing.offered());
    listing.any_permitted()?;
    Ok((listing, slot))
}

async fn version(
    upstream: &Upstream,
    package: &PackageName,
    wanted: &str,
) -> Result<Response<Body>, Rejection> {
    let (listing, slot) = list(upstream, package, FULL, Show::Permitted).await?;
    let artifact = listing.find(wanted).ok_or_else(|| {
        Rejection::NotFound(format!(
            "the registry does not list {wanted:?} for {package}"
        ))
    })?;
    let preview = upstream.task.gate.preview().of_release(artifact.published);
    preview.may_install_file(package, &artifact.version, artifact.binary)?;
    let version = artifact.version.clone();
    let manifest = off_thread(move || listing.into_manifest(&version)).await;
    Ok(slot.respond(FULL, manifest.map_err(|error| unreadable(package, error))?))
}

async fn tarball(
    upstream: &Upstream,
    package: &PackageName,
    version: &str,
    connection: &CancellationToken,
) -> Result<Response<Body>, Rejection> {
    let listed = async {
        let (listing, _slot) = list(upstream, package, ABBREVIATED, Show::Nothing).await?;
        Ok(listing.offered().map(|file| (file.clone(), ())).collect())
    };
    let artifact = upstream.artifact(package, version, listed).await?;
    let preview = upstream.task.gate.preview().of_release(artifact.published);
    if !artifact.binary || preview.permits_scripts_outright(package, &artifact.version) {
        return upstream.download(package, &artifact, connection).await;
    }
    // It is permitted only for having no scripts. A publisher writes the listing and the tarball
    // separately, and npm runs what the tarball says, so the tarball is read first.
    let lease = upstream.admit(package, &artifact, connection).await?;
    let document = upstream.read(package, &artifact).await?;
    let inspected = off_thread(move || Ok((tarball_runs_code(&document.bytes)?, document)));
    let inspected = inspected.await;
    let (runs_code, document) = inspected.map_err(|error| unreadable(package, error))?;
    let lease = match runs_code {
        true => {
            let mut scripted = artifact;
            scripted.binary = false;
            upstream.admit(package, &scripted, connection).await?
        }
        false => lease,
    };
    let response = document
        .slot
        .respond("application/octet-stream", document.bytes);
    Ok(response.map(|body| holding(body, lease)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_name_a_package_and_a_part_of_it() {
        for (path, expected) in [
            ("a", Some(("a", Route::Listing))),
            ("@s/a/", Some(("@s/a", Route::Listing))),
            ("a/latest", Some(("a", Route::Version("latest")))),
            ("@s/a/1.0.0", Some(("@s/a", Route::Version("1.0.0")))),
            ("-/package/@s/a/dist-tags", Some(("@s/a", Route::Tags))),
            ("x/@s/a/-/a-1.tgz", Some(("@s/a", Route::Tarball("1")))),
            ("", None),
            ("@s", None),
            ("-/whoami", None),
            ("a/1/more", None),
        ] {
            assert_eq!(Route::of(path), expected, "{path}");
        }
    }
}
