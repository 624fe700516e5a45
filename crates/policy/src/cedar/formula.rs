//! What is left of a policy when part of the request is open: a Boolean formula over the tests
//! that Cedar could not finish.

use std::fmt;
use std::sync::Arc;

use cedar_policy_core::ast::{EntityUID, Literal, Pattern};
use ipnet::IpNet;
use jiff::Timestamp;

use super::Rule;
use super::clock::CLOCK;

/// The subject that is true when a snapshot is the caller's own.
pub(super) const OWN_SNAPSHOT: &str = "owner == caller";

/// A Boolean formula. The constructors fold constants, so only a whole formula is ever constant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Formula {
    Constant(bool),
    Atom(Arc<Atom>),
    Not(Arc<Formula>),
    All(Arc<[Formula]>),
    Any(Arc<[Formula]>),
}

/// A test of an open value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Atom {
    /// The value, in Cedar's syntax; for an opaque test, the whole test.
    pub(super) subject: String,
    pub(super) test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Test {
    Equals(Literal),
    AtMost(i64),
    Within(EntityUID),
    Like(Pattern),
    /// Known only by its text: true or false whatever the other tests say.
    Opaque,
    /// Opaque to [`Formula::may_hold`]. A search puts this formula in its place, and only such a
    /// formula holds the tests below.
    Means(Formula),
    InRange(IpNet),
    /// The registry can order the version and this bound.
    Ordered(String),
    /// It can, and the version comes first.
    Below {
        bound: String,
        or_equal: bool,
    },
}

/// What each rule demands of a request's open parts. Rules that cannot apply are left out.
#[derive(Default)]
pub(crate) struct Conditions<'r> {
    /// When each permit matches.
    pub permits: Vec<(&'r Rule, Formula)>,
    /// When each rule denies: a forbid matches, or a rule of either effect fails.
    pub blocks: Vec<(&'r Rule, Formula)>,
}

impl Conditions<'_> {
    pub(crate) fn permitted(&self) -> Formula {
        Formula::any(self.permits.iter().map(|(_, formula)| formula.clone()))
    }

    pub(crate) fn blocked(&self) -> Formula {
        Formula::any(self.blocks.iter().map(|(_, formula)| formula.clone()))
    }

    pub(crate) fn allowed(&self) -> Formula {
        Formula::all([self.permitted(), self.blocked().not()])
    }
}

impl Formula {
    pub(crate) const FALSE: Self = Self::Constant(false);
    pub(crate) const TRUE: Self = Self::Constant(true);

    pub(crate) fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(parts, true, Self::All)
    }

    pub(crate) fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(parts, false, Self::Any)
    }

    pub(crate) fn not(&self) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(!value),
            Self::Not(inner) => (**inner).clone(),
            other => Self::Not(Arc::new(other.clone())),
        }
    }

    fn join(
        parts: impl IntoIterator<Item = Self>,
        neutral: bool,
        wrap: fn(Arc<[Self]>) -> Self,
    ) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match (part, neutral) {
                (Self::Constant(value), _) if value != neutral => return Self::Constant(value),
                (Self::Constant(_), _) => {}
                (Self::All(inner), true) | (Self::Any(inner), false) => {
                    kept.extend(inner.iter().cloned())
                }
                (other, _) => kept.push(other),
            }
        }
        match kept.len() {
            0 | 1 => kept.pop().unwrap_or(Self::Constant(neutral)),
            _ => wrap(kept.into()),
        }
    }

    pub(super) fn atom(subject: String, test: Test) -> Self {
        Self::Atom(Arc::new(Atom { subject, test }))
    }

    pub(crate) fn flag(subject: &str) -> Self {
        Self::atom(subject.into(), Test::Equals(true.into()))
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parts, joint) = match self {
            Self::Constant(value) => return value.fmt(f),
            Self::Atom(atom) => return atom.write(f, true),
            Self::Not(inner) => {
                return match &**inner {
                    Self::Atom(atom) => atom.write(f, false),
                    other => write!(f, "!({other})"),
                };
            }
            Self::All(parts) => (parts, " && "),
            Self::Any(parts) => (parts, " || "),
        };
        for (nth, part) in parts.iter().enumerate() {
            f.write_str(if nth == 0 { "" } else { joint })?;
            match part {
                Self::All(_) | Self::Any(_) => write!(f, "({part})")?,
                _ => part.fmt(f)?,
            }
        }
        Ok(())
    }
}

impl Atom {
    fn write(&self, f: &mut fmt::Formatter<'_>, holds: bool) -> fmt::Result {
        let subject = &self.subject;
        if let Test::AtMost(last) = &self.test
            && subject == CLOCK
            && let Ok(end) = Timestamp::from_millisecond(last.saturating_add(1))
        {
            return write!(f, "now {} {end}", if holds { "<" } else { ">=" });
        }
        let text = match (&self.test, holds) {
            (Test::Equals(Literal::Bool(_)), false) => return write!(f, "!{subject}"),
            (Test::Equals(value), false) => return write!(f, "{subject} != {value}"),
            (Test::AtMost(most), false) => return write!(f, "{subject} > {most}"),
            (Test::Equals(Literal::Bool(_)) | Test::Opaque | Test::Means(_), _) => subject.clone(),
            (Test::InRange(range), _) => format!("{subject} in {range}"),
            (Test::Ordered(bound), _) => format!("{subject} can be compared with {bound}"),
            (Test::Below { bound, or_equal }, _) => {
                format!("{subject} {} {bound}", if *or_equal { "<=" } else { "<" })
            }
            (Test::Equals(value), _) => format!("{subject} == {value}"),
            (Test::AtMost(most), _) => format!("{subject} <= {most}"),
            (Test::Within(uid), _) => format!("{subject} in {uid}"),
            (Test::Like(pattern), _) => format!("{subject} like \"{pattern}\""),
        };
        if holds {
            f.write_str(&text)
        } else {
            write!(f, "!({text})")
        }
    }
}
