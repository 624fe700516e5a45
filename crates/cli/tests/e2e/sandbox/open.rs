//! A sandbox that stays open on this host, for every user and on every kernel.

use crate::agents::open::Open;
use crate::harness::{Decoys, processes_marked, stockade};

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
