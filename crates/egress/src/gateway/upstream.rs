//! One upstream registry, and the steps that are the same for every kind: list, filter, download.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use http::Response;
use jiff::Timestamp;
use stockade_policy::{Companion, Denial, PackageName, Registry};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::apt::suites::Suites;
use super::checksum::Checksum;
use super::fetch::{Document, Fetcher};
use super::files::RegistryFile;
use super::release_date::ReleaseDates;
use crate::body::{Body, holding};
use crate::destination::{Destination, is_localhost};
use crate::error::Error;
use crate::gate::Lease;
use crate::lock::lock;
use crate::rejection::{Rejection, malformed};
use crate::secrets::Secrets;
use crate::task::Task;

/// The most files whose addresses are remembered between a listing and a download.
const MOST_REMEMBERED: usize = 100_000;
const MOST_FILE_HOSTS: usize = 64;

/// One registry.
pub(crate) struct Upstream {
    pub(super) task: Arc<Task>,
    pub(super) registry: Registry,
    pub(super) fetcher: Fetcher,
    /// The further hosts that the operator named for it.
    pub(super) hosts: Vec<Destination>,
    /// The hosts that its listings have linked to, or at which the task has asked for its files.
    file_hosts: Mutex<Vec<Destination>>,
    remembered: Mutex<HashMap<PackageName, Vec<Artifact>>>,
    /// The pattern of a crate's address, which a cargo registry is asked for once.
    pub(super) cargo_downloads: OnceCell<String>,
    pub(super) companion: Option<Companion>,
    /// Where Go's checksum database is, which is found out once.
    pub(super) go_checksums: OnceCell<Url>,
    pub(super) apt_suites: Suites,
    pub(super) dates: ReleaseDates,
    /// The host of apt's security archive, if the registry names one.
    pub(super) apt_security: Option<Destination>,
}

/// One file that a registry offers.
#[derive(Clone)]
pub(super) struct Artifact {
    /// What a download asks for: a file name on PyPI, and elsewhere the version.
    pub(super) key: String,
    pub(super) version: String,
    pub(super) binary: bool,
    pub(super) url: Url,
    /// The digest that the registry lists for it.
    pub(super) checksum: Option<Checksum>,
    /// When it was published, if that is known.
    pub(super) published: Option<Timestamp>,
}

impl Upstream {
    pub(super) fn new(
        task: &Arc<Task>,
        registry: Registry,
        settings: stockade_policy::Upstream,
        secrets: &Secrets,
    ) -> Result<Self, Error> {
        Ok(Self {
            task: task.clone(),
            registry,
            companion: settings.companion.clone(),
            go_checksums: OnceCell::new(),
            apt_suites: Suites::default(),
            dates: ReleaseDates::default(),
            apt_security: match &settings.companion {
                Some(Companion::Security(url)) => Destination::of_url(url).map(|(to, _)| to),
                _ => None,
            },
            hosts: settings.hosts.iter().cloned().map(Into::into).collect(),
            file_hosts: Mutex::default(),
            fetcher: Fetcher::new(task, registry, settings, secrets)?,
            remembered: Mutex::default(),
            cargo_downloads: OnceCell::new(),
        })
    }

    /// The upstream's URL, with a final `/` and no credentials.
    pub(super) fn base(&self) -> &Url {
        &self.fetcher.base
    }

    pub(super) fn url(&self, path: &str) -> Result<Url, Rejection> {
        format!("{}{path}", self.base()).parse().map_err(malformed)
    }

    /// The denial of `to`, if all that stands in the way is that no permit leads there.
    pub(super) fn unpermitted(&self, to: &Destination) -> Option<Denial> {
        self.task.gate.refuse_off_limits(to).ok()?;
        let denial = self.task.gate.preview().may_reach(to).err();
        denial.filter(|denial| !denial.is_forbid())
    }

    /// Whether a task that is given `url` would ask the gateway for it, and be answered.
    pub(super) fn offer_files_at(&self, url: &Url) -> bool {
        let Some((to, tls)) = Destination::of_url(url) else {
            return false;
        };
        if url.origin() == self.base().origin() {
            return self.unpermitted(&to).is_some();
        }
        // Clients reach `localhost` without the proxy, and distrust a second host that has no TLS.
        tls && (self.hosts.contains(&to)
            || (!is_localhost(&to.host)
                && self.unpermitted(&to).is_some()
                && self.note_files_at(&to)))
    }

    /// False if there is no room to remember it.
    pub(super) fn note_files_at(&self, to: &Destination) -> bool {
        let mut hosts = lock(&self.file_hosts);
        if !hosts.contains(to) && hosts.len() < MOST_FILE_HOSTS {
            hosts.push(to.clone());
        }
        hosts.contains(to)
    }

    pub(super) fn has_files_at(&self, to: &Destination) -> bool {
        lock(&self.file_hosts).contains(to)
    }

    /// The package called `name`, if some version of it could be permitted. Only then may the
    /// upstream hear of it.
    pub(super) fn package(&self, name: &str) -> Result<PackageName, Rejection> {
        let package = PackageName::new(self.registry, name).map_err(malformed)?;
        self.task.gate.preview().may_install(&package)?;
        Ok(package)
    }

    /// Whether the age of this version matters, so that the upstream may be asked for its date.
    pub(super) fn needs_date(&self, package: &PackageName, version: &str, binary: bool) -> bool {
        let preview = self.task.gate.preview();
        preview.reads_age(package)
            && preview
                .may_install_version(package, version, binary)
                .is_ok()
    }

    /// Remembers a package's files, and keeps the entries of those that are permitted. When none
    /// is, the last one's denial.
    pub(super) async fn permitted<T>(
        &self,
        package: &PackageName,
        listed: Vec<(Artifact, T)>,
    ) -> Result<Vec<(Artifact, T)>, Rejection> {
        self.remember(package, listed.iter().map(|(artifact, _)| artifact));
        let preview = self.task.gate.preview();
        let mut decisions = HashMap::new();
        let (mut kept, mut denied) = (Vec::new(), None);
        for (artifact, entry) in listed {
            let key = (
                artifact.version.clone(),
                artifact.binary,
                artifact.published,
            );
            match decisions.entry(key).or_insert_with(|| {
                preview.of_release(artifact.published).may_install_file(
                    package,
                    &artifact.version,
                    artifact.binary,
                )
            }) {
                Ok(()) => kept.push((artifact, entry)),
                Err(denial) => denied = Some(denial.clone()),
            }
            tokio::task::coop::consume_budget().await;
        }
        denied
            .filter(|_| kept.is_empty())
            .map_or(Ok(kept), |denial| Err(denial.into()))
    }

    pub(super) fn remember<'a>(
        &self,
        package: &PackageName,
        listed: impl Iterator<Item = &'a Artifact>,
    ) {
        let mut remembered = lock(&self.remembered);
        if remembered
            .values()
            .map(|files| files.len() + 1)
            .sum::<usize>()
            > MOST_REMEMBERED
        {
            remembered.clear();
        }
        remembered.insert(package.clone(), listed.cloned().collect());
    }

    /// The file `key` of a package. `list` is awaited unless an earlier listing had it.
    pub(super) async fn artifact<T>(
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
        self.remember(package, listed.iter().map(|(artifact, _)| artifact));
        let found = listed
            .into_iter()
            .map(|(artifact, _)| artifact)
            .find(|file| file.key == key);
        found.ok_or_else(|| {
            Rejection::NotFound(format!("the registry does not list {key:?} for {package}"))
        })
    }

    /// Asks the gate for one file. A revision that withdraws it cancels `connection`.
    pub(super) async fn admit(
        &self,
        package: &PackageName,
        artifact: &Artifact,
        connection: &CancellationToken,
    ) -> Result<Lease, Denial> {
        self.task
            .gate
            .admit_install(
                package,
                &artifact.version,
                artifact.binary,
                artifact.published,
                connection.clone(),
            )
            .await
    }

    /// Streams a file to the task, if it is permitted.
    pub(super) async fn download(
        &self,
        package: &PackageName,
        artifact: &Artifact,
        connection: &CancellationToken,
    ) -> Result<Response<Body>, Rejection> {
        let lease = self.admit(package, artifact, connection).await?;
        let response = self.file(package, artifact).serve(connection).await?;
        Ok(response.map(|body| holding(body, lease)))
    }

    /// Reads a file that has been admitted into memory.
    pub(super) async fn read(
        &self,
        package: &PackageName,
        artifact: &Artifact,
    ) -> Result<Document, Rejection> {
        self.file(package, artifact).read().await
    }

    fn file(&self, package: &PackageName, artifact: &Artifact) -> RegistryFile<'_> {
        RegistryFile {
            task: &self.task,
            fetcher: &self.fetcher,
            what: format!("{package}@{}", artifact.version),
            url: artifact.url.clone(),
            checksum: artifact.checksum.clone(),
        }
    }
}
