//! A node with `--drain-time` lets its tasks finish when it is told to stop.

use nix::sys::signal::{Signal, kill};

use super::rig::{Daemon, Fleet, outcome, release};
use crate::harness::{Finish, wait_until};

const PATIENT: [&str; 2] = ["--drain-time", "1h"];

fn begin_drain(fleet: &Fleet, node: &Daemon) {
    kill(node.pid(), Signal::SIGTERM).unwrap();
    fleet.admin.await_state(&node.name, "drained");
}

#[track_caller]
fn ends_well(node: &mut Daemon) {
    wait_until("the node stops", || node.has_ended());
    assert_eq!(node.stop(Signal::SIGTERM), Some(0));
}

#[test]
fn a_stopping_node_finishes_its_task_and_takes_no_other() {
    let fleet = Fleet::start(&["--queue-length", "0"]);
    let (mut node, admin) = (fleet.add_node("a", &PATIENT), &fleet.admin);
    let task = admin.hold(&[]);
    admin.bash(&[], "true").finish().ok();

    begin_drain(&fleet, &node);
    let another = admin.bash(&[], "true").finish();
    another.fails(125, &["the queue is full"]);
    release(task);
    ends_well(&mut node);

    // Unlike `fleet drain`, this does not outlast the process. An idle node does not wait.
    let mut node = fleet.start_node("a", &PATIENT);
    admin.bash(&[], "true").finish().ok();
    assert_eq!(node.stop(Signal::SIGTERM), Some(0));
}

#[test]
fn a_drain_ends_at_its_time_or_at_a_second_signal() {
    let fleet = Fleet::start(&[]);
    for flags in [&["--drain-time", "100ms"][..], &[]] {
        let mut node = fleet.add_node("a", flags);
        let task = fleet.admin.hold(&[]);
        assert_eq!(node.stop(Signal::SIGTERM), Some(0));
        outcome(task).fails(125, &["its node was stopped"]);
    }

    let mut node = fleet.start_node("a", &PATIENT);
    let task = fleet.admin.hold(&[]);
    begin_drain(&fleet, &node);
    assert_eq!(node.stop(Signal::SIGTERM), Some(0));
    outcome(task).fails(125, &["its node was stopped"]);
}

#[test]
fn a_stopping_node_waits_to_report_a_task_that_ended_while_the_server_was_away() {
    let mut fleet = Fleet::start(&[]);
    let mut node = fleet.add_node("a", &PATIENT);
    let task = fleet.admin.hold(&[]);
    begin_drain(&fleet, &node);

    // This closes the task's input, which ends it.
    fleet.server.stop(Signal::SIGTERM);
    outcome(task);
    wait_until("the node misses the server", || {
        node.log().contains("cannot connect")
    });
    assert!(!node.has_ended());
    fleet.restart(Signal::SIGTERM);
    ends_well(&mut node);
    let runs = fleet.admin.json(&["runs", "list"]);
    assert_eq!(runs[0]["result"]["status"], "exited");
}
