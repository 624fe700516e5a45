//! `stockade policy check`: every mistake in a folder, or else every warning.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::accept::Warnings;
use super::cases;
use super::view::{Cell, View};
use crate::action::Action;
use crate::cedar::Rule;
use crate::environment::User;
use crate::folder::{FileKind, PolicyFolder};
use crate::invalid::{Invalid, quote};
use crate::mistake::Mistake;
use crate::name::{ImageName, ImageRef};
use crate::report::Report;
use crate::set::PolicySet;
use crate::source::Place;

/// How long before a rule expires `check` warns of it.
const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

impl PolicyFolder {
    /// The folder's errors, those in its tests' files included. If it has none, its warnings.
    /// Files that are ignored or empty are warned of either way, since they may be an error's cause.
    pub fn check(&self) -> Vec<Mistake> {
        let compiled = PolicySet::compile(self);
        let report = Report::default();
        cases::read(
            &self.texts(FileKind::Tests, &report),
            compiled.as_ref().ok(),
            &report,
        );
        let found = match (compiled, report.finish()) {
            (Ok(set), Ok(of_tests)) => [set.warnings(), of_tests].concat(),
            (compiled, tests) => [compiled.err(), tests.err()]
                .iter()
                .flatten()
                .flat_map(|errors| errors.list())
                .collect(),
        };
        [found, self.idle_files()].concat()
    }

    /// Warnings of the files that look meant to count, and have no effect.
    pub fn idle_files(&self) -> Vec<Mistake> {
        let report = Report::default();
        self.warn_of_strays(&report);
        for (kind, comment, content) in [
            (FileKind::Policies, "//", "policy"),
            (FileKind::Settings, "#", "setting"),
            (FileKind::Tests, "#", "test"),
        ] {
            let is_blank = |line: &str| line.is_empty() || line.starts_with(comment);
            for file in self.texts(kind, &Report::default()) {
                if file.text().lines().map(str::trim).all(is_blank) {
                    let problem = Invalid::new(
                        format!("{} holds no {content}", quote(file.file_name())),
                        "restore what it held, or remove the file",
                    );
                    // No excerpt: a link may have led to someone's file of comments.
                    report.warn(&Place::of_text(file.file_name(), String::new()), problem);
                }
            }
        }
        report.finish().unwrap_or_default()
    }
}

impl PolicySet {
    /// Dangerous grants, rules that expire or can have no effect, and tasks that cannot run, apart
    /// from those that a comment accepts.
    pub fn warnings(&self) -> Vec<Mistake> {
        let mut warnings = Warnings::default();
        let mut effective = HashSet::new();
        let mut warned = HashSet::new();
        for task in self.settings.tasks.values() {
            let slice = self.slice(task);
            let view = View::new(&slice, None);
            for (danger, rule) in view.dangers(&[]) {
                if let Some(place) = rule
                    .place
                    .as_ref()
                    .filter(|_| warned.insert((danger.kind, danger.policy)))
                {
                    let message = format!(
                        "dangerous for the task {}: this permit {}",
                        quote(&task.name),
                        danger.message
                    );
                    let problem = Invalid::new(message, danger.kind.hint());
                    warnings.add(danger.kind.name(), place, problem);
                }
            }
            if let Some((kind, problem)) = view.cannot_run() {
                warnings.add(kind, &task.place, problem);
            }
            for problem in view.idle_keys() {
                warnings.add("unpermitted", &task.place, problem);
            }
            view.add_effective(&mut effective);
        }
        // The top's permits may be meant for teams whose files are kept elsewhere.
        let idle = self.rules.iter().filter(|_| !self.is_a_bare_top());
        let idle = idle.filter(|rule| rule.is_permit() && !effective.contains(&rule.id));
        for place in idle.filter_map(|rule| rule.place.as_ref()) {
            let hint = "it fits no task, or a forbid covers all of it, or it gives `write` or `execute` where nothing gives `read`";
            warnings.add(
                "no-effect",
                place,
                Invalid::new("this permit can have no effect", hint),
            );
        }
        let now = Timestamp::now();
        let boundaries = self.parts.of_top().iter();
        let written = boundaries
            .filter(|rule| rule.marks.boundary.is_some())
            .chain(&self.rules);
        (written.clone()).for_each(|rule| warn_of_expiry(rule, now, &mut warnings));
        let tests = cases::read(&self.tests, None, &Report::default());
        self.warn_of_misspellings(&tests.cases, &mut warnings);
        let rules = written.filter_map(|rule| rule.place.as_ref());
        let found = warnings.finish(rules.chain(self.tasks().map(|task| &task.place)));
        let mut warnings = [self.remarks.clone(), found].concat();
        warnings.sort_by_cached_key(|warning| (warning.file.clone(), warning.line));
        warnings
    }
}

fn warn_of_expiry(rule: &Rule, now: Timestamp, warnings: &mut Warnings) {
    let (Some(end), Some(place)) = (rule.marks.expires, &rule.place) else {
        return;
    };
    let (effect, does) = match rule.is_permit() {
        true => ("permit", "allows"),
        false => ("forbid", "denies"),
    };
    if end <= now {
        let message = format!("this {effect} expired at {end}, and {does} nothing");
        warnings.add(
            "expired",
            place,
            Invalid::new(message, "remove it, or give it a later date"),
        );
    } else if end.duration_since(now) <= NOTICE {
        let message = format!("this {effect} expires at {end}");
        warnings.add(
            "expiring",
            place,
            Invalid::new(message, "give it a later date if it is still needed"),
        );
    }
}

impl View<'_> {
    /// Why no caller can run the task as it is defined, with the name of that warning.
    fn cannot_run(&self) -> Option<(&'static str, Invalid)> {
        let task = &self.slice.task;
        let name = quote(&task.name);
        if !self.terms(Action::Run, &Cell::Task).allowed().may_hold() {
            let hint = "add a permit for `Action::\"run\"`";
            return Some((
                "nobody-runs",
                Invalid::new(format!("nobody may run the task {name}"), hint),
            ));
        }
        let query = self
            .query(Action::Run, &Cell::Task)
            .with_limits(&task.limits);
        let rules = query.conditions(&self.slice.rules(Action::Run));
        if rules.allowed().may_hold() {
            return None;
        }
        let always = rules.blocks.iter().find(|(_, when)| !when.not().may_hold());
        let cause = match always.or(rules.blocks.first()) {
            Some((rule, _)) if rules.permitted().may_hold() => {
                format!("{} forbids them", quote(&rule.id))
            }
            _ => "no permit covers them".into(),
        };
        let problem = Invalid::new(
            format!("nobody may run the task {name} with its own limits: {cause}"),
            "change the task's `limits`, or every request will have to",
        );
        Some(("limits-refused", problem))
    }

    /// The task's `image`, `user` and `mounts`, where no permit lets them take effect.
    fn idle_keys(&self) -> Vec<Invalid> {
        let task = &self.slice.task;
        let name = task
            .image
            .as_ref()
            .map_or_else(ImageName::host, ImageRef::name);
        let cell = Cell::Entity(name.to_string());
        let unpermitted = |what: String, action: Action| {
            Invalid::new(
                format!("nothing permits the task {} {what}", quote(&task.name)),
                format!(
                    "add a permit for `Action::\"{action}\"`, and see that no forbid covers it"
                ),
            )
        };
        let mut problems = Vec::new();
        if task
            .image
            .as_ref()
            .is_some_and(|image| !self.slice.may_use(image, None))
        {
            let what = format!("to use its image {}", quote(name.as_str()));
            problems.push(unpermitted(what, Action::UseImage));
        }
        let may_be_root = || match task.image {
            Some(_) => self.terms(Action::BeRoot, &cell).allowed().may_hold(),
            None => self.allows_some(Action::BeRoot),
        };
        if task.user == User::Root && !may_be_root() {
            problems.push(unpermitted("to be root".into(), Action::BeRoot));
        }
        for mount in &task.mounts {
            let within = self.paths.named.keys().filter(|path| path.is_within(mount));
            let mut cells = within.chain([mount]).cloned().map(Cell::Path);
            if !cells.any(|cell| {
                self.is_on_host(&cell) && self.terms(Action::Read, &cell).allowed().may_hold()
            }) {
                problems.push(unpermitted(
                    format!("to read its mount {}", quote(mount.as_str())),
                    Action::Read,
                ));
            }
        }
        problems
    }

    /// Adds the ids of the permits that allow this task something.
    fn add_effective(&self, effective: &mut HashSet<String>) {
        for action in Action::ALL {
            let rules = self.slice.rules(action);
            let mut pending: HashSet<_> = rules
                .iter()
                .filter(|rule| rule.is_permit() && !effective.contains(&rule.id))
                .map(|rule| &rule.id)
                .collect();
            for cell in self.cells(action) {
                if pending.is_empty() {
                    break;
                }
                for (rule, _) in self.terms(action, &cell).effective() {
                    pending.remove(&rule.id);
                    effective.insert(rule.id.clone());
                }
            }
        }
    }
}
