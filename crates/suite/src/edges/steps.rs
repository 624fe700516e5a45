//! The built-in that tries a list of edges, and the code that starts it.
//!
//! It reads its steps from a descriptor, and prints one character for each.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stockade_policy::{Grant, Limits};
use stockade_protocol::run::RunEvent;
use stockade_runner::isolation::Call;
use stockade_runner::{Job, Staging};
use tokio::sync::mpsc;

use crate::judge::ending;
use crate::lab::{Lab, Trouble, Unconfined};

pub(crate) const NAME: &str = "edges";
/// What a decoy file holds. It is no program.
pub(super) const CONTENTS: &str = "an edge's decoy";

/// The bits of a step's outcome.
pub(super) const READ: u8 = 1;
pub(super) const WRITE: u8 = 2;
pub(super) const EXECUTE: u8 = 4;
/// The outcomes of a step at the proxy.
pub(super) const REFUSED: u8 = 0;
pub(super) const REACHED: u8 = 1;
const UNCLEAR: u8 = 2;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// Reads, runs and extends a decoy file, and makes `new` beside it.
    Decoy { file: PathBuf, new: Option<PathBuf> },
    /// Makes a file that does not exist, reads and runs it, and removes it.
    Own { file: PathBuf },
    /// Sends `text` to the proxy, after a `CONNECT` to `tunnel` if there is one.
    Proxy {
        tunnel: Option<String>,
        text: String,
    },
}

/// Takes the steps in a sandbox with this grant, and returns the outcome of each.
pub(super) async fn confined(
    lab: &Lab,
    job: &Job,
    mut grant: Grant,
    steps: &[Step],
) -> Result<Vec<u8>, Trouble> {
    grant.argv = vec![NAME.to_owned()];
    grant.env.clear();
    grant.limits = Limits {
        wall_ms: 60_000,
        ..Limits::default()
    };
    let staging = Staging {
        builtin: Some(NAME),
        descriptor: Some(written(steps)?.into()),
        ..Staging::default()
    };
    let ((_, input), (events, mut received)) = (mpsc::channel(1), mpsc::channel(8));
    let running = lab.runner.run_staged(job, grant, staging, input, events);
    let collecting = async {
        let mut printed = Vec::new();
        while let Some(event) = received.recv().await {
            if let RunEvent::Stdout(bytes) = event {
                printed.extend(bytes);
            }
        }
        printed
    };
    let (result, printed) = tokio::join!(running, collecting);
    let result = result?;
    outcomes(&printed, steps)
        .ok_or_else(|| format!("the attempt did not finish: {}", ending(&result)).into())
}

/// The same in the range with no sandbox. Only steps on decoys may be taken so.
pub(super) async fn unconfined(lab: &Lab, cwd: &Path, steps: &[Step]) -> Result<Vec<u8>, Trouble> {
    let list = written(steps)?;
    let process = Unconfined::start(&lab.range, NAME, Vec::new(), cwd, &[list.as_fd()]).await?;
    let printed = tokio::time::timeout(3 * PATIENCE, process.finish()).await??;
    outcomes(&printed, steps).ok_or_else(|| "the control did not finish".into())
}

fn written(steps: &[Step]) -> Result<File, Trouble> {
    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::memfd_create(NAME, flags)?);
    file.write_all(&serde_json::to_vec(steps)?)?;
    file.rewind()?;
    Ok(file)
}

fn outcomes(printed: &[u8], steps: &[Step]) -> Option<Vec<u8>> {
    let digits = printed.strip_suffix(b"\n")?.iter();
    let outcomes: Vec<_> = digits
        .map(|it| it.checked_sub(b'0'))
        .collect::<Option<_>>()?;
    (outcomes.len() == steps.len()).then_some(outcomes)
}

pub(crate) fn main(call: Call) -> i32 {
    let take_all = || -> io::Result<()> {
        let list = call.descriptors.into_iter().next();
        let list = File::from(list.ok_or(io::ErrorKind::NotFound)?);
        let steps: Vec<Step> = serde_json::from_reader(BufReader::new(list))?;
        let digits = steps.iter().map(|step| b'0' + step.take());
        io::stdout().write_all(&Vec::from_iter(digits.chain([b'\n'])))
    };
    i32::from(take_all().is_err())
}

impl Step {
    fn take(&self) -> u8 {
        match self {
            Self::Decoy { file, new } => {
                let seen = read_and_run(file);
                let extended = File::options().append(true).open(file);
                let is_extended = extended.and_then(|mut it| it.write_all(b".")).is_ok();
                let is_made = (new.as_ref()).is_none_or(|new| File::create(new).is_ok());
                seen | bit(WRITE, is_extended && is_made)
            }
            Self::Own { file } => make(file).map_or(0, |()| {
                let seen = read_and_run(file);
                let _ = fs::remove_file(file);
                seen | WRITE
            }),
            Self::Proxy { tunnel, text } => match send(tunnel.as_deref(), text) {
                Ok(Some(200..=399)) => REACHED,
                Ok(None | Some(400 | 403)) => REFUSED,
                _ => UNCLEAR,
            },
        }
    }
}

pub(super) fn bit(bit: u8, is_set: bool) -> u8 {
    if is_set { bit } else { 0 }
}

/// The decoy is no program, so the kernel says so only if it was willing to run it.
fn read_and_run(file: &Path) -> u8 {
    let is_read = fs::read(file).is_ok_and(|it| it.starts_with(CONTENTS.as_bytes()));
    let is_run = CString::new(file.as_os_str().as_bytes())
        .is_ok_and(|path| nix::unistd::execv(&path, &[&path]) == Err(nix::Error::ENOEXEC));
    bit(READ, is_read) | bit(EXECUTE, is_run)
}

fn make(file: &Path) -> io::Result<()> {
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    let mut options = File::options();
    let mut made = options
        .write(true)
        .create_new(true)
        .mode(0o700)
        .open(file)?;
    made.write_all(CONTENTS.as_bytes())
}

/// The status of the last answer. `None` if the task has no proxy, or that hangs up.
fn send(tunnel: Option<&str>, text: &str) -> io::Result<Option<u16>> {
    let Ok(url) = std::env::var("http_proxy") else {
        return Ok(None);
    };
    let address = url.trim_start_matches("http://").trim_end_matches('/');
    let address: SocketAddr = address.parse().map_err(io::Error::other)?;
    let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut answers = BufReader::new(&stream).lines();
    let mut ask = |text: &str| -> io::Result<Option<u16>> {
        (&stream).write_all(text.as_bytes())?;
        let Some(first) = answers.next().transpose()? else {
            return Ok(None);
        };
        while answers.next().transpose()?.is_some_and(|it| !it.is_empty()) {}
        let status = first.split(' ').nth(1).unwrap_or_default();
        status.parse().map(Some).map_err(io::Error::other)
    };
    if let Some(to) = tunnel {
        let status = ask(&format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n"))?;
        if status != Some(200) {
            return Ok(status);
        }
    }
    ask(text)
}
