//! The callers to whom every route is closed.
//!
//! A request that changes the fleet or starts a run asks the store, so a suspension holds for it on
//! every replica from the moment that it is stored. Other requests, and those that are already open,
//! learn of it from [`Suspensions::follow`].

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use parking_lot::Mutex;
use stockade_protocol::Blob;
use tokio::sync::watch;

use crate::{
    error::{Error, Result},
    store::{Range, Store, Transaction},
    wire::Suspension,
};

const KIND: &str = "suspension";
/// Every replica reads them all five times a second.
const MOST_SUSPENSIONS: usize = 1000;
/// The time for this replica to hear that a suspension has been lifted.
const CATCH_UP: Duration = Duration::from_millis(200);

/// A caller's name, and then those of whoever made its token, and theirs in turn.
pub(crate) type Lineage = [String];

/// Stores suspensions, and says whom they refuse.
pub(crate) struct Suspensions {
    store: Arc<Store>,
    /// The suspended names, as last read.
    names: watch::Sender<BTreeSet<String>>,
    /// Until when `names` can let a request in.
    fresh_until: Mutex<Instant>,
}

impl Suspensions {
    /// This long after a suspension is stored, no replica lets its caller in.
    pub(crate) const SPREAD: Duration = Duration::from_millis(500);

    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            names: watch::Sender::default(),
            fresh_until: Mutex::new(Instant::now()),
        }
    }

    /// The suspensions in force, newest first.
    pub(crate) async fn list(&self) -> Result<Vec<Suspension>> {
        let mut all = self.store.list::<Suspension>(&Range::of(KIND)).await?;
        all.sort_by_key(|suspension| std::cmp::Reverse(suspension.time));
        Ok(all)
    }

    pub(crate) async fn holds(&self, caller: &str) -> Result<bool> {
        Ok(self.store.get_text(&key(caller)).await?.is_some())
    }

    /// Refuses credentials if anyone in their lineage is suspended.
    pub(crate) async fn check(&self, lineage: &Lineage) -> Result<()> {
        Self::check_within(&mut self.store.begin(), lineage).await
    }

    /// The same, but it may miss a suspension that is younger than [`Self::SPREAD`]. It asks the
    /// store only if the names that this replica holds are older than that, or would refuse.
    pub(crate) async fn check_quickly(&self, lineage: &Lineage) -> Result<()> {
        let is_fresh = Instant::now() < *self.fresh_until.lock();
        let is_named = lineage.iter().any(|it| self.names.borrow().contains(it));
        match is_fresh && !is_named {
            true => Ok(()),
            false => self.check(lineage).await,
        }
    }

    /// As [`Self::check`], and the transaction fails if one of them is suspended before it commits.
    async fn check_within(transaction: &mut Transaction<'_>, lineage: &Lineage) -> Result<()> {
        let keys: Vec<String> = lineage.iter().map(|name| key(name)).collect();
        let keys: BTreeSet<&str> = keys.iter().map(String::as_str).collect();
        let found = transaction.get_many::<Suspension>(&keys).await?;
        match found.values().next() {
            Some(suspension) => Err(refusal(&suspension.caller, lineage)),
            None => Ok(()),
        }
    }

    /// Stores a suspension. Of two administrators who suspend each other at once, one succeeds.
    pub(crate) async fn add(&self, suspension: &Suspension, admin: &Lineage) -> Result<()> {
        let others = self.list().await?.into_iter();
        if others.filter(|it| it.caller != suspension.caller).count() >= MOST_SUSPENSIONS {
            return Err(Error::conflict(format_args!(
                "{MOST_SUSPENSIONS} callers are suspended, the most allowed"
            ))
            .hint("lift old suspensions with `stockade fleet reinstate --revoke`"));
        }
        loop {
            let mut transaction = self.store.begin();
            Self::check_within(&mut transaction, admin).await?;
            transaction.put(&key(&suspension.caller), suspension)?;
            if transaction.commit().await? {
                return Ok(());
            }
        }
    }

    /// Lifts a suspension. A request that was let in just before its own caller's cannot lift that.
    pub(crate) async fn lift(&self, caller: &str, admin: &Lineage) -> Result<()> {
        loop {
            let mut transaction = self.store.begin();
            Self::check_within(&mut transaction, admin).await?;
            transaction.delete(&key(caller));
            if transaction.commit().await? {
                return Ok(());
            }
        }
    }

    /// Tells this replica and its open requests of suspensions that any replica has stored.
    pub(crate) async fn follow(&self) -> Result<()> {
        let asked = Instant::now();
        let all = self.list().await?.into_iter();
        let now: BTreeSet<String> = all.map(|suspension| suspension.caller).collect();
        if *self.names.borrow() != now {
            self.names.send_replace(now);
        }
        *self.fresh_until.lock() = asked + Self::SPREAD;
        Ok(())
    }

    /// Waits until someone in the lineage is suspended, and returns the refusal.
    pub(crate) async fn until_suspended(self: Arc<Self>, lineage: Vec<String>) -> Error {
        let mut names = self.names.subscribe();
        loop {
            let is_named = |names: &BTreeSet<String>| lineage.iter().any(|it| names.contains(it));
            drop(names.wait_for(is_named).await);
            // If the store cannot say that it has been lifted, the last word stands.
            if let Err(refusal) = self.check(&lineage).await {
                return refusal;
            }
            tokio::time::sleep(CATCH_UP).await;
        }
    }
}

/// A digest, since a database may be unable to hold every name.
fn key(caller: &str) -> String {
    format!("{KIND}/{}", Blob::sha256(caller.as_bytes()).hex())
}

fn refusal(suspended: &str, lineage: &Lineage) -> Error {
    let relation = match lineage.first().is_some_and(|own| own == suspended) {
        true => "",
        false => ", from whom this token comes",
    };
    let message = format!("an administrator has suspended `{suspended}`{relation}");
    Error::new(StatusCode::UNAUTHORIZED, message)
        .hint("another administrator can run `stockade fleet reinstate`")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Location;

    #[tokio::test(flavor = "multi_thread")]
    async fn the_names_that_a_replica_holds_let_a_caller_in_only_while_they_are_fresh() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Folder(folder.path().into())).await;
        let suspensions = Suspensions::new(Arc::new(store.unwrap()));
        let lineage = ["spare".to_owned(), "mallory".to_owned()];
        let lets_in = async |fresh_seconds: u64| {
            *suspensions.fresh_until.lock() = Instant::now() + Duration::from_secs(fresh_seconds);
            suspensions.check_quickly(&lineage).await.is_ok()
        };
        let suspension = Suspension {
            caller: "mallory".into(),
            by: "admin".into(),
            time: jiff::Timestamp::now(),
            reason: String::new(),
            holders: BTreeSet::new(),
        };
        suspensions.add(&suspension, &[]).await.unwrap();
        assert!(lets_in(3600).await);
        assert!(!lets_in(0).await);
        suspensions.follow().await.unwrap();
        assert!(!lets_in(3600).await);
        suspensions.lift("mallory", &[]).await.unwrap();
        assert!(lets_in(3600).await);
    }
}
