//! `stockade policy diff`: two policy sets compared by effect.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Display;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::approvals::compare_by_approval;
use super::change::{Change, Direction};
use super::gains::{absent, caused_by, gains, losses};
use super::removed::Removal;
use super::view::{Cell, Terms, View};
use crate::action::Action;
use crate::cedar::{Conditions, Formula};
use crate::environment::{Storage, User};
use crate::invalid::printable;
use crate::set::PolicySet;
use crate::settings::Task;
use crate::typed::Command;

/// What one policy set grants and another does not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// False only when it is certain that the new set grants nothing more.
    pub grants_more: bool,
    /// Changes to the whole folder, then those of each task.
    pub changes: Vec<Change>,
    /// The tests, invariants and probes that the new set lacks. They grant nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<Removal>,
}

impl PolicySet {
    /// The tasks of either set whose grant may differ in `new`, for some caller or node.
    pub fn changed_tasks(&self, new: &Self) -> BTreeSet<String> {
        let changed: Option<BTreeSet<_>> = self
            .changes(new)
            .into_iter()
            .map(|change| change.task)
            .collect();
        let changed = changed.map(|changed| self.with_probed_tasks(new, changed));
        changed.unwrap_or_else(|| {
            self.tasks()
                .chain(new.tasks())
                .map(|task| task.name.clone())
                .collect()
        })
    }

    /// What `new` grants that this set does not, and the reverse, for every caller and node, and
    /// at any time from now on.
    pub fn diff(&self, new: &Self) -> Difference {
        let changes = self.changes(new);
        Difference {
            grants_more: changes.iter().any(|it| it.direction != Direction::Less),
            changes,
            removed: self.removed_in(new),
        }
    }

    fn changes(&self, new: &Self) -> Vec<Change> {
        use Direction::{Less, Unsettled};
        let (before, after) = (&self.settings, &new.settings);
        let mut changes = table_changes("pinned host", &before.hosts, &after.hosts, Unsettled);
        changes.extend(table_changes(
            "registry",
            &before.registries,
            &after.registries,
            Less,
        ));
        changes.extend(table_changes(
            "secret for the images of",
            &before.image_secrets,
            &after.image_secrets,
            Less,
        ));
        changes.extend(self.team_changes(new));
        if before.private_var_tmp != after.private_var_tmp {
            let direction = if after.private_var_tmp {
                Direction::More
            } else {
                Less
            };
            changes.push(Change::new(direction, "a private /var/tmp for each task"));
        }
        let reads_now = |set: &Self| set.rules.iter().any(|rule| rule.timing.reads_now);
        if before.zone() != after.zone() && reads_now(self) && reads_now(new) {
            let what = format!("time zone: {} -> {}", before.zone(), after.zone());
            changes.push(Change::new(Unsettled, &what));
        }
        for name in before
            .tasks
            .keys()
            .chain(after.tasks.keys())
            .filter(|name| !self.shares_task(new, name))
            .collect::<BTreeSet<_>>()
        {
            let slices =
                [self, new].map(|set| set.settings.tasks.get(name).map(|task| set.slice(task)));
            let [old, new] = slices
                .each_ref()
                .map(|slice| slice.as_ref().map(|slice| View::new(slice, None)));
            let of_task = match new {
                Some(new) => task_changes(old.as_ref(), &new),
                None => vec![Change::new(Less, "the task")],
            };
            changes.extend(of_task.into_iter().map(|change| Change {
                task: Some(name.clone()),
                ..change
            }));
        }
        changes
    }
}

/// A new or changed entry cannot be settled. A removed one goes as `removal` says.
pub(super) fn table_changes<K: Ord + Display, V: PartialEq + Display>(
    noun: &str,
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
    removal: Direction,
) -> Vec<Change> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = keys.into_iter().filter(|key| old.get(key) != new.get(key));
    let show = |value: Option<&V>| value.map_or("(none)".into(), V::to_string);
    let change = |key| {
        let direction = if new.contains_key(key) {
            Direction::Unsettled
        } else {
            removal
        };
        Change::new(
            direction,
            &format!(
                "{noun} {key}: {} -> {}",
                show(old.get(key)),
                show(new.get(key))
            ),
        )
    };
    changed.map(change).collect()
}

fn task_changes<'a>(old: Option<&View<'a>>, new: &View<'a>) -> Vec<Change> {
    let mut changes = match old {
        Some(old) => definition_changes(&old.slice.task, &new.slice.task),
        None => vec![Change::new(
            Direction::More,
            &format!(
                "the task, which runs {}{}",
                command_text(new.slice.task.command.as_ref()),
                new.slice
                    .task
                    .image
                    .as_ref()
                    .map(|image| format!(" in {image}"))
                    .unwrap_or_default()
            ),
        )],
    };
    changes.extend(action_changes(&Action::ALL, old, new));
    if let Some(old) = old {
        let in_image = image_path_changes(old, new, &changes);
        changes.extend(in_image);
        changes.extend(upstream_changes(old, new));
    }
    // A `connect` permit allows every request, which needs no line of its own.
    let all: HashSet<_> = changes.iter().cloned().collect();
    changes.retain(|change| {
        let twin = change.what.strip_prefix("request ").map(|rest| Change {
            what: format!("connect {rest}"),
            ..change.clone()
        });
        !twin.is_some_and(|twin| all.contains(&twin))
    });
    changes
}

/// What else changes about paths where a caller chooses an image for a task that names none.
fn image_path_changes<'a>(old: &View<'a>, new: &View<'a>, listed: &[Change]) -> Vec<Change> {
    if new.slice.task.image.is_some()
        || ![old, new]
            .iter()
            .all(|view| view.allows_some(Action::UseImage))
    {
        return Vec::new();
    }
    let (old, new) = (
        View::with_root(old.slice, None, true),
        View::with_root(new.slice, None, true),
    );
    let found = action_changes(&Action::ON_PATHS, Some(&old), &new).into_iter();
    found
        .filter(|change| !listed.contains(change))
        .map(|change| Change {
            what: format!("{} in an image", change.what),
            ..change
        })
        .collect()
}

fn action_changes(actions: &[Action], old: Option<&View<'_>>, new: &View<'_>) -> Vec<Change> {
    let (mut changes, now) = (Vec::new(), Timestamp::now());
    for &action in actions {
        let mut cells = new.cells(action);
        cells.extend(old.map(|old| old.cells(action)).unwrap_or_default());
        // A path is listed only where it changes otherwise than the folder above it.
        let mut above: Vec<(&Cell, Vec<Change>)> = Vec::new();
        for cell in &cells {
            let found = cell_changes(action, cell, old, new, now);
            while above
                .last()
                .is_some_and(|(folder, _)| !lies_in(cell, folder))
            {
                above.pop();
            }
            let inherited = above.last().is_some_and(|(_, changes)| *changes == found);
            let what = format!("{action} {}", cell.label());
            let listed = found.iter().filter(|_| !inherited).cloned();
            changes.extend(listed.map(|change| Change {
                what: printable(&format!("{}{}", what.trim_end(), change.what)),
                ..change
            }));
            above.push((cell, found));
        }
    }
    changes
}

fn lies_in(cell: &Cell, folder: &Cell) -> bool {
    matches!((cell, folder), (Cell::Path(path), Cell::Path(folder)) if path.is_within(folder))
}

pub(super) fn definition_changes(old: &Task, new: &Task) -> Vec<Change> {
    let mut changes = table_changes("variable", &old.env, &new.env, Direction::Unsettled);
    changes.extend(environment_changes(old, new));
    let template = |task: &Task| {
        task.command
            .as_ref()
            .map(|command| command.template.clone())
    };
    if template(old) != template(new) {
        let direction = match (&old.command, &new.command) {
            (None, _) => Direction::Less,
            (_, None) => Direction::More,
            _ => Direction::Unsettled,
        };
        let [before, after] = [old, new].map(|task| command_text(task.command.as_ref()));
        changes.push(Change::new(
            direction,
            &format!("command: {before} -> {after}"),
        ));
    }
    if let (Some(old), Some(new)) = (&old.command, &new.command) {
        changes.extend(table_changes(
            "parameter",
            &old.params,
            &new.params,
            Direction::Less,
        ));
    }
    for ((name, before, old), (_, after, new)) in old
        .limits
        .described()
        .into_iter()
        .zip(new.limits.described())
    {
        let direction = if after > before {
            Direction::More
        } else {
            Direction::Less
        };
        changes.extend(
            (after != before)
                .then(|| Change::new(direction, &format!("limit {name}: {old} -> {new}"))),
        );
    }
    changes
}

/// `image`, `user`, `storage` and `record_programs`. A change of `mounts` shows in the paths that it concerns.
fn environment_changes(old: &Task, new: &Task) -> Vec<Change> {
    let image = |task: &Task| {
        task.image
            .as_ref()
            .map_or("(none)".into(), ToString::to_string)
    };
    let more_if = |more| {
        if more {
            Direction::More
        } else {
            Direction::Less
        }
    };
    let keys = [
        ("image", image(old), image(new), Direction::Unsettled),
        (
            "user",
            old.user.to_string(),
            new.user.to_string(),
            more_if(new.user == User::Root),
        ),
        (
            "storage",
            old.storage.to_string(),
            new.storage.to_string(),
            more_if(new.storage == Storage::Disk),
        ),
        (
            "record_programs",
            old.record_programs.to_string(),
            new.record_programs.to_string(),
            more_if(!new.record_programs),
        ),
    ];
    keys.into_iter()
        .filter(|(_, before, after, _)| before != after)
        .map(|(key, before, after, direction)| {
            Change::new(direction, &format!("{key}: {before} -> {after}"))
        })
        .collect()
}

fn command_text(command: Option<&Command>) -> String {
    command.map_or("any command".into(), |command| {
        format!("{:?}", command.template)
    })
}

/// The changes on one cell. Their `what` holds only a remark, if that.
fn cell_changes(
    action: Action,
    cell: &Cell,
    old: Option<&View<'_>>,
    new: &View<'_>,
    now: Timestamp,
) -> Vec<Change> {
    let terms = || {
        let before = old.map(|old| old.terms(action, cell)).unwrap_or_default();
        [before, new.terms(action, cell)]
    };
    compare_by_approval(
        terms,
        |before, after| term_changes(action, cell, (old, before), (new, after), now),
        |change, remark| Change {
            what: format!("{} {remark}", change.what),
            ..change
        },
    )
}

fn term_changes(
    action: Action,
    cell: &Cell,
    (old, before): (Option<&View<'_>>, &Terms<'_>),
    (new, after): (&View<'_>, &Terms<'_>),
    now: Timestamp,
) -> Vec<Change> {
    let world = &new.world(cell, now);
    if old.is_some_and(|old| old.is_on_host(cell) != new.is_on_host(cell)) {
        let (gained, lost) = (
            gains(&Terms::default(), after, world),
            losses(before, &Terms::default(), world),
        );
        let whose = |on_host| {
            if on_host {
                " (the host's)"
            } else {
                " (the task's own)"
            }
        };
        let mark = |change: Change| {
            let on_host = new.is_on_host(cell) != (change.direction == Direction::Less);
            Change {
                what: whose(on_host).into(),
                ..change
            }
        };
        return gained.into_iter().chain(lost).map(mark).collect();
    }
    let mut changes = gains(before, after, world);
    if changes.is_empty()
        && old.is_some_and(|old| unmasks_link(cell, &old.conditions(action, cell), &after.rules))
    {
        changes.push(Change::new(
            Direction::Unsettled,
            " (no longer forbidden, which matters if a link leads from it to a permitted path)",
        ));
    }
    changes.extend(losses(before, after, world));
    changes
}

/// Whether a forbid that named this very path is lifted. The sandbox hid its link target too.
fn unmasks_link(cell: &Cell, old: &Conditions<'_>, new: &Conditions<'_>) -> bool {
    let Cell::Path(path) = cell else { return false };
    let naming = |conditions: &Conditions<'_>| {
        let blocks = conditions
            .blocks
            .iter()
            .filter(|(rule, _)| rule.denies_by_name(path));
        Formula::any(blocks.map(|(_, when)| when.clone()))
    };
    let (old, new) = (naming(old), naming(new));
    old != new && Formula::all([old, new.not()]).may_hold()
}

/// The gateway reaches a registry's servers without a permit, unless a forbid stands in the way.
fn upstream_changes(old: &View<'_>, new: &View<'_>) -> Vec<Change> {
    let both_allow = |action| old.allows_some(action) && new.allows_some(action);
    let served = match (both_allow(Action::Install), both_allow(Action::UseImage)) {
        (true, true) => "packages and images",
        (true, false) => "packages",
        (false, true) => "images",
        (false, false) => return Vec::new(),
    };
    let mut changes = Vec::new();
    for action in [Action::Connect, Action::ReachPrivate] {
        for cell in old.cells(action).union(&new.cells(action)) {
            let (before, after) = (old.conditions(action, cell), new.conditions(action, cell));
            let lifted = absent(&before.blocks, &after.blocks);
            let open = after.blocked().not();
            let lifted =
                lifted.filter(|(_, when)| Formula::all([when.clone(), open.clone()]).may_hold());
            let what = format!("{served} served from {}", cell.label());
            changes.extend(lifted.map(|(rule, when)| {
                caused_by(rule, when, Change::new(Direction::Unsettled, &what))
            }));
        }
    }
    changes
}
