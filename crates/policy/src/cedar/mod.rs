//! Everything that touches Cedar: text -> validated rules -> answers.

mod annotations;
mod approval;
mod clock;
mod confine;
mod entity;
mod formula;
mod load;
mod meaning;
mod normalise;
mod parties;
mod query;
mod quotes;
mod range;
mod reduce;
mod rule;
mod search;
mod solve;
mod statement;
mod syntax;
mod version;

pub(crate) use cedar_policy_core::ast::EntityUID as Uid;
pub(crate) use clock::Moment;
pub(crate) use confine::Barred;
pub(crate) use entity::{Kind, id_of};
pub(crate) use formula::{Conditions, Formula};
pub(crate) use load::{check_count, load_invariant, load_rules, parse};
pub(crate) use query::{Query, Verdict};
pub(crate) use rule::{Named, Rule, Scope};
pub(crate) use search::{Found, Model, World};
pub(crate) use statement::statements;

/// The schema that every policy is validated against.
pub const SCHEMA: &str = include_str!("../../../../policies/stockade.cedarschema");

/// Runs `work` with stack enough for Cedar to parse the deepest policy that [`statements`] admits.
/// The memory is reserved, and used only as far as the work goes.
pub(crate) fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(32 << 20, 64 << 20, work)
}
