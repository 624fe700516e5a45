//! The parts of a formula that are about the caller and the node.

use std::sync::Arc;

use cedar_policy_core::ast::{ExprKind, Literal};
use cedar_policy_core::parser::unescape::to_unescaped_string;

use super::formula::{Atom, Formula, Test};
use super::{Kind, Rule, id_of};
use crate::name::composed;
use crate::party::{Caller, Node};

const CALLER: &str = "caller";
const NODE: &str = "node";

impl Rule {
    /// Whether it reads `context.caller` or `context.node`.
    pub(crate) fn reads_parties(&self) -> bool {
        self.reads(CALLER) || self.reads_node()
    }

    pub(crate) fn reads_node(&self) -> bool {
        self.reads(NODE)
    }

    fn reads(&self, key: &str) -> bool {
        let mut parts = self.condition.subexpressions();
        parts.any(|part| match part.expr_kind() {
            ExprKind::GetAttr { attr, .. } => attr == key,
            _ => false,
        })
    }
}

impl Formula {
    /// A formula about `run`, with its `principal` named as every other action names the caller.
    pub(crate) fn with_principal_as_caller(&self) -> Self {
        let each =
            |parts: &[Self]| Vec::from_iter(parts.iter().map(Self::with_principal_as_caller));
        match self {
            Self::Atom(atom) if atom.subject == "principal" => {
                Self::atom(CALLER.into(), atom.test.clone())
            }
            Self::Constant(_) | Self::Atom(_) => self.clone(),
            Self::Not(inner) => inner.with_principal_as_caller().not(),
            Self::All(parts) => Self::all(each(parts)),
            Self::Any(parts) => Self::any(each(parts)),
        }
    }

    /// Each single test in it.
    pub(crate) fn tests(&self) -> impl Iterator<Item = Self> {
        self.atoms().into_iter().cloned().map(Self::Atom)
    }

    /// Its largest parts that test the caller and the node, and nothing else.
    pub(crate) fn party_parts(&self) -> Vec<Self> {
        let is_pure = |part: &Self| part.atoms().into_iter().all(|atom| is_of_a_party(atom));
        match self {
            Self::Constant(_) => Vec::new(),
            _ if is_pure(self) => vec![self.clone()],
            Self::Atom(_) => Vec::new(),
            Self::Not(inner) => inner.party_parts(),
            Self::All(parts) | Self::Any(parts) => {
                let (pure, mixed): (Vec<_>, Vec<_>) = parts.iter().cloned().partition(is_pure);
                let joined = (!pure.is_empty()).then(|| match self {
                    Self::All(_) => Self::all(pure),
                    _ => Self::any(pure),
                });
                let deeper = mixed.iter().flat_map(Self::party_parts);
                joined.into_iter().chain(deeper).collect()
            }
        }
    }

    /// A test in it that is about the caller or the node, and that no search can settle.
    pub(crate) fn opaque_party_test(&self) -> Option<&str> {
        let is_it = |atom: &&Arc<Atom>| {
            atom.test == Test::Opaque && [CALLER, NODE].iter().any(|it| atom.subject.contains(it))
        };
        Some(&self.atoms().into_iter().find(is_it)?.subject)
    }

    /// Whether one of the [`Self::party_parts`] holds for this caller and node.
    pub(crate) fn holds_for(&self, caller: &Caller, node: &Node) -> bool {
        match self {
            Self::Constant(value) => *value,
            Self::Not(inner) => !inner.holds_for(caller, node),
            Self::All(parts) => parts.iter().all(|part| part.holds_for(caller, node)),
            Self::Any(parts) => parts.iter().any(|part| part.holds_for(caller, node)),
            Self::Atom(atom) => passes(atom, caller, node),
        }
    }

    fn atoms(&self) -> Vec<&Arc<Atom>> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Atom(atom) => vec![atom],
            Self::Not(inner) => inner.atoms(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::atoms).collect(),
        }
    }
}

fn is_of_a_party(atom: &Atom) -> bool {
    let subject = atom.subject.as_str();
    !matches!(atom.test, Test::Opaque | Test::Means(_))
        && ([CALLER, NODE].contains(&subject) || subject.starts_with("node."))
}

fn passes(atom: &Atom, caller: &Caller, node: &Node) -> bool {
    let name = match atom.subject.as_str() {
        CALLER => &caller.name,
        _ => &node.name,
    };
    let label = |method: &str| {
        let quoted = atom.subject.strip_prefix(method)?.strip_suffix("\")")?;
        node.labels.get(to_unescaped_string(quoted).ok()?.as_str())
    };
    let value = || label("node.getTag(\"");
    match &atom.test {
        Test::Within(uid) if Kind::of(uid) == Some(Kind::Group) => {
            (caller.groups.iter()).any(|group| composed(group) == id_of(uid))
        }
        Test::Within(uid) => composed(name) == id_of(uid),
        Test::Equals(Literal::EntityUID(uid)) => composed(name) == id_of(uid),
        Test::Equals(Literal::String(text)) => value().is_some_and(|it| it == text.as_str()),
        Test::Like(pattern) => value().is_some_and(|it| pattern.wildcard_match(it)),
        _ => label("node.hasTag(\"").is_some(),
    }
}
