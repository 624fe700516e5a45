//! Many runs, one after another and at once.

use std::io::Write;
use std::process::Stdio;

use crate::harness::{Decoys, Finish, Ran};
use crate::sandbox::leftovers::Cell;

#[test]
fn a_thousand_runs_leave_nothing() {
    let (cell, decoys) = (Cell::new(), Decoys::new());
    decoys.file("input", "");
    let mounts = || {
        std::fs::read_to_string("/proc/self/mountinfo")
            .unwrap()
            .lines()
            .filter(|line| !line.contains("netns"))
            .count()
    };
    let before = mounts();
    let endings: [(&[&str], &str, i32); 5] = [
        (&[], "touch /tmp/file", 0),
        (&["--in", &decoys.path("")], "rm input; exit 3", 3),
        (&[], "sleep 300 & kill -9 $$", 137),
        (&["--wall-time", "10ms"], "sleep 300", 124),
        (&["--cwd", "/absent"], "true", 125),
    ];
    for (flags, script, code) in endings.into_iter().cycle().take(1000) {
        cell.bash(flags, script).finish().fails(code, &[]);
        assert_eq!(cell.contents(), [""; 0]);
    }
    assert_eq!(mounts(), before);
}

#[test]
fn fifty_runs_at_once_all_work() {
    let cell = Cell::new();
    let start = |number| {
        let script = format!("echo {number} >/tmp/own; echo ready; read; cat /tmp/own");
        cell.bash(&[], &script).stdin(Stdio::piped()).start().0
    };
    let tasks: Vec<_> = std::thread::scope(|scope| {
        let starting: Vec<_> = (0..50)
            .map(|number| scope.spawn(move || start(number)))
            .collect();
        starting
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    for (number, mut task) in tasks.into_iter().enumerate() {
        task.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert_eq!(
            Ran::from(task.wait_with_output().unwrap()).ok(),
            number.to_string()
        );
    }
    assert_eq!(cell.contents(), [""; 0]);
}
