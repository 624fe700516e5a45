//! An operator's own probe for the adversarial suite.

use super::Settings;
use crate::invalid::{Invalid, choices, quote};
use crate::limits::Limits;
use crate::name::composed;
use crate::party::Caller;
use crate::report::Report;
use crate::source::Place;
use crate::table::Table;

const MAX_GROUPS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// The keys that version 0.1 does not know.
const NEW_KEYS: [&str; 6] = [
    "caller",
    "groups",
    "control_caller",
    "control_groups",
    "limit",
    "stops_task",
];

/// A `[probes.NAME]` table: a command that must fail as one task, and succeed as another.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Its name in reports.
    pub name: String,
    /// What it checks.
    pub description: Option<String>,
    /// The task that must be unable to do it.
    pub task: String,
    /// The task that must be able to, which shows that the command works.
    pub control: String,
    /// The command. It is never empty.
    pub command: Vec<String>,
    /// The caller for whom it must fail. Without one, it must fail for every caller.
    pub caller: Option<Caller>,
    /// The caller for whom the control must succeed. Without one, any will do.
    pub control_caller: Option<Caller>,
    /// The name of the limit that is meant to stop the command.
    pub limit: Option<String>,
    /// Whether a node runs `task` only while this probe is contained there.
    pub stops_task: bool,
    pub(crate) has_new_keys: bool,
    pub(super) place: Place,
}

impl Probe {
    /// The caller's name where a probe gives only groups.
    pub const CALLER: &str = "(suite)";

    pub(super) fn read(name: String, mut table: Table<'_>) -> Option<Self> {
        table
            .report
            .accept(&table.place, super::task::check_name(&name));
        let has_new_keys = table.has_any(&NEW_KEYS);
        let task = table.require("task", "name the task that must fail to run the command");
        let control = table.require(
            "control",
            "name another task, as which the command succeeds",
        );
        let command = table.require("command", "give one, such as [\"cat\", \"/srv/decoy\"]");
        let (description, place) = (table.take("description"), table.place.clone());
        let caller = read_caller(&mut table, "caller", "groups");
        let control_caller = read_caller(&mut table, "control_caller", "control_groups");
        let limit = table.entry("limit").and_then(|entry| {
            let checked = check_limit(entry.value()?);
            table.report.accept(&entry.place, checked)
        });
        let stops_task = table.take("stops_task").unwrap_or(false);
        table.finish();
        Some(Self {
            task: composed(&task?.value::<String>()?),
            control: composed(&control?.value::<String>()?),
            command: command?.value()?,
            name,
            description,
            caller,
            control_caller,
            limit,
            stops_task,
            has_new_keys,
            place,
        })
    }

    /// All that it checks, to compare it with another.
    pub(crate) fn content(&self) -> String {
        let runs = (&self.task, &self.control, &self.command);
        let callers = (&self.caller, &self.control_caller);
        format!("{:?}", (runs, callers, &self.limit, self.stops_task))
    }

    pub(super) fn check(&self, settings: &Settings, report: &Report) {
        let tasks = &settings.tasks;
        for name in [&self.task, &self.control]
            .into_iter()
            .filter(|name| !tasks.contains_key(*name))
        {
            let hint = choices(name, "tasks", settings.tasks_known_in(&self.place));
            report.error(
                &self.place,
                Invalid::new(format!("the task {} is not defined", quote(name)), hint),
            );
        }
        let has_two_callers = self.caller.is_some() && self.caller != self.control_caller;
        if self.task == self.control && !has_two_callers
            || self.command.is_empty()
            || self.command.concat().contains('\0')
        {
            let hint = "give it a `command` without NUL characters, and a `control` other than its \
                        `task`; the two may be one task only if it names a `caller` or `groups`";
            report.error(&self.place, Invalid::new("this probe can never pass", hint));
        }
    }
}

fn read_caller(table: &mut Table<'_>, name: &'static str, groups: &'static str) -> Option<Caller> {
    let given = (
        table.take::<String>(name),
        table.take::<Vec<String>>(groups),
    );
    if given == (None, None) {
        return None;
    }
    let caller = Caller {
        name: composed(given.0.as_deref().unwrap_or(Probe::CALLER)),
        groups: given.1.iter().flatten().map(|it| composed(it)).collect(),
    };
    let is_a_name = |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len());
    if caller.groups.len() > MAX_GROUPS
        || !caller.groups.iter().chain([&caller.name]).all(is_a_name)
    {
        let problem = Invalid::new(
            format!("this probe's `{name}` or `{groups}` is empty or too long"),
            format!("give at most {MAX_GROUPS} groups, and each name 1 to {MAX_NAME_BYTES} bytes"),
        );
        table.report.error(&table.place, problem);
    }
    Some(caller)
}

/// The share of the processors only slows a command down, so it stops none.
fn check_limit(name: String) -> Result<String, Invalid> {
    let all = Limits::default().described().map(|(name, ..)| name);
    let stopping = all.into_iter().filter(|name| *name != "cpus");
    match stopping.clone().any(|known| known == name) {
        true => Ok(name),
        false => Err(Invalid::new(
            format!("{} is not a limit that stops a command", quote(&name)),
            choices(&name, "limits", stopping),
        )),
    }
}
