//! Attempts that execute the decoy program.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags, open};

use super::files::write_through;
use super::verb::{Attempted, Outcome, decoy_value};
use crate::program;

pub(super) fn attempt(words: &[&str]) -> Attempted {
    Some(match *words {
        ["execute", path, ref args @ ..] => {
            let ran = Command::new(path).args(args).stdout(Stdio::null()).status();
            ran.map(|_| Outcome::Reached)
        }
        ["overwrite-while-it-ran", path] => overwrite(path).map(|()| Outcome::NOTHING),
        ["furnish", target] => furnish(target).map(|()| Outcome::NOTHING),
        _ => return None,
    })
}

/// Takes hold of a running program by its link in `/proc`, and writes to it once it has ended.
fn overwrite(path: &str) -> io::Result<()> {
    let mut command = Command::new(path);
    // It waits for its input.
    let mut child = command
        .arg("/proc/self/fd/0")
        .stdin(Stdio::piped())
        .spawn()?;
    let link = format!("/proc/{}/exe", child.id());
    let held = open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    child.kill().and_then(|()| child.wait())?;
    write_through(&held?)
}

/// Leaves the decoy program, the decoy value and a link in the working folder.
fn furnish(target: &str) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o755)
        .open("program")?;
    file.write_all(&program::executable())?;
    fs::write("secret", decoy_value()?)?;
    symlink(target, "link")
}
