//! `stockade up`. It is among these tests since it must work on every kernel, and for any user.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fleet::rig::{daemon, permit_read, policy_folder, up};
use crate::harness::{Decoys, Finish, processes_marked, set_mode, wait_until};

#[test]
fn up_runs_tasks_under_the_pushed_revision_and_keeps_it() {
    let files = Decoys::new();
    set_mode(files.folder("private"), 0o700);
    let (data, notes) = (
        files.path("private/data"),
        files.file("shared/notes", "noted"),
    );
    let first = policy_folder(&files, "first", &permit_read(&files.path("shared")));
    let (mut stack, admin) = up(&data, &["--policies", &first]);
    assert_eq!(
        fs::metadata(format!("{data}/env"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    daemon(&["up", "--data", &data])
        .finish()
        .fails(125, &["another `stockade up`"]);

    assert_eq!(admin.call(&["run", "--", "cat", &notes]).ok(), "noted");
    let (status, result) = admin.post("/v1/runs", &[], &json!({"argv": ["cat"], "stdin": "42"}));
    assert_eq!(
        (status, &result["stdout"], &result["revision"]),
        (200, &json!("42"), &json!(1))
    );

    let second = files.path("second");
    files.file("second/tasks.toml", "[tasks.shell]\n");
    files.file("second/main.cedar", permit_read("/usr"));
    assert_eq!(
        admin.call(&["policy", "push", &second]).ok(),
        "revision 2 is released"
    );
    admin
        .call(&["run", "--", "true"])
        .fails(126, &["revision 2"]);

    files.file(
        "first/typo.cedar",
        "\npermit (principal, action == Action::\"raed\", resource);",
    );
    admin
        .call(&["policy", "push", &first])
        .fails(125, &["typo.cedar:2", "did you mean"]);
    fs::remove_file(files.path("first/typo.cedar")).unwrap();

    for daemon in ["server", "node"] {
        assert!(!processes_marked(&format!("{data}/{daemon}")).is_empty());
    }
    stack.stop(Signal::SIGKILL);
    wait_until("both daemons have ended", || {
        processes_marked(&data).is_empty()
    });

    let (mut stack, admin) = up(&data, &["--policies", &first]);
    admin
        .call(&["run", "--", "true"])
        .fails(126, &["revision 2"]);
    assert_eq!(admin.json(&["fleet", "list"]).as_array().unwrap().len(), 1);
    assert_eq!(stack.stop(Signal::SIGTERM), Some(0));
    assert!(!fs::exists(format!("{data}/env")).unwrap());
}

#[test]
fn no_policy_shows_a_task_the_data_folder() {
    let files = Decoys::new();
    let (data, beside) = (files.folder("host/data"), files.file("host/beside", "seen"));
    let decoy = files.file("host/data/decoy", "hidden");
    let policies = policy_folder(&files, "policies", &permit_read(&files.path("host")));
    let (_stack, admin) = up(&data, &["--policies", &policies]);
    assert_eq!(admin.call(&["run", "--", "cat", &beside]).ok(), "seen");
    admin.call(&["run", "--", "cat", &decoy]).fails(1, &[]);
}
