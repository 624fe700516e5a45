//! What a user does with the console, from signing in to signing out.

use super::browser::Browser;
use super::editing::BACKSPACE;
use crate::fleet::rig::{Caller, permit_read, policy_folder, release, up};
use crate::harness::{Decoys, Finish, wait_until};

#[test]
fn a_user_signs_in_watches_a_run_and_pushes_a_policy() {
    let files = Decoys::new();
    let policies = policy_folder(&files, "policies", "");
    let (daemon, admin) = up(&files.path("data"), &["--policies", &policies]);
    let address = format!("{}/console/", admin.server);
    wait_until("`up` names the console", || daemon.log().contains(&address));
    let browser = Browser::start();
    browser.open(&address);

    signs_in(&browser, &admin);
    watches_a_run(&browser, &admin);
    let decoy = files.file("granted/decoy", "reached");
    let reads_the_decoy = || admin.bash(&[], &format!("cat {decoy}")).finish().stdout == "reached";
    assert!(!reads_the_decoy());
    pushes_a_permit(&browser, &files.path("granted"));
    assert!(reads_the_decoy());
    rolls_back(&browser);
    assert!(!reads_the_decoy());
    assert_eq!(browser.errors(), [""; 0]);

    let rival = policy_folder(&files, "rival", "// theirs");
    a_stale_draft_is_kept_and_not_pushed(&browser, &admin, &rival);
    roles_decide_the_pages(&browser, &admin);
}

fn signs_in(browser: &Browser, admin: &Caller) {
    browser.sign_in("stockade_wrong");
    browser.sees("[role=alert]", "the token is unknown");
    assert_eq!(browser.errors().len(), 1);
    browser.sign_in(&admin.token);
    browser.sees(".grid tbody tr", "ready");
    browser.sees(".grid .cell", "✓");
    browser.sees(".tile", "1 of 1");
}

fn watches_a_run(browser: &Browser, admin: &Caller) {
    browser.press("Runs");
    browser.sees("main", "No run yet");
    let task = admin.hold(&["--memory", "96MiB"]);
    browser.sees("tbody tr", "running");
    browser.press(&browser.texts("tbody a")[0]);
    browser.sees(".command", "bash -c 'echo started; cat'");
    browser.sees(".facts", "96 MiB");
    browser.sees("tr", "/etc/alternatives");
    release(task);
    browser.sees(".facts", "exit 0");
    browser.sees("tr", "run ended");
    browser.press("Fleet");
    browser.sees(".charts h2", "Runs\n1");
}

fn pushes_a_permit(browser: &Browser, folder: &str) {
    browser.press("Editor");
    browser.sees(".review", "No task's grant changes");
    browser.appends("permit");
    browser.sees(".review .notice", "main.cedar:");
    assert_eq!(browser.texts(".push button:disabled"), ["Push"]);
    browser.types("[name=resource]", folder);
    browser.appends(&BACKSPACE.repeat("permit".len()));
    browser.press("Explain");
    browser.sees(".answer", "denied");

    browser.appends(&format!("@id(\"new-rule\") {}", permit_read(folder)));
    browser.sees(".review tr", &format!("read {folder}"));
    browser.press("Explain");
    browser.sees(".answer", "allowed by new-rule");
    browser.types("[name=message]", "Let tasks read the decoy");
    browser.press("Push");

    browser.sees("h1", "Revision 2");
    browser.sees(".facts", "in force");
    browser.sees("main", "active on 1 of 1 connected node");
    browser.press("new-rule");
    browser.sees(".line.marked", folder);
}

fn rolls_back(browser: &Browser) {
    browser.press("revision 1");
    browser.sees("main", "This is the first revision");
    browser.press("Roll back to this");
    browser.confirm();
    browser.sees("h1", "Revision 3");
    browser.sees("tr", "less");
    browser.sees(".diff .removed", "new-rule");
    browser.sees(".facts", "in force");
    assert!(!browser.texts("button").concat().contains("Roll back"));
    browser.visit("policies/1");
    browser.sees("main", "Revision 3, which is in force, has the same files");
    browser.press("Policies");
    browser.sees("tr", "Let tasks read the decoy");
}

fn a_stale_draft_is_kept_and_not_pushed(browser: &Browser, admin: &Caller, policies: &str) {
    browser.press("Editor");
    browser.appends("// mine");
    admin.call(&["policy", "push", policies]).ok();
    browser.sees(".behind", "Revision 4 has come since your draft began");
    assert_eq!(browser.texts(".push button:disabled"), ["Push"]);
    browser.press("Runs");
    browser.sees("h1", "Runs");
    browser.press("Editor");
    browser.sees(".line", "// mine");
    browser.press("Merge");
    browser.sees(".theirs", "// theirs");
    browser.press("Keep mine");
    browser.sees(".diff .added", "// mine");
    browser.press("Start again");
    browser.confirm();
    browser.sees("main", "No file changes");
}

fn roles_decide_the_pages(browser: &Browser, admin: &Caller) {
    for (role, pages) in [
        (
            "view",
            &[
                "Fleet",
                "Runs",
                "Audit log",
                "Policies",
                "Approvals",
                "Blocks",
                "Evidence",
                "Teams",
                "Images",
                "Snapshots",
            ][..],
        ),
        ("run", &["Runs", "Approvals", "Snapshots"]),
    ] {
        browser.press("Sign out");
        browser.sign_in(&admin.user(role, &["--role", role]).token);
        browser.sees("#caller", role);
        browser.visit("editor");
        browser.sees("h1", pages[0]);
        assert_eq!(browser.texts("nav a"), pages);
    }
    browser.sees("main", "No run yet");
    admin.call(&["token", "revoke", "run"]).ok();
    browser.sees(".sign-in", "has been revoked");
    assert_eq!(browser.script("return sessionStorage.length"), 0);
}
