//! What a search can ask of a run, and the lists by which sled answers it.
//!
//! | Key | Holds |
//! |---|---|
//! | `run-by/TERM/ID` | nothing: the run has the term |
//! | `run-by-filled` | the id from which older runs still lack their entries |
//!
//! No backup has these keys, because a version that does not keep them up may restore it.

use stockade_policy::team_in_name;

use super::{
    audit_fields::Term,
    run_record::{OF_TEAM, OWNED, list_of},
};
use crate::wire::Run;

pub(super) const RUN_BY: &str = "run-by";
pub(crate) const FILLED: &str = "run-by-filled";
/// The `status` of a run that has no result.
pub(crate) const RUNNING: &str = "running";
/// Not columns: the id starts, or ends, with the value.
pub(crate) const STARTS: &str = "starts";
pub(crate) const ENDS: &str = "ends";
/// How much of an id's end is indexed. `tables/schema.sql` has it too.
pub(crate) const TAIL: usize = 4;

pub(super) fn status(run: &Run) -> String {
    (run.result.as_ref()).map_or(RUNNING.into(), |result| result.status.to_string())
}

pub(crate) fn has(run: &Run, (field, value): &Term) -> bool {
    match *field {
        "status" => status(run) == *value,
        "caller" => run.caller.name == *value,
        "owner" => run.caller.owner() == value,
        "node" => run.node == *value,
        "task" => run.task == *value,
        "team" => team_in_name(&run.task) == Some(value.as_str()),
        STARTS => run.id.to_string().starts_with(value.as_str()),
        ENDS => run.id.to_string().ends_with(value.as_str()),
        _ => false,
    }
}

/// Whether every store of documents has the list for this field, and not only sled.
pub(crate) fn is_always_listed(field: &str) -> bool {
    ["owner", "team", STARTS].contains(&field)
}

/// The key of the list that has the runs with this term, and maybe others. A `caller`'s list has
/// only the runs that a delegate started, since the others are in its list as an `owner`.
pub(crate) fn list(field: &str, value: &str) -> String {
    let value = match field {
        "owner" => return list_of(OWNED, value),
        "team" => return list_of(OF_TEAM, value),
        ENDS => (value.get(value.len().saturating_sub(TAIL)..)).unwrap_or(value),
        _ => value,
    };
    list_of(RUN_BY, &format!("{field}={value}"))
}

pub(crate) fn entry(run: &Run, field: &str, value: &str) -> String {
    format!("{}/{}", list(field, value), run.id)
}

pub(crate) fn status_entry(run: &Run) -> String {
    entry(run, "status", &status(run))
}

/// A run's entries beneath `run-by`.
pub(crate) fn entries(run: &Run) -> impl Iterator<Item = String> {
    let user = (run.caller.via.as_ref()).map(|_| entry(run, "caller", &run.caller.name));
    let always = [
        status_entry(run),
        entry(run, "node", &run.node),
        entry(run, "task", &run.task),
        entry(run, ENDS, &run.id.to_string()),
    ];
    always.into_iter().chain(user)
}
