//! Gets a cgroup in which this user may create groups with limits.
//!
//! On v2 a cgroup can hand controllers down only while no process is directly in it, so whoever is
//! there moves to a leaf first. A cgroup that systemd manages for others is never rearranged:
//! Stockade asks for a scope of its own.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use crate::error::{Cause, Error, Result, Step};
use crate::platform::Facts;

const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const LEAF: &str = "stockade-callers";
const SCOPE_TIMEOUT: Duration = Duration::from_secs(25);

pub(super) fn require_v1(folders: &[&Path]) -> Result<()> {
    let Some(refused) = folders.iter().find(|folder| !is_writable(folder)) else {
        return Ok(());
    };
    let own: Vec<_> = folders
        .iter()
        .map(|folder| format!("'{}/'$USER", folder.display()))
        .collect();
    Err(not_delegated(
        refused,
        &format!(
            "cgroup v1 has no automatic delegation. Run as root, or give this shell cgroups of its \
         own: for g in {}; do sudo install -d -o $USER \"$g\"; echo $$ | sudo tee \"$g/tasks\"; done",
            own.join(" ")
        ),
    ))
}

/// A v2 cgroup that hands down the controllers. `current` finds the one this process is in.
pub(super) fn claim_v2(current: impl Fn() -> Result<PathBuf>) -> Result<PathBuf> {
    let mut folder = current()?;
    if folder.ends_with(LEAF) {
        folder.pop();
    }
    if is_writable(&folder) && missing(&folder, "cgroup.subtree_control")?.is_none() {
        return Ok(folder);
    }
    let under_systemd = Path::new("/run/systemd/system").exists();
    if under_systemd && !is_ours_alone(&folder)? {
        folder = enter_scope(current)?;
    }
    if !is_writable(&folder) {
        return Err(not_delegated(
            &folder,
            "Run as root, or start Stockade in a cgroup that belongs to this user. \
             In a container, /sys/fs/cgroup must be writable.",
        ));
    }
    if let Some(controller) = missing(&folder, "cgroup.controllers")? {
        return Err(missing_controller(controller, &folder));
    }
    hand_down(&folder).step(
        Cause::Cgroups,
        format_args!("enable controllers in {folder:?}"),
    )?;
    Ok(folder)
}

fn is_ours_alone(folder: &Path) -> Result<bool> {
    Ok(is_writable(folder)
        && missing(folder, "cgroup.controllers")?.is_none()
        && read(folder, "cgroup.procs")?
            .lines()
            .all(|pid| pid == std::process::id().to_string()))
}

pub(super) fn enable_controllers(folder: &Path) -> io::Result<()> {
    let enable = CONTROLLERS.map(|name| format!("+{name}")).join(" ");
    fs::write(folder.join("cgroup.subtree_control"), enable)
}

fn hand_down(folder: &Path) -> io::Result<()> {
    let attempt = || enable_controllers(folder);
    // A process may fork while the others are being moved, so this can take a few rounds.
    for _ in 0..100 {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
            outcome => return outcome,
        }
        fs::create_dir_all(folder.join(LEAF))?;
        for pid in fs::read_to_string(folder.join("cgroup.procs"))?.lines() {
            match fs::write(folder.join(LEAF).join("cgroup.procs"), pid) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                outcome => outcome?,
            }
        }
    }
    attempt()
}

/// Asks systemd to move this process into a new delegated scope, and waits until it has.
fn enter_scope(current: impl Fn() -> Result<PathBuf>) -> Result<PathBuf> {
    let pid = std::process::id().to_string();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let scope = format!("stockade-{pid}-{}.scope", now.as_secs());
    let mut busctl = Command::new("busctl");
    if !geteuid().is_root() {
        busctl.arg("--user");
        if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            busctl.env(
                "XDG_RUNTIME_DIR",
                format!("/run/user/{}", geteuid().as_raw()),
            );
        }
    }
    busctl
        .args([
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
        ])
        .args([
            "org.freedesktop.systemd1.Manager",
            "StartTransientUnit",
            "ssa(sv)a(sa(sv))",
        ])
        .args([
            &scope, "fail", "4", "PIDs", "au", "1", &pid, "Delegate", "b", "true",
        ])
        .args([
            "CollectMode",
            "s",
            "inactive-or-failed",
            "Description",
            "s",
            "Stockade",
            "0",
        ]);
    let answer = busctl
        .stdin(Stdio::null())
        .output()
        .map_err(|error| no_scope(&error))?;
    if !answer.status.success() {
        return Err(no_scope(&String::from_utf8_lossy(&answer.stderr).trim()));
    }
    let asked = Instant::now();
    while asked.elapsed() < SCOPE_TIMEOUT {
        let folder = current()?;
        if folder.ends_with(&scope) {
            return Ok(folder);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(no_scope(&"it did not move this process in time"))
}

/// The first controller that a list in `folder` lacks.
fn missing(folder: &Path, list: &str) -> Result<Option<&'static str>> {
    let list = read(folder, list)?;
    Ok(CONTROLLERS
        .into_iter()
        .find(|name| !list.split_whitespace().any(|found| found == *name)))
}

fn read(folder: &Path, name: &str) -> Result<String> {
    let file = folder.join(name);
    fs::read_to_string(&file).step(Cause::Cgroups, format_args!("read {file:?}"))
}

pub(super) fn is_writable(folder: &Path) -> bool {
    access(folder, Access::WRITE_OK).is_ok()
}

fn not_delegated(folder: &Path, usual_fix: &str) -> Error {
    Cause::Cgroups
        .error(format_args!(
            "this user may not create a cgroup in {folder:?}"
        ))
        .hint(Facts::gather().delegation_fix(usual_fix))
}

fn no_scope(reason: &dyn std::fmt::Display) -> Error {
    Cause::Cgroups
        .error(format_args!("systemd delegated no cgroup: {reason}"))
        .hint(
            "From a shell: install dbus-user-session and log in again, or run \
         `sudo loginctl enable-linger $USER`. In a service: set `Delegate=yes`.",
        )
}

fn missing_controller(controller: &str, folder: &Path) -> Error {
    let message = format_args!("the `{controller}` controller is not available in {folder:?}");
    Cause::Cgroups
        .error(message)
        .hint(Facts::gather().controller_fix())
}
