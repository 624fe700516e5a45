//! No command starts before its record is on the node's disk.

use std::path::Path;
use std::process::Command;

use crate::fleet::rig::{Daemon, Fleet};
use crate::harness::{is_root, wait_until};

#[test]
fn a_command_whose_record_cannot_be_synced_never_runs() {
    if !is_root() {
        return;
    }
    let fleet = Fleet::start(&[]);
    let (admin, marks) = (&fleet.admin, fleet.files.folder("marks"));
    fleet.push(&format!(
        r#"permit (principal, action in [Action::"read", Action::"write"], resource in Path::"{marks}");"#
    ));
    let node = fleet.add_node("node", &[]);
    let open = admin.call(&["sandbox", "create"]).ok().to_owned();
    let touch = |name: &str| {
        let mark = format!("{marks}/{name}");
        let ran = admin.call(&["sandbox", "exec", &open, "--", "touch", &mark]);
        (ran.code, Path::new(&mark).exists())
    };
    assert_eq!(touch("recorded"), (0, true));

    // The delay gives a command that does not wait the time to run.
    let mut strace = Command::new("strace");
    strace.args(["-f", "-e", "trace=fdatasync", "-e"]);
    strace.arg("inject=fdatasync:error=EIO:delay_enter=1s");
    strace.args(["-p", &node.pid().to_string()]);
    let failing_disk = Daemon::spawn(&mut strace, fleet.files.path("strace.log"));
    wait_until("strace is attached", || {
        failing_disk.log().contains("attached")
    });
    assert_eq!(touch("unrecorded"), (125, false));
    assert!(failing_disk.log().contains("INJECTED"));
}
