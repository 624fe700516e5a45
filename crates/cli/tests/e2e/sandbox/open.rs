//! A sandbox that stays open on this host, for every user and on every kernel.

use crate::agents::open::Open;
use crate::harness::{Decoys, processes_marked, stockade, wait_until};

#[test]
fn files_go_in_and_come_out_of_a_live_sandbox() {
    let decoys = Decoys::new();
    let input = decoys.file("in/kept", "old\n");
    let open = Open::create(stockade, &["--in", &decoys.path("in")]);
    open.call("write", &["copy", &input]).ok();
    open.bash("echo new >>kept; chmod 600 kept").ok();
    assert_eq!(open.call("read", &["copy"]).ok(), "old");
    let mark = open.linger();
    assert!(open.call("diff", &[]).ok().ends_with(" old\n+new"));
    open.call("close", &[]).ok();
    assert_eq!(processes_marked(&mark), []);
}

#[test]
fn a_command_that_runs_out_of_memory_or_time_ends_alone_and_whole() {
    let open = Open::create(stockade, &["--memory", "128MiB"]);
    open.bash("echo edit >kept").ok();
    let lingering = open.linger();
    let mark = format!("started-in-{}", open.id);
    let spread = format!(
        "linger() {{ exec -a {mark} sleep 600; }}; export -f linger
         (setsid bash -c linger &); timeout 600 bash -c linger &"
    );
    let greedy = format!("{spread}\nhead -c 400M /dev/zero | tail");
    open.bash(&greedy)
        .fails(137, &["memory limit of 128MiB", "still open"]);
    wait_until("the rest of it is dead", || {
        processes_marked(&mark).is_empty()
    });

    let script = format!("{spread}\nwait");
    let waiting = open.call("exec", &["--background", "bash", "-c", &script]);
    wait_until("both have left its group", || {
        processes_marked(&format!("{mark}\x00600")).len() == 2
    });
    open.call("kill", &[waiting.ok()]).ok();
    open.call("wait", &[waiting.ok()]).fails(137, &[]);
    assert_eq!(processes_marked(&mark), []);
    open.call("exec", &["--timeout", "500ms", "bash", "-c", &script])
        .fails(124, &["still open"]);
    assert_eq!(processes_marked(&mark), []);

    // Files are in memory too, and leave room for the command that removes them.
    open.bash("head -c 400M /dev/zero >/tmp/large")
        .fails(1, &["No space left"]);
    assert_eq!(open.bash("rm /tmp/large; cat kept").ok(), "edit");
    assert_ne!(processes_marked(&lingering), []);
}
