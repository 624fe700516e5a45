//! From a filter's conditions to SQL that indexes can answer.

use super::{column, label};
use crate::store::{
    Term,
    audit_fields::SHADOW,
    run_filter::{ENDS, STARTS, TAIL},
};

/// An index gives only one value's rows in order, so each value gets a search of its own, up to
/// this many in a query.
const MOST_SEARCHES: usize = 24;

/// The tests of each search, each after an `AND`, and the values of their parameters from `$first` on.
pub(super) fn searches(conditions: &[Vec<Term>], first: usize) -> (Vec<String>, Vec<String>) {
    let (mut searches, mut params) = (vec![String::new()], Vec::new());
    for any in conditions {
        let test = |(field, value): &Term| {
            if (*field, value.as_str()) == ("kind", SHADOW) {
                return "shadowed".to_owned();
            }
            let it = format!("${}", first + params.len());
            params.push(label(value));
            match *field {
                STARTS => format!("(id >= {it} AND id < {it} || '~')"),
                ENDS => format!(
                    "(right(id, {TAIL}) = right({it}, {TAIL}) AND right(id, length({it})) = {it})"
                ),
                _ => format!("{field} = {it}"),
            }
        };
        let mut tests = Vec::from_iter(any.iter().map(test));
        if searches.len() * tests.len() > MOST_SEARCHES {
            tests = vec![format!("({})", tests.join(" OR "))];
        }
        let narrowed = |search: String| column(&tests, |test| format!("{search} AND {test}"));
        searches = searches.into_iter().flat_map(narrowed).collect();
    }
    (searches, params)
}
