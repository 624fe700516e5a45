//! Long lists come a page at a time.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stockade_protocol::Blob;

use super::browser::Browser;
use crate::fleet::rig::Fleet;
use crate::harness::{Finish, stockade, wait_until};

#[test]
fn a_thousand_nodes_and_long_lists_are_paged() {
    let mut fleet = Fleet::start(&[]);
    let mut node = fleet.add_node("original", &[]);
    node.stop(Signal::SIGTERM);
    fleet.admin.await_state(&node.name, "offline");
    for _ in 0..60 {
        fleet
            .admin
            .post("/v1/runs", &[], &json!({"task": "undefined"}));
    }
    multiply(&mut fleet, &node.name);
    let browser = Browser::signed_in(&fleet.admin);

    browser.sees(".pager", "1–25 of 1,000");
    browser.sees(".tile.bad", "1 of 1,000");
    let rows = browser.texts(".grid tbody tr");
    assert_eq!(rows.len(), 25);
    assert!(
        rows[0].starts_with("node-555")
            && rows[0].contains("cloned")
            && rows[0].contains("a:1 and <b>:2"),
        "{rows:?}"
    );
    assert!(
        rows[1].starts_with("node-777") && rows[1].contains('✕'),
        "{rows:?}"
    );
    assert!(rows[1].contains("no safe grantable or writable list"));
    browser.press("Next");
    browser.sees(".pager", "26–50 of 1,000");
    browser.types("[type=search]", "node-998 offline");
    wait_until("one node is left", || {
        browser.texts(".grid tbody a") == ["node-998"]
    });

    for page in ["runs", "audit?kind=run_refused"] {
        browser.visit(page);
        browser.sees("h1", if page == "runs" { "Runs" } else { "Audit log" });
        browser.sees(".pager", "Older");
        let mut runs = browser.texts("tbody code a[href^='#/runs/']");
        assert_eq!(runs.len(), 50);
        browser.press("Older →");
        browser.sees(".pager", "Newest");
        runs.extend(browser.texts("tbody code a[href^='#/runs/']"));
        runs.sort();
        runs.dedup();
        assert_eq!(runs.len(), 60);
    }
    browser.types("[name=caller]", "nobody");
    browser.press("Search");
    browser.sees("main", "No record matches");
    assert_eq!(browser.errors(), [""; 0]);
}

/// Restores the fleet from a backup that has 999 copies of the node's records. One failed its suite.
fn multiply(fleet: &mut Fleet, id: &str) {
    let (backup, data) = (fleet.files.path("backup"), fleet.files.path("server"));
    fleet.server.stop(Signal::SIGTERM);
    stockade()
        .args(["backup", "--data", &data, &backup])
        .finish()
        .ok();
    let mut lines: Vec<String> = fs::read_to_string(&backup)
        .unwrap()
        .lines()
        .map(Into::into)
        .collect();
    lines.pop();
    for kind in ["node", "report"] {
        let key = format!(r#"["{kind}/{id}","#);
        let original = lines
            .iter()
            .find(|line| line.contains(&key))
            .unwrap()
            .clone();
        lines.extend((1..1000).map(|number| {
            let copy = original.replace(id, &format!("node-{number}"));
            if number == 777 {
                copy.replace("contained", "escaped")
            } else {
                copy
            }
        }));
    }
    let cloned = json!({"time": "2026-01-01T00:00:00Z", "addresses": ["a:1", "<b>:2"]});
    let record = json!({"cloned": cloned, "was_drained": false});
    lines.push(json!({"document": ["clone/node-555", record.to_string()]}).to_string());
    let end: Value = json!({"end": Blob::sha256(lines.concat().as_bytes())});
    fs::write(&backup, format!("{}\n{end}\n", lines.join("\n"))).unwrap();
    fs::remove_dir_all(&data).unwrap();
    stockade()
        .args(["restore", "--data", &data, &backup])
        .finish()
        .ok();
    fleet.restart(Signal::SIGTERM);
}
