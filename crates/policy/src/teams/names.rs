//! Reports the names in a team's rule that are neither the team's own nor given to it.

use crate::cedar::{Kind, Named, Rule, id_of};
use crate::invalid::{Invalid, choices, quote};
use crate::name::team_in_name;
use crate::report::Report;
use crate::settings::{Settings, Team, check_own_task};

pub(crate) fn check_names(rule: &Rule, team: &Team, settings: &Settings, report: &Report) {
    if let Some(place) = rule
        .place
        .as_ref()
        .filter(|_| rule.marks.boundary.is_some())
    {
        let problem = Invalid::new(
            "only the top of the folder can set a `@boundary`",
            "remove the annotation, or ask the top's authors for a wider boundary",
        );
        report.error(place, problem);
    }
    for named in &rule.named {
        let Some(place) = &named.place else { continue };
        report.accept(place, check_own(named, team, settings));
        if let Some(problem) = not_given(named, rule.is_permit(), team, settings) {
            report.outside(place, problem);
        }
    }
}

/// A task, or a group of the team's own, must be one that its files define.
fn check_own(named: &Named, team: &Team, settings: &Settings) -> Result<(), Invalid> {
    let (id, tasks) = (id_of(&named.uid), settings.tasks_of(&team.name));
    let (noun, plural, known): (_, _, Vec<&str>) = match Kind::of(&named.uid) {
        Some(Kind::Task) => {
            check_own_task(&team.name, id)?;
            let names = tasks.map(|task| task.name.as_str());
            ("task", "team's tasks", names.collect())
        }
        Some(Kind::TaskGroup) if team_in_name(id) == Some(&team.name) => {
            let groups = tasks.flat_map(|task| &task.groups).map(String::as_str);
            ("task group", "team's task groups", groups.collect())
        }
        _ => return Ok(()),
    };
    if known.contains(&id) {
        return Ok(());
    }
    let known = std::collections::BTreeSet::from_iter(known);
    Err(Invalid::new(
        format!("the {noun} {} is not defined", quote(id)),
        format!(
            "define it in a .toml file of the team; {}",
            choices(id, plural, known.iter().copied())
        ),
    ))
}

/// A forbid may name any secret, registry or host: it can only take from the team's own tasks.
fn not_given(named: &Named, is_permit: bool, team: &Team, settings: &Settings) -> Option<Invalid> {
    let id = id_of(&named.uid);
    let registry = id.split('/').next().unwrap_or(id);
    let is_withheld_host = || {
        let host = id.parse().ok();
        host.is_some_and(|host| {
            settings.hosts.contains_key(&host) && !team.hosts.contains_key(&host)
        })
    };
    match Kind::of(&named.uid)? {
        Kind::TaskGroup => {
            let is_own = team_in_name(id) == Some(&team.name) || id == team.group;
            (!is_own && !team.groups.contains(id)).then(|| team.lacks("task group", id, "groups"))
        }
        _ if !is_permit || !named.allows => None,
        Kind::Secret => (!team.secrets.contains(id)).then(|| team.lacks("secret", id, "secrets")),
        Kind::Host => is_withheld_host().then(|| team.lacks("pinned host", id, "hosts")),
        Kind::Image if !settings.image_secrets.contains_key(registry) => None,
        Kind::Registry | Kind::Package | Kind::Image => (!team.registries.contains(registry))
            .then(|| team.lacks("registry", registry, "registries")),
        _ => None,
    }
}
