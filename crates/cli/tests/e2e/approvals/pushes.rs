//! With `--push-approvers`, a revision that grants more needs a second person.

use nix::sys::signal::Signal;

use super::rig::{answer, pending};
use crate::fleet::rig::{Fleet, permit_read, policy_folder};
use crate::harness::Decoys;
use crate::network::world::assert_has;

#[test]
fn a_push_or_a_rollback_that_grants_more_needs_a_second_person() {
    let files = Decoys::new();
    let narrow = policy_folder(&files, "narrow", "");
    let wide = policy_folder(&files, "wide", &permit_read("/srv/a"));
    let wider = policy_folder(&files, "wider", &permit_read("/srv"));
    let mut fleet = Fleet::start(&["--push-approvers", "sec", "--policies", &narrow]);
    let author = |name, group| (fleet.admin).user(name, &["--role", "author", "--group", group]);
    let (ann, bob, eve) = (
        author("ann", "sec"),
        author("bob", "sec"),
        author("eve", "x"),
    );
    let push = |folder| ann.call(&["policy", "push", folder]);
    let waits = ["grants more", "stockade approvals approve"];

    push(&wide).fails(125, &waits);
    push(&wide).fails(125, &waits);
    let request = &pending(&bob, 1)[0];
    assert_has(
        answer(&bob, "show", request, &[]).ok(),
        "task shell: + read /srv/a",
    );
    answer(&ann, "approve", request, &[]).fails(125, &["their own"]);
    answer(&eve, "approve", request, &[]).fails(125, &["in no group"]);
    answer(&bob, "approve", request, &["--for", "1h"]).fails(125, &["only be approved once"]);
    fleet.restart(Signal::SIGKILL);
    answer(&bob, "approve", request, &[]).ok();

    // The agreement is to this change by this author, and to no other.
    eve.call(&["policy", "push", &wide]).fails(125, &waits);
    push(&wider).fails(125, &waits);
    for request in pending(&bob, 2) {
        answer(&bob, "deny", &request, &["-m", "too much"]).ok();
    }
    push(&wider).fails(125, &["denied by bob", "too much"]);
    assert_has(push(&wide).ok(), "revision 2");

    assert_has(push(&narrow).ok(), "revision 3");
    ann.call(&["policy", "rollback"]).fails(125, &waits);
    answer(&bob, "approve", &pending(&bob, 1)[0], &[]).ok();
    assert_has(ann.call(&["policy", "rollback"]).ok(), "revision 4");

    fleet.admin.call(&["fleet", "block", "--caller", "bob"]);
    ann.call(&[
        "policy",
        "push",
        &policy_folder(&files, "b", &permit_read("/srv/b")),
    ]);
    answer(&bob, "approve", &pending(&ann, 1)[0], &[]).fails(125, &["has blocked"]);
}
