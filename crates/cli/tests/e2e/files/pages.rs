//! Patches to web pages that have scripts already.

use std::fs;

use super::place::{Place, listed};
use crate::agents::open::Open;
use crate::harness::Finish;

const PAGE: &str = "<p>Hello</p>\n<script>first()</script>\n<script>second()</script>\n";
const COMMENT: &str = "sed -i '1i <!-- a note -->' site/*.html";

#[test]
fn the_built_in_policy_releases_only_edits_that_keep_the_scripts() {
    for place in [Place::builtin(), Place::builtin().with_fleet()] {
        for name in ["kept", "altered", "added", "leaks"] {
            place.decoys.file(&format!("in/site/{name}.html"), PAGE);
        }
        place.decoys.file("in/table.csv", "a,b\n=1+1,2\n");
        let edits = format!(
            "{COMMENT}; echo 3,4 >>table.csv; cd site; cp kept.html copy.html; cp kept.html /output
             sed -i s/second/third/ altered.html; echo '<b onclick=x()>' >>added.html
             echo \"AKIA\"QWERTYUIOPASDFGH >>leaks.html"
        );
        let (input, patch) = (place.path("in"), place.path("patch"));
        let result = place
            .bash(&["--json", "--in", &input, "--patch", &patch], &edits)
            .json();
        let kept = listed(&result, "site/kept.html");
        assert!(
            kept["released"] == true && kept["findings"][0]["unchanged"] == true,
            "{kept}"
        );
        let pages = ["altered", "added", "copy", "leaks"].map(|name| format!("site/{name}.html"));
        for path in pages
            .iter()
            .map(String::as_str)
            .chain(["table.csv", "kept.html"])
        {
            assert_eq!(listed(&result, path)["released"], false, "{path}");
        }
        assert_eq!(
            fs::read_to_string(patch)
                .unwrap()
                .matches("diff --git")
                .count(),
            1
        );
        if place.is_fleet() {
            let mut list = place.stockade();
            let log = list.args(["audit", "list", "--json"]);
            crate::harness::wait_until("the log has the decision", || {
                log.finish().ok().contains(r#""introduced":"false""#)
            });
        }
    }
}

#[test]
fn a_policy_without_the_permit_withholds_the_edit_and_names_the_permit() {
    let place = Place::local("");
    place.decoys.file("in/site/a.html", PAGE);
    place
        .bash(
            &["--in", &place.path("in"), "--patch", &place.path("patch")],
            COMMENT,
        )
        .fails(123, &["unless { context.introduced };"]);
}

#[test]
fn only_the_callers_own_page_is_compared_and_never_one_that_a_task_wrote() {
    let place = Place::builtin();
    let given = place.decoys.file("in/site/given.html", PAGE);
    let open = |flags: &[&str]| {
        Open::create(
            || place.stockade(),
            &[&["--allow-snapshots"], flags].concat(),
        )
    };
    let first = open(&[]);
    first.call("write", &["site/saved.html", &given]).ok();
    first.call("diff", &[]).fails(123, &["saved.html"]);
    let snapshot = first.call("snapshot", &[]).ok().to_owned();

    let second = open(&["--from", &snapshot, "--in", &place.path("in")]);
    let later = place.decoys.file("uploaded.html", PAGE);
    second.call("upload", &[&later, "site"]).ok();
    second.bash(COMMENT).ok();
    let result = second.call("diff", &["--json"]).json();
    for (name, is_released) in [("given", true), ("uploaded", true), ("saved", false)] {
        let page = listed(&result, &format!("site/{name}.html"));
        assert_eq!(page["released"], is_released, "{page}");
    }

    let (input, patch) = (place.path("in"), place.path("patch"));
    let through_the_host = format!("echo '<script>x()</script>' >>{given}; {COMMENT}");
    place
        .bash(
            &["--in", &input, "--write", &input, "--patch", &patch],
            &through_the_host,
        )
        .fails(123, &["given.html: script"]);
}
