//! The repository of the log's lines, over documents or over a table. `query` searches them.

use std::ops::Range as Span;

use jiff::{SignedDuration, Timestamp};

use super::{
    direction::Direction,
    keys::{RECORD, number_of, numbered},
};
use crate::{
    error::Result,
    store::{Store, Transaction},
    wire::Order,
};

/// The longest that an expired row waits for the rest of its partition to expire.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(24);

/// Stores lines under their numbers, which rise.
pub(super) async fn add(
    transaction: &mut Transaction<'_>,
    lines: Vec<(u64, String)>,
) -> Result<()> {
    let layout = transaction.layout().await?;
    if layout.has_rows() {
        transaction.put_audit_rows(&lines);
    }
    if layout.has_documents() {
        for (seq, line) in lines {
            transaction.put_text(&numbered(RECORD, seq), line);
        }
    }
    Ok(())
}

/// The first `limit` lines that have these numbers, each with its number.
pub(super) async fn oldest(
    store: &Store,
    numbers: Span<u64>,
    limit: usize,
) -> Result<Vec<(u64, String)>> {
    let range = Order::Oldest.range(RECORD, &numbers, limit);
    let documents = async {
        let lines = store.scan_text(&range).await?.into_iter();
        lines
            .map(|(key, line)| Ok((number_of(&key)?, line)))
            .collect()
    };
    store
        .read_either(documents, |tables| tables.audit_lines(numbers, limit))
        .await
}

/// Removes documents, in the transaction that moves the log's start past them. Rows wait for [`trim`].
pub(super) async fn expire(transaction: &mut Transaction<'_>, numbers: &[u64]) -> Result<()> {
    if transaction.layout().await?.has_documents() {
        for seq in numbers {
            transaction.delete(&numbered(RECORD, *seq));
        }
    }
    Ok(())
}

/// Removes the rows before `first`, which expired at `cutoff`, by the partition where it can.
/// No row waits for that longer than a day, or a tenth of the retention.
pub(super) async fn trim(store: &Store, first: u64, cutoff: Timestamp) -> Result<()> {
    let Some(tables) = store.tables().await? else {
        return Ok(());
    };
    let retention = Timestamp::now().duration_since(cutoff);
    let wait = (retention / 10).clamp(SignedDuration::ZERO, LONGEST_WAIT);
    let overdue = cutoff.checked_sub(wait).unwrap_or(cutoff);
    tables.trim_audit(first, overdue).await
}
