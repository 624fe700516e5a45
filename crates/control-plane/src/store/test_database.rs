//! A PostgreSQL server of the test's own, reached only through a socket in its folder.

use std::{
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, Uid, User},
};

pub struct TestDatabase {
    server: Child,
    folder: tempfile::TempDir,
}

impl TestDatabase {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        if let Some(user) = server_user() {
            nix::unistd::chown(folder.path(), Some(user.uid), None).unwrap();
        }
        let data = folder.path().join("data");
        let init = program("initdb")
            .args(["--no-sync", "--auth=trust", "--username=test"])
            .arg(&data)
            .output()
            .unwrap();
        assert!(init.status.success(), "{init:?}");
        let server = program("postgres")
            .args(["-c", "listen_addresses=", "-D"])
            .arg(&data)
            .arg("-k")
            .arg(folder.path())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let database = Self { server, folder };
        let deadline = Instant::now() + Duration::from_secs(60);
        while !program("pg_isready")
            .arg("-qh")
            .arg(database.folder.path())
            .status()
            .unwrap()
            .success()
        {
            assert!(Instant::now() < deadline, "PostgreSQL did not start");
            std::thread::sleep(Duration::from_millis(50));
        }
        database
    }

    /// Makes an empty database, and returns its URL.
    pub fn create(&self, name: &str) -> String {
        let created = program("createdb")
            .args(["-U", "test", "-h"])
            .arg(self.folder.path())
            .arg(name)
            .status();
        assert!(created.unwrap().success());
        format!(
            "postgres:///{name}?user=test&host={}",
            self.folder.path().display()
        )
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.server.id() as i32), Signal::SIGQUIT).ok();
        self.server.wait().ok();
    }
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
    if let Some(user) = server_user() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}
