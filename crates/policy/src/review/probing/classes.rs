//! The classes of caller and node that a task's rules tell apart.
//!
//! Each rule demands something of the caller and the node. Two of them are in one class if they
//! meet the same demands. There can be very many classes, so they are found in this order:
//!
//! 1. The caller that was given.
//! 2. For each answer that a revision changed, one that gets the new answer.
//! 3. For each rule and resource, one that the rule decides for, and one that it does not.
//! 4. Every other combination, if there are few.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use jiff::Timestamp;

use super::residue::ON_THE_NETWORK;
use crate::action::Action;
use crate::cedar::{Formula, Found, Kind, Moment, Named, Query, Rule, World, id_of};
use crate::invalid::{Invalid, printable, quote};
use crate::party::{Caller, Node};
use crate::review::view::{Cell, Terms, View};
use crate::set::PolicySet;
use crate::slice::Slice;

const MAX_CLASSES: usize = 1024;
const MAX_COMBINATIONS: usize = 32;
/// The name of a caller whom no rule names.
const ANYONE: &str = "anyone";

/// A caller on a node, standing for all that a task's rules cannot tell from them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    /// The caller.
    pub caller: Caller,
    /// The node.
    pub node: Node,
    /// Whether it stands for an answer that the revision changed.
    pub is_changed: bool,
}

/// The classes of one task.
#[derive(Clone, Debug, Default)]
pub struct Classes {
    /// At least one. The changed ones come right after the first.
    pub classes: Vec<Class>,
    /// The classes that may be missing, in words.
    pub gaps: BTreeSet<String>,
    /// Whether one that the revision changed may be missing.
    pub lacks_a_changed_one: bool,
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("the caller `{}`", self.caller.name);
        if !self.caller.groups.is_empty() {
            text += &format!(" in `{}`", self.caller.groups.join("`, `"));
        }
        if self.node != Node::local() {
            text += &format!(" on `{}`", self.node.name);
        }
        for (nth, (name, value)) in self.node.labels.iter().enumerate() {
            text += &format!("{} {name}={value}", if nth == 0 { " with" } else { "," });
        }
        f.write_str(&printable(&text))
    }
}

impl PolicySet {
    /// The classes that may run `task`, as far as its files and its network tell them apart now.
    /// On the local node they range over all nodes, and on any other over the callers alone.
    pub fn classes(
        &self,
        task: &str,
        (caller, node): (&Caller, &Node),
        earlier: Option<&Self>,
    ) -> Result<Classes, Invalid> {
        let given = Class {
            caller: caller.clone(),
            node: node.clone(),
            is_changed: false,
        };
        let decider = self.decider(Some(task), caller, node)?;
        let slice = decider.slice();
        let old = earlier.and_then(|set| Some(set.slice(set.settings.tasks.get(task)?)));
        let reads_parties = |slice: &Slice| rules(slice).any(|(_, rule)| rule.reads_parties());
        if !reads_parties(slice) && !old.as_ref().is_some_and(reads_parties) {
            return Ok(Classes {
                classes: vec![given],
                ..Classes::default()
            });
        }
        let (node, now) = ((*node != Node::local()).then_some(node), Timestamp::now());
        let mut finder = Finder::new(slice, node, now);
        let old = old.as_ref().map(|old| view(old, node, now));
        if let Some(old) = &old {
            finder.note_demands(old);
        }
        let ahead = decider.with_any_verdict().assuming_approval();
        if ahead.run(&slice.task.limits).is_err() {
            finder.find(&Formula::TRUE, false);
        }
        if finder.found.classes.is_empty() {
            finder.add(given);
        }
        if earlier.is_some() {
            finder.find_at_each_cell(Some(old.as_ref()));
        }
        finder.find_at_each_cell(None);
        finder.guess_for_opaque_tests();
        finder.find_combinations();
        Ok(finder.found)
    }

    /// The nearest caller as whom a team's command may run. The top of the folder must not be able
    /// to tell that caller from the team's authors, or the team would gain what only the top can give.
    pub fn within_reach_of_team(&self, task: &str, caller: &Caller) -> Caller {
        let (Some(team), Some(task)) = (self.team_of(task), self.settings.tasks.get(task)) else {
            return caller.clone();
        };
        let slice = self.slice(task);
        let of_the_top = |kind| -> HashSet<&str> {
            let named = rules(&slice).flat_map(|(_, rule)| {
                // What a team's rule names with no place comes from its boundary.
                let is_the_tops =
                    move |named: &&Named| rule.team.is_none() || named.place.is_none();
                rule.named(kind).filter(is_the_tops)
            });
            named.map(|named| id_of(&named.uid)).collect()
        };
        let is_the_tops = |names: &HashSet<&str>, name: &str| {
            names.contains(crate::name::composed(name).as_str())
        };
        let (groups, callers) = (of_the_top(Kind::Group), of_the_top(Kind::Caller));
        let own = caller.groups.iter().filter(|it| !is_the_tops(&groups, it));
        let shared = team.authors().filter(|it| is_the_tops(&groups, it));
        let mut name = caller.name.clone();
        while is_the_tops(&callers, &name) {
            name.push('x');
        }
        Caller {
            name,
            groups: Vec::from_iter(BTreeSet::from_iter(own.chain(shared).cloned())),
        }
    }
}

/// The actions that probes can see.
fn actions() -> impl Iterator<Item = Action> {
    Action::ON_PATHS.into_iter().chain(ON_THE_NETWORK)
}

fn rules(slice: &Slice) -> impl Iterator<Item = (Action, &Rule)> {
    actions()
        .flat_map(move |action| (slice.rules(action).into_iter()).map(move |rule| (action, rule)))
}

fn view<'a>(slice: &'a Slice, node: Option<&'a Node>, at: Timestamp) -> View<'a> {
    let mut view = View::new(slice, None);
    let zone = slice.settings.zone();
    (view.node, view.now) = (node, Some(Moment { at, zone }));
    view
}

struct Finder<'a> {
    view: View<'a>,
    now: Timestamp,
    /// When the task may be run, with any limits, at any time.
    may_run: Formula,
    /// What the rules demand of the caller and the node.
    demands: Vec<Formula>,
    /// The callers and groups in rules with a test that no search can settle.
    guesses: Vec<Caller>,
    searched: HashSet<Formula>,
    /// For each class, the demands that it meets.
    seen: HashSet<Vec<bool>>,
    found: Classes,
}

impl<'a> Finder<'a> {
    fn new(slice: &'a Slice, node: Option<&'a Node>, now: Timestamp) -> Self {
        let mut run = Query::new(Action::Run, Some(&slice.task));
        run.node = node;
        let may_run = run.conditions(&slice.rules(Action::Run)).allowed();
        let mut finder = Self {
            view: view(slice, node, now),
            now,
            may_run: may_run.with_principal_as_caller(),
            demands: Vec::new(),
            guesses: Vec::new(),
            searched: HashSet::new(),
            seen: HashSet::new(),
            found: Classes::default(),
        };
        finder.note_demands(&view(slice, node, now));
        finder
    }

    fn note_demands(&mut self, view: &View<'_>) {
        let mut known: HashSet<_> = self.demands.iter().cloned().collect();
        for (action, rule) in rules(view.slice).filter(|(_, rule)| rule.reads_parties()) {
            let conditions = view.query(action, &Cell::Task).conditions(&[rule]);
            for (_, when) in conditions.permits.iter().chain(&conditions.blocks) {
                let parts = when.party_parts().into_iter();
                self.demands
                    .extend(parts.filter(|part| known.insert(part.clone())));
                if let Some(test) = when.opaque_party_test() {
                    let gap = format!("classes that only {} tells apart", quote(test));
                    self.found.gaps.insert(gap);
                    self.guesses.extend(guesses(rule));
                }
            }
        }
    }

    /// Finds a class on each side of each rule. With `earlier`, which may lack the task, it finds
    /// one for each answer that has changed.
    fn find_at_each_cell(&mut self, earlier: Option<Option<&View<'_>>>) {
        for action in actions() {
            let mut cells = self.view.cells(action);
            cells.extend(earlier.flatten().iter().flat_map(|old| old.cells(action)));
            for cell in &cells {
                let terms = self.view.terms(action, cell);
                let (allowing, denying) = sides(&terms);
                let before = earlier
                    .map(|old| old.map_or(Formula::FALSE, |old| old.terms(action, cell).allowed()));
                let wanted = match before {
                    None => [allowing, denying].concat(),
                    Some(before) if before == terms.allowed() => continue,
                    Some(before) => {
                        let gained = (allowing.into_iter()).map(|it| [it, before.not()]);
                        let lost = denying.into_iter().map(|it| [it, before.clone()]);
                        gained.chain(lost).map(Formula::all).collect()
                    }
                };
                for formula in wanted.iter().filter(|it| !it.party_parts().is_empty()) {
                    self.find_in(formula, cell, earlier.is_some());
                }
            }
        }
    }

    fn guess_for_opaque_tests(&mut self) {
        let node = self.view.node.cloned().unwrap_or_else(Node::local);
        for caller in std::mem::take(&mut self.guesses) {
            self.push(Class {
                caller,
                node: node.clone(),
                is_changed: false,
            });
        }
    }

    fn find_combinations(&mut self) {
        let mut combinations = vec![Formula::TRUE];
        let world = self.view.world(&Cell::Task, self.now);
        for demand in &self.demands {
            let longer = combinations.iter().flat_map(|start| {
                [demand.not(), demand.clone()].map(|last| Formula::all([start.clone(), last]))
            });
            let is_possible = |it: &Formula| !matches!(self.search(it, &world), Found::Nothing);
            combinations = longer.filter(is_possible).collect();
            if combinations.len() > MAX_COMBINATIONS {
                self.found.gaps.insert(format!(
                    "further combinations of groups, names and labels: there are over {MAX_COMBINATIONS} classes"
                ));
                return;
            }
        }
        for combination in &combinations {
            self.find(combination, false);
        }
    }

    fn find(&mut self, formula: &Formula, is_changed: bool) {
        self.find_in(formula, &Cell::Task, is_changed);
    }

    /// Adds a class that may run the task and satisfies `formula`, if there is one.
    fn find_in(&mut self, formula: &Formula, cell: &Cell, is_changed: bool) {
        if !self.searched.insert(formula.clone()) {
            return;
        }
        match self.search(formula, &self.view.world(cell, self.now)) {
            Found::Nothing => {}
            Found::GaveUp => self.lack(
                "classes whose conditions are too large to search",
                is_changed,
            ),
            Found::Certain(model) | Found::Doubtful(model) => self.add(Class {
                caller: model.caller("caller", ANYONE),
                node: self.view.node.cloned().unwrap_or_else(|| model.node()),
                is_changed,
            }),
        }
    }

    fn search(&self, formula: &Formula, world: &World<'_>) -> Found {
        Formula::all([formula.clone(), self.may_run.clone()]).search(world)
    }

    fn add(&mut self, class: Class) {
        let meets = |demand: &Formula| demand.holds_for(&class.caller, &class.node);
        if self.seen.insert(self.demands.iter().map(meets).collect()) {
            self.push(class);
        }
    }

    fn push(&mut self, class: Class) {
        if self.found.classes.len() == MAX_CLASSES {
            let gap = format!("the classes beyond the first {MAX_CLASSES}");
            self.lack(&gap, class.is_changed);
        } else if !self.found.classes.contains(&class) {
            self.found.classes.push(class);
        }
    }

    fn lack(&mut self, gap: &str, is_changed: bool) {
        self.found.gaps.insert(gap.into());
        self.found.lacks_a_changed_one |= is_changed;
    }
}

/// When each permit allows, and each way in which the request is denied.
fn sides(terms: &Terms<'_>) -> (Vec<Formula>, Vec<Formula>) {
    let (permitted, unhindered) = (terms.rules.permitted(), terms.unhindered());
    let both = |one: &Formula, other: &Formula| Formula::all([one.clone(), other.clone()]);
    let permits = terms.rules.permits.iter();
    let allowing = permits.map(|(_, when)| both(when, &unhindered));
    let blocks = terms.rules.blocks.iter().map(|(_, when)| when);
    let denying = (blocks.chain(&terms.unreadable)).map(|when| both(when, &permitted));
    (
        allowing.collect(),
        denying.chain([permitted.not()]).collect(),
    )
}

/// One caller for each name and each group in a rule.
fn guesses(rule: &Rule) -> impl Iterator<Item = Caller> {
    let id = |named: &Named| id_of(&named.uid).to_owned();
    let by_name = rule.named(Kind::Caller).map(move |named| Caller {
        name: id(named),
        groups: Vec::new(),
    });
    by_name.chain(rule.named(Kind::Group).map(move |named| Caller {
        name: ANYONE.into(),
        groups: vec![id(named)],
    }))
}
