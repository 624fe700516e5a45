//! Remembers which tasks a revision offers to each caller, since clients ask again and again.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use stockade_policy::{Caller, Node};
use stockade_protocol::offer::Offer;

/// When the lists hold about this many bytes together, all are dropped.
const MAX_BYTES: usize = 32 << 20;

/// The lists of one policy set.
#[derive(Default)]
pub(crate) struct OfferCache(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    /// The fleet that they were made for.
    nodes: Vec<Node>,
    by_caller: HashMap<Caller, Arc<[Offer]>>,
    bytes: usize,
    /// When a rule may next answer otherwise.
    until: Option<Timestamp>,
}

impl OfferCache {
    /// Drops the lists if time may have changed them. `next_change` says when it next may.
    pub(crate) fn expire(&self, next_change: impl FnOnce(Timestamp) -> Option<Timestamp>) {
        let (mut lists, now) = (self.0.lock(), Timestamp::now());
        if lists.until.is_none_or(|until| until <= now) {
            *lists = Lists {
                until: next_change(now).or(Some(Timestamp::MAX)),
                ..Lists::default()
            };
        }
    }

    /// The list for this caller on these nodes. `make` runs only if it is not known yet.
    pub(crate) fn get(
        &self,
        caller: &Caller,
        nodes: &[Node],
        make: impl FnOnce() -> Vec<Offer>,
    ) -> Arc<[Offer]> {
        if let Some(known) = self.0.lock().find(caller, nodes) {
            return known;
        }
        // Without the lock, so that no caller waits for another's list.
        let offers: Arc<[Offer]> = make().into();
        let bytes = serde_json::to_vec(&(caller, &*offers)).map_or(MAX_BYTES, |json| json.len());
        let mut lists = self.0.lock();
        if lists.nodes != nodes || lists.bytes + bytes > MAX_BYTES {
            *lists = Lists {
                nodes: nodes.to_vec(),
                until: lists.until,
                ..Lists::default()
            };
        }
        lists.bytes += bytes;
        lists.by_caller.insert(caller.clone(), Arc::clone(&offers));
        offers
    }
}

impl Lists {
    fn find(&self, caller: &Caller, nodes: &[Node]) -> Option<Arc<[Offer]>> {
        let known = self.by_caller.get(caller)?;
        (self.nodes == nodes).then(|| Arc::clone(known))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(group: &str) -> Caller {
        Caller {
            name: "ann".into(),
            groups: vec![group.into()],
        }
    }

    fn is_made(cache: &OfferCache, caller: &Caller, nodes: &[Node]) -> bool {
        let mut made = false;
        cache.get(caller, nodes, || {
            made = true;
            Vec::new()
        });
        made
    }

    #[test]
    fn a_list_is_made_once_for_each_caller_and_fleet() {
        let (cache, mut nodes) = (OfferCache::default(), [Node::local()]);
        let made = ["a", "b", "a", "b"].map(|group| is_made(&cache, &caller(group), &nodes));
        assert_eq!(made, [true, true, false, false]);
        nodes[0].labels.insert("zone".into(), "eu".into());
        let made = ["a", "b", "a"].map(|group| is_made(&cache, &caller(group), &nodes));
        assert_eq!(made, [true, true, false]);
    }

    #[test]
    fn lists_last_until_a_rule_may_change() {
        for (next_change, is_kept) in [(None, true), (Some(Timestamp::UNIX_EPOCH), false)] {
            let cache = OfferCache::default();
            let made = [(); 2].map(|()| {
                cache.expire(|_| next_change);
                is_made(&cache, &caller("a"), &[])
            });
            assert_eq!(made, [true, !is_kept]);
        }
    }

    #[test]
    fn a_full_cache_starts_again() {
        let cache = OfferCache::default();
        assert!(is_made(&cache, &caller("a"), &[]));
        cache.0.lock().bytes = MAX_BYTES;
        let made = ["a", "b", "a"].map(|group| is_made(&cache, &caller(group), &[]));
        assert_eq!(made, [false, true, true]);
    }
}
