//! Where runs go, what stops them, and that each happens at most once.

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::rig::{Caller, Fleet, outcome, permit_read, release};
use crate::harness::{Finish, processes_marked, wait_until};

fn newest_run(caller: &Caller) -> Value {
    caller.json(&["runs", "list"])[0].clone()
}

#[test]
fn a_run_goes_to_the_least_loaded_node_that_matches_and_is_permitted() {
    let fleet = Fleet::start(&[]);
    let (a, b, admin) = (
        fleet.add_node("a", &[]),
        fleet.add_node("b", &[]),
        &fleet.admin,
    );
    let node_of = |flags: &[&str]| admin.result(flags, "true")["node"].clone();
    for (busy, idle) in [("name=a", &b), ("name=b", &a)] {
        let task = admin.hold(&["--on", busy]);
        assert_eq!(node_of(&[]), idle.name);
        release(task);
    }
    admin
        .bash(&["--on", "name=c"], "true")
        .finish()
        .fails(125, &["no node has all the labels"]);

    fleet.push(
        r#"forbid (principal, action == Action::"run", resource == Task::"other")
           when { context.node.hasTag("name") && context.node.getTag("name") == "a" };"#,
    );
    let task = admin.hold(&["--on", "name=b"]);
    assert_eq!(node_of(&["--task", "other"]), b.name);
    assert_eq!(
        admin.result(&["--task", "other", "--on", "name=a"], "true")["status"],
        "denied"
    );

    admin.call(&["fleet", "drain", &b.name]).ok();
    let others = [admin.hold(&[]), admin.hold(&[])];
    assert_eq!(
        (
            &admin.node(&a.name)["running"],
            &admin.node(&b.name)["running"]
        ),
        (&json!(2), &json!(1))
    );
    others.into_iter().chain([task]).for_each(release);
    admin.call(&["fleet", "resume", &b.name]).ok();
    assert_eq!(node_of(&["--on", "name=b"]), b.name);
    let table = admin.call(&["fleet", "list"]);
    assert!(
        ["ready", "0/64", "landlock-", "name=a"]
            .iter()
            .all(|cell| table.ok().contains(cell)),
        "{table:?}"
    );
}

#[test]
fn a_full_fleet_queues_a_few_runs_and_refuses_the_rest() {
    let fleet = Fleet::start(&[
        "--queue-length",
        "1",
        "--queue-time",
        "10m",
        "--runs-per-caller",
        "1",
    ]);
    let (_node, admin) = (fleet.add_node("a", &["--capacity", "1"]), &fleet.admin);
    let request = json!({"argv": ["true"]});
    let task = admin.hold(&[]);
    let (status, error) = admin.post("/v1/runs", &[], &request);
    assert_eq!(
        (status, &error["message"]),
        (
            429,
            &json!("`admin` has 1 runs under way, the most allowed")
        )
    );

    let users = ["ann", "bob"].map(|name| admin.user(name, &[]));
    let (answer, answers) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        for user in &users {
            scope.spawn(|| answer.send(user.post("/v1/runs", &[], &request)));
        }
        let (status, error) = answers.recv().unwrap();
        release(task);
        assert_eq!(
            (status, &error["message"]),
            (429, &json!("no node is free, and the queue is full"))
        );
        assert_eq!(answers.recv().unwrap().1["exit_code"], 0);
    });
}

#[test]
fn a_block_ends_runs_survives_pushes_and_names_the_nodes_it_missed() {
    let fleet = Fleet::start(&[]);
    let (_a, mut b, admin) = (
        fleet.add_node("a", &[]),
        fleet.add_node("b", &[]),
        &fleet.admin,
    );
    let ann = admin.user("ann", &[]);
    let (hers, bystander) = (ann.hold(&[]), admin.hold(&[]));
    assert_eq!(
        admin.json(&["fleet", "block", "--caller", "ann"])["confirmed"],
        2
    );
    outcome(hers).fails(125, &["blocked the caller `ann`"]);
    release(bystander);
    fleet.push("");
    ann.bash(&[], "true").finish().fails(126, &["blocked"]);
    // The push made an edition that no node was sent, and the block still counts as confirmed.
    let again = admin.json(&["fleet", "block", "--caller", "ann"]);
    assert_eq!(again["confirmed"], 2);
    admin.call(&["fleet", "unblock", "--caller", "ann"]).ok();
    ann.bash(&[], "true").finish().ok();

    b.stop(Signal::SIGTERM);
    admin.await_state(&b.name, "offline");
    admin
        .call(&["fleet", "block", "--task", "other"])
        .fails(1, &["could not reach", &b.name]);
    ann.bash(&["--task", "other"], "true")
        .finish()
        .fails(126, &["blocked the task `other`"]);
}

#[test]
fn a_retry_with_the_same_key_gets_the_first_result() {
    let mut fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let (key, request) = (
        ["Idempotency-Key: once"],
        json!({"argv": ["cat", "/proc/sys/kernel/random/uuid"]}),
    );
    let post = |caller: &Caller| caller.post("/v1/runs", &key, &request).1;
    let results = std::thread::scope(|scope| {
        [(); 6]
            .map(|()| scope.spawn(|| post(&fleet.admin)))
            .map(|post| post.join().unwrap())
    });
    assert_eq!(
        results[0]["stdout"].as_str().unwrap().len(),
        37,
        "{}",
        results[0]
    );
    assert!(
        results.iter().all(|result| *result == results[0]),
        "{results:?}"
    );

    fleet.restart(Signal::SIGKILL);
    assert_eq!(post(&fleet.admin)["id"], results[0]["id"]);
    assert_eq!(
        fleet
            .admin
            .json(&["runs", "list"])
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        fleet
            .admin
            .post("/v1/runs", &key, &json!({"argv": ["true"]}))
            .0,
        422
    );
    assert_ne!(
        post(&fleet.admin.user("ann", &[]))["stdout"],
        results[0]["stdout"]
    );
}

#[test]
fn a_background_run_is_followed_and_cancelled_by_its_owner_alone() {
    let fleet = Fleet::start(&[]);
    let (_node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let (ann, bob) = (admin.user("ann", &[]), admin.user("bob", &[]));
    let id = ann
        .bash(&["--background"], "echo early; sleep 300")
        .finish()
        .ok()
        .to_owned();
    let (follower, first) = ann.command(&["runs", "follow", &id]).start();
    assert_eq!(first, "early");

    for verb in ["show", "follow", "cancel"] {
        bob.call(&["runs", verb, &id]).fails(125, &["has no run"]);
    }
    assert_eq!(bob.json(&["runs", "list"]), json!([]));
    admin
        .call(&["runs", "follow", &id])
        .fails(125, &["has no run"]);
    assert_eq!(admin.json(&["runs", "show", &id])["result"], Value::Null);

    ann.call(&["runs", "cancel", &id]).ok();
    outcome(follower).fails(125, &["cancelled by `ann`"]);
    assert_eq!(
        ann.call(&["runs", "follow", &id, "--json"]).json()["stdout"],
        "early\n"
    );
    assert_eq!(newest_run(&ann)["id"], id);
}

#[test]
fn a_delegate_runs_for_its_users_and_both_are_recorded() {
    let fleet = Fleet::start(&[]);
    let (_node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    fleet.push(r#"forbid (principal, action == Action::"run", resource) unless { principal in [Group::"app/paid", Group::"staff"] };"#);
    let (app, ann) = (
        admin.user("app", &["--role", "delegate"]),
        admin.user("ann", &["--group", "staff"]),
    );
    let run = |caller: &Caller, group| {
        caller.post(
            "/v1/runs",
            &[],
            &json!({"argv": ["true"], "on_behalf_of": {"name": "eve", "groups": [group]}}),
        )
    };
    assert_eq!(run(&app, "staff").1["status"], "denied");
    let id = run(&app, "paid").1["id"].as_str().unwrap().to_owned();
    let record = app.json(&["runs", "show", &id]);
    assert_eq!(
        record["caller"],
        json!({"name": "app/eve", "groups": ["app/paid"], "via": "app"})
    );
    assert_eq!(record["result"]["exit_code"], 0);
    assert_eq!(run(&ann, "paid").0, 403);
    ann.bash(&[], "true").finish().ok();
    app.bash(&[], "true")
        .finish()
        .fails(125, &["needs the role `run`"]);
}

#[test]
fn a_node_that_dies_gives_lost_and_its_run_is_not_repeated() {
    let fleet = Fleet::start(&[]);
    let mut node = fleet.add_node("a", &[]);
    let task = fleet.admin.hold(&[]);
    node.stop(Signal::SIGKILL);
    let _node = fleet.start_node("a", &[]);
    let ran = outcome(task);
    ran.fails(125, &["contact with", "may have run"]);
    assert_eq!(
        (
            ran.stdout.as_str(),
            &newest_run(&fleet.admin)["result"]["status"]
        ),
        ("", &json!("lost"))
    );
}

#[test]
fn a_task_outlives_its_server_until_the_offline_limit() {
    let mut fleet = Fleet::start(&[]);
    let _nodes = [
        fleet.add_node("patient", &[]),
        fleet.add_node("strict", &["--offline-limit", "1s"]),
    ];
    let start = |name: &str| {
        let script = format!(
            "trap 'echo finished; exit' USR1; echo {name} {}; while :; do sleep .05; done",
            fleet.address
        );
        let id = fleet
            .admin
            .bash(&["--background", "--on", &format!("name={name}")], &script)
            .finish()
            .ok()
            .to_owned();
        let (mut follower, marker) = fleet.admin.command(&["runs", "follow", &id]).start();
        follower.kill().unwrap();
        follower.wait().unwrap();
        (id, marker)
    };
    let (patient, strict) = (start("patient"), start("strict"));
    fleet.server.stop(Signal::SIGTERM);
    wait_until("the strict node has ended its task", || {
        processes_marked(&strict.1).is_empty()
    });
    wait_until("the other task has finished", || {
        let tasks = processes_marked(&patient.1);
        tasks
            .iter()
            .for_each(|task| _ = kill(*task, Signal::SIGUSR1));
        tasks.is_empty()
    });

    fleet.restart(Signal::SIGTERM);
    let result = |id: &str| {
        // The stopping server may have stored `lost`, which stands until the node is back.
        wait_until("the real result is recorded", || {
            let result = &fleet.admin.json(&["runs", "show", id])["result"];
            result.is_object() && result["status"] != "lost"
        });
        fleet.admin.call(&["runs", "follow", id, "--json"]).json()
    };
    assert_eq!(
        result(&patient.0)["stdout"],
        format!("{}\nfinished\n", patient.1)
    );
    assert!(
        result(&strict.0)["message"]
            .as_str()
            .unwrap()
            .contains("offline limit")
    );
}

#[test]
fn a_revision_ends_only_the_tasks_that_lose_something_by_it() {
    let fleet = Fleet::start(&[]);
    let (_node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let (kept, dropped) = (fleet.files.folder("kept"), fleet.files.folder("dropped"));
    let only_other = permit_read(&dropped).replace("principal", r#"principal == Task::"other""#);
    fleet.push(&(permit_read(&kept) + &only_other));
    let (unaffected, affected, banned) = (
        admin.hold(&[]),
        admin.hold(&["--task", "other"]),
        admin.user("ann", &[]).hold(&[]),
    );
    let revision = fleet.push(
        &(permit_read(&kept)
            + r#"forbid (principal == Caller::"ann", action == Action::"run", resource);"#),
    );
    outcome(affected).fails(125, &[&format!("revision {revision}"), &dropped]);
    outcome(banned).fails(125, &[&format!("revision {revision}"), "run"]);
    release(unaffected);
}
