//! The repository of runs gives the same answers in every layout, and on the way between them.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use stockade_protocol::{
    link::Requester,
    run::{RunId, RunRequest, RunResult, Status},
};

use super::record::{Idempotency, PRUNE_PAGE, Record, Records};
use crate::{
    error::Error,
    store::{
        Location, Range, Store, backup, restore,
        test_database::{Pooler, TestDatabase},
    },
    wire::{Page, Run, RunQuery},
};

const HOUR: Duration = Duration::from_secs(3600);
const KINDS: [&str; 6] = [
    "run",
    "active",
    "owned",
    "idempotency",
    "team-run",
    "team-active",
];
const OWNERS: [&str; 3] = ["ann", "bob", "nul\0"];

async fn open(location: &Location) -> (Arc<Store>, Records) {
    let store = Arc::new(Store::open(location).await.unwrap());
    (store.clone(), Records::new(store))
}

fn folder(path: &Path) -> Location {
    Location::Folder(path.to_owned())
}

fn caller(name: &str) -> Requester {
    Requester {
        name: name.into(),
        groups: Vec::new(),
        via: None,
    }
}

/// A run on the node `a`, under an idempotency key of its own.
fn record(caller: Requester, task: &str, started: Timestamp) -> Record {
    let id = RunId::generate();
    let key = Idempotency::new(&caller, &id.to_string(), &RunRequest::default()).unwrap();
    let run = Run {
        id,
        caller,
        task: task.into(),
        node: "a".into(),
        started,
        open: false,
        result: None,
    };
    Record::new(run, 1, Some(key))
}

async fn start(records: &Records, started: Timestamp) -> Record {
    let record = record(caller("ann"), "shell", started);
    assert!(records.insert(&record).await.unwrap());
    record
}

async fn finish(records: &Records, id: RunId, status: Status) {
    let result = RunResult::new(id, "shell", "a", 1, status);
    records.finish("a", &result).await.unwrap();
}

#[tokio::test]
async fn pruning_forgets_only_old_finished_runs_and_frees_their_keys() {
    let (data, server) = (tempfile::tempdir().unwrap(), TestDatabase::start());
    for location in [
        folder(data.path()),
        Location::Database(server.create("pruned")),
    ] {
        let ((_, records), cutoff) = (open(&location).await, Timestamp::now());
        let unfinished = start(&records, cutoff - HOUR).await;
        let old = start(&records, cutoff - HOUR).await;
        let recent = start(&records, cutoff + HOUR).await;
        for record in [&old, &recent] {
            finish(&records, record.run.id, Status::Exited).await;
        }

        assert!(records.prune(cutoff).await.unwrap());
        assert!(!records.prune(cutoff).await.unwrap());
        let owned = records
            .list(Some(("ann", &[])), &Page::default())
            .await
            .unwrap();
        for (record, kept) in [(unfinished, true), (old, false), (recent, true)] {
            let (id, key) = (record.run.id, record.idempotency.unwrap());
            assert_eq!(records.find(id).await.unwrap().is_some(), kept);
            assert_eq!(records.first_run(&key).await.unwrap(), kept.then_some(id));
            assert_eq!(owned.iter().any(|run| run.id == id), kept);
        }
    }
}

#[tokio::test]
async fn a_pruned_run_leaves_no_document_even_behind_a_page_of_unfinished_ones() {
    let data = tempfile::tempdir().unwrap();
    let ((store, records), cutoff) = (open(&folder(data.path())).await, Timestamp::now());
    let mut ids = BTreeSet::new();
    for _ in 0..PRUNE_PAGE + 5 {
        ids.insert(start(&records, cutoff - HOUR).await.run.id);
    }
    for id in ids.into_iter().skip(PRUNE_PAGE) {
        finish(&records, id, Status::Exited).await;
    }
    while records.prune(cutoff).await.unwrap() {}
    for kind in &KINDS[..4] {
        let documents = store.scan_text(&Range::of(kind)).await.unwrap();
        assert_eq!(documents.len(), PRUNE_PAGE, "{kind}");
    }
}

/// Sled is the model. Each step of the migration is made by a new replica, as after a crash, and
/// the two that write and read learn of it only by themselves. All go through pgbouncer.
#[tokio::test(flavor = "multi_thread")]
async fn runs_that_change_during_the_migration_end_up_as_in_sled() {
    let (data, server) = (tempfile::tempdir().unwrap(), TestDatabase::start());
    server.create("migrated");
    let pooler = Pooler::start(&server);
    let database = Location::Database(pooler.url("migrated"));
    let writer = Records::new(Arc::new(Store::open_released(&database).await));
    let (store, reader) = open(&database).await;
    let (sled, model) = open(&folder(&data.path().join("model"))).await;
    model.extend_index().await.unwrap();
    let (mut random, mut ids) = (StdRng::seed_from_u64(19), Vec::new());
    let mut change = async |times| {
        for _ in 0..times {
            change_one(&mut random, &mut ids, [&model, &writer]).await;
        }
        assert_eq!(answers(&reader).await, answers(&model).await);
    };
    change(120).await;
    let mut steps = 0;
    while open(&database).await.0.migrate_a_step().await.unwrap() {
        change(15).await;
        steps += 1;
    }
    assert!(steps > 3, "the runs fit one page");
    store.adopt_restored().await.unwrap();
    change(60).await;
    assert!(store.scan_text(&Range::of("run")).await.unwrap().is_empty());

    let (file, restored) = (
        data.path().join("backup"),
        folder(&data.path().join("restored")),
    );
    backup(&database, &file).await.unwrap();
    restore(&file, &restored).await.unwrap();
    let (restored, records) = open(&restored).await;
    // A backup has no lists for searches, so these answers come first without them.
    for _ in 0..2 {
        assert_eq!(answers(&records).await, answers(&model).await);
        records.extend_index().await.unwrap();
    }
    let lists = Range::of("run-by");
    for (key, _) in restored.scan_text(&lists).await.unwrap() {
        assert!(sled.get_text(&key).await.unwrap().is_some(), "{key}");
    }
    for range in KINDS.map(Range::of) {
        let documents = restored.scan_text(&range).await.unwrap();
        assert_eq!(documents, sled.scan_text(&range).await.unwrap());
    }
    let again = Location::Database(server.create("again"));
    restore(&file, &again).await.unwrap();
    let (store, records) = open(&again).await;
    assert!(store.tables().await.unwrap().is_some());
    assert_eq!(answers(&records).await, answers(&model).await);
}

/// Makes the same change in each repository.
async fn change_one(random: &mut StdRng, ids: &mut Vec<RunId>, repositories: [&Records; 2]) {
    let choice = if ids.len() < 70 {
        0
    } else {
        random.random_range(0..6)
    };
    let mut name = || OWNERS[random.random_range(0..3)];
    let (mut requester, via) = (caller(name()), name());
    requester.via = (via == "bob").then(|| via.into());
    let task = ["shell", "web/build", "data/load"][random.random_range(0..3)];
    let mut new = record(requester, task, Timestamp::now());
    (new.run.open, new.memory_bytes) = (random.random(), random.random_range(1..100));
    if choice == 0 {
        ids.push(new.run.id);
    }
    let id = ids[random.random_range(0..ids.len())];
    for records in repositories {
        match choice {
            0 => assert!(records.insert(&new).await.unwrap()),
            1 => finish(records, id, Status::Exited).await,
            2 | 3 => finish(records, id, Status::Lost).await,
            4 => drop(records.recover("a", id).await.unwrap()),
            _ => {
                if let Some(record) = records.get(id).await.unwrap() {
                    records.remove(&record).await.unwrap();
                }
            }
        }
    }
}

async fn answers(records: &Records) -> Vec<Value> {
    let page = |before: Option<String>, limit| Page {
        before,
        limit: Some(limit),
    };
    let all = records.list(None, &page(None, 1000)).await.unwrap();
    let mut active = records.active().await.unwrap();
    active.sort_by_key(|run| run.id);
    let mut answers = vec![json!(all), json!(active)];
    searches_find_what_a_scan_would(records, &all).await;
    let teams = ["web".to_owned(), "data".to_owned()];
    for (nth, owner) in OWNERS.into_iter().enumerate() {
        answers.push(json!(records.sandboxes(Some(owner)).await.unwrap()));
        answers.push(json!(records.count_active(&caller(owner)).await.unwrap()));
        for before in [None, Some(all[20].id.to_string()), Some("1\0".into())] {
            let whose = Some((owner, &teams[..nth]));
            answers.push(json!(records.list(whose, &page(before, 7)).await.unwrap()));
        }
    }
    let refuse = |held: &[u64]| Err(Error::busy(held.iter().sum::<u64>()));
    let wanted = record(caller("ann"), "web/build", Timestamp::now());
    let refusal = records.insert_if(&wanted, "web", refuse).await.unwrap_err();
    answers.push(json!(refusal.message));
    answers
}

type Matches<'a> = &'a (dyn Fn(&Run) -> bool + Sync);

async fn searches_find_what_a_scan_would(records: &Records, all: &[Run]) {
    let (id, web) = (all[9].id.to_string(), ["web".to_owned()]);
    let state = |run: &Run| run.result.as_ref().map(|result| result.status);
    let is_anns = |run: &Run| run.caller.name == "ann";
    let cases: [(Value, Matches); 6] = [
        (json!({"state": "running,lost", "node": "a"}), &|run| {
            state(run).is_none_or(|status| status == Status::Lost)
        }),
        (json!({"caller": "ann", "state": "exited"}), &|run| {
            is_anns(run) && state(run) == Some(Status::Exited)
        }),
        (json!({"caller": "bob", "task": "shell"}), &|run| {
            (run.caller.name == "bob" || run.caller.via.is_some()) && run.task == "shell"
        }),
        (json!({"team": "data", "node": "b"}), &|_| false),
        (json!({"id": id[18..].to_lowercase()}), &|run| {
            run.id == all[9].id
        }),
        (json!({"id": id[..9]}), &|run| {
            run.id.to_string().starts_with(&id[..9])
        }),
    ];
    let page = Page {
        before: Some(all[2].id.to_string()),
        limit: Some(5),
    };
    for (query, matches) in cases {
        let query: RunQuery = serde_json::from_value(query).unwrap();
        for whose in [None, Some(("ann", &web[..]))] {
            let is_seen = |run: &Run| run.caller.owner() == "ann" || run.task == "web/build";
            let expected = all[3..]
                .iter()
                .filter(|run| matches(run) && (whose.is_none() || is_seen(run)));
            let expected = Vec::from_iter(expected.take(5));
            let found = records.search(whose, &query, &page).await.unwrap();
            assert_eq!(json!(found), json!(expected), "{query:?} {whose:?}");
        }
    }
}
