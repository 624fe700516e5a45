//! The TOML files in `teams/NAME/`. They define the team's tasks and probes, and nothing else.

use std::sync::Arc;

use super::task::check_name;
use super::{Edition, Probe, Settings, Task, Team, define, read_edition};
use crate::invalid::{Invalid, quote};
use crate::name::{composed, qualified, team_folder, team_in_name, team_of_file};
use crate::report::Report;
use crate::source::Place;
use crate::table::{Entry, Table};

const MAX_TASKS: usize = 256;
/// Every node runs them, and no other revision is tried meanwhile.
const MAX_PROBES: usize = 5;

const ONLY_AT_THE_TOP: [&str; 6] = [
    "time_zone",
    "teams",
    "registries",
    "hosts",
    "image_registries",
    "image_pins",
];

impl Settings {
    /// The team that a task, group or probe belongs to.
    pub(crate) fn team_of(&self, name: &str) -> Option<&Team> {
        self.teams.get(team_in_name(name)?)
    }

    /// The tasks of one team.
    pub(crate) fn tasks_of(&self, team: &str) -> impl Iterator<Item = &Arc<Task>> + Clone {
        let own = self.tasks.range(format!("{team}/")..format!("{team}0"));
        own.map(|(_, task)| task)
    }

    /// The names of the tasks that a hint for this place may list: for a team, only its own.
    pub(crate) fn tasks_known_in(&self, place: &Place) -> impl Iterator<Item = &str> + Clone {
        let team = team_of_file(place.file_name()).map(String::from);
        let names = self.tasks.keys().map(String::as_str);
        names.filter(move |name| team.is_none() || team_in_name(name) == team.as_deref())
    }

    /// Removes all that concerns none of these teams.
    pub(crate) fn keep_only(&mut self, teams: &[String]) {
        self.teams.retain(|name, _| teams.contains(name));
        let teams = &self.teams;
        let is_theirs =
            |name: &str| team_in_name(name).is_some_and(|team| teams.contains_key(team));
        let has_registry = |name: &str| teams.values().any(|team| team.registries.contains(name));
        self.tasks.retain(|name, _| is_theirs(name));
        self.probes.retain(|name, _| is_theirs(name));
        self.registries
            .retain(|registry, _| has_registry(registry.as_str()));
        self.image_secrets
            .retain(|registry, _| has_registry(registry));
        self.hosts
            .retain(|host, _| teams.values().any(|team| team.hosts.contains_key(host)));
    }

    /// Reports where the top uses a name that only a team may define. No team's file is read yet.
    pub(super) fn check_top(&self, report: &Report) {
        if let Some(team) = self.teams.values().next()
            && self.edition != Edition::Second
        {
            let hint = "write `edition = 2` at the top of this file, once every node is upgraded";
            report.error(&team.place, Invalid::new("[teams] needs edition 2", hint));
        }
        let of_tasks = self.tasks.values().flat_map(|task| {
            let names = task.groups.iter().chain([&task.name]);
            names.map(|name| (name, &task.place))
        });
        let given = self.teams.values().flat_map(|team| {
            let groups = team.groups.iter();
            groups.map(|group| (group, &team.place))
        });
        let probes = self.probes.values().map(|p| (&p.name, &p.place));
        for (name, place) in of_tasks.chain(given).chain(probes) {
            if let Some(Team { name: team, .. }) = self.team_of(name) {
                let message = format!("the name {} belongs to the team `{team}`", quote(name));
                let hint = format!("rename it, or define it in {}/", team_folder(team));
                report.error(place, Invalid::new(message, hint));
            }
        }
    }

    /// Adds what one of a team's files defines.
    pub(super) fn add_of_team(&mut self, name: &str, file: &Place, report: &Report) {
        let Some(mut top) = Table::parse(file, report) else {
            return;
        };
        let wanted = |_: &Entry<'_>| !report.is_full();
        for entry in top.named("tasks").into_iter().take_while(wanted) {
            let place = entry.key_place.clone();
            let task = own_name(name, &entry, report).zip(entry.table());
            let task = task.map(|(full, table)| {
                let task = Task::read(full.clone(), table);
                (full, Arc::new(self.as_teams(task, report)))
            });
            define(&mut self.tasks, task, &place, report);
            let count = self.tasks_of(name).count();
            report.accept(&place, at_most(count, MAX_TASKS, "tasks"));
        }
        for entry in top.named("probes").into_iter().take_while(wanted) {
            let place = entry.key_place.clone();
            let probe = own_name(name, &entry, report).zip(entry.table());
            let probe = probe.and_then(|(full, table)| {
                let probe = Probe::read(full.clone(), table)?;
                let [task, control] = [&probe.task, &probe.control]
                    .map(|task| report.accept(&place, check_own_task(name, task)));
                task.and(control).map(|()| (full, probe))
            });
            define(&mut self.probes, probe, &place, report);
            let own = self.probes.keys().filter(|p| team_in_name(p) == Some(name));
            report.accept(&place, at_most(own.count(), MAX_PROBES, "probes"));
        }
        read_edition(&mut top, report);
        for key in ONLY_AT_THE_TOP {
            if let Some(entry) = top.has_any(&[key]).then(|| top.entry(key)).flatten() {
                let problem = Invalid::new(
                    format!("only the top of the folder can define `{key}`"),
                    "a team's files hold [tasks] and [probes]; ask the top's authors for the rest",
                );
                report.error(&entry.key_place, problem);
            }
        }
        top.finish();
    }

    /// The task in its team's group, and in no group that the team may not join.
    fn as_teams(&self, mut task: Task, report: &Report) -> Task {
        let Some(team) = self.team_of(&task.name) else {
            return task;
        };
        let mut groups = vec![team.group.clone()];
        for (group, place) in task.groups.iter().zip(&task.group_places) {
            if team.groups.contains(group) || team_in_name(group) == Some(&team.name) {
                groups.push(group.clone());
            } else if *group != team.group {
                let Invalid { message, hint } = team.lacks("task group", group, "groups");
                let own = format!("a group of the team's own is named `{}/...`", team.name);
                let hint = format!("{}; {own}", hint.unwrap_or_default());
                report.outside(place, Invalid::new(message, hint));
            }
        }
        if let Some(registry) = task.image.as_ref().map(|image| image.name()) {
            let registry = registry.registry();
            if self.image_secrets.contains_key(registry) && !team.registries.contains(registry) {
                report.outside(&task.place, team.lacks("registry", registry, "registries"));
            }
        }
        if team
            .max_memory
            .is_some_and(|most| task.limits.memory_bytes > most)
        {
            let problem = Invalid::new(
                format!("this task's memory is above the `max_memory` of [{team}]"),
                "lower it; a fleet refuses each run that does not ask for less",
            );
            report.warn(&task.place, problem);
        }
        task.groups = groups;
        task
    }
}

/// Refuses a name, in one of the files of `team`, that is not that of one of its tasks.
pub(crate) fn check_own_task(team: &str, task: &str) -> Result<(), Invalid> {
    if team_in_name(task) == Some(team) {
        return Ok(());
    }
    let own = qualified(team, task.rsplit('/').next().unwrap_or(task));
    Err(Invalid::new(
        format!("{} is not a task of the team `{team}`", quote(task)),
        format!(
            "a team's files can name only its own tasks, and name them in full, as in {}",
            quote(&own)
        ),
    ))
}

/// The full name for a key of `[tasks]` or `[probes]`.
fn own_name(team: &str, entry: &Entry<'_>, report: &Report) -> Option<String> {
    let written = composed(&entry.key);
    let full = qualified(team, &written);
    let short = full.split_once('/').unwrap_or_default().1;
    let checked = match team_in_name(&written).is_some_and(|other| other != team) {
        true => Err(Invalid::new(
            format!("the team `{team}` cannot define {}", quote(&written)),
            format!("write a name without `/`, such as `build`, which becomes `{team}/build`"),
        )),
        false => check_name(short),
    };
    report.accept(&entry.key_place, checked).map(|()| full)
}

fn at_most(count: usize, most: usize, what: &str) -> Result<(), Invalid> {
    match count <= most {
        true => Ok(()),
        false => Err(Invalid::new(
            format!("a team can have at most {most} {what}"),
            "remove some, or ask the top's authors for a second team",
        )),
    }
}
