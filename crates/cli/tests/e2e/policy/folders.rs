//! Which files of a folder count, and what is said of the others.

use std::fs;

use serde_json::json;

use crate::fleet::rig::Fleet;
use crate::harness::{Decoys, Finish, Ran, stockade};

const FAILING_TEST: &str = "[[test]]\naction = 'run'\nexpect = 'deny'";

fn policy(args: &[&str]) -> Ran {
    stockade().arg("policy").args(args).finish()
}

#[test]
fn check_warns_of_each_file_that_has_no_effect() {
    let files = Decoys::new();
    let folder = files.policies("");
    policy(&["check", &folder, "--deny-warnings"]).ok();
    let idle = [
        ("ceiling.cedar", ""),
        ("ceiling.ceder", "forbid (principal, action, resource);"),
        ("teams/web/tasks.toml", "[tasks.web]"),
        ("tests/web/t.toml", FAILING_TEST),
    ];
    for (name, text) in idle {
        files.file(&format!("policies/{name}"), text);
    }
    let names = idle.map(|(name, _)| name);
    let report = policy(&["check", &folder, "--json"]).json();
    let warnings = report["warnings"].as_array().unwrap().iter();
    let warned: Vec<_> = warnings.map(|warning| &warning["file"]).collect();
    assert_eq!((&report["ok"], json!(warned)), (&json!(true), json!(names)));
    policy(&["check", &folder, "--deny-warnings"]).fails(1, &names);
    policy(&["explain", &folder, "run"]).ok();
}

#[test]
fn in_edition_2_nested_tests_guard_a_push_and_a_misplaced_file_stops_it() {
    let fleet = Fleet::start(&[]);
    let (files, folder) = (&fleet.files, fleet.files.policies(""));
    let push = || fleet.admin.call(&["policy", "push", &folder]);
    files.file("policies/tests/web/t.toml", FAILING_TEST);
    push().fails(0, &["`tests/web/t.toml` is ignored"]);

    files.file("policies/tasks.toml", "edition = 2\n[tasks.shell]");
    policy(&["test", &folder]).fails(1, &["tests/web/t.toml:1", "expected deny"]);
    push().fails(125, &["expected deny"]);
    files.file(
        "policies/tests/web/t.toml",
        FAILING_TEST.replace("deny", "allow"),
    );
    assert_eq!(push().ok(), "revision 3 is released");

    files.file("policies/web/tasks.toml", "[tasks.web]");
    push().fails(125, &["`web/tasks.toml` is ignored"]);
}

#[test]
fn a_link_out_of_the_folder_does_not_disclose_its_target() {
    let fleet = Fleet::start(&[]);
    let (files, folder) = (&fleet.files, fleet.files.policies(""));
    let target = files.file("outside/key", "hunter2 is a decoy\n");
    let link = files.link("policies/a.cedar", &target);
    for (command, code) in [("check", 1), ("fmt", 125), ("grant", 125), ("push", 125)] {
        let ran = fleet.admin.call(&["policy", command, &folder]);
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
        ran.fails(code, &["a.cedar", "link"]);
    }

    fs::write(&target, "forbid (principal, action, resource);").unwrap();
    assert!(
        policy(&["explain", &folder, "run"])
            .stdout
            .contains("forbidden by `a.cedar:1`")
    );

    // A ConfigMap's links stay inside it, and its mistakes are shown.
    fs::remove_file(link).unwrap();
    files.file("policies/..2026_01_01/a.cedar", "misspelt policy");
    files.link("policies/..data", "..2026_01_01");
    files.link("policies/a.cedar", "..data/a.cedar");
    policy(&["check", &folder]).fails(1, &["misspelt policy"]);
}
