//! Listings that may be too long for memory. They pass through unnamed temporary files.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Cursor, Read, Seek, Write};
use std::rc::Rc;

use bytes::Bytes;
use flate2::read::GzDecoder;
use futures_util::stream;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use stockade_scan::Redactor;
use tempfile::SpooledTempFile;
use tokio::time::timeout;
use url::Url;

use super::fetch::{Accept, DOCUMENT_PATIENCE, Fetcher, Slot, off_thread, unreadable};
use crate::body::{Body, holding};
use crate::rejection::Rejection;

/// The longest listing: as it is sent, unpacked, and as the task gets it.
const LONGEST: u64 = 512 * 1024 * 1024;
const TOO_LONG: &str = "it is longer than 512MiB";
/// A spool that grows past this moves to a file.
const IN_MEMORY: usize = 4 * 1024 * 1024;
const CHUNK: usize = 256 * 1024;

/// Bytes that are written once and then read. Every call may block.
pub(super) struct Spool {
    file: SpooledTempFile,
    length: u64,
}

impl Spool {
    pub(super) fn new() -> Self {
        Self {
            file: SpooledTempFile::new(IN_MEMORY),
            length: 0,
        }
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        if self.length > LONGEST {
            return Err(io::Error::other(TOO_LONG));
        }
        self.file.write_all(bytes).map_err(|error| {
            io::Error::other(format!("cannot keep it in a temporary file: {error}"))
        })
    }

    /// Up to `length` bytes from `start`.
    pub(super) fn part(&mut self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        self.file.seek(io::SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        (&mut self.file).take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// A response that keeps `slot` until the task has read it.
    pub(super) fn respond(self, content_type: &'static str, slot: Slot) -> Response<Body> {
        let length = self.length;
        // A failed read ends the body short of its length, which the client sees as an error.
        let frames = stream::unfold((self, 0), |(mut spool, start)| async move {
            let read = off_thread(move || Ok((spool.part(start, CHUNK as u64)?, spool)));
            let (bytes, spool) = read.await.ok().filter(|(bytes, _)| !bytes.is_empty())?;
            let next = start + bytes.len() as u64;
            Some((Ok(Frame::data(Bytes::from(bytes))), (spool, next)))
        });
        let mut response = Response::new(holding(StreamBody::new(frames).boxed_unsync(), slot));
        let headers = response.headers_mut();
        headers.insert(CONTENT_LENGTH, length.into());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

/// A whole response, as the registry sent it.
pub(super) struct Spooled {
    /// Where it came from, after redirects.
    pub(super) url: Url,
    body: Spool,
    gzipped: bool,
    redactor: Option<Redactor>,
}

impl Spooled {
    /// Fetches text of these media `types`. The slot bounds how many do so at once.
    pub(super) async fn fetch(
        fetcher: &Fetcher,
        what: impl Display,
        url: Url,
        types: &'static str,
        _: &Slot,
    ) -> Result<Self, Rejection> {
        let fetch = async {
            let (url, response) = fetcher.get(&what, url, Accept::Listing(types)).await?;
            let coding = response.headers().get(CONTENT_ENCODING);
            let gzipped = coding.is_some_and(|coding| coding == "gzip");
            let body = receive(response.into_body()).await;
            Ok(Self {
                url,
                body: body.map_err(|error| unreadable(&what, error))?,
                gzipped,
                redactor: fetcher.redactor(),
            })
        };
        timeout(DOCUMENT_PATIENCE, fetch)
            .await
            .map_err(|error| unreadable(&what, error))?
    }

    /// The text, unpacked and with the registry's credential overwritten. Reading it blocks.
    pub(super) fn text(&mut self) -> io::Result<impl Read> {
        let file = &mut self.body.file;
        file.rewind()?;
        let unpacked: Box<dyn Read> = match self.gzipped {
            true => Box::new(GzDecoder::new(file)),
            false => Box::new(file),
        };
        let text: Box<dyn Read> = match self.redactor.clone() {
            None => unpacked,
            redactor => Box::new(Redacted {
                source: unpacked,
                redactor,
                ready: Cursor::default(),
            }),
        };
        Ok(Rationed::new(text, Rc::new(Cell::new(LONGEST)), TOO_LONG))
    }
}

async fn receive(mut body: Body) -> io::Result<Spool> {
    let (mut spool, mut ended) = (Spool::new(), false);
    while !ended {
        let mut batch = Vec::new();
        while !ended && batch.len() < CHUNK {
            match body.frame().await.transpose().map_err(io::Error::other)? {
                Some(frame) => batch.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None => ended = true,
            }
        }
        spool = off_thread(move || spool.push(&batch).map(|()| spool)).await?;
    }
    Ok(spool)
}

/// A reader that fails once it has given more bytes than are `left`, which its owner may raise.
pub(super) struct Rationed<R> {
    source: R,
    left: Rc<Cell<u64>>,
    problem: &'static str,
}

impl<R> Rationed<R> {
    pub(super) fn new(source: R, left: Rc<Cell<u64>>, problem: &'static str) -> Self {
        Self {
            source,
            left,
            problem,
        }
    }
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.left.get().checked_sub(length as u64);
        self.left
            .set(left.ok_or_else(|| io::Error::other(self.problem))?);
        Ok(length)
    }
}

struct Redacted<R> {
    source: R,
    /// None once the source has ended.
    redactor: Option<Redactor>,
    ready: Cursor<Vec<u8>>,
}

impl<R: Read> Read for Redacted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.ready.read(buffer)?;
            let wants_more = length == 0 && !buffer.is_empty();
            let Some(redactor) = self.redactor.as_mut().filter(|_| wants_more) else {
                return Ok(length);
            };
            let mut chunk = Vec::new();
            let mut source = (&mut self.source).take(CHUNK as u64);
            if source.read_to_end(&mut chunk)? > 0 {
                self.ready = Cursor::new(redactor.push(&chunk).into_owned());
            } else {
                self.ready = Cursor::new(redactor.finish());
                self.redactor = None;
            }
        }
    }
}
