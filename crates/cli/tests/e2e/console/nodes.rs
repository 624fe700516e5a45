//! What an administrator does to nodes, as steps for a test that has a [`Site`].

use serde_json::json;

use super::browser::Browser;
use super::site::Site;

pub(super) fn tends(browser: &Browser, site: &Site) {
    let (admin, id) = (&site.first.admin, &site.nodes[0].name);
    browser.press("Fleet");
    browser.confirms("Verify now");
    browser.sees("dialog .good", "Contained on 2 of 2 nodes");
    browser.press("Close");

    browser.press("Invite a node");
    browser.types("[name=labels]", "zone=<b>");
    browser.clicks("dialog .primary");
    browser.sees(
        "dialog pre",
        "stockade node --data /var/lib/stockade --join ",
    );
    browser.press("Close");
    browser.sees("tr", "zone=<b>");
    browser.confirms("Withdraw");
    browser.lacks("tr", "zone=<b>");

    browser.press(id);
    browser.confirms("Drain");
    admin.await_state(id, "drained");
    browser.confirms("Resume");
    admin.await_state(id, "ready");
    browser.press("Edit labels");
    browser.fills("[name=labels]", "no value");
    browser.clicks("dialog .primary");
    browser.sees("dialog [role=alert]", "not of the form name=value");
    browser.fills("[name=labels]", " zone = eu\n");
    browser.clicks("dialog .primary");
    browser.sees(".facts", "zone=eu");
    assert_eq!(admin.node(id)["labels"], json!({"zone": "eu"}));
    browser.lacks("button", "Remove");
}

/// The second node has been stopped.
pub(super) fn removes_the_dead(browser: &Browser, site: &Site) {
    let id = &site.nodes[1].name;
    site.first.admin.await_state(id, "offline");
    browser.visit(&format!("fleet/{id}"));
    browser.sees(".facts", "offline");
    browser.confirms("Remove");
    browser.sees(".tile", "1 of 1");
    browser.lacks(".grid", id);
}
