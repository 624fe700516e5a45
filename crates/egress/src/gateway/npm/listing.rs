//! Filters a package's listing. Real ones pass 100 MB, so only one version is in memory at a time.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::rc::Rc;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};
use stockade_policy::{Denial, PackageName};
use url::Url;

use super::scripts::runs_code;
use crate::gate::Preview;
use crate::gateway::checksum::Checksum;
use crate::gateway::release_date;
use crate::gateway::spool::{Rationed, Spool};
use crate::gateway::upstream::{Artifact, Upstream};

/// The longest manifest, list of tags or list of times.
const LONGEST_ENTRY: u64 = 8 * 1024 * 1024;
const ENTRY_TOO_LONG: &str = "one entry in it is longer than 8MiB";
/// With the two below, this bounds what is kept in memory about the versions.
const MOST_VERSIONS: usize = 100_000;
const LONGEST_VERSION: usize = 256;
const MOST_ADDRESS_BYTES: usize = 32 * 1024 * 1024;
const LATEST: &str = "latest";

/// Which versions' manifests are wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Show {
    Permitted,
    Nothing,
}

pub(super) struct Listing {
    package: PackageName,
    /// None if no version is to be shown.
    policy: Option<Preview>,
    page: Url,
    tarball_prefix: String,
    offered: BTreeMap<String, Artifact>,
    address_bytes: usize,
    /// Where the manifest of each permitted version is in `text`.
    shown: BTreeMap<String, Range<u64>>,
    text: Spool,
    denied: Option<Denial>,
    tags: BTreeMap<String, Value>,
    time: BTreeMap<String, Value>,
    modified: Option<Value>,
}

impl Listing {
    /// An empty listing, for the text that came from `page`.
    pub(super) fn new(upstream: &Upstream, package: &PackageName, page: Url, show: Show) -> Self {
        let bare = package.name().rsplit('/').next().unwrap_or_default();
        Self {
            package: package.clone(),
            policy: (show == Show::Permitted).then(|| upstream.task.gate.preview()),
            page,
            tarball_prefix: format!("{}{}/-/{bare}-", upstream.base(), package.name()),
            offered: BTreeMap::new(),
            address_bytes: 0,
            shown: BTreeMap::new(),
            text: Spool::new(),
            denied: None,
            tags: BTreeMap::new(),
            time: BTreeMap::new(),
            modified: None,
        }
    }

    /// Takes the versions' dates from an earlier reading, since they mostly come after the versions.
    pub(super) fn with_dates_of(self, earlier: Self) -> Self {
        Self {
            time: earlier.time,
            ..self
        }
    }

    pub(super) fn read(mut self, text: impl Read) -> io::Result<Self> {
        let ration = Rc::new(Cell::new(LONGEST_ENTRY));
        let text = BufReader::new(Rationed::new(text, ration.clone(), ENTRY_TOO_LONG));
        let mut parser = serde_json::Deserializer::from_reader(text);
        self.text.push(br#"{"versions":{"#)?;
        let whole = Object {
            listing: &mut self,
            ration: &ration,
            holds_versions: false,
        };
        whole.deserialize(&mut parser)?;
        parser.end()?;
        self.point_latest_at_a_permitted_version();
        Ok(self)
    }

    /// Every version that the registry has, permitted or not.
    pub(super) fn offered(&self) -> impl Iterator<Item = &Artifact> {
        self.offered.values()
    }

    /// Fails with the last denial if the policy hid every version.
    pub(super) fn any_permitted(&self) -> Result<(), Denial> {
        let denied = self.denied.clone().filter(|_| self.shown.is_empty());
        denied.map_or(Ok(()), Err)
    }

    /// The version with this number or tag.
    pub(super) fn find(&self, wanted: &str) -> Option<&Artifact> {
        let tagged = || self.offered.get(self.tags.get(wanted)?.as_str()?);
        self.offered.get(wanted).or_else(tagged)
    }

    pub(super) fn shown_tags(&self) -> Value {
        let shown = self.tags.iter().filter(|(_, to)| self.is_shown(to));
        Value::from_iter(shown.map(|(tag, to)| (tag, to.clone())))
    }

    /// The manifest of one permitted version.
    pub(super) fn into_manifest(mut self, version: &str) -> io::Result<Vec<u8>> {
        let place = self.shown.get(version);
        let place = place.ok_or_else(|| io::Error::other("the policy has just changed"))?;
        self.text.part(place.start, place.end - place.start)
    }

    /// The listing as the task gets it.
    pub(super) fn into_text(mut self) -> io::Result<Spool> {
        self.time.retain(|key, _| {
            self.shown.contains_key(key) || matches!(key.as_str(), "created" | "modified")
        });
        let members = [
            ("name", Some(self.package.name().into())),
            ("dist-tags", Some(self.shown_tags())),
            ("time", (!self.time.is_empty()).then(|| json!(self.time))),
            ("modified", self.modified),
        ];
        self.text.push(b"}")?;
        for (key, value) in members {
            if let Some(value) = value {
                self.text.push(format!(",\"{key}\":{value}").as_bytes())?;
            }
        }
        self.text.push(b"}")?;
        Ok(self.text)
    }

    /// Takes in one version. If it is permitted, its manifest is shown, pointing at the gateway.
    fn add(&mut self, version: String, mut manifest: Value) -> io::Result<()> {
        let Some(artifact) = self.artifact(&version, &mut manifest) else {
            return Ok(());
        };
        self.address_bytes += artifact.url.as_str().len();
        if self.offered.len() == MOST_VERSIONS || self.address_bytes > MOST_ADDRESS_BYTES {
            return Err(io::Error::other(
                "it has more than 100,000 versions, or more than 32MiB of their addresses",
            ));
        }
        let decide = |policy: &Preview| {
            policy.of_release(artifact.published).may_install_file(
                &self.package,
                &version,
                artifact.binary,
            )
        };
        match self.policy.as_ref().map(decide) {
            Some(Ok(())) => {
                let comma = if self.shown.is_empty() { "" } else { "," };
                let key = format!("{comma}{}:", json!(version));
                self.text.push(key.as_bytes())?;
                let start = self.text.length();
                self.text.push(&serde_json::to_vec(&manifest)?)?;
                self.shown
                    .insert(version.clone(), start..self.text.length());
            }
            Some(Err(denial)) => self.denied = Some(denial),
            None => {}
        }
        self.offered.insert(version, artifact);
        Ok(())
    }

    /// None for a version that is malformed, or listed a second time.
    fn artifact(&self, version: &str, manifest: &mut Value) -> Option<Artifact> {
        if version.len() > LONGEST_VERSION || self.offered.contains_key(version) {
            return None;
        }
        let binary = !runs_code(manifest);
        let dist = manifest.get_mut("dist")?;
        let listed = |key| dist.get(key)?.as_str();
        let checksum = listed("integrity").and_then(Checksum::integrity);
        let checksum = checksum.or_else(|| Checksum::sha1(listed("shasum")?));
        let tarball = dist.get_mut("tarball")?;
        let url = self.page.join(tarball.as_str()?).ok()?;
        *tarball = format!("{}{version}.tgz", self.tarball_prefix).into();
        Some(Artifact {
            key: version.into(),
            version: version.into(),
            binary,
            url,
            checksum,
            published: (self.time.get(version).and_then(Value::as_str))
                .and_then(release_date::parse),
        })
    }

    fn is_shown(&self, version: &Value) -> bool {
        version
            .as_str()
            .is_some_and(|version| self.shown.contains_key(version))
    }

    /// Clients resolve a bare name to `latest`. A prerelease gets it only if there is no release.
    fn point_latest_at_a_permitted_version(&mut self) {
        if self.tags.get(LATEST).is_some_and(|to| self.is_shown(to)) {
            return;
        }
        let highest = self.shown.keys().max_by_key(|version| {
            let version = semver::Version::parse(version).ok();
            version.map(|version| (version.pre.is_empty(), version))
        });
        if let Some(highest) = highest {
            self.tags.insert(LATEST.into(), highest.as_str().into());
        }
    }
}

/// Reads the listing's outer object, or its `versions`, one member at a time.
struct Object<'a> {
    listing: &'a mut Listing,
    /// How much more the parser may read for the present member.
    ration: &'a Cell<u64>,
    holds_versions: bool,
}

impl<'de> DeserializeSeed<'de> for Object<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        let Self {
            listing, ration, ..
        } = self;
        while let Some(key) = members.next_key::<String>()? {
            match key.as_str() {
                _ if self.holds_versions => listing
                    .add(key, members.next_value()?)
                    .map_err(M::Error::custom)?,
                "versions" => members.next_value_seed(Object {
                    listing,
                    ration,
                    holds_versions: true,
                })?,
                "dist-tags" => listing.tags = members.next_value()?,
                "time" => listing.time = members.next_value()?,
                "modified" => listing.modified = members.next_value()?,
                // Skipped without being kept, so it may have any length.
                _ => {
                    ration.set(u64::MAX);
                    members.next_value::<IgnoredAny>()?;
                }
            }
            ration.set(LONGEST_ENTRY);
        }
        Ok(())
    }
}
