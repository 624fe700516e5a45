//! The audit log, its replay, and telemetry.

mod activity;
mod acts;
mod alerts;
mod audit;
mod collector;
mod crashes;
mod failing_collector;
mod prometheus;
mod protocols;
mod replay;
mod replay_gaps;
mod search;
mod shadows;
mod traces;
mod unrecorded;

use std::fs::File;

use serde_json::Value;

use crate::fleet::rig::{Caller, Daemon, Fleet, daemon};
use crate::harness::{Finish, wait_until};
use crate::network::world::{TOKEN, World};

/// A server and a node with these variables, whose tasks can be let through to a [`World`].
struct Observed {
    node: Daemon,
    server: Daemon,
    admin: Caller,
    world: World,
}

impl Observed {
    fn start(variables: &[(&str, &str)]) -> Self {
        let world = World::start();
        let start = |name: &str, flags: &[&str]| {
            let mut command = daemon(&[name, "--data", &world.files.path(name)]);
            command
                .args(flags)
                .envs(world.host_env())
                .envs(variables.iter().copied());
            Daemon::start(&mut command, world.files.path(&format!("{name}.log")))
        };
        let server = start("server", &["--listen", "127.0.0.1:0"]);
        let admin = Caller::from_env_file(&world.files.path("server/env"));
        let node = start("node", &["--join", &admin.invite(&["--label", "zone=a"])]);
        let secret = File::open(world.files.file("secret", TOKEN)).unwrap();
        admin
            .command(&["secret", "set", "TOKEN"])
            .stdin(secret)
            .finish()
            .ok();
        Self {
            node,
            server,
            admin,
            world,
        }
    }

    fn push(&self, cedar: &str, settings: &str) {
        let folder = self.world.policies(cedar, settings);
        self.admin.call(&["policy", "push", "--wait", &folder]).ok();
    }

    /// The variable that gives a task the address of the world's server.
    fn api(&self) -> String {
        format!("--env=API=https://api.test:{}", self.world.https)
    }
}

/// A server with one node.
fn small_fleet(server: &[&str], node: &[&str]) -> (Fleet, Daemon) {
    let fleet = Fleet::start(server);
    let node = fleet.add_node("a", node);
    (fleet, node)
}

/// A run's records, once its last is in the log.
#[track_caller]
fn record_of(admin: &Caller, result: &Value) -> Vec<Value> {
    let mut records = Vec::new();
    wait_until(&format!("the log has the end of {result}"), || {
        records = admin.audit(&["--run", result["id"].as_str().unwrap()]);
        records
            .iter()
            .any(|record| record["kind"] == "run_ended" || record["kind"] == "run_refused")
    });
    records
}

fn of_kind<'a>(records: &'a [Value], kind: &str) -> Vec<&'a Value> {
    records
        .iter()
        .filter(|record| record["kind"] == kind)
        .collect()
}
