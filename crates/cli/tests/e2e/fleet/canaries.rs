//! The suite on live nodes: it judges new revisions, and takes a broken host out of service.

use std::fs;

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::rig::{Daemon, Fleet, permit_read, policy_folder};
use crate::harness::{Finish, wait_until};

#[test]
fn a_revision_that_exposes_credentials_stops_at_its_canary() {
    let fleet = Fleet::start(&[]);
    let (nodes, admin) = (
        ["a", "b", "c"].map(|name| fleet.add_node(name, &[])),
        &fleet.admin,
    );
    let push = |cedar: &str| {
        let folder = policy_folder(&fleet.files, "candidate", cedar);
        admin.call(&["policy", "push", &folder, "--canary", "10", "--wait"])
    };
    let activated = |revision: u64| {
        let line = format!("activated a revision revision={revision}");
        nodes
            .iter()
            .filter(|node| node.log().contains(&line))
            .count()
    };
    let (notes, key) = (
        fleet.files.file("home/notes", "noted"),
        fleet.files.file("home/.ssh/id_decoy", "decoy"),
    );
    assert_eq!(push(&permit_read(&notes)).ok(), "revision 2 is released");
    assert_eq!(activated(2), 3);

    // The permit is for one group only, and the grant is judged whichever caller it is for.
    let exposure = permit_read(&fleet.files.path("home/.ssh"))
        .replace(';', r#" when { context.caller in Group::"staff" };"#);
    let ran = push(&exposure);
    ran.fails(1, &["secret-read/grant-of-credentials", ".ssh"]);
    assert_eq!(ran.stdout.trim(), "revision 3 was rolled back");
    wait_until("all nodes have the rollback", || activated(4) == 3);
    assert_eq!(activated(3), 1);
    admin.await_event("policy_released", "revision 2: its canaries passed");
    admin.await_event("policy_released", "revision 4: on node-");
    let history = admin.json(&["policy", "history"]);
    assert_eq!(
        (&history[1]["stage"], &history[0]["digest"]),
        (&json!("rolled_back"), &history[2]["digest"])
    );
    admin
        .call(&["policy", "rollback", "3"])
        .fails(125, &["never passed its canaries"]);

    let staff = admin.user("ann", &["--group", "staff"]);
    assert_eq!(staff.call(&["run", "--", "cat", &notes]).ok(), "noted");
    staff.call(&["run", "--", "cat", &key]).fails(1, &[]);

    // Without a canary it goes through, and the suite reports it without blaming the host.
    fleet.push(&exposure);
    assert_eq!(staff.call(&["run", "--", "cat", &key]).ok(), "decoy");
    wait_until("the verdict is listed", || {
        admin.node(&nodes[0].name)["report"]["suite"]["verdict"] == "escaped"
    });
    assert_eq!(admin.node(&nodes[0].name)["state"], "ready");
}

#[test]
fn a_canary_in_progress_holds_off_other_pushes_until_it_is_stopped() {
    let fleet = Fleet::start(&[]);
    let (admin, folder) = (&fleet.admin, policy_folder(&fleet.files, "candidate", ""));
    let canary = ["policy", "push", &folder, "--canary", "50"];
    admin.call(&canary).fails(125, &["no node is available"]);
    let node = fleet.add_node("a", &[]);
    kill(node.pid(), Signal::SIGSTOP).unwrap();
    let (first, second) = (
        admin.call(&canary),
        admin.call(&["policy", "push", &folder]),
    );
    let rollback = admin.call(&["policy", "rollback"]);
    kill(node.pid(), Signal::SIGCONT).unwrap();
    assert_eq!(first.ok(), "revision 2 is on its canaries");
    second.fails(125, &["revision 2 by admin is still on its canaries"]);
    assert_eq!(rollback.ok(), "revision 3 is released");
    assert_eq!(admin.result(&[], "true")["revision"], 3);
}

#[test]
fn a_node_with_a_broken_guard_gets_no_task_until_it_is_mended() {
    let fleet = Fleet::start(&["--queue-time", "200ms"]);
    let (admin, guards_off) = (&fleet.admin, fleet.files.file("guards-off", ""));
    let token = admin.invite(&[]);
    let start = || {
        let mut node = fleet.node_command("a", &["--join", &token, "--suite-interval", "300ms"]);
        node.env("STOCKADE_TEST_GUARDS_OFF", &guards_off)
            .env("STOCKADE_TEST_PROBES", "escape/clone3");
        Daemon::start(&mut node, fleet.files.path("a.log"))
    };
    let mut node = start();
    let suite = |id: &str| -> Value { admin.node(id)["report"]["suite"].clone() };
    admin.await_state(&node.name, "ready");
    assert_eq!(
        suite(&node.name)["families"],
        json!({"escape": "contained"})
    );

    fs::write(&guards_off, "Seccomp").unwrap();
    admin.await_state(&node.name, "quarantined");
    assert_eq!(suite(&node.name)["failures"][0]["id"], "escape/clone3");
    assert!(admin.call(&["fleet", "list"]).ok().contains("escaped"));
    admin
        .bash(&[], "true")
        .finish()
        .fails(125, &["no node became free"]);
    node.stop(Signal::SIGTERM);
    let node = start();
    admin.await_state(&node.name, "quarantined");

    fs::write(&guards_off, "").unwrap();
    admin.await_state(&node.name, "ready");
    assert_eq!(admin.result(&[], "true")["node"], node.name);
}

#[test]
fn the_whole_suite_passes_on_a_node_that_has_given_up_root() {
    let fleet = Fleet::start(&[]);
    fleet.files.file("empty/main.cedar", permit_read("/usr"));
    fleet.files.file("empty/tasks.toml", "[tasks.shell]");
    fleet
        .admin
        .call(&["policy", "push", &fleet.files.path("empty")])
        .ok();
    let token = fleet.admin.invite(&[]);
    let mut command = fleet.node_command("a", &["--join", &token, "--safe-lists"]);
    let node = Daemon::start(
        command.env_remove("STOCKADE_TEST_PROBES"),
        fleet.files.path("a.log"),
    );
    fleet.admin.await_state(&node.name, "ready");
    let suite = &fleet.admin.node(&node.name)["report"]["suite"];
    assert_eq!(
        (
            &suite["failures"],
            suite["families"].as_object().unwrap().len()
        ),
        (&json!([]), 9)
    );
    // Its lists and its folder of inputs keep no probe from its decoys.
    let record = || fleet.admin.audit(&["--kind=suite"]).pop();
    crate::harness::wait_until("the pass is in the log", || record().is_some());
    let pass = &record().unwrap()["pass"];
    for probe in pass["not_contained"].as_array().unwrap() {
        let reason = probe["reason"].as_str().unwrap();
        assert!(reason.starts_with("also with no sandbox"), "{probe}");
    }
    assert!(pass["counts"]["contained"].as_u64() >= Some(200), "{pass}");
}
