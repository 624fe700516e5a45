//! Ownership: the rules of the folder's top, and those of each team within its bounds.
//!
//! Three things hold a team in, whatever its files say. Its rules carry its name, and so are in no
//! other task's slice. Each of its permits is joined with its boundary. And forbids of Stockade's
//! own bar what the top has not given it. `names` and `boundary` only tell its authors so.

mod boundary;
mod names;
mod reuse;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use self::names::check_names;
use stockade_switches::{Guard, is_on};

use self::reuse::{Fingerprint, Part};
use crate::action::Action;
use crate::cedar::{Barred, Kind, Rule, load_rules};
use crate::consistency;
use crate::folder::{FileKind, PolicyFolder};
use crate::invalid::{Invalid, choices, quote};
use crate::name::{Registry, TEAMS, qualified, team_folder, team_of_file};
use crate::permit::Permit;
use crate::report::Report;
use crate::settings::{Edition, Settings, Team};
use crate::source::Place;

/// These keep one team from using up what a folder may hold.
const MAX_POLICIES: usize = 1000;
const MAX_FILES: usize = 128;
const MAX_BYTES: usize = 512 << 10;

/// A folder's rules, by who wrote them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Parts {
    top: Arc<Part>,
    teams: BTreeMap<String, Arc<Part>>,
}

impl Parts {
    /// Reads the folder's rules. `definitions` is `settings`, unless those could not be read.
    pub(crate) fn load(
        folder: &PolicyFolder,
        settings: &Settings,
        definitions: Option<&Settings>,
        permits: &[Permit],
        report: &Report,
    ) -> Self {
        let mut files: BTreeMap<Option<&str>, Vec<Place>> = BTreeMap::new();
        let texts = folder.texts(FileKind::Policies, report);
        for file in &texts {
            let team = team_of_file(file.file_name());
            let team = team.filter(|_| settings.edition == Edition::Second);
            files.entry(team).or_default().push(file.clone());
        }
        let of = |team: Option<&'_ str>| {
            let found = files.iter().find(|(owner, _)| **owner == team);
            found.map_or(&[][..], |(_, files)| files)
        };
        check_files(folder, settings, report);
        let fingerprint = (!settings.teams.is_empty()).then(|| Fingerprint::of_top(folder));
        let top = reuse::or_compile(fingerprint, report.is_lenient(None), report, || {
            load_rules(of(None), settings.edition, report)
        });
        consistency::check(&top.rules, definitions, permits, report);
        for rule in &top.rules {
            check_bounded_teams(rule, settings, report);
        }
        let mut teams = BTreeMap::new();
        for (name, team) in settings.teams.iter().take_while(|_| !report.is_full()) {
            let fingerprint = fingerprint.map(|top| top.with_team(folder, name));
            let part =
                reuse::or_compile(fingerprint, report.is_lenient(Some(name)), report, || {
                    team_rules(team, of(Some(name)), &top, settings, report)
                });
            teams.insert(name.clone(), part);
        }
        let parts = Self { top, teams };
        let written = parts.rules().filter_map(|rule| rule.place.as_ref());
        crate::cedar::check_count(written, report);
        parts
    }

    /// The rules that decide. A boundary is none of them.
    pub(crate) fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        let top = self.top.rules.iter();
        let of_teams = self.teams.values().flat_map(|part| &part.rules);
        top.filter(|rule| rule.marks.boundary.is_none())
            .chain(of_teams)
    }

    /// The top's rules, with its boundaries.
    pub(crate) fn of_top(&self) -> &[Arc<Rule>] {
        &self.top.rules
    }

    /// Whether both come from the same files of this team, beneath the same top.
    pub(crate) fn share(&self, other: &Self, team: &str) -> bool {
        let [one, other] = [self, other].map(|parts| parts.teams.get(team)?.fingerprint);
        one.is_some() && one == other
    }
}

/// The rules of one team's files as they count, and the forbids for what it is not given.
fn team_rules(
    team: &Team,
    files: &[Place],
    top: &Part,
    settings: &Settings,
    report: &Report,
) -> Vec<Rule> {
    let mut rules = load_rules(files, settings.edition, report);
    if let Some(place) = rules.get(MAX_POLICIES).and_then(|rule| rule.place.as_ref()) {
        let message = format!("a team can have at most {MAX_POLICIES} policies");
        let hint = "merge policies with sets and task groups";
        report.error(place, Invalid::new(message, hint));
        return Vec::new();
    }
    for rule in &mut rules {
        if rule
            .place
            .as_ref()
            .is_some_and(|at| rule.id != at.to_string())
        {
            rule.id = qualified(&team.name, &rule.id);
        }
    }
    consistency::check(&rules, None, &[], report);
    let boundaries = top.rules.iter().map(|rule| &**rule);
    let boundaries: Vec<_> = boundaries
        .filter(|rule| bounded(rule).any(|name| name == team.name || name == EVERY_TEAM))
        .collect();
    for rule in &mut rules {
        let before = report.error_count();
        check_names(rule, team, settings, report);
        if !rule.is_permit() {
            continue;
        }
        if report.error_count() == before && !report.is_lenient(Some(&team.name)) {
            boundary::check(rule, team, &boundaries, report);
        }
        if is_on(Guard::TeamBoundary) {
            rule.confine(&boundaries);
        }
    }
    if is_on(Guard::TeamLists) {
        rules.extend(withheld(team, settings));
    }
    for rule in &mut rules {
        rule.team = Some(team.name.clone());
    }
    rules
}

/// In `@boundary`, stands for all teams.
const EVERY_TEAM: &str = "*";

/// The names in a rule's `@boundary`.
fn bounded(rule: &Rule) -> impl Iterator<Item = &str> {
    let lists = rule.marks.boundary.iter();
    lists.flat_map(|list| list.split(',').map(str::trim))
}

fn check_bounded_teams(rule: &Rule, settings: &Settings, report: &Report) {
    let Some(place) = &rule.place else { return };
    for name in bounded(rule) {
        if name != EVERY_TEAM && !settings.teams.contains_key(name) {
            report.error(place, no_such_team(name, settings));
        }
    }
}

/// Forbids for the secrets, registries and pinned hosts that the team's table does not list.
fn withheld(team: &Team, settings: &Settings) -> Vec<Rule> {
    let secrets = team.secrets.iter().map(|name| Kind::Secret.uid(name));
    let registries = Registry::ALL.into_iter().map(Registry::as_str);
    let registries = registries.filter(|name| team.registries.contains(*name));
    let registries = registries.map(|name| Kind::Registry.uid(name));
    let hosts = settings.hosts.keys();
    let hosts = hosts.filter(|host| !team.hosts.contains_key(host));
    let hosts: Vec<_> = hosts.map(|host| Kind::Host.uid(host.as_str())).collect();
    let forbid = |key: &str, action, barred| {
        let advice = format!("The top's authors can add it to `{key}` in [{team}].");
        Rule::forbid(format!("{team}.{key}"), action, barred, advice)
    };
    let mut forbids = vec![
        forbid(
            "secrets",
            Action::UseSecret,
            Barred::Outside(secrets.collect()),
        ),
        forbid(
            "registries",
            Action::Install,
            Barred::Outside(registries.collect()),
        ),
    ];
    if !hosts.is_empty() {
        forbids.push(forbid("hosts", Action::Connect, Barred::Exactly(hosts)));
    }
    let private = settings.image_secrets.keys();
    let private = private.filter(|registry| !team.registries.contains(*registry));
    let private: Vec<_> = private.map(|name| Kind::Image.uid(name)).collect();
    if !private.is_empty() {
        forbids.push(forbid(
            "registries",
            Action::UseImage,
            Barred::Within(private),
        ));
    }
    forbids
}

/// Reports the files in `teams/` that belong to no team, and each team that has too much.
fn check_files(folder: &PolicyFolder, settings: &Settings, report: &Report) {
    let mut sizes = BTreeMap::<_, (usize, usize)>::new();
    for (name, bytes) in folder.files() {
        let is_beneath = name
            .split('/')
            .next()
            .unwrap_or_default()
            .eq_ignore_ascii_case(TEAMS);
        let is_plain_cedar =
            settings.edition == Edition::First && FileKind::of(name) == Some(FileKind::Policies);
        if !is_beneath || is_plain_cedar {
            continue;
        }
        let problem = match team_of_file(name) {
            Some(team) if settings.teams.contains_key(team) => {
                let (files, total) = sizes.entry(team).or_default();
                (*files, *total) = (*files + 1, *total + bytes.len());
                if *files <= MAX_FILES && *total <= MAX_BYTES {
                    continue;
                }
                Invalid::new(
                    format!("{}/ is too large", team_folder(team)),
                    format!(
                        "a team may have {MAX_FILES} files with {}KiB in all",
                        MAX_BYTES >> 10
                    ),
                )
            }
            Some(team) => no_such_team(team, settings),
            None => Invalid::new(
                format!("{} is in no team's folder", quote(name)),
                "move it into teams/NAME/, in lower case, or out of teams/",
            ),
        };
        report.error(&Place::of_text(name, String::new()), problem);
    }
}

fn no_such_team(name: &str, settings: &Settings) -> Invalid {
    let known = choices(name, "teams", settings.teams.keys().map(String::as_str));
    Invalid::new(
        format!("the team {} is not defined", quote(name)),
        format!("a .toml file at the top of the folder defines each, as [teams.NAME]; {known}"),
    )
}
