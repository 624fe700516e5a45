//! What a task cannot see or do, beyond files.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use crate::harness::{Decoys, Finish, bash, binary, is_root, processes_marked, run, set_mode};

#[test]
fn nothing_of_the_parent_is_inherited() {
    let decoys = Decoys::new();
    let file = decoys.file("secret", "decoy-contents");
    let inside = "env; ls /proc/self/fd; cat /proc/[0-9]*/{environ,cmdline}; cat <&7; grep -E 'Sig(Ign|Blk)' /proc/self/status";
    let wrapped = |launch: &[&str]| {
        let mut shell = Command::new("bash");
        shell
            .args(["-c", r#"trap '' USR1; exec 7<"$0"; exec "$@""#, &file])
            .args(launch);
        shell.args([
            "bash",
            "-c",
            &inside.replace("[0-9]*", if launch.is_empty() { "self" } else { "[0-9]*" }),
        ]);
        shell
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("DECOY", "decoy-value")
            .stdin(Stdio::null())
            .finish()
    };
    let bare = wrapped(&[]).stdout;
    assert!(
        bare.contains("decoy-value") && bare.contains("decoy-contents"),
        "{bare}"
    );

    let binary = binary();
    let confined = wrapped(&[binary.to_str().unwrap(), "run", "--task", "shell", "--"]);
    let seen = confined.ok();
    assert!(
        !seen.contains("decoy-") && !seen.contains("--task"),
        "{seen}"
    );
    // Descriptor 3 is the folder that `ls` is reading.
    assert!(
        seen.contains("\n0\n1\n2\n3\n") && !seen.contains("\n4\n"),
        "{seen}"
    );
    assert_eq!(seen.matches(":\t0000000000000000").count(), 2, "{seen}");
}

#[test]
fn tasks_do_not_see_each_other() {
    let look = "cat /proc/[0-9]*/comm; ls /tmp /dev/shm ~ /workspace; tail -n +2 /proc/sysvipc/shm | wc -l";
    let script = format!(
        "touch {{/tmp,/dev/shm,~,.}}/first; ipcmk -M 1 >/dev/null; cp /bin/sleep first-task; \
         ./first-task 300 & until grep -q first /proc/$!/comm; do :; done; echo $({look}); cat"
    );
    let (mut first, own_view) = bash(&[], &script).stdin(Stdio::piped()).start();
    assert!(
        own_view.matches("first").count() == 6 && own_view.ends_with(" 1"),
        "{own_view}"
    );

    let second = run(&[], look);
    assert!(
        !second.ok().contains("first") && second.ok().ends_with("\n0"),
        "{second:?}"
    );
    drop(first.stdin.take());
    assert!(first.wait().unwrap().success());
}

#[test]
fn a_task_has_its_own_namespaces_and_user_and_no_privileges() {
    let kinds = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
    let inside = run(
        &[],
        &format!(
            "readlink /proc/self/ns/{{{}}}; cat /proc/self/status",
            kinds.join(",")
        ),
    );
    for (kind, theirs) in kinds.iter().zip(inside.ok().lines()) {
        let ours = std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
        assert!(
            theirs.starts_with(kind) && ours.to_str() != Some(theirs),
            "{theirs}"
        );
    }
    for line in [
        "CapEff:\t0000000000000000",
        "CapBnd:\t0000000000000000",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
    ] {
        assert!(inside.stdout.contains(line), "{line}");
    }

    let marker = Decoys::new().path("");
    let start = || {
        bash(&[], &format!("echo ready; read; : {marker}"))
            .stdin(Stdio::piped())
            .start()
            .0
    };
    let tasks = [start(), start()];
    let users: std::collections::BTreeSet<u32> = processes_marked(&marker)
        .into_iter()
        .filter(|pid| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "bash\n")
        })
        .map(|pid| {
            nix::sys::stat::stat(format!("/proc/{pid}").as_str())
                .unwrap()
                .st_uid
        })
        .collect();
    if is_root() {
        assert!(
            users.len() == 2 && users.iter().all(|user| *user >= 0x7000_0000),
            "{users:?}"
        );
    } else {
        assert_eq!(Vec::from_iter(users), [nix::unistd::geteuid().as_raw()]);
    }
    for mut task in tasks {
        drop(task.stdin.take());
        task.wait().unwrap();
    }
}

#[test]
fn the_filter_answers_with_errors() {
    let script = r#"python3 -c '
import ctypes, errno, fcntl, os, resource, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
def raw(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
for attempt in [
    lambda: socket.socket(socket.AF_INET),
    lambda: raw(libc.unshare(0x400)),
    lambda: raw(libc.unshare(0x10000000)),
    lambda: raw(libc.syscall(435, 0, 0)),
    lambda: raw(libc.syscall(425, 1, 0)),
    lambda: raw(libc.syscall(463, -1, 0, 0, 0, 0, 0)),
    lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)),
    lambda: socket.socket(socket.AF_VSOCK),
    lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15),
    lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x"),
]:
    try: attempt(); print("ok", end=" ")
    except OSError as error: print(errno.errorcode[error.errno], end=" ")'"#;
    assert_eq!(
        run(&[], script).ok(),
        "ok ok EPERM ENOSYS EPERM ENOSYS EPERM EAFNOSUPPORT EPROTONOSUPPORT EPERM"
    );
}

fn connect(family: &str, address: &str) -> String {
    format!(
        "python3 -c 'import socket as s; print(\"refused\" if s.socket(s.{family}).connect_ex({address}) else \"connected\")'"
    )
}

#[test]
fn a_server_on_the_hosts_loopback_is_out_of_reach() {
    let decoy = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = connect(
        "AF_INET",
        &format!("(\"127.0.0.1\", {})", decoy.local_addr().unwrap().port()),
    );
    assert_eq!(
        Command::new("sh")
            .args(["-c", &script])
            .env("PATH", "/usr/bin")
            .finish()
            .ok(),
        "connected"
    );
    assert_eq!(run(&[], &script).ok(), "refused");
}

#[test]
fn a_unix_socket_is_out_of_reach_even_in_a_granted_folder() {
    // Beneath /tmp, Landlock's rule for the scratch folder covers the grant as well.
    for decoys in [Decoys::new(), Decoys::beneath("/tmp")] {
        let (folder, socket) = (decoys.folder("granted"), decoys.path("granted/socket"));
        let _decoy = UnixListener::bind(&socket).unwrap();
        set_mode(&socket, 0o777);
        let script = format!(
            "test -S {socket} && {}",
            connect("AF_UNIX", &format!("\"{socket}\""))
        );
        assert_eq!(
            Command::new("sh")
                .args(["-c", &script])
                .env("PATH", "/usr/bin")
                .finish()
                .ok(),
            "connected"
        );

        let result = run(&["--json", "--read", &folder], &script).json();
        assert_eq!(result["stdout"], "refused\n", "{result}");
        let writable = run(&["--write", &folder], &script);
        if result["enforcement"]["landlock_abi"].as_u64().unwrap() >= 9 {
            assert_eq!(writable.ok(), "refused");
        } else {
            writable.fails(125, &["holds the socket", &socket]);
        }
        let as_input = run(&["--in", &folder], &connect("AF_UNIX", "\"socket\""));
        assert_eq!(as_input.ok(), "refused");
    }
    let own = "python3 -c 'import socket as s; a = s.socket(s.AF_UNIX); a.bind(\"own\"); a.listen(); \
               print(s.socket(s.AF_UNIX).connect_ex(\"own\"))'";
    assert_eq!(run(&[], own).ok(), "0");
}

#[test]
fn a_fifo_in_a_read_only_grant_cannot_be_written() {
    for decoys in [Decoys::new(), Decoys::beneath("/tmp")] {
        let fifo = decoys.path("fifo");
        nix::unistd::mkfifo(fifo.as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
        set_mode(&fifo, 0o666);
        let _reader = std::fs::File::options()
            .read(true)
            .write(true)
            .open(&fifo)
            .unwrap();
        let script = format!(
            "echo x | dd of={fifo} oflag=nonblock conv=notrunc 2>/dev/null && echo sent || echo refused"
        );
        assert_eq!(run(&["--write", &decoys.path("")], &script).ok(), "sent");
        assert_eq!(run(&["--read", &decoys.path("")], &script).ok(), "refused");
    }
}
