//! What passes on demand and reports share.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::Mutex;

use super::inquiries::Inquiries;
use crate::{
    audit::Log,
    error::{Error, Result},
    fleet::Fleet,
    names::check_name,
    short_id::ShortId,
    store::Store,
};

const MAX_NAMED_NODES: usize = 1000;

/// Verifies nodes, and reports on them.
pub(crate) struct Evidence {
    pub(super) store: Arc<Store>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) audit: Arc<Log>,
    pub(crate) inquiries: Inquiries,
    /// Held by the report whose turn it is, since each may take much memory.
    pub(super) reporting: Mutex<()>,
}

impl Evidence {
    /// `is_shared` says whether other replicas can open the store.
    pub(crate) fn new(
        store: &Arc<Store>,
        fleet: &Arc<Fleet>,
        audit: &Arc<Log>,
        is_shared: bool,
    ) -> Self {
        Self {
            inquiries: Inquiries::new(store.clone(), fleet.links.clone(), is_shared),
            store: store.clone(),
            fleet: fleet.clone(),
            audit: audit.clone(),
            reporting: Mutex::new(()),
        }
    }
}

/// The whole ids of the nodes that a caller has named, each of which must be `known`.
pub(super) fn named(given: &[&str], known: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    if given.len() > MAX_NAMED_NODES {
        let message = format!("at most {MAX_NAMED_NODES} nodes can be named");
        return Err(Error::invalid(message));
    }
    let find = |given: &&str| {
        let short = ShortId::of_node(given);
        let fits =
            |id: &&String| id.as_str() == *given || short.as_ref().is_some_and(|it| it.fits(id));
        let mut found = known.iter().filter(fits);
        let shown = check_name("an id", given).map_or("with such an id", |()| *given);
        match (found.next(), found.next()) {
            (Some(id), None) => Ok(id.clone()),
            (Some(one), Some(other)) => {
                let message = format!("{shown} is ambiguous: it fits {one} and {other}");
                Err(Error::conflict(message).hint("give more of the id"))
            }
            (None, _) => {
                let message = format!("the fleet has no node {shown}");
                Err(Error::not_found(message).hint("see `stockade fleet list`"))
            }
        }
    };
    given.iter().map(find).collect()
}
