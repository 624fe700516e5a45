//! schemathesis checks every operation of the OpenAPI document against a real fleet.

use std::process::Command;

use super::open::Open;
use super::python::tool;
use crate::fleet::rig::Fleet;
use crate::harness::{BASE_POLICY, Finish};

/// It asks for sandboxes that stay open, and waits for their results.
const TASKS: &str = r#"
[tasks.shell]
limits = { wall_time = "50ms" }
[tasks.lasting]
"#;

/// Frames are bytes like any others to it.
const HOOKS: &str = r#"
import schemathesis
schemathesis.serializer.alias("application/vnd.stockade.frames", "application/octet-stream")
"#;

#[test]
fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let fleet = Fleet::start(&[]);
    let Fleet { admin, files, .. } = &fleet;
    files.file("policies/tasks.toml", TASKS);
    files.file("policies/main.cedar", BASE_POLICY);
    // Twice, so that a rollback comes to the same content.
    for message in ["first", "second"] {
        files.file("policies/note.cedar", format!("// {message}"));
        admin.json(&["policy", "push", &files.path("policies")]);
    }
    let _node = fleet.add_node("used", &[]);
    let run = admin.result(&["--task", "lasting"], "echo '=cmd|x!A1' >/output/a.csv");
    let sandbox = Open::create(|| admin.command(&[]), &["--task", "lasting"]);
    let mut spare = fleet.add_node("spare", &[]);
    admin.call(&["fleet", "drain", &spare.name]).ok();
    spare.stop(nix::sys::signal::Signal::SIGTERM);
    admin.user("spare", &[]);

    let settings = files.file("schemathesis.toml", include_str!("schemathesis.toml"));
    let checked = Command::new(tool("schemathesis"))
        .args(["--config-file", &settings, "--no-color", "run"])
        .arg(format!("{}/openapi.json", admin.server))
        .current_dir(files.path(""))
        .env_clear()
        .envs([
            ("TOKEN", &admin.token),
            ("SANDBOX", &sandbox.id),
            ("NODE", &spare.name),
        ])
        .env("SCHEMATHESIS_HOOKS", files.file("hooks.py", HOOKS))
        .env("RUN", run["id"].as_str().unwrap())
        .finish();
    let count = |label: &str| {
        let line = checked
            .ok()
            .lines()
            .find_map(|line| line.trim().strip_prefix(label));
        line.unwrap().to_owned()
    };
    let tested = count("Tested: ");
    assert_eq!(count("Selected: "), format!("{tested}/{tested}"));
}
