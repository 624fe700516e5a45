//! A released database moves into tables, whenever the server is killed and whoever else uses it.

use std::process::Command;

use nix::sys::signal::Signal;

use super::Stored;
use crate::fleet::database::TestDatabase;
use crate::fleet::rig::{Caller, Daemon, daemon};
use crate::harness::{Finish, wait_until};

const SERVER: [&str; 4] = [
    "server",
    "--listen=127.0.0.1:0",
    "--retention=3650d",
    "--audit-retention=3650d",
];

/// Each of the migration's transactions, by what it does to the documents.
const STEPS: [(&str, &str); 6] = [
    ("UPDATE", "NEW.key = 'format'"),
    ("INSERT", "NEW.key = 'layout'"),
    ("INSERT", "NEW.key = 'layout-copied'"),
    ("UPDATE", "NEW.key = 'layout-copied'"),
    ("UPDATE", "NEW.key = 'layout'"),
    ("DELETE", "OLD.key LIKE 'run/%'"),
];

/// A trigger that holds its transaction for as long as `pause` names it.
const PAUSE: &str = "
    CREATE TABLE pause AS SELECT 0 AS step;
    CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        WHILE (SELECT step FROM pause) = TG_ARGV[0]::int LOOP
            PERFORM set_config('application_name', 'paused ' || TG_ARGV[0], true), pg_sleep(0.02);
        END LOOP;
        RETURN NULL;
    END $$";

fn is_migrated(database: &TestDatabase, url: &str) -> bool {
    let sql = "SELECT EXISTS (SELECT FROM stockade_runs) AND NOT EXISTS \
               (SELECT FROM stockade_documents WHERE key LIKE 'audit/%' OR key LIKE 'owned/%')";
    database.query(url, sql) == "t"
}

#[test]
fn a_migration_that_is_killed_in_each_step_loses_nothing() {
    let (stored, database, url) = Stored::in_postgres();
    database.execute(&url, PAUSE);
    for (nth, (change, condition)) in STEPS.iter().enumerate() {
        let trigger = format!(
            "CREATE TRIGGER pause_{nth} AFTER {change} ON stockade_documents \
             FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION pause({nth})"
        );
        database.execute(&url, &trigger);
    }
    for nth in 0..STEPS.len() {
        let mut server = daemon(&SERVER);
        server.args(["--database-url", &url, "--data", &stored.0.path("server")]);
        let mut server = Daemon::start(&mut server, stored.0.path("server.log"));
        wait_until(&format!("the migration is in step {nth}"), || {
            let sql =
                format!("SELECT 1 FROM pg_stat_activity WHERE application_name = 'paused {nth}'");
            !database.query(&url, &sql).is_empty()
        });
        server.stop(Signal::SIGKILL);
        database.execute(&url, "UPDATE pause SET step = step + 1");
        assert!(!is_migrated(&database, &url));
    }
    stored.check_after("server", &["--database-url", &url], || {
        wait_until("the migration is done", || is_migrated(&database, &url));
    });
}

#[test]
#[ignore = "it needs the released binary, which `cargo xtask upgrade` names in STOCKADE_TEST_RELEASED"]
fn a_released_replica_works_beside_todays_until_it_goes_and_then_cannot_start() {
    let (stored, database, url) = Stored::in_postgres();
    let released = || {
        let mut server = Command::new(std::env::var("STOCKADE_TEST_RELEASED").unwrap());
        server
            .args(SERVER)
            .args(["--database-url", &url, "--data", &stored.0.path("old")]);
        server
    };
    let mut old = Daemon::start(&mut released(), stored.0.path("old.log"));
    let through_old = Caller::from_env_file(&stored.0.path("old/env"));
    let (server, _node, owner) = stored.start("server", &["--database-url", &url]);
    wait_until("today's replica has seen the released one", || {
        server.log().contains("migration waits")
    });
    let run = owner.result(&[], "true");
    let shown = through_old.json(&["runs", "show", run["id"].as_str().unwrap()]);
    assert_eq!(shown["result"]["exit_code"], 0);
    through_old.user("made-by-the-release", &[]);
    owner.await_event("token_created", "made-by-the-release");
    let checkpoint = through_old.call(&["audit", "checkpoint"]);
    let checkpoint = stored
        .0
        .file("late.jsonl", format!("{}\n", checkpoint.ok()));
    assert_eq!(
        database
            .query(&url, "SELECT count(*) FROM stockade_audit")
            .trim(),
        "0"
    );

    old.stop(Signal::SIGKILL);
    wait_until("the migration is done", || {
        owner.bash(&[], "true").finish().ok();
        is_migrated(&database, &url)
    });
    released().finish().fails(125, &["the store has format 2"]);
    owner
        .call(&["audit", "verify", "--checkpoint", &checkpoint])
        .ok();
    stored.check_audit_log(&owner);
}
