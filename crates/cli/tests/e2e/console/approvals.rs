//! An approver answers in the console.

use super::browser::Browser;
use crate::approvals::rig::{Rig, assert_denied, result};

#[test]
fn an_approver_reads_a_request_as_text_and_answers_it() {
    let rig = Rig::start(&[]);
    let browser = Browser::signed_in(&rig.bob);
    let open_request = || {
        browser.press("Approvals");
        browser.sees("tbody tr", "pending");
        browser.press(&browser.texts("tbody a")[0]);
    };

    let run = rig.launch(&rig.ann, "run", &[], "echo '<img src=x>'");
    open_request();
    browser.sees("pre", "echo '<img src=x>'");
    assert_eq!(browser.texts("main img"), [""; 0]);
    browser.press("For an hour");
    browser.press("Approve");
    assert_eq!(result(run)["stdout"], "<img src=x>\n");
    browser.press("Take back");
    browser.sees(".facts", "denied");

    let run = rig.launch(&rig.ann, "run", &[], "true");
    open_request();
    browser.types("[name=reason]", "not now");
    browser.press("Deny");
    assert_denied(&result(run), "bob said no: not now");
    assert_eq!(browser.errors(), [""; 0]);
}
