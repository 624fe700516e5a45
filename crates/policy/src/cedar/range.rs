//! Ranges of versions, written `context.version like ">=1.2, <2"`.
//!
//! Cedar cannot order text. So each comparison becomes a key of the context that no request has,
//! and is replaced by its answer once the version is known. One that has no answer stays, ends in
//! an error, and so denies.

use std::cmp::Ordering;
use std::fmt;

use cedar_policy_core::ast::{Expr, Var};

use super::syntax::context_key;
use crate::invalid::{Invalid, quote};
use crate::name::{Registry, compare_versions};

const KEY_START: &str = "version ";
const MAX_COMPARISONS: usize = 8;
const MAX_BOUND_BYTES: usize = 128;
const HINT: &str = "write a range as `context.version like \">=1.2, <2\"`, with `<`, `<=`, `>` and `>=`; \
                    join ranges with `||`";

/// One end of a range.
#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    operator: &'static str,
    pub bound: &'a str,
}

impl<'a> Comparison<'a> {
    /// The comparison that `expr` stands for.
    pub(super) fn of(expr: &'a Expr) -> Option<Self> {
        Self::parse(context_key(expr)?.strip_prefix(KEY_START)?)
    }

    fn parse(text: &'a str) -> Option<Self> {
        ["<=", ">=", "<", ">"].into_iter().find_map(|operator| {
            let bound = text.strip_prefix(operator)?.trim();
            Some(Self { operator, bound })
        })
    }

    /// Whether it holds for the versions below its bound, and not for those above.
    pub(super) fn is_upper(self) -> bool {
        self.operator.starts_with('<')
    }

    /// Whether it holds for the bound itself.
    pub(super) fn is_inclusive(self) -> bool {
        self.operator.ends_with('=')
    }

    /// `None` if the registry cannot order the two.
    pub(super) fn holds(self, registry: Registry, version: &str) -> Option<bool> {
        Some(match compare_versions(registry, version, self.bound)? {
            Ordering::Equal => self.is_inclusive(),
            order => order.is_lt() == self.is_upper(),
        })
    }

    fn is_valid(self) -> bool {
        let allowed = |c: char| c.is_ascii_alphanumeric() || ".+-_~:!".contains(c);
        let is_version = |registry| self.holds(registry, self.bound).is_some();
        self.bound.len() <= MAX_BOUND_BYTES
            && self.bound.chars().all(allowed)
            && !self.bound.ends_with(['.', 'x', 'X'])
            && Registry::ALL.into_iter().any(is_version)
    }
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{KEY_START}{} {}", self.operator, self.bound)
    }
}

/// Whether text that is compared with a version was meant as a range, in any tool's notation.
pub(super) fn looks_like_range(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with(['^', '~', '!']) || text.starts_with("==") || text.contains(['<', '>'])
}

/// The test of a range.
pub(super) fn parse(text: &str) -> Result<Expr, Invalid> {
    // npm separates comparisons with a space, and pip with a comma.
    let separated = text.replace(" <", ",<").replace(" >", ",>");
    let parts = separated.split(',').map(str::trim);
    let tests = parts.filter(|part| !part.is_empty()).map(|part| {
        let comparison = Comparison::parse(part).filter(|comparison| comparison.is_valid())?;
        let key = comparison.to_string();
        Some(Expr::get_attr(Expr::var(Var::Context), key.into()))
    });
    let tests: Option<Vec<_>> = tests.collect();
    tests
        .filter(|tests| tests.len() <= MAX_COMPARISONS)
        .and_then(|tests| tests.into_iter().reduce(Expr::and))
        .ok_or_else(|| Invalid::new(format!("{} is not a range of versions", quote(text)), HINT))
}

/// The mistake of a range where only one version or a pattern can stand.
pub(super) fn misplaced(text: &str) -> Invalid {
    Invalid::new(
        format!("{} is compared as text, and no version has it", quote(text)),
        format!("with `edition = 2`, {HINT}"),
    )
}

/// Why a range in `condition` has no answer for this version, if that is so.
pub(super) fn unordered(condition: &Expr, registry: Registry, version: &str) -> Option<String> {
    let mut comparisons = condition.subexpressions().filter_map(Comparison::of);
    let bound = comparisons
        .find(|comparison| comparison.holds(registry, version).is_none())?
        .bound;
    Some(format!(
        "{registry} has no order for the versions {} and {}",
        quote(version),
        quote(bound)
    ))
}
