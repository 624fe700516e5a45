//! A node's labels, which an administrator can change while it is connected.

use std::time::Duration;

use super::{
    live_node::Labels,
    members::{Enrolled, Fleet, node_key, unknown_node},
};
use crate::{
    error::{Error, Result},
    names::check_name,
    wire::Relabelling,
};

const MAX_LABELS: usize = 64;
/// How long a change waits for this replica's link to have it.
const CONFIRMATION: Duration = Duration::from_secs(3);

pub(super) fn check_labels(labels: &Labels) -> Result<()> {
    if labels.len() > MAX_LABELS {
        return Err(Error::invalid(format_args!(
            "a node can have at most {MAX_LABELS} labels"
        )));
    }
    labels.iter().try_for_each(|(name, value)| {
        check_name("a label's name", name)?;
        check_name("a label's value", value)
    })
}

impl Fleet {
    /// Changes a node's labels on every replica, and returns them all.
    pub(crate) async fn relabel(&self, id: &str, change: &Relabelling) -> Result<Labels> {
        self.store.require_upgraded("change labels").await?;
        let labels = loop {
            let mut transaction = self.store.begin();
            let record = transaction.get::<Enrolled>(&node_key(id)).await?;
            let mut record = record.filter(|it| !it.removed).ok_or_else(unknown_node)?;
            if record.revoked {
                return Err(Error::conflict(format_args!("{id} has been revoked")));
            }
            apply(change, &mut record.node.labels)?;
            transaction.put(&node_key(id), &record)?;
            if transaction.commit().await? {
                break record.node.labels;
            }
        };
        let announced = self.state.update(|state, _| {
            state.relabellings += 1;
            Ok(())
        });
        announced.await?;
        let applied = self.links.until(|_| {
            let link = self.links.get(id);
            let has_them = link.is_none_or(|link| link.node.now().labels == labels);
            has_them.then_some(())
        });
        tokio::time::timeout(CONFIRMATION, applied).await.ok();
        Ok(labels)
    }
}

fn apply(Relabelling { set, remove }: &Relabelling, labels: &mut Labels) -> Result<()> {
    for name in remove {
        check_name("a label's name", name)?;
        if set.contains_key(name) {
            return Err(Error::invalid(format_args!(
                "the label `{name}` cannot be both set and removed"
            )));
        }
        // A misspelt name would leave the node with the grants of the real label.
        if labels.remove(name).is_none() {
            return Err(
                Error::invalid(format_args!("the node has no label `{name}`"))
                    .hint("see `stockade fleet list`"),
            );
        }
    }
    labels.extend(set.clone());
    check_labels(labels)
}
