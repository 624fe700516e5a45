//! An operator's own probe for the adversarial suite.

use super::Settings;
use crate::invalid::{Invalid, choices, quote};
use crate::name::composed;
use crate::report::Report;
use crate::source::Place;
use crate::table::Table;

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
    pub(super) place: Place,
}

impl Probe {
    pub(super) fn read(name: String, mut table: Table<'_>) -> Option<Self> {
        table
            .report
            .accept(&table.place, super::task::check_name(&name));
        let task = table.require("task", "name the task that must fail to run the command");
        let control = table.require(
            "control",
            "name another task, as which the command succeeds",
        );
        let command = table.require("command", "give one, such as [\"cat\", \"/srv/decoy\"]");
        let (description, place) = (table.take("description"), table.place.clone());
        table.finish();
        Some(Self {
            task: composed(&task?.value::<String>()?),
            control: composed(&control?.value::<String>()?),
            command: command?.value()?,
            name,
            description,
            place,
        })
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
        if self.task == self.control
            || self.command.is_empty()
            || self.command.concat().contains('\0')
        {
            let hint =
                "give it a `command` without NUL characters, and a `control` other than its `task`";
            report.error(&self.place, Invalid::new("this probe can never pass", hint));
        }
    }
}
