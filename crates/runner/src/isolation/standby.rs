//! Sandboxes prepared ahead, for requests like those that came just before.
//!
//! Each is used once, for exactly the spec and the revision that it was made for, and only while the
//! host's folders around its forbids are unchanged.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use stockade_policy::PolicySet;
use stockade_sandbox::{Error, Launcher, Limits, Pending, Source, Spec};
use tokio::time::Instant;

use super::forbidden::Surroundings;

/// A sandbox keeps the files that were mounted when it was made, so it must not wait long.
const SHELF_LIFE: Duration = Duration::from_secs(10);
/// Lets a short command finish before the next sandbox's set-up competes for the processors.
const HEAD_START: Duration = Duration::from_millis(10);
const MOST_OF_A_KIND: usize = 2;
const MOST: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Standby(Mutex<Vec<Spare>>);

#[derive(Debug)]
struct Spare {
    spec: Spec,
    policies: Weak<PolicySet>,
    /// As they were before its set-up began.
    surroundings: Surroundings,
    expires: Instant,
    sandbox: Pending,
}

/// All that it takes to begin a task's sandbox.
pub(super) struct Order {
    pub(super) launcher: Launcher,
    pub(super) spec: Spec,
    /// The limits of the sandbox that will read its files, if that is to be set up too.
    pub(super) inspection: Option<Limits>,
}

impl Order {
    pub(super) fn place(&self) -> Result<Pending, Error> {
        let spec = self.spec.clone();
        match self.inspection {
            Some(limits) => self.launcher.create_with_inspection(spec, limits),
            None => self.launcher.create(spec),
        }
    }
}

impl Standby {
    /// Starts expiring what is on the shelf, for as long as there is one.
    fn expire_later(self: &Arc<Self>) {
        let shelf = Arc::downgrade(self);
        tokio::spawn(async move {
            let next = || {
                shelf
                    .upgrade()?
                    .fresh()
                    .first()
                    .map(|oldest| oldest.expires)
            };
            while let Some(deadline) = next() {
                tokio::time::sleep_until(deadline).await;
            }
        });
    }

    /// A sandbox for `order`, prepared if there is one. It also prepares for the next such request.
    pub(super) fn take(
        self: &Arc<Self>,
        order: Order,
        policies: &Arc<PolicySet>,
    ) -> Result<Pending, Error> {
        let spec = &order.spec;
        let Some(surroundings) = can_be_prepared(spec)
            .then(|| Surroundings::of(spec))
            .flatten()
        else {
            return order.place();
        };
        let policies = Arc::downgrade(policies);
        let is_usable =
            |spare: &Spare| spare.surroundings == surroundings && !spare.sandbox.is_dead();
        let mut shelf = self.fresh();
        shelf.retain(|spare| spare.policies.ptr_eq(&policies));
        shelf.retain(|spare| spare.spec != *spec || is_usable(spare));
        let found = shelf.iter().position(|spare| spare.spec == *spec);
        // A kind that is asked for once gets one more; one that is asked for again gets its fill.
        let (sandbox, wanted) = match found {
            Some(index) => (shelf.remove(index).sandbox, MOST_OF_A_KIND),
            None => (order.place()?, 1),
        };
        let has_another = shelf.iter().any(|spare| spare.spec == *spec);
        drop(shelf);
        let this = Arc::clone(self);
        tokio::spawn(async move {
            if has_another {
                tokio::time::sleep(HEAD_START).await;
            }
            this.stock(&order, &policies, &surroundings, wanted);
        });
        Ok(sandbox)
    }

    fn stock(
        self: &Arc<Self>,
        order: &Order,
        policies: &Weak<PolicySet>,
        surroundings: &Surroundings,
        wanted: usize,
    ) {
        let mut shelf = self.fresh();
        if shelf.is_empty() {
            self.expire_later();
        }
        let waiting = shelf
            .iter()
            .filter(|spare| spare.spec == order.spec && spare.policies.ptr_eq(policies))
            .count();
        for sandbox in (waiting..wanted).flat_map(|_| order.place()) {
            if shelf.len() == MOST {
                shelf.remove(0);
            }
            shelf.push(Spare {
                spec: order.spec.clone(),
                policies: policies.clone(),
                surroundings: surroundings.clone(),
                expires: Instant::now() + SHELF_LIFE,
                sandbox,
            });
        }
    }

    /// The shelf, oldest first, without what has expired.
    fn fresh(&self) -> MutexGuard<'_, Vec<Spare>> {
        let mut shelf = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        shelf.retain(|prepared| prepared.expires > Instant::now());
        shelf
    }
}

/// An input belongs to one run. A writable grant is searched for sockets as it is at the start.
/// Storage on disk is not set aside for a guess.
fn can_be_prepared(spec: &Spec) -> bool {
    let mut regions = spec.regions.iter();
    !spec.on_disk
        && spec.inputs.is_empty()
        && !regions.any(|region| region.source == Source::Host && region.allowed.write)
}
