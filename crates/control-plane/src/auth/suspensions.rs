//! The callers to whom every route is closed.
//!
//! Each request asks the store, so a suspension holds on every replica from the moment that it is
//! stored. Requests that are already open learn of it from [`Suspensions::follow`].

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::http::StatusCode;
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
}

impl Suspensions {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let names = watch::Sender::default();
        Self { store, names }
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

    /// The same, and the transaction fails if one of them is suspended before it commits.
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

    /// Tells this replica's open requests of suspensions that any replica has stored.
    pub(crate) async fn follow(&self) -> Result<()> {
        let all = self.list().await?.into_iter();
        let now: BTreeSet<String> = all.map(|suspension| suspension.caller).collect();
        if *self.names.borrow() != now {
            self.names.send_replace(now);
        }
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
