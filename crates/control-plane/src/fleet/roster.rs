//! The nodes' records, as an evidence report needs them.

use std::collections::BTreeMap;

use stockade_evidence::Member;

use super::members::{Enrolled, NODE};
use crate::{
    error::Result,
    store::{Range, Store},
};

/// Each node that has a record, and whether it has been revoked. A record does not say when.
pub(crate) async fn roster(store: &Store) -> Result<BTreeMap<String, (Member, bool)>> {
    let records = store.list::<Enrolled>(&Range::of(NODE)).await?;
    let entries = records.into_iter().map(|record| {
        let member = Member {
            labels: record.node.labels,
            key: Some(record.key),
            joined: Some(record.enrolled),
            left: None,
        };
        (record.node.name, (member, record.revoked))
    });
    Ok(entries.collect())
}
