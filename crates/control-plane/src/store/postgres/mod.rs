//! The store in PostgreSQL, which several replicas share.
//!
//! A statement waits for a database that is restarting or failing over, so a short outage only
//! delays callers.

mod commit;
mod connection;
mod hosts;
mod parameters;
mod pool;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod trust;
mod url;

use std::time::Duration;

use futures_util::{
    TryStreamExt,
    future::join3,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};
use tokio_postgres::{
    Row,
    types::{ToSql, Type},
};

pub(crate) use self::commit::Statement;
use self::{
    commit::{Commit, Outcome},
    hosts::Hosts,
    pool::{Attempt, Lease, Pool, QUERYING, begin, retry},
    settings::{Settings, Target},
};
use super::{Changes, Range, progress::Progress, utf8};
use crate::error::{Context, Error, Result};

/// How long a statement may take, with all of its attempts.
const PATIENCE: Duration = Duration::from_secs(15);
/// How many of the pool's connections snapshots may hold.
const SNAPSHOTS: usize = 2;
/// How long a snapshot waits for its next row.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(600);

pub(crate) type Param<'a> = (&'a (dyn ToSql + Sync), Type);

pub(crate) struct Postgres {
    pool: Pool,
    patience: Duration,
    snapshots: Semaphore,
    last_failure: Mutex<Option<Timestamp>>,
    pub(super) progress: Progress,
}

impl Postgres {
    /// Connects to the server that takes writes, and creates what is missing there.
    pub(super) async fn open(url: &str) -> Result<Self> {
        let mut settings = Settings::parse(url, &|name| std::env::var(name).ok())?;
        if matches!(settings.target, Target::ReadOnly | Target::Standby) {
            let message = "the database URL's `target_session_attrs` rules out writing";
            return Err(Error::invalid(message).hint("leave it out; only a backup can do without"));
        }
        settings.target = Target::ReadWrite;
        let store = Self::connect(settings).await?;
        let defined = store.define(include_str!("../schema.sql")).await;
        defined.context("cannot create the database's tables")?;
        Ok(store)
    }

    /// Changes nothing, so a standby or a role that may only read will do.
    pub(super) async fn open_to_read(url: &str) -> Result<Self> {
        let settings = Settings::parse(url, &|name| std::env::var(name).ok())?;
        let store = Self::connect(settings).await?;
        let absent = "SELECT WHERE to_regclass('stockade_documents') IS NULL";
        if !store.query(absent, &[]).await?.is_empty() {
            return Err(Error::not_found("there is no control plane's store there")
                .hint("check the database's name, and the role's `search_path`"));
        }
        Ok(store)
    }

    async fn connect(settings: Settings) -> Result<Self> {
        Ok(Self {
            pool: Box::pin(Pool::open(Hosts::new(settings))).await?,
            patience: PATIENCE,
            snapshots: Semaphore::new(SNAPSHOTS),
            last_failure: Mutex::new(None),
            progress: Progress::default(),
        })
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.patience
    }

    /// When a document could last not be read, or a commit not be made.
    pub(super) fn last_failure(&self) -> Option<Timestamp> {
        *self.last_failure.lock()
    }

    fn note_failure(&self) {
        *self.last_failure.lock() = Some(Timestamp::now());
    }

    /// Runs one statement that only reads.
    pub(crate) async fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let deadline = self.deadline();
        Box::pin(retry(deadline, || self.read(sql, params, deadline))).await
    }

    async fn read(&self, sql: &str, params: &[Param<'_>], deadline: Instant) -> Attempt<Vec<Row>> {
        let lease = self.pool.lease(deadline).await?;
        let (client, begin) = (&lease.connection.client, begin("READ ONLY", deadline));
        let reading = async {
            // All three are sent at once.
            let (begun, rows, ended) = join3(
                client.batch_execute(&begin),
                client.query_typed(sql, params),
                client.batch_execute("COMMIT"),
            )
            .await;
            let rows = begun.and(rows)?;
            ended.map(|()| rows)
        };
        let rows = self.pool.answer(&lease, deadline, reading).await?;
        lease.release();
        Ok(rows)
    }

    /// Runs a script that is safe to repeat, in one transaction and on one replica at a time.
    pub(crate) async fn define(&self, script: &str) -> Result<()> {
        let deadline = self.deadline();
        let attempt = || commit::define(&self.pool, script, deadline);
        Box::pin(retry(deadline, attempt)).await
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<String>> {
        let statement = "/* stockade */ SELECT value FROM stockade_documents WHERE key = $1";
        let rows = self
            .query(statement, &[(&key.as_bytes(), Type::BYTEA)])
            .await
            .inspect_err(|_| self.note_failure())?;
        rows.first().map(|row| text(row, 0)).transpose()
    }

    pub(super) async fn scan(&self, range: &Range) -> Result<Vec<(String, String)>> {
        let order = if range.descending { "DESC" } else { "ASC" };
        let statement = format!(
            "/* stockade */ SELECT key, value FROM stockade_documents WHERE key >= $1 AND key < $2 \
             ORDER BY key {order} LIMIT $3"
        );
        let params: [Param; 3] = [
            (&range.start.as_bytes(), Type::BYTEA),
            (&range.end.as_bytes(), Type::BYTEA),
            (&i64::try_from(range.limit).ok(), Type::INT8),
        ];
        let rows = self.query(&statement, &params).await?;
        rows.iter().map(entry).collect()
    }

    pub(crate) async fn snapshot(&self) -> Result<Snapshot<'_>> {
        let turn = self.snapshots.acquire().await.map_err(Error::internal)?;
        let deadline = self.deadline();
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0; \
             SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = {}",
            self.patience.as_millis()
        );
        let attempt = || async {
            let lease = self.pool.lease(deadline).await?;
            let begun = lease.connection.client.batch_execute(&begin);
            self.pool.answer(&lease, deadline, begun).await?;
            Ok(lease)
        };
        Ok(Snapshot {
            pool: &self.pool,
            lease: Box::pin(retry(deadline, attempt)).await?,
            _turn: turn,
        })
    }

    /// Changes documents and runs statements, together or not at all. False is a conflict.
    pub(super) async fn commit_with(
        &self,
        changes: &Changes,
        statements: &[Statement],
    ) -> Result<bool> {
        let commit = Commit {
            expected: &changes.expected,
            writes: &changes.writes,
            statements,
        };
        Ok(self.apply(commit).await?.is_some())
    }

    /// Runs statements together or not at all, and gives the rows of each. `None` is a conflict.
    pub(crate) async fn write(&self, statements: &[Statement]) -> Result<Outcome> {
        let commit = Commit {
            expected: &[],
            writes: &[],
            statements,
        };
        self.apply(commit).await
    }

    async fn apply(&self, commit: Commit<'_>) -> Result<Outcome> {
        let outcome = Box::pin(commit.apply(&self.pool, self.deadline())).await;
        outcome.inspect_err(|_| self.note_failure())
    }
}

/// The database at the moment of the first query, however long the rows take to read.
pub(crate) struct Snapshot<'a> {
    pool: &'a Pool,
    lease: Lease,
    _turn: SemaphorePermit<'a>,
}

impl Snapshot<'_> {
    /// Read one query's rows to their end before the next query.
    pub(crate) async fn rows(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<BoxStream<'_, Result<Row>>> {
        let (pool, lease): (&Pool, _) = (self.pool, &self.lease);
        let deadline = || Instant::now() + SNAPSHOT_PATIENCE;
        let asked = lease
            .connection
            .client
            .query_typed_raw(sql, params.to_vec());
        let rows = Box::pin(pool.answer(lease, deadline(), asked).await?);
        let rows = stream::try_unfold(rows, move |mut rows| async move {
            let row = pool.answer(lease, deadline(), rows.try_next()).await?;
            Ok(row.map(|row| (row, rows)))
        });
        Ok(Box::pin(rows))
    }
}

fn entry(row: &Row) -> Result<(String, String)> {
    Ok((text(row, 0)?, text(row, 1)?))
}

fn text(row: &Row, column: usize) -> Result<String> {
    utf8(row.try_get(column).context(QUERYING)?)
}
