//! Takes a store over from version 0.1.0, once none of its replicas is left.
//!
//! 1. The format goes from 1 to 2. That version can then neither start nor write.
//! 2. On PostgreSQL, runs and the audit log are copied into tables, a page in each transaction.
//! 3. The tables come into use, and the documents that they replace are deleted.
//!
//! Every replica does all of this, and goes on from where any other stopped.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::sleep;
use tokio_postgres::types::Type;

use super::{
    FORMAT, FORMAT_KEY, RETRY_PAUSE, Range, RunRecord, Store, Transaction,
    layout::{AUDIT_INDEXED, AUDIT_RECORD, AUDIT_REINDEXED, COPIED, LAYOUT, Layout, MOVED_KINDS},
    postgres::Statement,
    run_record::RUN,
    tables::Tables,
};
use crate::error::{Context, Error, Result};

/// The format of a store that version 0.1.0 has left for good. `tables/schema.sql` has it too.
const TAKEN_OVER: u32 = 2;
/// A replica that is only restarting, or reconnecting, is back within this many looks.
const QUIET_LOOKS: u32 = 10;
const LOOK_PAUSE: Duration = Duration::from_millis(500);
const AUDIT_PAGE: usize = 1000;
/// PostgreSQL has a fixed number of locks, and each run that is copied takes one.
const RUN_PAGE: usize = if cfg!(test) { 30 } else { 200 };

const DELETE_SOME: &str = "
    WITH deleted AS (
        DELETE FROM stockade_documents WHERE key = ANY (ARRAY(
            SELECT key FROM stockade_documents WHERE key >= $1 AND key < $2 ORDER BY key LIMIT 5000
        )) RETURNING key
    ) SELECT key FROM deleted ORDER BY key DESC LIMIT 1";

pub(super) fn check_store_format(format: u32) -> Result<()> {
    if (FORMAT..=TAKEN_OVER).contains(&format) {
        return Ok(());
    }
    Err(Error::unavailable(format_args!(
        "the store has format {format}, and this release reads formats {FORMAT} and {TAKEN_OVER}"
    ))
    .hint("use the release that wrote it, or a later one"))
}

impl Store {
    /// The store's format. A new store begins where a migration ends.
    pub(super) async fn found(&self) -> Result<u32> {
        loop {
            let mut founding = self.begin();
            if let Some(format) = founding.get(FORMAT_KEY).await? {
                return Ok(format);
            }
            founding.put(FORMAT_KEY, &TAKEN_OVER)?;
            if let Self::Postgres(database) = self {
                Tables(database).define().await?;
                if Tables(database).hold_any_text().await? {
                    founding.put(LAYOUT, &Layout::Tables)?;
                }
            }
            founding.commit().await?;
        }
    }

    /// Does what a store of a known format needs before it is used.
    pub(super) async fn prepare(&self) -> Result<()> {
        match self {
            // Only one process at a time opens it.
            Self::Embedded(_) => self.take_over().await,
            Self::Postgres(database) => Tables(database).define().await,
        }
    }

    /// Migrates a store that a backup has just filled, and that no replica uses yet.
    pub(crate) async fn adopt_restored(&self) -> Result<()> {
        self.prepare().await?;
        self.take_over().await?;
        self.migrate().await
    }

    async fn take_over(&self) -> Result<()> {
        let mut transaction = self.begin();
        if transaction.get(FORMAT_KEY).await? == Some(FORMAT) {
            transaction.put(FORMAT_KEY, &TAKEN_OVER)?;
        }
        transaction.commit().await.map(drop)
    }

    /// Whether version 0.1.0 can no longer use this store. Once true, it stays so.
    pub(crate) async fn released_have_gone(&self) -> Result<bool> {
        let Self::Postgres(database) = self else {
            return Ok(true);
        };
        let gone = &database.progress.released_gone;
        if !gone.load(Relaxed) && self.get(FORMAT_KEY).await? == Some(TAKEN_OVER) {
            gone.store(true, Relaxed);
        }
        Ok(gone.load(Relaxed))
    }

    /// Refuses an order that a replica of version 0.1.0 would not obey, while there may be one.
    pub(crate) async fn require_upgraded(&self, order: &str) -> Result<()> {
        if self.released_have_gone().await? {
            return Ok(());
        }
        Err(Error::conflict(format_args!(
            "cannot {order} while a replica of version 0.1.0 may be running, which would ignore it"
        ))
        .hint("upgrade or stop those replicas, and try again a few seconds later"))
    }

    /// Migrates as far as it can. It returns early while version 0.1.0 is there.
    pub(crate) async fn migrate(&self) -> Result<()> {
        let Self::Postgres(database) = self else {
            return Ok(());
        };
        let (tables, progress) = (Tables(database), &database.progress);
        if progress.finished.load(Relaxed) {
            return Ok(());
        }
        if !self.released_have_gone().await?
            && let Some(sessions) = shut_out_released(tables).await?
            && !progress.released_seen.swap(true, Relaxed)
        {
            tracing::info!(
                sessions,
                "the store's migration waits for replicas of version 0.1.0 to go"
            );
        }
        if !self.released_have_gone().await? {
            return Ok(());
        }
        if tables.hold_any_text().await? {
            while self.migrate_a_step().await? {}
            self.delete_moved(tables).await?;
        } else {
            tracing::warn!(
                "runs and the audit log get no tables in a database whose encoding is not UTF8; \
                 restore a backup into one that is"
            );
        }
        progress.finished.store(true, Relaxed);
        Ok(())
    }

    /// One transaction on the way to the tables. False once they are in use.
    pub(crate) async fn migrate_a_step(&self) -> Result<bool> {
        let mut transaction = self.begin();
        let next = match transaction.layout().await? {
            Layout::Documents => Some(Layout::Copying),
            Layout::Copying => (!copy_page(&mut transaction).await?).then_some(Layout::Tables),
            Layout::Tables => return Ok(false),
        };
        if let Some(layout) = next {
            transaction.put(LAYOUT, &layout)?;
            transaction.delete(COPIED);
        }
        match (transaction.commit().await?, next) {
            // Most likely another replica is at it.
            (false, _) => sleep(RETRY_PAUSE).await,
            (true, Some(Layout::Copying)) => {
                tracing::info!("copying runs and the audit log into tables")
            }
            (true, Some(_)) => tracing::info!("runs and the audit log are now in tables"),
            (true, None) => {}
        }
        Ok(true)
    }

    async fn delete_moved(&self, tables: Tables<'_>) -> Result<()> {
        for range in MOVED_KINDS.map(Range::of) {
            let mut from = Some(range.start.into_bytes());
            while let Some(start) = from {
                let delete = Statement::new(DELETE_SOME)
                    .bind(start, Type::BYTEA)
                    .bind(range.end.clone().into_bytes(), Type::BYTEA);
                from = tables.change(&[delete]).await?;
            }
        }
        let mut transaction = self.begin();
        transaction.delete(AUDIT_INDEXED);
        transaction.delete(AUDIT_REINDEXED);
        transaction.commit().await.map(drop)
    }
}

/// Raises the format if version 0.1.0 stays away for a while, and otherwise names its sessions.
async fn shut_out_released(tables: Tables<'_>) -> Result<Option<String>> {
    for _ in 0..QUIET_LOOKS {
        let look = "SELECT stockade_released_sessions_1()";
        let sessions = tables.values::<Option<String>>(look, &[]).await?.pop();
        if let Some(sessions) = sessions.flatten() {
            return Ok(Some(sessions));
        }
        sleep(LOOK_PAUSE).await;
    }
    let shut_out = Statement::new("SELECT stockade_shut_out_released_1()");
    tables.change(&[shut_out]).await
}

/// Copies the next page, and says whether one was left. Whatever is written from now on gets its row
/// from its writer, so a page that is not full is the last of its kind.
async fn copy_page(transaction: &mut Transaction<'_>) -> Result<bool> {
    let next: String = transaction.get(COPIED).await?.unwrap_or_default();
    let mut kinds = [(AUDIT_RECORD, AUDIT_PAGE), (RUN, RUN_PAGE)].into_iter();
    let Some((kind, size)) = kinds.find(|(kind, _)| next < Range::of(kind).end) else {
        return Ok(false);
    };
    let mut range = Range::of(kind).first(size);
    range.start = range.start.max(next);
    let page = transaction.store.scan_text(&range).await?;
    let next = page.get(size - 1).map(|(last, _)| format!("{last}\0"));
    transaction.put(COPIED, &next.unwrap_or(range.end))?;
    if kind == AUDIT_RECORD {
        let numbered = page.into_iter().map(|(key, line)| {
            let seq = u64::from_str_radix(key.trim_start_matches(&range.prefix), 16);
            Ok((
                seq.context(format_args!("the key `{key}` is damaged"))?,
                line,
            ))
        });
        transaction.put_audit_rows(&numbered.collect::<Result<Vec<_>>>()?);
    } else {
        let records = page.iter().map(|(key, text)| super::decode(key, text));
        let records = records.collect::<Result<Vec<RunRecord>>>()?;
        transaction.put_run_rows(&Vec::from_iter(&records))?;
        // A run that ends or is removed meanwhile must not come back as it was.
        let unchanged = page.into_iter().map(|(key, text)| (key, Some(text)));
        transaction.changes.expected.extend(unchanged);
    }
    Ok(true)
}
