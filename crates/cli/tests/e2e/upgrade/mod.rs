//! What the release stored opens whole today.
//!
//! The data is `tests/released/stored.tar.xz`, which `xtask/upgrade/record.sh` made with the
//! released binary. `cargo xtask upgrade` records it afresh, and names it in `STOCKADE_TEST_STORED`.

mod migration;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::fleet::database::TestDatabase;
use crate::fleet::rig::{Caller, Daemon, daemon};
use crate::harness::{Decoys, Finish, stockade, wait_until};

pub const COMMITTED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../tests/released/stored.tar.xz"
);
const WITHHELD: &str = "=A1+cmd\n";

/// One folder of the archive, unpacked.
struct Stored(Decoys);

impl Stored {
    fn unpack(folder: &str) -> Self {
        let files = Decoys::new();
        let archive = std::env::var("STOCKADE_TEST_STORED").unwrap_or(COMMITTED.into());
        Command::new("tar")
            .args([
                "--strip-components=2",
                "-xf",
                &archive,
                "-C",
                &files.path(""),
            ])
            .arg(format!("./{folder}"))
            .finish()
            .ok();
        Self(files)
    }

    /// The release's database, with its URL.
    fn in_postgres() -> (Self, TestDatabase, String) {
        let (stored, database) = (Stored::unpack("postgres"), TestDatabase::start());
        let url = database.create("released");
        Command::new("psql")
            .args(["--quiet", "--set=ON_ERROR_STOP=1", "--file"])
            .args([&stored.0.path("dump.sql"), &url])
            .finish()
            .ok();
        (stored, database, url)
    }

    fn text(&self, name: &str) -> String {
        let text = fs::read_to_string(self.0.path(name)).unwrap();
        text.trim().to_owned()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// Starts today's server on a data folder, and the release's node folder under it.
    fn start(&self, data: &str, flags: &[&str]) -> (Daemon, Daemon, Caller) {
        let data = self.0.path(data);
        let mut server = daemon(&["server", "--data", &data, "--listen", "127.0.0.1:0"]);
        server.args(["--retention=3650d", "--audit-retention=3650d"]);
        let server = Daemon::start(server.args(flags), self.0.path("server.log"));
        let mut owner = Caller::from_env_file(&format!("{data}/env"));
        owner.token = self.text("owner.token");
        let node = self.start_node("node", &owner, &[]);
        (server, node, owner)
    }

    fn start_node(&self, data: &str, owner: &Caller, flags: &[&str]) -> Daemon {
        let address = owner.server.trim_start_matches("http://");
        let mut node = daemon(&["node", "--data", &self.0.path(data), "--server", address]);
        let node = Daemon::start(node.args(flags), self.0.path(&format!("{data}.log")));
        owner.await_state(&node.name, "ready");
        node
    }

    /// Today's server gives the release's answers, and the fleet works on.
    fn check(&self, data: &str, flags: &[&str]) {
        self.check_after(data, flags, || ());
    }

    /// The same, once `wait` has returned.
    fn check_after(&self, data: &str, flags: &[&str], wait: impl FnOnce()) {
        let (_server, node, owner) = self.start(data, flags);
        wait();
        assert_eq!(owner.node(&node.name)["labels"]["zone"], "eu");
        self.check_answers(&owner);
        self.check_audit_log(&owner);
        self.check_callers(&owner);
        self.check_quarantine(|args| owner.command(args));

        // A node redacts only the values that it is given, so this one was decrypted.
        let echo = owner.bash(&[], "echo eulav-terces-pu-edam | rev").finish();
        assert!(echo.ok().contains("redacted"), "{echo:?}");
        let newcomer = self.start_node("new", &owner, &["--join", &self.text("unused.join")]);
        assert_eq!(owner.node(&newcomer.name)["labels"]["zone"], "later");

        let pulled = self.0.path("pulled");
        owner.call(&["policy", "pull", &pulled]).ok();
        let mut diff = Command::new("diff");
        diff.args(["-r", &pulled, &self.0.path("policy")]);
        diff.finish().ok();
        self.0.file("pulled/third.cedar", "// Pushed today.");
        let pushed = owner.json(&["policy", "push", &pulled, "--wait"]);
        assert_eq!(owner.result(&[], "true")["revision"], pushed["revision"]);
    }

    fn check_answers(&self, owner: &Caller) {
        let answers = fs::read_dir(self.0.path("answers")).unwrap();
        let questions = Vec::from_iter(answers.map(|file| file.unwrap().file_name()));
        assert_eq!(questions.len(), 6);
        for question in questions.iter().map(|name| name.to_str().unwrap()) {
            let today = owner.json(&Vec::from_iter(question.split(' ')));
            let released = self.json(&format!("answers/{question}"));
            assert_ne!(released, serde_json::json!([]), "{question}");
            assert!(holds(&today, &released), "{question}: {today} {released}");
        }
    }

    fn check_audit_log(&self, owner: &Caller) {
        let today = owner.audit(&[]);
        let released = self.text("audit-list.jsonl");
        assert!(released.lines().count() > 10);
        for line in released.lines() {
            let record = serde_json::from_str(line).unwrap();
            assert!(today.iter().any(|kept| holds(kept, &record)), "{line}");
        }
        let unsent = self.json("unsent.json")[0]["id"].clone();
        wait_until("the node's unsent events are in the log", || {
            let events = owner.audit(&["--run", unsent.as_str().unwrap()]);
            events.iter().any(|event| event["exit_code"] == 7)
        });
        let checkpoint = self.0.path("checkpoint.jsonl");
        owner
            .call(&["audit", "verify", "--checkpoint", &checkpoint])
            .ok();
    }

    fn check_callers(&self, owner: &Caller) {
        let greet = |name: &str| {
            let mut caller = owner.clone();
            caller.token = self.text(&format!("{name}.token"));
            caller.call(&["run", "--task", "greet", "--param", "name=you"])
        };
        assert_eq!(greet("ann").ok(), "hello you");
        greet("bob").fails(126, &["forbidden"]);
        let blocked = owner.bash(&["--task", "other"], "true").finish();
        blocked.fails(126, &["blocked"]);
    }

    fn check_quarantine(&self, command: impl Fn(&[&str]) -> Command) {
        let (result, copy) = (self.json("withheld.json"), self.0.path("fetched"));
        let run = result["id"].as_str().unwrap();
        let fetch = ["quarantine", "fetch", run, "a.csv", &copy];
        command(&fetch).finish().ok();
        assert_eq!(fs::read_to_string(copy).unwrap(), WITHHELD);
    }
}

/// Whether `today` has all that `released` had. It may have more fields and more entries.
fn holds(today: &Value, released: &Value) -> bool {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => released
            .iter()
            .all(|(key, value)| today.get(key).is_some_and(|kept| holds(kept, value))),
        (Value::Array(today), Value::Array(released)) => released
            .iter()
            .all(|value| today.iter().any(|kept| holds(kept, value))),
        _ => today == released,
    }
}

#[test]
fn a_sled_folder_and_its_nodes_folder() {
    Stored::unpack("sled").check("server", &[]);
}

#[test]
fn a_postgres_database_and_its_nodes_folder() {
    let (stored, _database, url) = Stored::in_postgres();
    stored.check("server", &["--database-url", &url]);
}

#[test]
fn a_backup() {
    let stored = Stored::unpack("sled");
    let (backup, data) = (stored.0.path("backup"), stored.0.path("restored"));
    let restore = ["restore", &backup, "--data", &data];
    stockade().args(restore).finish().ok();
    let key = stored.0.path("server/secrets.key");
    fs::copy(key, format!("{data}/secrets.key")).unwrap();
    stored.check("restored", &[]);
}

#[test]
fn an_audit_export() {
    let stored = Stored::unpack("sled");
    let verify = |export: &str| {
        let checkpoint = stored.0.path("checkpoint.jsonl");
        let args = ["audit", "verify", export, "--checkpoint", &checkpoint];
        stockade().args(args).finish()
    };
    verify(&stored.0.path("audit-export.jsonl")).ok();
    let edited = stored.text("audit-export.jsonl").replace("greet", "great");
    verify(&stored.0.file("edited", edited + "\n")).fails(1, &[]);
}

#[test]
fn a_local_quarantine() {
    let stored = Stored::unpack("local");
    stored.check_quarantine(|args| {
        let mut command = stockade();
        command.args(args).env("XDG_STATE_HOME", stored.0.path(""));
        command
    });
}
