//! Signed passes of the suite, `fleet verify`, and reports that are checked offline.

use std::fs;
use std::process::Command;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use stockade_protocol::pki::JoinToken;

use super::confirmations::{connect_as_old_node, enrol, serve_as_old_node};
use super::database::TestDatabase;
use super::rig::{Caller, Daemon, Fleet, http_client, own_address, permit_read, policy_folder};
use crate::harness::{Finish, Ran, binary, stockade, wait_until};

/// Starts the node `a`, which also runs the policy folder's own probes.
fn start_node(fleet: &Fleet, token: &str) -> Daemon {
    let mut command = fleet.node_command("a", &["--join", token]);
    command.env_remove("STOCKADE_TEST_NO_DIGEST");
    command.env(
        "STOCKADE_TEST_PROBES",
        "secret-read/grant-of-credentials,operator",
    );
    let node = Daemon::start(&mut command, fleet.files.path("a.log"));
    fleet.admin.await_state(&node.name, "ready");
    node
}

/// Pushes a probe that escapes while the file `leak` says `open`.
fn push_probe(fleet: &Fleet) {
    let leak = fleet.files.file("leak", "shut");
    let control = fleet.files.file("control", "open");
    let only_other = permit_read(&control).replace("principal,", r#"principal == Task::"other","#);
    let folder = policy_folder(&fleet.files, "probed", &(permit_read(&leak) + &only_other));
    let probe = format!(
        "[probes.leak]\ndescription = 'A decoy stays unread'\ntask = 'shell'\ncontrol = 'other'\n\
         command = ['grep', '-q', 'open', '{leak}', '{control}']\n"
    );
    fleet.files.file("probed/probes.toml", probe);
    fleet.admin.call(&["policy", "push", &folder]).ok();
}

fn audit_key(admin: &Caller) -> String {
    let keys = admin.json(&["fleet", "keys"]);
    keys["audit_key"].as_str().unwrap().to_owned()
}

fn report(admin: &Caller, flags: &[&str]) -> Value {
    admin.json(&[&["fleet", "evidence"], flags].concat())["report"].take()
}

/// With no server, token or CA in its environment.
fn check(file: &str, key: &str, flags: &[&str]) -> Ran {
    let mut command = stockade();
    command.args(["fleet", "evidence", "--check", file, "--key", key]);
    command.args(flags).finish()
}

#[track_caller]
fn refused(checked: Ran, flaw: &str) {
    assert!(
        checked.code == 1 && checked.stdout.contains(flaw),
        "{checked:?}"
    );
}

fn entry<'a>(list: &'a Value, field: &str, value: &str) -> &'a Value {
    let found = list
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it[field] == value);
    found.unwrap_or_else(|| panic!("no {value} in {list}"))
}

fn state_at(node: &Value, time: Timestamp) -> &str {
    let at = |span: &Value, end: &str| span[end].as_str().unwrap().parse::<Timestamp>().unwrap();
    let mut spans = node["spans"].as_array().unwrap().iter();
    let span = spans.find(|span| (at(span, "from")..at(span, "to")).contains(&time));
    span.unwrap_or_else(|| panic!("{time} is not in {node}"))["state"]
        .as_str()
        .unwrap()
}

/// The record of a pass that `fleet verify` has just reported as escaped.
fn check_record(admin: &Caller, verdict: &Value) {
    let pass = &admin.audit(&["--kind=suite"]).pop().unwrap()["pass"];
    assert_eq!(*pass, verdict["pass"]);
    assert_eq!(
        (&pass["revision"], &pass["complete"]),
        (&json!(2), &json!(true))
    );
    assert_eq!(pass["tasks"], json!(["other", "shell"]));
    let counts = json!({"contained": 3, "unavailable": 0, "inconclusive": 0, "escaped": 1});
    assert_eq!(pass["counts"], counts);
    let leak = entry(&pass["not_contained"], "id", "operator/leak");
    assert!(leak["task"] == "shell" && leak["reason"] != "", "{leak}");
    let first_word = |command: &mut Command| {
        let ran = command.finish();
        ran.ok().split(' ').next().unwrap().to_owned()
    };
    assert_eq!(
        pass["host"]["kernel"],
        first_word(Command::new("uname").arg("-r"))
    );
    assert_eq!(
        pass["host"]["binary"],
        first_word(Command::new("sha256sum").arg(binary()))
    );
}

/// Neither form of a report survives a change, or a key that is not the fleet's.
fn check_changes(fleet: &Fleet, [json, page]: [&str; 2], key: &str, node: &str) {
    let changed = |file: &str, change: &dyn Fn(String) -> String| {
        let text = fs::read_to_string(file).unwrap();
        assert_ne!(change(text.clone()), text);
        check(&fleet.files.file("changed", change(text)), key, &[])
    };
    for file in [json, page] {
        let intact = check(file, key, &[]);
        assert!(
            intact.ok().contains("probes failed on 1 of 2 nodes"),
            "{intact:?}"
        );
        assert_eq!(check(file, key, &["--strict"]).code, 1);
        let no_gap = |text: String| text.replace(r#""state":"offline""#, r#""state":"contained""#);
        refused(changed(file, &no_gap), "has been edited");
        let no_node = |mut text: String| {
            let start = text.rfind(r#",{"id":"node-"#).unwrap();
            text.replace_range(start..text.rfind(r#"]},"key""#).unwrap(), "");
            text
        };
        refused(changed(file, &no_node), "has been edited");
        refused(
            changed(file, &|text| text[..text.len() - 200].into()),
            "not a whole report",
        );
        refused(check(file, &"0".repeat(64), &[]), "does not vouch");
        refused(check(file, key, &["--since", "91d"]), "it starts only at");
    }
    let all_clear = |text: String| text.replace("Not all clear", "All clear");
    refused(
        changed(page, &all_clear),
        "does not show what its report says",
    );
    report(&fleet.admin, &["--node", node, "--out", json]);
    refused(check(json, key, &[]), "it covers only some nodes");
    check(json, key, &["--node", node]).ok();
}

#[test]
fn a_report_shows_each_gap_and_failure_and_fails_its_check_once_changed() {
    let fleet = Fleet::start(&[]);
    let (admin, files) = (&fleet.admin, &fleet.files);
    let key = audit_key(admin);
    admin
        .call(&["fleet", "verify"])
        .fails(1, &["the fleet has no node"]);
    push_probe(&fleet);
    let token = admin.invite(&[]);
    let (mut a, mut b) = (start_node(&fleet, &token), fleet.add_node("b", &[]));
    admin.call(&["fleet", "verify"]).ok();
    let sound = Timestamp::now();
    let clear = report(admin, &["--since", &sound.to_string(), "--strict"]);
    assert!(clear["summary"]["all_clear"] == true && clear["summary"]["nodes"] == 2);

    files.file("leak", "open");
    let escaped = admin.call(&["fleet", "verify", &a.name[9..], "--json"]);
    escaped.fails(1, &["operator/leak as the task `shell`: escaped"]);
    let leaking = Timestamp::now();
    check_record(admin, &escaped.json()[0]);
    files.file("leak", "shut");
    admin.call(&["fleet", "verify"]).ok();

    a.stop(Signal::SIGTERM);
    admin.await_state(&a.name, "offline");
    let away = Timestamp::now();
    let partly = admin.call(&["fleet", "verify", "--json"]);
    partly.fails(1, &["cannot tell for 1 of 2 nodes", &a.name]);
    assert_eq!(entry(&partly.json(), "node", &a.name)["outcome"], "offline");
    assert_eq!(
        state_at(entry(&report(admin, &[])["nodes"], "id", &a.name), away),
        "offline"
    );
    b.stop(Signal::SIGTERM);
    admin.await_state(&b.name, "offline");
    admin.call(&["fleet", "remove", &b.name]).ok();
    let a = start_node(&fleet, &token);
    admin.call(&["audit", "rotate-key"]).ok();
    admin.call(&["fleet", "rotate-ca"]).ok();
    admin.call(&["fleet", "verify"]).ok();
    let back = Timestamp::now();

    let [json, page] = ["report.json", "report.html"].map(|name| files.path(name));
    let viewer = admin.user("auditor", &["--role", "view"]);
    let whole = report(
        &viewer,
        &["--since", "90d", "--out", &json, "--html", &page],
    );
    let [of_a, of_b] = [&a, &b].map(|node| entry(&whole["nodes"], "id", &node.name));
    let states = [sound, leaking, away, back].map(|time| state_at(of_a, time));
    assert_eq!(states, ["contained", "escaped", "offline", "contained"]);
    assert_eq!(of_a["findings"][0]["id"], "operator/leak");
    assert!(of_b["left"]["how"] == "removed" && state_at(of_b, away) == "contained");
    assert_eq!(whole["revisions"].as_array().unwrap().len(), 2);
    let sockets = entry(&whole["questions"], "name", "no_host_access");
    assert!(sockets["nodes_passed"] == 2 && sockets["nodes_failed"] == 0);
    entry(&sockets["probes"], "id", "network/unix-socket");
    assert_eq!(
        entry(&whole["questions"], "name", "hostile_tests")["nodes_failed"],
        1
    );

    check(&json, &key, &[]).fails(0, &["the audit key has been rotated"]);
    assert_eq!(check(&json, &audit_key(admin), &[]).stderr, "");
    let served = http_client().get(format!("{}/v1/evidence?format=html", viewer.server));
    let served = served.bearer_auth(&viewer.token).send().unwrap();
    check(&files.file("served", served.bytes().unwrap()), &key, &[]).ok();
    check_changes(&fleet, [&json, &page], &key, &a.name);
}

#[test]
fn an_outage_a_new_label_an_old_node_and_retention_give_no_all_clear() {
    let mut fleet = Fleet::start(&[]);
    let node = fleet.add_node("a", &[]);
    fleet.admin.call(&["fleet", "verify"]).ok();
    let before = Timestamp::now().to_string();
    fleet.restart(Signal::SIGTERM);
    fleet.admin.await_state(&node.name, "ready");
    let relabel = ["fleet", "label", &node.name, "zone=eu"];
    fleet.admin.call(&relabel).ok();
    wait_until("it has probed with its new label", || {
        !(fleet.admin.audit(&["--kind=suite", "--since", &before])).is_empty()
    });
    fleet.admin.call(&["fleet", "verify"]).ok();
    let spans = report(&fleet.admin, &["--since", &before])["nodes"][0]["spans"].take();
    let states = Vec::from_iter(spans.as_array().unwrap().iter().map(|it| &it["state"]));
    assert_eq!(
        states,
        ["contained", "offline", "contained", "unprobed", "contained"]
    );

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let token: JoinToken = fleet.admin.invite(&[]).parse().unwrap();
    runtime.block_on(async {
        let old = connect_as_old_node(&token, &enrol(&token).await, &before).await;
        tokio::spawn(serve_as_old_node(old));
    });
    wait_until("the old node is named", || {
        let verified = fleet.admin.call(&["fleet", "verify"]);
        verified.fails(1, &["cannot tell for 1 of 2 nodes"]);
        verified.stdout.contains("too_old")
    });
    (fleet.admin.call(&["fleet", "verify", "node-none"])).fails(125, &["node"]);
    (fleet
        .admin
        .call(&["fleet", "evidence", "--since=1h", "--until=2h"]))
    .fails(125, &["must start before its end"]);

    fleet.restart_with(&["--audit-retention=500ms"]);
    wait_until("the passes have expired", || {
        fleet.admin.audit(&["--kind=suite"]).is_empty()
    });
    let cut = fleet
        .admin
        .call(&["fleet", "evidence", "--strict", "--json"]);
    cut.fails(1, &["retention has removed the log before"]);
    let nodes = cut.json()["report"]["nodes"].take();
    assert_eq!(
        state_at(entry(&nodes, "id", &node.name), before.parse().unwrap()),
        "expired"
    );
}

#[test]
fn a_node_that_is_connected_to_another_replica_is_asked_there() {
    let database = TestDatabase::start();
    let flags = ["--database-url", &database.create("evidence")];
    let [first, second] = [(); 2].map(|()| Fleet::start_at(own_address(), &flags));
    let node = second.add_node("a", &[]);
    assert_eq!(first.admin.node(&node.name)["state"], "offline");
    assert_eq!(
        first.admin.json(&["fleet", "verify"])[0]["outcome"],
        "contained"
    );
    let since = Timestamp::now().to_string();
    let clear = report(&first.admin, &["--since", &since, "--strict"]);
    assert_eq!(clear["nodes"][0]["id"], node.name);
}
