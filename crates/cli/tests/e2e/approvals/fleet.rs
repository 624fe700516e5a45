//! How far an agreement reaches, what bounds the queue, and what outages and revisions do.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{Rig, answer, assert_denied, pending, policies, result};
use crate::fleet::database::TestDatabase;
use crate::fleet::rig::{Fleet, own_address};
use crate::harness::{Finish, stockade, wait_until};
use crate::network::world::assert_has;

const HELLO: &str = "curl -fsS $API/hello;";

#[test]
fn an_agreement_reaches_no_further_than_it_was_given() {
    let mut rig = Rig::start(&[]);
    once_and_for_the_run(&rig);
    for_a_time(&rig);
    a_task_cannot_flood_the_queue(&rig);
    the_tools_tell_approval_from_allowed(&rig);
    a_revision_during_the_wait_decides(&rig);
    without_the_server_the_answer_is_no(&mut rig);
}

fn once_and_for_the_run(rig: &Rig) {
    let script = HELLO.repeat(4) + "curl -fsS $API/hello?other";
    let run = rig.launch(&rig.ann, "request", &[], &script);
    answer(&rig.bob, "approve", &pending(&rig.bob, 1)[0], &[]).ok();
    answer(&rig.bob, "approve", &pending(&rig.bob, 1)[0], &["--run"]).ok();
    let other = &pending(&rig.bob, 1)[0];
    assert_eq!(other["details"]["query"], "other");
    answer(&rig.bob, "deny", other, &[]).ok();
    assert_eq!(result(run)["stdout"], "hello\n".repeat(4));
}

fn for_a_time(rig: &Rig) {
    let greet = |caller| rig.launch(caller, "request", &[], HELLO);
    let first = greet(&rig.ann);
    let request = &pending(&rig.bob, 1)[0];
    answer(&rig.bob, "approve", request, &["--for", "8d"]).fails(125, &["1s to 7d"]);
    let path = format!("/v1/approvals/{}/approve", request["id"].as_str().unwrap());
    let (status, _) = rig.bob.post(&path, &[], &json!({"for_seconds": 3600}));
    assert_eq!(status, 200);
    assert_eq!(result(first)["stdout"], "hello\n");
    assert_eq!(result(greet(&rig.ann))["stdout"], "hello\n");
    rig.fleet.admin.await_event("approval_reused", "by bob");

    let anothers = greet(&rig.eve);
    answer(&rig.bob, "deny", &pending(&rig.bob, 1)[0], &[]).ok();
    assert_denied(&result(anothers), "bob said no");

    answer(&rig.bob, "deny", request, &[]).ok();
    let after_it_was_taken_back = greet(&rig.ann);
    answer(&rig.bob, "deny", &pending(&rig.bob, 1)[0], &[]).ok();
    assert_denied(&result(after_it_was_taken_back), "bob said no");
}

fn a_task_cannot_flood_the_queue(rig: &Rig) {
    let flood = "curl -sS --parallel --parallel-immediate \"$API/hello?[1-40]\"";
    let run = rig.launch(&rig.eve, "request", &[], flood);
    for request in pending(&rig.bob, 10) {
        answer(&rig.bob, "deny", &request, &[]).ok();
    }
    let result = result(run);
    assert_denied(&result, "may ask no more");
    let all = rig.eve.json(&["approvals", "list", "--all"]);
    let of_run = (all.as_array().unwrap().iter()).filter(|it| it["run"] == result["id"]);
    assert_eq!(of_run.count(), 10);

    // A run that is cancelled takes its question with it.
    let run = rig.launch(&rig.eve, "run", &[], "true");
    let request = &pending(&rig.bob, 1)[0];
    let cancel = ["runs", "cancel", request["run"].as_str().unwrap()];
    rig.eve.call(&cancel).ok();
    assert_eq!(super::rig::result(run)["status"], "cancelled");
    pending(&rig.bob, 0);
    answer(&rig.bob, "approve", request, &[]).fails(125, &["it is withdrawn"]);
}

/// The rig's policy folder, with one text in place of another.
fn edited(rig: &Rig, old: &str, new: &str) -> String {
    let folder = policies(&rig.world);
    let file = format!("{folder}/main.cedar");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace(old, new)).unwrap();
    folder
}

fn the_tools_tell_approval_from_allowed(rig: &Rig) {
    let (folder, admin) = (policies(&rig.world), &rig.fleet.admin);
    let tool = |args: &[&str]| stockade().arg("policy").args(args).finish();
    let explained = tool(&["explain", &folder, "run", "run"]);
    assert_eq!(explained.code, 1);
    assert_has(&explained.stdout, "needs approval: run run");
    let grant = tool(&["grant", &folder, "--task", "connect"]);
    assert_has(grant.ok(), "api.test with the approval of `sec`");

    let replay = |folder: &str| admin.call(&["policy", "replay", folder, "--caller", "ann"]);
    let regrouped = edited(rig, "\"sec\"", "\"board\"");
    wait_until("the log has the decisions", || {
        replay(&regrouped).stdout.contains("needs approval")
    });
    assert_has(&replay(&policies(&rig.world)).stderr, "; 0 changes");
    let outright = edited(rig, r#"@approval("sec") @approvalWait("10m")"#, "");
    let replayed = replay(&outright).stdout;
    assert!(replayed.contains("allowed") && !replayed.contains("needs approval"));
}

fn a_revision_during_the_wait_decides(rig: &Rig) {
    let push = |folder: &str| rig.fleet.admin.call(&["policy", "push", "--wait", folder]);
    let runs = ["run", "connect"].map(|task| rig.launch(&rig.ann, task, &[], HELLO));
    let out = ["--out", &rig.world.files.path("late")];
    let release = rig.launch(&rig.ann, "release", &out, "echo '=cmd|x!A1' >/output/a.csv");
    let requests = pending(&rig.bob, 3);
    push(&edited(rig, "\"sec\"", "\"board\"")).ok();
    for request in requests {
        answer(&rig.bob, "approve", &request, &[]).ok();
    }
    for run in runs.into_iter().chain([release]) {
        assert_denied(&result(run), "the approval of `board`");
    }
    push(&policies(&rig.world)).ok();
}

fn without_the_server_the_answer_is_no(rig: &mut Rig) {
    // The task goes on when its input ends, which it does when the node loses the server.
    let api = format!("API=https://api.test:{}", rig.world.https);
    let script = "echo started; cat; curl -sS $API/hello?alone";
    let mut run = rig.ann.bash(&["--task", "request", "--env", &api], script);
    let (run, _) = run.stdin(std::process::Stdio::piped()).start();
    let id = rig.ann.json(&["runs", "list"])[0]["id"].clone();
    rig.fleet.server.stop(Signal::SIGTERM);
    let log = rig.fleet.files.path("node.log");
    wait_until("the node has ended the run", || {
        let log = fs::read_to_string(&log).unwrap();
        let mut ends = log.lines().filter(|line| line.contains("run ended"));
        ends.any(|line| line.contains(id.as_str().unwrap()))
    });
    drop(run.wait_with_output());
    rig.fleet.restart(Signal::SIGTERM);
    let result = rig.stored_result(&json!({ "run": id }));
    assert_denied(&result, "the server is out of reach");
    assert!(!rig.world.requests().contains("alone"));
}

#[test]
fn either_replica_takes_the_answer_and_the_request_is_on_record_once() {
    let database = TestDatabase::start();
    let (url, addresses) = (database.create("approvals"), [own_address(), own_address()]);
    let flags = ["--database-url", &url, "--advertise", &addresses.join(",")];
    let [first, second] = addresses.map(|address| Fleet::start_at(address, &flags));
    let mut rig = Rig::on(first);
    let mut bob = rig.bob.clone();
    bob.server.clone_from(&second.admin.server);

    let run = rig.launch(&rig.ann, "connect", &[], HELLO);
    answer(&bob, "approve", &pending(&bob, 1)[0], &[]).ok();
    assert_eq!(result(run)["stdout"], "hello\n");

    let run = rig.launch(&rig.ann, "run", &[], "true");
    let request = &pending(&bob, 1)[0];
    rig.fleet.server.stop(Signal::SIGTERM);
    rig.fleet.admin = second.admin.clone();
    answer(&bob, "approve", request, &[]).ok();
    assert_eq!(rig.stored_result(request)["exit_code"], 0);
    drop(run.wait_with_output());
    let log = second.admin.audit(&["--kind", "admin"]);
    let requested = log.iter().filter(|it| it["action"] == "approval_requested");
    assert_eq!(requested.count(), 2);
}
