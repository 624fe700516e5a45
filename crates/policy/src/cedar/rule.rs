//! One policy, validated and in normal form.

use std::collections::BTreeSet;

use cedar_policy_core::ast::{BinaryOp, Effect, EntityUID, Expr, ExprKind, Literal, UnaryOp, Var};
use stockade_switches::{Guard, is_on};

use super::annotations::Marks;
use super::clock::Timing;
use super::range::Comparison;
pub(super) use super::syntax::{context_key, is_var};
use super::{Kind, id_of};
use crate::action::Action;
use crate::name::SandboxPath;
use crate::source::Place;

/// One policy.
#[derive(Debug)]
pub(crate) struct Rule {
    /// Its `@id`, or its file and line.
    pub id: String,
    pub effect: Effect,
    pub advice: Option<String>,
    /// Its text; `None` for a rule that Stockade adds.
    pub place: Option<Place>,
    pub actions: Vec<Action>,
    /// Its scope and conditions as one expression, apart from the actions.
    pub condition: Expr,
    /// The entities in its text.
    pub named: Vec<Named>,
    /// Whether it is a built-in permit that passes over the host's paths beneath `/tmp`.
    pub scratch_only: bool,
    /// Whether it carries `@privateVarTmp`.
    pub private_var_tmp: bool,
    /// What its annotations of edition 2 say.
    pub marks: Marks,
    /// The team to whose tasks alone it applies.
    pub team: Option<String>,
    /// What `condition` takes from the clock.
    pub timing: Timing,
    /// The depth of `condition`.
    pub(super) depth: usize,
    pub(super) uses_extensions: bool,
    /// The ids of the resources to which `condition` confines it.
    pub(super) resources: Option<BTreeSet<String>>,
}

/// An entity that a rule mentions.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub uid: EntityUID,
    /// Whether matching it allows more: it stands in a permit, or in a forbid's exception.
    pub allows: bool,
    /// Whether it is another Unicode spelling of a path, and not what the author wrote.
    pub respelt: bool,
    pub place: Option<Place>,
}

/// What a permit that Stockade adds applies to. It becomes a syntax tree, never policy text.
#[derive(Default)]
pub(crate) struct Scope {
    /// `principal in ...`
    pub principal: Option<EntityUID>,
    /// `resource in ...`
    pub within: Option<EntityUID>,
    /// `resource in [...]`, unless empty.
    pub within_any: Vec<EntityUID>,
    /// `context.host == ...`
    pub host: Option<EntityUID>,
    /// `resource == ...`
    pub exactly: Option<EntityUID>,
    /// `[...].contains(context.port)`, unless empty.
    pub ports: Vec<u16>,
    /// `!context.KEY`
    pub unless: Option<&'static str>,
}

impl Scope {
    /// One port, whatever the resource.
    pub(crate) fn at_port(port: u16) -> Self {
        Self {
            ports: vec![port],
            ..Self::default()
        }
    }
}

impl Rule {
    pub(super) fn new(id: String, effect: Effect, actions: Vec<Action>, condition: Expr) -> Self {
        let condition = match effect == Effect::Permit && actions.contains(&Action::Restore) {
            true => own_snapshots_by_default(condition),
            false => condition,
        };
        let calls = |e: &Expr| matches!(e.expr_kind(), ExprKind::ExtensionFunctionApp { .. });
        let uses_extensions = condition.subexpressions().any(calls);
        Self {
            id,
            effect,
            advice: None,
            place: None,
            actions,
            named: Vec::new(),
            scratch_only: false,
            private_var_tmp: false,
            marks: Marks::default(),
            team: None,
            timing: Timing::of(&condition),
            depth: depth(&condition),
            uses_extensions,
            resources: confinement(&condition, Var::Resource)
                .map(|uids| uids.into_iter().map(|uid| id_of(uid).into()).collect()),
            condition,
        }
    }

    /// A permit that Stockade adds: built in, or from a flag.
    pub(crate) fn permit(id: &str, actions: &[Action], scope: Scope) -> Self {
        let port = Expr::get_attr(Expr::var(Var::Context), "port".into());
        let ports = scope.ports.iter().map(|port| Expr::val(i64::from(*port)));
        let test = |op, var, uid: &Option<EntityUID>| {
            Some(Expr::binary_app(
                op,
                Expr::var(var),
                Expr::val(uid.clone()?),
            ))
        };
        let listed = (!scope.within_any.is_empty()).then(|| {
            let list = Expr::set(scope.within_any.iter().cloned().map(Expr::val));
            Expr::is_in(Expr::var(Var::Resource), list)
        });
        let at_host = scope.host.clone().map(|host| {
            let asked = Expr::get_attr(Expr::var(Var::Context), "host".into());
            Expr::is_eq(asked, Expr::val(host))
        });
        let tests = [
            test(BinaryOp::In, Var::Principal, &scope.principal),
            test(BinaryOp::In, Var::Resource, &scope.within),
            test(BinaryOp::Eq, Var::Resource, &scope.exactly),
            listed,
            at_host,
            (scope.unless)
                .map(|key| Expr::not(Expr::get_attr(Expr::var(Var::Context), key.into()))),
            (!scope.ports.is_empty()).then(|| Expr::contains(Expr::set(ports), port)),
        ];
        let condition = tests.into_iter().flatten().reduce(Expr::and);
        let named = [scope.within, scope.exactly, scope.host]
            .into_iter()
            .flatten()
            .chain(scope.within_any)
            .map(|uid| Named {
                uid,
                allows: true,
                respelt: false,
                place: None,
            });
        let condition = condition.unwrap_or_else(|| Expr::val(true));
        Self {
            named: named.collect(),
            ..Self::new(id.into(), Effect::Permit, actions.to_vec(), condition)
        }
    }

    /// Adds a test that must hold too, and is made last.
    pub(super) fn narrow(&mut self, test: Expr) {
        let condition = Expr::and(self.condition.clone(), test);
        let narrowed = Self::new(String::new(), self.effect, Vec::new(), condition);
        (self.condition, self.resources) = (narrowed.condition, narrowed.resources);
        (self.depth, self.uses_extensions) = (narrowed.depth, narrowed.uses_extensions);
        self.timing = narrowed.timing;
    }

    pub(crate) fn is_permit(&self) -> bool {
        self.effect == Effect::Permit
    }

    pub(crate) fn named(&self, kind: Kind) -> impl Iterator<Item = &Named> {
        let of_kind = move |named: &&Named| Kind::of(&named.uid) == Some(kind);
        self.named.iter().filter(of_kind)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = (SandboxPath, &Named)> {
        self.named(Kind::Path)
            .filter_map(|named| Some((id_of(&named.uid).parse().ok()?, named)))
    }

    /// Whether all of its paths stand in one `resource in [...]`, so that it cannot tell them apart.
    pub(crate) fn has_one_path_list(&self) -> bool {
        let named = self.named(Kind::Path).count();
        let is_path = |member: &&Expr| entity(member).and_then(Kind::of) == Some(Kind::Path);
        self.condition
            .subexpressions()
            .any(|e| match e.expr_kind() {
                ExprKind::BinaryApp {
                    op: BinaryOp::In,
                    arg1,
                    arg2,
                } => {
                    is_var(arg1, Var::Resource)
                        && members(arg2).iter().filter(is_path).count() == named
                }
                _ => false,
            })
    }

    /// Whether it is a forbid that names this very path, and not as an exception.
    pub(crate) fn denies_by_name(&self, path: &SandboxPath) -> bool {
        let mut named = self.named(Kind::Path);
        !self.is_permit() && named.any(|named| !named.allows && id_of(&named.uid) == path.as_str())
    }

    /// The integers in its text that could be ports.
    pub(crate) fn ports(&self) -> impl Iterator<Item = u16> {
        self.condition
            .subexpressions()
            .filter_map(|e| match e.expr_kind() {
                ExprKind::Lit(Literal::Long(number)) => {
                    u16::try_from(*number).ok().filter(|n| *n > 0)
                }
                _ => None,
            })
    }

    /// Whether it asks more of a snapshot's `origin` than that it is the task itself.
    pub(crate) fn reads_other_tasks(&self) -> bool {
        let is_origin =
            |e: &Expr| matches!(e.expr_kind(), ExprKind::GetAttr { attr, .. } if attr == "origin");
        let is_own = |e: &&Expr| match e.expr_kind() {
            ExprKind::BinaryApp {
                op: BinaryOp::Eq,
                arg1,
                arg2,
            } => is_origin(arg1) && is_var(arg2, Var::Principal),
            _ => false,
        };
        let parts = || self.condition.subexpressions();
        parts().filter(|e| is_origin(e)).count() > parts().filter(is_own).count()
    }

    /// The names of the labels that it tests.
    pub(crate) fn labels(&self) -> impl Iterator<Item = &str> {
        self.condition
            .subexpressions()
            .filter_map(|e| match e.expr_kind() {
                ExprKind::BinaryApp {
                    op: BinaryOp::HasTag,
                    arg2,
                    ..
                } => match arg2.expr_kind() {
                    ExprKind::Lit(Literal::String(name)) => Some(name.as_str()),
                    _ => None,
                },
                _ => None,
            })
    }

    /// The tasks and task groups outside which it neither matches nor fails for `action`;
    /// `None` if it may concern any task.
    pub(crate) fn anchors(&self, action: Action) -> Option<Vec<&EntityUID>> {
        let task = if action == Action::Run {
            Var::Resource
        } else {
            Var::Principal
        };
        confinement(&self.condition, task)
    }

    /// False if it neither matches nor fails for a resource with these ids: its own, and those of
    /// all that it lies in. This spares Cedar most of a long list of hosts or packages.
    pub(crate) fn may_concern(&self, lineage: &[EntityUID]) -> bool {
        let ids = self.resources.as_ref();
        ids.is_none_or(|ids| lineage.iter().any(|uid| ids.contains(id_of(uid))))
    }

    /// Runs `work` with stack enough to evaluate this rule, whatever thread asks.
    pub(super) fn with_stack<T>(&self, work: impl FnOnce() -> T) -> T {
        let needed = (256 << 10) + self.depth * (64 << 10);
        stacker::maybe_grow(needed, 2 * needed, work)
    }
}

/// Confines a permit for `restore` to the caller's own snapshots unless it reads `context.owner`,
/// and to those of the same task unless it reads `context.origin`.
fn own_snapshots_by_default(condition: Expr) -> Expr {
    let context = |key: &str| Expr::get_attr(Expr::var(Var::Context), key.into());
    let reads = |key: &str| {
        condition
            .subexpressions()
            .any(|e| context_key(e) == Some(key))
    };
    let own = [
        ("owner", context("caller")),
        ("origin", Expr::var(Var::Principal)),
    ]
    .into_iter()
    .filter(|(key, _)| !reads(key) && is_on(Guard::SnapshotOwner))
    .map(|(key, own)| Expr::is_eq(context(key), own))
    .fold(Expr::val(true), Expr::and);
    let restore = Expr::val(Kind::Action.uid(Action::Restore.as_str()));
    let other_action = Expr::not(Expr::is_eq(Expr::var(Var::Action), restore));
    Expr::and(condition, Expr::or(other_action, own))
}

/// The entities that `var` must be or lie in, if `condition` tests that before anything can fail.
fn confinement(condition: &Expr, var: Var) -> Option<Vec<&EntityUID>> {
    let mut pending = vec![condition];
    while let Some(next) = pending.pop() {
        match next.expr_kind() {
            ExprKind::And { left, right } => pending.extend([&**right, &**left]),
            ExprKind::BinaryApp {
                op: BinaryOp::Eq | BinaryOp::In,
                arg1,
                arg2,
            } if is_var(arg1, var) && entities(arg2).is_some() => return entities(arg2),
            _ if can_fail(next) => return None,
            _ => {}
        }
    }
    None
}

/// The members of a set literal, or the expression alone.
pub(super) fn members(expr: &Expr) -> &[Expr] {
    match expr.expr_kind() {
        ExprKind::Set(members) => members,
        _ => std::slice::from_ref(expr),
    }
}

pub(super) fn entity(expr: &Expr) -> Option<&EntityUID> {
    match expr.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(uid)) => Some(uid),
        _ => None,
    }
}

fn entities(expr: &Expr) -> Option<Vec<&EntityUID>> {
    members(expr).iter().map(entity).collect()
}

/// Whether a validated expression can end in an error. Arithmetic can overflow, and a version
/// may have no place in a range.
pub(super) fn can_fail(expr: &Expr) -> bool {
    expr.subexpressions().any(|e| match e.expr_kind() {
        ExprKind::BinaryApp { op, .. } => {
            matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)
        }
        ExprKind::UnaryApp { op, .. } => *op == UnaryOp::Neg,
        ExprKind::ExtensionFunctionApp { fn_name, .. } => {
            ["offset", "durationSince", "toDate"].contains(&fn_name.basename().as_ref())
        }
        _ => Comparison::of(e).is_some(),
    })
}

fn depth(expr: &Expr) -> usize {
    let children: Vec<&Expr> = match expr.expr_kind() {
        ExprKind::If {
            test_expr,
            then_expr,
            else_expr,
        } => vec![test_expr, then_expr, else_expr],
        ExprKind::And { left, right } | ExprKind::Or { left, right } => vec![left, right],
        ExprKind::BinaryApp { arg1, arg2, .. } => vec![arg1, arg2],
        ExprKind::UnaryApp { arg: expr, .. }
        | ExprKind::GetAttr { expr, .. }
        | ExprKind::HasAttr { expr, .. }
        | ExprKind::ExtHasAttr { expr, .. }
        | ExprKind::Like { expr, .. }
        | ExprKind::Is { expr, .. } => vec![expr],
        ExprKind::Set(args) | ExprKind::ExtensionFunctionApp { args, .. } => args.iter().collect(),
        ExprKind::Record(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    1 + children.into_iter().map(depth).max().unwrap_or(0)
}
