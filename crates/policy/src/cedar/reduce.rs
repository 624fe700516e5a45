//! Turns what Cedar could not finish of a policy into a formula.

use std::collections::HashMap;

use cedar_policy_core::ast::{
    BinaryOp, Expr, ExprKind, Literal, PartialValue, SlotEnv, Type, UnaryOp, Value, Var,
};
use cedar_policy_core::evaluator::Evaluator;

use super::formula::{Formula, OWN_SNAPSHOT, Test};
use super::range::Comparison;
use super::rule::{can_fail, entity, members};
use super::syntax::{is_var, literal};
use super::{Kind, meaning};
use crate::settings::Task;

/// Turns a policy's condition into formulas, leaving each single test to Cedar.
pub(super) struct Reducer<'a, 'e> {
    pub evaluator: &'a Evaluator<'e>,
    pub task: Option<&'a Task>,
    /// Values that are known, and that the evaluator was given as open.
    pub withheld: &'a [(&'static str, Value)],
}

impl Reducer<'_, '_> {
    /// When `expr` is true provided that it does not fail, and when it fails.
    pub(super) fn reduce(&self, expr: &Expr) -> (Formula, Formula) {
        let yes = Expr::val(true);
        let no = Expr::val(false);
        match expr.expr_kind() {
            ExprKind::And { left, right } => self.branch(left, right, &no, |left, right, _| {
                Formula::all([left, right])
            }),
            ExprKind::Or { left, right } => self.branch(left, &yes, right, |left, _, right| {
                Formula::any([left, right])
            }),
            // An `if` as the test of another would double the formula at each level.
            ExprKind::If {
                test_expr,
                then_expr,
                else_expr,
            } if !has_if(test_expr) => {
                self.branch(test_expr, then_expr, else_expr, |test, then, otherwise| {
                    Formula::any([
                        Formula::all([test.clone(), then]),
                        Formula::all([test.not(), otherwise]),
                    ])
                })
            }
            ExprKind::UnaryApp {
                op: UnaryOp::Not,
                arg,
            } => {
                let (holds, fails) = self.reduce(arg);
                (holds.not(), fails)
            }
            _ => self.leaf(expr),
        }
    }

    fn branch(
        &self,
        test: &Expr,
        then: &Expr,
        otherwise: &Expr,
        combine: fn(Formula, Formula, Formula) -> Formula,
    ) -> (Formula, Formula) {
        let (test, test_fails) = self.reduce(test);
        let arm = |expr, reached: Formula| match reached {
            Formula::Constant(false) => (Formula::FALSE, Formula::FALSE),
            reached => {
                let (holds, fails) = self.reduce(expr);
                (holds, Formula::all([fails, reached]))
            }
        };
        let (then, then_fails) = arm(then, test.clone());
        let (otherwise, otherwise_fails) = arm(otherwise, test.not());
        (
            combine(test, then, otherwise),
            Formula::any([test_fails, then_fails, otherwise_fails]),
        )
    }

    fn leaf(&self, expr: &Expr) -> (Formula, Formula) {
        if let Some(comparison) = Comparison::of(expr) {
            return meaning::of_range(comparison);
        }
        if expr.subexpressions().any(|e| Comparison::of(e).is_some()) {
            return (self.opaque(expr, ""), self.opaque(expr, " fails"));
        }
        match self.evaluate(expr) {
            Some(PartialValue::Value(value)) => {
                (Formula::Constant(value != false.into()), Formula::FALSE)
            }
            Some(PartialValue::Residual(rest)) => {
                if let Some(meaning) = meaning::of(&rest, self.evaluator) {
                    let holds = Formula::atom(show(&rest), Test::Means(meaning));
                    return (holds, Formula::FALSE);
                }
                let holds = recognise(&rest).unwrap_or_else(|| self.opaque(&rest, ""));
                let fails = can_fail(&rest).then(|| self.opaque(&rest, " overflows"));
                (holds, fails.unwrap_or(Formula::FALSE))
            }
            None => (Formula::FALSE, Formula::TRUE),
        }
    }

    /// `None` if it ends in an error.
    fn evaluate(&self, expr: &Expr) -> Option<PartialValue> {
        let evaluate = |expr: &Expr| self.evaluator.partial_interpret(expr, &SlotEnv::new()).ok();
        match evaluate(expr)? {
            PartialValue::Residual(rest) if !self.withheld.is_empty() => {
                let values = self.withheld.iter();
                let values = values.map(|(key, value)| ((*key).into(), value.clone()));
                evaluate(&rest.substitute(&HashMap::from_iter(values)))
            }
            done => Some(done),
        }
    }

    fn opaque(&self, rest: &Expr, suffix: &str) -> Formula {
        // Such a test can depend on the task's definition, which differs between folders.
        let is_task = |e: &Expr| {
            is_var(e, Var::Principal) || entity(e).and_then(Kind::of) == Some(Kind::Task)
        };
        let task = self.task.filter(|_| rest.subexpressions().any(is_task));
        let facts =
            task.map(|task| format!(" (groups {:?}, typed {})", task.groups, task.is_typed()));
        let text = format!("{}{suffix}{}", show(rest), facts.unwrap_or_default());
        Formula::atom(text, Test::Opaque)
    }
}

fn has_if(expr: &Expr) -> bool {
    expr.subexpressions()
        .any(|e| matches!(e.expr_kind(), ExprKind::If { .. }))
}

/// A comparison of one open value with constants.
fn recognise(rest: &Expr) -> Option<Formula> {
    let (op, left, right) = match rest.expr_kind() {
        ExprKind::BinaryApp { op, arg1, arg2 } => (*op, &**arg1, &**arg2),
        ExprKind::Like { expr, pattern } => return test(expr, Test::Like(pattern.clone())),
        _ => return test(rest, Test::Equals(true.into())),
    };
    let each = |subject, set, make: fn(&Expr) -> Option<Test>| {
        let tests = members(set)
            .iter()
            .map(|member| test(subject, make(member)?));
        tests.collect::<Option<Vec<_>>>().map(Formula::any)
    };
    let equals = |expr: &Expr| literal(expr).cloned().map(Test::Equals);
    let strict = i64::from(op == BinaryOp::Less);
    match (op, literal(left), literal(right)) {
        (BinaryOp::Eq, Some(value), None) => test(right, Test::Equals(value.clone())),
        (BinaryOp::Eq, None, Some(value)) => test(left, Test::Equals(value.clone())),
        (BinaryOp::Eq, None, None) if [left, right].map(show) == ["owner", "caller"] => {
            Some(Formula::flag(OWN_SNAPSHOT))
        }
        (BinaryOp::Contains, ..) => each(right, left, equals),
        (BinaryOp::In, ..) => each(left, right, |expr| entity(expr).cloned().map(Test::Within)),
        (BinaryOp::Less | BinaryOp::LessEq, None, Some(Literal::Long(most))) => {
            test(left, Test::AtMost(most.checked_sub(strict)?))
        }
        (BinaryOp::Less | BinaryOp::LessEq, Some(Literal::Long(least)), None) => {
            Some(test(right, Test::AtMost(least.checked_sub(1 - strict)?))?.not())
        }
        (BinaryOp::HasTag, None, Some(_)) if is_plain(left) => {
            Some(Formula::atom(show(rest), Test::Equals(true.into())))
        }
        _ => None,
    }
}

fn test(subject: &Expr, test: Test) -> Option<Formula> {
    if !is_plain(subject) {
        return None;
    }
    let kind = match subject.expr_kind() {
        ExprKind::Unknown(unknown) => match &unknown.type_annotation {
            Some(Type::Entity { ty }) => Kind::of_type(ty),
            _ => None,
        },
        _ => None,
    };
    let fits = |uid, kinds: [Option<Kind>; 2]| kind.is_none() || kinds.contains(&Kind::of(uid));
    Some(match &test {
        Test::Equals(Literal::EntityUID(uid)) if !fits(uid, [kind, kind]) => Formula::FALSE,
        Test::Within(uid) if !fits(uid, [kind, kind.map(Kind::parent)]) => Formula::FALSE,
        Test::Equals(Literal::Bool(false)) => {
            Formula::atom(show(subject), Test::Equals(true.into())).not()
        }
        _ => Formula::atom(show(subject), test),
    })
}

/// Whether `expr` is an open value itself, or an attribute or tag of one.
fn is_plain(expr: &Expr) -> bool {
    match expr.expr_kind() {
        ExprKind::Unknown(_) => true,
        ExprKind::GetAttr { expr, .. } => is_plain(expr),
        ExprKind::BinaryApp {
            op: BinaryOp::GetTag,
            arg1,
            arg2,
        } => is_plain(arg1) && literal(arg2).is_some(),
        _ => false,
    }
}

/// Cedar's text for `expr`, with open values by their bare names.
fn show(expr: &Expr) -> String {
    let mut text = expr.to_string();
    for unknown in expr
        .unknowns()
        .map(|unknown| &unknown.name)
        .collect::<std::collections::BTreeSet<_>>()
    {
        let call = format!("unknown(\"{unknown}\")");
        text = text
            .replace(&format!("({call})."), &format!("{unknown}."))
            .replace(&call, unknown);
    }
    text
}
