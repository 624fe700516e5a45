//! The TOML files at the top of a policy folder: tasks, registries, pinned hosts and probes.

mod companion;
mod images;
mod probe;
mod task;
mod team;
mod team_files;
mod time_zone;

use std::collections::{BTreeMap, btree_map};
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

pub use companion::Companion;
pub use probe::Probe;
use serde::Deserialize;
use serde::de::IntoDeserializer;
pub use task::Task;
pub(crate) use task::check_mount;
pub use team::Team;
pub(crate) use team_files::check_own_task;
use toml::de::{DeTable, DeValue};
use url::Url;

use crate::invalid::{Invalid, quote};
use crate::name::{
    HostName, ImageDigest, ImageRef, Registry, SandboxPath, check_variable_name, composed,
    team_of_file,
};
use crate::report::Report;
use crate::source::Place;
use crate::table::{Entry, Table};
use crate::time::Zone;

/// Where the gateway fetches a registry's packages.
#[derive(Clone, PartialEq, Eq)]
pub struct Upstream {
    /// An `http` or `https` address. Only one from a flag can hold a user name and password.
    pub url: Url,
    /// The name of the secret that is its credential.
    pub secret: Option<String>,
    /// The second service that it works with.
    pub companion: Option<Companion>,
    /// Further hosts, with their ports, that serve its files and may have private addresses.
    pub hosts: Vec<(HostName, u16)>,
}

impl Upstream {
    /// Reads one of its further hosts, written `HOST[:PORT]`. Without a port it means 443.
    pub fn parse_host(text: &str) -> Result<(HostName, u16), Invalid> {
        let (host, port) = HostName::parse_with_port(text)?;
        Ok((host, port.unwrap_or(443)))
    }
}

/// Leaves out the address's user name and password.
impl std::fmt::Debug for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Display::fmt(self, f)
    }
}

/// Leaves out the address's user name and password.
impl Display for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}{}",
            self.url.origin().ascii_serialization(),
            self.url.path()
        )?;
        self.companion
            .iter()
            .try_for_each(|companion| write!(f, " and {companion}"))?;
        for (host, port) in &self.hosts {
            write!(f, " and {}", host.with_port(*port))?;
        }
        self.secret
            .iter()
            .try_for_each(|secret| write!(f, " with the secret {secret}"))
    }
}

/// How strictly a folder is read, and which annotations count in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Edition {
    #[default]
    First,
    Second,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub edition: Edition,
    pub tasks: BTreeMap<String, Arc<Task>>,
    pub registries: BTreeMap<Registry, Upstream>,
    pub hosts: BTreeMap<HostName, IpAddr>,
    pub probes: BTreeMap<String, Probe>,
    pub teams: BTreeMap<String, Team>,
    /// The name of the secret for each registry of images.
    pub image_secrets: BTreeMap<String, String>,
    pub image_pins: BTreeMap<ImageRef, ImageDigest>,
    /// The paths of a local run's flags, which come into an image as a task's `mounts` do.
    pub flag_mounts: Vec<SandboxPath>,
    /// Whether a file has a key at its top that version 0.1 does not know.
    pub has_new_keys: bool,
    /// Whether tasks get a `/var/tmp` of their own.
    pub private_var_tmp: bool,
    /// The `time_zone` of `context.now`.
    time_zone: Option<Zone>,
}

impl Settings {
    /// The tables that a file may have at its top.
    pub(crate) const TABLES: [&str; 5] = ["tasks", "registries", "hosts", "probes", "teams"];

    pub(crate) fn load(files: &[Place], report: &Report) -> Self {
        let mut settings = Self::default();
        let (top, of_teams): (Vec<_>, Vec<_>) = files
            .iter()
            .partition(|file| team_of_file(file.file_name()).is_none());
        for file in top {
            settings.add(file, report);
        }
        settings.check_top(report);
        settings.resolve_teams(report);
        for file in of_teams {
            settings.add(file, report);
        }
        settings.apply_image_pins();
        for probe in settings.probes.values() {
            probe.check(&settings, report);
        }
        settings
    }

    /// Adds what one file defines.
    pub(crate) fn add(&mut self, file: &Place, report: &Report) {
        if let Some(team) = team_of_file(file.file_name()) {
            return self.add_of_team(team, file, report);
        }
        let Some(mut top) = Table::parse(file, report) else {
            return;
        };
        self.has_new_keys |=
            top.has_any(&["edition", "image_registries", "image_pins", "time_zone"]);
        let [tasks, registries, hosts, probes, teams] = Self::TABLES.map(|key| top.named(key));
        for entry in tasks {
            let (name, place) = (composed(&entry.key), entry.key_place.clone());
            let task = entry
                .table()
                .map(|table| Arc::new(Task::read(name.clone(), table)));
            define(&mut self.tasks, Some(name).zip(task), &place, report);
        }
        for entry in registries {
            let place = entry.key_place.clone();
            let registry = report.accept(&place, entry.key.parse());
            let upstream = entry
                .table()
                .and_then(|table| read_upstream(registry, table));
            define(&mut self.registries, registry.zip(upstream), &place, report);
        }
        for entry in hosts {
            define(
                &mut self.hosts,
                read_pin(&entry, report),
                &entry.key_place,
                report,
            );
        }
        for entry in probes {
            let (name, place) = (entry.key.clone(), entry.key_place.clone());
            let probe = entry
                .table()
                .and_then(|table| Probe::read(name.clone(), table));
            define(&mut self.probes, Some(name).zip(probe), &place, report);
        }
        for entry in teams {
            let (name, place) = (entry.key.clone(), entry.key_place.clone());
            let team = entry.table().map(|table| Team::read(name.clone(), table));
            define(&mut self.teams, Some(name).zip(team), &place, report);
        }
        self.add_image_tables(&mut top);
        self.add_time_zone(&mut top);
        if read_edition(&mut top, report) {
            (self.edition, self.private_var_tmp) = (Edition::Second, true);
        }
        top.finish();
    }
}

/// Whether a file has the key `edition`. Any value but 2 is reported.
fn read_edition(top: &mut Table<'_>, report: &Report) -> bool {
    let Some(entry) = top.entry("edition") else {
        return false;
    };
    if entry.value::<i64>().is_some_and(|edition| edition != 2) {
        let hint = "write `edition = 2`, or leave the key out for the first edition";
        let problem = Invalid::new("this edition is not known", hint);
        report.error(&entry.place, problem);
    }
    true
}

/// The teams that a settings file defines, whatever mistakes it has elsewhere.
pub(crate) fn defined_teams(file: &Place) -> Vec<String> {
    let (top, _) = DeTable::parse_recoverable(file.text());
    match top
        .into_inner()
        .remove("teams")
        .map(|teams| teams.into_inner())
    {
        Some(DeValue::Table(teams)) => teams.keys().map(|key| key.get_ref().to_string()).collect(),
        _ => Vec::new(),
    }
}

/// Whether a settings file says `edition = 2`, whatever mistakes it has elsewhere.
pub(crate) fn declares_edition_2(file: &Place) -> bool {
    let (top, _) = DeTable::parse_recoverable(file.text());
    let edition = top.into_inner().remove("edition");
    edition.is_some_and(|value| i64::deserialize(value.into_deserializer()).ok() == Some(2))
}

fn define<K: Ord + Display, V>(
    map: &mut BTreeMap<K, V>,
    new: Option<(K, V)>,
    place: &Place,
    report: &Report,
) {
    let Some((key, value)) = new else { return };
    match map.entry(key) {
        btree_map::Entry::Vacant(slot) => _ = slot.insert(value),
        btree_map::Entry::Occupied(taken) => {
            let message = format!("{} is defined twice", quote(&taken.key().to_string()));
            report.error(
                place,
                Invalid::new(
                    message,
                    "keep one definition among the folder's .toml files",
                ),
            );
        }
    }
}

fn read_upstream(registry: Option<Registry>, mut table: Table<'_>) -> Option<Upstream> {
    let report = table.report;
    let url = table.require(
        "url",
        "give the registry's address, as url = \"https://...\"",
    );
    let url =
        url.and_then(|entry| report.accept(&entry.place, upstream_url(&entry.value::<String>()?)));
    let secret = table.entry("secret").and_then(|entry| {
        let name: String = entry.value()?;
        report.accept(&entry.place, check_variable_name(&name).map(|()| name))
    });
    let companion = registry.and_then(|registry| Companion::read(registry, &mut table));
    let hosts = table.entry("hosts").and_then(|entry| {
        let hosts: Vec<String> = entry.value()?;
        let hosts = hosts.iter().map(|host| Upstream::parse_host(host));
        report.accept(&entry.place, hosts.collect::<Result<Vec<_>, _>>())
    });
    table.finish();
    Some(Upstream {
        url: url?,
        secret,
        companion,
        hosts: hosts.unwrap_or_default(),
    })
}

fn upstream_url(text: &str) -> Result<Url, Invalid> {
    let url = Url::parse(text.strip_prefix("sparse+").unwrap_or(text)).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
    let url = url.ok_or_else(|| {
        Invalid::new(
            "this is not a registry's address",
            "write an http:// or https:// address without a query",
        )
    })?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Invalid::new(
            "a registry's address must not hold a credential, since every node gets the folder",
            "name the credential with secret = \"NAME\"",
        ));
    }
    Ok(url)
}

fn read_pin(entry: &Entry<'_>, report: &Report) -> Option<(HostName, IpAddr)> {
    let hint = "pin a name, in quotes, to an address: \"api.internal\" = \"10.0.0.5\"";
    let name: HostName = report.accept(&entry.key_place, entry.key.parse())?;
    let address = entry
        .place
        .text()
        .starts_with(['"', '\''])
        .then(|| entry.value::<String>())
        .flatten();
    let address = address.and_then(|text| text.parse::<HostName>().ok()?.address());
    let pin = address
        .filter(|_| name.address().is_none())
        .map(|address| (name, address));
    report.accept(
        &entry.place,
        pin.ok_or_else(|| Invalid::new("this does not pin a name to an address", hint)),
    )
}
