//! A validated policy folder, indexed by task and action.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;

use crate::action::Action;
use crate::cedar::{Kind, Named, Rule, Uid, id_of, load_rules, with_deep_stack};
use crate::decider::Decider;
use crate::folder::{FileKind, PolicyFolder};
use crate::invalid::{Invalid, choices, quote};
use crate::mistake::{Mistake, Mistakes};
use crate::name::{ImageName, ImageRef, Registry, composed};
use crate::party::{Caller, Node};
use crate::permit::Permit;
use crate::report::Report;
use crate::settings::{Probe, Settings, Task, Upstream};
use crate::slice::Slice;
use crate::source::Place;
use crate::{builtin, consistency, permit};

/// Deciders kept for reuse. When there are this many, all are dropped.
const MAX_CACHED: usize = 1024;

/// Policies and tasks that passed validation.
#[derive(Debug)]
pub struct PolicySet {
    pub(crate) settings: Arc<Settings>,
    pub(crate) rules: Vec<Arc<Rule>>,
    /// What validation noticed and let pass.
    pub(crate) remarks: Vec<Mistake>,
    /// The files of its tests, which are read only for a review.
    pub(crate) tests: Vec<Place>,
    /// The rules for each action that concern one task or task group, or any (`None`).
    index: HashMap<(Action, Option<Uid>), Vec<usize>>,
    deciders: Mutex<HashMap<(String, Caller, Node), Decider>>,
}

impl PolicySet {
    /// The task that a request means when it names none.
    pub const DEFAULT_TASK: &str = "shell";

    /// Validates a folder strictly. Its `tests/` play no part.
    pub fn compile(folder: &PolicyFolder) -> Result<Self, Mistakes> {
        Self::for_local_run(Some(folder), &[])
    }

    /// Loads a revision that an earlier version may have accepted. A command that is now known to
    /// be unsafe is no error: its task alone is refused when it is run.
    pub fn compile_stored(folder: &PolicyFolder) -> Result<Self, Mistakes> {
        Self::build(Some(folder), &[], Report::for_stored())
    }

    /// The policy that applies when no folder is given.
    pub fn builtin() -> Self {
        let (settings, rules) = builtin::load(&Report::default());
        Self::new(settings, rules, Vec::new())
    }

    /// A folder, or the built-in policy, with the permits of a local run's flags added.
    pub fn for_local_run(
        folder: Option<&PolicyFolder>,
        permits: &[Permit],
    ) -> Result<Self, Mistakes> {
        Self::build(folder, permits, Report::default())
    }

    fn build(
        folder: Option<&PolicyFolder>,
        permits: &[Permit],
        report: Report,
    ) -> Result<Self, Mistakes> {
        let (mut settings, mut rules) = match folder {
            Some(folder) => with_deep_stack(|| load(folder, permits, &report)),
            None => builtin::load(&report),
        };
        permit::add(permits, &mut settings, &mut rules, &report);
        let tests = folder.map(|folder| folder.texts(FileKind::Tests, &Report::default()));
        Ok(Self {
            tests: tests.unwrap_or_default(),
            ..Self::new(settings, rules, report.finish()?)
        })
    }

    /// Every task, in the order of their names.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.settings.tasks.values().map(|task| &**task)
    }

    /// The operator's own probes, in the order of their names.
    pub fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.settings.probes.values()
    }

    /// The task with this name; `None` means the default task.
    pub fn task(&self, name: Option<&str>) -> Result<&Arc<Task>, Invalid> {
        let name = name.unwrap_or(Self::DEFAULT_TASK);
        let tasks = &self.settings.tasks;
        tasks.get(&composed(name)).ok_or_else(|| {
            let known = choices(name, "tasks", tasks.keys().map(String::as_str));
            Invalid::new(
                format!("the policy has no task {}", quote(name)),
                format!("name one with --task; {known}"),
            )
        })
    }

    /// The upstream that `[registries]` gives for `registry`.
    pub fn upstream(&self, registry: Registry) -> Option<&Upstream> {
        self.settings.registries.get(&registry)
    }

    /// The name of the secret that signs in to this image's registry.
    pub fn image_secret(&self, name: &ImageName) -> Option<&str> {
        self.settings.image_secret(name)
    }

    /// Whether `useImage` could let `task` use this image for some caller, on `node` or else on any.
    pub fn may_use_image(&self, task: &Task, image: &ImageRef, node: Option<&Node>) -> bool {
        let task = self.settings.tasks.get(&task.name);
        task.is_some_and(|task| self.slice(task).may_use(image, node))
    }

    /// Whether the folder holds something that a node of version 0.1 refuses.
    pub fn is_too_new_for_first_nodes(&self) -> bool {
        let is_new_registry =
            |id: &str| !matches!(id.split('/').next(), Some("pypi" | "npm" | "cargo"));
        let is_new_name = |named: &Named| match Kind::of(&named.uid) {
            Some(Kind::Registry | Kind::Package) => is_new_registry(id_of(&named.uid)),
            kind => kind == Some(Kind::Image),
        };
        let is_new_rule = |rule: &Arc<Rule>| {
            rule.named.iter().any(is_new_name)
                || rule.actions != Action::ALL
                    && rule.actions.iter().any(|action| action.is_on_image())
        };
        self.settings.has_new_keys
            || self
                .settings
                .registries
                .keys()
                .any(|registry| is_new_registry(registry.as_str()))
            || self.tasks().any(|task| task.has_new_keys)
            || self.rules.iter().any(is_new_rule)
    }

    /// The decisions for one task, caller and node. It does not ask whether the caller may run the
    /// task: [`PolicySet::grant`] does.
    pub fn decider(
        &self,
        task: Option<&str>,
        caller: &Caller,
        node: &Node,
    ) -> Result<Decider, Invalid> {
        let task = self.task(task)?;
        let key = (task.name.clone(), caller.clone(), node.clone());
        let mut deciders = self.deciders.lock().unwrap_or_else(PoisonError::into_inner);
        if deciders.len() >= MAX_CACHED {
            deciders.clear();
        }
        let decider = deciders
            .entry(key)
            .or_insert_with(|| Decider::new(self.slice(task), caller, node));
        Ok(decider.clone())
    }

    /// The first time after `since` at which one of its rules may answer otherwise.
    pub fn next_change(&self, since: Timestamp) -> Option<Timestamp> {
        let rules = self.rules.iter();
        rules
            .filter_map(|rule| rule.timing.next_change(since))
            .min()
    }

    /// The rules that can concern `task`.
    pub(crate) fn slice(&self, task: &Arc<Task>) -> Slice {
        let groups = task
            .groups
            .iter()
            .map(|group| Some(Kind::TaskGroup.uid(group)));
        let anchors: Vec<_> = groups
            .chain([Some(Kind::Task.uid(&task.name)), None])
            .collect();
        let for_action = |action| {
            let lists = anchors
                .iter()
                .filter_map(|anchor| self.index.get(&(action, anchor.clone())));
            let mut found: Vec<usize> = lists.flatten().copied().collect();
            found.sort_unstable();
            found.dedup();
            (
                action,
                found
                    .into_iter()
                    .filter_map(|nth| self.rules.get(nth).cloned())
                    .collect(),
            )
        };
        Slice::new(task, &self.settings, Action::ALL.map(for_action).into())
    }

    fn new(mut settings: Settings, rules: Vec<Rule>, remarks: Vec<Mistake>) -> Self {
        settings.private_var_tmp |= rules.iter().any(|rule| rule.private_var_tmp);
        let rules: Vec<_> = rules
            .into_iter()
            .chain(builtin::scratch_rules())
            .map(Arc::new)
            .collect();
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for (nth, rule) in rules.iter().enumerate() {
            for &action in &rule.actions {
                let anchors = rule
                    .anchors(action)
                    .map(|uids| uids.into_iter().cloned().map(Some).collect());
                for anchor in anchors.unwrap_or_else(|| vec![None]) {
                    index.entry((action, anchor)).or_default().push(nth);
                }
            }
        }
        Self {
            settings: Arc::new(settings),
            rules,
            remarks,
            tests: Vec::new(),
            index,
            deciders: Mutex::default(),
        }
    }
}

fn load(folder: &PolicyFolder, permits: &[Permit], report: &Report) -> (Settings, Vec<Rule>) {
    if !folder
        .files()
        .keys()
        .any(|name| FileKind::of(name) == Some(FileKind::Policies))
    {
        let problem = Invalid::new(
            "the folder has no .cedar file",
            "`stockade policy init DIR` writes a working folder",
        );
        report.error(&Place::of_text(".", String::new()), problem);
    }
    let settings = Settings::load(&folder.texts(FileKind::Settings, report), report);
    // Where a definition could not be read, its name would wrongly seem undefined.
    let definitions =
        (report.error_count() == 0 || !settings.tasks.is_empty()).then_some(&settings);
    let rules = load_rules(
        &folder.texts(FileKind::Policies, report),
        settings.edition,
        report,
    );
    consistency::check(&rules, definitions, permits, report);
    (settings, rules)
}
