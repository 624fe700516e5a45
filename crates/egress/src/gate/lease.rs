//! The revision in force, and everything that is open under it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use stockade_policy::Decider;
use tokio_util::sync::CancellationToken;

use super::approval::Asked;
use crate::lock::lock;

/// One lock covers the revision and the leases, so that a new revision misses no lease.
pub(super) struct Leases(Arc<Mutex<State>>);

struct State {
    decider: Decider,
    open: HashMap<u64, (CancellationToken, Arc<Asked>)>,
    next_id: u64,
}

impl Leases {
    pub(super) fn new(decider: Decider) -> Self {
        Self(Arc::new(Mutex::new(State {
            decider,
            open: HashMap::new(),
            next_id: 0,
        })))
    }

    pub(super) fn decider(&self) -> Decider {
        lock(&self.0).decider.clone()
    }

    /// Registers a question. Returns its lease, and the revision that must answer it first.
    pub(super) fn add(&self, question: Arc<Asked>, token: CancellationToken) -> (Lease, Decider) {
        let mut state = lock(&self.0);
        let id = state.next_id;
        state.next_id += 1;
        state.open.insert(id, (token.clone(), question));
        let lease = Lease {
            state: self.0.clone(),
            id,
            token,
        };
        (lease, state.decider.clone())
    }

    /// Puts a new revision in force. Returns the questions that it must answer again.
    pub(super) fn set_decider(&self, decider: Decider) -> Vec<(CancellationToken, Arc<Asked>)> {
        let mut state = lock(&self.0);
        state.decider = decider;
        state.open.values().cloned().collect()
    }
}

/// Held for as long as something that the gate admitted is open, so that new revisions apply to it.
pub(crate) struct Lease {
    state: Arc<Mutex<State>>,
    id: u64,
    token: CancellationToken,
}

impl Lease {
    /// Cancelled when a new revision no longer permits it.
    pub(crate) fn token(&self) -> &CancellationToken {
        &self.token
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.state).open.remove(&self.id);
    }
}
