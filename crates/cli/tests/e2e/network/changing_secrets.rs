//! Secrets that get a new value, or are taken away, while tasks run.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::world::{TOKEN, World, assert_has};
use crate::fleet::confirmations::serve_as_stuck_node;
use crate::fleet::rig::{Daemon, Fleet};
use crate::harness::{Finish, Ran, wait_until};

const SECOND: &str = "another-Value-9876543210";
const THIRD: &str = "and-a-third-Value-55555";
const CALL: &str = r#"curl -sS -H "Authorization: $TOKEN" $API/echo"#;

struct Rig {
    node: Daemon,
    fleet: Fleet,
    world: World,
    /// The flag that gives a task `$API`.
    api: String,
}

impl Rig {
    fn start() -> Self {
        let world = World::start();
        let fleet = Fleet::start(&["--policies", &world.policies(&world.permit_token(), "")]);
        let mut node = fleet.node_command("a", &["--join", &fleet.admin.invite(&[])]);
        let node = Daemon::start(node.envs(world.host_env()), fleet.files.path("a.log"));
        fleet.admin.await_state(&node.name, "ready");
        let api = format!("--env=API=https://api.test:{}", world.https);
        let rig = Self {
            node,
            fleet,
            world,
            api,
        };
        rig.set(TOKEN);
        rig
    }

    fn set(&self, value: &str) {
        let input = std::fs::File::open(self.world.files.file("input", value)).unwrap();
        let mut set = self.fleet.admin.command(&["secret", "set", "TOKEN"]);
        set.stdin(input).finish().ok();
    }

    fn open_sandbox(&self) -> String {
        let created = self.fleet.admin.call(&["sandbox", "create", &self.api]);
        created.ok().to_owned()
    }

    fn exec(&self, sandbox: &str, script: &str) -> Ran {
        let exec = ["sandbox", "exec", sandbox, "--", "bash", "-c", script];
        self.fleet.admin.call(&exec)
    }

    /// Waits until the log has these changes of the secret in a run.
    fn await_changes(&self, run: &str, changes: &[&str]) {
        wait_until("the changes are in the log", || {
            let mut events = self.fleet.admin.audit(&["--run", run]);
            events.retain(|event| event["arguments"] == json!(["TOKEN"]));
            let logged = events.iter().map(|it| it["operation"].as_str().unwrap());
            logged.eq(changes.iter().copied())
        });
    }
}

#[test]
fn a_running_task_and_an_open_sandbox_get_the_new_value_and_see_neither() {
    let rig = Rig::start();
    let (admin, sandbox) = (&rig.fleet.admin, rig.open_sandbox());
    let script = format!(
        r#"{CALL}; echo; read values; {CALL}; echo " $values"; echo $values | cut -d' ' -f2 >/output/new"#
    );
    let out = rig.world.files.path("out");
    let mut task = admin.bash(&[&rig.api, "--out", &out], &script);
    let (mut task, first) = task.stdin(Stdio::piped()).start();
    assert_eq!(first, "*".repeat(TOKEN.len()));

    rig.set(SECOND);
    writeln!(task.stdin.take().unwrap(), "{TOKEN} {SECOND}").unwrap();
    let ran = Ran::from(task.wait_with_output().unwrap());
    let stars = "*".repeat(SECOND.len());
    assert_eq!(
        ran.stdout,
        format!("{stars} [redacted:TOKEN] [redacted:TOKEN]\n")
    );
    assert_has(&ran.stderr, "withheld");
    assert!(!std::fs::exists(format!("{out}/new")).unwrap());

    // A plain removal leaves a run its value.
    admin.call(&["secret", "remove", "TOKEN"]).ok();
    let ran = rig.exec(&sandbox, &format!("{CALL}; echo ' {TOKEN} {SECOND}'"));
    assert_eq!(
        ran.ok(),
        format!("{stars} [redacted:TOKEN] [redacted:TOKEN]")
    );
    let echo_old = format!("curl -sS -H 'Authorization: {TOKEN}' $API/echo");
    assert_eq!(rig.exec(&sandbox, &echo_old).ok(), first);
    let sent = [TOKEN, SECOND, SECOND, TOKEN].map(|value| format!("GET /echo {value}\n"));
    assert_eq!(rig.world.requests(), sent.concat());

    rig.await_changes(&sandbox, &["secret_changed"]);
    wait_until("the commands are in the log", || {
        json!(admin.audit(&[]))
            .to_string()
            .contains("curl -sS -H 'A")
    });
    let logs = json!(admin.audit(&[])).to_string() + &rig.node.log() + &rig.fleet.server.log();
    assert!(!logs.contains(TOKEN) && !logs.contains(SECOND));
}

#[test]
fn removing_now_cuts_connections_and_names_the_nodes_that_did_not_confirm() {
    let (rig, runtime) = (Rig::start(), tokio::runtime::Runtime::new().unwrap());
    let (admin, sandbox) = (&rig.fleet.admin, rig.open_sandbox());
    let stream = |header: &str| {
        let script = format!(r#"curl -sN -H "{header}" $API/events; echo ended with $?"#);
        admin.bash(&[&rig.api], &script).start().0
    };
    let (with, without) = (stream("Authorization: $TOKEN"), stream("X-Other: 1"));
    let remove = |name| admin.call(&["secret", "remove", "--now", name, "--json"]);
    let outcome = json!({"confirmed": 1, "unreached": [], "too_old": [], "was_known": true});
    let removed = remove("TOKEN");
    assert_eq!((removed.code, removed.json()), (0, outcome));
    let cut = Ran::from(with.wait_with_output().unwrap());
    assert!(
        cut.ok().starts_with("ended with") && cut.ok() != "ended with 0",
        "{cut:?}"
    );
    assert_has(&rig.exec(&sandbox, CALL).stdout, "was taken away");
    assert!(!rig.world.requests().contains("/echo"));
    let printed = rig.exec(&sandbox, &format!("curl -s $API/release; echo {TOKEN}"));
    assert_eq!(printed.ok(), "[redacted:TOKEN]");
    let spared = Ran::from(without.wait_with_output().unwrap());
    assert_eq!(spared.ok(), "later\nended with 0");
    remove("TOKNE").fails(0, &["no secret named TOKNE"]);
    remove("A=B").fails(125, &["name is not valid"]);

    rig.set(SECOND);
    assert_eq!(rig.exec(&sandbox, CALL).ok(), "*".repeat(SECOND.len()));

    // A node that hears of an end late applies it then.
    runtime.spawn(serve_as_stuck_node(admin.invite(&[]).parse().unwrap()));
    wait_until("the old node is there", || {
        (admin.call(&["fleet", "list"]).ok()).contains("lists-unknown")
    });
    kill(rig.node.pid(), Signal::SIGSTOP).unwrap();
    let removed = remove("TOKEN");
    kill(rig.node.pid(), Signal::SIGCONT).unwrap();
    removed.fails(1, &["cannot tell", &rig.node.name, "too old"]);
    let outcome = removed.json();
    assert_eq!(outcome["unreached"], json!([rig.node.name]));
    assert!(outcome["confirmed"] == 0 && outcome["too_old"].as_array().unwrap().len() == 1);
    rig.set(THIRD);
    let (ended, changed) = ("secret_ended", "secret_changed");
    rig.await_changes(&sandbox, &[ended, changed, ended, changed]);
    rig.exec(&sandbox, CALL).ok();
    assert!(rig.world.requests().ends_with(&format!("{THIRD}\n")));
}
