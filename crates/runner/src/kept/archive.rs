//! Starts the reader beside a task, and makes an archive of what it reports.
//!
//! No name, link or mode in the archive is the task's, so it is safe to unpack. Those are only
//! text in its manifest. The hashes are made here, outside any sandbox.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use rustix::time::Timespec;
use stockade_policy::{Grant, Source};
use stockade_protocol::audit::clipped;
use stockade_protocol::frame::Reader;
use stockade_protocol::run::RunId;
use stockade_protocol::suspect::{Kept, KeptEntry};
use stockade_protocol::transfer::{CHUNK_BYTES, Digester};
use stockade_protocol::{Code, Problem};
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::messages::{Choice, Orders, Report, Room};
use super::reader;
use super::store::{Draft, KeptStore};
use crate::files::builtin;
use crate::isolation::{Limits, Sandbox, Streams};
use crate::observe::RunFacts;

const LIMITS: Limits = Limits {
    memory_bytes: 512 << 20,
    millicpus: 1000,
    processes: 4,
    wall_time: Duration::from_secs(600),
    cpu_time: Duration::from_secs(600),
    disk_bytes: 4096,
};

/// One archive that is to be made.
pub(crate) struct Keeping<'a> {
    pub(crate) sandbox: &'a Sandbox,
    pub(crate) grant: &'a Grant,
    /// What has not changed in the image since then is left out.
    pub(crate) begun: Timespec,
    pub(crate) facts: RunFacts<'a>,
    pub(crate) by: String,
    pub(crate) is_frozen: bool,
}

impl Keeping<'_> {
    /// `None` if the task is over.
    pub(crate) async fn put_in(self, store: &KeptStore) -> Result<Option<Kept>, Problem> {
        let id = RunId::generate();
        let (draft, room) = store.draft(id).await?;
        let inspecting = self.sandbox.inspect_root(LIMITS).await;
        let Some((inspection, root)) = inspecting.map_err(failed)? else {
            return Ok(None);
        };
        let orders = Orders {
            regions: choices(self.grant),
            begun_ms: self.begun.tv_sec * 1000 + self.begun.tv_nsec / 1_000_000,
            room,
        };
        let orders = serde_json::to_string(&orders).map_err(failed)?;
        let command = builtin(reader::NAME, vec![orders]);
        let spawned = inspection.spawn(command, &[root.as_fd()]).await;
        let (_process, Streams::Pipes { stdout, .. }) = spawned.map_err(failed)? else {
            return Err(failed(ErrorKind::Unsupported));
        };
        let reports = Reader::new(pipe::Receiver::from_owned_fd(stdout).map_err(failed)?);
        let about = Kept {
            id,
            run: self.facts.id,
            task: self.grant.task.clone(),
            caller: self.facts.caller.name.clone(),
            node: self.facts.node.name.clone(),
            by: self.by,
            time: Timestamp::now(),
            frozen: self.is_frozen,
            entries: 0,
            incomplete: 0,
            bytes: 0,
            sha256: String::new(),
        };
        let written = spawn_blocking(move || write_down(Reports(reports), draft, room, about));
        written.await.map_err(failed)?.map(Some).map_err(failed)
    }
}

/// The host's files are not the task's own, and stay where they are.
fn choices(grant: &Grant) -> BTreeMap<PathBuf, Choice> {
    let granted = grant.regions.iter().map(|region| {
        let choice = match region.source {
            Source::Scratch if region.allowed.read => Choice::All,
            Source::Image if region.allowed.read => Choice::Changes,
            _ => Choice::Nothing,
        };
        (region.path.as_path().to_owned(), choice)
    });
    let fixed = [
        ("/proc", Choice::Nothing),
        ("/sys", Choice::Nothing),
        ("/dev", Choice::Nothing),
        ("/dev/shm", Choice::All),
    ];
    let fixed = fixed.map(|(path, choice)| (PathBuf::from(path), choice));
    let is_free =
        |(path, _): &(PathBuf, Choice)| !fixed.iter().any(|(top, _)| path.starts_with(top));
    granted.filter(is_free).chain(fixed.clone()).collect()
}

fn write_down(
    mut reports: Reports,
    draft: Draft,
    mut room: Room,
    mut about: Kept,
) -> io::Result<Kept> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK_BYTES, draft));
    let mut entries = Vec::<KeptEntry>::new();
    let unlisted = loop {
        match reports.receive()? {
            Report::Entry(mut entry, content) => {
                room.take(&entry, content).ok_or(ErrorKind::InvalidData)?;
                if let Some(bytes) = content {
                    let member = format!("files/{}", entries.len());
                    let mut content = Content {
                        reports: &mut reports,
                        unread: Bytes::new(),
                        digester: Digester::default(),
                    };
                    append(&mut archive, &member, bytes, content.by_ref().take(bytes))?;
                    entry.sha256 = Some(content.digester.finish().into());
                    entry.member = Some(member);
                }
                entries.push(entry);
            }
            Report::Flaw(why) => {
                entries.last_mut().ok_or(ErrorKind::InvalidData)?.note = Some(clipped(&why));
            }
            Report::Done(unlisted) => break unlisted,
            Report::More(_) => return Err(ErrorKind::InvalidData.into()),
        }
    };
    let manifest = serde_json::to_vec(&entries)?;
    append(
        &mut archive,
        "manifest.json",
        manifest.len() as u64,
        manifest.as_slice(),
    )?;
    let flawed = entries.iter().filter(|entry| entry.note.is_some());
    about.incomplete = unlisted.saturating_add(flawed.count() as u64);
    about.entries = entries.len() as u64;
    let draft = archive.into_inner()?.into_inner();
    draft
        .map_err(io::IntoInnerError::into_error)?
        .publish(about, &manifest)
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    name: &str,
    bytes: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_size(bytes);
    header.set_mode(0o400);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(Timestamp::now().as_second().unsigned_abs());
    archive.append_data(&mut header, name, content)
}

/// The reader's reports, for a thread that may block.
struct Reports(Reader<pipe::Receiver>);

impl Reports {
    fn receive(&mut self) -> io::Result<Report> {
        let report = Handle::current().block_on(self.0.expect());
        report.map_err(|_| io::Error::other("the process that reads them has failed"))
    }
}

/// The content of one entry.
struct Content<'a> {
    reports: &'a mut Reports,
    unread: Bytes,
    digester: Digester,
}

impl Read for Content<'_> {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Report::More(data) = self.reports.receive()? else {
                return Err(ErrorKind::InvalidData.into());
            };
            self.unread = data;
        }
        let count = buffer.write(&self.unread)?;
        self.digester.add(&self.unread.split_to(count));
        Ok(count)
    }
}

fn failed(error: impl Display) -> Problem {
    Code::Unavailable.problem(format_args!("its files could not be kept: {error}"))
}
