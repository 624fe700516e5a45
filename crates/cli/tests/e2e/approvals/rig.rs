//! A policy under which a task of each kind needs an approval, and a fleet that has it.

use std::process::{Child, Stdio};

use serde_json::Value;

use crate::fleet::rig::{Caller, Daemon, Fleet};
use crate::harness::{Finish, Ran, wait_until};
use crate::network::world::{TOKEN, World};

/// The actions that can wait. Each is also the name of the task that needs its approval.
pub const KINDS: [&str; 5] = ["run", "connect", "request", "install", "release"];

/// A policy folder in which `sec` approves. Callers in the group `hasty` wait for two seconds only.
pub fn policies(world: &World) -> String {
    let mut cedar = r#"
        permit (principal, action == Action::"run", resource) unless { resource == Task::"run" };
        permit (principal, action in [Action::"read", Action::"execute"], resource)
        when { resource in [Path::"/usr", Path::"/bin", Path::"/lib", Path::"/lib64", Path::"/etc/alternatives"] };
        permit (principal, action == Action::"reachPrivate", resource == Host::"api.test");"#
        .to_owned();
    for kind in KINDS {
        let (scope, caller) = match kind {
            "run" => (r#"resource == Task::"run""#.to_owned(), "principal"),
            "connect" | "request" => (
                format!(r#"principal == Task::"{kind}" && resource == Host::"api.test""#),
                "context.caller",
            ),
            _ => (format!(r#"principal == Task::"{kind}""#), "context.caller"),
        };
        for (wait, clause) in [("2s", "when"), ("10m", "unless")] {
            cedar += &format!(
                r#"
                @approval("sec") @approvalWait("{wait}")
                permit (principal, action == Action::"{kind}", resource)
                when {{ {scope} }} {clause} {{ {caller} in Group::"hasty" }};"#
            );
        }
    }
    let settings = format!(
        "edition = 2\n{}[hosts]\n'api.test' = '127.0.0.1'\n\
         [registries.pypi]\nurl = 'https://api.test:{}/simple'\nsecret = 'TOKEN'\n",
        KINDS.map(|kind| format!("[tasks.{kind}]\n")).concat(),
        world.https
    );
    world.files.file("approvals/main.cedar", cedar);
    world.files.file("approvals/tasks.toml", settings);
    world.files.path("approvals")
}

/// A server and a node with that policy. `ann` and `bob` are in `sec`, and `eve` is not.
pub struct Rig {
    _node: Daemon,
    pub fleet: Fleet,
    pub world: World,
    pub ann: Caller,
    pub bob: Caller,
    pub eve: Caller,
}

impl Rig {
    pub fn start(flags: &[&str]) -> Self {
        Self::on(Fleet::start(flags))
    }

    pub fn on(fleet: Fleet) -> Self {
        let (world, admin) = (World::start(), &fleet.admin);
        admin.call(&["policy", "push", &policies(&world)]).ok();
        let token = std::fs::File::open(world.files.file("token", TOKEN)).unwrap();
        let mut set_secret = admin.command(&["secret", "set", "TOKEN"]);
        set_secret.stdin(token).finish().ok();
        let mut node = fleet.node_command("node", &["--join", &admin.invite(&[])]);
        let node = Daemon::start(node.envs(world.host_env()), fleet.files.path("node.log"));
        admin.await_state(&node.name, "ready");
        Self {
            _node: node,
            ann: admin.user("ann", &["--group", "sec"]),
            bob: admin.user("bob", &["--group", "sec"]),
            eve: admin.user("eve", &["--group", "other"]),
            fleet,
            world,
        }
    }

    /// Starts a script in which `$API` is the world's server. The caller prints the result as JSON.
    pub fn launch(&self, caller: &Caller, task: &str, flags: &[&str], script: &str) -> Child {
        let api = format!("API=https://api.test:{}", self.world.https);
        let flags = [flags, &["--json", "--task", task, "--env", &api]].concat();
        let mut run = caller.bash(&flags, script);
        let piped = run.stdin(Stdio::piped()).stdout(Stdio::piped());
        piped.stderr(Stdio::piped()).spawn().unwrap()
    }

    /// The result that the server has for the run of a request.
    pub fn stored_result(&self, request: &Value) -> Value {
        let mut result = Value::Null;
        wait_until("the run has ended", || {
            let show = ["runs", "show", request["run"].as_str().unwrap()];
            result = self.fleet.admin.json(&show)["result"].take();
            !result.is_null() && result["status"] != "lost"
        });
        result
    }
}

/// Waits until exactly this many requests that `reader` may see are pending, and gives them.
#[track_caller]
pub fn pending(reader: &Caller, count: usize) -> Vec<Value> {
    let mut listed = Vec::new();
    wait_until(&format!("{count} requests wait"), || {
        listed = serde_json::from_value(reader.json(&["approvals", "list"])).unwrap();
        listed.len() == count
    });
    listed
}

/// `stockade approvals VERB ID FLAGS`.
pub fn answer(caller: &Caller, verb: &str, request: &Value, flags: &[&str]) -> Ran {
    let id = request["id"].as_str().unwrap();
    caller.call(&[&["approvals", verb, id], flags].concat())
}

/// The result of a run that [`Rig::launch`] started.
pub fn result(run: Child) -> Value {
    Ran::from(run.wait_with_output().unwrap()).json()
}

/// Asserts that the run was denied something for this reason.
#[track_caller]
pub fn assert_denied(result: &Value, reason: &str) {
    let mut denials = result["denials"].as_array().unwrap().iter();
    let has_reason = |denial: &Value| denial["reason"].as_str().unwrap().contains(reason);
    assert!(denials.any(has_reason), "no {reason:?} in {result:#}");
}
