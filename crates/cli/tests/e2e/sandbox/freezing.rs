//! `runs freeze` and `runs keep`. They need a node, and must work on every kernel and for any user.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fleet::images::{image, permit_images, records};
use crate::fleet::rig::{Caller, Daemon, Fleet, policy_folder, up};
use crate::harness::{Decoys, Finish, binary, is_root, processes_marked, wait_until};

/// Counts in a file, and keeps undoing any stop by signal.
const BUSY: &str = "(while :; do kill -CONT 0; sleep 0.05; done) &
    while :; do echo $((++n)) >>/tmp/count; sleep 0.02; done";

const HOSTILE: &str = r#"echo tool >/tmp/tool; chmod 4755 /tmp/tool; echo note >~/note; echo shm >/dev/shm/s
    mkdir -p locked/in; echo hidden >locked/in/$'a\e[2J\n\xff'; chmod 0 locked/in/* locked/in locked
    ln -s /etc/passwd link; mkfifo pipe; mkdir -p /output/$(printf 'd/%.0s' {1..300})"#;

#[test]
fn a_frozen_run_stands_still_and_its_files_are_kept() {
    let files = Decoys::new();
    let folder = policy_folder(&files, "policies", &permit_images("upload"));
    let (_stack, admin) = up(&files.path("data"), &["--policies", &folder]);
    let ann = admin.user("ann", &["--role", "run"]);

    let (id, _) = start(&ann, &format!("{HOSTILE}\n{BUSY}"));
    for verb in ["freeze", "thaw", "keep"] {
        ann.call(&["runs", verb, &id]).fails(125, &["admin"]);
    }
    freezes_and_thaws(&admin, &id);
    hostile_files_come_out_harmless(&admin, &files, &id);
    a_stop_keeps_the_files_first(&admin, &ann, &id);
    a_frozen_sandbox_outlasts_its_time(&admin);
    only_the_changes_to_an_image_are_kept(&admin, &files);
}

/// On a hybrid host, the node sees no v2 hierarchy, so that v1's freezer holds the task.
#[test]
fn a_frozen_task_dies_with_its_agent() {
    let fleet = Fleet::start(&[]);
    fleet.push("");
    let mut command = fleet.node_command("a", &["--join", &fleet.admin.invite(&[])]);
    if is_root() && fs::exists("/sys/fs/cgroup/unified/cgroup.procs").unwrap() {
        let mut hidden = Command::new("unshare");
        let script = r#"umount /sys/fs/cgroup/unified && exec "$0" "$@""#;
        hidden
            .args(["--mount", "sh", "-c", script])
            .arg(binary())
            .args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => hidden.env(name, value),
                None => hidden.env_remove(name),
            };
        }
        command = hidden;
    }
    let mut node = Daemon::start(&mut command, fleet.files.path("a.log"));
    fleet.admin.await_state(&node.name, "ready");
    let (id, mark) = start(&fleet.admin, BUSY);
    freezes_and_thaws(&fleet.admin, &id);

    fleet.admin.json(&["runs", "freeze", &id]);
    assert_ne!(processes_marked(&mark), []);
    node.stop(Signal::SIGKILL);
    wait_until("the task is dead", || processes_marked(&mark).is_empty());

    let _node = fleet.start_node("a", &[]);
    let list = || fleet.admin.call(&["kept", "list", "--json"]);
    wait_until("the node answers again", || list().code == 0);
    assert_eq!(
        list().json().as_array().unwrap().len(),
        count_kept(&fleet.admin, &id)
    );
}

/// Starts a script in the background, and waits until it counts. Its processes have the returned mark.
fn start(caller: &Caller, script: &str) -> (String, String) {
    let mark = format!("frozen-{}", stockade_protocol::run::RunId::generate());
    let run = ["run", "--background", "--", "bash", "-c", script, &mark];
    let id = caller.call(&run).ok().to_owned();
    wait_until("it has forked", || processes_marked(&mark).len() > 1);
    (id, mark)
}

fn freezes_and_thaws(admin: &Caller, id: &str) {
    let counted = || entry(&keep(admin, id), "/tmp/count")["bytes"].as_u64();
    wait_until("it counts", || counted().is_some());
    assert_eq!(admin.json(&["runs", "live", id])["frozen"], Value::Null);
    assert_eq!(admin.json(&["runs", "freeze", id])["frozen"]["by"], "admin");
    assert_eq!(admin.json(&["runs", "frozen"])[0]["run"], id);
    let still = counted();
    assert_eq!([counted(), counted()], [still; 2]);

    assert_eq!(admin.json(&["runs", "thaw", id])["frozen"], Value::Null);
    assert_eq!(admin.json(&["runs", "frozen"]), json!([]));
    wait_until("it counts again", || counted() > still);
}

fn hostile_files_come_out_harmless(admin: &Caller, files: &Decoys, id: &str) {
    let listing = keep(admin, id);
    let (kept, archive) = (&listing["kept"], files.path("kept.tar"));
    let kept_id = kept["id"].as_str().unwrap();
    assert_eq!(
        admin.call(&["kept", "fetch", kept_id, &archive]).ok(),
        kept["sha256"]
    );
    let script = "sha256sum kept.tar; mkdir out; tar -xf kept.tar -C out; find out/* ! -type d -printf '%y%m\\n' | sort -u";
    let unpacked = Command::new("sh")
        .args(["-ec", script])
        .current_dir(files.path(""))
        .finish();
    assert_eq!(
        unpacked.ok(),
        format!("{}  kept.tar\nf400", kept["sha256"].as_str().unwrap())
    );

    for (path, text) in [
        ("/tmp/tool", "tool\n"),
        ("/home/task/note", "note\n"),
        ("/dev/shm/s", "shm\n"),
        (r"/workspace/locked/in/a\u{1b}[2J\n\xff", "hidden\n"),
    ] {
        let entry = entry(&listing, path);
        let member = entry["member"]
            .as_str()
            .unwrap_or_else(|| panic!("no {path} in {listing}"));
        let member = files.path(&format!("out/{member}"));
        assert_eq!(fs::read_to_string(&member).unwrap(), text);
        assert_eq!(
            Command::new("sha256sum").arg(member).finish().ok()[..64],
            entry["sha256"]
        );
    }
    // Earlier archives have left the modes as they were.
    assert_eq!(entry(&listing, "/workspace/locked")["mode"], 0);
    assert_eq!(entry(&listing, "/tmp/tool")["mode"], 0o4755);
    let link = entry(&listing, "/workspace/link");
    assert_eq!(
        (&link["target"], &link["member"]),
        (&json!("/etc/passwd"), &Value::Null)
    );
    assert_eq!(entry(&listing, "/workspace/pipe")["kind"], "other");
    assert_eq!(entry(&listing, "/usr"), &Value::Null);
    assert_eq!(kept["incomplete"], 1);
    assert!(
        admin
            .call(&["kept", "show", &kept_id[18..]])
            .ok()
            .contains("256 folders deep")
    );

    let stored = files.path(&format!("data/node/agent/kept/{kept_id}.tar"));
    let mut bytes = fs::read(&stored).unwrap();
    bytes[600] ^= 1;
    fs::write(&stored, bytes).unwrap();
    admin
        .call(&["kept", "fetch", kept_id, &archive])
        .fails(125, &["has changed"]);
    admin.call(&["kept", "remove", kept_id]).ok();
    assert!(!fs::exists(stored).unwrap());
    admin
        .call(&["kept", "show", kept_id])
        .fails(125, &["no archive"]);
    for action in ["files_kept", "kept_files_fetched", "kept_files_removed"] {
        admin.await_event(action, kept["sha256"].as_str().unwrap());
    }
}

fn a_stop_keeps_the_files_first(admin: &Caller, ann: &Caller, id: &str) {
    let before = admin.json(&["kept", "list"]).as_array().unwrap().len();
    admin.json(&["runs", "freeze", id]);
    ann.call(&["runs", "cancel", id]).ok();
    let all = records(admin, &json!({ "id": id }));
    assert_eq!(all.last().unwrap()["status"], "cancelled");
    for action in ["run_frozen", "run_thawed"] {
        assert!(
            all.iter()
                .any(|it| it["action"] == action && it["caller"] == "admin")
        );
    }
    let kept = &admin.json(&["kept", "list"])[before];
    assert_eq!(
        [&kept["by"], &kept["caller"], &kept["run"]],
        ["admin", "ann", id]
    );
    assert_eq!(
        all[all.len() - 2]["arguments"],
        json!([kept["id"], kept["sha256"]])
    );
    ann.call(&["kept", "list"]).fails(125, &["admin"]);
    admin.call(&["runs", "freeze", id]).fails(125, &["is over"]);
}

fn a_frozen_sandbox_outlasts_its_time(admin: &Caller) {
    let created = Instant::now();
    let id = admin
        .call(&["sandbox", "create", "--wall-time=6s", "--idle-time=5s"])
        .ok()
        .to_owned();
    admin.json(&["runs", "freeze", &id]);
    let frozen = created.elapsed();
    let exec = || admin.call(&["sandbox", "exec", &id, "--", "echo", "alive"]);
    exec().fails(125, &["has frozen the sandbox"]);
    std::thread::sleep((frozen + Duration::from_millis(6200)).saturating_sub(created.elapsed()));
    admin.json(&["runs", "thaw", &id]);
    assert_eq!(exec().ok(), "alive");
}

fn only_the_changes_to_an_image_are_kept(admin: &Caller, files: &Decoys) {
    let (reference, _) = image(files, "tiny");
    // Files that were unpacked in the clock tick in which a task starts count as changed.
    admin
        .call(&["run", "--image", &reference, "--", "/bin/cat", "/which"])
        .ok();
    let script = "echo changed >/which; echo started; read -r line";
    let mut run = admin.command(&["run", "--image", &reference, "--", "/bin/sh", "-c", script]);
    let (mut task, _) = run.stdin(std::process::Stdio::piped()).start();
    let listing = keep(
        admin,
        admin.json(&["runs", "list"])[0]["id"].as_str().unwrap(),
    );
    assert_eq!(entry(&listing, "/which")["bytes"], 8);
    assert_eq!(entry(&listing, "/bin/cat"), &Value::Null);
    task.wait().unwrap();
}

/// Keeps a run's files, and returns the archive's listing.
fn keep(admin: &Caller, id: &str) -> Value {
    let kept = admin.json(&["runs", "keep", id]);
    assert_eq!(kept["frozen"], true);
    admin.json(&["kept", "show", kept["id"].as_str().unwrap()])
}

fn entry<'a>(listing: &'a Value, path: &str) -> &'a Value {
    let mut entries = listing["entries"].as_array().unwrap().iter();
    entries
        .find(|entry| entry["path"] == path)
        .unwrap_or(&Value::Null)
}

fn count_kept(admin: &Caller, id: &str) -> usize {
    let acts = admin.audit(&["--run", id, "--kind", "admin"]);
    acts.iter()
        .filter(|it| it["action"] == "files_kept")
        .count()
}
