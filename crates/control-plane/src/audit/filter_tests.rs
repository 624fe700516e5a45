//! The filters by host, secret and team, and by what was acted on, in every layout.

use std::sync::Arc;

use stockade_protocol::{
    audit::{Act, Decided, Event, Operated, What},
    run::{Limit, RunId},
};

use super::{
    keys::BLOCK,
    log::Log,
    tests::{all, denial},
};
use crate::{
    store::{AUDIT_REINDEXED, Location, Range, Store, test_database::TestDatabase},
    wire::{AuditQuery, Order},
};

const RUN: &str = "01JZZZZZZZZZZZZZZZZZZZZZZZ";
const NODE: &str = "node-0123456789ab";

/// The acts are as version 0.1.0 stores them, with neither `run` nor `node`.
fn events() -> Vec<Event> {
    let decided = |action: &str, resource: &str| match denial(1) {
        What::Denial(decided) => Decided {
            action: action.into(),
            resource: resource.into(),
            ..decided
        },
        _ => unreachable!(),
    };
    let of = |task, what| Event::of_run(RunId::generate(), task, "ann", what);
    let act = |kind: fn(Act) -> What, action: &str, actor: &str, detail: &str| Event {
        caller: Some(actor.into()),
        ..Event::now(kind(Act {
            action: action.into(),
            detail: detail.into(),
            count: 1,
        }))
    };
    let admin = |action, detail: &str| act(What::Admin, action, "root", detail);
    vec![
        of("web/a", What::Denial(decided("connect", "paste.test:443"))),
        of(
            "data/a",
            What::Decision(decided("request", "GET paste.test:80/x")),
        ),
        of(
            "web/a",
            What::Decision(decided("useSecret", "KEY@[::1]:443")),
        ),
        of(
            "a",
            What::Operation(Operated::new("secret_ended", &["KEY".into()])),
        ),
        admin("secret_set", "KEY"),
        admin("node_drained", NODE),
        act(What::Admin, "node_enrolled", NODE, "invitation-1"),
        act(What::Refusal, "node_refused", NODE, "it has been revoked"),
        admin("run_cancelled", RUN),
        admin(
            "withheld_file_fetched",
            &format!("\"a of run b\" of run {RUN}"),
        ),
        admin("blocked", "caller `bob`"),
        admin("token_created", "token-1 for bob (run)"),
        admin("token_revoked", "bob"),
        admin("blocked", "task `a`"),
    ]
}

async fn finds_each(log: &Log) {
    let query = |text: &str| -> AuditQuery {
        let uri = format!("/?{text}").parse().unwrap();
        axum::extract::Query::try_from_uri(&uri).unwrap().0
    };
    for (text, expected) in [
        ("host=paste.test", &[1, 2][..]),
        ("host=https://PASTE.test.:8/a&kind=refused", &[1]),
        ("host=test", &[]),
        ("host=::1", &[3]),
        ("host=[0::1]:443&secret=KEY&team=web", &[3]),
        ("secret=KEY", &[3, 4, 5]),
        ("team=web", &[1, 3]),
        ("kind=refused,operation", &[1, 4, 8]),
        (&format!("node={NODE}"), &[6, 7, 8]),
        (&format!("run={RUN}"), &[9, 10]),
        ("caller=%20bob", &[11, 13]),
        ("task=a", &[4, 14]),
    ] {
        let query = AuditQuery {
            order: Some(Order::Oldest),
            limit: Some(2),
            ..query(text)
        };
        assert_eq!(all(log, query).await, expected, "{text}");
    }
    for (text, expected) in [("host=paste.test", 1), ("team=web", 0), ("secret=KEY", 0)] {
        let page = log.query_of(&query(text), Some(&["data".into()])).await;
        assert_eq!(page.unwrap().records.len(), expected, "{text}");
    }
    assert!(!log.has_seen(&query("caller=bob")).await.unwrap());
    assert!(log.has_seen(&query("caller=ann")).await.unwrap());
}

async fn filled(store: Store) -> Log {
    let log = Log::open(Arc::new(store)).await.unwrap();
    log.append(events()).await.unwrap();
    finds_each(&log).await;
    let filler = Event::now(What::Limit { limit: Limit::Disk });
    log.append(vec![filler; BLOCK as usize]).await.unwrap();
    log.extend_index().await.unwrap();
    finds_each(&log).await;
    log
}

#[tokio::test(flavor = "multi_thread")]
async fn sled_finds_them_also_in_blocks_that_an_earlier_version_indexed() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Folder(folder.path().into())).await;
    let log = filled(store.unwrap()).await;
    let host = [vec![("host", "paste.test".to_owned())]];
    assert_eq!(log.indexed(&host).await.unwrap(), 1);

    let known = ["kind", "task", "caller"];
    let mut earlier = log.store().begin();
    earlier.delete(AUDIT_REINDEXED);
    let lines = log
        .store()
        .list::<crate::store::AuditFields>(&Range::of("audit"))
        .await;
    for (field, value) in lines.unwrap().iter().flat_map(|fields| fields.terms()) {
        if !known.contains(&field) {
            let postings = super::index::postings(&super::index::term(field, &value));
            earlier.delete(&super::keys::numbered(&postings, 0));
        }
    }
    assert!(earlier.commit().await.unwrap());
    finds_each(&log).await;
    log.extend_index().await.unwrap();
    assert_eq!(log.indexed(&host).await.unwrap(), 1);
    finds_each(&log).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_finds_them_before_and_after_the_migration() {
    let server = TestDatabase::start();
    let database = Location::Database(server.create("filtered"));
    let log = filled(Store::open_released(&database).await).await;
    log.store().adopt_restored().await.unwrap();
    assert!(log.store().tables().await.unwrap().is_some());
    finds_each(&log).await;
}
