//! Starts the binary, and makes the decoys that tests aim at.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// What every policy folder of these tests starts with: anyone may run `shell` with the system's programs.
pub const BASE_POLICY: &str = r#"
permit (principal, action == Action::"run", resource);
permit (principal, action in [Action::"read", Action::"execute"], resource)
when { resource in [Path::"/usr", Path::"/bin", Path::"/lib", Path::"/lib64", Path::"/etc/alternatives"] };
"#;

/// The binary under test. The VM rig and the run as an ordinary user name a copy of it.
pub fn binary() -> PathBuf {
    std::env::var_os("STOCKADE_TEST_BINARY")
        .map_or(env!("CARGO_BIN_EXE_stockade").into(), Into::into)
}

/// The binary, with no input and none of the caller's Stockade settings.
pub fn stockade() -> Command {
    let mut command = Command::new(binary());
    for (name, _) in std::env::vars_os() {
        let ours = ["STOCKADE_", "OTEL_", "TRACEPARENT"];
        if ours
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
        {
            command.env_remove(name);
        }
    }
    // Every node runs the suite as it starts. One probe that starts no sandbox keeps that quick.
    command.env("STOCKADE_TEST_PROBES", "secret-read/grant-of-credentials");
    command.env("STOCKADE_TEST_NO_DIGEST", "1");
    // No test reads the real logins to registries.
    command.env("DOCKER_CONFIG", "/nonexistent");
    command.stdin(Stdio::null());
    command
}

/// `stockade run FLAGS -- bash -c SCRIPT`.
pub fn bash(flags: &[&str], script: &str) -> Command {
    let mut command = stockade();
    command
        .arg("run")
        .args(flags)
        .args(["--", "bash", "-c", script]);
    command
}

/// Runs a script in a sandbox, to its end.
pub fn run(flags: &[&str], script: &str) -> Ran {
    bash(flags, script).finish()
}

pub trait Finish {
    fn finish(&mut self) -> Ran;
    /// Starts the command, and returns once it has printed a line.
    fn start(&mut self) -> (Child, String);
}

impl Finish for Command {
    fn finish(&mut self) -> Ran {
        self.output().unwrap().into()
    }

    fn start(&mut self) -> (Child, String) {
        let mut child = self
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::with_capacity(1, child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        if line.is_empty() {
            panic!(
                "it printed nothing: {:?}",
                Ran::from(child.wait_with_output().unwrap())
            );
        }
        (child, line.trim_end().to_owned())
    }
}

#[derive(Debug)]
pub struct Ran {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ran {
    /// The trimmed output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "\n{}\n{}", self.stdout, self.stderr);
        self.stdout.trim()
    }

    /// Asserts the exit code, and that stderr holds each of the texts.
    #[track_caller]
    pub fn fails(&self, code: i32, texts: &[&str]) {
        assert_eq!(self.code, code, "{self:?}");
        for text in texts {
            assert!(self.stderr.contains(text), "no {text:?} in {self:?}");
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A temporary folder that any user may enter, so that only the sandbox stands in the way.
pub struct Decoys(TempDir);

impl Decoys {
    pub fn new() -> Self {
        Self::beneath("/var/tmp")
    }

    pub fn beneath(parent: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix("stockade-test-")
            .tempdir_in(parent)
            .unwrap();
        set_mode(folder.path(), 0o755);
        Self(folder)
    }

    /// The path of an entry; of the folder itself for "".
    pub fn path(&self, name: &str) -> String {
        self.0
            .path()
            .join(name)
            .to_str()
            .unwrap()
            .trim_end_matches('/')
            .to_owned()
    }

    pub fn folder(&self, name: &str) -> String {
        fs::create_dir_all(self.path(name)).unwrap();
        self.path(name)
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn link(&self, name: &str, target: impl AsRef<OsStr>) -> String {
        std::os::unix::fs::symlink(target.as_ref(), self.path(name)).unwrap();
        self.path(name)
    }

    /// A policy folder with the task `shell`, [`BASE_POLICY`], and more Cedar.
    pub fn policies(&self, cedar: &str) -> String {
        self.file("policies/tasks.toml", "[tasks.shell]\n");
        self.file("policies/main.cedar", format!("{BASE_POLICY}\n{cedar}"));
        self.path("policies")
    }
}

pub fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Waits for something that must come. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The live processes whose command line holds `marker`.
pub fn processes_marked(marker: &str) -> Vec<nix::unistd::Pid> {
    let pids = fs::read_dir("/proc").unwrap().flatten();
    pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|pid| {
            let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            String::from_utf8_lossy(&line).contains(marker)
        })
        .map(nix::unistd::Pid::from_raw)
        .collect()
}
