//! A task's definition.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::environment::{Storage, User};
use crate::invalid::{Invalid, is_invisible, quote};
use crate::limits::{LimitOverrides, LimitRule, Limits};
use crate::name::{ImageRef, SandboxPath, check_exposable, check_variable, composed};
use crate::report::Report;
use crate::source::Place;
use crate::table::{Entry, Table};
use crate::typed::Command;

const MAX_NAME_BYTES: usize = 128;
const MAX_MOUNTS: usize = 256;

/// A `[tasks.NAME]` table.
#[derive(Debug)]
pub struct Task {
    /// The name that callers and policies use.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// The task groups that it is in.
    pub groups: Vec<String>,
    /// Variables of its environment.
    pub env: BTreeMap<String, String>,
    /// Its limits, with the defaults filled in.
    pub limits: Limits,
    /// Its fixed command, if it has one.
    pub command: Option<Command>,
    /// Whether that command interprets its input.
    pub runs_code: bool,
    /// The image that it runs in, with the digest that the folder pins its tag to.
    pub image: Option<ImageRef>,
    /// The host's paths that come into an image, as far as policy permits them.
    pub mounts: Vec<SandboxPath>,
    /// Who it is inside.
    pub user: User,
    /// Where its files are kept.
    pub storage: Storage,
    /// Whether a node puts each program that it starts in the audit log.
    pub record_programs: bool,
    /// Whether it has a key that version 0.1 does not know.
    pub(crate) has_new_keys: bool,
    pub(crate) place: Place,
    /// Where each of the `groups` that its table lists is written.
    pub(super) group_places: Vec<Place>,
}

impl Task {
    /// Whether it fixes its command and does not declare `runs_code`.
    pub fn is_typed(&self) -> bool {
        self.command.is_some() && !self.runs_code
    }

    pub(super) fn read(name: String, mut table: Table<'_>) -> Self {
        let report = table.report;
        report.accept(&table.place, check_name(&name));
        let groups = table.entry("groups").map(Entry::items).unwrap_or_default();
        let groups = groups.iter().filter_map(|entry| {
            let group = composed(&entry.value::<String>()?);
            report.accept(
                &entry.place,
                check_name(&group).map(|()| (group, entry.place.clone())),
            )
        });
        let (groups, group_places) = groups.unzip();
        let env = table.named("env").into_iter().filter_map(|entry| {
            let value = entry.text()?;
            report.accept(&entry.key_place, check_variable(&entry.key, &value))?;
            Some((entry.key, value))
        });
        let runs_code = table.take("runs_code").unwrap_or(false);
        let task = Self {
            has_new_keys: table.has_any(&["image", "mounts", "user", "storage", "record_programs"]),
            name,
            groups,
            group_places,
            env: env.collect(),
            description: table.take("description"),
            limits: table
                .entry("limits")
                .and_then(Entry::table)
                .map(read_limits)
                .unwrap_or_default(),
            command: Command::read(&mut table, runs_code),
            runs_code,
            image: table
                .entry("image")
                .and_then(|entry| parsed(&entry, report)),
            mounts: table
                .entry("mounts")
                .map(|entry| read_mounts(entry, report))
                .unwrap_or_default(),
            user: table
                .entry("user")
                .and_then(|entry| parsed(&entry, report))
                .unwrap_or_default(),
            storage: table
                .entry("storage")
                .and_then(|entry| parsed(&entry, report))
                .unwrap_or_default(),
            record_programs: table.take("record_programs").unwrap_or(false),
            place: table.place.clone(),
        };
        table.finish();
        task
    }
}

pub(super) fn check_name(name: &str) -> Result<(), Invalid> {
    let odd = name.contains(|c| c == '*' || is_invisible(c)) || name.trim() != name;
    if odd || !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(Invalid::new(
            format!(
                "{} cannot be the name of a task, group or probe",
                quote(name)
            ),
            format!(
                "use 1 to {MAX_NAME_BYTES} bytes, with no `*`, control character or outer space"
            ),
        ));
    }
    Ok(())
}

pub(super) fn parsed<T: FromStr<Err = Invalid>>(entry: &Entry<'_>, report: &Report) -> Option<T> {
    report.accept(&entry.place, entry.value::<String>()?.parse())
}

fn read_mounts(entry: Entry<'_>, report: &Report) -> Vec<SandboxPath> {
    let items = entry.items();
    if let Some(excess) = items.get(MAX_MOUNTS) {
        let message = format!("a task can have at most {MAX_MOUNTS} mounts");
        report.error(
            &excess.place,
            Invalid::new(message, "mount a folder higher up"),
        );
    }
    let mount = |entry: &Entry<'_>| {
        let path = parsed(entry, report)?;
        report.accept(&entry.place, check_mount(&path).map(|()| path))
    };
    items.iter().filter_map(mount).collect()
}

pub(crate) fn check_mount(path: &SandboxPath) -> Result<(), Invalid> {
    check_exposable(path)?;
    let is_private = |folder: &&str| match *folder {
        "/tmp" => path.as_str() == "/tmp",
        _ => path.is_within(folder),
    };
    if path.parent().is_none() || SandboxPath::SCRATCH.iter().any(is_private) {
        return Err(Invalid::new(
            format!(
                "{} is always the task's own, so it cannot be a mount",
                quote(path.as_str())
            ),
            "list a folder of the host, such as /srv/data; `--in` fills /workspace",
        ));
    }
    Ok(())
}

fn read_limits(mut table: Table<'_>) -> Limits {
    let mut limits = Limits::default();
    macro_rules! read {
        ($($key:ident),*) => {$(
            if let Some(entry) = table.entry(stringify!($key)) {
                let one = LimitOverrides { $key: entry.quantity(), ..LimitOverrides::default() };
                let changed = limits.with(&one, LimitRule::Set);
                limits = table.report.accept(&entry.place, changed).unwrap_or(limits);
            }
        )*};
    }
    read!(
        memory, cpus, processes, wall_time, cpu_time, disk, output, network
    );
    table.finish();
    limits
}
