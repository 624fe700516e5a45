//! Open sandboxes on a fleet: many at once, their owners, and what ends them.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::open::Open;
use crate::fleet::rig::{Caller, Fleet};
use crate::harness::{Finish, processes_marked, wait_until};

#[track_caller]
fn open<'a>(caller: &'a Caller, flags: &[&str]) -> Open<'a> {
    Open::create(|| caller.command(&[]), flags)
}

#[test]
fn two_hundred_sandboxes_keep_their_files_apart() {
    const SANDBOXES: usize = 200;
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &["--capacity", "200"]);
    let exec = |id: &str, script: &str| {
        let operation = json!({ "exec": { "argv": ["bash", "-c", script] } });
        let (_, result) =
            fleet
                .admin
                .post(&format!("/v1/sandboxes/{id}/operations"), &[], &operation);
        assert_eq!(result["exit_code"], 0, "{result}");
        result["stdout"].as_str().unwrap().to_owned()
    };
    let create = |_| {
        let (status, run) = fleet.admin.post("/v1/sandboxes", &[], &json!({}));
        assert_eq!(status, 201, "{run}");
        let id = run["id"].as_str().unwrap().to_owned();
        exec(
            &id,
            &format!("for at in . ~ /tmp /output /dev/shm; do echo {id} >>$at/mine; done"),
        );
        id
    };
    let ids: Vec<String> = (0..SANDBOXES).map(create).collect();
    for id in &ids {
        let seen = exec(id, "cat ./* ~/* /tmp/* /output/* /dev/shm/*; rm /output/*");
        assert_eq!(seen, format!("{id}\n").repeat(5));
    }
    let runs = fleet.admin.json(&["runs", "list", "--limit", "1000"]);
    let open = runs
        .as_array()
        .unwrap()
        .iter()
        .filter(|run| run["result"].is_null());
    assert_eq!(open.count(), SANDBOXES);
}

#[test]
fn another_callers_token_gets_nothing() {
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let (ada, bob) = (fleet.admin.user("ada", &[]), fleet.admin.user("bob", &[]));
    let sandbox = open(&ada, &[]);
    let command = sandbox.call(
        "exec",
        &[
            "--background",
            "bash",
            "-c",
            "echo private | tee file; sleep 600",
        ],
    );
    let attempts: [&[&str]; 9] = [
        &["exec", "cat", "file"],
        &["wait", command.ok()],
        &["kill", command.ok()],
        &["write", "file"],
        &["read", "file"],
        &["ls"],
        &["rm", "file"],
        &["diff"],
        &["close"],
    ];
    for other in [&bob, &fleet.admin] {
        for attempt in attempts {
            let ran = other.call(&[&["sandbox", attempt[0], &sandbox.id], &attempt[1..]].concat());
            ran.fails(125, &["has no run"]);
            assert_eq!(ran.stdout, "");
        }
        other
            .call(&["runs", "follow", &sandbox.id])
            .fails(125, &["has no run"]);
    }
    assert_eq!(bob.json(&["runs", "list"]), json!([]));
    // A command's id means nothing in another sandbox.
    open(&bob, &[])
        .call("wait", &[command.ok()])
        .fails(125, &["has no command"]);
    wait_until("its owner reads the file", || {
        sandbox.call("read", &["file"]).stdout == "private\n"
    });
}

#[test]
fn a_client_that_dies_leaves_nothing_after_the_idle_time() {
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let input = fleet.files.file("in/file", "uploaded");
    let uploads = || {
        fs::read_dir(fleet.files.path("a/agent/inputs"))
            .unwrap()
            .count()
    };
    let sandbox = open(&fleet.admin, &["--idle-time", "3s", "--in", &input]);
    // Its caller waits for longer than the idle time, and then leaves a process and dies.
    let mark = format!("left-in-{}", sandbox.id);
    let script =
        format!("sleep 3.5; setsid bash -c 'echo started; exec -a {mark} sleep 600' & wait");
    let (mut client, _) = sandbox.command("exec", &["bash", "-c", &script]).start();
    assert_eq!(uploads(), 1);
    client.kill().unwrap();
    client.wait().unwrap();

    let ended = fleet
        .admin
        .command(&["runs", "follow", &sandbox.id])
        .finish();
    ended.fails(125, &["idle for 3s"]);
    assert_eq!((processes_marked(&mark), uploads()), (vec![], 0));
    wait_until("the reason is stored", || {
        sandbox
            .bash("true")
            .stderr
            .contains("is not open: the sandbox was idle")
    });
}

#[test]
fn a_sandbox_outlives_its_replica_but_not_a_block_or_a_revision() {
    let mut fleet = Fleet::start(&[]);
    fleet.push("");
    let node = fleet.add_node("a", &[]);
    let ada = fleet.admin.user("ada", &[]);
    let sandbox = open(&ada, &[]);
    let mark = sandbox.linger();
    sandbox.bash("echo '=cmd|x!A1' >a.csv").ok();
    fleet.restart(Signal::SIGKILL);
    fleet.admin.await_state(&node.name, "ready");
    sandbox.call("read", &["a.csv"]).fails(123, &["formula"]);

    fleet.push(
        r#"permit (principal, action == Action::"release", resource == Finding::"formula");"#,
    );
    wait_until("the release applies", || {
        sandbox.call("read", &["a.csv"]).code == 0
    });
    sandbox.bash("true").ok();
    fleet
        .admin
        .call(&["fleet", "block", "--caller", "ada"])
        .ok();
    wait_until("the block has ended it", || {
        processes_marked(&mark).is_empty()
    });
    ada.call(&["sandbox", "create"]).fails(126, &["blocked"]);

    let sandbox = open(&fleet.admin, &[]);
    let (command, _) = sandbox
        .command("exec", &["sh", "-c", "echo started; sleep 600"])
        .start();
    fleet.push(r#"forbid (principal, action == Action::"run", resource == Task::"shell");"#);
    crate::fleet::rig::outcome(command).fails(125, &["ended the task"]);
}

#[test]
fn a_sandbox_whose_node_is_gone_says_that_it_is_not_open() {
    let fleet = Fleet::start(&[]);
    let node = fleet.add_node("a", &[]);
    let sandbox = open(&fleet.admin, &[]);
    sandbox.bash("true").ok();
    fleet.admin.call(&["fleet", "revoke", &node.name]).ok();
    wait_until("its caller knows to open another", || {
        sandbox.bash("true").stderr.contains("is not open")
    });
}

#[test]
fn a_command_whose_reader_has_gone_ends_quietly() {
    let fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let sandbox = open(&fleet.admin, &[]);
    let (mut client, _) = sandbox.command("exec", &["seq", "200000"]).start();
    drop(client.stdout.take());
    let ran = crate::fleet::rig::outcome(client);
    assert_eq!((ran.code, ran.stderr.as_str()), (141, ""));
}
