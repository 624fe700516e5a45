//! Whether any request satisfies a formula.
//!
//! The search errs on one side only: "never" is a proof, and all else means "perhaps".
//! What it proves decides which folders are valid, so it must not become sharper.

use std::sync::Arc;

use cedar_policy_core::ast::{EntityUID, Literal, Pattern, PatternElem};

use super::entity::ancestors;
use super::formula::{Atom, Formula, Test};
use super::version;

/// Formula nodes visited before the search gives up.
const BUDGET: usize = 200_000;

impl Formula {
    /// False only when no request satisfies it.
    pub(crate) fn may_hold(&self) -> bool {
        let mut search = Search {
            chosen: Vec::new(),
            budget: BUDGET,
        };
        search.solve(self).unwrap_or(true)
    }

    fn first_atom(&self) -> Option<&Arc<Atom>> {
        match self {
            Self::Constant(_) => None,
            Self::Atom(atom) => Some(atom),
            Self::Not(inner) => inner.first_atom(),
            Self::All(parts) | Self::Any(parts) => parts.first()?.first_atom(),
        }
    }
}

struct Search {
    chosen: Vec<(Arc<Atom>, bool)>,
    budget: usize,
}

impl Search {
    /// Tries both values of one atom after another. `None` when the budget is spent.
    fn solve(&mut self, formula: &Formula) -> Option<bool> {
        let Some(atom) = formula.first_atom() else {
            return Some(*formula != Formula::FALSE);
        };
        for value in [true, false] {
            self.budget = self.budget.checked_sub(self.chosen.len())?;
            let same_subject = self
                .chosen
                .iter()
                .filter(|(other, _)| other.subject == atom.subject);
            let mut earlier = same_subject.map(|(other, value)| (&other.test, *value));
            let this = (&atom.test, value);
            if is_impossible(atom, value)
                || earlier.any(|other| excludes(atom, other, this) || excludes(atom, this, other))
            {
                continue;
            }
            let rest = self.assume(formula, atom, value)?;
            self.chosen.push((Arc::clone(atom), value));
            let found = stacker::maybe_grow(256 << 10, 1 << 20, || self.solve(&rest))?;
            self.chosen.pop();
            if found {
                return Some(true);
            }
        }
        Some(false)
    }

    fn assume(&mut self, formula: &Formula, atom: &Atom, value: bool) -> Option<Formula> {
        self.budget = self.budget.checked_sub(1)?;
        let mut each = |parts: &[Formula]| -> Option<Vec<_>> {
            parts
                .iter()
                .map(|part| self.assume(part, atom, value))
                .collect()
        };
        Some(match formula {
            Formula::Atom(found) if **found == *atom => Formula::Constant(value),
            Formula::Constant(_) | Formula::Atom(_) => formula.clone(),
            Formula::All(parts) => Formula::all(each(parts)?),
            Formula::Any(parts) => Formula::any(each(parts)?),
            Formula::Not(inner) => self.assume(inner, atom, value)?.not(),
        })
    }
}

/// Whether the test alone cannot have this outcome.
fn is_impossible(atom: &Atom, value: bool) -> bool {
    let range = match &*atom.subject {
        "port" => 1..=65535,
        "now.hour" => 0..=23,
        "now.minute" => 0..=59,
        _ => return false,
    };
    match (&atom.test, value) {
        (Test::Equals(Literal::Long(number)), true) => !range.contains(number),
        (Test::AtMost(most), true) => most < range.start(),
        (Test::AtMost(most), false) => most >= range.end(),
        _ => false,
    }
}

/// Whether no value of the atom's subject gives both tests these outcomes, where the first outcome
/// is "true".
pub(super) fn excludes(
    atom: &Atom,
    (first, holds): (&Test, bool),
    (second, outcome): (&Test, bool),
) -> bool {
    let is_version = atom.subject == version::KEY;
    let implied = match (first, second) {
        _ if !holds => None,
        (Test::Equals(Literal::String(a)), Test::Equals(Literal::String(b))) if is_version => {
            (!version::may_be_same(a, b)).then_some(false)
        }
        (Test::Equals(Literal::String(text)), Test::Like(pattern)) if is_version => {
            version::settled_like(text, pattern)
        }
        (Test::Equals(a), Test::Equals(b)) => Some(a == b),
        (Test::Equals(Literal::Long(a)), Test::AtMost(b)) => Some(a <= b),
        (Test::Equals(Literal::String(text)), Test::Like(pattern)) => {
            Some(pattern.wildcard_match(text))
        }
        (Test::Equals(Literal::EntityUID(a)), Test::Within(b)) => lies_in(a, b),
        (Test::AtMost(a), Test::AtMost(b)) => (a <= b).then_some(true),
        (Test::Like(a), Test::Like(b)) => covers(b, a).then_some(true),
        (Test::Within(a), Test::Within(b)) => match (lies_in(a, b), lies_in(b, a)) {
            (Some(true), _) => Some(true),
            (Some(false), Some(false)) if is_tree(a) => Some(false),
            _ => None,
        },
        _ => None,
    };
    implied.is_some_and(|implied| implied != outcome)
}

pub(super) fn lies_in(inner: &EntityUID, outer: &EntityUID) -> Option<bool> {
    if inner == outer {
        return Some(true);
    }
    Some(ancestors(inner)?.contains(outer))
}

/// Whether two such containers overlap only when one lies in the other. Groups overlap freely.
fn is_tree(uid: &EntityUID) -> bool {
    use super::Kind;
    matches!(
        Kind::of(uid),
        Some(Kind::Path | Kind::Host | Kind::Image | Kind::Package | Kind::Registry)
    )
}

/// Whether `wide` matches all that `narrow` does: it matches `narrow` itself, with each wildcard
/// there replaced by a character that only another wildcard can match.
fn covers(wide: &Pattern, narrow: &Pattern) -> bool {
    let sample = narrow.iter().map(|element| match element {
        PatternElem::Char(c) => *c,
        PatternElem::Wildcard => '\u{ffff}',
    });
    wide.wildcard_match(&sample.collect::<String>())
}
