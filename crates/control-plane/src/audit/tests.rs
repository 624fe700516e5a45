//! One set of checks of the log, for both kinds of store.

use std::sync::Arc;

use futures_util::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::de::IgnoredAny;
use stockade_protocol::{
    audit::{
        Act, Batch, Decided, Ended, Event, Spooled, What,
        chain::{Flaw, Position, Verified, Verifier},
    },
    run::{Limit, RunId, RunResult, Status},
};

use super::{
    keys::{BLOCK, CHECKPOINT, END, RECORD, numbered},
    log::Log,
    records,
};
use crate::{
    store::{Location, Range, Store, test_database::TestDatabase},
    wire::{AuditQuery, Order, Point, SummaryQuery},
};

const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[tokio::test(flavor = "multi_thread")]
async fn the_log_keeps_its_promises_in_sled() {
    let folder = tempfile::tempdir().unwrap();
    promises(|name| Location::Folder(folder.path().join(name)), false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_keeps_its_promises_in_postgres() {
    let server = TestDatabase::start();
    promises(|name| Location::Database(server.create(name)), false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_keeps_its_promises_in_a_released_database() {
    let server = TestDatabase::start();
    promises(|name| Location::Database(server.create(name)), true).await;
}

async fn promises(location: impl Fn(&str) -> Location, released: bool) {
    let open = async |name| {
        let store = match released {
            true => Store::open_released(&location(name)).await,
            false => Store::open(&location(name)).await.unwrap(),
        };
        Log::open(Arc::new(store)).await.unwrap()
    };
    let log = open("small").await;
    what_is_sent_again_or_to_two_replicas_is_stored_once(&log).await;
    the_summary_counts_each_event_once(&log).await;
    tampering_in_the_store_is_found_and_never_signed(&log).await;

    let log = open("large").await;
    let events = fill(&log).await;
    the_index_finds_what_a_scan_would(&log, &events, 0).await;
    retention_leaves_a_log_that_verifies(&log, events).await;
}

pub(super) fn at(second: i64, what: What) -> Event {
    Event {
        time: EPOCH + SignedDuration::from_secs(second),
        ..Event::now(what)
    }
}

pub(super) fn denial(count: u64) -> What {
    What::Denial(Decided {
        shadowed: Vec::new(),
        revision: None,
        action: "connect".into(),
        resource: "example.com:443".into(),
        context: Default::default(),
        policies: Vec::new(),
        reason: Some("no policy permits it".into()),
        count,
    })
}

fn batch(boot: u64, numbers: std::ops::Range<u64>) -> Batch {
    let event = |number| Event {
        node: Some("claimed".into()),
        ..at(0, denial(number + 1))
    };
    Batch(
        numbers
            .map(|number| Spooled {
                boot,
                number,
                event: event(number),
            })
            .collect(),
    )
}

pub(super) async fn verify(log: &Log) -> std::result::Result<Verified, Flaw> {
    let export: String = log.export().await.unwrap().try_collect().await.unwrap();
    let verifier = Verifier::new(Some(log.chain.key.public()), Vec::new()).unwrap();
    verifier.read(export.as_bytes()).await.unwrap()
}

/// The numbers of all records that match, page by page.
pub(super) async fn all(log: &Log, mut query: AuditQuery) -> Vec<u64> {
    let mut numbers = Vec::new();
    loop {
        let page = log.query(&query).await.unwrap();
        numbers.extend(page.records.iter().map(|record| record.seq));
        match (page.next, query.order) {
            (None, _) => return numbers,
            (next, Some(Order::Oldest)) => query.after = next,
            (next, _) => query.before = next,
        }
    }
}

async fn what_is_sent_again_or_to_two_replicas_is_stored_once(log: &Log) {
    let replica = Log::open(Arc::clone(&log.chain.store)).await.unwrap();
    let send = async |to: &Log, node| {
        for first in 0..10 {
            to.take(node, batch(7, first * 2..first * 2 + 5))
                .await
                .unwrap();
        }
    };
    tokio::join!(
        send(log, "a"),
        send(&replica, "a"),
        send(log, "a"),
        send(&replica, "b")
    );
    // A node that starts again may use the same numbers.
    log.take("a", batch(8, 0..2)).await.unwrap();
    for (node, more) in [("a", &[1, 2][..]), ("b", &[])] {
        let query = AuditQuery {
            node: Some(node.into()),
            order: Some(Order::Oldest),
            ..AuditQuery::default()
        };
        let records = log.query(&query).await.unwrap().records.into_iter();
        let counts = records.map(|record| {
            serde_json::to_value(record).unwrap()["count"]
                .as_u64()
                .unwrap()
        });
        assert_eq!(
            counts.collect::<Vec<_>>(),
            [&Vec::from_iter(1..=23), more].concat()
        );
    }
    let act = Act {
        action: "token_created".into(),
        detail: String::new(),
        count: 1,
    };
    let forged = Spooled {
        boot: 9,
        number: 0,
        event: Event::now(What::Admin(act)),
    };
    assert!(log.take("a", Batch(vec![forged])).await.is_err());
    assert_eq!(verify(log).await.unwrap().records, 48);
}

async fn the_summary_counts_each_event_once(log: &Log) {
    let ended = |milliseconds: u64| {
        let mut result = RunResult::new(RunId::generate(), "", "", 1, Status::Exited);
        result.exit_code = Some((milliseconds > 18).into());
        at(
            130,
            What::RunEnded(Ended::new(&result, Some(milliseconds * 1000)).into()),
        )
    };
    log.append((1..=20).map(ended).collect()).await.unwrap();
    let summary = async |step| {
        let until = Some(EPOCH + SignedDuration::from_secs(179));
        log.summary(&SummaryQuery {
            since: Some(EPOCH),
            until,
            step: Some(step),
        })
        .await
    };
    let counts =
        |points: &[Point]| Vec::from_iter(points.iter().map(|point| (point.denials, point.failed)));
    let (minutes, denials) = (summary(60).await.unwrap(), 2 * (1..=23).sum::<u64>() + 3);
    assert_eq!(counts(&minutes), [(denials, 0), (0, 0), (0, 2)]);
    assert_eq!(counts(&summary(3600).await.unwrap()), [(denials, 2)]);
    assert_eq!(minutes[0].start_ms_p50, None);
    assert!((minutes[2].start_ms_p50.unwrap() / 10.0 - 1.0).abs() < 0.05);
    assert!((minutes[2].start_ms_p95.unwrap() / 19.0 - 1.0).abs() < 0.05);
    assert!(summary(0).await.is_err() && summary(90).await.is_err());
}

async fn tampering_in_the_store_is_found_and_never_signed(log: &Log) {
    let store = log.store();
    let line_of = async |seq| {
        records::oldest(store, seq..seq + 1, 1)
            .await
            .unwrap()
            .remove(0)
            .1
    };
    let replace = async |seq: u64, line: Option<String>| {
        let mut transaction = store.begin();
        match line {
            Some(line) => records::add(&mut transaction, vec![(seq, line)])
                .await
                .unwrap(),
            None if store.known_tables().is_none() => transaction.delete(&numbered(RECORD, seq)),
            None => {
                store
                    .execute(format!("DELETE FROM stockade_audit WHERE seq = {seq}"))
                    .await
            }
        }
        assert!(transaction.commit().await.unwrap());
    };
    let (line, last) = (line_of(5).await, log.end().await.unwrap().at.seq);
    replace(5, None).await;
    assert_eq!(verify(log).await.unwrap_err(), Flaw::Removed(5));
    replace(5, Some(line.replace("example.com", "example.org"))).await;
    assert_eq!(verify(log).await.unwrap_err(), Flaw::Edited(5));
    assert!(log.expire(Timestamp::now()).await.is_err());
    replace(5, Some(line)).await;
    assert_eq!(verify(log).await.unwrap().records, last);

    replace(last, None).await;
    assert_eq!(verify(log).await.unwrap_err(), Flaw::Removed(last));
    let mut end = log.end().await.unwrap();
    end.at = Position::after(&line_of(last - 1).await).unwrap();
    store.put_lazily(END, &end).await.unwrap();
    assert!(log.append(vec![at(0, denial(1))]).await.is_err());
    assert_eq!(verify(log).await.unwrap_err(), Flaw::Forged(last - 1));
}

/// Three blocks and a bit. Some events come late, and the task `rare` is absent from a block.
pub(super) async fn fill(log: &Log) -> Vec<Event> {
    let (mut random, run) = (StdRng::seed_from_u64(7), RunId::generate());
    let mut event = |nth: i64| {
        let what = if random.random_bool(0.1) {
            denial(1)
        } else {
            What::Limit { limit: Limit::Disk }
        };
        Event {
            run: (nth % 700 == 0).then_some(run),
            task: Some(if nth % 2100 < 3 {
                "rare".into()
            } else {
                format!("t{}", random.random_range(0..3))
            }),
            caller: Some(format!("c/{}", random.random_range(0..20))),
            node: Some(format!("n{}", nth / 400)),
            ..at(if nth % 1500 == 1499 { 5 } else { nth }, what)
        }
    };
    let events: Vec<_> = (0..3 * BLOCK as i64 + 100).map(&mut event).collect();
    for events in events.chunks(200) {
        log.append(events.to_vec()).await.unwrap();
    }
    log.extend_index().await.unwrap();
    let blocks = log.store().known_tables().map_or(3, |_| 0);
    assert_eq!(log.indexed(&[]).await.unwrap(), blocks);
    events
}

pub(super) async fn the_index_finds_what_a_scan_would(log: &Log, events: &[Event], expired: u64) {
    let (any, text) = (AuditQuery::default, |text: &str| Some(text.to_owned()));
    let second = |second| Some(EPOCH + SignedDuration::from_secs(second));
    for query in [
        AuditQuery {
            task: text("rare"),
            ..any()
        },
        AuditQuery {
            run: events[0].run,
            ..any()
        },
        AuditQuery {
            kind: text("denial"),
            task: text("t1"),
            ..any()
        },
        AuditQuery {
            kind: text("denial,admin,limit"),
            caller: text("c/3"),
            node: text("n5"),
            ..any()
        },
        AuditQuery {
            since: second(3),
            until: second(9),
            ..any()
        },
        AuditQuery {
            since: second(3000),
            until: second(3100),
            caller: text("c/1"),
            ..any()
        },
        AuditQuery {
            after: Some(2040),
            before: Some(2060),
            ..any()
        },
    ] {
        let equal =
            |wanted: &Option<String>, value: &Option<String>| wanted.is_none() || wanted == value;
        let matches = |(seq, event): &(u64, &Event)| {
            equal(&query.task, &event.task)
                && equal(&query.caller, &event.caller)
                && equal(&query.node, &event.node)
                && query.run.is_none_or(|run| event.run == Some(run))
                && query
                    .kind
                    .as_ref()
                    .is_none_or(|kinds| kinds.contains(&event.what.kind().to_string()))
                && query.since.is_none_or(|since| event.time >= since)
                && query.until.is_none_or(|until| event.time < until)
                && (query.after.unwrap_or(expired) + 1..query.before.unwrap_or(u64::MAX))
                    .contains(seq)
        };
        let mut expected: Vec<_> = (1..)
            .zip(events)
            .filter(matches)
            .map(|(seq, _)| seq)
            .collect();
        assert!(!expected.is_empty(), "{query:?}");
        for order in [Order::Oldest, Order::Newest] {
            let limit = Some(expected.len() as u32 / 2 + 1);
            assert_eq!(
                all(
                    log,
                    AuditQuery {
                        order: Some(order),
                        limit,
                        ..query.clone()
                    }
                )
                .await,
                expected,
                "{query:?}"
            );
            expected.reverse();
        }
    }
    assert!(
        all(
            log,
            AuditQuery {
                task: text("rare"),
                node: text("n3"),
                ..any()
            }
        )
        .await
        .is_empty()
    );
    assert!(
        log.query(&AuditQuery {
            kind: text("denials"),
            ..any()
        })
        .await
        .is_err()
    );
}

async fn retention_leaves_a_log_that_verifies(log: &Log, events: Vec<Event>) {
    let kept = AuditQuery {
        before: Some(1202),
        limit: Some(1),
        ..AuditQuery::default()
    };
    log.expire(log.query(&kept).await.unwrap().records[0].logged)
        .await
        .unwrap();
    let verified = verify(log).await.unwrap();
    assert_eq!(
        (verified.expired, verified.records),
        (1200, events.len() as u64 - 1200)
    );
    the_index_finds_what_a_scan_would(log, &events, 1200).await;

    log.expire(Timestamp::MAX).await.unwrap();
    assert_eq!(verify(log).await.unwrap().records, 0);
    assert_eq!(
        records::oldest(log.store(), 0..u64::MAX, 1).await.unwrap(),
        []
    );
    for kind in [
        RECORD,
        CHECKPOINT,
        "audit-index",
        "audit-block",
        "audit-terms",
        "audit-minute",
        "audit-hour",
    ] {
        assert!(
            log.store()
                .list::<IgnoredAny>(&Range::of(kind))
                .await
                .unwrap()
                .is_empty(),
            "{kind}"
        );
    }
    log.append(vec![at(0, denial(1))]).await.unwrap();
    assert_eq!(verify(log).await.unwrap().records, 1);
}
