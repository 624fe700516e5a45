//! Which key files each replica of a shared store has. No key is put in force while one lacks it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockade_protocol::Blob;

use crate::{
    error::Result,
    store::{Range, Store},
};

const KIND: &str = "key-holder";
const REPEAT: Duration = Duration::from_secs(10);
/// A replica that has said nothing for this long has stopped.
const SILENCE: Duration = Duration::from_secs(30);

/// A replica's keys, by their digests.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(super) struct Holder {
    /// Its host and address.
    pub(super) replica: String,
    /// The wrapping key that it prefers.
    pub(super) wrapping: Option<Blob>,
    pub(super) secrets: Vec<Blob>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Report {
    holder: Holder,
    time: Timestamp,
}

pub(super) struct Holders {
    /// `None` if the store is this replica's alone.
    store: Option<Arc<Store>>,
    last: Mutex<Option<Report>>,
}

impl Holders {
    pub(super) fn new(shared: Option<Arc<Store>>) -> Self {
        Self {
            store: shared,
            last: Mutex::new(None),
        }
    }

    pub(super) fn are_shared(&self) -> bool {
        self.store.is_some()
    }

    /// Says what this replica has, unless it has just said so.
    pub(super) async fn announce(&self, holder: Holder) -> Result<()> {
        let time = Timestamp::now();
        let is_known = |last: &Report| last.holder == holder && time < last.time + REPEAT;
        let Some(store) = &self.store else {
            return Ok(());
        };
        if self.last.lock().as_ref().is_some_and(is_known) {
            return Ok(());
        }
        let mut transaction = store.begin().lazily();
        for (key, report) in store.scan::<Report>(&Range::of(KIND)).await? {
            if report.time < time - 10 * SILENCE {
                transaction.delete(&key);
            }
        }
        let key = format!("{KIND}/{}", Blob::sha256(holder.replica.as_bytes()).hex());
        let report = Report { holder, time };
        transaction.put(&key, &report)?;
        transaction.commit().await?;
        *self.last.lock() = Some(report);
        Ok(())
    }

    /// The running replicas of which `has` is not true.
    pub(super) async fn lacking(&self, has: impl Fn(&Holder) -> bool) -> Result<Vec<String>> {
        let Some(store) = &self.store else {
            return Ok(Vec::new());
        };
        let since = Timestamp::now() - SILENCE;
        let mut reports = store.list::<Report>(&Range::of(KIND)).await?;
        reports.retain(|report| report.time >= since && !has(&report.holder));
        Ok(Vec::from_iter(
            reports.into_iter().map(|report| report.holder.replica),
        ))
    }
}
