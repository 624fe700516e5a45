//! The versions of secrets' values, and the record of those whose use has been ended.
//!
//! A value's version is its `set_at`. It only rises for one name, whatever the replicas' clocks say.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use stockade_protocol::secrets::Standing;

use crate::{
    error::Result,
    store::{Range, Store, Transaction},
    wire::Secret,
};

const SECRET: &str = "secret";
/// The last version that may not be used. It is kept for good, for a node that returns late.
const ENDED: &str = "secret-ended";

/// The part of a stored secret that needs no key.
#[derive(Deserialize)]
struct Stored {
    about: Secret,
}

/// The version of a secret's value, if it has one.
pub(crate) async fn of(store: &Store, name: &str) -> Result<Option<Timestamp>> {
    let stored = store.get::<Stored>(&format!("{SECRET}/{name}")).await?;
    Ok(stored.map(|stored| stored.about.set_at))
}

/// The version for a value that this transaction stores.
pub(crate) async fn next(transaction: &mut Transaction<'_>, name: &str) -> Result<Timestamp> {
    Ok(after(read(transaction, name).await?))
}

/// Removes a secret, and ends all its values so far. False if it had none and was never ended.
pub(crate) async fn end(store: &Store, name: &str) -> Result<bool> {
    loop {
        let mut transaction = store.begin();
        let standing = read(&mut transaction, name).await?;
        transaction.delete(&format!("{SECRET}/{name}"));
        transaction.put(&format!("{ENDED}/{name}"), &after(standing))?;
        if transaction.commit().await? {
            return Ok(standing != Standing::default());
        }
    }
}

/// The standing of every secret that is set or was ended.
pub(crate) async fn all(store: &Store) -> Result<BTreeMap<String, Standing>> {
    let mut all = BTreeMap::<String, Standing>::new();
    for Stored { about } in store.list::<Stored>(&Range::of(SECRET)).await? {
        all.entry(about.name).or_default().set = Some(about.set_at);
    }
    for (key, ended) in store.scan::<Timestamp>(&Range::of(ENDED)).await? {
        let name = key.rsplit('/').next().unwrap_or_default();
        all.entry(name.into()).or_default().ended = Some(ended);
    }
    Ok(all)
}

async fn read(transaction: &mut Transaction<'_>, name: &str) -> Result<Standing> {
    let stored: Option<Stored> = transaction.get(&format!("{SECRET}/{name}")).await?;
    Ok(Standing {
        set: stored.map(|stored| stored.about.set_at),
        ended: transaction.get(&format!("{ENDED}/{name}")).await?,
    })
}

fn after(Standing { set, ended }: Standing) -> Timestamp {
    let step = SignedDuration::from_micros(1);
    let least = set.max(ended).and_then(|last| last.checked_add(step).ok());
    Timestamp::now().max(least.unwrap_or(Timestamp::MIN))
}
