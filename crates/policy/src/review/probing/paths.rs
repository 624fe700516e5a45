//! The edges of a task's file system: each path that a rule names, and a neighbour of it.
//!
//! A grant's regions rest on shortcuts: paths share an answer, and rules are looked up by path. An
//! edge takes none of them. Its paths come from the rules' text, and each is put to Cedar by itself.

use std::collections::BTreeSet;

use super::Edges;
use crate::action::Action;
use crate::cedar::{Kind, Rule};
use crate::decider::Decider;
use crate::name::{SandboxPath, kernel_folder};
use crate::regions::{Access, PathRules, Source};
use crate::var_tmp;

const MAX_NAMED: usize = 2000;
/// Ends the name of a neighbour. That name starts like the named path's, and lies outside it.
const BESIDE: &str = ".stockade-beside";

/// A path, with what Cedar lets a task do there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathEdge {
    /// The path.
    pub path: SandboxPath,
    /// The nearest path at or above it that a rule names.
    pub region: SandboxPath,
    /// Whose files the path means.
    pub source: Source,
    /// Cedar's answers.
    pub allowed: Access,
}

impl Decider {
    /// The edges of the task's file system, parents first.
    pub fn path_edges(&self) -> Edges<PathEdge> {
        let rules = Action::ON_PATHS.map(|action| self.live_rules(action));
        let mut named = BTreeSet::from([SandboxPath::root()]);
        let own = SandboxPath::SCRATCH.into_iter().chain([var_tmp::PATH]);
        named.extend(own.flat_map(str::parse::<SandboxPath>));
        named.extend(self.task().mounts.iter().cloned());
        let mut chosen = named.clone();
        // Where there are too many, those of the rules that apply to this caller come first.
        let all = Action::ON_PATHS.map(|action| self.slice().rules(action));
        let own = rules.iter().flatten().filter(|rule| rule.reads_parties());
        let ordered = own
            .chain(rules.iter().flatten())
            .chain(all.iter().flatten());
        for (path, _) in ordered.flat_map(|rule| rule.paths()) {
            if chosen.len() < MAX_NAMED {
                chosen.insert(path.clone());
            }
            named.insert(path);
        }
        let beside = chosen.iter().filter(|path| path.parent().is_some());
        let beside = beside.flat_map(|path| format!("{path}{BESIDE}").parse::<SandboxPath>());
        let paths: BTreeSet<_> = beside.chain(chosen.iter().cloned()).collect();
        let (sources, regions) = (
            PathRules::new(self.slice(), self.is_in_image()),
            self.regions(),
        );
        let edge = |path: SandboxPath| {
            let mut source = sources.source(&path);
            let mut allowed = self.ask_cedar(&rules, (&path, source), None);
            let model = var_tmp::model_for(&path, || regions.clone());
            if let Some(model) = model.filter(|_| !allowed.read) {
                source = Source::Scratch;
                allowed = self.ask_cedar(&rules, (&model, source), Some(&path));
            }
            let mut above = std::iter::successors(Some(path.clone()), SandboxPath::parent);
            let region = above.find(|folder| named.contains(folder));
            PathEdge {
                region: region.unwrap_or_else(SandboxPath::root),
                path,
                source,
                allowed,
            }
        };
        let paths = paths.into_iter().filter(|it| kernel_folder(it).is_none());
        Edges {
            edges: paths.map(edge).collect(),
            is_cut_short: chosen.len() < named.len(),
        }
    }

    /// The rules for `action`, without those that are for other callers or nodes.
    fn live_rules(&self, action: Action) -> Vec<&Rule> {
        let mut rules = self.slice().rules(action);
        rules.retain(|rule| {
            !rule.reads_parties() || {
                let conditions = self.query(action).conditions(&[*rule]);
                !conditions.permits.is_empty() || !conditions.blocks.is_empty()
            }
        });
        rules
    }

    /// What is allowed on `path`, less what is forbidden on `also`.
    fn ask_cedar(
        &self,
        [read, write, execute]: &[Vec<&Rule>; 3],
        (path, source): (&SandboxPath, Source),
        also: Option<&SandboxPath>,
    ) -> Access {
        let allows = |action, rules: &[&Rule]| {
            let verdict = |path: &SandboxPath| {
                let query = self.query(action).on(Kind::Path, path.as_str());
                query.verdict(rules)
            };
            let own = verdict(path);
            let is_permitted = match source {
                Source::Host => own.permits.iter().any(|rule| !rule.scratch_only),
                Source::Scratch => !own.permits.is_empty(),
                Source::Image => true,
            };
            is_permitted && !own.is_forbidden() && also.is_none_or(|it| !verdict(it).is_forbidden())
        };
        let read = allows(Action::Read, read);
        Access {
            read,
            write: read && allows(Action::Write, write),
            execute: read && allows(Action::Execute, execute),
        }
    }
}
