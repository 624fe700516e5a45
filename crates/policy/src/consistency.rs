//! What Stockade asks of a policy beyond Cedar's own validation.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};

use crate::action::Action;
use crate::cedar::{Formula, Kind, Named, Query, Rule, id_of};
use crate::invalid::{Invalid, choices, quote};
use crate::name::{Registry, SandboxPath, check_exposable, kernel_folder};
use crate::permit::Permit;
use crate::regions::NOWHERE;
use crate::report::Report;
use crate::settings::Settings;
use crate::source::Place;

/// Reports the rules that cannot do what they say. Names are looked up in `settings`, if given.
pub(crate) fn check(
    rules: &[impl Borrow<Rule>],
    settings: Option<&Settings>,
    permits: &[Permit],
    report: &Report,
) {
    let defined = settings.map(|settings| Defined::new(settings, permits));
    let mut ids = HashMap::new();
    for rule in rules.iter().take_while(|_| !report.is_full()) {
        let rule: &Rule = rule.borrow();
        let Some(place) = &rule.place else { continue };
        if let Some(first) = ids
            .insert(&rule.id, place)
            .filter(|_| rule.id != place.to_string())
        {
            let message = format!("the id {} is already used at {first}", quote(&rule.id));
            report.error(
                place,
                Invalid::new(message, "give each policy an `@id` of its own"),
            );
        }
        check_can_match(rule, place, report);
        report.accept(place, check_constrained(rule));
        for (path, named) in rule.paths() {
            check_path(rule, &path, named, report);
        }
        defined
            .iter()
            .for_each(|defined| defined.check(rule, report));
    }
}

fn check_path(rule: &Rule, path: &SandboxPath, named: &Named, report: &Report) {
    let Some(place) = &named.place else { return };
    if rule.is_permit() && named.allows {
        report.accept(place, check_exposable(path));
    } else if let Some(folder @ ("/proc" | "/dev")) = kernel_folder(path) {
        let problem = Invalid::new(
            format!("this does not take away the task's own {folder}"),
            format!("the host's {folder} is never exposed, so it needs no forbid"),
        );
        report.warn(place, problem);
    }
}

/// When a rule has any effect on requests like `query`.
fn applies(rule: &Rule, query: &Query<'_>) -> Formula {
    let conditions = query.conditions(&[rule]);
    Formula::any([conditions.permitted(), conditions.blocked()])
}

fn check_can_match(rule: &Rule, place: &Place, report: &Report) {
    let matchable = |action: &Action| applies(rule, &Query::new(*action, None)).may_hold();
    let missed = match rule.actions == Action::ALL {
        true => rule.actions.iter().any(matchable).then(Vec::new),
        false => Some(
            rule.actions
                .iter()
                .filter(|action| !matchable(action))
                .collect(),
        ),
    };
    match missed.filter(|missed| missed.len() < rule.actions.len()) {
        None => report.error(place, rule.never_matches()),
        Some(missed) => {
            for action in missed {
                let message = format!("this policy can never match the action `{action}`");
                report.warn(
                    place,
                    Invalid {
                        message,
                        ..rule.never_matches()
                    },
                );
            }
        }
    }
}

fn check_constrained(rule: &Rule) -> Result<(), Invalid> {
    let cases = [
        (Action::Write, Kind::Path, "resource in Path::\"/srv/out\""),
        (
            Action::UseSecret,
            Kind::Secret,
            "resource == Secret::\"NAME\"",
        ),
    ];
    for (action, kind, example) in cases {
        // A team's `secrets` list constrains what its boundary leaves open.
        if kind == Kind::Secret && rule.marks.boundary.is_some() {
            continue;
        }
        let unnamed = Query::new(action, None).on(kind, NOWHERE);
        if rule.actions.contains(&action) && unnamed.conditions(&[rule]).permitted().may_hold() {
            return Err(Invalid::new(
                format!("a permit for `{action}` must constrain its resource"),
                format!("name what it covers, as in `{example}`"),
            ));
        }
    }
    Ok(())
}

/// The names that the folder's TOML files define.
struct Defined<'a> {
    tasks: BTreeSet<&'a str>,
    groups: BTreeSet<&'a str>,
    registries: BTreeSet<&'a str>,
}

impl<'a> Defined<'a> {
    fn new(settings: &'a Settings, permits: &[Permit]) -> Self {
        let from_flags = permits.iter().filter_map(|permit| match permit {
            Permit::Registry { registry, .. } => Some(*registry),
            _ => None,
        });
        let of_teams = settings.teams.values();
        let of_teams = of_teams.flat_map(|team| team.groups.iter().chain([&team.group]));
        let groups = settings.tasks.values().flat_map(|task| &task.groups);
        let groups = groups.chain(of_teams);
        Self {
            tasks: settings.tasks.keys().map(String::as_str).collect(),
            groups: groups.map(String::as_str).collect(),
            registries: settings
                .registries
                .keys()
                .copied()
                .chain(from_flags)
                .map(Registry::as_str)
                .collect(),
        }
    }

    fn check(&self, rule: &Rule, report: &Report) {
        for named in &rule.named {
            let (id, Some(place)) = (id_of(&named.uid), &named.place) else {
                continue;
            };
            let (noun, plural, name, known) = match Kind::of(&named.uid) {
                Some(Kind::Task) => ("task", "tasks", id, &self.tasks),
                Some(Kind::TaskGroup) => ("task group", "task groups", id, &self.groups),
                Some(Kind::Registry | Kind::Package) => (
                    "registry",
                    "[registries]",
                    id.split('/').next().unwrap_or(id),
                    &self.registries,
                ),
                _ => continue,
            };
            if known.contains(name) || report.is_full() {
                continue;
            }
            let is_short_here = |(_, short): &(&str, &str)| known.contains(short);
            let hint = match name.split_once('/').filter(is_short_here) {
                Some((team, _)) => format!(
                    "if this is one team's folder, use `stockade policy review DIR --team {team}`"
                ),
                None => format!(
                    "define it in a .toml file of the folder; {}",
                    choices(name, plural, known.iter().copied())
                ),
            };
            let problem = Invalid::new(format!("the {noun} {} is not defined", quote(name)), hint);
            let is_registry = matches!(Kind::of(&named.uid), Some(Kind::Registry | Kind::Package));
            // A forbid still binds a registry that `--allow-registry` adds.
            match is_registry && !rule.is_permit() {
                true => report.warn(place, problem),
                false => report.error(place, problem),
            }
        }
    }
}
