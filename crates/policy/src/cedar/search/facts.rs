//! What is true of every real request, as formulas. With them a search finds only real requests.

use std::collections::HashSet;
use std::sync::Arc;

use cedar_policy_core::ast::{Literal, PatternElem};
use ipnet::IpNet;

use crate::cedar::formula::{Atom, Formula, OWN_SNAPSHOT, Test};
use crate::cedar::meaning::ADDRESS;
use crate::cedar::{Kind, id_of};
use crate::settings::Task;
use crate::verdict::{NEVER_MS, NONE, VERDICT, VERDICT_AGE};

const ORIGIN: &str = "origin";

impl Formula {
    pub(crate) fn address_in(range: IpNet) -> Self {
        Self::atom(ADDRESS.into(), Test::InRange(range))
    }

    pub(crate) fn text_is(name: &str, text: &str) -> Self {
        Self::atom(name.into(), Test::Equals(text.into()))
    }

    /// Each `*` in `pattern` is a wildcard.
    pub(crate) fn text_like(name: &str, pattern: &str) -> Self {
        let elements = pattern.chars().map(|c| match c {
            '*' => PatternElem::Wildcard,
            c => PatternElem::Char(c),
        });
        Self::atom(name.into(), Test::Like(elements.collect()))
    }

    /// What holds of a node's verdict, if this formula asks about it: a node that has none is never fresh.
    pub(crate) fn verdict_facts(&self) -> Self {
        let mut atoms = Vec::new();
        collect(&self.exact(true), &mut atoms);
        let is_asked = |atom: &Arc<Atom>| [VERDICT, VERDICT_AGE].contains(&&*atom.subject);
        if !atoms.iter().any(is_asked) {
            return Self::TRUE;
        }
        let never = Self::atom(VERDICT_AGE.into(), Test::Equals(NEVER_MS.into()));
        let has_none = Self::text_is(VERDICT, NONE);
        Self::any([has_none.not(), Self::all([has_none, never])])
    }

    /// What holds of the snapshots that this formula asks about: each was taken under one of
    /// `tasks`, and an owner who is the caller is like the caller in every way.
    pub(crate) fn snapshot_facts<'t>(&self, tasks: impl Iterator<Item = &'t Task>) -> Self {
        let mut atoms = Vec::new();
        collect(&self.exact(true), &mut atoms);
        let own = Self::flag(OWN_SNAPSHOT);
        let of_callers = (atoms.iter()).filter(|atom| matches!(&*atom.subject, "owner" | "caller"));
        let alike = of_callers.flat_map(|atom| {
            let [owner, caller] =
                ["owner", "caller"].map(|name| Self::atom(name.into(), atom.test.clone()));
            let is_by_name = matches!(atom.test, Test::Equals(_));
            let same_name = || Self::any([own.clone(), owner.not(), caller.not()]);
            let both_ways = [
                Self::any([own.not(), owner.not(), caller.clone()]),
                Self::any([own.not(), caller.not(), owner.clone()]),
            ];
            both_ways.into_iter().chain(is_by_name.then(same_name))
        });
        Self::all(alike.chain([origins(&atoms, tasks)]))
    }
}

/// One choice for each kind of task that the tests can tell apart.
fn origins<'t>(atoms: &[Arc<Atom>], tasks: impl Iterator<Item = &'t Task>) -> Formula {
    let outcome = |atom: &Atom, task: &Task| match (&*atom.subject, &atom.test) {
        (ORIGIN, Test::Equals(Literal::EntityUID(uid))) => Some(id_of(uid) == task.name),
        (ORIGIN, Test::Within(group)) => Some(task.groups.iter().any(|own| own == id_of(group))),
        ("origin.typed", Test::Equals(_)) => Some(task.is_typed()),
        _ => None,
    };
    let mut seen = HashSet::new();
    Formula::any(tasks.filter_map(|task| {
        let outcomes: Vec<_> = atoms.iter().map(|atom| outcome(atom, task)).collect();
        seen.insert(outcomes.clone()).then(|| {
            let tests = atoms.iter().zip(outcomes).filter_map(|(atom, holds)| {
                let test = Formula::Atom(Arc::clone(atom));
                Some(if holds? { test } else { test.not() })
            });
            let is_it = Test::Equals(Kind::Task.uid(&task.name).into());
            Formula::all(tests.chain([Formula::atom(ORIGIN.into(), is_it)]))
        })
    }))
}

fn collect(formula: &Formula, atoms: &mut Vec<Arc<Atom>>) {
    match formula {
        Formula::Constant(_) => {}
        Formula::Atom(atom) => atoms.push(Arc::clone(atom)),
        Formula::Not(inner) => collect(inner, atoms),
        Formula::All(parts) | Formula::Any(parts) => {
            parts.iter().for_each(|part| collect(part, atoms));
        }
    }
}
