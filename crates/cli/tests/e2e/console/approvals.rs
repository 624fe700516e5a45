//! An approver answers in the console, at another replica than the run's.

use std::process::Stdio;

use super::site::Site;
use crate::approvals::rig::{assert_denied, result};
use crate::harness::BASE_POLICY;

#[test]
fn an_approver_reads_a_request_as_text_and_answers_it() {
    let site = Site::start(&[]);
    let (admin, files) = (&site.first.admin, &site.first.files);
    files.file("guarded/tasks.toml", "edition = 2\n[tasks.shell]\n");
    files.file(
        "guarded/main.cedar",
        format!(r#"@approval("sec") {BASE_POLICY}"#),
    );
    let push = ["policy", "push", "--wait", &files.path("guarded")];
    admin.call(&push).ok();
    let ann = admin.user("ann", &[]);
    let bob = admin.user("bob", &["--group", "sec", "--role", "view"]);
    let browser = site.browser(&bob);
    let ask = |script: &str| {
        let mut run = ann.bash(&["--json"], script);
        let run = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        browser.press("Approvals");
        browser.sees("tbody tr", "pending");
        browser.clicks("tbody a");
        run.unwrap()
    };

    let run = ask("echo '<img src=x>'");
    browser.clicks(".facts [href^='#/runs/']");
    browser.sees(".facts", "awaits approval");
    browser.press("an approval");
    browser.sees("pre", "echo '<img src=x>'");
    assert_eq!(browser.texts("main img"), [""; 0]);
    browser.press("For an hour");
    browser.press("Approve");
    assert_eq!(result(run)["stdout"], "<img src=x>\n");
    browser.press("Take back");
    browser.sees(".facts", "denied");

    let run = ask("true");
    browser.types("[name=reason]", "not now");
    browser.press("Deny");
    assert_denied(&result(run), "bob said no: not now");
    browser.press("Approvals");
    browser.sees("main", "Nothing is waiting");
    browser.press("Latest");
    browser.sees("tbody tr", "denied\tbob");
    assert_eq!(browser.errors(), [""; 0]);
}
