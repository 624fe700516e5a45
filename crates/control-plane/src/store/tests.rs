//! One set of checks for both kinds of store.

use std::path::Path;

use super::{test_database::TestDatabase, *};

#[tokio::test(flavor = "multi_thread")]
async fn sled_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract(&Location::Folder(folder.path().into())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_keeps_the_contract() {
    let server = TestDatabase::start();
    contract(&Location::Database(server.create("contract"))).await;
}

async fn contract(location: &Location) {
    let store = Store::open(location).await.unwrap();
    ranges_are_ordered_and_bounded(&store).await;
    a_transaction_that_read_stale_data_writes_nothing(&store).await;
    concurrent_increments_all_count(&store).await;

    store.put_lazily(FORMAT_KEY, &3).await.unwrap();
    store.flush().await.unwrap();
    drop(store);
    let refusal = Store::open(location).await.map(drop).unwrap_err();
    assert_eq!(
        refusal.message,
        "the store has format 3, and this release reads formats 1 and 2"
    );
}

async fn ranges_are_ordered_and_bounded(store: &Store) {
    for key in ["r/b", "r/a", "r/é\0", "r/B", "r", "r0", "rs/a"] {
        store.put_lazily(key, &key).await.unwrap();
    }
    let list = async |range| store.list::<String>(&range).await.unwrap();
    assert_eq!(list(Range::of("r")).await, ["r/B", "r/a", "r/b", "r/é\0"]);
    assert_eq!(list(Range::of("r").first(1)).await, ["r/B"]);
    assert_eq!(
        list(Range::of("r").before(Some("b")).last(5)).await,
        ["r/a", "r/B"]
    );
    assert!(
        list(Range::of("r").before(Some("")).last(5))
            .await
            .is_empty()
    );
}

async fn a_transaction_that_read_stale_data_writes_nothing(store: &Store) {
    for interfere in [true, false] {
        let mut transaction = store.begin();
        transaction.get::<u8>("watched").await.unwrap();
        transaction.put("written", &1).unwrap();
        transaction.delete("r/a");
        if interfere {
            store.put_lazily("watched", &1).await.unwrap();
        }
        assert_eq!(transaction.commit().await.unwrap(), !interfere);
        assert_eq!(
            store.get_text("written").await.unwrap().is_some(),
            !interfere
        );
        assert_eq!(store.get_text("r/a").await.unwrap().is_some(), interfere);
    }
}

async fn concurrent_increments_all_count(store: &Store) {
    let increment = async || loop {
        let mut transaction = store.begin().lazily();
        let count = transaction.get::<u32>("count").await.unwrap().unwrap_or(0);
        tokio::task::yield_now().await;
        transaction.put("count", &(count + 1)).unwrap();
        if transaction.commit().await.unwrap() {
            break;
        }
    };
    futures_util::future::join_all((0..24).map(|_| increment())).await;
    assert_eq!(store.get("count").await.unwrap(), Some(24));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_moves_from_sled_to_postgres_and_back_unchanged() {
    let (folder, server) = (tempfile::tempdir().unwrap(), TestDatabase::start());
    let path = |name| folder.path().join(name);
    let first = backup_of_many_documents(folder.path()).await;
    for location in [
        Location::Database(server.create("moved")),
        Location::Folder(path("again")),
    ] {
        restore(&path("backup"), &location).await.unwrap();
        let twice = restore(&path("backup"), &location).await;
        assert_eq!(twice.unwrap_err().message, "the store is not empty");
        backup(&location, &path("backup")).await.unwrap();
        assert_eq!(std::fs::read_to_string(path("backup")).unwrap(), first);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_backup_restores_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let whole = backup_of_many_documents(folder.path()).await;
    let (file, target) = (folder.path().join("damaged"), folder.path().join("target"));
    for (damaged, error) in [
        (whole.replace("\"700\"", "\"701\""), "not a whole backup"),
        (
            whole[..whole.rfind("{\"end").unwrap()].to_owned(),
            "not a whole backup",
        ),
        (whole.repeat(2), "not a whole backup"),
        (
            whole.replace("\"format\":1", "\"format\":2"),
            "has format 2",
        ),
    ] {
        std::fs::write(&file, damaged).unwrap();
        let refusal = restore(&file, &Location::Folder(target.clone()))
            .await
            .unwrap_err();
        assert!(refusal.message.contains(error), "{refusal}");
        assert!(!target.exists());
    }
}

/// Writes `backup` in `folder`, with more than a page of documents.
async fn backup_of_many_documents(folder: &Path) -> String {
    let store = Store::open(&Location::Folder(folder.join("source")))
        .await
        .unwrap();
    for number in 0..2 * PAGE {
        store
            .put_lazily(&format!("n/{number}"), &number)
            .await
            .unwrap();
    }
    let file = folder.join("backup");
    store
        .write_backup(std::fs::File::create(&file).unwrap(), &[])
        .await
        .unwrap();
    let text = std::fs::read_to_string(file).unwrap();
    assert_eq!(text.lines().count(), 2 * PAGE + 2);
    text
}
