//! `record_programs`. It needs a node, and must work on every kernel and for any user.

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::stopped::parent;
use crate::fleet::images::records;
use crate::fleet::rig::{Caller, outcome, policy_folder, up};
use crate::harness::{Decoys, Finish, processes_marked};

#[test]
fn each_program_is_on_record_however_it_is_started() {
    let files = Decoys::new();
    let own = r#"permit (principal, action == Action::"execute", resource in Path::"/workspace");"#;
    let folder = policy_folder(&files, "policies", own);
    files.file(
        "policies/tasks.toml",
        "[tasks.shell]\nrecord_programs = true\n[tasks.other]\n",
    );
    let data = files.path("data");
    let (_stack, admin) = up(&data, &["--policies", &folder]);

    an_agents_script_shows_its_programs(&admin);
    hostile_starts_are_seen_as_they_were(&admin);
    an_open_sandbox_records_what_its_commands_start(&admin);
    a_task_ends_with_its_recorder(&admin, &data);
}

fn an_agents_script_shows_its_programs(admin: &Caller) {
    let script = "printf '#!/bin/sh\\nenv PATH=/absent:/usr/bin id -u; /absent; exit 3' >a; chmod +x a; ./a 'b c'; exit $?";
    let recorded = admin.result(&[], script);
    let (programs, ended) = programs_of(admin, &recorded);
    let expected = json!([
        ["chmod", "+x", "a"],
        ["/bin/sh", "./a", "b c"],
        ["env", "PATH=/absent:/usr/bin", "id", "-u"],
        ["id", "-u"],
    ]);
    // A node that root started also lists the command itself.
    let own = programs.iter().filter(|it| it["arguments"][0] != "bash");
    assert_eq!(
        Value::from_iter(own.map(|it| it["arguments"].clone())),
        expected
    );
    assert_eq!(programs.last().unwrap()["program"], "/usr/bin/id");
    assert_eq!(
        ended["programs"],
        json!({"started": programs.len(), "omitted": 0})
    );

    let plain = admin.result(&["--task=other"], script);
    let (programs, ended) = programs_of(admin, &plain);
    assert_eq!((programs.len(), &ended["programs"]), (0, &Value::Null));
    for key in ["stdout", "stderr", "exit_code"] {
        assert_eq!(recorded[key], plain[key]);
    }
}

fn hostile_starts_are_seen_as_they_were(admin: &Caller) {
    let run = |task| {
        let command = [
            "run",
            task,
            "--json",
            "--",
            "/usr/bin/python3",
            "-c",
            include_str!("recording.py"),
        ];
        admin.call(&command).json()
    };
    assert!(
        run("--task=other")["stdout"]
            .as_str()
            .unwrap()
            .starts_with("listens")
    );
    let result = run("--task=shell");
    assert_eq!(result["exit_code"], 0, "{result}");
    let printed = Vec::from_iter(result["stdout"].as_str().unwrap().lines());
    assert_eq!(printed[0], "cannot-listen");

    let (mut programs, _) = programs_of(admin, &result);
    programs.retain(|it| it["arguments"][1] != "-c");
    let attempt = programs.pop().unwrap();
    assert_eq!(
        [
            &attempt["operation"],
            &attempt["program"],
            &attempt["arguments"][1]
        ],
        ["program_attempt", "/absent", "traced"]
    );
    let logged = Vec::from_iter(
        programs
            .iter()
            .map(|it| it["arguments"][1].as_str().unwrap()),
    );
    assert_eq!(logged, printed[1..]);
    assert_eq!(programs[0]["program"], "/usr/bin/echo");
    assert_eq!(programs[1]["program"], "/memfd:payload (deleted)");
}

fn an_open_sandbox_records_what_its_commands_start(admin: &Caller) {
    let sandbox = |args: &[&str]| admin.call(&[&["sandbox"], args].concat()).ok().to_owned();
    let id = sandbox(&["create"]);
    assert_eq!(
        sandbox(&["exec", &id, "--", "sh", "-c", "basename /a/b; :"]),
        "b"
    );
    sandbox(&["close", &id]);
    let (mut programs, _) = programs_of(admin, &json!({ "id": id }));
    programs.retain(|it| it["arguments"][0] != "sh");
    assert_eq!(programs.len(), 1, "{programs:?}");
    assert_eq!(programs[0]["arguments"], json!(["basename", "/a/b"]));
}

fn a_task_ends_with_its_recorder(admin: &Caller, data: &str) {
    let mark = format!("recorded-{data}");
    let script = "echo started; read -r";
    let mut run = admin.command(&["run", "--", "bash", "-c", script, &mark]);
    let (task, _) = run.stdin(std::process::Stdio::piped()).start();
    let node = processes_marked(&format!("{data}/node"));
    let marked = processes_marked(&mark).into_iter().filter_map(parent);
    let pid_one = marked.into_iter().find(|pid| node.contains(pid)).unwrap();
    let is_recorder = |pid: &nix::unistd::Pid| *pid != pid_one && parent(*pid) == parent(pid_one);
    kill(node.into_iter().find(is_recorder).unwrap(), Signal::SIGKILL).unwrap();
    outcome(task).fails(125, &["the recorder of programs has died"]);
}

/// A run's programs, and its last record.
fn programs_of(admin: &Caller, result: &Value) -> (Vec<Value>, Value) {
    let mut all = records(admin, result);
    let ended = all.pop().unwrap();
    all.retain(|it| {
        it["operation"]
            .as_str()
            .is_some_and(|name| name.starts_with("program"))
    });
    (all, ended)
}
