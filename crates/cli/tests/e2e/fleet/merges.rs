//! A push that comes too late is merged, and a failed canary is tried again.

use std::fs;

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::rig::{Fleet, policy_folder};

#[test]
fn a_refused_folder_is_merged_and_a_stopped_canary_reopened() {
    let fleet = Fleet::start(&[]);
    let (admin, files) = (&fleet.admin, &fleet.files);
    let policy = |args: &[&str]| admin.call(&[&["policy"], args].concat());
    let read = |name: &str| fs::read_to_string(files.path(name)).unwrap();
    let base = policy_folder(files, "base", "");
    policy(&["push", &base]).ok();
    let mine = policy_folder(files, "mine", "// mine\n");
    let theirs = policy_folder(files, "theirs", "// theirs\n");
    files.file("theirs/more/new.cedar", "// new\n");
    policy(&["push", &theirs, "--base", "2"]).ok();

    policy(&["review", &mine, "--base", "2"]).fails(1, &["would undo", "revision 3"]);
    policy(&["push", &mine, "--base", "2"]).fails(125, &["policy merge DIR --base 2"]);
    policy(&["merge", &mine, "--base", "2"]).fails(1, &["two versions", "--base 3"]);
    assert_eq!(read("mine/more/new.cedar"), "// new\n");
    let conflict = "<<<<<<< your draft\n// mine\n=======\n// theirs\n>>>>>>> revision 3\n";
    assert!(read("mine/main.cedar").ends_with(conflict));
    policy(&["push", &mine, "--base", "3"]).fails(125, &["two versions"]);
    policy_folder(files, "mine", "// theirs\n// mine\n");
    policy(&["review", &mine, "--base", "3"]).ok();

    // The node gives no verdict, so the revision is on its canaries until it is stopped.
    let node = fleet.add_node("a", &[]);
    kill(node.pid(), Signal::SIGSTOP).unwrap();
    let pushed = policy(&["push", &mine, "--base", "3", "--canary", "100"]);
    let (during, stopped) = (policy(&["history"]), policy(&["rollback"]));
    kill(node.pid(), Signal::SIGCONT).unwrap();
    assert_eq!(pushed.ok(), "revision 4 is on its canaries");
    let in_force = during.ok().lines().filter(|line| line.contains("in force"));
    assert_eq!(Vec::from_iter(in_force.map(|line| &line[..1])), ["3"]);
    stopped.ok();
    fs::remove_dir_all(files.path("theirs/more")).unwrap();
    policy(&["push", &theirs]).ok();

    policy(&["merge", &mine, "--base", "4"]).fails(125, &["--keep-failed or --drop-failed"]);
    for (choice, end) in [("keep", "// mine\n"), ("drop", "// theirs\n")] {
        let (folder, flag) = (files.path(choice), format!("--{choice}-failed"));
        policy(&["pull", &folder, "--revision", "4"]).ok();
        let merged = admin.json(&["policy", "merge", &folder, "--base", "4", &flag]);
        assert_eq!(merged["base"], 6);
        assert!(read(&format!("{choice}/main.cedar")).ends_with(end));
        assert!(!fs::exists(format!("{folder}/more/new.cedar")).unwrap());
    }
    policy(&["push", &files.path("keep"), "--base", "6"]).ok();
    let text = policy(&["diff", "--text", "6", "7"]);
    text.fails(1, &[]);
    assert!(text.stdout.starts_with("--- a/main.cedar\n"), "{text:?}");
    assert!(text.stdout.ends_with(" // theirs\n+// mine\n"), "{text:?}");
    assert_eq!(policy(&["diff", "--text", "3", "5"]).ok(), "");
}

#[test]
fn a_bad_file_name_is_refused_in_plain_words() {
    let fleet = Fleet::start(&[]);
    for route in [
        "revisions",
        "drafts/review",
        "drafts/merge",
        "teams/a/explain",
    ] {
        let body = json!({"folder": {"../a.cedar": ""}});
        let (status, error) = fleet.admin.post(&format!("/v1/{route}"), &[], &body);
        let message = json!("`../a.cedar` cannot be the name of a policy file");
        assert_eq!((status, &error["message"]), (422, &message));
        assert!(error["hint"].as_str().unwrap().contains("relative path"));
    }
}
