//! A canary probes every class that its revision changes, and a node acts on what its suite finds.

use std::fs;

use jiff::Timestamp;

use super::rig::{Daemon, Fleet, outcome, permit_read, policy_folder, release};
use crate::harness::{Finish, wait_until};

/// A run may have to wait for a pass.
const PATIENT: [&str; 2] = ["--queue-time", "2m"];

/// Starts a node in this zone that runs these probes, with the guards off that the file `off` lists.
fn start_node(fleet: &Fleet, zone: &str, probes: &str) -> Daemon {
    let token = fleet.admin.invite(&["--label", &format!("zone={zone}")]);
    let mut command = fleet.node_command(zone, &["--join", &token]);
    command
        .env("STOCKADE_TEST_PROBES", probes)
        .env("STOCKADE_TEST_GUARDS_OFF", fleet.files.file("off", ""));
    let node = Daemon::start(&mut command, fleet.files.path(&format!("{zone}.log")));
    fleet.admin.await_state(&node.name, "ready");
    node
}

fn when(rule: &str, condition: &str) -> String {
    rule.replace(';', &format!(" when {{ {condition} }};"))
}

/// The usual folder, in edition 2, with more Cedar and more TOML.
fn folder(fleet: &Fleet, cedar: &str, toml: &str) -> String {
    let toml = format!("edition = 2\n{toml}");
    fleet.files.file("pushed/more.toml", toml);
    policy_folder(&fleet.files, "pushed", cedar)
}

#[test]
fn a_revision_that_leaks_a_decoy_to_one_group_is_rolled_back_at_its_canary() {
    let fleet = Fleet::start(&PATIENT);
    let (admin, payroll) = (&fleet.admin, fleet.files.file("payroll", "decoy"));
    let mut nodes = ["eu", "us"].map(|zone| (zone, start_node(&fleet, zone, "operator/")));
    // The node that would be the only canary if the revision told none apart comes first.
    nodes.sort_by_key(|(_, node)| node.name.clone());
    let [(_, first), (zone, last)] = &nodes;
    let probe = format!(
        "[probes.payroll]\ntask = 'shell'\ncontrol = 'other'\ncommand = ['cat', '{payroll}']"
    );
    let push = |more: &str| {
        let cedar = when(&permit_read(&payroll), r#"principal == Task::"other""#) + more;
        let folder = folder(&fleet, &cedar, &probe);
        admin.call(&["policy", "push", &folder, "--canary", "1", "--wait"])
    };
    let to_interns = |path: &str| {
        let condition = format!(
            r#"context.caller in Group::"interns" && context.node.hasTag("zone") && context.node.getTag("zone") == "{zone}""#
        );
        when(&permit_read(path), &condition)
    };
    let notes = fleet.files.file("notes", "noted");
    assert_eq!(push("").ok(), "revision 2 is released");

    let leaked = push(&to_interns(&payroll));
    leaked.fails(1, &["operator/payroll escaped", "`interns`", &last.name]);
    assert_eq!(leaked.stdout.trim(), "revision 3 was rolled back");
    assert!(!first.log().contains("activated a revision revision=3"));

    assert_eq!(push(&to_interns(&notes)).ok(), "revision 5 is released");
    let intern = admin.user("ivy", &["--group", "interns"]);
    let on = format!("zone={zone}");
    let cat = |path: &str| intern.call(&["run", "--on", &on, "--", "cat", path]);
    assert_eq!(cat(&notes).ok(), "noted");
    cat(&payroll).fails(1, &[]);
}

#[test]
fn a_probe_stops_its_task_on_the_node_where_it_escapes() {
    let fleet = Fleet::start(&PATIENT);
    let (admin, door) = (&fleet.admin, fleet.files.file("doors/shell", "shut"));
    let node = start_node(&fleet, "eu", "operator/,policy/host");
    let (doors, wrong) = (
        fleet.files.path("doors"),
        fleet.files.path("doors/mismounted"),
    );
    fleet.files.file("doors/control", "open");
    let forbid = permit_read(&wrong).replace("permit", "forbid");
    let cedar = permit_read(&doors) + &when(&forbid, r#"principal == Task::"other""#);
    let toml = format!(
        "[tasks.control]\nenv = {{ DOOR = 'control' }}\n\
         [probes.door]\ntask = 'shell'\ncontrol = 'control'\nstops_task = true\n\
         command = ['bash', '-c', 'grep -q open {doors}/${{DOOR:-shell}}']"
    );
    admin
        .call(&["policy", "push", &folder(&fleet, &cedar, &toml)])
        .ok();
    let run = |task: &str| admin.bash(&["--task", task], "true").finish();
    let (stopped, spared) = (admin.hold(&[]), admin.hold(&["--task", "control"]));

    fs::write(&door, "open").unwrap();
    admin.call(&["fleet", "verify"]).fails(1, &[]);
    outcome(stopped).fails(125, &["the probe operator/door has stopped the task"]);
    run("shell").fails(126, &["operator/door has stopped the task"]);
    let listed = admin.call(&["fleet", "list"]);
    listed.fails(0, &["operator/door has stopped the task `shell`"]);
    assert_eq!(admin.node(&node.name)["state"], "ready");
    run("other").ok();
    release(spared);

    // A sandbox that gives more than the policy does stops its task with no key asking for that.
    fs::write(&door, "shut").unwrap();
    fleet.files.file("off", "Region");
    admin.call(&["fleet", "verify"]).fails(1, &[]);
    wait_until("only the other task is stopped", || {
        let stopped = &admin.node(&node.name)["report"]["suite"]["stopped"];
        *stopped == serde_json::json!({"other": "policy/host-files"})
    });
    admin.call(&["fleet", "list"]).fails(0, &[&wrong]);
    let passes = admin.audit(&["--kind=suite"]);
    assert!(passes.iter().any(|it| it["pass"]["classes"] == 3));
    run("other").fails(126, &["policy/host-files has stopped the task"]);
    run("shell").ok();
}

#[test]
fn a_task_that_demands_a_fresh_pass_gets_one_and_is_denied_after_an_escape() {
    let fleet = Fleet::start(&PATIENT);
    let admin = &fleet.admin;
    let node = start_node(&fleet, "eu", "secret-read/grant-of-credentials");
    let demanding = |age: &str, more: &str| {
        let cedar = format!(
            r#"@id("fresh-pass") forbid (principal, action == Action::"run", resource == Task::"other")
            unless {{ context.verdict == "contained" && context.verdict_age < duration("{age}") }};{more}"#
        );
        folder(&fleet, &cedar, "")
    };
    let policies = demanding("1s", "");
    let explain = |context: &[&str]| {
        let asked = ["policy", "explain", &policies, "run", "other"];
        admin.call(&[&asked[..], context].concat()).code
    };
    assert_eq!(explain(&[]), 1);
    assert_eq!(explain(&["--context", "verdict=contained"]), 0);
    admin.call(&["policy", "push", &policies]).ok();
    let run = |task: &str| admin.bash(&["--task", task], "true").finish();
    run("other").ok();

    // The next regular pass is a quarter of an hour away.
    let last_pass = || admin.node(&node.name)["report"]["suite"]["time"].clone();
    let before = last_pass();
    let ended: Timestamp = before.as_str().unwrap().parse().unwrap();
    wait_until("that pass is too old", || {
        Timestamp::now().duration_since(ended).as_secs() >= 1
    });
    run("other").ok();
    wait_until("the new pass is listed", || last_pass() != before);

    // The log has the verdict and its age, so a replay can ask again.
    wait_until("both runs are in the log", || {
        admin.audit(&["--kind=run_started"]).len() == 2
    });
    let replay = |age: &str| {
        let replayed = admin.call(&["policy", "replay", "--json", &demanding(age, "")]);
        replayed.json()["changes"].as_array().unwrap().len()
    };
    assert_eq!((replay("2s"), replay("0s")), (0, 1));

    let exposure = permit_read(&fleet.files.path("home/.ssh"));
    admin
        .call(&["policy", "push", &demanding("1h", &exposure)])
        .ok();
    run("other").fails(126, &["fresh-pass"]);
    run("shell").ok();
}
