//! `stockade sandbox forward` and `list`.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use super::open::Open;
use crate::files::place::{Place, everywhere};
use crate::fleet::rig::{Fleet, http_client, outcome, policy_folder};
use crate::harness::{Finish, Ran, is_root, wait_until};
use crate::snapshots::rig::open;

const SERVERS: &str = include_str!("../../../../../sdk/python/tests/port_server.py");
pub const PERMIT: &str = r#"@id("dev-servers") permit (principal, action == Action::"expose", resource) when { context.port < 8010 };"#;
const NOBODY: u32 = 65534;

/// Starts the servers of `port_server.py`. The web server has the file `page`.
#[track_caller]
pub fn serve(sandbox: &Open<'_>) {
    let script = r#"printf hello >page; { python3 -c "$0" 2>log & } | head -n 1"#;
    assert_eq!(
        sandbox.call("exec", &["bash", "-c", script, SERVERS]).ok(),
        "listening"
    );
}

/// A running `sandbox forward`. Dropping it ends it.
pub struct Forward {
    process: Option<Child>,
    address: String,
}

impl Forward {
    pub fn start(mut command: Command) -> Self {
        let (process, address) = command.start();
        Self {
            process: Some(process),
            address,
        }
    }

    fn to(sandbox: &Open<'_>, port: &str) -> Self {
        Self::start(sandbox.command("forward", &[port]))
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(120)))
            .unwrap();
        stream
    }

    /// A connection to the echoing server that is known to work.
    #[track_caller]
    pub fn echoing(&self) -> TcpStream {
        let mut stream = self.connect();
        stream.write_all(b"?").unwrap();
        stream.read_exact(&mut [0]).unwrap();
        stream
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            &format!("http://{}/{path}", self.address),
        ]);
        curl
    }

    pub fn page(&self) -> String {
        self.curl("page").finish().stdout
    }

    /// Waits until it ends by itself.
    pub fn ending(mut self) -> Ran {
        outcome(self.process.take().unwrap())
    }

    /// Ends it, and returns its messages.
    fn messages(mut self) -> String {
        self.process.as_mut().unwrap().kill().unwrap();
        self.ending().stderr
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn read_all(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn assert_reset(mut stream: TcpStream) {
    assert_eq!(
        stream.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
}

fn awaited(sandbox: &Open<'_>, file: &str) -> String {
    let script = format!("until [ -s {file} ]; do sleep 0.01; done; cat {file}");
    sandbox.bash(&script).ok().to_owned()
}

#[test]
fn http_websocket_and_plain_tcp_reach_a_server_inside() {
    everywhere(PERMIT, |place| {
        let sandbox = open(place, &[]);
        serve(&sandbox);
        let web = Forward::to(&sandbox, "8000");
        assert_eq!(web.page(), "hello");
        Forward::to(&sandbox, "8001").echoing();
        let sockets = Forward::to(&sandbox, "8006");
        let client = ["-c", SERVERS, &sockets.address];
        assert_eq!(
            Command::new("/usr/bin/python3").args(client).finish().ok(),
            "1 200000"
        );

        let (digests, content) = (Forward::to(&sandbox, "8002"), vec![0xfe; 3 << 20]);
        let mut client = digests.connect();
        client.write_all(&content).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let digest = ring::digest::digest(&ring::digest::SHA256, &content);
        assert_eq!(read_all(&mut client), hex::encode(digest).as_bytes());

        let first_to_end = Forward::to(&sandbox, "8003");
        let mut client = first_to_end.connect();
        assert_eq!(read_all(&mut client), b"bye");
        client.write_all(b"still heard").unwrap();
        drop(client);
        assert_eq!(awaited(&sandbox, "late"), "still heard");

        let flood = Forward::to(&sandbox, "8004");
        let mut client = flood.connect();
        let sent: usize = awaited(&sandbox, "stalled").parse().unwrap();
        assert!(sent < 64 << 20, "{sent} bytes were taken and not read");
        assert_eq!(
            web.page(),
            "hello",
            "a stalled connection holds up no other"
        );
        assert_eq!(read_all(&mut client).len(), sent);

        let crashing = Forward::to(&sandbox, "8005");
        let mut client = crashing.connect();
        client.read_exact(&mut [0; 4]).unwrap();
        client.write_all(b"!").unwrap();
        assert_reset(client);

        let absent = Forward::to(&sandbox, "8009");
        // The message of one comes after its reset, and before the next one's.
        (0..2).for_each(|_| assert_reset(absent.connect()));
        assert!(absent.messages().contains("nothing listens on port 8009"));

        sandbox.call("close", &[]).ok();
        web.ending().fails(125, &["closed"]);
        sandbox
            .call("forward", &["8000"])
            .fails(125, &["is not open"]);
    });
}

#[test]
fn without_the_permit_a_port_gives_nothing() {
    let forbid = r#"@advice("Not that one.") forbid (principal, action == Action::"expose", resource) when { context.port == 8001 };"#;
    let place = Place::local(forbid);
    let closed = open(&place, &[]);
    serve(&closed);
    let refused = closed.call("forward", &["8000"]);
    refused.fails(126, &["expose 8000 is denied", "--expose 8000"]);
    assert_eq!(refused.stdout, "");
    let result = place.decoys.file(
        "result.json",
        closed.call("forward", &["8000", "--json"]).stdout,
    );
    let suggested = place
        .stockade()
        .args(["policy", "suggest", &result])
        .finish();

    let flagged = open(&place, &["--expose", "8000", "--expose", "8001"]);
    let permitted = Place::local(suggested.ok());
    for sandbox in [&flagged, &open(&permitted, &[])] {
        serve(sandbox);
        assert_eq!(Forward::to(sandbox, "8000").page(), "hello");
        sandbox.call("forward", &["8002"]).fails(126, &["denied"]);
    }
    flagged
        .call("forward", &["8001"])
        .fails(126, &["forbidden", "Not that one."]);
    for (port, code) in [("8000", 0), ("8002", 1)] {
        let mut explain = permitted.stockade();
        explain.args(["policy", "explain", &permitted.path("policies")]);
        explain.args(["expose", port]).finish().fails(code, &[]);
    }
    for port in ["0", "65536", "http"] {
        flagged
            .call("forward", &[port])
            .fails(125, &["from 1 to 65535"]);
    }
}

#[test]
fn the_local_end_serves_only_its_own_user() {
    if !is_root() {
        return;
    }
    let place = Place::local(PERMIT);
    let sandbox = open(&place, &[]);
    serve(&sandbox);
    let web = Forward::to(&sandbox, "8000");
    assert_eq!(web.curl("page").uid(NOBODY).finish().stdout, "");
    // Once closed, a socket is listed as root's.
    let hit_and_run = format!(
        "printf 'GET /theirs HTTP/1.0\\r\\n\\r\\n' >/dev/tcp/{}",
        web.address.replace(':', "/")
    );
    Command::new("bash")
        .args(["-c", &hit_and_run])
        .uid(NOBODY)
        .finish();
    assert_eq!(web.page(), "hello");
    assert_eq!(sandbox.bash("grep -c GET log").ok(), "1");
    assert!(web.messages().contains("another user's"));
}

#[test]
fn forwarded_bytes_count_against_the_network_limit() {
    let place = Place::local(PERMIT);
    for (port, is_upload) in [("8000", false), ("8002", true)] {
        let sandbox = open(&place, &["--network", "1MiB"]);
        serve(&sandbox);
        sandbox.bash("head -c 600K /dev/zero >big").ok();
        let forward = Forward::to(&sandbox, port);
        let goes_through = || match is_upload {
            false => forward.curl("big").finish().stdout.len() == 600 << 10,
            true => {
                let mut client = forward.connect();
                let sent = client.write_all(&[0; 600 << 10]);
                sent.and_then(|()| client.shutdown(Shutdown::Write))
                    .and_then(|()| client.read_exact(&mut [0; 64]))
                    .is_ok()
            }
        };
        assert_eq!([goes_through(), goes_through()], [true, false]);
        let ended = forward.ending();
        assert!(
            ended.code != 0 && ended.stderr.contains("network"),
            "{ended:?}"
        );
        // The forward did not wait for the end of the time to collect files.
        assert_eq!(sandbox.call("read", &["page"]).ok(), "hello");
    }
}

#[test]
fn a_forward_reaches_none_of_the_proxys_listeners() {
    let decoy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    decoy.set_nonblocking(true).unwrap();
    let port = decoy.local_addr().unwrap().port();
    let connect = |when: &str| {
        format!(
            r#"permit (principal, action in [Action::"connect", Action::"reachPrivate"], resource == Host::"localhost") when {{ {when} }};"#
        )
    };
    // The proxy listens ahead on a port that a permit spells out, and on demand on any other.
    for when in [
        format!("context.port == {port}"),
        format!("context.port > {} && context.port < {}", port - 1, port + 1),
    ] {
        let (place, port) = (Place::local(&connect(&when)), port.to_string());
        let sandbox = open(&place, &["--expose", "912", "--expose", &port]);
        let (to_proxy, to_host) = (Forward::to(&sandbox, "912"), Forward::to(&sandbox, &port));
        assert_reset(to_host.connect());
        assert_eq!(decoy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

        sandbox
            .bash(&format!("echo >/dev/tcp/127.0.0.1/{port}"))
            .ok();
        wait_until("the task itself reaches the decoy", || {
            decoy.accept().is_ok()
        });
        for forward in [to_proxy, to_host] {
            (0..2).for_each(|_| assert_reset(forward.connect()));
            assert!(forward.messages().contains("Stockade's own proxy"));
        }
        assert_eq!(decoy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_secret_is_starred_out_and_an_answer_that_ends_like_one_arrives() {
    const VALUE: &str = "made-up-value-0123456789";
    let place = Place::local(PERMIT);
    let stockade = || {
        let mut command = place.stockade();
        command.env("STOCKADE_SECRET_KEY", VALUE);
        command
    };
    let flags = [&["--secret", "KEY@decoy.test"], &place.policy_flags()[..]].concat();
    let sandbox = Open::create(stockade, &flags);
    serve(&sandbox);
    sandbox
        .bash(&format!("printf '<{VALUE}> made-' >page"))
        .ok();
    let expected = format!("<{}> made-", "*".repeat(VALUE.len()));
    assert_eq!(Forward::to(&sandbox, "8000").page(), expected);
}

#[test]
fn on_a_fleet_a_port_is_its_owners_and_is_audited_until_a_revision_takes_it() {
    let mut fleet = Fleet::start(&[]);
    fleet.push(PERMIT);
    let node = fleet.add_node("a", &[]);
    let (ada, bob) = (fleet.admin.user("ada", &[]), fleet.admin.user("bob", &[]));
    let sandbox = Open::create(|| ada.command(&[]), &[]);
    serve(&sandbox);
    for other in [&bob, &fleet.admin] {
        let ran = other.call(&["sandbox", "forward", &sandbox.id, "8000"]);
        ran.fails(125, &["has no run"]);
        assert_eq!(ran.stdout, "");
    }
    sandbox
        .call("forward", &["8010"])
        .fails(126, &["permit for the action `expose`"]);
    ada.call(&["sandbox", "create", "--expose", "8010"])
        .fails(125, &["--expose cannot"]);
    let console = fleet.address.rsplit(':').next().unwrap();
    sandbox
        .call("forward", &["8000", "--local-port", console])
        .fails(125, &["the control plane's"]);

    // Nothing that a browser can send gets the server's bytes.
    let route = format!("/v1/sandboxes/{}", sandbox.id);
    let forward = json!({ "forward": { "port": 8003 } });
    assert_eq!(
        ada.post(&format!("{route}/operations"), &[], &forward).0,
        422
    );
    let websocket = ["Connection: upgrade", "Upgrade: websocket"];
    assert_eq!(
        ada.post(&format!("{route}/channel"), &websocket, &forward)
            .0,
        422
    );
    let page = http_client().get(format!("{}{route}/channel", ada.server));
    assert_eq!(page.bearer_auth(&ada.token).send().unwrap().status(), 405);

    let (web, echo) = (Forward::to(&sandbox, "8000"), Forward::to(&sandbox, "8001"));
    fleet.restart(Signal::SIGKILL);
    fleet.admin.await_state(&node.name, "ready");
    assert_eq!(web.page(), "hello");
    let connection = echo.echoing();
    fleet.push(&PERMIT.replace("< 8010", "== 8000"));
    assert_reset(connection);
    echo.ending().fails(126, &["expose 8001 is denied"]);
    assert_eq!(web.page(), "hello");

    sandbox.call("close", &[]).ok();
    let log = || {
        fleet
            .admin
            .call(&["audit", "list", "--run", &sandbox.id, "--limit=1000"])
            .stdout
    };
    wait_until("the run's end is in the log", || {
        log().contains("run_ended")
    });
    let log = log();
    for line in [
        "forward 8000",
        "expose 8000: allowed by dev-servers",
        "expose 8010: no policy",
        "expose 8001: no policy",
    ] {
        assert!(log.contains(line), "no {line:?} in {log}");
    }
    let candidate = policy_folder(
        &fleet.files,
        "candidate",
        &PERMIT.replace("< 8010", "> 8000"),
    );
    let replayed = fleet
        .admin
        .call(&["policy", "replay", "--json", &candidate])
        .json();
    for (port, allowed) in [("8000", false), ("8010", true)] {
        let mut changes = replayed["changes"].as_array().unwrap().iter();
        assert!(
            changes.any(|change| change["resource"] == port && change["allowed"] == allowed),
            "{replayed}"
        );
    }
}

#[test]
fn a_sandbox_is_listed_while_it_is_open_and_listing_does_not_keep_it() {
    everywhere("", |place| {
        let entry = |id: &str| {
            let list = place
                .stockade()
                .args(["sandbox", "list", "--json"])
                .finish()
                .json();
            list.as_array()
                .unwrap()
                .iter()
                .find(|run| run["id"] == id)
                .cloned()
        };
        let (kept, idle) = (open(place, &[]), open(place, &["--idle-time", "1s"]));
        wait_until("the idle one is gone", || entry(&idle.id).is_none());
        assert_eq!(entry(&kept.id).unwrap()["task"], "shell");
        let table = place.stockade().args(["sandbox", "list"]).finish();
        assert!(table.ok().starts_with("ID ") && table.stdout.contains(&kept.id));
        kept.call("close", &[]).ok();
        wait_until("the closed one is gone", || entry(&kept.id).is_none());
    });
}
