//! Pushes, their history, and going back.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::rig::{Fleet, permit_read, policy_folder};
use crate::harness::{Finish, Ran};

#[test]
fn history_keeps_who_and_why_and_any_revision_can_be_pulled_or_restored() {
    let fleet = Fleet::start(&[]);
    let (_node, files) = (fleet.add_node("a", &[]), &fleet.files);
    let (ci, notes) = (
        fleet.admin.user("ci", &["--role", "author"]),
        files.file("shared/notes", "noted"),
    );
    let folder = policy_folder(files, "repo", &permit_read(&notes));
    let script = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t && git rev-parse HEAD";
    let commit = Command::new("sh")
        .args(["-c", script])
        .current_dir(&folder)
        .finish()
        .ok()
        .to_owned();
    ci.call(&[
        "policy",
        "push",
        &folder,
        "--wait",
        "-m",
        "Share \x1b]0;notes",
    ])
    .ok();
    fleet.push("");
    fleet
        .admin
        .call(&["run", "--", "cat", &notes])
        .fails(1, &[]);

    let entry = &ci.json(&["policy", "history"])[1];
    assert_eq!(
        (&entry["author"], &entry["commit"]),
        (&json!("ci"), &json!(commit))
    );
    let table = ci.call(&["policy", "history"]);
    assert!(
        table.ok().contains("]0;notes") && !table.ok().contains('\x1b'),
        "{table:?}"
    );

    let pulled = files.path("pulled");
    ci.call(&["policy", "pull", &pulled, "--revision", "2"])
        .ok();
    assert_eq!(
        fs::read(format!("{pulled}/main.cedar")).unwrap(),
        fs::read(format!("{folder}/main.cedar")).unwrap()
    );
    ci.call(&["policy", "pull", &pulled])
        .fails(125, &["not empty"]);

    assert_eq!(
        ci.call(&["policy", "rollback", "--wait"]).ok(),
        "revision 4 is released"
    );
    assert_eq!(
        fleet.admin.call(&["run", "--", "cat", &notes]).ok(),
        "noted"
    );
}

#[test]
fn a_push_whose_tests_fail_changes_nothing() {
    let fleet = Fleet::start(&[]);
    let folder = policy_folder(&fleet.files, "tested", "");
    for (expect, revisions) in [("allow", 1), ("deny", 2)] {
        let test = format!(
            "[[test]]\nname = \"srv\"\naction = \"read\"\nresource = \"/srv\"\nexpect = \"{expect}\"\n"
        );
        fleet.files.file("tested/tests/srv.toml", test);
        let ran = fleet.admin.call(&["policy", "push", &folder]);
        assert_eq!(
            ran.stderr.contains("tests/srv.toml"),
            revisions == 1,
            "{ran:?}"
        );
        assert_eq!(
            fleet.admin.json(&["policy", "history"])[0]["revision"],
            revisions
        );
    }
}

#[test]
fn of_pushes_from_the_same_base_only_one_gets_through() {
    let fleet = Fleet::start(&[]);
    let pushes = ["a", "b", "c", "d"].map(|name| {
        let folder = policy_folder(&fleet.files, name, &format!("// {name}"));
        let mut push = fleet
            .admin
            .command(&["policy", "push", &folder, "--base", "1", "-m", name]);
        (
            name,
            push.stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    });
    let mut winners = Vec::new();
    for (name, push) in pushes {
        match Ran::from(push.wait_with_output().unwrap()) {
            ran if ran.code == 0 => winners.push(json!(name)),
            ran => ran.fails(125, &["the newest revision is 2"]),
        }
    }
    let history = fleet.admin.json(&["policy", "history"]);
    let stored: Vec<Value> = history
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["message"].clone())
        .collect();
    assert_eq!(stored, [winners, vec![json!("First revision")]].concat());
    assert_eq!(stored.len(), 2);
}
