//! A failover, a stall and a full disk of PostgreSQL lose nothing, and end no healthy run.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::database::{Pooler, TestDatabase};
use super::outages::Workload;
use super::rig::{Fleet, http_client};
use crate::harness::{Decoys, Finish, Ran, wait_until};

/// Pushes one revision after another, and remembers each answer.
struct Pusher {
    /// Each push's message, with its revision unless it failed.
    answers: Arc<Mutex<BTreeMap<String, Option<u64>>>>,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Pusher {
    fn start(fleet: &Fleet) -> Self {
        let admin = fleet.admin.clone();
        let live = &admin.json(&["policy", "history"])[0]["revision"];
        let pull = http_client().get(format!("{}/v1/revisions/{live}/folder", admin.server));
        let folder: Value = pull
            .bearer_auth(&admin.token)
            .send()
            .unwrap()
            .json()
            .unwrap();
        let answers = Arc::new(Mutex::new(BTreeMap::new()));
        let stop = Arc::new(AtomicBool::new(false));
        let (noted, stopped) = (Arc::clone(&answers), Arc::clone(&stop));
        let thread = std::thread::spawn(move || {
            for number in (0..2000).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let message = format!("push {number} {}", "x".repeat(500));
                let push = json!({ "folder": folder, "message": message });
                let (status, answer) = admin.post("/v1/revisions", &[], &push);
                assert!([200, 503].contains(&status), "{status} {answer}");
                let revision = answer["revision"].as_u64();
                noted.lock().unwrap().insert(message, revision);
                std::thread::sleep(Duration::from_millis(150));
            }
        });
        let pusher = Self {
            answers,
            stop,
            thread,
        };
        pusher.await_another();
        pusher
    }

    fn await_another(&self) {
        let count = || self.answers.lock().unwrap().values().flatten().count();
        let before = count();
        wait_until("another push succeeds", || {
            assert!(!self.thread.is_finished());
            count() > before
        });
    }

    /// A push is in the history and the audit log if it succeeded, and only then.
    fn assert_answers_were_true(self, fleet: &Fleet) {
        self.await_another();
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
        let history = fleet.admin.json(&["policy", "history", "--limit", "1000"]);
        let answers = self.answers.lock().unwrap();
        for (message, revision) in answers.iter() {
            let entries = history.as_array().unwrap().iter();
            let stored = entries.filter(|entry| entry["message"] == *message);
            let stored: Vec<_> = stored.filter_map(|it| it["revision"].as_u64()).collect();
            assert_eq!(stored, revision.as_slice(), "{message}");
        }
        wait_until("each push is recorded once", || {
            let events = fleet.admin.audit(&["--kind", "admin"]);
            answers.values().flatten().all(|revision| {
                let detail = format!("revision {revision}");
                events.iter().filter(|it| it["detail"] == detail).count() == 1
            })
        });
        fleet.admin.call(&["audit", "verify"]).ok();
    }
}

#[test]
fn a_failover_to_a_promoted_standby_loses_nothing() {
    let mut primary = TestDatabase::start();
    primary.create("fleet");
    let standby = primary.standby();
    let hosts = format!("{},{}", standby.host(), primary.host());
    let url = format!("host={hosts} user=test dbname=fleet connect_timeout=2");
    let fleet = Fleet::start(&["--database-url", &url]);
    let mut workload = Workload::start(&fleet);
    let pusher = Pusher::start(&fleet);

    // The primary dies while a commit waits for the standby, so its outcome is in doubt.
    standby.signal_all(Signal::SIGSTOP);
    let waiting = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    primary.await_answer(&primary.url("fleet"), waiting, "t");
    primary.crash();
    workload.end_one();
    workload.send_input();
    standby.signal_all(Signal::SIGCONT);
    standby.promote();

    pusher.assert_answers_were_true(&fleet);
    workload.assert_unharmed(&fleet);
}

#[test]
fn a_long_stall_behind_pgbouncer_loses_nothing_on_any_replica() {
    let database = TestDatabase::start();
    let (url, pooler) = (database.create("fleet"), Pooler::start(&database));
    let fleet = Fleet::start(&["--database-url", &pooler.url("fleet")]);
    let mut workload = Workload::start(&fleet);
    // This replica knows the node only from its reports, which will be slow to resume.
    let other = Fleet::start(&["--database-url", &url]);
    let runs = other.admin.json(&["runs", "list"]);
    let mut follower = other.admin.command(&["runs", "follow"]);
    follower.arg(runs[1]["id"].as_str().unwrap());
    let follower = follower.stdout(Stdio::piped()).stderr(Stdio::piped());
    let follower = follower.spawn().unwrap();
    let refuse = "ADD CONSTRAINT slow CHECK (key NOT LIKE 'report/%') NOT VALID";
    database.execute(&url, &format!("ALTER TABLE stockade_documents {refuse}"));
    let pusher = Pusher::start(&fleet);

    database.signal_all(Signal::SIGSTOP);
    workload.end_one();
    // Together these outlast the silence after which a node's runs count as lost.
    for replica in [&fleet, &other] {
        let listed = replica.admin.call(&["runs", "list"]);
        listed.fails(125, &["database"]);
    }
    database.signal_all(Signal::SIGCONT);
    pusher.await_another();
    // Time for the other replica to look for lost runs. Nothing has to happen within it.
    std::thread::sleep(Duration::from_secs(3));
    database.execute(&url, "ALTER TABLE stockade_documents DROP CONSTRAINT slow");

    workload.send_input();
    pusher.assert_answers_were_true(&fleet);
    workload.assert_unharmed(&fleet);
    Ran::from(follower.wait_with_output().unwrap()).ok();
}

#[test]
fn a_full_database_disk_loses_nothing() {
    // The disk is mounted for this thread alone, and for the processes that it starts.
    let test = std::thread::spawn(|| {
        let files = Decoys::new();
        let disk = files.folder("disk");
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        let mount = "mount --make-rslave / && mount -t tmpfs -o size=96m disk $0";
        Command::new("sh").args(["-c", mount, &disk]).finish().ok();
        fill_and_free(&disk);
        Command::new("umount").args(["-l", &disk]).finish().ok();
    });
    test.join().unwrap();
}

fn fill_and_free(disk: &str) {
    let mut database = TestDatabase::start_on(disk.as_ref());
    let url = database.create("fleet");
    let fleet = Fleet::start(&["--database-url", &url]);
    let mut workload = Workload::start(&fleet);
    let pusher = Pusher::start(&fleet);

    // First the tables cannot grow. Then the write-ahead log cannot, which ends the server.
    let filler = format!("{disk}/filler");
    fs::write(&filler, vec![1; 96 << 20]).unwrap_err();
    wait_until("a write is refused", || {
        database.log().contains("No space left on device")
    });
    workload.end_one();
    let next_segment = "SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()";
    wait_until("the log is full", || {
        let mut psql = Command::new("psql");
        psql.args(["-X", &url, "-c", next_segment]).finish();
        database.log().contains("PANIC")
    });
    workload.send_input();
    database.crash();
    database.restart(|| fs::remove_file(&filler).unwrap());

    pusher.assert_answers_were_true(&fleet);
    workload.assert_unharmed(&fleet);
}

#[test]
fn an_action_that_the_log_cannot_take_is_recorded_once_it_can() {
    let database = TestDatabase::start();
    let url = database.create("fleet");
    let fleet = Fleet::start(&["--database-url", &url]);
    let refuse = "ADD CONSTRAINT no_room CHECK (key <> 'audit-end') NOT VALID";
    database.execute(&url, &format!("ALTER TABLE stockade_documents {refuse}"));
    fleet.admin.user("ann", &[]);
    let is_recorded = || {
        let events = fleet.admin.audit(&["--kind", "admin"]);
        events.iter().any(|it| it.to_string().contains("for ann"))
    };
    assert!(!is_recorded());
    database.execute(
        &url,
        "ALTER TABLE stockade_documents DROP CONSTRAINT no_room",
    );
    wait_until("the action is recorded", is_recorded);
}
