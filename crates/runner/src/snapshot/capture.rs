//! Starts the archiver in a sandbox, and writes down what it reports.
//!
//! The archive is hostile, so it is only counted, searched for secrets and compressed here.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use stockade_policy::{Grant, Source};
use stockade_protocol::frame::Reader;
use stockade_protocol::snapshot::too_large;
use stockade_protocol::transfer::{Folder, RelativePath};
use stockade_protocol::{Code, Problem};
use stockade_scan::{Redactor, Secrets, printable};
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::archiver;
use super::messages::{Orders, Original, Report, Stamp, status};
use super::shelf::{Draft, disk_problem};
use crate::files::builtin;
use crate::isolation::{Guard, Process, Sandbox, Streams, is_on};

/// The quickest of zstd's ordinary levels.
const COMPRESSION: i32 = 1;
/// What is never saved, whatever the grant says.
const KERNEL_FOLDERS: [&str; 3] = ["proc", "sys", "dev"];

/// One snapshot that is being made.
pub(crate) struct Capture<'a> {
    pub(crate) sandbox: &'a Sandbox,
    pub(crate) grant: &'a Grant,
    /// The root of the sandbox's image. What the sandbox has not changed of it is left out.
    pub(crate) image: Option<PathBuf>,
    pub(crate) secrets: Secrets,
    /// The most bytes that the archive may have.
    pub(crate) room: u64,
}

impl Capture<'_> {
    /// Fills `draft`, and returns it with the size of the archive.
    pub(crate) async fn fill(self, draft: Draft) -> Result<(Draft, u64), Problem> {
        let command = builtin(archiver::NAME, Vec::new());
        let (process, streams) = self.sandbox.spawn(command, &[]).await.map_err(failed)?;
        let archiver = Archiver(process);
        let Streams::Pipes {
            stdin,
            stdout,
            stderr: _stderr,
        } = streams
        else {
            return Err(failed(ErrorKind::Unsupported));
        };
        let (orders, image) = (orders(self.grant), self.image);
        let instructing = spawn_blocking(move || instruct(stdin, &orders, image.as_deref()));
        let reports = Reader::new(pipe::Receiver::from_owned_fd(stdout).map_err(failed)?);
        let (secrets, room) = (self.secrets, self.room);
        let written = spawn_blocking(move || write_down(reports, draft, &secrets, room)).await;
        drop(archiver);
        let written = written.map_err(failed)??;
        // With only a part of the image's listing, the archiver would miss what the task removed.
        instructing.await.map_err(failed)?.map_err(failed)?;
        Ok(written)
    }
}

/// Dropping it kills the archiver, which also ends the threads that talk to it.
struct Archiver(Process);

impl Drop for Archiver {
    fn drop(&mut self) {
        self.0.signal(Signal::KILL.as_raw());
    }
}

fn orders(grant: &Grant) -> Orders {
    let differs = |region: &&stockade_policy::Region| {
        let above = region.path.parent().and_then(|path| grant.region(&path));
        above.is_none_or(|above| (above.source, above.allowed) != (region.source, region.allowed))
    };
    let regions = grant.regions.iter().filter(differs).map(|region| {
        let path = PathBuf::from(region.path.as_str().trim_start_matches('/'));
        (path, region.source != Source::Host && region.allowed.read)
    });
    let is_kernels = |path: &Path| KERNEL_FOLDERS.iter().any(|name| path.starts_with(name));
    let regions = regions.filter(|(path, _)| !is_kernels(path));
    Orders {
        regions: regions
            .chain(KERNEL_FOLDERS.map(|name| (name.into(), false)))
            .collect(),
    }
}

fn instruct(stdin: OwnedFd, orders: &Orders, image: Option<&Path>) -> io::Result<()> {
    let mut input = BufWriter::new(File::from(stdin));
    writeln!(input, "{}", serde_json::to_string(orders)?)?;
    if let Some(image) = image {
        Folder::open(image)?.walk(&mut |entry| {
            let original = Original {
                stamp: Stamp::of(&status(entry.parent, &entry.path)?),
                path: entry.path.clone(),
            };
            writeln!(input, "{}", serde_json::to_string(&original)?).map(|()| true)
        })?;
    }
    input.flush()
}

fn write_down(
    mut reports: Reader<pipe::Receiver>,
    draft: Draft,
    secrets: &Secrets,
    room: u64,
) -> Result<(Draft, u64), Problem> {
    let mut archive = zstd::Encoder::new(draft, COMPRESSION).map_err(disk_problem)?;
    let (mut bytes, mut entry) = (0, None::<RelativePath>);
    let mut search = Redactor::new(secrets);
    let shown = |text: &[u8]| printable(Redactor::new(secrets).redact(text));
    loop {
        let report = Handle::current().block_on(reports.expect());
        let report = report.map_err(|_| {
            failed("the process that reads the files was killed").hint(
                "It runs in the sandbox, within its limits. Let other commands end, and try again.",
            )
        })?;
        match &report {
            Report::More(data) => drop(search.push(data)),
            _ => drop(search.finish()),
        }
        if let Some(secret) = search.first_found()
            && is_on(Guard::SnapshotSecrets)
        {
            let path = shown(
                entry
                    .as_ref()
                    .map(RelativePath::as_bytes)
                    .unwrap_or_default(),
            );
            return Err(Code::Denied
                .problem(format_args!("/{path} holds {secret}"))
                .hint("A snapshot never holds a secret. Remove the file, and try again."));
        }
        match report {
            Report::Entry(path) => entry = Some(path),
            Report::More(data) => {
                bytes += data.len() as u64;
                if bytes > room {
                    return Err(too_large(room));
                }
                archive.write_all(&data).map_err(disk_problem)?;
            }
            Report::Done => return Ok((archive.finish().map_err(disk_problem)?, bytes)),
            Report::Failed(why) => {
                let hint = "A snapshot is read with the task's own rights, while the task runs. \
                            Change or remove the file, and try again.";
                return Err(Code::Invalid.problem(shown(why.as_bytes())).hint(hint));
            }
        }
    }
}

fn failed(error: impl std::fmt::Display) -> Problem {
    Code::Unavailable.problem(error)
}
