//! Debian's archives, for apt.
//!
//! An archive's lists are signed, so they pass unchanged and apt verifies them. The gateway reads
//! them as well, to learn which package and version each file is. A package may have maintainer
//! scripts and triggers, so none is `binary`.

mod index;
mod release;
pub(super) mod suites;

use std::sync::Arc;

use http::Response;
use hyper::ext::ReasonPhrase;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use stockade_policy::{Companion, PackageName, Registry};
use tokio_util::sync::CancellationToken;
use url::Url;

use self::release::{Listed, Release};
use super::fetch::{Accept, Document, unreadable};
use super::files::RegistryFile;
use super::upstream::{Artifact, Upstream};
use crate::body::Body;
use crate::destination::Destination;
use crate::lock::lock;
use crate::rejection::{Rejection, malformed};
use crate::request::Wanted;
use crate::setup::{BUNDLE, TaskSetup};

const CONFIG: &str = "/etc/stockade/apt.conf";
/// The folders at which the sources of stock images have their archives.
const STOCK_ARCHIVES: [&str; 4] = ["debian", "debian-security", "ubuntu", "ubuntu-ports"];
const SECURITY: &str = "-security";
/// Where a package is sought for a task whose lists are older than itself, as from a snapshot.
const USUAL_SUITES: [&str; 2] = ["stable", "oldstable"];
/// A task chooses the names of suites, and they go upstream.
const MOST_SUITES: usize = 32;
const LONGEST_SUITE_PATH: usize = 128;
/// apt escapes `+` as well, which some servers would take for a space.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'+').add(b'?');

/// A request's place in one of the registry's archives.
struct Place {
    archive: Url,
    path: String,
}

pub(super) fn configure(setup: &mut TaskSetup) {
    // apt has no variable for its authorities. Release files do not name the patches of lists.
    let config = format!("Acquire::https::CAInfo \"{BUNDLE}\";\nAcquire::PDiffs \"false\";\n");
    setup.files.push((CONFIG, config.into_bytes()));
    setup.set("APT_CONFIG", CONFIG);
    setup.set("DEBIAN_FRONTEND", "noninteractive");
}

/// Whether the gateway answers `wanted` from this registry.
pub(super) fn claims(upstream: &Upstream, wanted: &Wanted) -> bool {
    upstream.registry == Registry::Apt && place(upstream, wanted).is_some()
}

/// The registry's archive of security updates. Debian keeps it beside the main one.
fn security_archive(upstream: &Upstream) -> Url {
    let (mut url, suffix) = match &upstream.companion {
        Some(Companion::Security(url)) => (url.clone(), ""),
        _ => (upstream.base().clone(), SECURITY),
    };
    let path = match url.path().trim_end_matches('/') {
        "" if !suffix.is_empty() => format!("/debian{suffix}/"),
        path => format!("{path}{suffix}/"),
    };
    url.set_path(&path);
    url
}

fn place(upstream: &Upstream, wanted: &Wanted) -> Option<Place> {
    let path = wanted.path.as_str();
    let at = |archive: Url, path: &str| Place {
        archive,
        path: percent_decode_str(path).decode_utf8_lossy().into(),
    };
    let (security, base) = (security_archive(upstream), upstream.base());
    for archive in [&security, base] {
        if Destination::of_url(archive).is_some_and(|(to, _)| to == wanted.to)
            && let Some(rest) = path.strip_prefix(archive.path())
        {
            return Some(at(archive.clone(), rest));
        }
    }
    // An image's own sources name its distribution's servers. The registry stands in for those
    // that the task has no permit for.
    let (name, rest) = path.strip_prefix('/')?.split_once('/')?;
    let is_stock = !wanted.tls
        && STOCK_ARCHIVES.contains(&name)
        && (rest.starts_with("dists/") || rest.starts_with("pool/"))
        && upstream.task.gate.preview().may_reach(&wanted.to).is_err();
    let archive = match name.ends_with(SECURITY) {
        true => security,
        false if base.path() == "/" => beneath(base, &format!("{name}/")).ok()?,
        false => base.clone(),
    };
    is_stock.then(|| at(archive, rest))
}

fn beneath(folder: &Url, path: &str) -> Result<Url, Rejection> {
    let path = utf8_percent_encode(path, ESCAPED);
    format!("{folder}{path}").parse().map_err(malformed)
}

pub(super) async fn answer(
    upstream: &Upstream,
    wanted: &Wanted,
    connection: &CancellationToken,
) -> Result<Option<Response<Body>>, Rejection> {
    let Some(place) = place(upstream, wanted) else {
        return Ok(None);
    };
    let answer = match place.path.rsplit_once('.') {
        Some((_, "deb" | "ddeb" | "udeb")) => package(upstream, &place, connection).await,
        _ => list(upstream, &place, connection).await,
    };
    // apt shows only the status line of an error.
    Ok(Some(answer.unwrap_or_else(|rejection| {
        upstream.task.gate.record_rejection(&rejection);
        let mut response = rejection.response();
        let summary = rejection.summary();
        let summary = summary.replace(|c: char| !c.is_ascii_graphic(), " ");
        if let Ok(phrase) = ReasonPhrase::try_from(summary) {
            response.extensions_mut().insert(phrase);
        }
        response
    })))
}

/// Serves a suite's Release file, or a list that it names.
async fn list(
    upstream: &Upstream,
    place: &Place,
    connection: &CancellationToken,
) -> Result<Response<Body>, Rejection> {
    let (suite, name) = Suite::of(upstream, place)?;
    if matches!(name, "InRelease" | "Release" | "Release.gpg") {
        let document = suite.fetch(name).await?;
        if name != "Release.gpg" {
            suite.keep(Release::parse(&suite.root, &document.bytes)?);
        }
        let kind = "application/octet-stream";
        return Ok(document.slot.respond(kind, document.bytes));
    }
    let release = suite.release().await?;
    let listed = release.file(name).ok_or_else(|| {
        Rejection::NotFound("the apt gateway serves only Release files, the lists that they name, and binary packages".into())
    })?;
    let response = match listed.checksum {
        Some(_) => suite.file(&listed)?.serve(connection).await?,
        None => {
            let Document { slot, bytes, .. } = suite.fetch(name).await?;
            slot.respond("application/octet-stream", bytes)
        }
    };
    release.note_served(listed);
    Ok(response)
}

/// Serves a package's file, as the package and version that the archive lists it for.
async fn package(
    upstream: &Upstream,
    place: &Place,
    connection: &CancellationToken,
) -> Result<Response<Body>, Rejection> {
    let url = beneath(&place.archive, &place.path)?;
    // Another list may still have the file.
    let mut failure = None;
    let mut note = |rejection| {
        if !matches!(rejection, Rejection::NotFound(_)) {
            failure.get_or_insert(rejection);
        }
    };
    for suite in Suite::that_could_list(upstream, place, &url) {
        let Ok(release) = suite.release().await.map_err(&mut note) else {
            continue;
        };
        let path = url.as_str().strip_prefix(release.root.as_str());
        let path = percent_decode_str(path.unwrap_or_default()).decode_utf8_lossy();
        for listed in release.indexes_for(&path) {
            let index = suite.index(&listed).await.map_err(&mut note);
            let Some(deb) = index.ok().and_then(|index| index.get(&*path).cloned()) else {
                continue;
            };
            let package = PackageName::new(upstream.registry, &deb.package)
                .map_err(|invalid| unreadable(&listed.name, invalid))?;
            let published = match upstream.needs_date(&package, &deb.version, false) {
                true => {
                    upstream
                        .dates
                        .of_file(&upstream.fetcher, &package, &url)
                        .await
                }
                false => None,
            };
            let artifact = Artifact {
                key: path.into(),
                version: deb.version.into(),
                binary: false,
                url,
                checksum: deb.checksum,
                published,
            };
            return upstream.download(&package, &artifact, connection).await;
        }
    }
    Err(failure.unwrap_or_else(|| {
        Rejection::NotFound("the archive does not list this file now: run `apt-get update`".into())
    }))
}

/// One suite of an archive, such as `dists/bookworm/`, or the one folder of a flat archive.
struct Suite<'a> {
    upstream: &'a Upstream,
    folder: Url,
    /// What the paths of its packages start from.
    root: Url,
}

impl<'a> Suite<'a> {
    /// The suite that holds a list, and the list's path in there.
    fn of<'p>(upstream: &'a Upstream, place: &'p Place) -> Result<(Self, &'p str), Rejection> {
        let path = place.path.as_str();
        let dists = format!("/{path}").find("/dists/");
        let (root, rest) = path.split_at(dists.unwrap_or(0));
        let name = match dists {
            Some(_) => rest.splitn(3, '/').nth(2).unwrap_or_default(),
            None => match rest.find("by-hash/") {
                Some(start) => rest.split_at(start).1,
                None => rest.rsplit('/').next().unwrap_or_default(),
            },
        };
        let folder = path.strip_suffix(name).unwrap_or_default();
        let is_plain = |part: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.+~".contains(c);
            !part.starts_with('.') && part.chars().all(allowed)
        };
        if folder.len() > LONGEST_SUITE_PATH || !folder.split('/').all(is_plain) {
            return Err(malformed("this is not the path of a suite"));
        }
        let suite = Self {
            upstream,
            folder: beneath(&place.archive, folder)?,
            root: beneath(&place.archive, if dists.is_some() { root } else { folder })?,
        };
        Ok((suite, name))
    }

    /// The suites that the task has read from the archive that holds `url`, or else the usual ones.
    fn that_could_list(upstream: &'a Upstream, place: &Place, url: &Url) -> Vec<Self> {
        let suite = |folder: &Url, root: &Url| Self {
            upstream,
            folder: folder.clone(),
            root: root.clone(),
        };
        let known = lock(&upstream.apt_suites.0);
        let read = known.iter().filter_map(|(folder, release)| {
            let root = &release.as_ref()?.root;
            let is_above = url.as_str().starts_with(root.as_str());
            is_above.then(|| suite(folder, root))
        });
        let is_security = place.archive == security_archive(upstream);
        let suffix = if is_security { SECURITY } else { "" };
        let usual: Vec<_> = USUAL_SUITES
            .into_iter()
            .flat_map(|name| beneath(&place.archive, &format!("dists/{name}{suffix}/")))
            .collect();
        let read: Vec<_> = read.collect();
        match read.iter().all(|suite| usual.contains(&suite.folder)) {
            true => Vec::from_iter(usual.iter().map(|folder| suite(folder, &place.archive))),
            false => read,
        }
    }

    /// Fetches one of its files that has no checksum, and so is never cached.
    async fn fetch(&self, name: &str) -> Result<Document, Rejection> {
        {
            let mut known = lock(&self.upstream.apt_suites.0);
            if known.len() >= MOST_SUITES && !known.contains_key(&self.folder) {
                let problem = format!("a task may use {MOST_SUITES} suites of apt's archives");
                return Err(malformed(problem));
            }
            known.entry(self.folder.clone()).or_default();
        }
        let url = beneath(&self.folder, name)?;
        let fetcher = &self.upstream.fetcher;
        fetcher.document(url.clone(), url, Accept::File).await
    }

    fn keep(&self, release: Release) -> Arc<Release> {
        let release = Arc::new(release);
        lock(&self.upstream.apt_suites.0).insert(self.folder.clone(), Some(release.clone()));
        release
    }

    /// The Release file that the task was last given, or else the archive's.
    async fn release(&self) -> Result<Arc<Release>, Rejection> {
        let known = lock(&self.upstream.apt_suites.0).get(&self.folder).cloned();
        if let Some(release) = known.flatten() {
            return Ok(release);
        }
        for name in ["InRelease", "Release"] {
            match self.fetch(name).await {
                Ok(document) => return Ok(self.keep(Release::parse(&self.root, &document.bytes)?)),
                Err(Rejection::NotFound(_)) => {}
                Err(rejection) => return Err(rejection),
            }
        }
        Ok(self.keep(Release::absent(&self.root)))
    }

    fn file(&self, listed: &Listed) -> Result<RegistryFile<'a>, Rejection> {
        let url = beneath(&self.folder, &listed.path)?;
        Ok(RegistryFile {
            task: &self.upstream.task,
            fetcher: &self.upstream.fetcher,
            what: format!("{}{}", self.folder, listed.name),
            url,
            checksum: listed.checksum.clone(),
        })
    }

    async fn index(&self, listed: &Listed) -> Result<Arc<index::Index>, Rejection> {
        match listed.checksum {
            Some(_) => index::shared(self.file(listed)?, &listed.name).await,
            None => index::read(self.fetch(&listed.path).await?, &listed.name, None).await,
        }
    }
}
