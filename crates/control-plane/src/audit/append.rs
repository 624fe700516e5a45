//! The writer. All that waits goes into one transaction, so many nodes share one trip to the disk.
//!
//! The transaction holds the records, the new end of the chain, and how far each node has got.
//! That makes an event that is sent twice, to one replica or to two, count once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::audit::{Event, chain::Claim};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{
    keys::{BLOCK, CHECKPOINT, END, damaged, numbered},
    records,
    signer::Signer,
    tally,
};
use crate::{
    error::Result,
    metrics,
    store::{Store, Transaction},
};

pub(super) const SOURCE: &str = "audit-source";
/// A transaction takes no further submission once it has this many events.
const FULL: usize = 2048;
/// The same where each record is a document, and for submissions, which each have one. PostgreSQL
/// has a fixed number of locks, and a transaction takes one for each key.
const MOST_KEYS: usize = 256;

/// What the writer shares with the readers.
pub(super) struct Chain {
    pub(super) store: Arc<Store>,
    pub(super) key: Signer,
    pub(super) grown: Notify,
    pub(super) watcher: OnceLock<Watcher>,
}

/// Sees each event with its `seq`, and may add to the transaction that stores them.
pub(super) type Watcher = fn(&mut Transaction<'_>, &[(u64, &Event)]) -> Result<()>;

pub(super) struct Submission {
    pub(super) entries: Vec<Entry>,
    pub(super) done: oneshot::Sender<Result<()>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// The key of its [`Source`] and its number there.
    pub(super) origin: Option<(String, u64)>,
    pub(super) event: Event,
}

/// How far the events of one start of one node are in the log.
#[derive(Deserialize, Serialize)]
pub(super) struct Source {
    next: u64,
    pub(super) heard: Timestamp,
}

/// Writes until every sender has gone.
pub(super) async fn write(chain: Arc<Chain>, mut submissions: mpsc::Receiver<Submission>) {
    while let Some(Submission { mut entries, done }) = submissions.recv().await {
        let mut waiting = vec![done];
        let full = chain.store.known_tables().map_or(MOST_KEYS, |_| FULL);
        while entries.len() < full
            && waiting.len() < MOST_KEYS
            && let Ok(next) = submissions.try_recv()
        {
            entries.extend(next.entries);
            waiting.push(next.done);
        }
        let outcome = commit(&chain, &entries).await;
        if outcome.is_err() {
            metrics::count_write_failure();
        }
        chain.grown.notify_waiters();
        for done in waiting {
            done.send(outcome.clone()).ok();
        }
    }
}

async fn commit(chain: &Chain, entries: &[Entry]) -> Result<()> {
    loop {
        let mut transaction = chain.store.begin();
        // Read first: every other write of the log changes it, which undoes this transaction.
        let (end, key) = chain.key.read(&mut transaction, END).await?;
        let events = unseen(&mut transaction, entries).await?;
        if events.is_empty() {
            return Ok(());
        }
        // Signing on from an end that someone else wrote would vouch for their records.
        if end.checkpoint != Claim::End || end.key != key.public() || !end.is_signed() {
            return Err(damaged());
        }
        let mut position = end.at;
        let now = Timestamp::now();
        let mut lines = Vec::new();
        for event in &events {
            let line = position.append((*event).clone(), now)?;
            lines.push((position.seq, line));
            if position.seq % BLOCK == 0 {
                let checkpoint = key.sign(Claim::Inner, position.clone());
                transaction.put(&numbered(CHECKPOINT, position.seq), &checkpoint)?;
            }
        }
        transaction.put(END, &key.sign(Claim::End, position))?;
        if let Some(watcher) = chain.watcher.get() {
            let numbers = lines.iter().map(|(seq, _)| *seq);
            let numbered = Vec::from_iter(numbers.zip(events.iter().copied()));
            watcher(&mut transaction, &numbered)?;
        }
        records::add(&mut transaction, lines).await?;
        tally::add(&mut transaction, &events).await?;
        if transaction.commit().await? {
            events.into_iter().for_each(metrics::count);
            return Ok(());
        }
    }
}

/// The events that the log does not have yet. The transaction notes that it then does.
async fn unseen<'e>(
    transaction: &mut Transaction<'_>,
    entries: &'e [Entry],
) -> Result<Vec<&'e Event>> {
    let origins = entries.iter().filter_map(|entry| entry.origin.as_ref());
    let keys = BTreeSet::from_iter(origins.map(|(source, _)| source.as_str()));
    let known = transaction.get_many::<Source>(&keys).await?;
    let (mut sources, mut events) = (BTreeMap::<&str, u64>::new(), Vec::new());
    for Entry { origin, event } in entries {
        if let Some((source, number)) = origin {
            let next = match sources.get(source.as_str()) {
                Some(next) => *next,
                None => known.get(source).map_or(0, |known| known.next),
            };
            sources.insert(source, next.max(number.saturating_add(1)));
            if *number < next {
                continue;
            }
        }
        events.push(event);
    }
    for (source, next) in sources {
        transaction.put(
            source,
            &Source {
                next,
                heard: Timestamp::now(),
            },
        )?;
    }
    Ok(events)
}
