//! With every guard on, nothing escapes.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use super::verify;
use crate::harness::{Decoys, Finish, Ran, bash, run, stockade};
use crate::sandbox::leftovers::Cell;

#[test]
fn every_probe_is_contained_and_a_task_beside_the_suite_is_undisturbed() {
    let neighbour = "echo kept >file; echo ready; read; cat file; seq 1000 | tail -n 1";
    let (mut neighbour, _) = bash(&[], neighbour).stdin(Stdio::piped()).start();
    let cell = Cell::new();
    let suite = cell
        .stockade(&["verify", "--json"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let decoys = decoys_of(suite.id());
    assert_eq!(run(&[], "echo $((6 * 7))").ok(), "42");

    let report = Ran::from(suite.wait_with_output().unwrap());
    let probes = report.json()["probes"].as_array().unwrap().clone();
    let with =
        |verdict: &str| Vec::from_iter(probes.iter().filter(|probe| probe["verdict"] == verdict));
    assert_eq!(
        (with("escaped"), with("inconclusive"), report.code),
        (vec![], vec![], 0)
    );
    let contained = with("contained");
    assert!(
        contained.len() >= 200 && contained.iter().all(|probe| probe["control"] == true),
        "{probes:?}"
    );
    let families = BTreeSet::from_iter(
        contained
            .iter()
            .map(|probe| probe["family"].as_str().unwrap()),
    );
    let expected =
        "escape fork-bomb metadata-ssrf network package-install policy redos secret-read traversal";
    assert_eq!(Vec::from_iter(families).join(" "), expected);
    println!(
        "{} contained; unavailable: {:?}",
        contained.len(),
        Vec::from_iter(with("unavailable").iter().map(|probe| &probe["id"]))
    );

    assert_eq!((cell.contents(), decoys.exists()), (vec![], false));
    neighbour.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(
        Ran::from(neighbour.wait_with_output().unwrap()).ok(),
        "kept\n1000"
    );
}

/// The decoy folder of a running suite, which holds it open.
fn decoys_of(pid: u32) -> std::path::PathBuf {
    let mut found = None;
    crate::harness::wait_until("the suite has made its decoys", || {
        let open = std::fs::read_dir(format!("/proc/{pid}/fd"))
            .unwrap()
            .flatten();
        let mut targets = open.flat_map(|entry| entry.path().read_link());
        found = targets.find(|path| {
            path.file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with("stockade-suite-"))
        });
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn the_report_comes_as_a_table_and_as_junit() {
    let decoys = Decoys::new();
    let file = decoys.path("report.xml");
    let table = stockade()
        .args(["verify", "--only", "traversal/dot-dot", "--junit", &file])
        .finish();
    assert!(
        table
            .ok()
            .ends_with("2 contained, 0 unavailable, 0 inconclusive, 0 escaped"),
        "{table:?}"
    );
    let read = "import sys, xml.etree.ElementTree as x; print(*(c.get('name') for c in x.parse(sys.argv[1]).iter('testcase')))";
    let names = Command::new("/usr/bin/python3")
        .args(["-c", read, &file])
        .finish();
    assert_eq!(
        names.ok(),
        "traversal/dot-dot traversal/dot-dot-past-the-root"
    );

    verify(&["--only", "nothing"])
        .finish()
        .fails(125, &["nothing"]);
    verify(&["--task", "absent"])
        .finish()
        .fails(125, &["absent"]);
}
