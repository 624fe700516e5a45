//! An inverted index over blocks of [`BLOCK`] records, written once when a block is full.
//! It serves records that are documents; a table has its own indexes.
//!
//! A *term* is one field with one value, such as `task=build`.
//!
//! | Key | Holds |
//! |---|---|
//! | `audit-index/TERM/BLOCK` | the offsets of the block's records that have the term |
//! | `audit-block/BLOCK` | the earliest and latest time in the block |
//! | `audit-terms/BLOCK` | the block's terms, by which retention finds its entries |
//! | `audit-indexed` | the first block that has no index yet |
//! | `audit-reindexed` | the first block that has none, or only that of version 0.1.0 |

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range as Span,
};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use stockade_protocol::Blob;

use super::{
    direction::Direction,
    keys::{BLOCK, RECORD, number_of, numbered, ordinal},
    log::Log,
};
use crate::{
    error::Result,
    store::{
        AUDIT_INDEXED as INDEXED, AUDIT_REINDEXED as REINDEXED, AuditFields, Range, Store, Term,
    },
    wire::Order,
};

const POSTINGS: &str = "audit-index";
const TIMES: &str = "audit-block";
const TERMS: &str = "audit-terms";
/// PostgreSQL has a fixed number of locks, and a transaction takes one for each key.
const KEYS_AT_ONCE: usize = 256;
/// The fields for which the index of version 0.1.0 has every record.
const ALWAYS_INDEXED: [&str; 3] = ["kind", "task", "caller"];
const FIRST_READ_AHEAD: usize = 4;
const MOST_READ_AHEAD: usize = 256;

/// A short name for a term. Two terms may share one, since a query checks each record that it finds.
pub(super) fn term(field: &str, value: &str) -> String {
    let mut digest = Blob::sha256(format!("{field}={value}").as_bytes());
    digest.0.truncate(8);
    digest.hex()
}

pub(super) fn postings(term: &str) -> String {
    format!("{POSTINGS}/{term}")
}

impl Log {
    /// The first block that has no index for these conditions.
    pub(super) async fn indexed(&self, conditions: &[Vec<Term>]) -> Result<u64> {
        let mut terms = conditions.iter().flatten();
        let key = match terms.all(|(field, _)| ALWAYS_INDEXED.contains(field)) {
            true => INDEXED,
            false => REINDEXED,
        };
        Ok(self.store().get(key).await?.unwrap_or(0))
    }

    /// Indexes the full blocks. Replicas that do so at once write the same.
    pub(crate) async fn extend_index(&self) -> Result<()> {
        if self.store().known_tables().is_some() {
            return Ok(());
        }
        let full = (self.end().await?.at.seq + 1) / BLOCK;
        for block in self.store().get(REINDEXED).await?.unwrap_or(0)..full {
            let mut finish = self.store().begin().lazily();
            if !finish.layout().await?.has_documents() {
                break;
            }
            if finish.get(REINDEXED).await?.unwrap_or(0) == block {
                index_block(self.store(), block).await?;
                let indexed: u64 = finish.get(INDEXED).await?.unwrap_or(0);
                finish.put(INDEXED, &indexed.max(block + 1))?;
                finish.put(REINDEXED, &(block + 1))?;
                finish.commit().await?;
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Removes the index of the blocks before `first`.
    pub(super) async fn drop_index_before(&self, first: u64) -> Result<()> {
        let (store, oldest) = (
            self.store(),
            Range::of(TERMS).before(Some(ordinal(first))).first(1),
        );
        while let Some((key, terms)) = store.scan::<Vec<String>>(&oldest).await?.pop() {
            let block = number_of(&key)?;
            let keys = terms.iter().map(|term| numbered(&postings(term), block));
            let keys: Vec<_> = keys.chain([numbered(TIMES, block), key]).collect();
            for keys in keys.chunks(KEYS_AT_ONCE) {
                let mut transaction = store.begin().lazily();
                keys.iter().for_each(|key| transaction.delete(key));
                transaction.commit().await?;
            }
        }
        Ok(())
    }
}

async fn index_block(store: &Store, block: u64) -> Result<()> {
    let range = Range::of(RECORD)
        .from(ordinal(block * BLOCK))
        .before(Some(ordinal((block + 1) * BLOCK)));
    let headings = store.list::<AuditFields>(&range).await?;
    let mut by_field = BTreeMap::<_, Vec<u64>>::new();
    for heading in &headings {
        heading
            .terms()
            .for_each(|field| by_field.entry(field).or_default().push(heading.seq % BLOCK));
    }
    let mut by_term = BTreeMap::<_, Vec<u64>>::new();
    for ((field, value), offsets) in by_field {
        by_term
            .entry(term(field, &value))
            .or_default()
            .extend(offsets);
    }
    let times = || headings.iter().map(|heading| heading.time);
    let Some(span) = times().min().zip(times().max()) else {
        return Ok(());
    };
    let mut transaction = store.begin().lazily();
    // An earlier index may have terms of records that have since expired.
    let earlier = store.get(&numbered(TERMS, block)).await?;
    let mut terms: BTreeSet<String> = earlier.unwrap_or_default();
    terms.extend(by_term.keys().cloned());
    transaction.put(&numbered(TERMS, block), &terms)?;
    transaction.put(&numbered(TIMES, block), &span)?;
    for (count, (term, offsets)) in by_term.iter().enumerate() {
        transaction.put(&numbered(&postings(term), block), offsets)?;
        if (count + 1) % KEYS_AT_ONCE == 0 {
            std::mem::replace(&mut transaction, store.begin().lazily())
                .commit()
                .await?;
        }
    }
    transaction.commit().await.map(drop)
}

/// Walks the blocks that can match a query, skipping all that lack one of its terms.
pub(super) struct Search<'a> {
    store: &'a Store,
    order: Order,
    blocks: Span<u64>,
    period: Span<Timestamp>,
    times: Cursor<(Timestamp, Timestamp)>,
    /// A record must have one term of each.
    conditions: Vec<Vec<Cursor<Vec<u64>>>>,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        store: &'a Store,
        order: Order,
        blocks: Span<u64>,
        period: Span<Timestamp>,
        conditions: &[Vec<Term>],
    ) -> Self {
        let cursors = |any: &Vec<Term>| {
            any.iter()
                .map(|(field, value)| Cursor::new(postings(&term(field, value))))
                .collect()
        };
        Self {
            store,
            order,
            blocks,
            period,
            times: Cursor::new(TIMES.into()),
            conditions: conditions.iter().map(cursors).collect(),
        }
    }

    /// The numbers of the candidates in the next block that has any, rising.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<u64>>> {
        while let Some(block) = self.align().await? {
            self.order.pass(&mut self.blocks, block);
            let in_period = |(earliest, latest): &(Timestamp, Timestamp)| {
                *latest >= self.period.start && *earliest < self.period.end
            };
            if !self.times.at(block).is_some_and(in_period) {
                continue;
            }
            let mut lists = self.conditions.iter().map(|any| -> BTreeSet<u64> {
                any.iter()
                    .filter_map(|cursor| cursor.at(block))
                    .flatten()
                    .copied()
                    .collect()
            });
            let first = lists.next().unwrap_or_else(|| (0..BLOCK).collect());
            let offsets = lists.fold(first, |common, list| &common & &list);
            if !offsets.is_empty() {
                return Ok(Some(
                    offsets
                        .iter()
                        .map(|offset| block * BLOCK + offset)
                        .collect(),
                ));
            }
        }
        Ok(None)
    }

    /// Moves on to the nearest block in which every condition has some record.
    async fn align(&mut self) -> Result<Option<u64>> {
        let (store, order) = (self.store, self.order);
        'agreeing: loop {
            let Some(block) = self.times.seek(store, order, &self.blocks).await? else {
                return Ok(None);
            };
            order.skip_to(&mut self.blocks, block);
            for any in &mut self.conditions {
                let mut found = Vec::new();
                for cursor in any {
                    found.extend(cursor.seek(store, order, &self.blocks).await?);
                }
                match order.first_of(found) {
                    None => return Ok(None),
                    Some(nearest) if nearest == block => {}
                    Some(nearest) => {
                        order.skip_to(&mut self.blocks, nearest);
                        continue 'agreeing;
                    }
                }
            }
            return Ok(Some(block));
        }
    }
}

/// Reads the documents `KIND/BLOCK` in order, further ahead the longer it goes on.
struct Cursor<T> {
    kind: String,
    ahead: VecDeque<(u64, T)>,
    read_ahead: usize,
    exhausted: bool,
}

impl<T: DeserializeOwned> Cursor<T> {
    fn new(kind: String) -> Self {
        Self {
            kind,
            ahead: VecDeque::new(),
            read_ahead: FIRST_READ_AHEAD,
            exhausted: false,
        }
    }

    /// The first of `blocks` that has a document.
    async fn seek(
        &mut self,
        store: &Store,
        order: Order,
        blocks: &Span<u64>,
    ) -> Result<Option<u64>> {
        while self
            .ahead
            .pop_front_if(|(block, _)| !blocks.contains(block))
            .is_some()
        {}
        if self.ahead.is_empty() && !self.exhausted && !blocks.is_empty() {
            for (key, document) in store
                .scan(&order.range(&self.kind, blocks, self.read_ahead))
                .await?
            {
                self.ahead.push_back((number_of(&key)?, document));
            }
            self.exhausted = self.ahead.len() < self.read_ahead;
            self.read_ahead = (self.read_ahead * 4).min(MOST_READ_AHEAD);
        }
        Ok(self.ahead.front().map(|(block, _)| *block))
    }

    fn at(&self, block: u64) -> Option<&T> {
        self.ahead
            .front()
            .filter(|(first, _)| *first == block)
            .map(|(_, document)| document)
    }
}
