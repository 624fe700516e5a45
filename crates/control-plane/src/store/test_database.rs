//! A PostgreSQL server of the test's own, reached through a socket in its folder, and pgbouncer.

#![allow(dead_code, reason = "unit and end-to-end tests each use a part")]

use std::{
    fs::{self, File},
    io::Write,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, Uid, User},
};
use tempfile::TempDir;

pub struct TestDatabase {
    server: Child,
    port: u16,
    data: PathBuf,
    folder: TempDir,
}

impl TestDatabase {
    pub fn start() -> Self {
        let folder = server_folder();
        Self::found(folder.path().join("data"), folder)
    }

    /// The same, with the data in a folder that anyone may write to.
    pub fn start_on(disk: &Path) -> Self {
        Self::found(disk.join("data"), server_folder())
    }

    fn found(data: PathBuf, folder: TempDir) -> Self {
        run(program("initdb")
            .args(["--no-sync", "--auth=trust", "--username=test"])
            .arg("--wal-segsize=1")
            .arg(&data));
        Self::launch(data, folder)
    }

    fn launch(data: PathBuf, folder: TempDir) -> Self {
        let mut database = Self {
            server: serve(&data, folder.path(), 5432),
            port: 5432,
            data,
            folder,
        };
        database.await_ready();
        database
    }

    fn await_ready(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self
            .client("pg_isready")
            .arg("-q")
            .status()
            .unwrap()
            .success()
        {
            let is_starting = Instant::now() < deadline && !self.has_ended();
            assert!(is_starting, "PostgreSQL did not start: {}", self.log());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn client(&self, name: &str) -> Command {
        let mut command = program(name);
        command.args([
            "-U",
            "test",
            "-h",
            self.host(),
            "-p",
            &self.port.to_string(),
        ]);
        command
    }

    /// The folder of the server's socket.
    pub fn host(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Makes an empty database, and returns its URL.
    pub fn create(&self, name: &str) -> String {
        run(self.client("createdb").arg(name));
        self.url(name)
    }

    pub fn url(&self, name: &str) -> String {
        let (host, port) = (self.host(), self.port);
        format!("postgres:///{name}?user=test&port={port}&host={host}")
    }

    pub fn execute(&self, url: &str, sql: &str) {
        self.query(url, sql);
    }

    /// What `psql` prints, without headings.
    pub fn query(&self, url: &str, sql: &str) -> String {
        run(program("psql").args(["-XAtq", url, "-c", sql]))
    }

    /// Shuts the server down as `pg_ctl restart` does, and starts it again after `meanwhile`.
    pub fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.stop(Signal::SIGINT);
        meanwhile();
        self.server = serve(&self.data, self.folder.path(), self.port);
        self.await_ready();
    }

    /// Ends the server at once, frozen or not.
    pub fn crash(&mut self) {
        self.stop(Signal::SIGQUIT);
    }

    pub fn has_ended(&mut self) -> bool {
        self.server.try_wait().unwrap().is_some()
    }

    fn stop(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill(Pid::from_raw(self.server.id() as i32), signal).ok();
            self.signal_all(Signal::SIGCONT);
            self.server.wait().ok();
        }
    }

    /// SIGSTOP freezes the server, with its connections open, until SIGCONT.
    pub fn signal_all(&self, signal: Signal) {
        let parent = self.server.id();
        kill(Pid::from_raw(parent as i32), signal).ok();
        let mut pgrep = Command::new("pgrep");
        let children = pgrep.args(["-P", &parent.to_string()]).output().unwrap();
        for child in String::from_utf8_lossy(&children.stdout).lines() {
            kill(Pid::from_raw(child.parse().unwrap()), signal).ok();
        }
    }

    /// Replaces a file in the data folder, such as `pg_hba.conf`. It counts from the next start.
    pub fn put_file(&self, name: &str, content: &[u8]) {
        let mut shell = program("sh");
        shell
            .args(["-c", "umask 077; cat >$0"])
            .arg(self.data.join(name));
        let mut writer = shell.stdin(Stdio::piped()).spawn().unwrap();
        writer.stdin.take().unwrap().write_all(content).unwrap();
        assert!(writer.wait().unwrap().success());
    }

    /// Restarts with these settings, and with a port on a loopback address that nothing else uses.
    pub fn listen(&mut self, settings: &str) -> SocketAddr {
        let [.., high, low] = self.server.id().to_be_bytes();
        let free = TcpListener::bind((Ipv4Addr::new(127, 254, high, low), 0));
        let address = free.unwrap().local_addr().unwrap();
        let settings = format!("listen_addresses = '{}'\n{settings}", address.ip());
        self.put_file("postgresql.auto.conf", settings.as_bytes());
        self.port = address.port();
        self.restart(|| {});
        address
    }

    /// Starts a streaming replica, for which each commit then waits.
    pub fn standby(&self) -> Self {
        let folder = server_folder();
        let data = folder.path().join("data");
        run(self
            .client("pg_basebackup")
            .args([
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
                "-D",
            ])
            .arg(&data));
        let (standby, url) = (Self::launch(data, folder), self.url("postgres"));
        self.execute(&url, "ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.execute(&url, "ALTER SYSTEM SET synchronous_commit = remote_apply");
        self.execute(&url, "SELECT pg_reload_conf()");
        self.await_answer(&url, "SELECT sync_state FROM pg_stat_replication", "sync");
        standby
    }

    pub fn promote(&self) {
        assert_eq!(
            self.query(&self.url("postgres"), "SELECT pg_promote()"),
            "t"
        );
    }

    #[track_caller]
    pub fn await_answer(&self, url: &str, sql: &str, answer: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.query(url, sql) != answer {
            assert!(Instant::now() < deadline, "{sql} never gave {answer}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        self.crash();
    }
}

/// pgbouncer in transaction mode, and otherwise as it comes.
pub struct Pooler {
    server: Child,
    folder: TempDir,
}

impl Pooler {
    pub fn start(database: &TestDatabase) -> Self {
        let folder = server_folder();
        let (own, host, port) = (folder.path().display(), database.host(), database.port);
        let settings = format!(
            "[databases]\n* = host={host} port={port}\n[pgbouncer]\npool_mode = transaction\n\
             unix_socket_dir = {own}\nlisten_port = 5432\nauth_type = trust\nauth_file = {own}/users\n"
        );
        fs::write(folder.path().join("users"), "\"test\" \"\"\n").unwrap();
        fs::write(folder.path().join("ini"), settings).unwrap();
        let mut command = program("/usr/sbin/pgbouncer");
        command.arg(folder.path().join("ini")).stderr(Stdio::null());
        let server = command.spawn().unwrap();
        let pooler = Self { server, folder };
        let deadline = Instant::now() + Duration::from_secs(60);
        while UnixStream::connect(pooler.folder.path().join(".s.PGSQL.5432")).is_err() {
            assert!(Instant::now() < deadline, "pgbouncer did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        pooler
    }

    pub fn host(&self) -> &str {
        self.folder.path().to_str().unwrap()
    }

    pub fn url(&self, name: &str) -> String {
        format!("postgres:///{name}?user=test&host={}", self.host())
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        self.server.kill().ok();
        self.server.wait().ok();
    }
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    String::from_utf8_lossy(&ran.stdout).trim().to_owned()
}

fn server_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    if let Some(user) = server_user() {
        nix::unistd::chown(folder.path(), Some(user.uid), None).unwrap();
    }
    folder
}

fn serve(data: &Path, folder: &Path, port: u16) -> Child {
    let mut log = File::options();
    let log = log.create(true).append(true).open(folder.join("log"));
    let settings = fs::read_to_string(data.join("postgresql.auto.conf")).unwrap();
    let mut command = program("postgres");
    if !settings.contains("listen_addresses") {
        command.args(["-c", "listen_addresses="]);
    }
    command.args(["-p", &port.to_string(), "-D"]).arg(data);
    command.arg("-k").arg(folder).stderr(log.unwrap());
    command.spawn().unwrap()
}

/// PostgreSQL refuses to run as root.
fn server_user() -> Option<User> {
    Uid::effective()
        .is_root()
        .then(|| User::from_name("nobody").unwrap().unwrap())
}

fn program(name: &str) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let installed = versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists());
    let mut command = Command::new(installed.max().unwrap_or_else(|| PathBuf::from(name)));
    command.current_dir("/").env("LC_ALL", "C");
    command.env("HOME", "/nonexistent");
    if let Some(user) = server_user() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}
