//! Gets a registry's file from the cache or else from the registry, and checks it either way.
//!
//! Nothing here asks whether a task may have the file. Its callers do so first.

use std::fs::File;
use std::future::pending;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use ring::digest;
use stockade_policy::Action;
use stockade_switches::{Guard, is_on};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::checksum::{Checksum, hasher};
use super::fetch::{DOCUMENT_PATIENCE, Document, Fetcher, off_thread, unreadable};
use crate::body::Body;
use crate::denial::built_in_denial;
use crate::destination::Destination;
use crate::meter::Meter;
use crate::package_cache::{Key, PackageCache, Part};
use crate::rejection::Rejection;
use crate::task::Task;

/// A download is passed on in pieces of this size, or in smaller ones while it is slow.
const PIECE: usize = 128 * 1024;
const PIECE_PATIENCE: Duration = Duration::from_millis(500);
/// How long a request waits for another one's download of the same file. pip gives up after 15 s.
const SHARING_PATIENCE: Duration = Duration::from_secs(5);
const SHARING_POLL: Duration = Duration::from_millis(20);
/// The longest file that is held in memory.
const LONGEST_READ: usize = 64 * 1024 * 1024;

/// With no checksum in its listing, nothing shows that the registry has replaced a file. So its
/// entry expires, and ends in its own SHA-256 and the time of its download.
const UNLISTED_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
const TRAILER: u64 = 32 + 8;

/// One file of a registry.
pub(super) struct RegistryFile<'a> {
    pub(super) task: &'a Arc<Task>,
    pub(super) fetcher: &'a Fetcher,
    /// Names it in messages, such as `pypi/six@1.16.0`.
    pub(super) what: String,
    pub(super) url: Url,
    pub(super) checksum: Option<Checksum>,
}

struct Content {
    length: Option<u64>,
    pieces: BoxStream<'static, Result<Bytes, Rejection>>,
}

enum Lookup {
    /// A checked entry, and the length of its content.
    Hit(File, u64),
    /// With the entry to fill, if there can be one.
    Miss(Option<Part>),
}

impl RegistryFile<'_> {
    /// Streams it to the task. If it turns out wrong after the response has begun, `connection`
    /// is cancelled before the last byte.
    pub(super) async fn serve(
        self,
        connection: &CancellationToken,
    ) -> Result<Response<Body>, Rejection> {
        let (task, connection) = (self.task.clone(), connection.clone());
        let Content { length, mut pieces } = self.content().await?;
        let first = pieces.try_next().await?;
        let frames = stream::iter(first.map(Ok))
            .chain(pieces)
            .then(move |piece| {
                let piece = piece.inspect_err(|rejection| {
                    task.gate.record_rejection(rejection);
                    connection.cancel();
                });
                async move {
                    match piece {
                        Ok(bytes) => Ok(Frame::data(bytes)),
                        // To end the body would tell the task that it is whole.
                        Err(_) => pending().await,
                    }
                }
            });
        let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
        let headers = response.headers_mut();
        headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
        let kind = HeaderValue::from_static("application/octet-stream");
        headers.insert(CONTENT_TYPE, kind);
        Ok(response)
    }

    /// Reads all of it into memory.
    pub(super) async fn read(self) -> Result<Document, Rejection> {
        let (what, url) = (self.what.clone(), self.url.clone());
        let slot = self.fetcher.slot(&what).await?;
        let read = async {
            let (mut pieces, mut bytes) = (self.content().await?.pieces, Vec::new());
            while let Some(piece) = pieces.try_next().await? {
                if bytes.len() + piece.len() > LONGEST_READ {
                    return Err(unreadable(&what, "it is longer than 64MiB"));
                }
                bytes.extend_from_slice(&piece);
            }
            Ok(bytes)
        };
        let bytes = timeout(DOCUMENT_PATIENCE, read).await;
        let bytes = bytes.map_err(|error| unreadable(&what, error))??;
        Ok(Document { bytes, url, slot })
    }

    /// Covers all that decides what a download would give: who asks which registry for what, and
    /// whether the task may follow a link to a private host.
    pub(super) fn key(&self) -> Result<Key, Rejection> {
        let (to, _) = Destination::of_url(&self.url)
            .ok_or_else(|| unreadable(&self.what, "its link is not an http or https URL"))?;
        let preview = self.task.gate.preview();
        preview.not_forbidden(&to)?;
        let is_trusted = to == self.fetcher.at || preview.may_reach_private(&to);
        let mut url = self.url.clone();
        url.set_fragment(None);
        if self.checksum.is_some() {
            // Signed links differ at each listing.
            url.set_query(None);
        }
        let digest = self.checksum.as_ref().map(|checksum| &*checksum.digest);
        let (registry, credential) = self.fetcher.scope()?;
        let credential = credential.filter(|_| is_on(Guard::CacheCredential));
        let mut key = hasher(None);
        for part in [
            registry.as_bytes(),
            credential.as_ref().map_or(&[][..], |it| it.as_bytes()),
            self.what.as_bytes(),
            url.as_str().as_bytes(),
            digest.unwrap_or_default(),
            &[u8::from(is_trusted)],
        ] {
            key.update(&(part.len() as u64).to_le_bytes());
            key.update(part);
        }
        let key = key.finish().as_ref().try_into();
        key.map_err(|error| unreadable(&self.what, error))
    }

    async fn content(self) -> Result<Content, Rejection> {
        let part = match self.look_up().await? {
            Lookup::Hit(file, length) => return self.cached(file, length).await,
            Lookup::Miss(part) => part,
        };
        let response = self.fetcher.stream(&self.what, self.url).await?;
        let length = response.headers().get(CONTENT_LENGTH);
        let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
        let cache = self.task.outside.packages.as_ref();
        let fits = cache.is_some_and(|cache| cache.takes(length.unwrap_or(0)));
        let download = Download {
            body: response.into_body(),
            received: BytesMut::new(),
            check: Check {
                hasher: hasher(self.checksum.as_ref()),
                listed: self.checksum,
                part: part.filter(|_| fits),
            },
            what: self.what,
        };
        let pieces = stream::try_unfold(Some(download), async |download| match download {
            Some(download) => download.next().await.map(Some),
            None => Ok(None),
        });
        Ok(Content {
            length,
            pieces: pieces.boxed(),
        })
    }

    async fn cached(self, file: File, length: u64) -> Result<Content, Rejection> {
        let failed = move |error| unreadable(&self.what, error);
        let mut file = tokio::fs::File::from_std(file);
        file.rewind().await.map_err(&failed)?;
        let pieces = ReaderStream::with_capacity(file.take(length), PIECE);
        Ok(Content {
            length: Some(length),
            pieces: pieces.map_err(failed).boxed(),
        })
    }

    /// A cache that fails only makes a miss.
    async fn look_up(&self) -> Result<Lookup, Rejection> {
        let (key, started) = (self.key()?, Instant::now());
        while let Some(cache) = self.task.outside.packages.clone()
            && started.elapsed() < SHARING_PATIENCE
        {
            let (listed, meter) = (self.checksum.clone(), self.task.meter.clone());
            match off_thread(move || try_look_up(&cache, &key, listed.as_ref(), &meter)).await {
                Ok(Some(lookup)) => return Ok(lookup),
                Ok(None) => sleep(SHARING_POLL).await,
                Err(error) => {
                    tracing::debug!(%error, "the package cache was not used");
                    break;
                }
            }
        }
        Ok(Lookup::Miss(None))
    }
}

/// None while another request is downloading the file.
fn try_look_up(
    cache: &PackageCache,
    key: &Key,
    listed: Option<&Checksum>,
    meter: &Meter,
) -> io::Result<Option<Lookup>> {
    match cache.open(key) {
        Ok(file) => {
            let trailer = if listed.is_some() { 0 } else { TRAILER };
            let length = file.metadata()?.len().saturating_sub(trailer);
            // A hit costs what a download would, so that the `network` limit bounds this work too.
            meter.charge(length as usize)?;
            if !is_on(Guard::CacheChecksums) || is_sound(&file, length, listed).unwrap_or(false) {
                return Ok(Some(Lookup::Hit(file, length)));
            }
            meter.refund(length as usize);
            cache.remove(key)?;
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(_) => cache.remove(key)?,
    }
    Ok(cache.begin(key)?.map(|part| Lookup::Miss(Some(part))))
}

fn is_sound(file: &File, length: u64, listed: Option<&Checksum>) -> io::Result<bool> {
    let (mut content, mut hasher) = (file.take(length), hasher(listed));
    let mut buffer = vec![0; PIECE];
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(buffer.get(..count).unwrap_or_default());
    }
    let found = hasher.finish();
    if let Some(listed) = listed {
        return Ok(*listed.digest == *found.as_ref());
    }
    let (mut digest, mut time) = ([0; 32], [0; 8]);
    file.read_exact_at(&mut digest, length)?;
    file.read_exact_at(&mut time, length + 32)?;
    let age = now().checked_sub(u64::from_le_bytes(time));
    Ok(digest == found.as_ref() && age.is_some_and(|age| age < UNLISTED_LIFE.as_secs()))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}

/// A file on its way from the registry.
struct Download {
    what: String,
    body: Body,
    received: BytesMut,
    check: Check,
}

/// Hashes a download, and writes it to the cache for as long as that works.
struct Check {
    listed: Option<Checksum>,
    hasher: digest::Context,
    part: Option<Part>,
}

impl Download {
    /// The next piece, and the rest if there is more. The last byte waits until the whole file has
    /// been checked and kept.
    async fn next(mut self) -> Result<(Bytes, Option<Self>), Rejection> {
        let is_whole = loop {
            match timeout(PIECE_PATIENCE, self.receive()).await {
                Ok(is_whole) => break is_whole?,
                Err(_) if self.received.len() > 1 => break false,
                Err(_) => {}
            }
        };
        let length = self.received.len() - usize::from(!is_whole);
        let piece = self.received.split_to(length).freeze();
        let (mut check, bytes) = (self.check, piece.clone());
        let failed = |error| unreadable(&self.what, error);
        if !is_whole {
            let added = off_thread(move || {
                check.add(&bytes);
                Ok(check)
            });
            self.check = added.await.map_err(failed)?;
            return Ok((piece, Some(self)));
        }
        let is_right = off_thread(move || Ok(check.finish(&bytes)));
        if is_right.await.map_err(failed)? {
            return Ok((piece, None));
        }
        let reason = "the file does not have the checksum that the registry lists for it";
        let advice = "Try again. If it stays so, tell the registry's operator.";
        Err(built_in_denial(Action::Install, self.what, reason, advice).into())
    }

    /// Receives a piece's worth. Returns whether the file has ended.
    async fn receive(&mut self) -> Result<bool, Rejection> {
        while self.received.len() < PIECE {
            let Some(frame) = self.body.frame().await else {
                return Ok(true);
            };
            let frame = frame.map_err(|error| unreadable(&self.what, error))?;
            let data = frame.into_data().unwrap_or_default();
            self.received.extend_from_slice(&data);
        }
        Ok(false)
    }
}

impl Check {
    fn add(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.part.take_if(|part| part.write(bytes).is_err());
    }

    /// Whether the file is the listed one. Only then is it kept.
    fn finish(mut self, last: &[u8]) -> bool {
        self.add(last);
        let found = self.hasher.finish();
        let trailer = match self.listed {
            Some(_) if !is_on(Guard::PackageChecksums) => Vec::new(),
            Some(listed) if *listed.digest != *found.as_ref() => return false,
            Some(_) => Vec::new(),
            None => [found.as_ref(), &now().to_le_bytes()].concat(),
        };
        if let Some(mut part) = self.part
            && let Err(error) = part.write(&trailer).and_then(|()| part.finish())
        {
            tracing::debug!(%error, "a package's file was not cached");
        }
        true
    }
}
