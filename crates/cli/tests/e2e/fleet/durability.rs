//! No acknowledged revision is lost: not to `kill -9`, a full disk, a dead replica or a move.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::database::TestDatabase;
use super::namespace::Namespace;
use super::rig::{Caller, Daemon, Fleet, daemon, outcome, own_address, policy_folder};
use crate::harness::{Decoys, Finish, Ran, stockade, wait_until};

/// Pushes until a push fails or `most` are through. Returns each acknowledged revision's message.
fn push_many(
    files: &Decoys,
    round: &str,
    most: usize,
    call: impl Fn(&[&str]) -> Ran,
) -> BTreeMap<u64, String> {
    let pushes = (0..most).map_while(|index| {
        let message = format!("{round}-{index}");
        let folder = policy_folder(
            files,
            "many",
            &format!("// {message} {}", "padding ".repeat(4000)),
        );
        let ran = call(&["policy", "push", &folder, "--json", "-m", &message]);
        (ran.code == 0).then(|| (ran.json()["revision"].as_u64().unwrap(), message))
    });
    pushes.collect()
}

#[track_caller]
fn assert_history_has(history: &Value, acknowledged: &BTreeMap<u64, String>) {
    assert!(!acknowledged.is_empty());
    for (revision, message) in acknowledged {
        let kept = |entry: &Value| entry["revision"] == *revision && entry["message"] == *message;
        assert!(
            history.as_array().unwrap().iter().any(kept),
            "revision {revision} is lost: {history}"
        );
    }
}

/// The revision that a node's log shows it to have resumed at its last start.
fn resumed(node: &Daemon) -> u64 {
    let log = node.log();
    let (_, rest) = log
        .rsplit_once("resumed the stored revision revision=")
        .unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

fn survives_kills(flags: &[&str]) {
    let mut fleet = Fleet::start(flags);
    let (mut node, mut acknowledged) = (fleet.add_node("a", &[]), BTreeMap::new());
    for round in 0..3 {
        let (mut held, lifetime) = (0, Duration::from_millis(rand::random_range(50..400)));
        acknowledged.extend(push_many(
            &fleet.files,
            &format!("calm{round}"),
            1,
            |args| fleet.admin.call(args),
        ));
        std::thread::scope(|scope| {
            let pushes = scope.spawn(|| {
                push_many(&fleet.files, &round.to_string(), 100, |args| {
                    fleet.admin.call(args)
                })
            });
            std::thread::sleep(lifetime);
            held = fleet.admin.node(&node.name)["report"]["revision"]
                .as_u64()
                .unwrap();
            node.stop(Signal::SIGKILL);
            kill(fleet.server.pid(), Signal::SIGKILL).unwrap();
            acknowledged.extend(pushes.join().unwrap());
        });
        fleet.restart(Signal::SIGKILL);
        node = fleet.start_node("a", &[]);
        assert!(resumed(&node) >= held, "killed after {lifetime:?}");
    }
    let history = fleet.admin.json(&["policy", "history", "--limit", "1000"]);
    assert_history_has(&history, &acknowledged);
    assert_eq!(
        fleet.admin.result(&[], "true")["revision"],
        history[0]["revision"]
    );
}

#[test]
fn kills_at_random_moments_lose_no_revision_in_sled() {
    survives_kills(&[]);
}

#[test]
fn kills_at_random_moments_lose_no_revision_in_postgres() {
    let database = TestDatabase::start();
    survives_kills(&["--database-url", &database.create("kills")]);
}

#[test]
fn a_full_disk_stops_either_daemon_and_loses_no_revision() {
    let (files, host) = (Decoys::new(), Namespace::new());
    let [server_disk, node_disk] = ["server", "node"].map(|name| files.folder(name));
    let resize = |disk: &str, size| host.sh(&format!("mount -o remount,size={size} {disk}"));
    host.sh(&format!(
        "mount -t tmpfs -o size=2m disk {server_disk}; mount -t tmpfs -o size=1m disk {node_disk}"
    ));
    let start = |name: &str, flags: &[&str]| {
        let command = daemon(&[&[name, "--data", &files.path(name)], flags].concat());
        Daemon::start(
            &mut host.enter(&command),
            files.path(&format!("{name}.log")),
        )
    };
    let mut server = start("server", &[]);
    let admin = Caller::from_env_file(&format!("/proc/{}/root{server_disk}/env", host.id()));
    let call = |args: &[&str]| host.enter(&admin.command(args)).finish();
    let mut node = start("node", &["--join", call(&["fleet", "invite"]).ok()]);
    let listed = || call(&["fleet", "list", "--json"]).json()[0].clone();
    wait_until("the node is ready", || listed()["state"] == "ready");

    host.sh(&format!("cat /dev/zero > {node_disk}/filler || true"));
    let mut acknowledged = push_many(&files, "node", 1, call);
    node.fails_with("No space left");
    assert_eq!(
        listed()["report"]["revision"],
        1,
        "the node acknowledged what it had not stored"
    );

    acknowledged.extend(push_many(&files, "server", 200, call));
    server.fails_with("No space left");
    assert!(acknowledged.len() > 2);

    [&server_disk, &node_disk]
        .into_iter()
        .for_each(|disk| resize(disk, "64m"));
    let (_server, node) = (start("server", &[]), start("node", &[]));
    let history = call(&["policy", "history", "--json", "--limit", "1000"]).json();
    assert_history_has(&history, &acknowledged);
    assert!(resumed(&node) >= 1);
    assert_eq!(
        call(&["run", "--json", "--", "true"]).json()["revision"],
        history[0]["revision"]
    );
}

#[test]
fn with_two_replicas_killing_one_stops_neither_pushes_nor_runs() {
    let database = TestDatabase::start();
    let (url, addresses) = (database.create("replicas"), [own_address(), own_address()]);
    let flags = [
        "--database-url",
        &url,
        "--advertise",
        &addresses.join(","),
        "--runs-per-caller",
        "1",
    ];
    let [mut first, second] = std::thread::scope(|scope| {
        let starts = addresses.map(|address| scope.spawn(move || Fleet::start_at(address, &flags)));
        starts.map(|start| start.join().unwrap())
    });
    let (mut node, mut doomed) = (first.add_node("a", &[]), second.add_node("doomed", &[]));
    second.admin.await_state(&node.name, "ready");
    first.admin.await_state(&doomed.name, "ready");

    let revision = first.push("// through the first");
    assert_eq!(second.admin.result(&[], "true")["revision"], revision);
    first.admin.call(&["fleet", "revoke", &doomed.name]).ok();
    doomed.fails_with("revoked");

    let task = first.admin.hold(&[]);
    second
        .admin
        .bash(&[], "true")
        .finish()
        .fails(125, &["the most allowed"]);
    wait_until("the other replica counts the run", || {
        second.admin.node(&node.name)["running"] == 1
    });
    let id = second.admin.json(&["runs", "list"])[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    second.admin.call(&["runs", "cancel", &id]).ok();
    outcome(task).fails(125, &["cancelled by `admin`"]);

    first.server.stop(Signal::SIGKILL);
    let revision = second.push("// through the second");
    let result = second.admin.result(&[], "true");
    assert_eq!(
        (&result["exit_code"], &result["revision"]),
        (&json!(0), &json!(revision))
    );
    assert!(!node.has_ended());
}

#[test]
fn a_backup_moves_a_fleet_to_postgres_and_no_revision_goes_backwards() {
    let (mut fleet, database) = (Fleet::start(&[]), TestDatabase::start());
    let (node, ann) = (fleet.add_node("a", &[]), fleet.admin.user("ann", &[]));
    let (file, url) = (fleet.files.path("backup"), database.create("moved"));
    fleet.push("// in the backup");
    fleet.admin.call(&["backup", &file]).ok();
    assert!(!fs::read_to_string(&file).unwrap().contains(&ann.token));
    fleet.push("// after the backup");
    let forgotten = fleet.push(r#"forbid (principal, action == Action::"run", resource);"#);
    fleet.admin.await_state(&node.name, "ready");

    stockade()
        .args(["restore", &file, "--database-url", &url])
        .finish()
        .ok();
    fleet.restart_with(&["--database-url", &url]);
    fleet.admin.await_state(&node.name, "ready");
    let result = ann.result(&[], "true");
    assert_eq!(
        (&result["exit_code"], &result["revision"]),
        (&json!(0), &json!(forgotten + 1))
    );
}
