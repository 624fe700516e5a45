//! From a caller's query to the conditions that records must meet.

use std::{collections::BTreeSet, net::IpAddr};

use jiff::Timestamp;
use stockade_protocol::{audit::Kind, link::Block};

use crate::{
    error::{Error, Result},
    names::spellings,
    store::{
        AuditFilter, Term,
        audit_fields::{SHADOW, plain_host},
    },
    wire::AuditQuery,
};

/// With `teams`, only records about their tasks match.
pub(super) fn filter(query: &AuditQuery, teams: Option<&[String]>) -> Result<AuditFilter> {
    let single = [
        ("run", query.run.map(String::from)),
        ("node", query.node.clone()),
        ("team", query.team.clone()),
        ("host", query.host.as_deref().map(host)),
        ("secret", query.secret.clone()),
    ];
    let single = single
        .into_iter()
        .filter_map(|(field, value)| Some(vec![(field, value?)]));
    let of_teams = |teams: &[String]| teams.iter().map(|team| ("team", team.clone())).collect();
    let several = [
        (query.caller.as_deref()).map(|name| by_or_on("caller", name, Block::Caller)),
        (query.task.as_deref()).map(|name| by_or_on("task", name, Block::Task)),
        query.kind.as_deref().map(kinds).transpose()?,
        teams.map(of_teams),
    ];
    Ok(AuditFilter {
        order: query.order.unwrap_or_default(),
        period: query.since.unwrap_or(Timestamp::MIN)..query.until.unwrap_or(Timestamp::MAX),
        conditions: single.chain(several.into_iter().flatten()).collect(),
    })
}

/// A caller's or a task's own records, and the actions taken on it.
fn by_or_on(field: &'static str, name: &str, subject: fn(String) -> Block) -> Vec<Term> {
    let both = |name: String| {
        [
            ("subject", subject(name.clone()).to_string()),
            (field, name),
        ]
    };
    spellings(name).into_iter().flat_map(both).collect()
}

/// The host in a name, an address or a URL.
fn host(text: &str) -> String {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let address = |text: &str| plain_host(text).parse::<IpAddr>().ok();
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if address(authority).is_none() && port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    address(host).map_or_else(|| plain_host(host), |address| address.to_string())
}

fn kinds(list: &str) -> Result<Vec<Term>> {
    let mut kinds = BTreeSet::new();
    for name in list.split(',').map(str::trim) {
        match name {
            SHADOW => kinds.extend([name.to_owned()]),
            AuditQuery::REFUSED => kinds.extend(AuditQuery::REFUSALS.map(|kind| kind.to_string())),
            _ => {
                let kind = name.parse::<Kind>().map_err(|error| {
                    Error::invalid(format_args!("`kind` is not valid: {error}"))
                        .hint("`refused` and `shadow` are kinds too")
                })?;
                kinds.insert(kind.to_string());
            }
        }
    }
    Ok(kinds.into_iter().map(|kind| ("kind", kind)).collect())
}
