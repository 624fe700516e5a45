//! The file commands of `stockade sandbox`, locally and on a fleet.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::open::Open;
use crate::files::place::{Place, everywhere, tree};
use crate::harness::{is_root, set_mode};

fn open<'a>(place: &'a Place, flags: &[&str]) -> Open<'a> {
    Open::create(
        || place.stockade(),
        &[flags, &place.policy_flags()].concat(),
    )
}

fn folders_go_in_and_out(place: &Place, open: &Open<'_>) {
    let source = place.decoys.file("project/src/a.txt", "old\n");
    set_mode(place.decoys.file("project/tool", "true\n"), 0o755);
    open.call("upload", &[&place.path("project")]).ok();
    assert_eq!(open.call("diff", &[]).ok(), "");
    let script = "[ $(stat -c %a tool) = 755 ] && echo new >src/a.txt && echo =1+1 >src/b.csv && touch cache";
    open.bash(script).ok();
    let patch = open.call("diff", &["--exclude", "*.csv", "--exclude", "cache"]);
    assert!(patch.ok().starts_with("diff --git a/src/a.txt"));
    assert!(patch.ok().ends_with("-old\n+new"));
    open.call("download", &["src", &place.path("back")])
        .fails(123, &["withheld src/b.csv: formula"]);
    assert_eq!(tree(place.path("back")), ["a.txt"]);
    assert_eq!(
        fs::read_to_string(place.path("back/a.txt")).unwrap(),
        "new\n"
    );
    assert_eq!(fs::read_to_string(source).unwrap(), "old\n");
    open.call("upload", &[&place.path("absent")])
        .fails(125, &["absent"]);
}

fn names_are_made_moved_and_watched(place: &Place, open: &Open<'_>) {
    open.call("mkdir", &["d/e"]).ok();
    let mut watch = open.command("watch", &["d", "--recursive"]);
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready .");
    open.call("mv", &["src/a.txt", "d/e/a"]).ok();
    assert_eq!(lines.next().unwrap().unwrap(), "created e/a");

    open.bash("chmod 444 d/e/a").ok();
    let content = place.decoys.file("content", "x");
    open.call("write", &["--in-place", "d/e/a", &content])
        .fails(13, &["Permission denied"]);
    open.call("write", &["--in-place", "d/b", &content]).ok();
    let stat = open.call("stat", &["d/e/a", "--json"]).json();
    assert_eq!((&stat["bytes"], &stat["mode"]), (&4.into(), &0o444.into()));
    assert!(open.call("stat", &["d/b"]).ok().contains("0644"));
    open.call("stat", &["absent"]).fails(2, &["cannot stat"]);
    open.call("rm", &["d"]).ok();
    assert_eq!(lines.last().unwrap().unwrap(), "removed .");
    assert!(watch.wait().unwrap().success());
}

#[test]
fn files_and_folders_are_handled_alike_in_both_places() {
    everywhere("", |place| {
        let open = open(place, &[]);
        folders_go_in_and_out(place, &open);
        names_are_made_moved_and_watched(place, &open);
    });
}

#[test]
fn an_upload_is_the_baseline_on_disk_and_for_root_inside() {
    if !is_root() {
        return;
    }
    for flags in [["--storage", "disk"], ["--user", "root"]] {
        let place = Place::local("");
        folders_go_in_and_out(&place, &open(&place, &flags));
    }
}
