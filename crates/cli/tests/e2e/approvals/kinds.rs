//! Each kind of approval on a fleet: the wrong person, no, a time-out, yes, and a restart.

use std::fs;
use std::process::Child;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::rig::{KINDS, Rig, answer, assert_denied, pending, result};
use crate::fleet::rig::Caller;
use crate::harness::wait_until;
use crate::network::world::assert_has;

const WORKFLOW: &str = ".github/workflows/ci.yml";

#[test]
fn each_kind_waits_for_another_member_of_its_group() {
    let mut rig = Rig::start(&[]);
    the_wrong_person_cannot_answer_and_no_denies(&rig);
    no_answer_denies(&rig);
    let heard = rig.world.requests();
    assert!(
        !heard.contains("/redirect") && !heard.contains(".whl"),
        "{heard}"
    );
    assert!(!patch(&rig).contains("on: push"));

    yes_allows(&rig);
    a_request_outlasts_the_server(&mut rig);
}

fn the_wrong_person_cannot_answer_and_no_denies(rig: &Rig) {
    let (runs, admin) = (start_each(rig, &rig.ann), &rig.fleet.admin);
    let requests = pending(&rig.bob, KINDS.len());
    pending(&rig.eve, 0);
    for request in &requests {
        shows_what_is_asked(rig, request);
        for verb in ["approve", "deny"] {
            answer(&rig.ann, verb, request, &[]).fails(125, &["their own"]);
            answer(&rig.eve, verb, request, &[]).fails(125, &["in no group"]);
        }
        answer(admin, "approve", request, &[]).fails(125, &["in no group"]);
        answer(&rig.bob, "deny", request, &["-m", "not today"]).ok();
        answer(&rig.bob, "approve", request, &[]).fails(125, &["it is denied"]);
    }
    for run in runs {
        assert_refused(&result(run), "`sec`, and bob said no: not today");
    }
    admin.await_event("caller_refused", "their own");
    admin.await_event("approval_denied", "not today");
    admin.await_event("approval_requested", "cat given");
    assert!(!rig.fleet.server.log().contains("cat given"));
}

fn shows_what_is_asked(rig: &Rig, request: &Value) {
    let port = rig.world.https;
    let (public, private) = match request["action"].as_str().unwrap() {
        "run" => (r#"["bash","-c","cat given"]"#.into(), Some("| API=")),
        "connect" => (format!("connect api.test:{port}"), None),
        "request" => (format!("GET api.test:{port}/redirect\n  query: a=1"), None),
        "install" => ("install pypi/helper@".into(), None),
        _ => (format!("release {WORKFLOW}"), Some("| +on: push")),
    };
    let [to_approver, to_viewer] =
        [&rig.bob, &rig.fleet.admin].map(|reader| answer(reader, "show", request, &[]).stdout);
    assert_has(&to_approver, &public);
    assert_has(&to_viewer, &public);
    if let Some(private) = private {
        assert_has(&to_approver, private);
        assert!(!to_viewer.contains(private), "{to_viewer}");
    }
    answer(&rig.eve, "show", request, &[]).fails(125, &["there is no request"]);
}

fn no_answer_denies(rig: &Rig) {
    let hasty = rig.fleet.admin.user("hal", &["--group", "hasty"]);
    for run in start_each(rig, &hasty) {
        assert_refused(&result(run), "no answer came within 2s");
    }
    pending(&rig.bob, 0);
    rig.fleet.admin.await_event("approval_expired", "for hal");
    let latest = &rig.bob.json(&["approvals", "list", "--all"])[0];
    answer(&rig.bob, "approve", latest, &[]).fails(125, &["it is expired"]);
}

fn yes_allows(rig: &Rig) {
    let runs = start_each(rig, &rig.ann);
    let requests = pending(&rig.bob, KINDS.len());
    for request in &requests {
        answer(&rig.bob, "approve", request, &[]).ok();
    }
    runs.into_iter().for_each(|run| assert_whole(&result(run)));
    assert_has(&patch(rig), "+on: push");
    for request in &requests {
        let log = || (rig.fleet.admin).audit(&["--run", request["run"].as_str().unwrap()]);
        wait_until("the run's end is on record", || {
            log().iter().any(|event| event["kind"] == "run_ended")
        });
        let log = log();
        let has = |action, actor| {
            log.iter()
                .any(|e| e["action"] == action && e["caller"] == actor)
        };
        assert!(has("approval_requested", "ann") && has("approval_given", "bob"));
        assert!(log.iter().all(|event| event["kind"] != "denial"), "{log:?}");
    }
}

fn a_request_outlasts_the_server(rig: &mut Rig) {
    let runs = start_each(rig, &rig.ann);
    let requests = pending(&rig.bob, KINDS.len());
    rig.fleet.restart(Signal::SIGKILL);
    assert_eq!(pending(&rig.bob, KINDS.len()), requests);
    for request in &requests {
        answer(&rig.bob, "approve", request, &[]).ok();
    }
    for request in &requests {
        assert_whole(&rig.stored_result(request));
    }
    runs.into_iter()
        .for_each(|run| drop(run.wait_with_output()));
}

fn start_each(rig: &Rig, caller: &Caller) -> [Child; 5] {
    let files = &rig.world.files;
    files.file("given/given", "uploaded");
    let (given, patch) = (files.path("given"), files.path("changes.patch"));
    let _ = fs::remove_file(&patch);
    let edit = format!("mkdir -p .github/workflows; echo 'on: push' > {WORKFLOW}");
    let pip = "/usr/bin/python3 -m pip download -q --timeout 300 --no-deps helper";
    KINDS.map(|kind| match kind {
        "run" => rig.launch(caller, kind, &["--in", &given], "cat given"),
        "install" => rig.launch(caller, kind, &[], pip),
        "release" => rig.launch(caller, kind, &["--in", &given, "--patch", &patch], &edit),
        _ => rig.launch(caller, kind, &[], "curl -fsS \"$API/redirect?a=1\""),
    })
}

fn patch(rig: &Rig) -> String {
    fs::read_to_string(rig.world.files.path("changes.patch")).unwrap_or_default()
}

fn is_whole(result: &Value) -> bool {
    let mut outputs = result["outputs"].as_array().unwrap().iter();
    result["exit_code"] == 0 && outputs.all(|output| output["released"] == true)
}

#[track_caller]
fn assert_whole(result: &Value) {
    assert!(is_whole(result), "{result:#}");
}

#[track_caller]
fn assert_refused(result: &Value, reason: &str) {
    assert!(!is_whole(result), "{result:#}");
    assert_denied(result, reason);
}
