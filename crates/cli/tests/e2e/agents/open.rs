//! `stockade sandbox`. Most tests run both locally and on a fleet.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::files::place::{Place, everywhere};
use crate::harness::{Finish, Ran, is_root, processes_marked, wait_until};

/// An open sandbox. Dropping it closes it.
pub struct Open<'a> {
    pub id: String,
    stockade: Box<dyn Fn() -> Command + Sync + 'a>,
}

impl<'a> Open<'a> {
    #[track_caller]
    pub fn create(stockade: impl Fn() -> Command + Sync + 'a, flags: &[&str]) -> Self {
        let created = stockade().args(["sandbox", "create"]).args(flags).finish();
        Self {
            id: created.ok().to_owned(),
            stockade: Box::new(stockade),
        }
    }

    #[track_caller]
    pub fn at(place: &'a Place, flags: &[&str]) -> Self {
        Self::create(
            || place.stockade(),
            &[flags, &place.policy_flags()].concat(),
        )
    }

    pub fn command(&self, verb: &str, args: &[&str]) -> Command {
        let mut command = (self.stockade)();
        command.args(["sandbox", verb, &self.id]).args(args);
        command
    }

    pub fn call(&self, verb: &str, args: &[&str]) -> Ran {
        self.command(verb, args).finish()
    }

    pub fn bash(&self, script: &str) -> Ran {
        self.call("exec", &["bash", "-c", script])
    }

    /// Leaves a process running, and returns the mark on its command line.
    pub fn linger(&self) -> String {
        let mark = format!("lingering-in-{}", self.id);
        self.bash(&format!("(exec -a {mark} sleep 600) &")).ok();
        wait_until("it runs", || !processes_marked(&mark).is_empty());
        mark
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.call("close", &[]);
    }
}

#[test]
fn commands_share_files_and_processes_until_the_close() {
    everywhere("", |place| {
        let input = place.decoys.file("in/kept", "old\n");
        let open = Open::at(place, &["--in", &place.path("in"), "--env", "A=1"]);
        open.call("write", &["d/new", &input]).ok();
        let exec = [
            "--env",
            "B=2",
            "--cwd",
            "d",
            "sh",
            "-c",
            "echo $A$B >>new; echo new >../kept; exit 3",
        ];
        open.call("exec", &exec).fails(3, &[]);
        assert_eq!(open.call("read", &["d/new"]).ok(), "old\n12");
        assert_eq!(open.call("ls", &[]).ok(), "NAME  BYTES\nd/    -\nkept  4");
        open.call("rm", &["d"]).ok();
        assert!(
            open.call("diff", &[])
                .ok()
                .ends_with("+++ b/kept\n@@ -1,1 +1,1 @@\n-old\n+new")
        );
        assert_eq!(fs::read_to_string(input).unwrap(), "old\n");
        open.call("exec", &["absent"])
            .fails(127, &["command not found"]);
        open.call("exec", &["--timeout", "50ms", "sleep", "600"])
            .fails(124, &["still open"]);

        // It writes to its standard output after the command that started it has ended.
        open.bash("mkfifo ask tell; (cat ask && echo survived >tell) &")
            .ok();
        assert_eq!(
            open.bash("echo x >ask; timeout 100 cat tell").ok(),
            "survived"
        );
        let command = open.call("exec", &["--background", "sleep", "600"]);
        open.call("kill", &[command.ok(), "--signal", "15"]).ok();
        open.call("wait", &[command.ok()]).fails(143, &[]);

        let mark = open.linger();
        open.call("close", &[]).ok();
        assert_eq!(processes_marked(&mark), []);
        open.bash("true").fails(125, &["is not open"]);
    });
}

#[test]
fn every_file_that_leaves_is_scanned() {
    let release = r#"permit (principal, action == Action::"release", resource == Finding::"formula")
        when { context.path like "trusted/*" };"#;
    everywhere(release, |place| {
        let open = Open::at(place, &[]);
        open.bash("mkdir trusted; echo '=cmd|x!A1' | tee {.,trusted,/tmp,/output}/a.csv")
            .ok();
        assert_eq!(open.call("read", &["trusted/a.csv"]).ok(), "=cmd|x!A1");
        for path in ["a.csv", "/tmp/a.csv", "/output/a.csv", "trusted/../a.csv"] {
            let read = open.call("read", &[path]);
            read.fails(123, &["withheld", "formula", "quarantine fetch"]);
            assert_eq!(read.stdout, "");
        }
        let diff = open.call("diff", &[]);
        diff.fails(123, &["withheld the change to a.csv"]);
        assert!(diff.stdout.contains("b/trusted/a.csv") && !diff.stdout.contains("b/a.csv"));

        let withheld = open.call("read", &["--json", "a.csv"]).json();
        let (id, copy) = (withheld["id"].as_str().unwrap(), place.path("copy"));
        place
            .stockade()
            .args(["quarantine", "fetch", id, "a.csv", &copy])
            .finish()
            .ok();
        assert_eq!(fs::read_to_string(copy).unwrap(), "=cmd|x!A1\n");
    });
}

#[test]
fn file_operations_have_only_the_tasks_rights() {
    let place = Place::local(
        r#"forbid (principal, action == Action::"read", resource in Path::"/workspace/.env");"#,
    );
    let decoy = place.decoys.file("host/decoy", "private");
    place.decoys.file("in/.env", "private");
    let open = Open::at(&place, &["--in", &place.path("in")]);
    open.bash(&format!("ln -s {} out; mkfifo pipe", place.path("host")))
        .ok();
    for path in [
        &decoy,
        "out/decoy",
        ".env",
        "pipe",
        "/proc/self/cmdline",
        "/proc/self/exe",
    ] {
        let read = open.call("read", &[path]);
        assert!(read.stdout.is_empty() && read.code != 0, "{path}: {read:?}");
    }
    assert!(!open.call("diff", &[]).stdout.contains("private"));
    assert_ne!(open.call("write", &["out/decoy"]).code, 0);
    open.call("rm", &["out/decoy"]).ok();
    assert_eq!(fs::read_to_string(&decoy).unwrap(), "private");

    let permitted = Open::at(&place, &["--read", &decoy]);
    assert_eq!(permitted.call("read", &[&decoy]).ok(), "private");
}

#[test]
fn held_values_stay_out_of_output_listings_and_files() {
    const VALUE: &str = "a-decoy-that-stockade-holds";
    let place = Place::local("");
    let stockade = || {
        let mut command = place.stockade();
        command.env("STOCKADE_SECRET_KEY", VALUE);
        command
    };
    let open = Open::create(stockade, &[]);
    let script = format!("echo {VALUE} | tee leak; touch {VALUE}");
    assert_eq!(open.bash(&script).ok(), "[redacted:KEY]");
    assert!(open.call("ls", &[]).ok().contains("[redacted:KEY]"));
    open.call("read", &["leak"]).fails(123, &["secret"]);
    assert_eq!(open.call("diff", &[]).stdout, "");
}

#[test]
fn one_set_of_limits_covers_its_life() {
    everywhere("", |place| {
        let open = Open::at(place, &["--output", "10KiB", "--disk", "1MiB"]);
        let large = place.decoys.file("large", vec![b'x'; 2 << 20]);
        open.bash("yes | head -c 4096 | tee part").ok();
        open.call("write", &["part", &large])
            .fails(28, &["disk limit"]);
        assert_eq!(open.call("read", &["part"]).stdout.len(), 4096);
        open.call("read", &["part"])
            .fails(137, &["output limit of 10KiB"]);
        open.bash("cat part")
            .fails(137, &["was ended by its output limit"]);
        open.bash("true").fails(125, &["is not open"]);

        let open = Open::at(place, &["--wall-time", "1s"]);
        let ran = open.bash("sleep 600");
        assert!(
            ran.stderr.contains("wall_time") || ran.stderr.contains("is not open"),
            "{ran:?}"
        );
    });
}

#[test]
fn a_task_with_a_fixed_command_cannot_stay_open() {
    let created = Place::builtin()
        .stockade()
        .args(["sandbox", "create", "--task", "search"])
        .finish();
    created.fails(125, &["fixes its command", "hint: "]);
}

/// Kills the client of a script as soon as that has printed a line, and waits for the script's end.
fn abandon(open: &Open<'_>, script: &str) {
    let mark = format!("foreground-{}", open.id);
    let script = format!("{script}; exec -a {mark} sleep 600");
    let (mut client, _) = open.command("exec", &["bash", "-c", &script]).start();
    client.kill().unwrap();
    client.wait().unwrap();
    wait_until("its command is dead", || processes_marked(&mark).is_empty());
}

#[test]
fn a_client_that_dies_leaves_no_command_and_no_half_file() {
    everywhere("", |place| {
        let open = Open::at(place, &[]);
        // Nothing after the printed line is sure to happen, as the next test shows.
        abandon(&open, "echo old >file; echo written");

        // The new content has no name yet, but it takes space.
        let free_blocks = || open.bash("stat -f -c %f .").ok().to_owned();
        let before = free_blocks();
        let mut client = open
            .command("write", &["file"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let content = client.stdin.as_mut().unwrap();
        content.write_all(&vec![b'x'; 4 << 20]).unwrap();
        wait_until("the sandbox has some of it", || free_blocks() != before);
        client.kill().unwrap();
        client.wait().unwrap();
        wait_until("the write is over", || free_blocks() == before);
        assert_eq!(open.call("ls", &[]).ok(), "NAME  BYTES\nfile  4");
        assert_eq!(open.call("read", &["file"]).ok(), "old");
    });
}

/// `tee` prints before it writes its files. A full FIFO among them holds it at that point.
#[test]
fn a_command_dies_with_its_client_even_between_two_writes() {
    everywhere("", |place| {
        let open = Open::at(place, &[]);
        abandon(
            &open,
            "mkfifo /tmp/full; exec 3<>/tmp/full
             dd if=/dev/zero of=/tmp/full bs=4096 count=1024 oflag=nonblock 2>/dev/null
             echo old | tee /tmp/full file",
        );
        assert_eq!(open.call("ls", &[]).ok(), "NAME  BYTES\nfile  0");
    });
}

#[test]
fn an_idle_sandbox_on_this_host_leaves_no_process() {
    let place = Place::builtin();
    // Stockade's own processes have the flag on their command lines.
    let mark = format!("MARK={}", place.path(""));
    let open = Open::at(&place, &["--idle-time", "3s", "--env", &mark]);
    assert_ne!(processes_marked(&mark), []);
    let lingering = open.linger();
    wait_until("its holder has ended", || {
        processes_marked(&mark).is_empty()
    });
    assert_eq!(processes_marked(&lingering), []);
    open.bash("true").fails(125, &["is not open"]);
}

#[test]
fn only_its_own_user_outside_any_sandbox_reaches_a_sandbox_on_this_host() {
    const ASK: &str = r#"
import contextlib, os, socket, struct, sys
if sys.argv[2:]:
    os.setuid(int(sys.argv[2]))
with contextlib.suppress(ConnectionError), socket.socket(socket.AF_UNIX) as holder:
    holder.connect("\0stockade/v1/" + sys.argv[1])
    text = b'{"list": {"path": "."}}'
    holder.sendall(struct.pack(">II", len(text), 0) + text)
    sys.stdout.buffer.write(holder.makefile("rb").read())
"#;
    let place = Place::builtin();
    let (open, other) = (Open::at(&place, &[]), Open::at(&place, &[]));
    open.bash("touch private").ok();
    let python = ["/usr/bin/python3", "-c", ASK, &open.id];
    let ask = |user: &[&str]| {
        Command::new(python[0])
            .args(&python[1..])
            .args(user)
            .finish()
    };
    assert!(ask(&[]).ok().contains("private"));
    assert_eq!(other.call("exec", &python).ok(), "");
    if is_root() {
        assert_eq!(ask(&["61998"]).ok(), "");
    }
}
