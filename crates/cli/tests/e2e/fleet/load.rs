//! Too many callers, callers that stop reading and nodes that stall hold up nobody else.

use std::io::Read;
use std::process::Stdio;
use std::sync::mpsc;

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::rig::{Daemon, Fleet, permit_read, release};
use crate::harness::{Finish, Ran, wait_until};

#[test]
fn at_ten_times_capacity_the_rest_get_429_and_the_admitted_finish() {
    const CAPACITY: usize = 2;
    const QUEUE: usize = 3;
    const CALLERS: usize = 10 * CAPACITY;
    let fleet = Fleet::start(&["--queue-length", &QUEUE.to_string(), "--queue-time", "10m"]);
    let node = fleet.add_node("a", &["--capacity", &CAPACITY.to_string()]);
    let (admin, gate) = (&fleet.admin, fleet.files.folder("gate"));
    fleet.push(&permit_read(&gate));
    admin.await_state(&node.name, "ready");

    // No task ends until every refusal has come, so no refusal can have waited for one.
    let script = format!("until ls {gate} | grep -q open; do sleep .05; done; echo through");
    let request = json!({"argv": ["bash", "-c", script], "limits": {"wall_time": "60s"}});
    let (answer, answers) = mpsc::channel();
    std::thread::scope(|scope| {
        for _ in 0..CALLERS {
            let (answer, request) = (answer.clone(), &request);
            scope.spawn(move || answer.send(admin.post("/v1/runs", &[], request)));
        }
        drop(answer);
        let refused = Vec::from_iter(answers.iter().take(CALLERS - CAPACITY - QUEUE));
        let running = admin.node(&node.name)["running"].clone();
        fleet.files.file("gate/open", "");
        assert!(refused.iter().all(|(code, _)| *code == 429), "{refused:?}");
        assert_eq!(running, CAPACITY);
        let admitted = answers.iter().map(|(_, result)| result["stdout"].clone());
        assert_eq!(Vec::from_iter(admitted), ["through\n"; CAPACITY + QUEUE]);
    });
    assert_eq!(admin.node(&node.name)["running"], 0);
}

#[test]
fn callers_that_stop_reading_hold_up_no_run_or_push_and_lose_nothing() {
    // More than the buffers on the way hold, so a task cannot end while its caller does not read.
    const BYTES: u64 = 24 << 20;
    let (fleet, _) = fleet_with_a_revision();
    let (node, admin) = (fleet.add_node("a", &[]), &fleet.admin);
    let script = format!("echo started; head -c {BYTES} /dev/zero");
    let flood = || admin.bash(&[], &script).stdin(Stdio::null()).start().0;
    let (mut resuming, mut leaving) = (flood(), flood());

    let revision = fleet.push("");
    let other = admin.bash(&[], "head -c 2000000 /dev/zero").finish();
    assert_eq!(other.ok().len(), 2_000_000);
    assert_eq!(admin.result(&[], "true")["revision"], revision);
    assert_eq!(admin.node(&node.name)["running"], 2);

    drop(leaving.stdout.take());
    Ran::from(leaving.wait_with_output().unwrap()).fails(141, &[]);
    let mut output = Vec::new();
    let mut stdout = resuming.stdout.take().unwrap();
    stdout.read_to_end(&mut output).unwrap();
    assert_eq!(output.len() as u64, BYTES);
    release(resuming);
}

#[test]
fn a_stalled_node_is_passed_over_until_it_answers_again() {
    let (fleet, first) = fleet_with_a_revision();
    let (sound, stalled) = (fleet.add_node("a", &[]), fleet.add_node("b", &[]));
    let admin = &fleet.admin;
    // This makes the stalled node the least loaded, and so every run's first choice.
    let held = admin.hold(&["--on", "name=a"]);
    let runs_on = |node: &Daemon, revision: u64| {
        let result = admin.result(&[], "true");
        assert_eq!(
            (&result["exit_code"], &result["node"], &result["revision"]),
            (&json!(0), &json!(node.name), &json!(revision)),
            "{result}"
        );
    };

    let stop = Stopped::new(&stalled);
    runs_on(&sound, first);
    // After ten seconds of silence it is offline, which a slow host may reach first.
    let state = admin.node(&stalled.name)["state"].clone();
    assert!(state == "stalled" || state == "offline", "{state}");
    let revision = fleet.push("");
    runs_on(&sound, revision);

    drop(stop);
    wait_until("it has caught up", || {
        let node = admin.node(&stalled.name);
        node["state"] == "ready" && node["report"]["revision"] == revision
    });
    runs_on(&stalled, revision);
    release(held);
}

/// A push over the built-in policy takes paths away and so ends tasks. One over this does not.
fn fleet_with_a_revision() -> (Fleet, u64) {
    let fleet = Fleet::start(&[]);
    let revision = fleet.push("");
    (fleet, revision)
}

/// Keeps a daemon stopped until this is dropped, so that it can still be ended after a failure.
struct Stopped<'a>(&'a Daemon);

impl<'a> Stopped<'a> {
    fn new(daemon: &'a Daemon) -> Self {
        kill(daemon.pid(), Signal::SIGSTOP).unwrap();
        Self(daemon)
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        kill(self.0.pid(), Signal::SIGCONT).ok();
    }
}
