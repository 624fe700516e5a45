use std::{collections::BTreeMap, fs, io::ErrorKind};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

type Model = BTreeMap<String, String>;

/// No test writes this much, so each decides when to fold.
const RARE_FOLDS: Sizes = Sizes {
    journal: 1 << 30,
    ahead: 4096,
};
const CONSTANT_FOLDS: Sizes = Sizes {
    journal: 1,
    ahead: 0,
};

fn set(map: &Map, changes: impl IntoIterator<Item = (String, Option<String>)>) {
    let mut group = map.begin();
    for (key, value) in changes {
        group.set(key, value);
    }
    group.commit(false).unwrap();
}

fn dumped(map: &Map) -> Model {
    let mut all = Model::new();
    let collect = |key: String, value: String| {
        assert!(all.last_key_value().is_none_or(|(last, _)| *last < key));
        all.insert(key, value);
        ControlFlow::Continue(())
    };
    map.dump(collect).unwrap();
    all
}

/// Text that compresses to about half.
fn noise(random: &mut StdRng, bytes: usize) -> String {
    let words = (0..bytes / 16).map(|_| format!("{:016x}", random.random::<u64>()));
    words.collect()
}

fn random_key(random: &mut StdRng) -> String {
    let end = ["", "\0", "é"][random.random_range(0..3)];
    format!("{:03}{end}", random.random_range(0..400))
}

fn random_changes(random: &mut StdRng, model: &Model) -> Changes {
    if random.random_ratio(1, 8) {
        let doomed = model.range(random_key(random)..).take(300);
        return doomed.map(|(key, _)| (key.clone(), None)).collect();
    }
    let change = |_| {
        let value = match random.random_range(0..100) {
            0 => Some(noise(random, 60_000)),
            1..20 => None,
            size => Some(noise(random, (size - 20) * 20)),
        };
        (random_key(random), value)
    };
    (0..100).map(change).collect()
}

fn assert_agrees(map: &Map, model: &Model, random: &mut StdRng) {
    for _ in 0..10 {
        let (start, end) = (random_key(random), random_key(random));
        assert_eq!(map.get(&start).unwrap().as_ref(), model.get(&start));
        let (descending, limit) = (random.random::<bool>(), random.random_range(0..200));
        let mut expected = Vec::from_iter(model.iter().filter(|(k, _)| (&start..&end).contains(k)));
        if descending {
            expected.reverse();
        }
        let found = map.scan(&start..&end, descending, limit).unwrap();
        let found = found.iter().map(|(key, value)| (key, value));
        assert!(found.eq(expected.into_iter().take(limit)), "{start} {end}");
    }
}

#[test]
fn it_agrees_with_a_map_in_memory_across_folds_and_restarts() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), Model::new());
    let mut random = StdRng::seed_from_u64(1);
    for sizes in [CONSTANT_FOLDS, RARE_FOLDS, CONSTANT_FOLDS, RARE_FOLDS] {
        let map = Map::open(folder.path(), sizes).unwrap();
        for _ in 0..12 {
            assert_agrees(&map, &model, &mut random);
            let changes = random_changes(&mut random, &model);
            set(&map, changes.clone());
            for (key, value) in changes {
                match value {
                    Some(value) => model.insert(key, value),
                    None => model.remove(&key),
                };
            }
        }
        assert!(dumped(&map) == model);
    }
    let files = |name: &str| fs::read_dir(folder.path().join(name)).unwrap().count();
    let map = Map::open(folder.path(), RARE_FOLDS).unwrap();
    map.layers.fold().unwrap();
    assert!(files("v2/large") > 0);
    assert_eq!(files("v2/sled/blobs"), 0);
    set(&map, model.into_keys().map(|key| (key, None)));
    map.layers.fold().unwrap();
    assert_eq!(dumped(&map), Model::new());
    assert_eq!([files("v2/large"), files("v2/journal")], [0, 1]);
}

#[test]
fn a_dump_shows_one_moment_and_holds_up_no_commit() {
    let folder = tempfile::tempdir().unwrap();
    let map = Map::open(folder.path(), CONSTANT_FOLDS).unwrap();
    let all = |value: &str| {
        let change = |number| (format!("{number:03}"), Some(value.repeat(300)));
        Vec::from_iter((0..300).map(change))
    };
    set(&map, all("old"));
    map.layers.fold().unwrap();
    let mut seen = Vec::new();
    let overwrite = |_: String, value: String| {
        if seen.len() % 100 == 0 {
            set(&map, all("new"));
        }
        seen.push(value);
        ControlFlow::Continue(())
    };
    map.dump(overwrite).unwrap();
    assert!(seen == vec!["old".repeat(300); 300]);
    assert!(dumped(&map).values().all(|value| value.starts_with("new")));
}

#[test]
fn an_earlier_versions_database_opens_whole() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(2));
    let document = |n: usize| (format!("doc/{n}"), noise(&mut random, n * n * 20));
    let model = Model::from_iter((0..50).map(document));
    let earlier = sled::open(folder.path()).unwrap();
    for (key, value) in &model {
        earlier.insert(key, value.as_str()).unwrap();
    }
    drop(earlier);
    for _ in 0..2 {
        assert!(dumped(&Map::open(folder.path(), RARE_FOLDS).unwrap()) == model);
    }
}

#[test]
fn sled_that_was_rolled_back_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("v2/sled/db");
    let map = Map::open(folder.path(), RARE_FOLDS).unwrap();
    let before = fs::read(&file).unwrap();
    set(&map, [("key".into(), Some("value".into()))]);
    map.layers.fold().unwrap();
    drop(map);
    fs::write(&file, before).unwrap();
    let refusal = Map::open(folder.path(), RARE_FOLDS).map(drop).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidData, "{refusal}");
}
