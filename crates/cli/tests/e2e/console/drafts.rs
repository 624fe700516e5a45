//! Two authors edit across a canary, each at another replica.

use super::browser::Browser;
use super::editing::Paused;
use super::site::Site;
use crate::fleet::rig::{permit_read, policy_folder};

const FORBID: &str = r#"@id("bobs") forbid (principal, action, resource in Path::"/usr/games");"#;

#[test]
fn two_authors_edit_across_a_canary_and_lose_nothing() {
    let site = Site::start(&[]);
    let (admin, files) = (&site.first.admin, &site.first.files);
    let notes = files.file("home/notes", "noted");
    files.file("home/.ssh/id_decoy", "decoy");
    let folder = policy_folder(files, "first", "");
    admin.call(&["policy", "push", &folder, "--wait"]).ok();
    let [ann, bob] = ["ann", "bob"].map(|name| admin.user(name, &["--role", "author"]));
    let (ann, bob) = (Browser::signed_in(&ann), site.browser(&bob));
    let without_verdicts = || site.nodes.each_ref().map(|node| Paused::new(node.pid()));
    for author in [&ann, &bob] {
        author.press("Editor");
        author.sees(".heading", "from revision 2");
    }

    // Ann tries a permit that exposes a key. Bob begins while it is on its canaries.
    ann.names_a_file("New file", "ann.cedar");
    ann.sees(".tab[aria-pressed=true]", "ann.cedar");
    ann.appends(&permit_read(&files.path("home/.ssh")));
    ann.press("tasks.toml");
    ann.appends("[tasks.anns]\n");
    ann.sees(".diffs", "+[tasks.anns]");
    let paused = without_verdicts();
    ann.pushes("Share the notes", "50% of nodes");
    ann.sees("h1", "Revision 3");
    ann.sees("button", "Stop the canary");
    bob.sees(".heading", "revision 3, which ann has on its canaries");
    bob.appends(FORBID);
    bob.sees(".push", "You can push after their verdict");
    drop(paused);

    // It fails. Bob keeps his own work, and does not push hers by mistake.
    bob.sees(".behind", "was stopped at its canaries");
    assert_eq!(bob.texts(".push button:disabled"), ["Push"]);
    bob.press("Merge without the changes of revision 3");
    bob.sees(".heading", "from revision 4");
    assert_eq!(bob.texts(".files .tab"), ["main.cedar", "tasks.toml"]);
    bob.press("tasks.toml");
    bob.appends("[tasks.bobs]\n");
    bob.pushes("No games", "None");
    bob.sees("h1", "Revision 5");
    bob.sees(".facts", "in force");

    mends_the_failed_canary(&ann, &notes);
    let paused = without_verdicts();
    ann.pushes("", "50% of nodes");
    ann.sees("h1", "Revision 6");
    bob.press("Editor");
    bob.sees(".heading", "revision 6, which ann has on its canaries");
    bob.appends("\n// Bob's last word");
    drop(paused);
    bob.pushes("Add a comment", "None");
    bob.sees("h1", "Revision 7");
    bob.sees(".diff .added", "// Bob's last word");
    bob.sees("main", "active on 2 of 2 connected nodes");

    let difference = admin.call(&["policy", "diff", "6", "7"]);
    assert_eq!(difference.ok(), "The new policy grants no more.");
    for task in ["anns", "bobs"] {
        let run = ["run", "--task", task, "--", "cat", &notes];
        assert_eq!(admin.call(&run).ok(), "noted");
    }
    ann.press("Policies");
    ann.sees("tbody tr:first-child", "in force");
    assert_eq!(ann.texts("tbody .badge.good").len(), 1);
    assert_eq!([ann.errors(), bob.errors()].concat(), [""; 0]);
}

/// Ann reopens her revision on top of Bob's, who has changed the same lines.
fn mends_the_failed_canary(ann: &Browser, notes: &str) {
    ann.sees("main", "It was stopped at its canaries");
    assert!(!ann.texts("button").concat().contains("Roll back"));
    ann.press("Reopen in the editor");
    ann.sees(".heading", "from revision 5");
    ann.sees(".review .notice", "two versions of these lines");
    assert_eq!(ann.texts(".push button:disabled"), ["Push"]);
    ann.clicks(".review .notice");
    ann.sees(".mine", "[tasks.anns]");
    ann.sees(".theirs", "[tasks.bobs]");
    ann.press("Keep both");
    ann.press("main.cedar");
    ann.sees(".line", FORBID);
    ann.press("ann.cedar");
    ann.sees(".line", ".ssh");
    ann.replaces(&permit_read(notes));
    ann.sees(".review tr", &format!("read {notes}"));
}
