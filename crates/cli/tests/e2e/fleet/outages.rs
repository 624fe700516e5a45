//! Tasks that are running while their server or its database is away.

use std::fs;
use std::io::{Read, Write};
use std::process::Child;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::database::TestDatabase;
use super::rig::{Daemon, Fleet, outcome, permit_read};
use crate::harness::{Finish, Ran, processes_marked, wait_until};

fn start_in_background(fleet: &Fleet) -> String {
    let ran = fleet.admin.bash(&["--background"], "sleep 300").finish();
    ran.ok().to_owned()
}

fn result_of(fleet: &Fleet, id: &str) -> Value {
    fleet.admin.json(&["runs", "show", id])["result"].clone()
}

#[test]
fn a_restart_of_the_server_loses_no_run() {
    let mut fleet = Fleet::start(&[]);
    let node = fleet.add_node("a", &[]);
    let ids = [(); 4].map(|()| start_in_background(&fleet));
    fleet.restart(Signal::SIGTERM);
    for id in &ids {
        assert_eq!(result_of(&fleet, id), Value::Null);
    }
    fleet.admin.await_state(&node.name, "ready");
    for id in &ids {
        fleet.admin.call(&["runs", "cancel", id]).ok();
        assert_eq!(result_of(&fleet, id)["status"], "cancelled");
    }
}

#[test]
fn a_lost_run_is_running_again_when_its_node_returns_with_it() {
    let fleet = Fleet::start(&[]);
    let node = fleet.add_node("a", &[]);
    let id = start_in_background(&fleet);
    kill(node.pid(), Signal::SIGSTOP).unwrap();
    wait_until("it is lost", || result_of(&fleet, &id)["status"] == "lost");
    kill(node.pid(), Signal::SIGCONT).unwrap();
    wait_until("it is running", || result_of(&fleet, &id).is_null());
    let blocked = fleet.admin.json(&["fleet", "block", "--task", "shell"]);
    assert_eq!(blocked["ended"], 1);
}

/// Eight tasks that echo their input, and one that ends when the test says so.
pub struct Workload {
    echoes: [Child; 8],
    brief: Child,
    gate: String,
    _node: Daemon,
}

impl Workload {
    pub fn start(fleet: &Fleet) -> Self {
        let gate = fleet.files.file("gate", "shut");
        fleet.push(&permit_read(&gate));
        let node = fleet.add_node("a", &[]);
        // The task's own command line has the marker in one piece, and its caller's does not.
        let wait = format!("until grep -q open {gate}; do sleep .05; done");
        let script = format!("echo started; exec bash -c '{wait}' {gate}'-marker'");
        Self {
            echoes: [(); 8].map(|()| fleet.admin.hold(&[])),
            brief: fleet.admin.bash(&[], &script).start().0,
            gate,
            _node: node,
        }
    }

    /// Makes the node report a result, which the server then has to store.
    pub fn end_one(&self) {
        let is_gone = || processes_marked(&format!("{}-marker", self.gate)).is_empty();
        wait_until("the task waits", || !is_gone());
        fs::write(&self.gate, "open").unwrap();
        wait_until("the task has ended", is_gone);
    }

    pub fn send_input(&mut self) {
        for echo in &mut self.echoes {
            echo.stdin.take().unwrap().write_all(b"echoed").unwrap();
        }
    }

    pub fn assert_unharmed(self, fleet: &Fleet) {
        outcome(self.brief).ok();
        for echo in self.echoes {
            assert_eq!(Ran::from(echo.wait_with_output().unwrap()).ok(), "echoed");
        }
        wait_until("all nine results are stored", || {
            let runs = fleet.admin.json(&["runs", "list"]);
            let runs = runs.as_array().unwrap().iter();
            runs.filter(|run| run["result"]["exit_code"] == 0).count() == 9
        });
        assert_eq!(fleet.server.log().matches("node connected").count(), 1);
    }
}

#[test]
fn a_restart_of_postgres_costs_no_run_its_input_or_output() {
    let mut database = TestDatabase::start();
    let fleet = Fleet::start(&["--database-url", &database.create("restart")]);
    let mut workload = Workload::start(&fleet);
    database.restart(|| {
        workload.end_one();
        workload.send_input();
        // The length of the outage. Nothing has to happen within it.
        std::thread::sleep(Duration::from_secs(1));
    });
    workload.assert_unharmed(&fleet);
}

#[test]
fn a_store_that_refuses_a_result_ends_no_connection() {
    let database = TestDatabase::start();
    let url = database.create("refusal");
    let fleet = Fleet::start(&["--database-url", &url]);
    let mut workload = Workload::start(&fleet);
    // Input that has begun to flow outlasts an outage of any length.
    for echo in &mut workload.echoes {
        echo.stdin.as_mut().unwrap().write_all(b".").unwrap();
        echo.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }
    database.execute(&url, "ALTER TABLE stockade_documents RENAME TO away");
    workload.end_one();
    wait_until("the node has sent the result again", || {
        let log = fleet.server.log();
        log.contains("storing a node's result failed") || log.contains("connection ended")
    });
    // Input this late has its credentials checked again.
    std::thread::sleep(Duration::from_secs(1));
    workload.send_input();
    database.execute(&url, "ALTER TABLE away RENAME TO stockade_documents");
    workload.assert_unharmed(&fleet);
}
