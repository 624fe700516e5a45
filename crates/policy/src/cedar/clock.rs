//! The parts of a context that come from the clock: `now`, `age`, the node's verdict, and what
//! `@expires` tests.
//!
//! A request carries each only if one of its rules reads it, so other rules pay nothing for them.

use cedar_policy_core::FromNormalizedStr;
use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, Name, RestrictedExpr, Value, Var};
use cedar_policy_core::evaluator::RestrictedEvaluator;
use cedar_policy_core::extensions::Extensions;
use jiff::Timestamp;

use super::syntax::context_key;
use crate::time::{Zone, minute_of, weekday_of};
use crate::verdict::{VERDICT, VERDICT_AGE};

pub(super) const NOW: &str = "now";
pub(super) const AGE: &str = "age";
/// Milliseconds since 1970. The schema lacks this key, so only [`until`] can write it.
pub(super) const CLOCK: &str = "clock";

/// When a request is made, and where the clock is read.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    pub at: Timestamp,
    pub zone: &'a Zone,
}

impl Moment<'_> {
    /// `context.now`.
    pub(super) fn record(self) -> Option<Value> {
        let minute = Timestamp::from_millisecond(minute_of(self.at.as_millisecond())).ok()?;
        let wall = self.zone.wall_clock(minute);
        let fields = [
            ("time", extension("datetime", &minute.to_string())?),
            ("hour", i64::from(wall.hour()).into()),
            ("minute", i64::from(wall.minute()).into()),
            ("weekday", weekday_of(wall).into()),
        ];
        Some(Value::record(fields, None))
    }
}

/// What a rule takes from the clock.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timing {
    pub reads_now: bool,
    pub reads_age: bool,
    /// Whether it reads the node's verdict or the age of that.
    pub reads_verdict: bool,
    /// The milliseconds at which the rule, or a part of it, expires.
    pub expiries: Vec<i64>,
}

impl Timing {
    pub(super) fn of(condition: &Expr) -> Self {
        let mut timing = Self::default();
        for expr in condition.subexpressions() {
            let key = match expr.expr_kind() {
                ExprKind::GetAttr { attr, .. } | ExprKind::HasAttr { attr, .. } => attr,
                ExprKind::ExtHasAttr { attrs, .. } => attrs.first(),
                _ => {
                    timing.expiries.extend(expiry(expr));
                    continue;
                }
            };
            timing.reads_now |= key == NOW;
            timing.reads_age |= key == AGE;
            timing.reads_verdict |= key == VERDICT || key == VERDICT_AGE;
        }
        timing
    }

    /// The keys that a context needs for it.
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            (NOW, self.reads_now),
            (AGE, self.reads_age),
            (VERDICT, self.reads_verdict),
            (VERDICT_AGE, self.reads_verdict),
            (CLOCK, !self.expiries.is_empty()),
        ];
        keys.into_iter()
            .filter_map(|(key, needed)| needed.then_some(key))
    }

    /// Whether the same request can get another answer at another time. An age only grows.
    pub(crate) fn is_timed(&self) -> bool {
        self.reads_now || !self.expiries.is_empty()
    }

    /// The first moment after `since` at which the rule may answer otherwise.
    pub(crate) fn next_change(&self, since: Timestamp) -> Option<Timestamp> {
        let since = since.as_millisecond();
        let next_minute = (self.reads_now).then(|| minute_of(since) + crate::time::MINUTE_MS);
        let changes = self.expiries.iter().copied().chain(next_minute);
        Timestamp::from_millisecond(changes.filter(|ms| *ms > since).min()?).ok()
    }
}

/// `condition`, for as long as `end` has not come.
pub(super) fn until(end: Timestamp, condition: Expr) -> Expr {
    let clock = Expr::get_attr(Expr::var(Var::Context), CLOCK.into());
    let in_force = Expr::less(clock, Expr::val(end.as_millisecond()));
    Expr::and(in_force, condition)
}

fn expiry(expr: &Expr) -> Option<i64> {
    match expr.expr_kind() {
        ExprKind::BinaryApp {
            op: BinaryOp::Less,
            arg1,
            arg2,
        } if context_key(arg1) == Some(CLOCK) => match arg2.expr_kind() {
            ExprKind::Lit(Literal::Long(end)) => Some(*end),
            _ => None,
        },
        _ => None,
    }
}

/// The value of `constructor(text)`, such as `ip("10.0.0.1")`.
pub(super) fn extension(constructor: &str, text: &str) -> Option<Value> {
    let name = Name::from_normalized_str(constructor).ok()?;
    let call = RestrictedExpr::call_extension_fn(name, [RestrictedExpr::val(text)]);
    let evaluator = RestrictedEvaluator::new(Extensions::all_available());
    evaluator.interpret(call.as_borrowed()).ok()
}
