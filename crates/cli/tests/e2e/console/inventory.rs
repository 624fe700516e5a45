//! The pages of teams, images and snapshots.

use serde_json::json;

use super::browser::Browser;
use crate::fleet::images::{image, permit_images};
use crate::fleet::rig::{Fleet, release};
use crate::fleet::teams::Organisation;
use crate::images::Registry;
use crate::snapshots::rig::{PERMIT, listed, save_as};

#[test]
fn teams_images_and_snapshots_are_listed_as_on_the_command_line() {
    let fleet = Fleet::start(&[]);
    let (admin, node) = (&fleet.admin, fleet.add_node("a", &[]));
    let browser = Browser::signed_in(admin);

    Organisation::found(&fleet, "max_runs = 3\nmax_memory = '200MiB'");
    let task = admin.hold(&["--task", "web/job"]);
    browser.press("Teams");
    browser.sees("tr", "web/job, web/other");
    browser.sees("tr", "64 MiB of 200 MiB");
    let member = admin.user("wendy", &["--no-role", "--group", "web"]);
    let own = json!([{
        "name": "web", "authors": ["web-leads"], "viewers": ["web"],
        "tasks": ["web/job", "web/other"], "runs": 1, "max_runs": 3,
        "memory_bytes": 64 << 20, "max_memory_bytes": 200 << 20,
    }]);
    assert_eq!(member.json(&["fleet", "teams"]), own);
    assert!(admin.call(&["fleet", "teams"]).ok().contains("data-leads"));
    member.call(&["image", "list"]).fails(125, &["role"]);
    release(task);

    let registry = Registry::start();
    let (layout, digest) = image(&fleet.files, "one");
    let app = registry.push(&layout, "team/app:1");
    let folder = fleet
        .files
        .policies(&(permit_images(&registry.address) + PERMIT));
    let tasks = format!("[tasks.shell]\n[tasks.grade]\nimage = '{app}'");
    fleet.files.file("policies/tasks.toml", tasks);
    admin.call(&["policy", "push", &folder]).ok();
    browser.press("Images");
    browser.sees("tr", digest.trim_start_matches("sha256:"));
    browser.sees("tr", "grade");
    browser.sees("tr", &node.name);
    assert!(admin.call(&["image", "list"]).ok().contains(&digest));

    let snapshot = save_as(admin, &[], "echo kept >a");
    browser.press("Snapshots");
    browser.sees("tr", &snapshot);
    browser.confirms("Remove");
    browser.sees("main", "No snapshot");
    assert_eq!(listed(admin.command(&[])), [""; 0]);
    assert_eq!(browser.errors(), [""; 0]);
}
