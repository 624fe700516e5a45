//! Makes a policy's tests of `context.version` follow the registry's own comparison.
//!
//! Cedar compares text, and one rule can cover registries that disagree on which texts are one
//! version. So a rule is adapted to each request, once its registry and version are known.

use std::sync::Arc;

use cedar_policy_core::ast::{
    BinaryOp, Expr, ExprKind, Literal, Pattern, PatternElem, SlotEnv, UnaryOp, ValueKind, Var,
};
use cedar_policy_core::evaluator::Evaluator;

use super::range::Comparison;
use super::rule::is_var;
use crate::name::{Registry, Version};

/// The key of the context, which is also the name of its value while that is open.
pub(super) const KEY: &str = "version";

/// Adapts rules to one version of a package.
pub(super) struct Adapter<'a, 'e> {
    pub evaluator: &'a Evaluator<'e>,
    pub registry: Registry,
    pub listed: &'a str,
}

impl Adapter<'_, '_> {
    /// `condition` with each other spelling of the version replaced by the listed one, and each
    /// `like` on it decided. `allows` tells whether its being true allows more.
    pub(super) fn condition(&self, condition: &Expr, allows: bool) -> Expr {
        match reads_version(condition) {
            true => self.adapt(condition, allows, false),
            false => condition.clone(),
        }
    }

    /// `compared` tells whether the value of `expr` is compared with the version.
    fn adapt(&self, expr: &Expr, allows: bool, compared: bool) -> Expr {
        use BinaryOp::{Contains, ContainsAll, ContainsAny, Eq, GetTag};
        let version = Version {
            registry: self.registry,
            listed: self.listed,
            ignores_local: !allows,
        };
        let test = |e: &Expr| self.adapt(e, allows, false);
        let value = |e: &Expr| self.adapt(e, allows, compared);
        if let Some(comparison) = Comparison::of(expr) {
            let answer = comparison.holds(self.registry, self.listed);
            return answer.map_or_else(|| expr.clone(), Expr::val);
        }
        match expr.expr_kind() {
            ExprKind::Lit(_) | ExprKind::BinaryApp { op: GetTag, .. } if compared => {
                match self.text(expr).is_some_and(|text| version.is(&text)) {
                    true => Expr::val(self.listed),
                    false => expr.clone(),
                }
            }
            ExprKind::Like {
                expr: subject,
                pattern,
            } if reads_version(subject) && self.text(subject).as_deref() == Some(self.listed) => {
                Expr::val(version.is_like(&pieces(pattern)))
            }
            ExprKind::BinaryApp {
                op: op @ (Eq | Contains | ContainsAll | ContainsAny),
                arg1,
                arg2,
            } if reads_version(expr) => {
                let side = |e: &Expr| self.adapt(e, allows, true);
                Expr::binary_app(*op, side(arg1), side(arg2))
            }
            ExprKind::And { left, right } => Expr::and(test(left), test(right)),
            ExprKind::Or { left, right } => Expr::or(test(left), test(right)),
            ExprKind::UnaryApp {
                op: UnaryOp::Not,
                arg,
            } => Expr::not(self.adapt(arg, !allows, false)),
            ExprKind::If {
                test_expr,
                then_expr,
                else_expr,
            } => Expr::ite(test(test_expr), value(then_expr), value(else_expr)),
            ExprKind::Set(members) => Expr::set(members.iter().map(value)),
            ExprKind::GetAttr { expr, attr } => Expr::get_attr(value(expr), attr.clone()),
            ExprKind::Record(fields) => {
                let fields = fields
                    .iter()
                    .map(|(key, field)| (key.clone(), value(field)));
                Expr::record_arc(Arc::new(fields.collect()))
            }
            _ => expr.clone(),
        }
    }

    /// The value of `expr`, if that is a string.
    fn text(&self, expr: &Expr) -> Option<String> {
        let value = self.evaluator.interpret(expr, &SlotEnv::new()).ok()?;
        match value.value_kind() {
            ValueKind::Lit(Literal::String(text)) => Some(text.to_string()),
            _ => None,
        }
    }
}

/// Whether some registry lists a version that both texts name.
pub(super) fn may_be_same(one: &str, other: &str) -> bool {
    let names = |listed, written| readings(listed).any(|version| version.is(written));
    names(one, other) || names(other, one)
}

/// Whether a version that `written` names fits `pattern`. `None` if that depends on the registry,
/// or may depend on how it spells the version.
pub(super) fn settled_like(written: &str, pattern: &Pattern) -> Option<bool> {
    let pieces = pieces(pattern);
    let is_plain = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let is_series = matches!(&pieces[..], [start, end] if is_plain(start) && start.ends_with('.') && end.is_empty());
    let mut answers = readings(written).map(|version| version.is_like(&pieces));
    let first = answers.next()?;
    (is_series && is_plain(written) && answers.all(|answer| answer == first)).then_some(first)
}

fn readings(listed: &str) -> impl Iterator<Item = Version<'_>> {
    Registry::ALL.into_iter().map(move |registry| Version {
        registry,
        listed,
        ignores_local: true,
    })
}

fn reads_version(expr: &Expr) -> bool {
    expr.subexpressions().any(|e| match e.expr_kind() {
        ExprKind::GetAttr { expr, attr } => {
            (attr == KEY && is_var(expr, Var::Context)) || Comparison::of(e).is_some()
        }
        _ => false,
    })
}

/// The texts before, between and after a pattern's wildcards.
pub(super) fn pieces(pattern: &Pattern) -> Vec<String> {
    let mut pieces = vec![String::new()];
    for element in pattern.iter() {
        match (element, pieces.last_mut()) {
            (PatternElem::Char(c), Some(piece)) => piece.push(*c),
            _ => pieces.push(String::new()),
        }
    }
    pieces
}
