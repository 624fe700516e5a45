//! Held values stay out of everything that leaves a sandbox.

use std::fs;

use super::place::{Place, listed, tree};
use crate::harness::{Finish, Ran};

const VALUE: &str = "a-decoy-that-stockade-holds";

/// Runs a script whose workspace has the value in the file `leak`.
fn with_leak(place: &Place, flags: &[&str], script: &str) -> Ran {
    let leak = place.decoys.file("in/leak", VALUE);
    place
        .command(&[flags, &["--in", &leak]].concat(), script)
        .env("STOCKADE_SECRET_KEY", VALUE)
        .finish()
}

#[test]
fn streams_are_redacted_across_writes_and_otherwise_exact() {
    let place = Place::local("");
    let script = r"head -c 9 leak; sleep 0.1; tail -c +10 leak; printf ' \e]0;title\a a-decoy'; base64 leak >&2";
    let ran = with_leak(&place, &[], script);
    assert_eq!(
        (ran.ok(), ran.stderr.as_str()),
        (
            "[redacted:KEY] \x1b]0;title\x07 a-decoy",
            "[redacted:KEY]\n"
        )
    );
    assert_eq!(
        place.bash(&["--in", &place.path("in")], "cat leak").ok(),
        VALUE
    );
}

#[test]
fn files_names_and_patches_that_hold_a_value_are_withheld() {
    let place = Place::local("");
    let script = "od -An -tx1 leak | gzip >/output/packed; touch /output/file-$(cat leak); mkdir /output/$(cat leak); rm leak";
    let ran = with_leak(
        &place,
        &[
            "--json",
            "--out",
            &place.path("out"),
            "--patch",
            &place.path("patch"),
        ],
        script,
    );
    assert_eq!(ran.code, 123);
    for path in ["packed", "file-[redacted:KEY]", "leak"] {
        assert_eq!(listed(&ran.json(), path)["findings"][0]["kind"], "secret");
    }
    assert!(!ran.stdout.contains(VALUE));
    assert!(tree(place.path("out")).is_empty());
    assert_eq!(fs::read(place.path("patch")).unwrap(), b"");
}
