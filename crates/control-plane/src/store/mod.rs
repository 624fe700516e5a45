//! An ordered map of JSON documents with optimistic transactions, in sled or PostgreSQL.
//!
//! The part of a key before its first `/` names the kind of document; the module that owns a kind
//! also owns its keys. On PostgreSQL, runs and the audit log are rows of `tables` instead.

mod age;
pub(crate) mod audit_fields;
mod backup;
mod backup_file;
mod embedded;
mod layout;
mod migration;
mod postgres;
mod progress;
mod restored;
pub(crate) mod run_filter;
pub(crate) mod run_record;
mod size;
mod tables;
#[cfg(test)]
pub(crate) mod test_database;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;

pub use self::{
    age::Recipient,
    backup::{backup, backup_for, restore, restore_with},
};
pub(crate) use self::{
    audit_fields::{AuditFields, Conditions, Term},
    layout::{AUDIT_INDEXED, AUDIT_RECORD, AUDIT_REINDEXED, Layout},
    restored::Restored,
    run_record::RunRecord,
    tables::{AuditFilter, Tables},
};
use self::{
    embedded::Embedded,
    migration::check_store_format,
    postgres::{Postgres, Statement},
};
use crate::error::{Context, Error, Result};

/// The version of the documents and their keys. `migration` takes a store on from it.
const FORMAT: u32 = 1;
const FORMAT_KEY: &str = "format";
/// The format of a store into which a backup has been only partly written.
const RESTORING: u32 = 0;
const PAGE: usize = 500;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Where a control plane keeps its state.
#[derive(Clone)]
pub enum Location {
    /// In sled, inside this data folder.
    Folder(PathBuf),
    /// In the PostgreSQL database with this URL.
    Database(String),
}

pub(crate) enum Store {
    Embedded(Embedded),
    Postgres(Postgres),
}

impl Store {
    /// Opens a store of this version's format, or makes one.
    pub(crate) async fn open(location: &Location) -> Result<Self> {
        let store = Self::connect(location).await?;
        match store.found().await? {
            RESTORING => Err(
                Error::unavailable("a restore into this store was interrupted")
                    .hint("run `stockade restore` again"),
            ),
            format => {
                check_store_format(format)?;
                store.prepare().await.map(|()| store)
            }
        }
    }

    async fn connect(location: &Location) -> Result<Self> {
        Ok(match location {
            Location::Folder(folder) => Self::Embedded(Embedded::open(folder).await?),
            Location::Database(url) => Self::Postgres(Postgres::open(url).await?),
        })
    }

    /// The same, without changing a database.
    async fn connect_to_read(location: &Location) -> Result<Self> {
        match location {
            Location::Folder(_) => Self::connect(location).await,
            Location::Database(url) => Ok(Self::Postgres(Postgres::open_to_read(url).await?)),
        }
    }

    /// When the store last failed this replica. Other replicas may have stored nothing until then.
    pub(crate) fn last_outage(&self) -> Option<jiff::Timestamp> {
        match self {
            Self::Embedded(_) => None,
            Self::Postgres(store) => store.last_failure(),
        }
    }

    /// The error after which this process can no longer use the store.
    pub(crate) fn failure(&self) -> Option<Error> {
        match self {
            Self::Embedded(store) => store.failure(),
            Self::Postgres(_) => None,
        }
    }

    pub(crate) async fn get_text(&self, key: &str) -> Result<Option<String>> {
        match self {
            Self::Embedded(store) => store.get(key).await,
            Self::Postgres(store) => store.get(key).await,
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.get_text(key)
            .await?
            .map(|text| decode(key, &text))
            .transpose()
    }

    /// The document under `key`. Of several replicas that make one at once, all get the same.
    pub(crate) async fn get_or_insert<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        make: impl Fn() -> Result<T>,
    ) -> Result<T> {
        loop {
            let mut transaction = self.begin();
            if let Some(existing) = transaction.get(key).await? {
                return Ok(existing);
            }
            transaction.put(key, &make()?)?;
            transaction.commit().await?;
        }
    }

    /// Stores a document whatever was there, without waiting for the disk.
    pub(crate) async fn put_lazily(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut transaction = self.begin().lazily();
        transaction.put(key, value)?;
        transaction.commit().await.map(drop)
    }

    /// Removes any number of documents, a hundred at a time, without waiting for the disk.
    pub(crate) async fn delete_lazily(&self, keys: &[String]) -> Result<()> {
        for some in keys.chunks(100) {
            let mut transaction = self.begin().lazily();
            some.iter().for_each(|key| transaction.delete(key));
            transaction.commit().await?;
        }
        Ok(())
    }

    /// The documents in a range, with their keys.
    pub(crate) async fn scan<T: DeserializeOwned>(
        &self,
        range: &Range,
    ) -> Result<Vec<(String, T)>> {
        let entries = self.scan_text(range).await?;
        let decoded = entries.into_iter().map(|(key, text)| {
            let value = decode(&key, &text)?;
            Ok((key, value))
        });
        decoded.collect()
    }

    /// The exact text of the documents in a range, with their keys.
    pub(crate) async fn scan_text(&self, range: &Range) -> Result<Vec<(String, String)>> {
        match self {
            Self::Embedded(store) => store.scan(range).await,
            Self::Postgres(store) => store.scan(range).await,
        }
    }

    /// The documents in a range.
    pub(crate) async fn list<T: DeserializeOwned>(&self, range: &Range) -> Result<Vec<T>> {
        Ok(self
            .scan(range)
            .await?
            .into_iter()
            .map(|(_, value)| value)
            .collect())
    }

    /// Sends every document of one moment, in no order. Rows are sent as documents too.
    async fn dump(&self, sink: mpsc::Sender<(String, String)>) -> Result<()> {
        match self {
            Self::Embedded(store) => store.dump(sink).await,
            Self::Postgres(database) => Tables(database).dump(sink).await,
        }
    }

    /// Puts what was written lazily on disk.
    pub(crate) async fn flush(&self) -> Result<()> {
        match self {
            Self::Embedded(store) => store.commit(self.begin().changes).await.map(drop),
            Self::Postgres(_) => Ok(()),
        }
    }

    pub(crate) fn begin(&self) -> Transaction<'_> {
        Transaction {
            store: self,
            changes: Changes {
                expected: Vec::new(),
                writes: Vec::new(),
                durable: true,
            },
            statements: Vec::new(),
        }
    }
}

/// Repeats a step until the store lets it through, for work that must outlast an outage.
/// The step must be safe to repeat. `doing` names it in the log.
pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(
    doing: &str,
    step: impl Fn() -> F,
) -> T {
    let mut logged = false;
    loop {
        match step().await {
            Ok(value) => return value,
            Err(error) if !std::mem::replace(&mut logged, true) => {
                tracing::warn!(%error, "{doing} failed, and will be tried again");
            }
            Err(_) => {}
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn check_format(format: u32, of: &str) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let message = format!("the {of} has format {format}, and this release reads format {FORMAT}");
    Err(Error::unavailable(message).hint("use the release that wrote it, or a later one"))
}

fn decode<T: DeserializeOwned>(key: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).context(format_args!("the stored document `{key}` is damaged"))
}

fn utf8(bytes: &[u8]) -> Result<String> {
    String::from_utf8(bytes.to_vec()).context("the store is damaged")
}

/// The keys from `start` up to, and without, `end`.
pub(crate) struct Range {
    prefix: String,
    start: String,
    end: String,
    descending: bool,
    limit: usize,
}

impl Range {
    /// All keys that start with `kind` and a `/`, in rising order.
    pub(crate) fn of(kind: &str) -> Self {
        Self {
            prefix: format!("{kind}/"),
            start: format!("{kind}/"),
            end: format!("{kind}0"),
            descending: false,
            limit: usize::MAX,
        }
    }

    /// Only the keys whose rest is this, or sorts after it.
    pub(crate) fn from(mut self, rest: impl std::fmt::Display) -> Self {
        self.start = format!("{}{rest}", self.prefix);
        self
    }

    /// Only the keys whose rest sorts before this.
    pub(crate) fn before(mut self, rest: Option<impl std::fmt::Display>) -> Self {
        if let Some(rest) = rest {
            self.end = format!("{}{rest}", self.prefix);
        }
        self
    }

    /// Only the lowest `limit` keys.
    pub(crate) fn first(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Only the highest `limit` keys, in falling order.
    pub(crate) fn last(self, limit: usize) -> Self {
        Self {
            descending: true,
            ..self.first(limit)
        }
    }
}

/// Writes that take effect together, and only if nothing that was read has changed.
pub(crate) struct Transaction<'a> {
    store: &'a Store,
    changes: Changes,
    /// What it does to the tables.
    statements: Vec<Statement>,
}

/// `None` is an absent key.
struct Changes {
    expected: Vec<(String, Option<String>)>,
    writes: Vec<(String, Option<String>)>,
    durable: bool,
}

impl Transaction<'_> {
    /// Does not wait for the disk: a crash may lose the writes, though never only some of them.
    pub(crate) fn lazily(mut self) -> Self {
        self.changes.durable = false;
        self
    }

    /// Whether the store is sled, to which no other version writes meanwhile.
    pub(crate) fn is_embedded(&self) -> bool {
        matches!(self.store, Store::Embedded(_))
    }

    /// Reads what is committed; the transaction's own writes are not seen.
    pub(crate) async fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let text = self.store.get_text(key).await?;
        let value = text.as_deref().map(|text| decode(key, text)).transpose()?;
        self.changes.expected.push((key.to_owned(), text));
        Ok(value)
    }

    /// Those of several documents that exist, in one trip to a database.
    pub(crate) async fn get_many<T: DeserializeOwned>(
        &mut self,
        keys: &BTreeSet<&str>,
    ) -> Result<BTreeMap<String, T>> {
        let mut texts = BTreeMap::new();
        match self.store {
            Store::Postgres(database) if !keys.is_empty() => {
                texts = Tables(database).documents(keys).await?;
            }
            store => {
                for key in keys {
                    texts.extend(
                        store
                            .get_text(key)
                            .await?
                            .map(|text| (key.to_string(), text)),
                    );
                }
            }
        }
        let read = keys
            .iter()
            .map(|key| (key.to_string(), texts.get(*key).cloned()));
        self.changes.expected.extend(read);
        let decoded = texts.into_iter().map(|(key, text)| {
            let value = decode(&key, &text)?;
            Ok((key, value))
        });
        decoded.collect()
    }

    pub(crate) fn put(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        self.put_text(key, serde_json::to_string(value)?);
        Ok(())
    }

    pub(crate) fn put_text(&mut self, key: &str, text: String) {
        self.write(key, Some(text));
    }

    pub(crate) fn delete(&mut self, key: &str) {
        self.write(key, None);
    }

    fn write(&mut self, key: &str, value: Option<String>) {
        self.changes.writes.retain(|(written, _)| written != key);
        self.changes.writes.push((key.to_owned(), value));
    }

    /// False when another writer came first; nothing was written, and the caller may start again.
    pub(crate) async fn commit(self) -> Result<bool> {
        if self.changes.writes.is_empty() && self.statements.is_empty() {
            return Ok(true);
        }
        match self.store {
            Store::Embedded(store) => store.commit(self.changes).await,
            Store::Postgres(store) => store.commit_with(&self.changes, &self.statements).await,
        }
    }
}
