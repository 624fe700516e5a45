//! Recognises the simplest parts of an expression.

use cedar_policy_core::ast::{Expr, ExprKind, Literal, Var};

pub(super) fn is_var(expr: &Expr, var: Var) -> bool {
    matches!(expr.expr_kind(), ExprKind::Var(found) if *found == var)
}

pub(super) fn context_key(expr: &Expr) -> Option<&str> {
    match expr.expr_kind() {
        ExprKind::GetAttr { expr, attr } if is_var(expr, Var::Context) => Some(attr),
        _ => None,
    }
}

pub(super) fn literal(expr: &Expr) -> Option<&Literal> {
    match expr.expr_kind() {
        ExprKind::Lit(literal) => Some(literal),
        _ => None,
    }
}
