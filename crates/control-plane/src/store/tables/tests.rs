//! What only the tables and their migration do. `audit` and `runs` test their answers in every layout.

use std::time::Duration;

use jiff::Timestamp;
use tokio_postgres::{Client, NoTls, types::Type};

use super::{Tables, audit::PARTITION};
use crate::store::{
    FORMAT, FORMAT_KEY, Location, Store, backup,
    postgres::Statement,
    test_database::{Pooler, TestDatabase},
};

impl Store {
    /// A new store as version 0.1.0 leaves it.
    pub(crate) async fn open_released(location: &Location) -> Self {
        let store = Self::connect(location).await.unwrap();
        store.put_lazily(FORMAT_KEY, &FORMAT).await.unwrap();
        drop(store);
        Self::open(location).await.unwrap()
    }

    pub(crate) async fn execute(&self, sql: String) {
        let mut transaction = self.begin();
        transaction.statements.push(Statement::new(sql));
        assert!(transaction.commit().await.unwrap());
    }
}

/// A connection that sends the statements of version 0.1.0.
struct Released(Client);

impl Released {
    async fn connect(url: &str) -> Self {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        Self(client)
    }

    async fn read(&self) {
        let sql = "SELECT value FROM stockade_documents WHERE key = $1";
        let key = "fleet".as_bytes();
        self.0
            .query_typed(sql, &[(&key, Type::BYTEA)])
            .await
            .unwrap();
    }

    async fn write(&self) -> Result<(), tokio_postgres::Error> {
        let (none, one) = (Vec::<&[u8]>::new(), vec!["1".as_bytes()]);
        let array = Type::BYTEA_ARRAY;
        let sql = "SELECT stockade_commit_1($1, $2, $3, $4, $5)";
        let params: [super::Param; 5] = [
            (&none, array.clone()),
            (&none, array.clone()),
            (&one, array.clone()),
            (&one, array),
            (&true, Type::BOOL),
        ];
        self.0.query_typed(sql, &params).await.map(drop)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_migration_waits_for_released_replicas_and_then_shuts_them_out() {
    let server = TestDatabase::start();
    let url = server.create("released");
    let store = Store::open_released(&Location::Database(url.clone())).await;
    let released = Released::connect(&url).await;
    released.write().await.unwrap();
    assert_waits(&store).await;

    drop(released);
    while store.tables().await.unwrap().is_none() {
        store.migrate().await.unwrap();
    }
    assert!(store.released_have_gone().await.unwrap());
    let refusal = Released::connect(&url).await.write().await.unwrap_err();
    assert!(refusal.as_db_error().unwrap().message().contains("too old"));
}

/// There the next client's statement replaces the replica's at once.
#[tokio::test(flavor = "multi_thread")]
async fn the_migration_sees_a_released_replica_behind_pgbouncer() {
    let server = TestDatabase::start();
    server.create("pooled");
    let pooler = Pooler::start(&server);
    let url = pooler.url("pooled");
    let store = Store::open_released(&Location::Database(url.clone())).await;
    let released = Released::connect(&url).await;
    let polling = async {
        loop {
            released.read().await;
            released.0.batch_execute("SELECT").await.unwrap();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! { () = assert_waits(&store) => {}, () = polling => {} }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_migration_sees_a_released_replica_whose_statements_are_not_tracked() {
    let server = TestDatabase::start();
    let url = server.create("untracked");
    let store = Store::open_released(&Location::Database(url.clone())).await;
    let released = Released::connect(&url).await;
    let untracked = released.0.batch_execute("SET track_activities = off");
    untracked.await.unwrap();
    let polling = async {
        loop {
            released.read().await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! { () = assert_waits(&store) => {}, () = polling => {} }
}

async fn assert_waits(store: &Store) {
    store.migrate().await.unwrap();
    assert!(!store.released_have_gone().await.unwrap());
    assert!(store.tables().await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_that_could_read_the_documents_backs_the_tables_up() {
    let (folder, server) = (tempfile::tempdir().unwrap(), TestDatabase::start());
    let url = server.create("granted");
    let location = Location::Database(url.clone());
    let store = Store::connect(&location).await.unwrap();
    store.put_lazily(FORMAT_KEY, &FORMAT).await.unwrap();
    store
        .put_lazily("audit/000000000000001f", &"damaged")
        .await
        .unwrap();
    server.execute(
        &url,
        "CREATE ROLE reader LOGIN; GRANT SELECT ON stockade_documents TO reader",
    );
    let reader = Location::Database(url.replace("user=test", "user=reader"));
    let [before, after] = ["before", "after"].map(|name| folder.path().join(name));
    backup(&reader, &before).await.unwrap();
    store.adopt_restored().await.unwrap();
    assert_eq!(server.query(&url, "SELECT seq FROM stockade_audit"), "31");
    backup(&reader, &after).await.unwrap();
    let [before, after] = [before, after].map(|file| std::fs::read_to_string(file).unwrap());
    assert_eq!(before, after);
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_drops_whole_partitions_and_deletes_only_overdue_rows() {
    let server = TestDatabase::start();
    let url = server.create("partitions");
    let store = Store::open(&Location::Database(url.clone())).await.unwrap();
    let tables: Tables = store.tables().await.unwrap().unwrap();
    let border = PARTITION as u64;
    let line = r#"{"time":"2027-01-01T00:00:00Z","logged":"2027-01-01T00:00:00Z","kind":"limit"}"#;
    let mut transaction = store.begin();
    transaction.put_audit_rows(&Vec::from_iter(
        (border - 2..border + 3).map(|seq| (seq, line.to_owned())),
    ));
    assert!(transaction.commit().await.unwrap());
    let left_after = async |overdue| {
        tables.trim_audit(border + 2, overdue).await.unwrap();
        tables.audit_lines(0..u64::MAX, 10).await.unwrap().len()
    };

    // A reader puts the drop off, and holds nobody up.
    let auditor = Released::connect(&url).await.0;
    let reading = "BEGIN; SELECT FROM stockade_audit";
    auditor.batch_execute(reading).await.unwrap();
    assert_eq!(left_after(Timestamp::MAX).await, 5);
    auditor.batch_execute("COMMIT").await.unwrap();

    while left_after(Timestamp::UNIX_EPOCH).await == 5 {}
    assert_eq!(left_after(Timestamp::UNIX_EPOCH).await, 3);
    assert_eq!(
        server
            .query(&url, "SELECT to_regclass('stockade_audit_0') IS NULL")
            .trim(),
        "t"
    );
    assert_eq!(left_after(Timestamp::MAX).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_cannot_hold_any_text_keeps_its_documents() {
    let server = TestDatabase::start();
    let url = server.create("other");
    server.execute(
        &url,
        "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0",
    );
    let location = Location::Database(url.replace("/other?", "/latin?"));
    let store = Store::open(&location).await.unwrap();
    store.migrate().await.unwrap();
    assert!(store.released_have_gone().await.unwrap());
    assert!(store.tables().await.unwrap().is_none());
}
