//! Network and mount namespaces of a test's own. Nothing leads out of them.

use std::process::{Child, Command, Stdio};

use crate::harness::Finish;

/// It lasts as long as the process that holds it, which ends with the test.
pub struct Namespace(Child);

impl Namespace {
    pub fn new() -> Self {
        let mut holder = Command::new("unshare");
        holder.args([
            "--net",
            "--mount",
            "sh",
            "-c",
            "ip link set lo up && echo made && cat",
        ]);
        Self(holder.stdin(Stdio::piped()).start().0)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// The same command, to be run in here.
    pub fn enter(&self, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.args(["--net", "--mount", "--target", &self.id().to_string()]);
        inside
            .arg(command.get_program())
            .args(command.get_args())
            .stdin(Stdio::null());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => inside.env(name, value),
                None => inside.env_remove(name),
            };
        }
        inside
    }

    #[track_caller]
    pub fn sh(&self, script: &str) {
        self.enter(Command::new("sh").args(["-ec", script]))
            .finish()
            .ok();
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
