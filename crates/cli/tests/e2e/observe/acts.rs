//! What the log says of whoever was turned away, and of where an action came from.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fleet::rig::{Caller, Daemon, Fleet, daemon};
use crate::harness::wait_until;

fn newest(admin: &Caller, flags: &[&str]) -> Value {
    admin.audit(flags).pop().unwrap_or_default()
}

#[test]
fn refusals_have_a_name_and_actions_an_address_and_a_restore_a_record() {
    let mut fleet = Fleet::start(&["--queue-time=100ms"]);
    let admin = fleet.admin.clone();
    let turned_away = |reason: &str| {
        admin
            .call(&["run", "--", "true", "private"])
            .fails(125, &[reason]);
        let record = newest(&admin, &["--refused"]);
        assert_eq!(
            [&record["kind"], &record["status"]],
            ["run_refused", "error"]
        );
        assert_eq!(record["message"], reason);
        assert_eq!(record["request"]["argv"], json!(["true"]));
    };
    turned_away("the fleet has no node");
    fleet.add_node("a", &[]).stop(Signal::SIGTERM);
    turned_away("no node became free in time");

    let brief = admin.user("brief", &["--role=view", "--expires=1s"]);
    let gone = admin.user("gone", &["--role=view"]);
    gone.call(&["runs", "list"]).ok();
    admin.call(&["token", "revoke", "gone"]).ok();
    for (name, holder, reason) in [("gone", gone, "revoked"), ("brief", brief, "expired")] {
        wait_until("the token is refused", || {
            holder.call(&["runs", "list"]).code != 0
        });
        let records = admin.audit(&["--caller", name]);
        assert_eq!(records[0]["action"] == "token_revoked", name == "gone");
        let refusal = records.last().unwrap();
        assert_eq!(
            [&refusal["caller"], &refusal["source"]],
            [name, "127.0.0.1"]
        );
        assert!(refusal["detail"].to_string().contains(reason), "{refusal}");
    }

    let proxied = ["X-Forwarded-For: 198.51.100.1, 192.0.2.7"];
    for (flags, source) in [
        (&[][..], "127.0.0.1"),
        (&["--trusted-proxy=127.0.0.0/8"], "192.0.2.7"),
    ] {
        fleet.restart_with(flags);
        let new = json!({"lifetime_seconds": 60});
        assert_eq!(admin.post("/v1/invitations", &proxied, &new).0, 200);
        assert_eq!(newest(&admin, &["--kind=admin"])["source"], source);
    }

    let (backup, data) = (fleet.files.path("backup"), fleet.files.path("restored"));
    admin.call(&["backup", &backup]).ok();
    admin.call(&["restore", &backup, "--data", &data]).ok();
    for _ in 0..2 {
        let mut command = daemon(&["server", "--data", &data, "--listen", "127.0.0.1:0"]);
        let _server = Daemon::start(&mut command, fleet.files.path("restored.log"));
        let admin = Caller::from_env_file(&format!("{data}/env"));
        let mut records = admin.audit(&["--kind=admin"]);
        records.retain(|record| record["action"] == "store_restored");
        assert_eq!(records.len(), 1);
        assert!(records[0]["detail"].to_string().contains(&backup));
        admin.call(&["audit", "verify"]).ok();
    }
}
