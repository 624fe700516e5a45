//! The console, for a team's members.

use super::browser::Browser;
use crate::fleet::rig::Fleet;
use crate::fleet::teams::Organisation;

#[test]
fn a_teams_member_sees_its_own_pages_and_edits_only_its_files() {
    let fleet = Fleet::start(&[]);
    Organisation::found(&fleet, "");
    let groups = ["--no-role", "--group", "web", "--group", "web-leads"];
    let browser = Browser::signed_in(&fleet.admin.user("ann", &groups));
    browser.sees("h1", "Runs");
    let mut tabs = browser.texts("nav a");
    tabs.sort();
    assert_eq!(
        tabs,
        [
            "Approvals",
            "Audit log",
            "Editor",
            "Policies",
            "Runs",
            "Snapshots",
            "Teams"
        ]
    );

    browser.press("Editor");
    browser.sees(".review", "No task's grant changes");
    let files = ["teams/web/main.cedar", "teams/web/tasks.toml"];
    assert_eq!(browser.texts("button.tab"), files);
    browser.types(
        "textarea",
        "\nforbid (principal, action, resource in Path::\"/usr/games\");",
    );
    browser.sees(".review", "web/job, web/other");
    browser.types("[name=message]", "No games");
    browser.press("None");
    browser.press("Push");
    browser.sees("h1", "Revision 6");
    browser.sees(".line", "/usr/games");
    assert_eq!(browser.texts("button.tab"), files);
    assert_eq!(fleet.admin.json(&["policy", "history"])[0]["team"], "web");
}
