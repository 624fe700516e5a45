//! `churn FOLDER`: rewrites a map's documents as fast as it can, for `cargo xtask power-cut store`.
//!
//! Commit number N always makes the same changes, so the map's whole content follows from the
//! number of the last. `xtask/src/power_cut/machine.rs` describes the files in the working directory.

use std::{
    collections::BTreeMap,
    error::Error,
    fs::{self, File},
    io::Write,
    ops::ControlFlow,
    path::Path,
};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use stockade_durable::{Map, Sizes};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SIZES: Sizes = Sizes {
    journal: 64 << 10,
    ahead: 16 << 10,
};
const KEYS: u32 = 4000;
const COUNT: &str = "count";

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).ok_or("usage: churn FOLDER")?;
    let (map, count) = open_and_check(Path::new(&folder)).inspect_err(|error| {
        fs::write("lost", format!("  {error}\n")).ok();
    })?;
    if fs::exists("last")? {
        return Ok(());
    }
    let mut acknowledged = File::options().append(true).open("acknowledged")?;
    fs::write("working", "")?;
    for number in count + 1.. {
        let (mut group, durable) = (map.begin(), number % 3 == 0);
        for (key, seed) in changes(number) {
            group.set(key, seed.map(document));
        }
        group.set(COUNT.into(), Some(number.to_string()));
        group.commit(durable)?;
        if durable {
            acknowledged.write_all(format!("commit {number}\n").as_bytes())?;
        }
    }
    Ok(())
}

fn open_and_check(folder: &Path) -> Result<(Map, u64)> {
    let map = Map::open(folder, SIZES)?;
    let count = map.get(COUNT)?.map_or(Ok(0), |text| text.parse())?;
    let acknowledged = fs::read_to_string("acknowledged")?;
    let last = acknowledged.split_whitespace().last();
    if count < last.map_or(Ok(0), str::parse)? {
        return Err(format!("the commits after {count}, up to {last:?}").into());
    }
    let mut expected = BTreeMap::new();
    (1..=count).for_each(|number| expected.extend(changes(number)));
    let mut wrong = Vec::new();
    map.dump(|key, text| {
        if key != COUNT && expected.remove(&key).flatten().map(document) != Some(text) {
            wrong.push(key);
        }
        ControlFlow::Continue(())
    })?;
    wrong.extend(
        expected
            .into_iter()
            .filter_map(|(key, seed)| seed.and(Some(key))),
    );
    match wrong.is_empty() {
        true => Ok((map, count)),
        false => Err(format!("the documents {wrong:?}").into()),
    }
}

/// Each key with the seed of its new document, or with none if it is removed.
fn changes(number: u64) -> impl Iterator<Item = (String, Option<u64>)> {
    let mut random = SmallRng::seed_from_u64(number);
    (0..10).map(move |_| {
        let key = format!("{:04}", random.random_range(0..KEYS));
        (key, random.random_ratio(4, 5).then(|| random.random()))
    })
}

/// One in 300 is too large for a page in sled.
fn document(seed: u64) -> String {
    let mut random = SmallRng::seed_from_u64(seed);
    let most = if random.random_ratio(1, 300) {
        4000
    } else {
        100
    };
    let words = 0..random.random_range(0..most);
    String::from_iter(words.map(|_| format!("{:x}", random.random::<u64>())))
}
