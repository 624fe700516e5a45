//! The fleet's keys: what a stolen backup gives away, and how it is taken back.

mod at_rest;
mod callers;
mod rotation;
mod runbook;
mod thieves;

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::fleet::rig::Fleet;
use crate::harness::{Decoys, Finish};

/// The store's documents, as someone who has stolen a backup reads them.
fn stolen(fleet: &Fleet) -> BTreeMap<String, String> {
    let file = fleet.files.path("stolen");
    fleet.admin.call(&["backup", &file]).ok();
    let backup = std::fs::read_to_string(file).unwrap();
    let document = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        serde_json::from_value(line["document"].clone()).ok()
    };
    backup.lines().filter_map(document).collect()
}

/// The private keys that stand unencrypted in those documents.
fn plain_keys(documents: &BTreeMap<String, String>) -> Vec<String> {
    let places = [
        ("authority", "/key"),
        ("audit-key", ""),
        ("signing-key", ""),
        ("fleet", "/signing_key"),
    ];
    let plain = |(name, pointer): (&str, &str)| {
        let document: Value = serde_json::from_str(&documents[name]).unwrap();
        Some(document.pointer(pointer)?.as_str()?.to_owned())
    };
    places.into_iter().filter_map(plain).collect()
}

/// Makes a file with a key of age. Returns its path and its public half.
fn age_key(files: &Decoys, name: &str) -> (String, String) {
    let keygen = |args: &[&str]| Command::new("age-keygen").args(args).finish();
    let file = files.path(name);
    keygen(&["-o", &file]).ok();
    let public = keygen(&["-y", &file]).ok().to_owned();
    (file, public)
}

fn set_secret(fleet: &Fleet, name: &str) {
    let value = std::fs::File::open(fleet.files.file("value", "a decoy value")).unwrap();
    let mut set = fleet.admin.command(&["secret", "set", name]);
    set.stdin(value).finish().ok();
}
