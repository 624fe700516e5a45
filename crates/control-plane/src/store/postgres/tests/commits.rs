//! A commit's outcome is the one reported, whatever becomes of its connection.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use super::*;
use crate::store::test_database::Pooler;

/// What the network does to the next COMMIT of a transaction that writes.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Lost,
    AnswerLost,
    /// The client is cut off, and its COMMIT arrives while it is asking what happened.
    Late,
}

async fn relay(
    mut client: UnixStream,
    host: String,
    fault: Arc<Mutex<Option<Fault>>>,
) -> Option<()> {
    let mut server = UnixStream::connect(format!("{host}/.s.PGSQL.5432"))
        .await
        .ok()?;
    let (mut up, mut down, mut writes) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    loop {
        let sent = tokio::select! {
            read = client.read(&mut up) => &up[..read.ok().filter(|size| *size > 0)?],
            read = server.read(&mut down) => {
                client.write_all(&down[..read.ok().filter(|size| *size > 0)?]).await.ok()?;
                continue;
            }
        };
        let text = String::from_utf8_lossy(sent);
        writes = text.contains("READ WRITE") || writes && !text.contains("READ ONLY");
        let due = (writes && text.contains("COMMIT\0")).then(|| fault.lock().take());
        match due.flatten() {
            None => server.write_all(sent).await.ok()?,
            Some(Fault::Lost) => return None,
            Some(Fault::AnswerLost) => {
                server.write_all(sent).await.ok()?;
                return server.read(&mut down).await.ok().map(drop);
            }
            Some(Fault::Late) => {
                drop(client);
                tokio::time::sleep(Duration::from_millis(500)).await;
                server.write_all(sent).await.ok()?;
                return server.read(&mut down).await.ok().map(drop);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_connection_breaks_applies_once_and_says_so() {
    let server = TestDatabase::start();
    let pooler = Pooler::start(&server);
    for (name, host) in [("direct", server.host()), ("pooled", pooler.host())] {
        server.create(name);
        let (folder, fault) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(None)));
        let listener = UnixListener::bind(folder.path().join(".s.PGSQL.5432")).unwrap();
        let (host, next) = (host.to_owned(), Arc::clone(&fault));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, host.clone(), Arc::clone(&next)));
            }
        });
        let relayed = folder.path().display();
        let store = open(&format!("user=test dbname={name} host={relayed}")).await;
        let faults = [Fault::Lost, Fault::AnswerLost, Fault::Lost, Fault::Late];
        for (expected, next) in (1..).zip(faults) {
            *fault.lock() = Some(next);
            assert!(increment(&store).await.unwrap(), "{name} {next:?}");
            assert!(fault.lock().is_none());
            assert_eq!(count(&store).await, expected, "{name} {next:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_pgbouncer_no_increment_is_lost_whatever_the_default_isolation() {
    let server = TestDatabase::start();
    let strict = "ALTER DATABASE pooled SET default_transaction_isolation = 'repeatable read'";
    server.execute(&server.create("pooled"), strict);
    let pooler = Pooler::start(&server);
    let url = pooler.url("pooled");
    let stores = join_all([open(&url), open(&url)]).await;
    let persist = async |store| while !increment(store).await.unwrap() {};
    join_all(stores.iter().cycle().take(24).map(persist)).await;
    assert_eq!(count(&stores[0]).await, 24);
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_apply_with_their_documents_or_not_at_all() {
    let server = TestDatabase::start();
    let url = server.create("rows");
    let postgres = Postgres::open(&url).await.unwrap();
    postgres
        .define("CREATE TABLE t (n int8 UNIQUE)")
        .await
        .unwrap();
    let insert =
        |n: i64| Statement::new("INSERT INTO t VALUES ($1) RETURNING n").bind(n, Type::INT8);
    let commit = async |expected: Option<&str>, statements: &[Statement]| {
        let changes = Changes {
            expected: vec![("k".into(), expected.map(String::from))],
            writes: vec![("k".into(), Some(format!("{}+", expected.unwrap_or(""))))],
            durable: true,
        };
        postgres.commit_with(&changes, statements).await
    };
    assert!(commit(None, &[insert(1)]).await.unwrap());
    let snapshot = postgres.snapshot().await.unwrap();
    let seen = async || {
        let rows = snapshot.rows("TABLE t", &[]).await.unwrap();
        rows.try_collect::<Vec<_>>().await.unwrap().len()
    };
    assert_eq!(seen().await, 1);
    assert!(!commit(None, &[insert(2)]).await.unwrap());
    assert!(commit(Some("+"), &[insert(3), insert(1)]).await.is_err());
    let nothing = Statement::new("DELETE FROM t WHERE n = 9").or_conflict();
    assert!(
        !commit(Some("+"), &[insert(4), nothing, insert(1)])
            .await
            .unwrap()
    );
    let rows = postgres.write(&[insert(5).or_conflict()]).await.unwrap();
    assert_eq!(rows.unwrap()[0][0].get::<_, i64>(0), 5);
    assert_eq!(server.query(&url, "SELECT n FROM t ORDER BY n"), "1\n5");
    assert_eq!(postgres.get("k").await.unwrap().as_deref(), Some("+"));
    assert_eq!(seen().await, 1);
}
