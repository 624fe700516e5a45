//! Runs the commands of docs/tutorial.md, and holds them to the output that it shows.

use std::process::{Command, Stdio};

use crate::harness::{Decoys, Finish, binary};

const NEXT_STEP: &str = "=== next step ===";

#[test]
fn the_tutorial_works_as_written() {
    let files = Decoys::new();
    let page = include_str!("../../../../../docs/tutorial.md")
        .replace("/var/tmp/tutorial", &files.path(""));
    let mut script = String::from("exec 2>&1; trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT\n");
    let mut shown = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => {
                script += &format!("{commands}echo '{NEXT_STEP}'\n");
                shown.push("");
            }
            (_, output) => *shown.last_mut().unwrap() = output,
        }
    }
    files.folder("bin");
    files.link("bin/stockade", binary());
    let path = format!("{}:{}", files.path("bin"), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell
        .args(["-c", &script])
        .env("PATH", path)
        .env_remove("STOCKADE_SERVER")
        .env_remove("STOCKADE_TOKEN");
    let ran = shell.stdin(Stdio::null()).finish();

    let printed: Vec<_> = ran
        .stdout
        .split_terminator(&format!("{NEXT_STEP}\n"))
        .collect();
    assert_eq!(printed.len(), shown.len(), "{}", ran.stdout);
    for (printed, shown) in printed.iter().zip(shown) {
        assert!(
            printed.contains(shown),
            "no\n{shown}\nin\n{printed}\nof\n{}",
            ran.stdout
        );
    }
}
