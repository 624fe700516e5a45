//! No run is lost or doubled, whatever happens to the daemons and the network between them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{of_kind, record_of, small_fleet};
use crate::fleet::database::TestDatabase;
use crate::fleet::rig::{Caller, Fleet};
use crate::harness::{Finish, processes_marked, set_mode, wait_until};

const RUNS: usize = 1000;
const CALLERS: usize = 6;

/// Carries a node's packets, unless it is cut.
struct Cable {
    address: String,
    cut: Arc<AtomicBool>,
}

impl Cable {
    fn to(server: &str) -> Self {
        let (near, server) = (crate::fleet::rig::udp_only(), server.parse().unwrap());
        let cable = Self {
            address: near.local_addr().unwrap().to_string(),
            cut: Arc::default(),
        };
        let cut = Arc::downgrade(&cable.cut);
        near.set_read_timeout(Some(Duration::from_millis(200)))
            .unwrap();
        thread::spawn(move || {
            let (mut packet, mut node) = (vec![0; 1 << 16], None);
            while let Some(cut) = cut.upgrade() {
                let Ok((length, from)) = near.recv_from(&mut packet) else {
                    continue;
                };
                let to = if from == server { node } else { Some(server) };
                node = if from == server { node } else { Some(from) };
                if let Some(to) = to.filter(|_| !cut.load(Relaxed)) {
                    near.send_to(&packet[..length], to).ok();
                }
            }
        });
        cable
    }
}

/// Asks for a run and waits for the answer, if one comes. A CLI for each would triple the cost.
fn post(caller: &Caller, request: &Value) -> std::io::Result<bool> {
    let (mut stream, body) = (
        TcpStream::connect(caller.server.trim_start_matches("http://"))?,
        request.to_string(),
    );
    let head = format!(
        "Host: stockade\r\nAuthorization: Bearer {}\r\nContent-Type: application/json",
        caller.token
    );
    stream.write_all(
        format!(
            "POST /v1/runs HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .as_bytes(),
    )?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status)?;
    Ok(status.contains("200"))
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn each_of_a_thousand_runs_is_in_the_log_exactly_once() {
    survives_faults(&[], RUNS, true);
}

#[test]
fn postgres_also_holds_each_run_exactly_once() {
    let database = TestDatabase::start();
    survives_faults(
        &["--database-url", &database.create("audit")],
        RUNS / 10,
        false,
    );
}

/// Each task proves that it started by making a folder on the host, which the log must then name.
fn survives_faults(server_flags: &[&str], runs: usize, partition: bool) {
    let mut fleet = Fleet::start(server_flags);
    let (cable, marks) = (Cable::to(&fleet.address), fleet.files.folder("marks"));
    set_mode(&marks, 0o777);
    nix::unistd::chown(marks.as_str(), Some(65534.into()), Some(65534.into())).ok();
    fleet.push(&format!(r#"permit (principal, action in [Action::"read", Action::"write"], resource in Path::"{marks}");"#));
    let through_cable = ["--server", cable.address.as_str()];
    let mut node = fleet.add_node("a", &through_cable);
    let (caller, asked, stop) = (
        fleet.admin.clone(),
        AtomicUsize::new(0),
        AtomicBool::new(false),
    );
    let marked = || {
        fs::read_dir(&marks)
            .unwrap()
            .map(|mark| mark.unwrap().path().display().to_string())
    };
    let after = |tenths| {
        wait_until(&format!("{tenths}0% of the runs start"), || {
            marked().count() >= runs * tenths / 10
        })
    };

    let (outlasted, killed) = thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        for _ in 0..CALLERS {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    let mark = format!("{marks}/{}", asked.fetch_add(1, Relaxed));
                    if !post(&caller, &json!({"argv": ["/bin/mkdir", mark]})).unwrap_or(false) {
                        thread::sleep(Duration::from_millis(50));
                    }
                }
            });
        }
        for tenths in [1, 3] {
            after(tenths);
            fleet.restart(Signal::SIGKILL);
            after(tenths + 1);
            node.stop(Signal::SIGKILL);
            node = fleet.start_node("a", &through_cable);
        }
        after(5);
        if partition {
            cable.cut.store(true, Relaxed);
            fleet.admin.await_state(&node.name, "offline");
            cable.cut.store(false, Relaxed);
        }

        // One task ends while the server is down; then the node dies, and another task with it.
        after(7);
        let (gate, never) = (
            fleet.files.path("marks/gate"),
            fleet.files.path("marks/never"),
        );
        let [outlasted, killed] = [&gate, &never].map(|file| {
            let script = format!("mkdir {file}-began; until test -e {file}; do sleep 0.05; done");
            let id = fleet
                .admin
                .bash(&["--background"], &script)
                .finish()
                .ok()
                .to_owned();
            wait_until("the task runs", || {
                fs::remove_dir(format!("{file}-began")).is_ok()
            });
            json!({ "id": id })
        });
        fleet.server.stop(Signal::SIGKILL);
        fs::write(&gate, "").unwrap();
        wait_until("the node logs the task's end", || {
            node.log().contains(outlasted["id"].as_str().unwrap())
        });
        fs::remove_file(&gate).unwrap();
        node.stop(Signal::SIGKILL);
        wait_until("its tasks die", || processes_marked(&never).is_empty());
        fleet.restart(Signal::SIGKILL);
        node = fleet.start_node("a", &through_cable);
        after(10);
        (outlasted, killed)
    });

    // The spool keeps its order, so the log now has all that came before this run.
    let admin = &fleet.admin;
    record_of(admin, &admin.result(&[], "true"));
    assert_eq!(record_of(admin, &outlasted).last().unwrap()["exit_code"], 0);
    assert_eq!(record_of(admin, &killed).last().unwrap()["status"], "lost");
    let records = admin.audit(&["--kind=run_started,run_ended"]);
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for record in &records {
        kinds
            .entry(record["run"].as_str())
            .or_default()
            .push(&record["kind"]);
    }
    kinds
        .iter()
        .for_each(|(run, kinds)| assert_eq!(*kinds, ["run_started", "run_ended"], "{run:?}"));
    let starts = of_kind(&records, "run_started")
        .into_iter()
        .map(|start| &start["request"]["argv"]);
    let logged: Vec<_> = starts
        .filter(|argv| argv[0] == "/bin/mkdir")
        .map(|argv| argv[1].as_str().unwrap())
        .collect();
    let distinct = BTreeSet::from_iter(logged.iter().copied());
    assert_eq!(distinct.len(), logged.len());
    assert_eq!(
        marked()
            .filter(|mark| !distinct.contains(mark.as_str()))
            .collect::<Vec<_>>(),
        [""; 0]
    );
    assert_eq!(admin.json(&["audit", "verify"])["intact"], true);
}

#[test]
fn a_node_whose_spool_is_full_takes_no_task_until_the_log_works_again() {
    let database = TestDatabase::start();
    let url = database.create("audit");
    let (fleet, node) = small_fleet(
        &["--database-url", &url, "--queue-time=200ms"],
        &["--spool-size=64KiB"],
    );
    let rename = |from: &str, to: &str| {
        let statement = format!("UPDATE stockade_documents SET key = '{to}' WHERE key = '{from}'");
        std::process::Command::new("psql")
            .args([&url, "-c", &statement])
            .finish()
            .ok();
    };
    let (admin, filler) = (&fleet.admin, "x".repeat(2000));
    let large = [&["run", "--json", "--", "true"][..], &[filler.as_str(); 20]].concat();
    let open = admin.call(&["sandbox", "create"]).ok().to_owned();
    let in_the_open_sandbox = || admin.call(&["sandbox", "exec", &open, "--", "true"]);
    rename("audit-end", "elsewhere");
    let results = [(); 2].map(|()| admin.call(&large).json());
    admin.await_state(&node.name, "backlogged");
    admin
        .bash(&[], "true")
        .finish()
        .fails(125, &["no node became free"]);
    in_the_open_sandbox().fails(125, &["spool is full"]);

    rename("elsewhere", "audit-end");
    admin.await_state(&node.name, "ready");
    admin.bash(&[], "true").finish().ok();
    in_the_open_sandbox().ok();
    for result in results {
        assert_eq!(record_of(admin, &result).len(), 2);
    }
}
