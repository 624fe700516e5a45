//! One author's day in the editor. Nothing that she types is lost, mangled or shown to another.

use std::fs;

use serde_json::json;

use super::browser::Browser;
use super::editing::{BACKSPACE, Paused, UNDO};
use crate::fleet::rig::{Fleet, permit_read, policy_folder};
use crate::harness::wait_until;

const RULES: &str = r#"@id("both") forbid (principal, action == Action::"run", resource == Task::"other")
when { principal in Group::"b" && principal in Group::"cn=c,ou=d" && context.node.hasTag("gpu") };"#;

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

/// Files as other editors save them, with more text at the end of each.
fn saved_files(more: &str) -> [(&'static str, Vec<u8>); 3] {
    let text = |start: &str, end: &str| format!("{start}// é😀{end}{more}");
    [
        ("big.cedar", utf16(&text("", "\n"), u16::to_be_bytes)),
        ("marked.cedar", text("\u{feff}", "\r\n").into()),
        (
            "windows.cedar",
            utf16(&text("\u{feff}", "\r\n"), u16::to_le_bytes),
        ),
    ]
}

#[test]
fn the_editor_keeps_what_is_typed_and_answers_what_is_asked() {
    let fleet = Fleet::start(&[]);
    let folder = policy_folder(&fleet.files, "first", RULES);
    for (name, bytes) in saved_files("") {
        fleet.files.file(&format!("first/{name}"), bytes);
    }
    fleet.admin.call(&["policy", "push", &folder]).ok();
    let browser = Browser::signed_in(&fleet.admin.user("ann", &["--role", "author"]));
    browser.press("Editor");

    undo_stays_in_its_file(&browser);
    a_mistake_is_found_after_a_byte_order_mark(&browser);
    explains_the_question_that_is_shown(&browser, &fleet);
    typing_during_a_push_is_kept(&browser, &fleet);
    assert_eq!(browser.errors(), [""; 0]);
    files_are_renamed_and_bad_names_refused(&browser);
    a_long_path_is_shown_whole(&browser);
    the_draft_stays_with_its_author(&browser, &fleet);
}

fn undo_stays_in_its_file(browser: &Browser) {
    browser.press("tasks.toml");
    browser.appends("# typed");
    browser.press("marked.cedar");
    browser.keys(&UNDO.repeat(3));
    assert_eq!(browser.texts(".cm-line")[0], "// é😀");
    browser.press("tasks.toml");
    browser.sees(".diffs", "+# typed");
    browser.keys(&UNDO.repeat("# typed".len()));
    browser.sees("main", "No file changes");
    browser.sees(".push", "no change to push");
}

fn a_mistake_is_found_after_a_byte_order_mark(browser: &Browser) {
    browser.press("marked.cedar");
    browser.replaces("// over two lines");
    // ChromeDriver cannot type a character that takes two units of UTF-16.
    browser.replaces(BACKSPACE);
    browser.script(r#"document.execCommand("insertText", false, '@id("😀") ?')"#);
    browser.sees(".review .notice", "marked.cedar:1:10");
    browser.clicks(".review .notice");
    browser.keys("here");
    browser.sees(".cm-line", r#"@id("😀") here?"#);
    browser.keys(&UNDO.repeat(25));
    browser.sees("main", "No file changes");
}

fn explains_the_question_that_is_shown(browser: &Browser, fleet: &Fleet) {
    browser.press("shell");
    browser.press("run");
    browser.clicks("form summary");
    browser.fills("[name=groups]", r#"a, b,"cn=c,ou=d""#);
    browser.fills("[name=labels]", "zone=eu,gpu=yes");
    browser.press("Explain");
    browser.sees(".answer", "allowed");
    browser.types("[name=resource]", "other");
    assert_eq!(browser.texts(".answer"), [""]);
    browser.press("Explain");
    browser.sees(".answer", "`both`");
    browser.sees(".answer", "with zone=eu, gpu=yes");

    // The answer to the earlier question comes after the question has changed.
    let paused = Paused::new(fleet.server.pid());
    browser.press("Explain");
    browser.fills("[name=groups]", "a, b");
    let answered =
        "return performance.getEntriesByName(location.origin + '/v1/drafts/explain').length";
    drop(paused);
    wait_until("it has come", || browser.script(answered) == 3);
    assert_eq!(browser.texts(".answer"), [""]);
    browser.press("Explain");
    browser.sees(".answer", "allowed");
}

fn typing_during_a_push_is_kept(browser: &Browser, fleet: &Fleet) {
    for (name, _) in saved_files("") {
        browser.press(name);
        browser.sees(".cm-line", "// é😀");
        browser.appends("// ü");
    }
    browser.sees(".diff:nth-child(3)", "+// ü");
    browser.sees(".push button:enabled", "Push");
    let paused = Paused::new(fleet.server.pid());
    browser.pushes("Comments", "None");
    browser.appends(" and more");
    drop(paused);
    browser.sees(".push", "Revision 3 was pushed");
    browser.sees(".heading", "from revision 3");
    browser.sees(".diff .added", "// ü and more");

    let pulled = fleet.files.path("pulled");
    fleet.admin.call(&["policy", "pull", &pulled]).ok();
    for (name, bytes) in saved_files("// ü") {
        assert_eq!(fs::read(format!("{pulled}/{name}")).unwrap(), bytes);
    }
}

fn files_are_renamed_and_bad_names_refused(browser: &Browser) {
    browser.press("main.cedar");
    for (path, cause) in [
        ("/a.cedar", "`/a.cedar` cannot be the name of a policy file"),
        ("notes.txt", "`notes.txt` is not part of a policy folder"),
        ("sub/a.toml", "`sub/a.toml` is not part of a policy folder"),
        ("../a.cedar", "a part of the path begins with a dot"),
        ("Tasks.toml", "the draft already has tasks.toml"),
        ("rules\\a.cedar", "the path has a backslash"),
    ] {
        browser.names_a_file("Rename", path);
        browser.sees(".files [role=alert]", cause);
        assert!(browser.texts(".files [role=alert]")[0].starts_with(cause));
    }
    browser.names_a_file("Rename", "rules/base.cedar");
    browser.sees(".diff", "main.cedar → rules/base.cedar");
    browser.sees(".review", "No task's grant changes");
}

fn a_long_path_is_shown_whole(browser: &Browser) {
    let path = format!(
        "/srv/{}end",
        "a_long_name_with_no_place_to_break/".repeat(8)
    );
    browser.appends(&format!("\n{}", permit_read(&path)));
    browser.sees(".review td", &path);
    let overflowing =
        "return Array.from(document.querySelectorAll('.review, .review :is(div, td)'))
        .filter(each => each.scrollWidth > each.clientWidth + 1).length";
    assert_eq!(browser.script(overflowing), 0);
}

fn the_draft_stays_with_its_author(browser: &Browser, fleet: &Fleet) {
    let comes_back_to = |token: &str, text: &str| {
        browser.sign_in(token);
        browser.press("Editor");
        browser.sees("main", text);
    };
    browser.press("Sign out");
    browser.send("/alert/dismiss", json!({})).unwrap();
    browser.send("/refresh", json!({})).unwrap();
    browser.sees("#caller", "ann");
    browser.sees(".diffs", "rules/base.cedar");

    // A token ends without a question. Its owner gets her draft back, and nobody else does.
    let author = |name| fleet.admin.user(name, &["--role", "author"]).token;
    fleet.admin.call(&["token", "revoke", "ann"]).ok();
    comes_back_to(&author("ann"), "main.cedar → rules/base.cedar");
    fleet.admin.call(&["token", "revoke", "ann"]).ok();
    let bob = author("bob");
    comes_back_to(&bob, "No file changes");

    browser.appends("// Bob's");
    browser.press("Sign out");
    browser.confirm();
    browser.sees("main", "Sign in");
    assert_eq!(browser.script("return sessionStorage.length"), 0);
    comes_back_to(&bob, "No file changes");
}
