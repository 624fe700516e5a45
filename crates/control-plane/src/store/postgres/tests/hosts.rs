//! Which server is used, and how many connections it gets.

use std::net::TcpListener;

use futures_util::future::{join, join_all};
use nix::sys::signal::Signal;

use super::{super::hosts::CONNECTIONS, *};
use crate::store::{Location, backup, test_database::Pooler};

#[tokio::test(flavor = "multi_thread")]
async fn hosts_that_are_dead_silent_or_standbys_are_passed_over() {
    let primary = TestDatabase::start();
    let standby = primary.standby();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let [one, two] = [&standby, &primary].map(|server| server.host().replace('/', "%2F"));
    let useless = format!("%2Fnonexistent,{},{one}", silent.local_addr().unwrap());
    let url = |hosts: &str| format!("postgres://test@{hosts}/postgres?connect_timeout=2");
    let (without, with) = (url(&useless), url(&format!("{useless},{two}")));
    let (refusal, store) = join(Postgres::open(&without), open(&with)).await;
    let refusal = refusal.map(drop).unwrap_err().message;
    for reason in ["No such file", "no answer within 2 s", "it is a standby"] {
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert!(increment(&store).await.unwrap());

    // The old server keeps its connections open, and never says that it has been replaced.
    primary.signal_all(Signal::SIGSTOP);
    standby.promote();
    while store.get_text("count").await.is_err() {}
    assert!(increment(&store).await.unwrap());
    assert_eq!(count(&store).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_locked_table_gets_few_connections_and_no_failed_commit_applies_later() {
    let server = TestDatabase::start();
    let pooler = Pooler::start(&server);
    let pooled = (server.create("pooled"), pooler.url("pooled"));
    let direct = (server.create("direct"), server.url("direct"));
    for (url, through) in [direct, pooled] {
        let mut postgres = Postgres::open(&through).await.unwrap();
        postgres.patience = Duration::from_millis(500);
        let store = Store::Postgres(postgres);
        let (locker, traffic) = tokio_postgres::connect(&url, tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(traffic);
        locker
            .batch_execute("BEGIN; LOCK stockade_documents")
            .await
            .unwrap();
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        let mut most = 0;
        for round in 0..4 {
            let write = async |number| store.put_lazily(&format!("n/{round}/{number}"), &0).await;
            let impatient =
                || tokio::time::timeout(Duration::from_millis(100), store.get_text("a"));
            let looking = async {
                let reads = join_all((0..12).map(|_| impatient())).await;
                assert!(reads.iter().all(|read| !matches!(read, Ok(Ok(_)))));
                locker
                    .query_one(waiting, &[])
                    .await
                    .unwrap()
                    .get::<_, i64>(0)
            };
            let (blocked, writes) = join(looking, join_all((0..12).map(write))).await;
            assert!(writes.iter().all(Result::is_err));
            most = most.max(blocked);
        }
        assert!(most <= CONNECTIONS as i64, "{most}");
        assert!(server.log().contains("statement timeout"));
        locker.batch_execute("COMMIT").await.unwrap();
        let busy = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'";
        server.await_answer(&url, busy, "0");
        assert_eq!(server.query(&url, "TABLE stockade_documents"), "");
        while increment(&store).await.is_err() {}
        assert_eq!(
            server.query(&url, "SELECT count(*) FROM stockade_documents"),
            "1"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_that_only_reads_takes_a_backup_even_from_a_standby() {
    let (primary, folder) = (TestDatabase::start(), tempfile::tempdir().unwrap());
    let (url, file) = (primary.create("fleet"), folder.path().join("backup"));
    let at = |url: String| Location::Database(url + "&user=reader");
    primary.execute(&url, "CREATE USER reader IN ROLE pg_read_all_data");
    primary.execute(
        &url,
        "ALTER USER reader SET default_transaction_read_only = on",
    );
    let refusal = backup(&at(url.clone()), &file).await.unwrap_err();
    assert!(
        refusal.message.contains("no control plane's store"),
        "{refusal}"
    );

    let store = Store::open(&Location::Database(url.clone())).await.unwrap();
    assert!(increment(&store).await.unwrap());
    let standby = primary.standby();
    for location in [at(url), at(standby.url("fleet"))] {
        backup(&location, &file).await.unwrap();
        assert!(
            std::fs::read_to_string(&file)
                .unwrap()
                .contains(r#"["count","1"]"#)
        );
        std::fs::remove_file(&file).unwrap();
        assert!(Store::open(&location).await.is_err());
    }
}
