//! No page says more than is known, or hides that something went wrong.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::browser::Browser;
use crate::fleet::rig::{Caller, Daemon, Fleet, permit_read};
use crate::harness::{Finish, wait_until};

/// A process that hangs until this is dropped.
struct Hung(Pid);

impl Hung {
    fn new(daemon: &Daemon) -> Self {
        kill(daemon.pid(), Signal::SIGSTOP).unwrap();
        Self(daemon.pid())
    }
}

impl Drop for Hung {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

#[test]
fn pages_say_what_went_wrong_and_what_they_cannot_know() {
    let mut fleet = Fleet::start(&[]);
    fleet.files.file("cue/cue", "");
    fleet.push(&permit_read(&fleet.files.path("cue")));
    let node = fleet.add_node("a", &[]);
    let browser = Browser::signed_in(&fleet.admin);

    bad_endings_are_not_green(&browser, &fleet);
    what_is_cut_says_so(&browser, &fleet.admin);
    assert_eq!(browser.errors(), [""; 0]);
    a_run_that_was_turned_away_has_a_page(&browser, &fleet.admin);
    a_silent_node_loses_its_ticks_and_a_lost_run_comes_back(&browser, &fleet, &node);

    browser.press("Fleet");
    browser.sees(".grid .cell", "✓");
    let hung = Hung::new(&fleet.server);
    browser.sees(".banner", "the server is not answering");
    browser.sees(".stale .grid", "ready");
    drop(hung);
    browser.lacks(".stale", "");
    browser.lacks(".banner", "server");
    fleet.server.stop(Signal::SIGKILL);
    browser.sees(".banner", "the server cannot be reached");
    browser.sees(".stale .grid", &node.name);
    browser.sees(".stale .tile", "Nodes ready");
}

fn open(browser: &Browser, result: &Value) {
    let id = result["id"].as_str().unwrap();
    browser.visit(&format!("runs/{id}"));
    browser.sees(".heading", id);
}

fn bad_endings_are_not_green(browser: &Browser, fleet: &Fleet) {
    let (admin, out) = (&fleet.admin, fleet.files.path("out"));
    open(browser, &admin.result(&[], "true"));
    browser.sees(".facts .good", "exit 0");
    let formula = "echo '=cmd|calc!A0' >/output/a.csv";
    open(browser, &admin.result(&["--out", &out], formula));
    browser.sees(".facts .warn", "exit 0, 1 file withheld");
    browser.sees("tr", "exit 0, 1 file withheld after");
    open(browser, &admin.result(&[], "kill -SEGV $$"));
    browser.sees(".facts .warn", "killed by SIGSEGV");

    open(
        browser,
        &admin.result(&[], "curl -s $(yes https://other.test/ | head -25)"),
    );
    browser.sees("h2", "25 in all");
    browser.sees("tr", "25\tconnect");
    browser.sees("tr", "× 25");
    browser.press("Runs");
    browser.sees("tbody .warn", "1 file withheld");
    assert_eq!(browser.texts("tbody .good"), ["exit 0"]);
}

fn what_is_cut_says_so(browser: &Browser, admin: &Caller) {
    let script = format!("seq -f %0999g 1500; : {} the-end", "x".repeat(900));
    let mut argv = vec!["bash".to_owned(), "-c".into(), script, "y".repeat(3000)];
    argv.resize(70, "z".into());
    let keep = ["Idempotency-Key: keeps-the-output"];
    let (_, result) = admin.post("/v1/runs", &keep, &json!({"argv": argv}));
    open(browser, &result);
    browser.sees(".command", "the log keeps 2 KiB of an argument");
    browser.sees(".command", "there were 6 more");
    browser.lacks(".command", "the-end");
    browser.clicks(".command .more");
    browser.sees(".command", "the-end");

    browser.sees(".notice", "printed more than its node keeps");
    let printed = "h3 + .terminal";
    browser.sees(printed, "01500");
    browser.lacks(printed, "01000");
    browser.clicks("h3 + .terminal .more");
    browser.sees(printed, "01000");
}

fn a_run_that_was_turned_away_has_a_page(browser: &Browser, admin: &Caller) {
    let nowhere = admin.bash(&["--on", "name=absent"], "true").finish();
    assert_eq!(nowhere.code, 125);
    browser.visit("audit?kind=run_refused");
    browser.sees("tbody", "run refused");
    browser.clicks("tbody [href^='#/runs/']");
    browser.sees("main", "It reached no node");
}

fn a_silent_node_loses_its_ticks_and_a_lost_run_comes_back(
    browser: &Browser,
    fleet: &Fleet,
    node: &Daemon,
) {
    let (admin, cue) = (&fleet.admin, fleet.files.path("cue/cue"));
    let script = format!("until grep -q go {cue}; do sleep 0.2; done; echo came-late");
    let started = admin.bash(&["--background"], &script).finish();
    let id = started.ok();
    wait_until("it has started", || !admin.audit(&["--run", id]).is_empty());
    browser.press("Fleet");
    browser.sees(".grid .cell", "✓");

    let hung = Hung::new(node);
    browser.sees(".grid tbody tr", "since 20");
    assert_eq!(browser.texts(".grid .cell.good"), [""; 0]);
    browser.sees(".tile", "1 not known");
    let listed = admin.call(&["fleet", "list"]);
    listed.fails(0, &["has been offline since"]);

    open(browser, &json!({"id": id}));
    browser.sees(".facts", "lost");
    fleet.files.file("cue/cue", "go");
    drop(hung);
    browser.sees(".facts .good", "exit 0");
    browser.sees("h3 + .terminal", "came-late");
}
