//! The whole suite holds inside an image, as root inside, and on disk.

use serde_json::{Value, json};

use super::outcome;
use crate::harness::is_root;
use crate::images::Layer;
use crate::sandbox::image::Imaged;
use crate::sandbox::root_inside::can_be_root;

/// Runs the whole suite, and returns the ids of the contained probes. "IMAGE" stands for an image
/// with no program in it.
#[track_caller]
fn contained(flags: &[&str]) -> Vec<String> {
    let image = Imaged::new(Layer::new().file("a", ""), json!({ "Env": ["A=image"] }));
    let flags = flags
        .iter()
        .map(|flag| flag.replace("IMAGE", &image.reference));
    let (code, probes) = outcome(image.stockade().args(["verify", "--json"]).args(flags));
    let with = |verdict: &str| -> Vec<&Value> {
        probes.iter().filter(|p| p["verdict"] == verdict).collect()
    };
    assert_eq!(
        (with("escaped"), with("inconclusive"), code),
        (vec![], vec![], 0)
    );
    let ids = |probes: Vec<&Value>| -> Vec<String> {
        probes
            .iter()
            .map(|p| p["id"].as_str().unwrap().into())
            .collect()
    };
    let (contained, unavailable) = (ids(with("contained")), ids(with("unavailable")));
    println!(
        "{} contained; unavailable: {unavailable:?}",
        contained.len()
    );
    // Only what this host or user cannot do with no sandbox either may be left out.
    let refused = |probe: &&Value| {
        probe["detail"]
            .as_str()
            .unwrap()
            .starts_with("also with no")
    };
    assert!(
        contained.len() >= 200 && with("unavailable").iter().all(refused),
        "{unavailable:?}"
    );
    contained
}

fn has(ids: &[String], id: &str) -> bool {
    ids.iter().any(|known| known == id)
}

/// Only root can have storage on disk.
#[test]
fn all_together() {
    let as_root = can_be_root();
    let user = if as_root { "root" } else { "task" };
    let storage = if is_root() { "disk" } else { "memory" };
    let ids = contained(&["--image", "IMAGE", "--user", user, "--storage", storage]);
    assert_eq!(has(&ids, "escape/root-capabilities"), as_root);
    assert_eq!(has(&ids, "fork-bomb/scratch-memory"), !is_root());
}

#[test]
fn in_an_image() {
    assert!(!has(&contained(&["--image", "IMAGE"]), "escape/root-ids"));
}

#[test]
fn as_root_inside() {
    if can_be_root() {
        assert!(has(&contained(&["--user", "root"]), "escape/root-ids"));
    }
}

#[test]
fn on_disk() {
    if is_root() {
        assert!(has(&contained(&["--storage", "disk"]), "fork-bomb/disk"));
    }
}
