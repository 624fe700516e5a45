//! The log in PostgreSQL's table: the way there, the way back, and what an auditor sees.

use std::sync::Arc;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use stockade_protocol::{
    audit::{Act, Decided, Event, What, chain::Verifier},
    link::Requester,
    run::{RunId, RunResult, Status},
};

use super::{
    log::Log,
    tests::{all, at, denial, fill, the_index_finds_what_a_scan_would, verify},
};
use crate::{
    store::{
        Location, Range, RunRecord, Store, backup, restore,
        test_database::{Pooler, TestDatabase},
    },
    wire::{AuditQuery, Run},
};

async fn open(location: &Location) -> Log {
    let store = Store::open(location).await.unwrap();
    Log::open(Arc::new(store)).await.unwrap()
}

/// Each step is made by a new replica, as after a crash, while another goes on writing.
/// All go through pgbouncer.
#[tokio::test(flavor = "multi_thread")]
async fn the_chain_and_old_checkpoints_verify_through_the_migration_and_a_backup() {
    let (folder, server) = (tempfile::tempdir().unwrap(), TestDatabase::start());
    server.create("migrated");
    let pooler = Pooler::start(&server);
    let database = Location::Database(pooler.url("migrated"));
    drop(Store::open_released(&database).await);
    let (log, reader) = (open(&database).await, open(&database).await);
    let mut events = fill(&log).await;
    let old = log.end().await.unwrap();
    let verifies = async |log: &Log| {
        let export: String = log.export().await.unwrap().try_collect().await.unwrap();
        let verifier = Verifier::new(None, vec![old.clone()]).unwrap();
        verifier
            .read(export.as_bytes())
            .await
            .unwrap()
            .unwrap()
            .records
    };
    let mut steps = 0;
    while Store::open(&database)
        .await
        .unwrap()
        .migrate_a_step()
        .await
        .unwrap()
    {
        events.push(at(5, denial(1)));
        log.append(vec![at(5, denial(1))]).await.unwrap();
        steps += 1;
    }
    assert!(steps > 4, "the log fits one page");
    log.store().adopt_restored().await.unwrap();
    for kind in ["audit", "audit-index"] {
        assert!(
            log.store()
                .scan_text(&Range::of(kind))
                .await
                .unwrap()
                .is_empty()
        );
    }
    assert_eq!(verifies(&reader).await, events.len() as u64);
    the_index_finds_what_a_scan_would(&reader, &events, 0).await;

    // Expired rows that wait for their partition are in no answer and in no backup.
    let first_kept = AuditQuery {
        before: Some(202),
        ..AuditQuery::default()
    };
    let cutoff = log.query(&first_kept).await.unwrap().records[0].logged;
    while log.expire_some(cutoff).await.unwrap() {}
    assert_eq!(all(&log, first_kept.clone()).await, [201]);
    let (file, sled) = (
        folder.path().join("backup"),
        Location::Folder(folder.path().join("sled")),
    );
    backup(&database, &file).await.unwrap();
    restore(&file, &sled).await.unwrap();
    let restored = open(&sled).await;
    restored.extend_index().await.unwrap();
    assert_eq!(verifies(&restored).await, events.len() as u64 - 200);
    assert_eq!(all(&restored, first_kept).await, [201]);
    the_index_finds_what_a_scan_would(&restored, &events, 200).await;
}

fn decided(action: &str, resource: &str) -> Decided {
    let What::Denial(decided) = denial(3) else {
        unreachable!()
    };
    Decided {
        action: action.into(),
        resource: resource.into(),
        ..decided
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_name_and_any_time_is_stored_and_found() {
    let (folder, server) = (tempfile::tempdir().unwrap(), TestDatabase::start());
    let long = String::from_iter((0..400).map(|_| RunId::generate().to_string()));
    let names = [
        "a\0",
        "a\u{fffd}",
        "a",
        "'; --",
        &long,
        &long[..9000],
        &long[..512],
        "web/é",
    ];
    for location in [
        Location::Folder(folder.path().into()),
        Location::Database(server.create("odd")),
    ] {
        let log = open(&location).await;
        let event = |(name, time): (&str, Timestamp)| Event {
            time,
            task: Some(name.into()),
            caller: Some(name.into()),
            node: Some(name.into()),
            ..Event::now(What::Decision(Decided {
                shadowed: Vec::from_iter((name == "a").then(|| "forbid".into())),
                ..decided("useSecret", &format!("{name}@{name}:1"))
            }))
        };
        let nanosecond = |nth| Timestamp::new(1_800_000_000, nth).unwrap();
        let times = [Timestamp::MIN].into_iter().chain((2..).map(nanosecond));
        log.append(names.into_iter().zip(times).map(event).collect())
            .await
            .unwrap();
        let any = AuditQuery::default;
        for (seq, name) in (1..).zip(names) {
            let (task, node) = (Some(name.to_owned()), Some(name.to_owned()));
            assert_eq!(
                all(
                    &log,
                    AuditQuery {
                        task,
                        node,
                        ..any()
                    }
                )
                .await,
                [seq]
            );
        }
        let (since, until, limit) = (Some(nanosecond(4)), Some(nanosecond(6)), Some(1));
        assert_eq!(
            all(
                &log,
                AuditQuery {
                    since,
                    until,
                    limit,
                    ..any()
                }
            )
            .await,
            [5, 4]
        );
        for (kinds, found) in [("shadow", 1), ("shadow,decision,admin", names.len())] {
            let kind = Some(kinds.into());
            assert_eq!(all(&log, AuditQuery { kind, ..any() }).await.len(), found);
        }
        let many = Vec::from_iter((0..30).map(|nth| format!("t{nth}")).chain(["web".into()]));
        for (teams, found) in [
            (&many[..0], 0),
            (&many[..30], 0),
            (&many[29..], 1),
            (&many[..], 1),
        ] {
            assert_eq!(
                log.query_of(&any(), Some(teams))
                    .await
                    .unwrap()
                    .records
                    .len(),
                found
            );
        }
        assert_eq!(verify(&log).await.unwrap().records, names.len() as u64);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_manuals_sql_gives_an_auditor_these_answers() {
    let server = TestDatabase::start();
    let url = server.create("audited");
    let log = open(&Location::Database(url.clone())).await;
    let id: RunId = "01JZZZZZZZZZZZZZZZZZZZZZZZ".parse().unwrap();
    let act = Act {
        action: "token_created".into(),
        detail: "for \0\u{2028}\\u0000".into(),
        count: 1,
    };
    let happenings = [
        What::Denial(decided("connect", "[::1]:443")),
        What::Denial(decided("request", "GET paste.example:443/a:b c")),
        What::Denial(decided("connect", "paste.example:443")),
        What::Decision(decided("useSecret", "github@api.github.com:443")),
        What::Admin(act),
    ];
    let events = happenings.map(|what| Event::of_run(id, "web/build", "ann", what));
    log.append(events.into()).await.unwrap();
    let mut transaction = log.store().begin();
    transaction.put_run_rows(&[&failed_run(id)]).unwrap();
    assert!(transaction.commit().await.unwrap());

    let manual = include_str!("../../../../docs/tables.md")
        .split("```sql\n")
        .skip(1);
    let mut examples = manual.map(|rest| rest.split_once("```").unwrap().0);
    server.execute(&url, examples.next().unwrap());
    let auditor = url.replace("user=test", "user=auditor");
    let answers = examples.map(|sql| server.query(&auditor, sql));
    assert_eq!(
        Vec::from_iter(answers),
        [
            "paste.example|web/build|6\n::1|web/build|3".to_owned(),
            format!("{id}|ann|api.github.com|exited"),
            r"5|ann|token_created|for \u0000\u2028\u0000".into(),
            "web|1|1".into(),
        ]
    );
}

fn failed_run(id: RunId) -> RunRecord {
    let mut result = RunResult::new(id, "web/build", "a", 1, Status::Exited);
    result.exit_code = Some(2);
    let run = Run {
        id,
        caller: Requester {
            name: "ann".into(),
            groups: Vec::new(),
            via: None,
        },
        task: "web/build".into(),
        node: "a".into(),
        started: Timestamp::now(),
        open: false,
        result: Some(result),
    };
    RunRecord {
        run,
        revision: 1,
        idempotency: None,
        memory_bytes: 0,
    }
}
