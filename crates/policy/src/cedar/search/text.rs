//! The texts that tests with `==` and `like` can tell apart.
//!
//! Take any text that passes the tests. Where only wildcards of the patterns that it must match
//! cover it, put one character that no test holds. It still matches those patterns, and matches no
//! further one. So it is enough to try each way of laying the patterns over one another.

use std::collections::BTreeSet;

use cedar_policy_core::ast::{Literal, PatternElem};

use super::outcome::Fact;
use crate::cedar::formula::Test;

/// Partial texts that are tried before the search gives up.
const BUDGET: usize = 20_000;

/// `None` if there are too many.
pub(super) fn candidates(name: &str, facts: &[Fact]) -> Option<Vec<String>> {
    let (mut required, mut used) = (Vec::new(), BTreeSet::new());
    for (atom, holds) in facts {
        match &atom.test {
            Test::Equals(Literal::String(text)) if *holds => return Some(vec![text.to_string()]),
            Test::Equals(Literal::String(text)) => used.extend(text.chars()),
            Test::Like(pattern) => {
                used.extend(pattern.iter().filter_map(character));
                required.extend(holds.then(|| pattern.get_elems()));
            }
            _ => {}
        }
    }
    let plain = if name == "method" {
        'A'..='Z'
    } else {
        'a'..='z'
    };
    let mut fills = plain.rev().chain('0'..='9').chain('\u{4e00}'..=char::MAX);
    let fill = fills.find(|fill| !used.contains(fill))?;
    let overlays = overlays(&required, fill)?;
    // `/admin` reads better than `/adminz`.
    let short = overlays.iter().filter(|_| name == "path");
    let short: Vec<_> = short.map(|text| text.replace(fill, "")).collect();
    Some([usual(name), short, overlays].concat())
}

/// The values that make the most natural example.
fn usual(name: &str) -> Vec<String> {
    let texts: &[&str] = match name {
        "method" => &["GET", "POST", "PUT", "DELETE"],
        "path" => &["/", "file"],
        "query" => &[""],
        "registry" => &["registry.invalid"],
        "repository" => &["unnamed"],
        "digest" => {
            let digest = |digit| format!("sha256:{}", String::from(digit).repeat(64));
            return "0123456789abcdef".chars().map(digest).collect();
        }
        _ => &["other"],
    };
    texts.iter().map(|text| (*text).into()).collect()
}

/// The texts that match all of `patterns`, with one `fill` wherever all are at a wildcard.
fn overlays(patterns: &[&[PatternElem]], fill: char) -> Option<Vec<String>> {
    let (mut found, mut budget) = (Vec::new(), BUDGET);
    let mut pending = vec![(patterns.to_vec(), String::new())];
    while let Some((rests, mut text)) = pending.pop() {
        if rests.iter().all(|rest| is_at_wildcard(rest)) {
            text.push(fill);
        }
        let next = |rest: &&[PatternElem]| rest.iter().find_map(character);
        let wanted: BTreeSet<_> = rests.iter().filter_map(next).collect();
        for &c in &wanted {
            let mut ways = vec![Vec::new()];
            for &rest in &rests {
                let extended = |way: &Vec<_>| {
                    let each = steps(rest, c).map(|step| [way.as_slice(), &[step]].concat());
                    each.collect::<Vec<_>>()
                };
                ways = ways.iter().flat_map(extended).collect();
                budget = budget.checked_sub(ways.len())?;
            }
            let advancing = ways.into_iter().filter(|way| *way != rests);
            pending.extend(advancing.map(|way| (way, format!("{text}{c}"))));
        }
        if wanted.is_empty() {
            found.push(text);
        }
    }
    Some(found)
}

/// What can be left of a pattern after `c`: a wildcard covers it, or it is the next character.
fn steps(rest: &[PatternElem], c: char) -> impl Iterator<Item = &[PatternElem]> {
    let next = rest.iter().position(|element| character(element).is_some());
    let matched = next
        .filter(|nth| rest.get(*nth).and_then(character) == Some(c))
        .and_then(|nth| rest.get(nth + 1..));
    let covered = is_at_wildcard(rest).then_some(rest);
    covered.into_iter().chain(matched)
}

fn is_at_wildcard(rest: &[PatternElem]) -> bool {
    rest.first() == Some(&PatternElem::Wildcard)
}

fn character(element: &PatternElem) -> Option<char> {
    match element {
        PatternElem::Char(c) => Some(*c),
        PatternElem::Wildcard => None,
    }
}
