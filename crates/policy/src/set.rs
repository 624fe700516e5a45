//! A validated policy folder, indexed by task and action.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use stockade_switches::{Guard, is_on};

use crate::action::Action;
use crate::cedar::{Kind, Named, Rule, Uid, id_of, with_deep_stack};
use crate::decider::Decider;
use crate::folder::{FileKind, PolicyFolder};
use crate::invalid::{Invalid, choices, quote};
use crate::mistake::{Mistake, Mistakes};
use crate::name::{
    ImageName, ImageRef, Registry, composed, team_folder, team_in_name, team_of_file,
};
use crate::party::{Caller, Node};
use crate::permit::Permit;
use crate::report::Report;
use crate::settings::{Probe, Settings, Task, Team, Upstream};
use crate::slice::Slice;
use crate::source::Place;
use crate::teams::Parts;
use crate::{builtin, permit};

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
    /// The only teams whose tasks it has, if it is cut out of a larger set.
    pub(crate) only_teams: Option<Vec<String>>,
    /// The settings of that larger set, or else its own.
    pub(crate) whole: Arc<Settings>,
    /// Keeps the folder's compiled rules for the next revision to reuse.
    pub(crate) parts: Parts,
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
        Self::new(settings, Parts::default(), rules, Vec::new())
    }

    /// A folder, or the built-in policy, with the permits of a local run's flags added.
    pub fn for_local_run(
        folder: Option<&PolicyFolder>,
        permits: &[Permit],
    ) -> Result<Self, Mistakes> {
        Self::build(folder, permits, Report::default())
    }

    pub(crate) fn build(
        folder: Option<&PolicyFolder>,
        permits: &[Permit],
        report: Report,
    ) -> Result<Self, Mistakes> {
        let ((mut settings, mut rules), parts) = match folder {
            Some(folder) => {
                let (settings, parts) = with_deep_stack(|| load(folder, permits, &report));
                ((settings, Vec::new()), parts)
            }
            None => (builtin::load(&report), Parts::default()),
        };
        permit::add(permits, &mut settings, &mut rules, &report);
        let tests = folder.map(|folder| folder.texts(FileKind::Tests, &Report::default()));
        Ok(Self {
            tests: tests.unwrap_or_default(),
            ..Self::new(settings, parts, rules, report.finish()?)
        })
    }

    /// Every team, in the order of their names.
    pub fn teams(&self) -> impl Iterator<Item = &Team> {
        self.settings.teams.values()
    }

    /// The team that a task of this name belongs to, whether or not it defines one.
    pub fn team_of(&self, task: &str) -> Option<&Team> {
        self.settings.team_of(task)
    }

    /// A set with only these teams' tasks, the same decisions about them, and no setting that does
    /// not concern them.
    pub fn of_teams(&self, teams: &[impl AsRef<str>]) -> Self {
        let teams: Vec<String> = teams.iter().map(|team| team.as_ref().into()).collect();
        let is_kept = |team: Option<&str>| team.is_some_and(|team| teams.iter().any(|t| t == team));
        let mut rules = self.rules.clone();
        rules.retain(|rule| rule.team.is_none() || is_kept(rule.team.as_deref()));
        let mut remarks = self.remarks.clone();
        remarks.retain(|remark| is_kept(team_of_file(&remark.file)));
        let mut tests = self.tests.clone();
        tests.retain(|file| is_kept(team_of_file(file.file_name())));
        let mut settings = Settings::clone(&self.settings);
        settings.keep_only(&teams);
        Self {
            only_teams: Some(teams),
            whole: Arc::clone(&self.whole),
            tests,
            ..Self::indexed(settings, self.parts.clone(), rules, remarks)
        }
    }

    /// Whether `task` is a team's, and is known to be the same in `other` without comparing rules.
    pub(crate) fn shares_task(&self, other: &Self, task: &str) -> bool {
        let [one, two] = [self, other].map(|set| set.settings.tasks.get(task));
        one.zip(two)
            .is_some_and(|(one, two)| one.image == two.image)
            && team_in_name(task).is_some_and(|team| self.parts.share(&other.parts, team))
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
            || self.probes().any(|probe| probe.has_new_keys)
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
        let team = self.team_of(&task.name).map(|team| &team.name);
        let applies = |rule: &&Arc<Rule>| {
            rule.team.is_none() || rule.team.as_ref() == team || !is_on(Guard::TeamScope)
        };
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
                    .filter_map(|nth| self.rules.get(nth).filter(applies).cloned())
                    .collect(),
            )
        };
        Slice::new(task, &self.whole, Action::ALL.map(for_action).into())
    }

    /// `more` are the rules that come from no folder.
    fn new(mut settings: Settings, parts: Parts, more: Vec<Rule>, remarks: Vec<Mistake>) -> Self {
        let more = more.into_iter().chain(builtin::scratch_rules());
        let rules: Vec<_> = parts.rules().cloned().chain(more.map(Arc::new)).collect();
        settings.private_var_tmp |= rules.iter().any(|rule| rule.private_var_tmp);
        Self::indexed(settings, parts, rules, remarks)
    }

    fn indexed(
        settings: Settings,
        parts: Parts,
        rules: Vec<Arc<Rule>>,
        remarks: Vec<Mistake>,
    ) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for (nth, rule) in rules.iter().enumerate() {
            let team = rule.team.as_deref().filter(|_| is_on(Guard::TeamScope));
            let widest = team.map(|team| Kind::TaskGroup.uid(&team_folder(team)));
            for &action in &rule.actions {
                let anchors = rule
                    .anchors(action)
                    .map(|uids| uids.into_iter().cloned().map(Some).collect());
                for anchor in anchors.unwrap_or_else(|| vec![widest.clone()]) {
                    index.entry((action, anchor)).or_default().push(nth);
                }
            }
        }
        let settings = Arc::new(settings);
        Self {
            whole: Arc::clone(&settings),
            settings,
            rules,
            remarks,
            only_teams: None,
            parts,
            tests: Vec::new(),
            index,
            deciders: Mutex::default(),
        }
    }
}

fn load(folder: &PolicyFolder, permits: &[Permit], report: &Report) -> (Settings, Parts) {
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
    // Teams rest on the settings, so one mistake there would be buried under its consequences.
    let is_a_teams = |name: &String| team_of_file(name).is_some();
    if report.error_count() > 0 && folder.files().keys().any(is_a_teams) {
        return (settings, Parts::default());
    }
    // Where a definition could not be read, its name would wrongly seem undefined.
    let definitions =
        (report.error_count() == 0 || !settings.tasks.is_empty()).then_some(&settings);
    let parts = Parts::load(folder, &settings, definitions, permits, report);
    (settings, parts)
}
