//! The store in PostgreSQL, which several replicas share.

use std::{pin::pin, time::Duration};

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_postgres::{
    Client, Config, Row,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Changes, Range, utf8};
use crate::{
    error::{Context, Error, Result},
    tls,
};

const CONNECTIONS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(15);
const QUERYING: &str = "the database failed";

type Param<'a> = (&'a (dyn ToSql + Sync), Type);

pub(crate) struct Postgres {
    config: Box<Config>,
    tls: MakeRustlsConnect,
    idle: Mutex<Vec<Client>>,
    turns: Semaphore,
}

impl Postgres {
    pub(super) async fn open(url: &str) -> Result<Self> {
        let mut config: Config = url.parse().context("the database URL is not valid")?;
        config.connect_timeout(TIMEOUT);
        let store = Self {
            config: Box::new(config),
            tls: MakeRustlsConnect::new(tls::client(tls::system_roots())?),
            idle: Mutex::default(),
            turns: Semaphore::new(CONNECTIONS),
        };
        let client = store.connect().await?;
        let schema = client.batch_execute(include_str!("schema.sql")).await;
        schema.context("cannot create the database's table")?;
        Ok(store)
    }

    async fn connect(&self) -> Result<Client> {
        let connected = self.config.connect(self.tls.clone()).await;
        let (client, connection) = connected.context("cannot connect to the database")?;
        tokio::spawn(connection);
        // A commit must see what was committed while it waited for its locks.
        let isolation = "SET default_transaction_isolation = 'read committed'";
        client.batch_execute(isolation).await.context(QUERYING)?;
        Ok(client)
    }

    /// Runs one statement. A connection goes back to the pool only after it has worked.
    async fn query(&self, statement: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let query = async {
            let _turn = self.turns.acquire().await.context(QUERYING)?;
            let idle = {
                let mut idle = self.idle.lock();
                idle.retain(|client| !client.is_closed());
                idle.pop()
            };
            let client = match idle {
                Some(client) => client,
                None => self.connect().await?,
            };
            let rows = client
                .query_typed(statement, params)
                .await
                .context(QUERYING)?;
            self.idle.lock().push(client);
            Ok(rows)
        };
        let answer = tokio::time::timeout(TIMEOUT, query).await;
        answer.context("the database does not answer")?
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<String>> {
        let statement = "SELECT value FROM stockade_documents WHERE key = $1";
        let rows = self
            .query(statement, &[(&key.as_bytes(), Type::BYTEA)])
            .await?;
        rows.first().map(|row| text(row, 0)).transpose()
    }

    pub(super) async fn scan(&self, range: &Range) -> Result<Vec<(String, String)>> {
        let order = if range.descending { "DESC" } else { "ASC" };
        let statement = format!(
            "SELECT key, value FROM stockade_documents WHERE key >= $1 AND key < $2 \
             ORDER BY key {order} LIMIT $3"
        );
        let params: [Param; 3] = [
            (&range.start.as_bytes(), Type::BYTEA),
            (&range.end.as_bytes(), Type::BYTEA),
            (&i64::try_from(range.limit).ok(), Type::INT8),
        ];
        self.query(&statement, &params)
            .await?
            .iter()
            .map(entry)
            .collect()
    }

    /// One statement sees one moment, however long its rows take to read.
    pub(super) async fn dump(&self, sink: mpsc::Sender<(String, String)>) -> Result<()> {
        let client = self.connect().await?;
        let statement = "SELECT key, value FROM stockade_documents ORDER BY key";
        let rows = client.query_raw(statement, Vec::<bool>::new()).await;
        let mut rows = pin!(rows.context(QUERYING)?);
        while let Some(row) = rows.try_next().await.context(QUERYING)? {
            if sink.send(entry(&row)?).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn commit(&self, changes: Changes) -> Result<bool> {
        let (expected, written) = (columns(&changes.expected), columns(&changes.writes));
        let params: [Param; 5] = [
            (&expected.0, Type::BYTEA_ARRAY),
            (&expected.1, Type::BYTEA_ARRAY),
            (&written.0, Type::BYTEA_ARRAY),
            (&written.1, Type::BYTEA_ARRAY),
            (&changes.durable, Type::BOOL),
        ];
        let rows = self
            .query("SELECT stockade_commit_1($1, $2, $3, $4, $5)", &params)
            .await?;
        let row = rows.first().ok_or_else(|| Error::internal(QUERYING))?;
        row.try_get(0).context(QUERYING)
    }
}

fn columns(entries: &[(String, Option<String>)]) -> (Vec<&[u8]>, Vec<Option<&[u8]>>) {
    entries
        .iter()
        .map(|(key, value)| (key.as_bytes(), value.as_ref().map(String::as_bytes)))
        .unzip()
}

fn entry(row: &Row) -> Result<(String, String)> {
    Ok((text(row, 0)?, text(row, 1)?))
}

fn text(row: &Row, column: usize) -> Result<String> {
    utf8(row.try_get(column).context(QUERYING)?)
}
