//! Root inside a sandbox.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use crate::agents::open::Open;
use crate::harness::{
    Decoys, Finish, Ran, bash, binary, is_root, processes_marked, run, stockade, wait_until,
};

const ROOT: [&str; 2] = ["--user", "root"];

/// Whether this user has the ids for root inside. `cargo xtask` gives them to every user that it
/// tests as. Anyone else must be told how to get them.
pub fn can_be_root() -> bool {
    let ran = run(&ROOT, "true");
    if ran.code != 0 {
        assert!(
            !is_root() && std::env::var_os("STOCKADE_TEST_BINARY").is_none(),
            "{ran:?}"
        );
        ran.fails(125, &["subordinate ids"]);
    }
    ran.code == 0
}

#[test]
fn root_owns_and_becomes_its_own_users_and_their_files_come_out() {
    if !can_be_root() {
        return;
    }
    let decoys = Decoys::new();
    let (input, out) = (decoys.file("in/kept", "old\n"), decoys.path("out"));
    let script = "id -u; echo $USER; grep -E '^(Cap(Eff|Bnd|Amb)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
        echo new >>kept; chown 65534:65534 /output
        setpriv --reuid 65534 --regid 65534 --clear-groups sh -c 'umask 77; id -u >/output/theirs'
        cat /output/theirs";
    let ran = run(&["--user", "root", "--in", &input, "--out", &out], script);
    let (few, none) = ("00000000000000fb", "0000000000000000");
    let expected = ["0", "root", few, few, none, "1", "2", "65534"];
    assert_eq!(Vec::from_iter(ran.ok().lines()), expected);
    assert_eq!(
        fs::read_to_string(decoys.path("out/theirs")).unwrap(),
        "65534\n"
    );
    assert_eq!(fs::read_to_string(&input).unwrap(), "old\n");
    run(&[], "chown 65534 /output").fails(1, &["chown"]);

    let policies = decoys.policies(r#"forbid (principal, action == Action::"beRoot", resource);"#);
    run(&["--policies", &policies], "true").ok();
    run(&["--policies", &policies, "--user", "root"], "true")
        .fails(126, &["being root is forbidden"]);
}

#[test]
fn root_cannot_look_into_a_built_in_and_a_diff_sees_every_users_files() {
    if !can_be_root() {
        return;
    }
    let open = Open::create(stockade, &ROOT);
    let mut writer = open.command("write", &["slow"]);
    let mut writer = writer.stdin(Stdio::piped()).spawn().unwrap();
    writer
        .stdin
        .as_mut()
        .unwrap()
        .write_all(&[b'x'; 1 << 20])
        .unwrap();
    // Signal 0 finds a process even if /proc hides it.
    let look = "for p in {1..2000}; do kill -0 $p 2>/dev/null || continue; [ $p = $$ ] && printf 'own '
        (: </proc/$p/mem || : </proc/$p/environ || cd /proc/$p/fd) 2>/dev/null && echo open || echo shut; done";
    let mut seen = String::new();
    // PID 1, the built-in, this shell and its supervisor.
    wait_until("the built-in runs", || {
        seen = open.bash(look).ok().to_owned();
        seen.lines().count() == 4
    });
    assert_eq!(seen, "shut\nshut\nshut\nown open");
    drop(writer.stdin.take());
    assert!(writer.wait().unwrap().success());

    open.bash("rm slow; mkdir d; echo hidden >d/f; chmod -R go= d; chown -R 7:7 d /output")
        .ok();
    assert!(open.call("diff", &[]).ok().ends_with("+hidden"));
    assert_eq!(open.call("read", &["d/f"]).ok(), "hidden");
}

#[test]
fn each_root_has_host_ids_of_its_own_and_no_power_over_the_hosts_files() {
    if !is_root() {
        return;
    }
    let decoys = Decoys::new();
    let secret = decoys.file("granted/secret", "decoy");
    let start = |name: &str| {
        let mark = decoys.path(name);
        let script = format!("echo ready; read # {mark}");
        let (task, _) = bash(&ROOT, &script).stdin(Stdio::piped()).start();
        let owners = processes_marked(&mark).into_iter();
        let owners = owners.flat_map(|pid| fs::metadata(format!("/proc/{pid}")));
        (task, owners.map(|process| process.uid()).max().unwrap())
    };
    let tasks = [start("one"), start("other")];
    let [one, other] = [tasks[0].1, tasks[1].1];
    assert!(
        one.min(other) >= 0x7040_0000 && one.abs_diff(other) >= 65_536,
        "{one} {other}"
    );
    for (mut task, _) in tasks {
        drop(task.stdin.take());
        task.wait().unwrap();
    }

    let read = || {
        run(
            &["--user", "root", "--read", &secret],
            &format!("cat {secret}"),
        )
    };
    assert_eq!(read().ok(), "decoy");
    crate::harness::set_mode(&secret, 0o600);
    read().fails(1, &["Permission denied"]);
}

#[test]
fn a_user_with_no_subordinate_ids_is_told_how_to_get_them_and_loses_nothing_else() {
    if !is_root() {
        return;
    }
    let decoys = Decoys::new();
    let script = decoys.file(
        "as-user.sh",
        include_str!("../../../../../xtask/as-user.sh"),
    );
    let program = decoys.path("stockade");
    let linked = fs::hard_link(binary(), &program);
    linked
        .or_else(|_| fs::copy(binary(), &program).map(drop))
        .unwrap();
    let as_user = |subordinate_ids: &str, args: &[&str]| -> Ran {
        let mut command = Command::new("sh");
        command
            .args([&script, &program])
            .args(args)
            .current_dir("/");
        command.env("STOCKADE_TEST_BINARY", &program);
        command.env("SUBORDINATE_IDS", subordinate_ids).finish()
    };
    let be_root = ["run", "--user", "root", "--", "id", "-u"];
    assert_eq!(as_user("65536", &be_root).ok(), "0");
    as_user("1000", &be_root).fails(125, &["/etc/subuid", "usermod --add-subuids"]);
    assert!(
        as_user("0", &["doctor"])
            .ok()
            .contains("usermod --add-subuids")
    );
    as_user("0", &["verify", "--user", "root"]).fails(125, &[]);
    as_user(
        "0",
        &["verify", "--only", "network/tcp", "--only", "escape/user"],
    )
    .ok();
}
