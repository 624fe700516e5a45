//! The content of files: the route `/files`.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;

use axum::Json;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::write::GzDecoder;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use stockade_protocol::open::Operation;
use stockade_protocol::run::RunInput;
use stockade_protocol::transfer::CHUNK_BYTES;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::access::FileQuery;
use super::intake::{Intake, PAUSE, header, query, stalled};
use super::refusal::{Outcome, Refusal, succeeded};
use super::sandbox::{Running, Sandbox, streamed};

/// One file, after decompression. The sandbox's `disk` limit is usually lower.
const FILE_BYTES: u64 = 16 << 30;
const MOST_FILES: usize = 10_000;
/// How far a form is read ahead of what has been written, and what a part's headers may take of that.
const READ_AHEAD: u64 = 4 << 20;
const PART_BYTES: u64 = 256;
/// This much of gzip gives at most 4 MiB.
const GZIP_STEP: usize = 4 << 10;

/// Nothing comes before the scanner has released the file, so a withheld one gets a status.
pub(super) async fn read(sandbox: &Sandbox, head: &Parts) -> Outcome<Response> {
    let file: FileQuery = query(head)?;
    let user = sandbox.other_user(file.username).await?;
    let path = sandbox.path(&file.path, user.as_deref()).await?;
    let mut running = sandbox.begin(match user {
        Some(user) => Operation::ReadAs { path, user },
        None => Operation::Read { path },
    });
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let mut next = running.output().await;
    if next.is_none() {
        return succeeded(running.result().await).map(|_| headers.into_response());
    }
    let body = streamed(|sink| async move {
        while let Some(bytes) = next {
            let _ = sink.send(Ok(bytes)).await;
            next = running.output().await;
        }
        if let Err(refusal) = succeeded(running.result().await) {
            let _ = sink.send(Err(io::Error::other(refusal.message))).await;
        }
    });
    Ok((headers, body).into_response())
}

pub(super) async fn write(sandbox: &Sandbox, head: &Parts, body: &mut Intake) -> Outcome<Response> {
    if head
        .headers
        .keys()
        .any(|name| name.as_str().starts_with("x-metadata-"))
    {
        return Err(Refusal::not_offered("metadata on files", "Leave it out."));
    }
    let file: FileQuery = query(head)?;
    let user = sandbox.other_user(file.username).await?;
    let boundary = header(head, "content-type").and_then(|kind| multer::parse_boundary(kind).ok());
    let is_gzip = match (header(head, "content-encoding"), &boundary) {
        (None | Some("identity"), _) => false,
        (Some("gzip"), None) => true,
        _ => {
            return Err(Refusal::invalid(
                "only a single file may be compressed, and only with gzip",
            ));
        }
    };
    let written = match boundary {
        Some(boundary) => write_form(sandbox, &file.path, user, boundary, body).await?,
        None => {
            vec![write_one(Writer::new(sandbox, &file.path, user).await?, is_gzip, body).await?]
        }
    };
    Ok(Json(written).into_response())
}

async fn write_one(mut writer: Writer, is_gzip: bool, body: &mut Intake) -> Outcome<Value> {
    let damaged = |error| Refusal::invalid(format_args!("the body is not gzip: {error}"));
    let mut gzip = is_gzip.then(|| GzDecoder::new(Vec::new()));
    while let Some(chunk) = body.chunk().await? {
        let Some(gzip) = &mut gzip else {
            writer = writer.write(chunk).await?;
            continue;
        };
        for step in chunk.chunks(GZIP_STEP) {
            gzip.write_all(step).map_err(damaged)?;
            writer = writer.write(std::mem::take(gzip.get_mut()).into()).await?;
        }
    }
    if let Some(gzip) = gzip {
        writer = writer.write(gzip.finish().map_err(damaged)?.into()).await?;
    }
    writer.finish().await
}

/// A path in the query is that of every part, so a signed URL writes no other file.
async fn write_form(
    sandbox: &Sandbox,
    path: &str,
    user: Option<String>,
    boundary: String,
    body: &mut Intake,
) -> Outcome<Vec<Value>> {
    let malformed = |error| Refusal::invalid(format_args!("cannot read the form: {error}"));
    // The parser keeps all that it can get. Without more it works on what it has, or stalls.
    let (allowed, mut taken) = (&AtomicU64::new(READ_AHEAD), 0);
    let held_back = stream::poll_fn(move |context| {
        if taken > allowed.load(Relaxed) {
            return Poll::Pending;
        }
        let polled = body.0.poll_next_unpin(context);
        if let Poll::Ready(Some(Ok(chunk))) = &polled {
            taken += chunk.len() as u64;
        }
        polled
    });
    let (mut form, mut written) = (multer::Multipart::new(held_back, boundary), Vec::new());
    while let Some(mut part) = timeout(PAUSE, form.next_field())
        .await
        .map_err(|_| stalled())?
        .map_err(malformed)?
    {
        if written.len() == MOST_FILES {
            return Err(Refusal::too_large(format_args!(
                "a request has at most {MOST_FILES} files"
            )));
        }
        let name = part.file_name().unwrap_or_default();
        allowed.fetch_add(PART_BYTES + name.len() as u64, Relaxed);
        // A form has these in place of a quotation mark and of line breaks.
        let name = name
            .replace("%22", "\"")
            .replace("%0A", "\n")
            .replace("%0D", "\r")
            .replace(r"\\", r"\");
        let mut writer = Writer::new(
            sandbox,
            if path.is_empty() { &name } else { path },
            user.clone(),
        )
        .await?;
        while let Some(chunk) = timeout(PAUSE, part.chunk())
            .await
            .map_err(|_| stalled())?
            .map_err(malformed)?
        {
            allowed.fetch_add(chunk.len() as u64, Relaxed);
            writer = writer.write(chunk).await?;
        }
        written.push(writer.finish().await?);
    }
    Ok(written)
}

/// Writes one file as `open` does.
struct Writer {
    path: String,
    bytes: u64,
    input: mpsc::Sender<RunInput>,
    running: Running,
}

impl Writer {
    async fn new(sandbox: &Sandbox, path: &str, user: Option<String>) -> Outcome<Self> {
        if path.is_empty() {
            return Err(Refusal::invalid("the file has no path"));
        }
        let path = sandbox.path(path, user.as_deref()).await?;
        let (text, (input, unsent)) = (None, mpsc::channel(2));
        let operation = match user {
            Some(user) => Operation::WriteAs {
                path: path.clone(),
                user,
                text,
            },
            None => Operation::WriteInPlace {
                path: path.clone(),
                text,
            },
        };
        let running = sandbox.begin_with(operation, unsent);
        Ok(Self {
            path,
            bytes: 0,
            input,
            running,
        })
    }

    async fn write(mut self, mut bytes: Bytes) -> Outcome<Self> {
        self.bytes += bytes.len() as u64;
        if self.bytes > FILE_BYTES {
            return Err(Refusal::too_large(format_args!(
                "a file has at most {} GiB",
                FILE_BYTES >> 30
            )));
        }
        while !bytes.is_empty() {
            let chunk = RunInput::Stdin(bytes.split_to(bytes.len().min(CHUNK_BYTES)));
            let is_taken = tokio::select! {
                sent = self.input.send(chunk) => sent.is_ok(),
                None = self.running.next() => false,
            };
            if !is_taken {
                return Err(self.running.result().await.into());
            }
        }
        Ok(self)
    }

    async fn finish(mut self) -> Outcome<Value> {
        tokio::select! {
            _ = self.input.send(RunInput::StdinClosed) => {}
            None = self.running.next() => {}
        }
        succeeded(self.running.result().await)?;
        let name = Path::new(&self.path).file_name().unwrap_or_default();
        Ok(json!({ "name": name.to_string_lossy(), "path": self.path, "type": "file" }))
    }
}
