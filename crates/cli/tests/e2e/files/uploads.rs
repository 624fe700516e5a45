//! `--in` through a control plane.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use super::place::{Place, everywhere, tree};
use crate::harness::{Finish, Ran, set_mode, wait_until};

#[test]
fn a_workspace_is_the_same_on_a_fleet_as_here() {
    everywhere(
        r#"permit (principal, action == Action::"execute", resource in Path::"/workspace");"#,
        |place| {
            let decoys = &place.decoys;
            decoys.file("first/same", "first");
            decoys.file("first/tree/big", vec![b'x'; 600_000]);
            decoys.folder("first/empty");
            set_mode(decoys.file("first/tool", "#!/bin/sh\necho tool"), 0o700);
            decoys.link("first/out", decoys.file("outside", "host"));
            decoys.file("second/same", "second ");
            decoys.file("second/single", "folder ");
            let inputs = [
                decoys.file("single", "file "),
                place.path("first"),
                place.path("second"),
            ];
            let flags: Vec<_> = inputs.iter().flat_map(|path| ["--in", path]).collect();
            let script =
                "cat same single - out; wc -c <tree/big; ./tool; rmdir empty; echo changed >same";
            let mut child = place
                .command(&flags, script)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            child.stdin.take().unwrap().write_all(b"stdin ").unwrap();
            assert_eq!(
                Ran::from(child.wait_with_output().unwrap()).ok(),
                "second file stdin 600000\ntool"
            );
            assert_eq!(
                fs::read_to_string(place.path("second/same")).unwrap(),
                "second "
            );
        },
    );
}

#[test]
fn an_upload_is_bounded_by_the_disk_limit_and_never_stays_on_the_node() {
    let place = Place::fleet("");
    let big = place.decoys.file("in/big", vec![b'x'; 3 << 20]);
    let uploads = place.path("data/node/agent/inputs");
    place
        .bash(&["--in", &big, "--disk", "2MiB"], "true")
        .fails(125, &["disk limit of 2MiB"]);
    place
        .bash(&["--in", &place.path("absent")], "true")
        .fails(125, &["absent"]);
    place
        .bash(&["--in", &big, "--disk", "4MiB"], "test -s big")
        .ok();
    assert!(tree(&uploads).is_empty());

    let (mut caller, _) = place
        .command(&["--in", &big], "echo started; sleep 600")
        .start();
    assert_eq!(tree(&uploads).len(), 1);
    caller.kill().and_then(|()| caller.wait()).unwrap();
    wait_until("the upload is removed", || {
        fs::read_dir(&uploads).unwrap().next().is_none()
    });
}
