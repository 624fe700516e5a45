//! A connected node as policy sees it. Its labels can change at any time.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use stockade_policy::Node;

pub(crate) type Labels = BTreeMap<String, String>;

/// A connected node's name, and its labels of the moment.
pub(crate) struct LiveNode {
    pub(crate) name: String,
    now: Mutex<Arc<Node>>,
}

impl LiveNode {
    pub(super) fn new(node: Node) -> Self {
        Self {
            name: node.name.clone(),
            now: Mutex::new(Arc::new(node)),
        }
    }

    /// The node as policy sees it.
    pub(crate) fn now(&self) -> Arc<Node> {
        Arc::clone(&self.now.lock())
    }

    pub(super) fn set_labels(&self, labels: Labels) {
        let name = self.name.clone();
        *self.now.lock() = Arc::new(Node { name, labels });
    }
}
