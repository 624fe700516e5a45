//! The console, for a team's members.

use super::browser::Browser;
use crate::fleet::rig::Fleet;
use crate::fleet::teams::Organisation;

#[test]
fn a_teams_member_sees_its_own_pages_and_edits_only_its_files() {
    let fleet = Fleet::start(&[]);
    let organisation = Organisation::found(&fleet, "");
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
    browser.appends("\nforbid (principal, action, resource in Path::\"/usr/games\");");
    browser.sees(".review", "web/job, web/other");

    // Of these two pushes, the draft learns only of its own team's.
    for team in ["data", "web"] {
        let more = [("more.cedar", "// theirs")];
        organisation.push(&fleet.admin, team, &more, &[]).ok();
    }
    browser.clicks(".behind summary");
    browser.sees(".behind .diff", "teams/web/more.cedar");
    assert_eq!(browser.texts(".behind .diff").len(), 1);
    browser.press("Merge");
    browser.press("teams/web/more.cedar");
    browser.names_a_file("Rename", "teams/data/more.cedar");
    browser.sees(".files [role=alert]", "the team `web` cannot replace");
    browser.names_a_file("Rename", "other.cedar");
    browser.sees(".diff", "teams/web/more.cedar → teams/web/other.cedar");
    browser.pushes("No games", "None");
    browser.sees("h1", "Revision 8");
    browser.sees(".line", "/usr/games");
    let files = [files[0], "teams/web/other.cedar", files[1]];
    assert_eq!(browser.texts("button.tab"), files);
    assert_eq!(fleet.admin.json(&["policy", "history"])[0]["team"], "web");
}
