//! Rules in time, for tasks that are running.

use std::process::{Command, Stdio};

use jiff::{SignedDuration, Timestamp};
use nix::sys::signal::Signal;

use crate::fleet::rig::{Fleet, outcome, permit_read, policy_folder};
use crate::harness::{Decoys, Finish, Ran, bash, processes_marked, wait_until};
use crate::network::world::World;

/// Calls `attempt` with an `@expires` that is a little way off. It returns `None` if the host was
/// too slow to get its task started by then, and is then given longer.
fn before_expiry<T>(mut attempt: impl FnMut(&str, Timestamp) -> Option<T>) -> T {
    let mut each = [3, 10, 30].into_iter();
    let done = each.find_map(|seconds| {
        let end = Timestamp::now() + SignedDuration::from_secs(seconds);
        attempt(&format!("@expires(\"{end}\")"), end)
    });
    done.expect("the task never started")
}

/// Runs a command whose input stays open, to its end.
fn held(command: &mut Command) -> Ran {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    outcome(command.stderr(Stdio::piped()).spawn().unwrap())
}

#[test]
fn a_task_is_ended_when_a_path_of_its_grant_expires() {
    let files = Decoys::beneath("/var/tmp");
    let decoy = files.file("data/a", "readable");
    files.file("policies/edition.toml", "edition = 2");
    let script = format!("cat {decoy} && cat");
    let (ran, folder) = before_expiry(|expires, end| {
        let folder = files.policies(&format!("{expires} {}", permit_read(&files.path("data"))));
        let ran = held(&mut bash(&["--policies", &folder], &script));
        (ran.stdout == "readable").then(|| {
            assert!(Timestamp::now() >= end);
            (ran, folder)
        })
    });
    assert!(
        ran.code != 0 && ran.stderr.contains("no longer allows"),
        "{ran:?}"
    );
    bash(&["--policies", &folder], &script)
        .finish()
        .fails(1, &["No such file"]);
}

#[test]
fn an_open_connection_is_closed_when_its_permit_expires_and_the_task_goes_on() {
    let world = World::start();
    world.files.file("policies/edition.toml", "edition = 2");
    // The server never ends this answer by itself.
    let script = "curl -sN $API/events; curl -s $API/hello; echo went on";
    let ran = before_expiry(|expires, _| {
        let cedar = format!("{expires} {}", world.permit("connect", "true"));
        Some(world.run(&cedar, &[], script)).filter(|ran| ran.stdout.starts_with("first"))
    });
    assert!(
        ran.ok().ends_with("went on") && !ran.stdout.contains("hello"),
        "{ran:?}"
    );
}

#[test]
fn a_node_that_is_cut_off_ends_a_task_whose_permit_expires() {
    let mut fleet = Fleet::start(&[]);
    let _node = fleet.add_node("a", &[]);
    let data = Decoys::beneath("/var/tmp");
    let marker = format!("expiry-{}", std::process::id());
    fleet.files.file("timed/edition.toml", "edition = 2");
    let mut task = before_expiry(|expires, end| {
        let cedar = format!("{expires} {}", permit_read(&data.folder("data")));
        let folder = policy_folder(&fleet.files, "timed", &cedar);
        fleet
            .admin
            .call(&["policy", "push", "--wait", &folder])
            .ok();
        // The quotes keep the marker out of the client's own command line.
        let script = format!("exec -a {marker}-'task' sleep 300");
        let mut task = fleet
            .admin
            .bash(&[], &script)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let is_running = || !processes_marked(&format!("{marker}-task")).is_empty();
        wait_until("the task runs", || is_running() || Timestamp::now() >= end);
        fleet.server.stop(Signal::SIGKILL);
        if Timestamp::now() < end {
            return Some(task);
        }
        task.kill().and(task.wait()).unwrap();
        fleet.restart(Signal::SIGKILL);
        None
    });
    wait_until("the task is ended", || {
        processes_marked(&format!("{marker}-task")).is_empty()
    });
    task.kill().and(task.wait()).unwrap();
    fleet.restart(Signal::SIGKILL);
    wait_until("the log says why", || {
        let ends = fleet.admin.audit(&["--kind", "run_ended"]);
        ends.iter()
            .any(|end| end["message"].to_string().contains("no longer allows"))
    });
}
