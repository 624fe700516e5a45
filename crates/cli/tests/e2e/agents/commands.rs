//! Commands as units, live input, terminals and time in an open sandbox, through the command line.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::open::Open;
use crate::files::place::{Place, everywhere};
use crate::harness::{Finish, is_root, processes_marked, wait_until};

fn python(open: &Open<'_>, flags: &[&str], source: &str) -> crate::harness::Ran {
    let mut client = open.command("code", flags);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(source.as_bytes()).unwrap();
    std::io::Seek::rewind(&mut file).unwrap();
    client.stdin(file).finish()
}

#[test]
fn a_flood_of_output_ends_only_its_command() {
    everywhere("", |place| {
        let open = Open::at(place, &["--output", "1MiB"]);
        open.bash("echo edit >kept").ok();
        let mark = open.linger();
        let flood = open.bash("yes | head -c 50M");
        flood.fails(
            137,
            &["its share of the output limit, 256KiB", "still open"],
        );
        assert_eq!(flood.stdout.len(), 256 << 10);
        // What nobody reads costs nothing of the limit.
        open.bash("mkfifo /tmp/{go,done}; (cat /tmp/go; yes | head -c 2M; echo >/tmp/done) &")
            .ok();
        open.bash("echo >/tmp/go; cat /tmp/done").ok();
        assert_eq!(open.bash("yes | head -c 100K").ok().len(), (100 << 10) - 1);
        // Nor do many floods together leave the diff without room.
        let floods = [(); 8].map(|()| {
            open.call(
                "exec",
                &[
                    "--background",
                    "sh",
                    "-c",
                    "until [ -e /tmp/now ]; do sleep 0.1; done; yes | head -c 2M",
                ],
            )
        });
        open.bash("touch /tmp/now").ok();
        for flood in floods {
            open.call("wait", &[flood.ok()]).fails(137, &["still open"]);
        }
        open.bash("echo one more").fails(137, &["still open"]);
        assert_eq!(
            open.call("status", &["--json"]).json()["output_left_bytes"],
            128 << 10
        );
        assert!(open.call("diff", &[]).ok().ends_with("+edit"));
        assert_ne!(processes_marked(&mark), []);
    });
}

#[test]
fn a_sandbox_outlives_what_a_command_does_to_its_processes() {
    let place = Place::builtin();
    let open = Open::at(&place, &["--processes", "20"]);
    // It waits for a line, which comes only once PID 1 could know of it.
    let killer = open.call(
        "exec",
        &[
            "--background",
            "--keep-stdin",
            "sh",
            "-c",
            "read _; kill -9 -1; echo alone",
        ],
    );
    wait_until("another command has run", || open.bash("true").code == 0);
    open.call("send", &[killer.ok(), "--close"]).ok();
    assert_eq!(open.call("wait", &[killer.ok()]).ok(), "alone");
    assert_eq!(open.bash("kill -STOP -1; echo alone").ok(), "alone");
    open.bash("printf 'echo no first line' >script; chmod +x script")
        .ok();
    assert_eq!(open.call("exec", &["./script"]).ok(), "no first line");

    // It takes every place that is or becomes free, for a minute at most.
    let hog = "import os, time
for _ in range(6000):
    try:
        if os.fork() == 0:
            os.execvp('sleep', ['sleep', '60'])
    except OSError:
        print('full', flush=True)
    time.sleep(0.01)";
    let (mut client, _) = open.command("exec", &["python3", "-c", hog]).start();
    open.bash("true")
        .fails(125, &["limit on processes", "--all"]);
    open.call("kill", &["--all"]).ok();
    assert_eq!(client.wait().unwrap().code(), Some(137));
    wait_until("a command starts again", || {
        open.bash("test -e script").code == 0
    });
}

#[test]
fn its_files_can_be_collected_after_its_time_and_every_ending_has_a_cause() {
    everywhere("", |place| {
        let flags = ["--cpu-time", "1s", "--idle-time", "1h"];
        let created = place
            .stockade()
            .args(["sandbox", "create"])
            .args(flags)
            .args(place.policy_flags())
            .finish();
        assert!(
            created
                .stderr
                .contains("warning: the idle time of 1h is longer"),
            "{created:?}"
        );
        let close = ["sandbox", "close", created.ok()];
        place.stockade().args(close).finish().ok();
        let status = ["sandbox", "status", created.ok()];
        wait_until("it says why", || {
            place
                .stockade()
                .args(status)
                .finish()
                .stderr
                .contains("it was closed")
        });

        let open = Open::at(place, &["--cpu-time", "2s"]);
        open.bash("echo edit >kept; echo report >/output/report")
            .ok();
        let mark = open.linger();
        open.bash("timeout 600 sh -c 'while :; do :; done'")
            .fails(124, &["cpu_time limit of 2s", "can be collected"]);
        wait_until("its processes are dead", || {
            processes_marked(&mark).is_empty()
        });
        open.bash("touch late")
            .fails(125, &["is not open", "cpu_time"]);
        python(&open, &[], "1").fails(125, &["is not open", "cpu_time"]);
        open.call("extend", &["1s"]).fails(125, &["is not open"]);
        assert!(open.call("diff", &[]).ok().ends_with("+edit"));
        assert_eq!(open.call("read", &["/output/report"]).ok(), "report");
        assert!(
            open.call("status", &[])
                .ok()
                .contains("to collect its files")
        );
        open.call("close", &[]).fails(124, &["cpu_time"]);
    });
}

#[test]
fn its_time_is_extended_only_as_far_as_policy_allows() {
    let ceiling = r#"@id("ceiling") forbid (principal, action == Action::"run", resource)
        when { context.limits.wall_ms > 540000 };"#;
    everywhere(ceiling, |place| {
        let open = Open::at(place, &["--wall-time", "4m"]);
        let extended = open.call("extend", &["5m", "--json"]).json();
        assert_eq!(extended["wall_ms"], 540_000);
        assert!(extended["left_ms"].as_u64() > Some(240_000));
        open.call("extend", &["1s"])
            .fails(126, &["cannot extend", "ceiling"]);
        if place.is_fleet() {
            open.call("extend", &["1h"]).fails(125, &["above 10m"]);
        }
        assert_eq!(open.call("status", &["--json"]).json()["wall_ms"], 540_000);
    });
}

#[test]
fn the_keeper_holds_a_sandbox_to_its_extended_time() {
    let place = Place::builtin();
    // On a slow host a short time may be over before it can be extended.
    let extended = [1, 4, 16].into_iter().find_map(|seconds| {
        let open = Open::at(&place, &["--wall-time", &format!("{seconds}s")]);
        (open.call("extend", &["2s"]).code == 0).then_some((open, seconds + 2))
    });
    let (open, seconds) = extended.unwrap();
    let ran = open.bash("sleep 600");
    assert!(
        ran.stderr
            .contains(&format!("wall_time limit of {seconds}s")),
        "{ran:?}"
    );
    let whole = open.call("close", &["--json"]).json();
    assert!(whole["usage"]["wall_ms"].as_u64() >= Some(seconds * 1000));
}

#[test]
fn input_is_live_binary_and_of_any_size() {
    everywhere("", |place| {
        let open = Open::at(place, &[]);
        let bytes = Vec::from_iter((0..3_000_000_u32).map(|number| (number % 251) as u8));
        let file = place.decoys.file("bytes", &bytes);
        let input = || File::open(&file).unwrap();
        let echoed = open
            .command("exec", &["-i", "cat"])
            .stdin(input())
            .output()
            .unwrap();
        assert!(echoed.status.success() && echoed.stdout == bytes);
        open.command("exec", &["-i", "true"])
            .stdin(input())
            .finish()
            .ok();
        let counting = open
            .command("exec", &["-i", "--background", "wc", "-c"])
            .stdin(input())
            .finish();
        assert_eq!(open.call("wait", &[counting.ok()]).ok(), "3000000");

        let mut client = open.command("exec", &["-i", "cat"]);
        let mut client = client
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
        for line in ["one", "two"] {
            writeln!(client.stdin.as_mut().unwrap(), "{line}").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), line);
        }
        assert!(client.wait().unwrap().success());
    });
}

#[test]
fn a_terminal_is_left_and_attached_again() {
    everywhere("", |place| {
        let open = Open::at(place, &[]);
        assert_eq!(open.call("exec", &["-t", "stty", "size"]).ok(), "24 80");
        let script = r#"echo ready; while read line; do echo "got $line"; done; exit 7"#;
        let started = open.call("exec", &["-t", "--background", "sh", "-c", script]);
        let command = started.ok();
        assert!(open.call("status", &[]).ok().contains(command));
        for line in ["one", "two"] {
            let mut client = open.command("attach", &[command]);
            let mut client = client
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut keys = client.stdin.take().unwrap();
            writeln!(keys, "{line}").unwrap();
            let mut shown = BufReader::new(client.stdout.take().unwrap())
                .lines()
                .map(Result::unwrap);
            assert!(shown.any(|shown| shown == "ready"));
            assert!(shown.any(|shown| shown == format!("got {line}")));
            keys.write_all(b"\x1d").unwrap();
            assert!(client.wait().unwrap().success());
        }
        open.call("send", &[command, "--close"]).ok();
        open.call("wait", &[command]).fails(7, &[]);
        open.call("send", &[command]).fails(125, &["has ended"]);
    });
}

#[test]
fn a_command_is_root_or_another_user_only_where_the_task_may_be_root() {
    if !is_root() {
        return;
    }
    everywhere(
        r#"permit (principal, action == Action::"beRoot", resource);"#,
        |place| {
            let plain = Open::at(place, &[]);
            plain
                .call("exec", &["--user", "root", "id"])
                .fails(125, &["only the user", "beRoot"]);
            let open = Open::at(place, &["--user", "root"]);
            let by = |user, script| open.call("exec", &["--user", user, "sh", "-c", script]);
            assert_eq!(by("root", "id -u; umask 77; echo private >file").ok(), "0");
            assert_eq!(
                by("nobody", "id -u >/dev/stdout; echo $HOME").ok(),
                "65534\n/nonexistent"
            );
            by("nobody", "cat file").fails(1, &["Permission denied"]);
            assert_eq!(
                by("7", "grep CapPrm /proc/self/status").ok(),
                "CapPrm:\t0000000000000000"
            );
            by("absent", "true").fails(125, &["no user \"absent\""]);
            by("4294967295", "true").fails(125, &["no user"]);
            open.call("read", &["--user", "nobody", "file"])
                .fails(13, &[]);
            assert_eq!(open.call("read", &["file"]).ok(), "private");
        },
    );
}

#[test]
fn code_keeps_its_variables_and_its_rich_results_are_scanned() {
    const VALUE: &str = "a-decoy-that-stockade-holds";
    let place = Place::local("");
    let stockade = || {
        let mut command = place.stockade();
        command.env("STOCKADE_SECRET_KEY", VALUE);
        command
    };
    let open = Open::create(stockade, &[]);
    let page = "\u{feff}class Page(str):\r\n    def _repr_html_(self): return str(self)\r\n";
    python(&open, &["--plain"], page).ok();
    let out = place.path("out");
    assert_eq!(
        python(&open, &["--out", &out], "Page('<b>hi</b>')").ok(),
        "'<b>hi</b>'"
    );
    assert_eq!(
        fs::read_to_string(format!("{out}/2-0.html")).unwrap(),
        "<b>hi</b>"
    );

    let held = format!("print('{VALUE}'); display(Page('{VALUE}')); raise Exception('{VALUE}')");
    let ran = python(&open, &["--json", "--out", &out], &held);
    assert!(!ran.stdout.contains(VALUE), "{ran:?}");
    assert_eq!(ran.json()["cell"]["error"]["value"], "[redacted:KEY]");
    python(&open, &["--out", &out], "Page('<script>alert(1)</script>')").fails(123, &["withheld"]);
    assert_eq!(fs::read_dir(out).unwrap().count(), 1);
    python(&open, &[], "1 / 0").fails(1, &["ZeroDivisionError", "<cell 5>"]);
    python(&open, &["--context", "../x"], "1").fails(125, &["an interpreter's name"]);
}

#[test]
fn a_revision_that_does_not_allow_its_extended_time_ends_a_sandbox() {
    let place = Place::fleet("");
    let [extended, other] = [(); 2].map(|()| Open::at(&place, &["--wall-time", "4m"]));
    extended.call("extend", &["5m"]).ok();
    let ceiling = r#"forbid (principal, action == Action::"run", resource) when { context.limits.wall_ms > 300000 };"#;
    let push = ["policy", "push", "--wait", &place.decoys.policies(ceiling)];
    place.stockade().args(push).finish().ok();
    wait_until("it has ended", || {
        extended
            .bash("true")
            .stderr
            .contains("no longer allows its wall_time of 9m")
    });
    other.bash("true").ok();
}

#[test]
fn what_commands_leave_behind_can_be_killed_and_holds_up_nothing() {
    let place = Place::builtin();
    let open = Open::at(&place, &["--memory", "512MiB"]);
    let mark = format!("daemon-of-{}", open.id);
    let script = format!("setsid bash -c 'exec -a {mark} sleep 600' &>/dev/null &");
    let started = open.call("exec", &["--background", "bash", "-c", &script]);
    open.call("wait", &[started.ok()]).ok();
    wait_until("it runs", || !processes_marked(&mark).is_empty());
    for _ in 0..130 {
        open.call("exec", &["sh", "-c", "sleep 600 &"]).ok();
    }
    open.call("kill", &[started.ok()]).ok();
    wait_until("it is dead", || processes_marked(&mark).is_empty());
}

#[test]
fn neither_a_busy_watch_nor_a_link_nor_a_full_memory_spoils_the_diff() {
    let place = Place::builtin();
    let open = Open::at(&place, &["--output", "64KiB", "--memory", "64MiB"]);
    open.bash("echo edit >kept; mkdir /tmp/busy; ln -s /tmp/busy link")
        .ok();
    place.decoys.file("in/a", "a");
    open.call("upload", &[&place.path("in"), "link"])
        .fails(22, &["a link leads there"]);
    open.call("upload", &[&place.path("in"), "link", "--as-change"])
        .ok();
    let (watch, _) = open.command("watch", &["/tmp/busy"]).start();
    open.bash("cd /tmp/busy; for name in {1..2000}; do : >$name; done")
        .ok();
    assert_eq!(watch.wait_with_output().unwrap().status.code(), Some(137));
    assert!(
        open.call("diff", &["--exclude", "link"])
            .ok()
            .ends_with("+edit")
    );
    open.bash("head -c 100M /dev/zero >/tmp/large")
        .fails(1, &["No space left"]);
    open.call("close", &[])
        .fails(0, &["48MiB that its memory limit leaves", "--storage disk"]);
}
