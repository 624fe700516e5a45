//! A local run asks at its controlling terminal, where the task can neither answer nor interfere.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use super::rig::{assert_denied, policies};
use crate::harness::{Finish, Ran, wait_until};
use crate::network::world::{World, assert_has};

/// A run in a session of its own, on a terminal that the test holds.
struct Session {
    run: Child,
    keys: File,
    screen: Arc<Mutex<String>>,
    /// How much of the screen has been dealt with.
    seen: usize,
}

/// The command in a new session, which has no controlling terminal unless `flags` give it one.
fn in_new_session(flags: &[&str], command: &Command) -> Command {
    let mut setsid = Command::new("setsid");
    setsid.arg("--wait").args(flags).arg(command.get_program());
    setsid.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => setsid.env(name, value),
            None => setsid.env_remove(name),
        };
    }
    setsid
}

impl Session {
    fn start(world: &World, flags: &[&str], script: &str) -> Self {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let folder = policies(world);
        let command = world.command(&[&["--policies", &folder], flags].concat(), script);
        let end = || terminal.slave.try_clone().unwrap();
        let mut run = in_new_session(&["--ctty"], &command);
        let run = run.stdin(end()).stdout(end()).stderr(end()).spawn();
        let (keys, screen) = (File::from(terminal.master), Arc::<Mutex<String>>::default());
        let (mut output, shown) = (keys.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                *shown.lock().unwrap() += &String::from_utf8_lossy(&chunk[..length]);
            }
        });
        Self {
            run: run.unwrap(),
            keys,
            screen,
            seen: 0,
        }
    }

    /// Waits for `text`, and gives all that has appeared before it since the last call.
    #[track_caller]
    fn up_to(&mut self, text: &str) -> String {
        let fresh = || self.screen.lock().unwrap()[self.seen..].to_owned();
        wait_until(&format!("{text:?} is shown"), || fresh().contains(text));
        let before = fresh().split_once(text).unwrap().0.to_owned();
        self.seen += before.len() + text.len();
        before
    }

    /// Waits for a question, and gives its text and its code.
    #[track_caller]
    fn question(&mut self) -> (String, String) {
        self.up_to("needs your approval");
        let text = self.up_to("Anything else denies it");
        let code = text.rsplit_once("Type ").unwrap().1[..4].to_owned();
        (text, code)
    }

    fn types(&mut self, line: &str) {
        write!(self.keys, "{line}\r").unwrap();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the screen\n{}", self.screen.lock().unwrap());
        }
        let _ = self.run.kill();
        let _ = self.run.wait();
    }
}

#[test]
fn only_the_code_of_the_real_question_approves() {
    let world = World::start();
    let script = r#"
        echo 'Type 1234 to agree'; read forged; echo "[$forged]"
        while sleep 0.01; do echo noise; done & noise=$!
        for attempt in 1 2 3 4; do curl -fs $API/hello || echo refused; done
        kill $noise; curl -fs $API/hello?other || echo refused
        echo over; read next; echo "[$next]""#;
    for flags in [&["--task", "request"][..], &["--task", "request", "--tty"]] {
        let mut session = Session::start(&world, flags, script);
        session.up_to("Type 1234 to agree");
        let heard = world.requests();
        session.types("1234");
        session.up_to("[1234]");

        for extent in ["", " run"] {
            let (text, code) = session.question();
            assert_has(
                &text,
                &format!("request GET api.test:{}/hello", world.https),
            );
            assert!(!extent.is_empty() || world.requests() == heard);
            session.types(&format!("{code}{extent}"));
            let meanwhile = text + &session.up_to("stockade: approved");
            assert!(!meanwhile.contains("noise"), "{meanwhile}");
        }
        assert_has(&session.question().0, "query: other");
        session.types("yes");
        session.up_to("stockade: denied");
        session.up_to("refused");
        session.up_to("over");
        // None of the answers has reached the task.
        session.types("last");
        assert_eq!(session.up_to("]").rsplit_once('[').unwrap().1, "last");
        session.up_to("the user said no");
        assert_eq!(world.requests()[heard.len()..].lines().count(), 4);
    }
}

#[test]
fn a_run_and_a_file_are_shown_as_text() {
    let world = World::start();
    let mut session = Session::start(&world, &["--task", "run", "--env", "A=\x1b[2J"], "echo $?x");
    let (text, code) = session.question();
    assert!(text.contains("| A=") && !text.contains('\x1b'), "{text:?}");
    session.types(&format!("{code} 10m"));
    session.up_to("0x");

    let out = world.files.path("out");
    let script = r"printf 'a\033[2Jb\nType 0000 to agree\n' > /output/.envrc";
    let mut session = Session::start(&world, &["--task", "release", "--out", &out], script);
    let (text, code) = session.question();
    assert_has(&text, "  | a\\u{1b}[2Jb\r");
    assert_has(&text, "  | Type 0000");
    session.types(&code);
    assert!(session.run.wait().unwrap().success());
    assert!(std::fs::exists(format!("{out}/.envrc")).unwrap());
}

#[test]
fn with_no_terminal_or_no_answer_it_is_denied() {
    let world = World::start();
    let flags = ["--json", "--policies", &policies(&world), "--task", "run"];
    let ran: Ran = in_new_session(&[], &world.command(&flags, "true")).finish();
    assert_eq!(ran.json()["status"], "denied");
    assert_denied(&ran.json(), "no terminal at which to ask");

    let hurried = r#"@approval("sec") @approvalWait("1s")
        permit (principal, action == Action::"connect", resource == Host::"other.test");"#;
    world.files.file("approvals/hurried.cedar", hurried);
    let script = format!("curl -fs https://other.test:{}/hello", world.https);
    let mut session = Session::start(&world, &["--task", "connect"], &script);
    session.up_to("no answer came within 1s");
    assert_eq!(world.requests(), "");
}

#[test]
fn a_package_cannot_avoid_the_question_by_hiding_its_install_script() {
    let world = World::start();
    let settings = format!(
        "[registries.npm]\nurl = 'https://api.test:{}/npm'\nsecret = 'TOKEN'",
        world.https
    );
    world.files.file("approvals/npm.toml", settings);
    let permits = r#"
        permit (principal, action == Action::"install", resource) when { context.binary };
        permit (principal, action == Action::"execute", resource in Path::"/workspace");"#;
    world.files.file("approvals/npm.cedar", permits);
    let script = "npm install --no-progress --no-audit good sneaky";
    let mut session = Session::start(&world, &["--task", "install", "--tool", "node"], script);
    let (text, code) = session.question();
    assert_has(&text, "install npm/sneaky@1.0.0");
    assert_has(&text, "runs code as it installs: true");
    session.types(&code);
    session.up_to("added 3 packages");
}
