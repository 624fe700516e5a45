//! Starts servers and nodes, and calls them as a user would.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::harness::{BASE_POLICY, Decoys, Finish, Ran, stockade, wait_until};

/// A server, a node or `up`. It is stopped when it is dropped.
pub struct Daemon {
    child: Child,
    log: String,
    /// A server's URL or a node's id.
    pub name: String,
}

impl Daemon {
    /// Starts a daemon, with its stderr added to the file `log`.
    pub fn spawn(command: &mut Command, log: String) -> Self {
        let file = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        let child = command.stdout(Stdio::piped()).stderr(file).spawn().unwrap();
        let name = String::new();
        Self { child, log, name }
    }

    /// Starts a server or node, and waits for the line that it prints.
    pub fn start(command: &mut Command, log: String) -> Self {
        let mut daemon = Self::spawn(command, log);
        BufReader::new(daemon.child.stdout.as_mut().unwrap())
            .read_line(&mut daemon.name)
            .unwrap();
        assert_eq!(daemon.name.pop(), Some('\n'), "it did not start");
        daemon
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Sends a signal and waits for the end.
    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        if !self.has_ended() {
            kill(self.pid(), signal).unwrap();
        }
        self.child.wait().unwrap().code()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it stops by itself, and checks why it did.
    #[track_caller]
    pub fn fails_with(&mut self, text: &str) {
        wait_until("the daemon stops", || self.has_ended());
        assert_eq!(self.child.wait().unwrap().code(), Some(125));
        assert!(self.log().contains(text), "no {text:?} in its log");
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop(Signal::SIGTERM);
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log, self.log());
        }
    }
}

/// One caller of one control plane.
#[derive(Clone)]
pub struct Caller {
    pub server: String,
    pub token: String,
    ca: Option<String>,
}

impl Caller {
    /// The caller that an `env` file sets up in a shell.
    pub fn from_env_file(path: &str) -> Self {
        let script = r#". "$0" && printenv STOCKADE_SERVER STOCKADE_TOKEN && echo "$STOCKADE_CA""#;
        let shell = Command::new("sh")
            .env_remove("STOCKADE_CA")
            .args(["-c", script, path])
            .finish();
        let mut lines = shell.ok().lines().map(str::to_owned);
        Self {
            server: lines.next().unwrap(),
            token: lines.next().unwrap(),
            ca: lines.next(),
        }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = stockade();
        command
            .args(args)
            .env("STOCKADE_SERVER", &self.server)
            .env("STOCKADE_TOKEN", &self.token);
        command.envs(self.ca.iter().map(|ca| ("STOCKADE_CA", ca)));
        command
    }

    pub fn call(&self, args: &[&str]) -> Ran {
        self.command(args).finish()
    }

    /// The JSON of a command that must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let ran = self.command(args).arg("--json").finish();
        ran.ok();
        ran.json()
    }

    /// `stockade run FLAGS -- bash -c SCRIPT`.
    pub fn bash(&self, flags: &[&str], script: &str) -> Command {
        self.command(&[&["run"], flags, &["--", "bash", "-c", script]].concat())
    }

    /// The result of a run, whatever its status.
    pub fn result(&self, flags: &[&str], script: &str) -> Value {
        self.bash(&[flags, &["--json"]].concat(), script)
            .finish()
            .json()
    }

    /// Starts a task that prints a line and then lasts until its input ends.
    pub fn hold(&self, flags: &[&str]) -> Child {
        self.bash(flags, "echo started; cat")
            .stdin(Stdio::piped())
            .start()
            .0
    }

    /// Another caller, made with these flags of `token create`.
    pub fn user(&self, name: &str, flags: &[&str]) -> Self {
        let token = self
            .call(&[&["token", "create", name], flags].concat())
            .ok()
            .to_owned();
        Self {
            token,
            ..self.clone()
        }
    }

    /// Posts JSON with curl, and returns the status and the answer.
    pub fn post(&self, path: &str, headers: &[&str], body: &Value) -> (u16, Value) {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "-w",
            "%{stderr}%{http_code}",
            "--json",
            &body.to_string(),
        ]);
        curl.args([
            "--oauth2-bearer",
            &self.token,
            &format!("{}{path}", self.server),
        ]);
        let ran = curl
            .args(headers.iter().flat_map(|header| ["-H", header]))
            .finish();
        (
            ran.stderr.parse().unwrap_or_else(|_| panic!("{ran:?}")),
            ran.json(),
        )
    }

    pub fn invite(&self, flags: &[&str]) -> String {
        self.call(&[&["fleet", "invite"], flags].concat())
            .ok()
            .to_owned()
    }

    /// A node's entry in `fleet list`.
    pub fn node(&self, id: &str) -> Value {
        let nodes = self.json(&["fleet", "list"]);
        nodes
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["id"] == id)
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) {
        wait_until(&format!("{id} is {state}"), || {
            self.node(id)["state"] == state
        });
    }

    /// The audit log's records that these flags of `audit list` select, oldest first.
    #[track_caller]
    pub fn audit(&self, flags: &[&str]) -> Vec<Value> {
        let listed = self.call(&[&["audit", "list", "--json", "--limit=100000"], flags].concat());
        let lines = listed.ok().lines().rev();
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits until an event of this kind, with this text in its detail, has been recorded.
    #[track_caller]
    pub fn await_event(&self, kind: &str, text: &str) {
        wait_until(&format!("{kind} with {text:?} is recorded"), || {
            let events = self.audit(&["--kind", "admin,refusal"]);
            let matches = |event: &Value| {
                event["action"] == kind && event["detail"].to_string().contains(text)
            };
            events.iter().any(matches)
        });
    }
}

/// A server, with its administrator and a folder for the test's files.
pub struct Fleet {
    pub server: Daemon,
    pub admin: Caller,
    /// The server's `HOST:PORT`.
    pub address: String,
    flags: Vec<String>,
    pub files: Decoys,
}

impl Fleet {
    /// Starts `stockade server FLAGS`, with no node yet.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_at(own_address(), flags)
    }

    pub fn start_at(address: String, flags: &[&str]) -> Self {
        let files = Decoys::new();
        let flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        let (server, admin) = start_server(&files, &address, &flags);
        Self {
            server,
            admin,
            address,
            flags,
            files,
        }
    }

    /// Ends the server with a signal, and starts it again on the same address.
    pub fn restart(&mut self, signal: Signal) {
        self.server.stop(signal);
        (self.server, self.admin) = start_server(&self.files, &self.address, &self.flags);
    }

    /// Stops the server, and starts it with other flags.
    pub fn restart_with(&mut self, flags: &[&str]) {
        self.flags = flags.iter().map(|flag| flag.to_string()).collect();
        self.restart(Signal::SIGTERM);
    }

    /// `stockade node FLAGS`, with a data folder of this name.
    pub fn node_command(&self, name: &str, flags: &[&str]) -> Command {
        let mut command = daemon(&["node", "--data", &self.files.path(name)]);
        command.args(flags);
        command
    }

    /// Starts a node, new or not, and waits until it is ready.
    pub fn start_node(&self, name: &str, flags: &[&str]) -> Daemon {
        let node = Daemon::start(
            &mut self.node_command(name, flags),
            self.files.path(&format!("{name}.log")),
        );
        self.admin.await_state(&node.name, "ready");
        node
    }

    /// Enrols a node with the label `name=NAME`, and waits until it is ready.
    pub fn add_node(&self, name: &str, flags: &[&str]) -> Daemon {
        let token = self.admin.invite(&["--label", &format!("name={name}")]);
        self.start_node(name, &[flags, &["--join", &token]].concat())
    }

    /// Pushes the base policy with more Cedar, and returns the revision.
    pub fn push(&self, cedar: &str) -> u64 {
        let folder = policy_folder(&self.files, "pushed", cedar);
        self.admin.json(&["policy", "push", &folder])["revision"]
            .as_u64()
            .unwrap()
    }
}

fn start_server(files: &Decoys, address: &str, flags: &[String]) -> (Daemon, Caller) {
    let mut command = daemon(&[
        "server",
        "--data",
        &files.path("server"),
        "--listen",
        address,
    ]);
    let server = Daemon::start(command.args(flags), files.path("server.log"));
    (server, Caller::from_env_file(&files.path("server/env")))
}

/// Starts `stockade up --data DATA FLAGS`, and waits for its `env`.
pub fn up(data: &str, flags: &[&str]) -> (Daemon, Caller) {
    let env = format!("{data}/env");
    let _ = fs::remove_file(&env);
    let mut command = daemon(&["up", "--data", data, "--listen", "127.0.0.1:0"]);
    let mut up = Daemon::spawn(command.args(flags), format!("{data}.log"));
    wait_until("`up` is ready", || {
        assert!(!up.has_ended());
        fs::exists(&env).unwrap()
    });
    (up, Caller::from_env_file(&env))
}

/// The command of a server, a node or `up`.
pub fn daemon(args: &[&str]) -> Command {
    let mut command = stockade();
    command.args(args);
    command
}

/// For requests that the binary would not make.
pub fn http_client() -> reqwest::blocking::Client {
    let provider = stockade_protocol::quic::crypto_provider().as_ref().clone();
    let _ = provider.install_default();
    reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// A loopback address that nothing else uses, so that a server can come back on it.
pub fn own_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    format!(
        "127.{}.{high}.{low}:7420",
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

/// A socket that stands in for a server. A node also tries the same port over TCP, so that is kept
/// closed, and out of anyone else's hands, until the tests end.
pub fn udp_only() -> std::net::UdpSocket {
    loop {
        let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let tcp = tokio::net::TcpSocket::new_v4().unwrap();
        if tcp.bind(udp.local_addr().unwrap()).is_ok() {
            std::mem::forget(tcp);
            return udp;
        }
    }
}

/// Cedar that lets every task read a path.
pub fn permit_read(path: &str) -> String {
    format!(r#"permit (principal, action == Action::"read", resource in Path::"{path}");"#)
}

/// A policy folder of this name, with the base policy and more Cedar.
pub fn policy_folder(files: &Decoys, name: &str, cedar: &str) -> String {
    files.file(
        &format!("{name}/tasks.toml"),
        "[tasks.shell]\n[tasks.other]\n",
    );
    files.file(
        &format!("{name}/main.cedar"),
        format!("{BASE_POLICY}\n{cedar}"),
    );
    files.path(name)
}

/// What a task that [`Caller::hold`] started comes to, with its input still open.
pub fn outcome(mut task: Child) -> Ran {
    let _input = task.stdin.take();
    task.wait_with_output().unwrap().into()
}

/// Ends the input of a task that [`Caller::hold`] started, which must then succeed.
#[track_caller]
pub fn release(task: Child) {
    Ran::from(task.wait_with_output().unwrap()).ok();
}
