//! Streams, the terminal, signals and exit codes.

use std::io::{Read, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::{Finish, Ran, bash, run, stockade};

#[test]
fn input_and_output_are_streamed_and_exact() {
    let (mut child, first) = bash(&[], "echo ready; cat; echo done >&2")
        .stdin(Stdio::piped())
        .start();
    assert_eq!(first, "ready");
    let (mut stdin, mut echo) = (child.stdin.take().unwrap(), [0; 3]);
    stdin.write_all(b"a\xff\0").unwrap();
    child
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut echo)
        .unwrap();
    assert_eq!(&echo, b"a\xff\0");

    let bytes: Vec<u8> = (0..3_000_000_u32)
        .map(|index| (index % 251) as u8)
        .collect();
    let sent = bytes.clone();
    let writer = std::thread::spawn(move || stdin.write_all(&sent));
    let output = child.wait_with_output().unwrap();
    writer.join().unwrap().unwrap();
    assert!(output.stdout == bytes);
    assert_eq!(output.stderr, b"done\n");
}

#[test]
fn exit_codes_tell_what_happened() {
    run(&[], "exit 7").fails(7, &[]);
    run(&[], "kill -KILL $$").fails(137, &[]);
    stockade()
        .args(["run", "--", "no-such-program"])
        .finish()
        .fails(127, &["command not found", "hint:"]);
    stockade()
        .args(["run", "--", "/etc/passwd"])
        .finish()
        .fails(126, &["permission denied"]);
    run(&["--memory", "lots"], "true").fails(125, &["--memory"]);
    run(&["--cwd", "/absent"], "true").fails(125, &["/absent"]);
    run(&["--read", "/absent"], "true").fails(125, &["--read", "/absent"]);
}

#[test]
fn json_is_one_result_whether_or_not_the_task_started() {
    let ran = run(&["--json"], r"echo 42; printf '\xff' >&2; exit 3");
    let result = ran.json();
    assert_eq!((ran.code, ran.stderr.as_str()), (3, ""));
    let expected = json!({
        "task": "shell", "node": "local", "revision": 0, "status": "exited", "exit_code": 3,
        "signal": null, "message": null, "stdout": "42\n", "stderr_base64": "/w==",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&result[key], value, "{key}");
    }
    assert!(result["usage"]["peak_memory_bytes"].as_u64().unwrap() > 0);
    assert!(result["enforcement"]["landlock_abi"].as_u64().unwrap() >= 2);

    for flags in [
        ["--task", "absent"],
        ["--memory", "lots"],
        ["--in", "/absent"],
        ["--policies", "/absent"],
    ] {
        let ran = run(&["--json", flags[0], flags[1]], "true");
        assert_eq!(
            (ran.code, &ran.json()["status"]),
            (125, &json!("invalid")),
            "{ran:?}"
        );
        assert!(
            ran.json()["message"].as_str().unwrap().contains(flags[1]),
            "{ran:?}"
        );
    }
}

#[test]
fn signals_reach_the_task_even_behind_unread_input() {
    let endless = || std::fs::File::open("/dev/zero").unwrap();
    let trapping = "trap 'echo caught; exit 5' TERM; echo ready; while :; do sleep .05; done";
    for (signal, script, code, stdout) in [
        (Signal::SIGTERM, trapping, 5, "caught\n"),
        (Signal::SIGINT, "echo ready; exec sleep 300", 130, ""),
    ] {
        let (child, _) = bash(&[], script).stdin(endless()).start();
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert_eq!((ran.code, ran.stdout.as_str()), (code, stdout), "{ran:?}");
    }
}

#[test]
fn a_reader_that_leaves_ends_the_task_quietly() {
    let (mut child, _) = bash(&[], "yes").start();
    drop(child.stdout.take());
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!((ran.code, ran.stderr.as_str()), (141, ""));
}

#[test]
fn a_terminal_is_the_tasks_own_or_there_is_none() {
    let script = "test -t 0 && tty && stty size && cat >/dev/null && echo end >/dev/tty";
    assert_eq!(run(&["-t"], script).ok(), "/dev/pts/0\r\n24 80\r\nend");
    assert_eq!(
        run(&[], "test -t 0 || echo >/dev/tty || echo none").ok(),
        "none"
    );
}

#[test]
fn the_callers_terminal_lends_its_size_and_keys_and_is_restored() {
    let size = nix::pty::Winsize {
        ws_row: 31,
        ws_col: 97,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let pty = nix::pty::openpty(&size, None).unwrap();
    let before = nix::sys::termios::tcgetattr(&pty.slave).unwrap();
    // The program that waits also prints, since a shell can lose a Ctrl-C just before its `exec`.
    let mut command = bash(&["-t"], "stty size >size; exec cat size -");
    let (child, first) = command.stdin(pty.slave.try_clone().unwrap()).start();
    assert_eq!(first, "31 97");
    nix::unistd::write(&pty.master, b"\x03").unwrap();
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).code, 130);
    assert_eq!(
        nix::sys::termios::tcgetattr(&pty.slave)
            .unwrap()
            .local_flags,
        before.local_flags
    );
}

#[test]
fn keys_arrive_when_the_callers_process_group_is_outside_its_pid_namespace() {
    if !crate::harness::is_root() {
        return;
    }
    let pty = nix::pty::openpty(None, None).unwrap();
    let mut command = std::process::Command::new("unshare");
    command.args(["--pid", "--fork", "--mount-proc"]);
    command.arg(crate::harness::binary());
    command.args(["run", "--wall-time", "60s", "--", "head", "-n1"]);
    nix::unistd::write(&pty.master, b"typed\n").unwrap();
    let ran = Ran::from(command.stdin(pty.slave).output().unwrap());
    assert_eq!(ran.ok(), "typed");
}

#[test]
fn under_nohup_a_hangup_is_not_passed_on() {
    let mut command = std::process::Command::new("nohup");
    command.arg(crate::harness::binary()).args([
        "run",
        "--",
        "sh",
        "-c",
        "echo ready; exec sleep 300",
    ]);
    let (child, _) = command.stdin(Stdio::null()).start();
    for signal in [Signal::SIGHUP, Signal::SIGTERM] {
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
    }
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).code, 143);
}
