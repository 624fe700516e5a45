//! The connection layer, against real servers.

mod commits;
mod hosts;
mod urls;

use super::*;
use crate::store::{Store, test_database::TestDatabase};

/// Adds one to the document `count`, unless someone else is quicker.
async fn increment(store: &Store) -> Result<bool> {
    let mut transaction = store.begin();
    let count = transaction.get::<u32>("count").await?.unwrap_or(0);
    transaction.put("count", &(count + 1))?;
    transaction.commit().await
}

async fn count(store: &Store) -> u32 {
    store.get("count").await.unwrap().unwrap_or(0)
}

async fn open(url: &str) -> Store {
    Store::Postgres(Postgres::open(url).await.unwrap())
}
