//! Rules that keep a team within what the top of the folder gives it.

use cedar_policy_core::ast::{Effect, EntityUID, Expr, Var};

use super::rule::is_var;
use super::{Kind, Named, Rule, id_of};
use crate::action::Action;

/// The resources that a forbid of Stockade's own covers.
pub(crate) enum Barred {
    /// These, and nothing beneath them.
    Exactly(Vec<EntityUID>),
    /// All that lies in one of these.
    Within(Vec<EntityUID>),
    /// All that lies in none of these.
    Outside(Vec<EntityUID>),
}

impl Rule {
    /// A forbid that Stockade adds. It concerns every task until it is given a team.
    pub(crate) fn forbid(id: String, action: Action, barred: Barred, advice: String) -> Self {
        let resource = Expr::var(Var::Resource);
        let set = |uids: &[EntityUID]| Expr::set(uids.iter().cloned().map(Expr::val));
        let (condition, uids, allows) = match barred {
            Barred::Exactly(uids) => (Expr::contains(set(&uids), resource), uids, false),
            Barred::Within(uids) => (Expr::is_in(resource, set(&uids)), uids, false),
            Barred::Outside(uids) if uids.is_empty() => (Expr::val(true), uids, true),
            Barred::Outside(uids) => (Expr::not(Expr::is_in(resource, set(&uids))), uids, true),
        };
        let named = uids.into_iter().map(|uid| Named {
            uid,
            allows,
            respelt: false,
            place: None,
        });
        Self {
            advice: Some(advice),
            named: named.collect(),
            ..Self::new(id, Effect::Forbid, vec![action], condition)
        }
    }

    /// Whether this permit, as a boundary, has a say in `action`. One for `connect` covers requests,
    /// as any permit for `connect` does, unless its condition could tell the two apart.
    pub(crate) fn bounds(&self, action: Action) -> bool {
        let reads_action = || {
            let mut parts = self.condition.subexpressions();
            parts.any(|part| is_var(part, Var::Action))
        };
        self.actions.contains(&action)
            || action == Action::Request
                && self.actions.contains(&Action::Connect)
                && !reads_action()
    }

    /// Whether a boundary names this path in such a way that a team's permit may name it too.
    /// Naming a path has effects of its own: beneath `/tmp` it brings in the host's files, and it
    /// uncovers a file that is otherwise hidden.
    pub(crate) fn vouches_for(&self, path: &str) -> bool {
        let covers = |own: &str| {
            own == path || own.starts_with("/tmp/") && std::path::Path::new(path).starts_with(own)
        };
        let mut named = self.named(Kind::Path);
        named.any(|named| named.allows && covers(id_of(&named.uid)))
    }

    /// Makes this permit match only what one of `boundaries` matches too.
    pub(crate) fn confine(&mut self, boundaries: &[&Self]) {
        let mut alternatives = Vec::new();
        let mut bearing = Vec::new();
        for &boundary in boundaries {
            let shared = self.actions.iter().filter(|a| boundary.bounds(**a));
            let tests: Vec<_> = shared.map(|action| is_action(*action)).collect();
            let condition = boundary.condition.clone();
            alternatives.push(match tests.len() {
                0 => continue,
                all if all == self.actions.len() => condition,
                _ => Expr::and(any(&tests), condition),
            });
            bearing.push(boundary);
        }
        for named in &mut self.named {
            if Kind::of(&named.uid) == Some(Kind::Path) {
                named.allows &= bearing.iter().any(|b| b.vouches_for(id_of(&named.uid)));
            }
        }
        // The boundaries' names divide the resources further, and open nothing by themselves.
        let dividing = bearing.iter().flat_map(|boundary| &boundary.named);
        self.named.extend(dividing.map(|named| Named {
            allows: false,
            place: None,
            ..named.clone()
        }));
        self.narrow(any(&alternatives));
    }
}

fn is_action(action: Action) -> Expr {
    let uid = Kind::Action.uid(action.as_str());
    Expr::is_eq(Expr::var(Var::Action), Expr::val(uid))
}

/// A balanced tree, so that many boundaries do not make a deep expression.
fn any(parts: &[Expr]) -> Expr {
    match parts {
        [] => Expr::val(false),
        [only] => only.clone(),
        _ => {
            let (left, right) = parts.split_at(parts.len() / 2);
            Expr::or(any(left), any(right))
        }
    }
}
