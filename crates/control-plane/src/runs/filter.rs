//! From a caller's query to the conditions that runs must meet.

use std::collections::BTreeSet;

use serde::{Deserialize, de::value::StrDeserializer};
use stockade_protocol::run::Status;

use crate::{
    error::{Error, Result},
    names::spellings,
    short_id::ShortId,
    store::{
        Conditions, Term,
        run_filter::{ENDS, RUNNING, STARTS},
    },
    wire::RunQuery,
};

pub(super) fn conditions(query: &RunQuery) -> Result<Conditions> {
    let named = |fields: &[&'static str], name: &Option<String>| {
        let names = spellings(name.as_deref()?);
        let terms = |field: &'static str| names.iter().map(move |name| (field, name.clone()));
        Some(Vec::from_iter(fields.iter().copied().flat_map(terms)))
    };
    let id = query.id.as_deref().map(ShortId::of_ulid).transpose()?;
    let given = [
        id.map(|id| vec![(STARTS, id.to_string()), (ENDS, id.to_string())]),
        named(&["node"], &query.node),
        named(&["caller", "owner"], &query.caller),
        named(&["task"], &query.task),
        named(&["team"], &query.team),
        query.state.as_deref().map(states).transpose()?,
    ];
    Ok(given.into_iter().flatten().collect())
}

/// The runs of one owner, together with those of some teams.
pub(super) fn in_sight((owner, teams): (&str, &[String])) -> Vec<Term> {
    let teams = teams.iter().map(|team| ("team", team.clone()));
    teams.chain([("owner", owner.to_owned())]).collect()
}

fn states(list: &str) -> Result<Vec<Term>> {
    let states = BTreeSet::from_iter(list.split(',').map(str::trim));
    for state in states.iter().filter(|state| **state != RUNNING) {
        Status::deserialize(StrDeserializer::new(state)).map_err(
            |error: serde::de::value::Error| {
                Error::invalid(format_args!(
                    "`state` is not valid: {error}, or `{RUNNING}`"
                ))
            },
        )?;
    }
    Ok(Vec::from_iter(
        states.iter().map(|state| ("status", (*state).to_owned())),
    ))
}
