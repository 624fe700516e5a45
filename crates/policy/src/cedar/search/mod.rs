//! Finds values for the open parts of a request that satisfy a formula, or shows that none do.
//!
//! [`Formula::may_hold`] looks at tests in pairs, which is quick enough for a running task. This
//! search knows the values that each part can have, so it settles far more.

mod address;
mod facts;
mod model;
mod outcome;
mod text;
mod time;
mod values;
mod version;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cedar_policy_core::ast::Literal;
use jiff::Timestamp;

pub(crate) use self::model::Model;
use self::outcome::{Fact, Pick};
use self::values::{pick, variable};
use super::Kind;
use super::formula::{Atom, Formula, Test};
use crate::limits::Limits;
use crate::name::Registry;
use crate::time::Zone;

/// Steps before the search gives up.
const BUDGET: usize = 2_000_000;
/// Doubtful solutions that are passed over in the hope of a certain one.
const MAX_DOUBTS: usize = 8;

/// What is known about the requests that are searched.
#[derive(Clone, Copy)]
pub(crate) struct World<'a> {
    /// No request is made before this.
    pub since: Timestamp,
    pub zone: &'a Zone,
    /// The registry, if they are about a package.
    pub registry: Option<Registry>,
    /// The limits that are tried first.
    pub limits: &'a Limits,
}

/// How a search ended.
pub(crate) enum Found {
    /// It is proved that no request satisfies the formula.
    Nothing,
    /// These values do.
    Certain(Model),
    /// These may: it depends on a test that the search does not understand.
    Doubtful(Model),
    /// The formula is too large.
    GaveUp,
}

impl Formula {
    /// Most parts of a large formula have no bearing on the answer. So the search starts with the
    /// plain tests, and takes in another part only when a solution fails it.
    pub(crate) fn search(&self, world: &World<'_>) -> Found {
        let mut waiting = parts_of(&self.exact(true)).to_vec();
        let is_plain = |part: &mut Self| as_fact(part).is_some();
        let mut active: Vec<_> = waiting.extract_if(.., is_plain).collect();
        let mut budget = BUDGET;
        loop {
            let mut search = Search::new(world, budget);
            let solved = search.solve(&Self::all(active.iter().cloned()));
            let mut model = match (solved, search.doubtful) {
                (Ok(Some(model)), _) | (_, Some(model)) => model,
                (Ok(None), None) => return Found::Nothing,
                (Err(Stop), None) => return Found::GaveUp,
            };
            budget = search.budget.saturating_sub(waiting.len());
            let fails = |part: &Self| model.satisfies(part, world) != Some(true);
            match waiting.iter().position(fails) {
                Some(nth) => active.insert(0, waiting.remove(nth)),
                None if model.doubt().is_some() => return Found::Doubtful(model),
                None => return Found::Certain(model),
            }
        }
    }

    /// The formula, or its negation, with each test replaced by its meaning and `!` only on tests.
    fn exact(&self, holds: bool) -> Self {
        let signed = |test: Self| if holds { test } else { test.not() };
        match self {
            Self::Constant(value) => Self::Constant(*value == holds),
            Self::Not(inner) => inner.exact(!holds),
            Self::All(parts) | Self::Any(parts) => {
                let parts = parts.iter().map(|part| part.exact(holds));
                match matches!(self, Self::All(_)) == holds {
                    true => Self::all(parts),
                    false => Self::any(parts),
                }
            }
            Self::Atom(atom) => match &atom.test {
                Test::Means(meaning) => meaning.exact(holds),
                // Nothing lies in one of these but itself.
                Test::Within(uid)
                    if matches!(Kind::of(uid), Some(Kind::Caller | Kind::Node | Kind::Task)) =>
                {
                    let test = Test::Equals(Literal::from(uid.clone()));
                    signed(Self::atom(atom.subject.clone(), test))
                }
                _ => signed(self.clone()),
            },
        }
    }
}

/// The parts that must all hold.
fn parts_of(formula: &Formula) -> &[Formula] {
    match formula {
        Formula::All(parts) => parts,
        other => std::slice::from_ref(other),
    }
}

/// A single test with its outcome.
fn as_fact(formula: &Formula) -> Option<Fact> {
    match formula {
        Formula::Atom(atom) => Some((Arc::clone(atom), true)),
        Formula::Not(inner) => as_fact(inner).map(|(atom, holds)| (atom, !holds)),
        _ => None,
    }
}

fn first_fact(formula: &Formula) -> Option<Fact> {
    match formula {
        Formula::All(parts) | Formula::Any(parts) => first_fact(parts.first()?),
        other => as_fact(other),
    }
}

/// The search has done as much as it may.
struct Stop;

/// One attempt to give each test an outcome.
struct Search<'a> {
    world: &'a World<'a>,
    outcomes: HashMap<Arc<Atom>, bool>,
    /// The same, by the value that each is about.
    about: BTreeMap<String, Vec<Fact>>,
    budget: usize,
    doubtful: Option<Model>,
    doubts: usize,
}

impl<'a> Search<'a> {
    fn new(world: &'a World<'a>, budget: usize) -> Self {
        Self {
            world,
            outcomes: HashMap::new(),
            about: BTreeMap::new(),
            budget,
            doubtful: None,
            doubts: 0,
        }
    }

    /// A certain solution. The first doubtful one is kept aside.
    fn solve(&mut self, formula: &Formula) -> Result<Option<Model>, Stop> {
        let forced: Vec<_> = parts_of(formula).iter().filter_map(as_fact).collect();
        if !forced.is_empty() {
            return self.suppose(forced, formula);
        }
        match first_fact(formula) {
            Some((atom, holds)) => match self.suppose(vec![(atom.clone(), holds)], formula)? {
                None => self.suppose(vec![(atom, !holds)], formula),
                found => Ok(found),
            },
            None if *formula == Formula::TRUE => self.conclude(),
            None => Ok(None),
        }
    }

    fn suppose(&mut self, mut facts: Vec<Fact>, formula: &Formula) -> Result<Option<Model>, Stop> {
        // Where a test is forced both ways, the first counts, and the formula turns false.
        facts.retain(|(atom, holds)| {
            let is_new = !self.outcomes.contains_key(atom);
            if is_new {
                self.outcomes.insert(Arc::clone(atom), *holds);
            }
            is_new
        });
        let mut touched = BTreeMap::new();
        for fact in &facts {
            if let Some(name) = variable(&fact.0) {
                let known = self.about.entry(name.into()).or_default();
                touched.entry(name).or_insert(known.len());
                known.push(fact.clone());
            }
        }
        let mut is_possible = true;
        for name in touched.keys() {
            let known = self.about.get(*name).map_or(&[][..], Vec::as_slice);
            self.budget = self.budget.checked_sub(known.len()).ok_or(Stop)?;
            is_possible = is_possible && !matches!(pick(name, known, self.world), Pick::Impossible);
        }
        let found = match is_possible {
            true => {
                let rest = self.simplify(formula)?;
                stacker::maybe_grow(256 << 10, 1 << 20, || self.solve(&rest))?
            }
            false => None,
        };
        for (name, length) in touched {
            if let Some(known) = self.about.get_mut(name) {
                known.truncate(length);
            }
        }
        for (atom, _) in &facts {
            self.outcomes.remove(atom);
        }
        Ok(found)
    }

    fn simplify(&mut self, formula: &Formula) -> Result<Formula, Stop> {
        self.budget = self.budget.checked_sub(1).ok_or(Stop)?;
        let mut each = |parts: &[Formula]| -> Result<Vec<_>, Stop> {
            parts.iter().map(|part| self.simplify(part)).collect()
        };
        Ok(match formula {
            Formula::All(parts) => Formula::all(each(parts)?),
            Formula::Any(parts) => Formula::any(each(parts)?),
            Formula::Not(inner) => self.simplify(inner)?.not(),
            Formula::Atom(atom) => match self.outcomes.get(atom) {
                Some(holds) => Formula::Constant(*holds),
                None => formula.clone(),
            },
            Formula::Constant(_) => formula.clone(),
        })
    }

    fn conclude(&mut self) -> Result<Option<Model>, Stop> {
        let about = self.about.iter().filter(|(_, facts)| !facts.is_empty());
        let values = about.map(|(name, facts)| (name.clone(), pick(name, facts, self.world)));
        let model = Model::new(self.outcomes.clone(), values.collect());
        if model.doubt().is_none() {
            return Ok(Some(model));
        }
        self.doubtful.get_or_insert(model);
        self.doubts += 1;
        match self.doubts < MAX_DOUBTS {
            true => Ok(None),
            false => Err(Stop),
        }
    }
}
