//! Reads a search's parameters as a person types them: with stray spaces, short ids and times before now.

use axum::{extract::Query, http::Uri};
use reqwest::Url;
use serde::de::DeserializeOwned;

use super::ids;
use crate::{
    error::{Error, Result},
    plane::Plane,
    short_id::ShortId,
    wire::{IdKind, Principal, parse_time},
};

/// Each of these may be given several times, or once with commas.
const LISTS: [&str; 2] = ["kind", "state"];
/// Without a value, each of these is no filter.
const TEXTS: [&str; 8] = [
    "caller", "host", "id", "node", "run", "secret", "task", "team",
];

/// A query string's names and values.
pub(super) type Pairs = Vec<(String, String)>;

/// The parameters in the form that their types read.
pub(super) async fn tidy(plane: &Plane, caller: &Principal, given: Pairs) -> Result<Pairs> {
    let mut tidied = Pairs::new();
    for list in LISTS {
        let values = given.iter().filter(|(name, _)| name == list);
        let items = values
            .flat_map(|(_, value)| value.split(','))
            .map(str::trim);
        let items = Vec::from_iter(items.filter(|item| !item.is_empty()));
        tidied.extend((!items.is_empty()).then(|| (list.to_owned(), items.join(","))));
    }
    for (name, raw) in &given {
        let (name, value) = (name.as_str(), raw.trim());
        if LISTS.contains(&name) || (value.is_empty() && TEXTS.contains(&name)) {
            continue;
        }
        if matches!(name, "run" | "node") && tidied.iter().any(|(seen, _)| seen == name) {
            return Err(Error::invalid(format_args!("`{name}` is given twice")));
        }
        let value = match name {
            "since" | "until" => parse_time(value)
                .map_err(|why| Error::invalid(format_args!("`{name}` is not a time")).hint(why))?
                .to_string(),
            "run" => ids::complete(plane, caller, IdKind::Runs, value).await?,
            "node" if ShortId::of_node(value).is_some() => {
                ids::complete(plane, caller, IdKind::Nodes, value).await?
            }
            // A name may really have spaces around it, so the search tries both.
            "caller" | "task" => raw.clone(),
            _ => value.to_owned(),
        };
        tidied.push((name.to_owned(), value));
    }
    Ok(tidied)
}

pub(super) fn read<T: DeserializeOwned>(pairs: &Pairs) -> Result<T> {
    let url = Url::parse_with_params("http://localhost/", pairs).map_err(Error::internal)?;
    let uri: Uri = url.as_str().parse().map_err(Error::invalid)?;
    match Query::try_from_uri(&uri) {
        Ok(Query(query)) => Ok(query),
        Err(refusal) => Err(Error::new(refusal.status(), refusal.body_text())),
    }
}
