//! Python's package index: the simple API as HTML and JSON, a release's JSON, and the files.

mod listing;
mod pages;

use std::io::{BufReader, Read};

use http::{HeaderMap, Response};
use serde::Deserialize;
use serde_json::{Map, Value};
use stockade_policy::PackageName;
use tokio_util::sync::CancellationToken;

use self::listing::{File, list, project_of};
use self::pages::Links;
use super::fetch::{Slot, off_thread};
use super::spool::Spooled;
use super::upstream::{Artifact, Upstream};
use crate::body::Body;
use crate::rejection::Rejection;
use crate::setup::TaskSetup;

/// Added to a file's name to ask for its metadata alone.
const METADATA: &str = ".metadata";
const LONGEST_RELEASE: u64 = 8 * 1024 * 1024;

pub(super) fn configure(upstream: &Upstream, setup: &mut TaskSetup) {
    for name in ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"] {
        setup.set(name, upstream.base().as_str().trim_end_matches('/'));
    }
    // The check asks the index about pip itself.
    setup.set("PIP_DISABLE_PIP_VERSION_CHECK", 1);
    if upstream.base().scheme() == "http" {
        setup.set("PIP_TRUSTED_HOST", &upstream.fetcher.at.host);
    }
    setup.program_folders.insert(".local/bin");
}

pub(super) fn is_file(path: &str) -> bool {
    path.trim_end_matches(METADATA).ends_with(listing::WHEEL)
}

/// What a path asks for.
#[derive(Debug, PartialEq)]
pub(super) enum Route<'a> {
    Listing(&'a str),
    /// A project, and a version unless the latest is meant.
    Release(&'a str, Option<&'a str>),
    /// A project, and the name of a file or of its metadata.
    File(&'a str, &'a str),
}

impl<'a> Route<'a> {
    /// For a path beneath the index's URL.
    fn in_index(path: &'a str) -> Option<Self> {
        match *path.split('/').collect::<Vec<_>>() {
            [""] | ["", _] => None,
            [project] | [project, ""] => Some(Self::Listing(project)),
            [project, file] if !is_file(file) => Some(Self::File(project, file)),
            _ => Self::anywhere(path),
        }
    }

    /// For a whole path, of which only the end is known.
    pub(super) fn anywhere(path: &'a str) -> Option<Self> {
        match *path.trim_end_matches('/').split('/').collect::<Vec<_>>() {
            ["", "simple", project] => Some(Self::Listing(project)),
            [.., "pypi", project, "json"] => Some(Self::Release(project, None)),
            [.., "pypi", project, version, "json"] => Some(Self::Release(project, Some(version))),
            [.., file] => {
                let project = project_of(file.strip_suffix(METADATA).unwrap_or(file))?;
                Some(Self::File(project, file))
            }
            [] => None,
        }
    }

    pub(super) async fn answer(
        self,
        upstream: &Upstream,
        headers: &HeaderMap,
        connection: &CancellationToken,
    ) -> Result<Response<Body>, Rejection> {
        let (Self::Listing(name) | Self::Release(name, _) | Self::File(name, _)) = self;
        let package = upstream.package(name)?;
        match self {
            Self::Listing(_) => simple(upstream, &package, headers).await,
            Self::Release(_, version) => release(upstream, &package, version).await,
            Self::File(_, file) => {
                let artifact = find(upstream, &package, file).await?;
                upstream.download(&package, &artifact, connection).await
            }
        }
    }
}

pub(super) async fn answer(
    upstream: &Upstream,
    path: &str,
    headers: &HeaderMap,
    connection: &CancellationToken,
) -> Result<Option<Response<Body>>, Rejection> {
    match Route::in_index(path) {
        Some(route) => route.answer(upstream, headers, connection).await.map(Some),
        None => Ok(None),
    }
}

/// The file, or its metadata, as the index lists it.
pub(super) async fn find(
    upstream: &Upstream,
    package: &PackageName,
    file: &str,
) -> Result<Artifact, Rejection> {
    let name = file.strip_suffix(METADATA).unwrap_or(file);
    let listed = async { Ok(list(upstream, package).await?.0) };
    let mut artifact = upstream.artifact(package, name, listed).await?;
    if name != file {
        let path = format!("{}{METADATA}", artifact.url.path());
        artifact.url.set_path(&path);
        artifact.checksum = None;
    }
    Ok(artifact)
}

async fn simple(
    upstream: &Upstream,
    package: &PackageName,
    headers: &HeaderMap,
) -> Result<Response<Body>, Rejection> {
    let (listed, slot) = list(upstream, package).await?;
    let files = upstream.permitted(package, listed).await?;
    let (content_type, page) = match pages::prefers_json(headers) {
        true => (
            pages::JSON,
            pages::json(&mut Links::new(upstream, package), &files),
        ),
        false => (pages::HTML, pages::html(upstream, package, &files)),
    };
    Ok(slot.respond(content_type, page.into_bytes()))
}

/// The files come from the simple API, so the two cannot disagree about what is permitted.
async fn release(
    upstream: &Upstream,
    package: &PackageName,
    wanted: Option<&str>,
) -> Result<Response<Body>, Rejection> {
    let (listed, slot) = list(upstream, package).await?;
    let of_version = |files: &[File], version: &str| {
        let same = |file: &&File| listing::same_version(&file.0.version, version);
        files.iter().filter(same).cloned().collect::<Vec<_>>()
    };
    let offered = wanted.and_then(|version| of_version(&listed, version).pop());
    let files = upstream.permitted(package, listed).await?;
    let version = wanted.or_else(|| listing::latest(&files));
    let chosen = version.map(|version| of_version(&files, version));
    let chosen = chosen.unwrap_or_default();
    let Some((first, _)) = chosen.first() else {
        if let Some((file, _)) = offered {
            let preview = upstream.task.gate.preview().of_release(file.published);
            preview.may_install_file(package, &file.version, file.binary)?;
        }
        let missing = format!("the registry does not list that version of {package}");
        return Err(Rejection::NotFound(missing));
    };
    let info = info(upstream, package, &first.version, &slot).await;
    let all = wanted.is_none().then_some(files.as_slice());
    let page = pages::release(&mut Links::new(upstream, package), info, &chosen, all);
    Ok(slot.respond("application/json", page.into_bytes()))
}

/// The registry's own description of a release. Many mirrors have none, and a client then reads
/// the dependencies from the files.
async fn info(
    upstream: &Upstream,
    package: &PackageName,
    version: &str,
    slot: &Slot,
) -> Option<Map<String, Value>> {
    #[derive(Deserialize)]
    struct Release {
        info: Map<String, Value>,
    }
    let top = upstream.base().as_str().strip_suffix("/simple/")?;
    let url = format!("{top}/pypi/{}/{version}/json", package.name());
    let (fetcher, url) = (&upstream.fetcher, url.parse().ok()?);
    let document = Spooled::fetch(fetcher, package, url, "application/json", slot).await;
    let mut document = document.ok()?;
    let read = off_thread(move || {
        let text = BufReader::new(document.text()?.take(LONGEST_RELEASE));
        Ok(serde_json::from_reader::<_, Release>(text)?.info)
    });
    read.await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_name_a_project_and_a_part_of_it() {
        use Route::{File, Listing, Release};
        let wheel = "a_b-1-py3-none-any.whl.metadata";
        for (path, expected) in [
            ("a/", Some(Listing("a"))),
            ("a/a-1.zip", Some(File("a", "a-1.zip"))),
            (&format!("other/{wheel}"), Some(File("a_b", wheel))),
            ("x/y/a-2f-1-rc.zip", Some(File("a-2f", "a-2f-1-rc.zip"))),
            ("/pypi/pypi/a/json", Some(Release("a", None))),
            ("/pypi/a/1.0/json/", Some(Release("a", Some("1.0")))),
            ("", None),
            ("x/y/main.zip", None),
        ] {
            assert_eq!(Route::in_index(path), expected, "{path}");
        }
    }
}
