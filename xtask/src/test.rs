//! `cargo xtask test`: every test, and for root, the sandbox tests again as an ordinary user.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Scratch, cargo, is_root, output, run};
use crate::{Result, needs};

/// The tests that must pass for every user on every kernel.
pub const SANDBOX_TESTS: &str = "sandbox:: adversarial::verdicts";
/// An id that systemd reserves for temporary users, so it owns nothing.
const ORDINARY_USER: u32 = 61_999;

pub fn main(filter: &[&str]) -> Result {
    needs::install()?;
    run(cargo()
        .args(["test", "--locked", "--workspace", "--no-fail-fast"])
        .args(filter))?;
    if is_root()? {
        as_an_ordinary_user(filter.first().unwrap_or(&SANDBOX_TESTS))?;
    }
    Ok(())
}

/// Builds the binary and its end-to-end tests, and copies them into `folder`, where another user
/// or another machine can run them.
pub fn copy_binaries(folder: &Path) -> Result {
    let build = [
        "test",
        "--locked",
        "--workspace",
        "--no-run",
        "--quiet",
        "--message-format=json-render-diagnostics",
    ];
    let messages = output(cargo().args(build))?;
    for (name, is_test) in [("stockade", false), ("e2e", true)] {
        let built = messages
            .lines()
            .filter(|line| line.contains(&format!(r#""name":"{name}""#)))
            .filter(|line| line.contains(&format!(r#""test":{is_test}}},"features""#)))
            .find_map(|line| line.split_once(r#""executable":""#)?.1.split('"').next())
            .ok_or(format!("cargo built no `{name}`"))?;
        run(Command::new("strip")
            .arg(built)
            .arg("-o")
            .arg(folder.join(name)))?;
    }
    Ok(())
}

fn as_an_ordinary_user(filter: &str) -> Result {
    let folder = Scratch::new("user-tests")?;
    copy_binaries(&folder.0)?;
    let Some(cgroups) = Delegated::create()? else {
        println!("On cgroup v2, run this as an ordinary user too, or run `cargo xtask vm`.");
        return Ok(());
    };
    println!("\nThe sandbox tests as user {ORDINARY_USER}:");
    let enter = cgroups
        .0
        .iter()
        .map(|group| format!("echo 0 >'{}/tasks' && ", group.display()));
    let user = format!("--reuid={ORDINARY_USER} --regid={ORDINARY_USER} --clear-groups");
    run(Command::new("sh")
        .args([
            "-c",
            &format!("{}exec setpriv {user} ./e2e $0", String::from_iter(enter)),
            filter,
        ])
        .current_dir(&folder.0)
        .env_clear()
        .envs([("PATH", "/usr/bin:/bin"), ("HOME", "/nonexistent")])
        .env("STOCKADE_TEST_BINARY", folder.0.join("stockade")))
}

/// v1 cgroups beneath this process's own, which belong to the ordinary user.
struct Delegated(Vec<PathBuf>);

impl Delegated {
    fn create() -> Result<Option<Self>> {
        let mut groups = Self(Vec::new());
        for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
            let mut fields = line.splitn(3, ':').skip(1);
            let (Some(controllers), Some(own)) = (fields.next(), fields.next()) else {
                continue;
            };
            if controllers
                .split(',')
                .any(|name| ["memory", "pids", "cpu", "cpuacct"].contains(&name))
            {
                let name = format!("stockade-user-tests-{}", std::process::id());
                let group = Path::new(&format!("/sys/fs/cgroup/{controllers}{own}")).join(name);
                fs::create_dir(&group)?;
                groups.0.push(group.clone());
                chown(group, Some(ORDINARY_USER), Some(ORDINARY_USER))?;
            }
        }
        Ok(Some(groups).filter(|groups| !groups.0.is_empty()))
    }
}

impl Drop for Delegated {
    fn drop(&mut self) {
        self.0.iter().for_each(|group| drop(fs::remove_dir(group)));
    }
}
