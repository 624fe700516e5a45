//! A `[teams.NAME]` table: who belongs to a team, and what the top of the folder gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::net::IpAddr;

use super::Settings;
use super::task::check_name;
use crate::invalid::{Invalid, choices, quote};
use crate::name::{
    HostName, Registry, check_team_name, check_variable_name, composed, image_registry, team_folder,
};
use crate::quantity::{ByteSize, Count};
use crate::report::Report;
use crate::source::Place;
use crate::table::{Entry, Table};

/// In each of a team's lists.
const MAX_ITEMS: usize = 256;

/// A team, as the top of the folder defines it.
#[derive(Clone, Debug)]
pub struct Team {
    /// Its name.
    pub name: String,
    /// The most runs that its tasks may have on a fleet at one time.
    pub max_runs: Option<u64>,
    /// The most bytes that the memory limits of those runs may add up to.
    pub max_memory: Option<u64>,
    authors: BTreeSet<String>,
    viewers: BTreeSet<String>,
    /// The task group that holds all its tasks.
    pub(crate) group: String,
    /// The top's task groups that its tasks may join.
    pub(crate) groups: BTreeSet<String>,
    pub(crate) secrets: BTreeSet<String>,
    /// Of packages, as `pypi`, and of images, as `registry.example`.
    pub(crate) registries: BTreeSet<String>,
    /// The pinned hosts that it may reach, once [`Settings::resolve_teams`] has looked them up.
    pub(crate) hosts: BTreeMap<HostName, IpAddr>,
    listed_hosts: BTreeSet<HostName>,
    pub(crate) place: Place,
}

impl Team {
    /// The groups whose members may replace the team's files.
    pub fn authors(&self) -> impl Iterator<Item = &String> {
        self.authors.iter()
    }

    /// The groups whose members may see the team's runs, log and files.
    pub fn viewers(&self) -> impl Iterator<Item = &String> {
        self.viewers.iter()
    }

    /// Whether a caller in these groups may replace the team's files.
    pub fn has_author(&self, groups: &[String]) -> bool {
        groups.iter().any(|g| self.authors.contains(&composed(g)))
    }

    /// Whether a caller in these groups may see the team's runs, log and files.
    pub fn has_viewer(&self, groups: &[String]) -> bool {
        groups.iter().any(|g| self.viewers.contains(&composed(g)))
    }

    pub(super) fn read(name: String, mut table: Table<'_>) -> Self {
        table.report.accept(&table.place, check_team_name(&name));
        let team = Self {
            group: team_folder(&name),
            name,
            authors: list(&mut table, "authors", group),
            viewers: list(&mut table, "viewers", group),
            groups: list(&mut table, "groups", group),
            secrets: list(&mut table, "secrets", |name| {
                check_variable_name(name).map(|()| name.to_owned())
            }),
            registries: list(&mut table, "registries", registry),
            listed_hosts: list(&mut table, "hosts", str::parse),
            hosts: BTreeMap::new(),
            max_runs: table
                .entry("max_runs")
                .and_then(|entry| entry.quantity())
                .map(|Count(runs)| runs),
            max_memory: table.entry("max_memory").and_then(|entry| {
                let ByteSize(bytes) = entry.quantity()?;
                table.report.accept(&entry.place, enough_memory(bytes))
            }),
            place: table.place.clone(),
        };
        table.finish();
        team
    }

    /// The mistake of using something that the top has not listed under `key`.
    pub(crate) fn lacks(&self, noun: &str, name: &str, key: &str) -> Invalid {
        let team = &self.name;
        Invalid::new(
            format!("the team `{team}` is not given the {noun} {}", quote(name)),
            format!("the top's authors can add it to `{key}` in [teams.{team}]"),
        )
    }

    /// Each of its settings that is not empty, as `diff` shows it.
    pub(crate) fn described(&self) -> Vec<(String, String)> {
        fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
            let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
            texts.join(", ")
        }
        let settings = [
            ("authors", joined(&self.authors)),
            ("viewers", joined(&self.viewers)),
            ("groups", joined(&self.groups)),
            ("secrets", joined(&self.secrets)),
            ("registries", joined(&self.registries)),
            ("hosts", joined(&self.listed_hosts)),
            ("max_runs", joined(self.max_runs)),
            ("max_memory", joined(self.max_memory.map(ByteSize))),
        ];
        let present = settings.into_iter().filter(|(_, value)| !value.is_empty());
        present
            .map(|(key, value)| (format!("{self}.{key}"), value))
            .collect()
    }
}

/// `teams.NAME`.
impl Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "teams.{}", self.name)
    }
}

impl Settings {
    /// Looks up the hosts and registries that each team is given, once the top's files are read.
    pub(super) fn resolve_teams(&mut self, report: &Report) {
        let of_packages = self.registries.keys().map(|registry| registry.as_str());
        let of_images = self.image_secrets.keys().map(String::as_str);
        let registries: BTreeSet<_> = of_packages.chain(of_images).collect();
        for team in self.teams.values_mut() {
            let undefined = |noun: &str, name: &str, hint: String| {
                let message = format!("the {noun} {} is not defined", quote(name));
                report.error(&team.place, Invalid::new(message, hint));
            };
            for name in &team.registries {
                if !registries.contains(name.as_str()) {
                    let known = choices(name, "registries", registries.iter().copied());
                    let hint = format!("define it in [registries] or [image_registries]; {known}");
                    undefined("registry", name, hint);
                }
            }
            for host in &team.listed_hosts {
                match self.hosts.get(host) {
                    Some(address) => drop(team.hosts.insert(host.clone(), *address)),
                    None => undefined(
                        "pinned host",
                        host.as_str(),
                        "pin it in [hosts]; any other host needs only a `@boundary` permit".into(),
                    ),
                }
            }
        }
    }
}

fn list<T: Ord>(
    table: &mut Table<'_>,
    key: &'static str,
    parse: impl Fn(&str) -> Result<T, Invalid>,
) -> BTreeSet<T> {
    let report = table.report;
    let items = table.entry(key).map(Entry::items).unwrap_or_default();
    if let Some(excess) = items.get(MAX_ITEMS) {
        let message = format!("`{key}` can have at most {MAX_ITEMS} entries");
        report.error(&excess.place, Invalid::new(message, "split the team"));
    }
    let item = |entry: &Entry<'_>| report.accept(&entry.place, parse(&entry.value::<String>()?));
    items.iter().filter_map(item).collect()
}

fn group(name: &str) -> Result<String, Invalid> {
    let name = composed(name);
    check_name(&name).map(|()| name)
}

fn registry(name: &str) -> Result<String, Invalid> {
    match name.parse::<Registry>() {
        Ok(registry) => Ok(registry.to_string()),
        Err(_) if name.contains(['.', ':']) || name == "localhost" => image_registry(name),
        Err(unknown) => Err(unknown),
    }
}

/// A number without a unit means bytes, which nobody intends.
fn enough_memory(bytes: u64) -> Result<u64, Invalid> {
    match bytes >= 1 << 20 {
        true => Ok(bytes),
        false => Err(Invalid::new(
            format!("no run fits in {}", ByteSize(bytes)),
            "give a unit, as in max_memory = \"16GiB\"",
        )),
    }
}
