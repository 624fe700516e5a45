//! What tests of addresses, times, ages and ranges of versions mean, in terms that a search can settle.

use std::net::IpAddr;

use cedar_policy_core::FromNormalizedStr;
use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, Name, SlotEnv, ValueKind};
use cedar_policy_core::evaluator::Evaluator;
use ipnet::IpNet;

use super::clock::{AGE, CLOCK, NOW};
use super::formula::{Formula, OWN_SNAPSHOT, Test};
use super::range::Comparison;
use super::rule::members;
use super::syntax::literal;
use super::version;
use crate::time::{MINUTE_MS, minute_of};
use crate::verdict::VERDICT_AGE;

pub(super) const ADDRESS: &str = "address";

/// The methods of an address that take no argument, with the ranges in which each is true.
const ADDRESS_KINDS: [(&str, &[&str]); 4] = [
    ("isIpv4", &["0.0.0.0/0"]),
    ("isIpv6", &["::/0"]),
    ("isLoopback", &["127.0.0.0/8", "::1/128"]),
    ("isMulticast", &["224.0.0.0/4", "ff00::/8"]),
];

/// The methods that turn a duration into a number, with their unit in milliseconds.
const UNITS: [(&str, i64); 5] = [
    ("toMilliseconds", 1),
    ("toSeconds", 1000),
    ("toMinutes", MINUTE_MS),
    ("toHours", 60 * MINUTE_MS),
    ("toDays", 24 * 60 * MINUTE_MS),
];

/// The meaning of a test that Cedar could not finish. Such a test never ends in an error.
pub(super) fn of(test: &Expr, evaluator: &Evaluator<'_>) -> Option<Formula> {
    match test.expr_kind() {
        ExprKind::ExtensionFunctionApp { .. } => of_address(test),
        ExprKind::BinaryApp {
            op: BinaryOp::Contains,
            arg1,
            arg2,
        } if matches!(arg1.expr_kind(), ExprKind::Set(_)) => {
            let each = members(arg1).iter();
            let each = each.map(|member| comparison(BinaryOp::Eq, arg2, member, evaluator));
            each.collect::<Option<Vec<_>>>().map(Formula::any)
        }
        ExprKind::BinaryApp {
            op: op @ (BinaryOp::Eq | BinaryOp::Less | BinaryOp::LessEq),
            arg1,
            arg2,
        } => comparison(*op, arg1, arg2, evaluator),
        _ => None,
    }
}

/// When one end of a range holds, and when it ends in an error.
pub(super) fn of_range(comparison: Comparison<'_>) -> (Formula, Formula) {
    let atom = |test| Formula::atom(version::KEY.into(), test);
    let below = atom(Test::Below {
        bound: comparison.bound.into(),
        or_equal: comparison.is_upper() == comparison.is_inclusive(),
    });
    let holds = match comparison.is_upper() {
        true => below,
        false => below.not(),
    };
    let unordered = atom(Test::Ordered(comparison.bound.into())).not();
    (
        Formula::atom(comparison.to_string(), Test::Means(holds)),
        Formula::atom("version has no order".into(), Test::Means(unordered)),
    )
}

fn of_address(test: &Expr) -> Option<Formula> {
    let (method, [subject, arguments @ ..]) = call(test)? else {
        return None;
    };
    if open_name(subject) != Some(ADDRESS) {
        return None;
    }
    let ranges: Option<Vec<_>> = match ADDRESS_KINDS.iter().find(|(name, _)| *name == method) {
        Some((_, ranges)) => ranges.iter().map(|range| range.parse().ok()).collect(),
        None if method == "isInRange" => arguments.iter().map(network).collect(),
        None => None,
    };
    Some(Formula::any(ranges?.into_iter().map(Formula::address_in)))
}

fn comparison(
    op: BinaryOp,
    left: &Expr,
    right: &Expr,
    evaluator: &Evaluator<'_>,
) -> Option<Formula> {
    match (op, open_name(left), open_name(right)) {
        (BinaryOp::Eq, Some("caller"), Some("owner")) => {
            return Some(Formula::flag(OWN_SNAPSHOT));
        }
        (BinaryOp::Eq, Some(ADDRESS), None) => return is_address(right),
        (BinaryOp::Eq, None, Some(ADDRESS)) => return is_address(left),
        _ => {}
    }
    let (measure, constant, is_left) = match Measure::of(left) {
        Some(measure) => (measure, right, true),
        None => (Measure::of(right)?, left, false),
    };
    let number = measure.number(constant, evaluator)?;
    let (at_most, below) = (
        measure.at_most(number),
        measure.at_most(number.checked_sub(1)?),
    );
    Some(match (op, is_left) {
        (BinaryOp::Less, true) => below,
        (BinaryOp::LessEq, true) => at_most,
        (BinaryOp::Less, false) => at_most.not(),
        (BinaryOp::LessEq, false) => below.not(),
        _ => Formula::all([at_most, below.not()]),
    })
}

/// A request's address is always a single one, so it never equals a range.
fn is_address(constant: &Expr) -> Option<Formula> {
    let range = network(constant)?;
    Some(match range.prefix_len() == range.max_prefix_len() {
        true => Formula::address_in(range),
        false => Formula::FALSE,
    })
}

/// An open value that grows with the clock or with an age.
#[derive(Clone, Copy)]
enum Measure {
    /// `context.now.time`
    Time,
    /// `context.age` or `context.verdict_age`
    Age(&'static str),
    /// That age in whole units of this many milliseconds.
    AgeIn(&'static str, i64),
}

impl Measure {
    fn of(expr: &Expr) -> Option<Self> {
        if let ExprKind::GetAttr { expr, attr } = expr.expr_kind() {
            return (open_name(expr) == Some(NOW) && attr == "time").then_some(Self::Time);
        }
        let age = |expr: &Expr| {
            let mut keys = [AGE, VERDICT_AGE].into_iter();
            keys.find(|key| open_name(expr) == Some(*key))
        };
        match call(expr) {
            Some((method, [subject])) => {
                let (_, unit) = UNITS.iter().find(|(name, _)| *name == method)?;
                Some(Self::AgeIn(age(subject)?, *unit))
            }
            _ => age(expr).map(Self::Age),
        }
    }

    /// A constant of its type, as a number. Cedar does the arithmetic.
    fn number(self, constant: &Expr, evaluator: &Evaluator<'_>) -> Option<i64> {
        let apply = |function: &str, arguments| {
            let name = Name::from_normalized_str(function).ok()?;
            Some(Expr::call_extension_fn(name, arguments))
        };
        let in_ms = |duration| apply("toMilliseconds", vec![duration]);
        let number = match self {
            Self::AgeIn(..) => constant.clone(),
            Self::Age(_) => in_ms(constant.clone())?,
            Self::Time => {
                let epoch = apply("datetime", vec![Expr::val("1970-01-01")])?;
                in_ms(apply("durationSince", vec![constant.clone(), epoch])?)?
            }
        };
        let value = evaluator.interpret(&number, &SlotEnv::new()).ok()?;
        match value.value_kind() {
            ValueKind::Lit(Literal::Long(number)) => Some(*number),
            _ => None,
        }
    }

    fn at_most(self, number: i64) -> Formula {
        let (subject, most) = match self {
            Self::Time => (CLOCK, minute_of(number).saturating_add(MINUTE_MS - 1)),
            Self::Age(key) => (key, number),
            Self::AgeIn(key, unit) => (key, number.saturating_mul(unit).saturating_add(unit - 1)),
        };
        Formula::atom(subject.into(), Test::AtMost(most))
    }
}

/// The range in `ip("...")`.
fn network(constant: &Expr) -> Option<IpNet> {
    let ("ip", [text]) = call(constant)? else {
        return None;
    };
    let Literal::String(text) = literal(text)? else {
        return None;
    };
    let single = || text.parse::<IpAddr>().ok().map(IpNet::from);
    text.parse().ok().or_else(single)
}

fn call(expr: &Expr) -> Option<(&str, &[Expr])> {
    match expr.expr_kind() {
        ExprKind::ExtensionFunctionApp { fn_name, args } => {
            Some((fn_name.basename_as_ref().as_ref(), args.as_slice()))
        }
        _ => None,
    }
}

fn open_name(expr: &Expr) -> Option<&str> {
    match expr.expr_kind() {
        ExprKind::Unknown(unknown) => Some(unknown.name.as_str()),
        _ => None,
    }
}
