//! Transactions that write, and how their outcome is settled.
//!
//! COMMIT is sent only after every statement has answered, so a failure before then has changed
//! nothing. Each transaction also writes a receipt: its number, in its connection's row of
//! `stockade_commits`. If the answer to COMMIT is lost, another connection writes to that row.
//! That waits until the transaction has ended one way or the other, and the number says which.

use std::{borrow::Cow, pin::pin, time::Duration};

use futures_util::{
    TryStreamExt,
    future::{join, join_all},
};
use tokio::time::Instant;
use tokio_postgres::{
    Client, Row,
    types::{ToSql, Type},
};

use super::{
    Param,
    pool::{Attempt, Failure, Lease, Pool, begin, retry},
};
use crate::error::{Error, Result};

/// How long COMMIT may take before the receipt is asked for.
const COMMIT_TIME: Duration = Duration::from_secs(5);
/// How long a caller waits for a database that went away during its COMMIT.
const SETTLING_TIME: Duration = Duration::from_secs(300);
const SETTLING_ATTEMPT: Duration = Duration::from_secs(10);

/// This is sent without waiting for BEGIN's answer. Should BEGIN fail, the setting is absent and
/// no document changes.
///
/// Every commit is durable, because a crash or a failover would drop a lazy one that a node has
/// been told is stored.
const DOCUMENTS: &str = "\
    receipt AS (INSERT INTO stockade_commits VALUES ($1, $2, now()) ON CONFLICT (connection) \
        DO UPDATE SET number = excluded.number, at = excluded.at) \
    SELECT stockade_commit_1($3, $4, $5, $6, true) \
    WHERE current_setting('stockade.begun', true) = 'on'";
/// Goes with each connection's first commit.
const PRUNING: &str = "\
    pruned AS (DELETE FROM stockade_commits WHERE connection IN (SELECT connection \
        FROM stockade_commits WHERE at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)),";
const SETTLING: &str = "\
    INSERT INTO stockade_commits VALUES ($1, 0, now()) ON CONFLICT (connection) \
    DO UPDATE SET at = excluded.at RETURNING number";

type Answer<T> = std::result::Result<T, tokio_postgres::Error>;
/// Each statement's rows. `None` is a conflict.
pub(super) type Outcome = Option<Vec<Vec<Row>>>;
/// Keys with their values. `None` is an absent key.
pub(super) type Entries = [(String, Option<String>)];

/// SQL with its parameters, to run as part of a commit.
pub(crate) struct Statement {
    sql: Cow<'static, str>,
    params: Vec<(Box<dyn ToSql + Send + Sync>, Type)>,
    needs_a_row: bool,
}

impl Statement {
    pub(crate) fn new(sql: impl Into<Cow<'static, str>>) -> Self {
        Self {
            sql: sql.into(),
            params: Vec::new(),
            needs_a_row: false,
        }
    }

    /// Gives the next of `$1`, `$2` and so on its value.
    pub(crate) fn bind(mut self, value: impl ToSql + Send + Sync + 'static, kind: Type) -> Self {
        self.params.push((Box::new(value), kind));
        self
    }

    /// Makes the whole commit a conflict if this statement finds or changes no row.
    pub(crate) fn or_conflict(mut self) -> Self {
        self.needs_a_row = true;
        self
    }

    /// `None` is a conflict.
    async fn run(&self, client: &Client) -> Answer<Option<Vec<Row>>> {
        let mut params = Vec::<Param>::new();
        for (value, kind) in &self.params {
            params.push((value.as_ref(), kind.clone()));
        }
        let mut stream = pin!(client.query_typed_raw(&self.sql, params).await?);
        let rows = stream.as_mut().try_collect().await?;
        let found = stream.rows_affected().is_some_and(|count| count > 0);
        Ok((found || !self.needs_a_row).then_some(rows))
    }
}

/// All that one transaction does.
pub(super) struct Commit<'a> {
    pub(super) expected: &'a Entries,
    pub(super) writes: &'a Entries,
    pub(super) statements: &'a [Statement],
}

impl Commit<'_> {
    /// Applies it once or not at all, and says which.
    pub(super) async fn apply(&self, pool: &Pool, deadline: Instant) -> Result<Outcome> {
        retry(deadline, || self.attempt(pool, deadline)).await
    }

    async fn attempt(&self, pool: &Pool, deadline: Instant) -> Attempt<Outcome> {
        let mut lease = pool.lease(deadline).await?;
        lease.connection.commits += 1;
        let prepared = self.prepare(&lease, deadline);
        let rows = match pool.answer(&lease, deadline, prepared).await {
            Ok(Some(rows)) => rows,
            Err(Failure::Transient(error)) => return Err(Failure::Transient(error)),
            refused => {
                roll_back(pool, lease).await;
                return refused;
            }
        };
        let Err(failure) = finish(pool, &lease).await else {
            lease.release();
            return Ok(Some(rows));
        };
        let (connection, number) = (lease.connection.id, lease.connection.commits);
        drop(lease);
        match settle(pool, &connection).await? == number {
            true => Ok(Some(rows)),
            false => Err(failure),
        }
    }

    /// Does everything but COMMIT.
    async fn prepare(&self, lease: &Lease, deadline: Instant) -> Answer<Outcome> {
        let connection = &lease.connection;
        let (id, client) = (connection.id.as_slice(), &connection.client);
        let (expected, written) = (columns(self.expected), columns(self.writes));
        let params: [Param; 6] = [
            (&id, Type::BYTEA),
            (&connection.commits, Type::INT8),
            (&expected.0, Type::BYTEA_ARRAY),
            (&expected.1, Type::BYTEA_ARRAY),
            (&written.0, Type::BYTEA_ARRAY),
            (&written.1, Type::BYTEA_ARRAY),
        ];
        let begin = begin("READ WRITE", deadline) + "; SET LOCAL stockade.begun = 'on'";
        let pruning = if connection.commits == 1 { PRUNING } else { "" };
        let documents = format!("WITH {pruning} {DOCUMENTS}");
        let (begun, unchanged) = join(
            client.batch_execute(&begin),
            client.query_typed_one(&documents, &params),
        )
        .await;
        if !begun.and(unchanged)?.try_get::<_, bool>(0)? {
            return Ok(None);
        }
        let mut running = Vec::new();
        for statement in self.statements {
            running.push(statement.run(client));
        }
        // The first conflict or error counts. Later statements may have failed because of it.
        join_all(running).await.into_iter().collect()
    }
}

/// Runs statements that are safe to repeat, so their outcome needs no settling.
pub(super) async fn define(pool: &Pool, script: &str, deadline: Instant) -> Attempt<()> {
    let lease = pool.lease(deadline).await?;
    // Replicas that start together would otherwise race to create the same objects.
    let script = format!(
        "{}; SELECT pg_advisory_xact_lock(hashtextextended('stockade schema', 0));\n{script}",
        begin("READ WRITE", deadline)
    );
    let done = lease.connection.client.batch_execute(&script);
    pool.answer(&lease, deadline, done).await?;
    finish(pool, &lease).await?;
    lease.release();
    Ok(())
}

async fn finish(pool: &Pool, lease: &Lease) -> Attempt<()> {
    let deadline = Instant::now() + COMMIT_TIME;
    pool.answer(lease, deadline, lease.connection.commit())
        .await
}

async fn roll_back(pool: &Pool, lease: Lease) {
    let undone = lease.connection.client.batch_execute("ROLLBACK");
    if pool.answer(&lease, Instant::now(), undone).await.is_ok() {
        lease.release();
    }
}

/// The number of a connection's last commit that applied. No later one of it ever will.
async fn settle(pool: &Pool, connection: &[u8]) -> Attempt<i64> {
    let attempt = || async {
        let read = read_receipt(pool, connection).await;
        read.map_err(|failure| Failure::Transient(failure.into()))
    };
    let settled = retry(Instant::now() + SETTLING_TIME, attempt).await;
    settled.map_err(|cause| {
        let message = format!("cannot tell whether the database stored the change: {cause}");
        let hint = "when the database is back, look whether it is there before you repeat it";
        Failure::Final(Error::unavailable(message).hint(hint))
    })
}

/// This commits too, so what it has seen is on the disk and on every synchronous standby.
async fn read_receipt(pool: &Pool, connection: &[u8]) -> Attempt<i64> {
    let deadline = Instant::now() + SETTLING_ATTEMPT;
    let lease = pool.lease(deadline).await?;
    let client = &lease.connection.client;
    let reading = async {
        client.batch_execute(&begin("READ WRITE", deadline)).await?;
        let params: [Param; 1] = [(&connection, Type::BYTEA)];
        client.query_typed_one(SETTLING, &params).await?.try_get(0)
    };
    let number = pool.answer(&lease, deadline, reading).await?;
    finish(pool, &lease).await?;
    lease.release();
    Ok(number)
}

fn columns(entries: &Entries) -> (Vec<&[u8]>, Vec<Option<&[u8]>>) {
    entries
        .iter()
        .map(|(key, value)| (key.as_bytes(), value.as_ref().map(String::as_bytes)))
        .unzip()
}
