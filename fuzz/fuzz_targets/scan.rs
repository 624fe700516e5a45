//! Every detector and container of the scanner, under each name that selects one.
#![no_main]

use std::io::Cursor;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use stockade_scan::{Scanner, Secrets};

const SECRET: &str = "a-decoy-value";

static SCANNER: LazyLock<Scanner> =
    LazyLock::new(|| Scanner::new(&Secrets::new([("KEY", SECRET)])));

fuzz_target!(|content: &[u8]| {
    let names: [&[u8]; 5] = [
        b"a",
        b"a.csv",
        b"a.svg",
        b"package.json",
        &content[..content.len().min(40)],
    ];
    let name = names[content.len() % names.len()];
    let (old, new) = content.split_at(content.len() / 2);
    stockade_scan::keeps_scripts(name, old, new);
    for finding in SCANNER.scan(name, true, Cursor::new(content)) {
        let shown = finding.detail + &finding.place;
        assert!(
            !shown.contains(SECRET) && !shown.contains(char::is_control),
            "{shown:?}"
        );
    }
});
