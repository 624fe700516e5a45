//! Reports a team's permit that asks for what its boundary never allows.
//!
//! Each resource that the permit names must lie within the boundary for some request. The
//! boundary's conditions and exceptions need no repeating: they are joined to the permit anyway.

use std::collections::BTreeSet;

use crate::action::Action;
use crate::cedar::{Formula, Kind, Named, Query, Rule, id_of};
use crate::invalid::{Invalid, printable, quote};
use crate::name::{HostName, ImageName};
use crate::regions::NOWHERE;
use crate::report::Report;
use crate::settings::Team;

/// The names that a hint lists.
const LISTED: usize = 12;

pub(super) fn check(rule: &Rule, team: &Team, boundaries: &[&Rule], report: &Report) {
    let Some(statement) = &rule.place else { return };
    for &action in &rule.actions {
        let bounding = boundaries.iter().copied().filter(|b| b.bounds(action));
        let bounding: Vec<_> = bounding.collect();
        let kind = Kind::resource_of(action);
        let is_outside = |id: &str| {
            let query = Query::new(action, None);
            let query = if action == Action::Run {
                query
            } else {
                query.on(kind, id)
            };
            let asked = query.conditions(&[rule]).permitted();
            asked.may_hold()
                && !Formula::all([asked, query.conditions(&bounding).permitted()]).may_hold()
        };
        let outside = |what: &str| {
            let message = format!(
                "`{action}`{what} lies outside the boundary of the team `{}`",
                team.name
            );
            Invalid::new(message, hint(action, &bounding))
        };
        if is_outside(NOWHERE) {
            let what = if action == Action::Run {
                ""
            } else {
                " with an open resource"
            };
            report.error(statement, outside(what));
            continue;
        }
        for named in rule.named.iter().filter(|named| named.allows) {
            let (id, Some(place)) = (id_of(&named.uid), &named.place) else {
                continue;
            };
            let mut samples = samples(named, kind).into_iter();
            if let Some((_, how)) = samples.find(|(sample, _)| is_outside(sample)) {
                report.error(place, outside(&format!(" {how} {}", quote(id))));
            } else if kind == Kind::Path
                && id.starts_with("/tmp/")
                && !bounding.iter().any(|boundary| boundary.vouches_for(id))
            {
                report.error(place, outside(&format!(" on the host's {}", quote(id))));
            }
        }
    }
}

/// Resources of this `kind` that stand for all that a name covers, each with a word for how.
fn samples(named: &Named, kind: Kind) -> Vec<(String, &'static str)> {
    let id = id_of(&named.uid);
    let itself = (id.to_owned(), "on");
    let is_domain = || {
        id.parse()
            .is_ok_and(|host: HostName| host.address().is_none())
    };
    let has_no_parts = || {
        [ImageName::host(), ImageName::upload()]
            .iter()
            .any(|n| n.as_str() == id)
    };
    match (Kind::of(&named.uid), kind) {
        (Some(Kind::Registry), Kind::Package) => vec![(format!("{id}/"), "on all of")],
        (named, _) if named != Some(kind) || kind == Kind::Task => Vec::new(),
        (_, Kind::Host) if is_domain() => vec![itself, (format!(".{id}"), "beneath")],
        (_, Kind::Image) if !has_no_parts() => vec![itself, (format!("{id}/"), "beneath")],
        _ => vec![itself],
    }
}

fn hint(action: Action, bounding: &[&Rule]) -> String {
    if bounding.is_empty() {
        return format!("the team has no boundary for `{action}`; the top's authors can add one");
    }
    let kind = Kind::resource_of(action);
    let is_resource = |named: &&Named| {
        let found = Kind::of(&named.uid);
        found == Some(kind) || (found, kind) == (Some(Kind::Registry), Kind::Package)
    };
    let named = bounding.iter().flat_map(|boundary| &boundary.named);
    let named = named.filter(|named| named.allows && kind != Kind::Task);
    let names: BTreeSet<_> = named.filter(is_resource).map(|n| id_of(&n.uid)).collect();
    let names: Vec<_> = names.into_iter().take(LISTED).collect();
    let ids: Vec<_> = bounding
        .iter()
        .take(LISTED)
        .map(|b| b.id.as_str())
        .collect();
    let covers = match names.is_empty() {
        true => String::new(),
        false => format!(", for {}", printable(&names.join(", "))),
    };
    format!(
        "narrow the permit, or ask the top's authors to widen the boundary: `{}`{covers}",
        ids.join("`, `")
    )
}
