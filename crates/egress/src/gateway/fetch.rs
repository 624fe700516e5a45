//! The gateway's own requests to a registry.

use std::fmt::Display;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::GzDecoder;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, LOCATION, USER_AGENT,
};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use percent_encoding::percent_decode_str;
use stockade_policy::{Registry, Upstream};
use stockade_scan::Redactor;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::credential::{Credential, Source};
use crate::body::{Body, whole_response};
use crate::destination::{Destination, is_localhost};
use crate::error::Error;
use crate::pool::{ANY_HTTP, Pool};
use crate::redact::redacted;
use crate::rejection::{Rejection, malformed};
use crate::secrets::{Loan, Secrets};
use crate::task::Task;

/// The longest listing, or file that has to be inspected, and how many are held at once.
const LONGEST_DOCUMENT: usize = 64 * 1024 * 1024;
const MOST_DOCUMENTS: usize = 6;
pub(super) const DOCUMENT_PATIENCE: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 5;

pub(super) struct Fetcher {
    pub(super) base: Url,
    pub(super) at: Destination,
    credential: Option<Credential>,
    /// The registry's kind and settings, as text.
    settings: String,
    pool: Pool,
    documents: Arc<Semaphore>,
}

/// What the registry is asked for.
#[derive(Clone, Copy)]
pub(super) enum Accept {
    /// Text of these media types, which may come compressed.
    Listing(&'static str),
    /// A package's file, exactly as it is stored.
    File,
}

/// A whole response.
pub(super) struct Document {
    pub(super) bytes: Vec<u8>,
    /// Where it came from, after redirects.
    pub(super) url: Url,
    pub(super) slot: Slot,
}

/// The right to hold one document in memory.
pub(super) struct Slot {
    _permit: OwnedSemaphorePermit,
}

impl Slot {
    /// A response that keeps the slot until the task has read it.
    pub(super) fn respond(self, content_type: &'static str, bytes: Vec<u8>) -> Response<Body> {
        struct Held(
            Vec<u8>,
            #[expect(dead_code, reason = "it is only held")] Slot,
        );
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        whole_response(content_type, Bytes::from_owner(Held(bytes, self)))
    }
}

impl Fetcher {
    pub(super) fn new(
        task: &Arc<Task>,
        registry: Registry,
        settings: Upstream,
        secrets: &Secrets,
    ) -> Result<Self, Error> {
        let invalid = |problem| {
            Error::setting(
                format!("the {registry} registry's URL"),
                problem,
                "give a URL such as https://mirror.example.com/path",
            )
        };
        let described = format!("{registry} {settings}");
        let Upstream {
            url: mut base,
            secret,
            companion,
            hosts,
        } = settings;
        let (at, tls) =
            Destination::of_url(&base).ok_or_else(|| invalid("it is not an http or https URL"))?;
        let source = match secret {
            Some(name) => Some(Source::Secret(name, secrets.clone())),
            None => user_info(&base).map(Source::Url),
        };
        if source.is_some() && !tls && !is_localhost(&at.host) {
            return Err(invalid("its credential would be sent without TLS"));
        }
        let _ = (base.set_username(""), base.set_password(None));
        base.set_query(None);
        base.set_fragment(None);
        base.set_path(&format!("{}/", base.path().trim_end_matches('/')));
        let second = companion.and_then(|companion| Destination::of_url(companion.url()?));
        let named = hosts
            .into_iter()
            .map(Destination::from)
            .chain([at.clone()])
            .chain(second.map(|(to, _)| to))
            .collect();
        Ok(Self {
            base,
            credential: source.map(|source| Credential::new(registry, source)),
            settings: described,
            pool: Pool::new(task, ANY_HTTP, named).for_index(registry, &at.host),
            at,
            documents: Arc::new(Semaphore::new(MOST_DOCUMENTS)),
        })
    }

    /// Who asks whom: the registry, and its credential if it has one.
    pub(super) fn scope(&self) -> Result<(&str, Option<HeaderValue>), Rejection> {
        Ok((&self.settings, self.authorization()?))
    }

    /// Waits for the right to hold one document in memory.
    pub(super) async fn slot(&self, what: impl Display) -> Result<Slot, Rejection> {
        let permit = self.documents.clone().acquire_owned().await;
        let _permit = permit.map_err(|error| unreadable(what, error))?;
        Ok(Slot { _permit })
    }

    /// Fetches a whole document. `what` names it in messages.
    pub(super) async fn document(
        &self,
        what: impl Display,
        url: Url,
        accept: Accept,
    ) -> Result<Document, Rejection> {
        let slot = self.slot(&what).await?;
        let fetch = async {
            let (url, response) = self.get(&what, url, accept).await?;
            let gzipped = response
                .headers()
                .get(CONTENT_ENCODING)
                .is_some_and(|coding| coding == "gzip");
            let body = Limited::new(response.into_body(), LONGEST_DOCUMENT)
                .collect()
                .await;
            Ok::<_, Rejection>((
                url,
                gzipped,
                body.map_err(|error| unreadable(&what, error))?.to_bytes(),
            ))
        };
        let (url, gzipped, body) = timeout(DOCUMENT_PATIENCE, fetch)
            .await
            .map_err(|error| unreadable(&what, error))??;
        let redactor = self.redactor();
        let bytes = off_thread(move || {
            let bytes = if gzipped { gunzip(&body)? } else { body.into() };
            Ok(match redactor {
                Some(redactor) => redactor.redact(&bytes),
                None => bytes,
            })
        });
        let bytes = bytes.await.map_err(|error| unreadable(&what, error))?;
        Ok(Document { bytes, url, slot })
    }

    /// Fetches a file as a stream. The upstream's headers are not for the task.
    pub(super) async fn stream(
        &self,
        what: impl Display,
        url: Url,
    ) -> Result<Response<Body>, Rejection> {
        let (_, response) = self.get(&what, url, Accept::File).await?;
        match self.redactor() {
            Some(redactor) => redacted(response, redactor),
            None => Ok(response),
        }
    }

    pub(super) async fn get(
        &self,
        what: &impl Display,
        mut url: Url,
        accept: Accept,
    ) -> Result<(Url, Response<Body>), Rejection> {
        for _ in 0..=MOST_REDIRECTS {
            url.set_fragment(None);
            let response = self.pool.send(self.request(&url, accept)?).await?;
            let location = response
                .headers()
                .get(LOCATION)
                .and_then(|location| url.join(location.to_str().ok()?).ok());
            match (response.status(), location) {
                (StatusCode::OK, _) => return Ok((url, response)),
                (status, Some(next)) if status.is_redirection() => url = next,
                (StatusCode::NOT_FOUND | StatusCode::GONE, _) => {
                    return Err(Rejection::NotFound(format!(
                        "the registry does not have {what}"
                    )));
                }
                (status, _) => {
                    return Err(Rejection::Upstream(format!(
                        "the registry answered {status} for {what}"
                    )));
                }
            }
        }
        Err(unreadable(what, "it redirects too often"))
    }

    fn request(&self, url: &Url, accept: Accept) -> Result<Request<Body>, Rejection> {
        if url.scheme() != "https" && url.scheme() != self.base.scheme() {
            return Err(Rejection::Upstream(
                "the registry links to a file that is not served over https".into(),
            ));
        }
        let credential = self.authorization()?;
        let mut url = url.clone();
        let _ = (url.set_username(""), url.set_password(None));
        let (types, encoding) = match accept {
            Accept::Listing(types) => (types, "gzip"),
            Accept::File => ("*/*", "identity"),
        };
        let mut request = Request::get(url.as_str())
            .header(ACCEPT, types)
            .header(ACCEPT_ENCODING, encoding)
            .header(USER_AGENT, concat!("stockade/", env!("CARGO_PKG_VERSION")));
        if let Some(credential) = credential.filter(|_| url.origin() == self.base.origin()) {
            request = request.header(AUTHORIZATION, credential);
        }
        request.body(Body::default()).map_err(malformed)
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, Rejection> {
        (self.credential.as_ref()).map_or(Ok(None), Credential::header)
    }

    pub(super) fn redactor(&self) -> Option<Redactor> {
        self.credential.as_ref().map(Credential::redactor)
    }

    /// Has `connection` closed if the use of the registry's secret is ended.
    pub(super) fn lend(&self, connection: &CancellationToken) -> Option<Loan> {
        self.credential.as_ref()?.lend(connection)
    }
}

fn user_info(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":").then(|| percent_decode_str(&pair).decode_utf8_lossy().into())
}

fn gunzip(compressed: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    GzDecoder::new(compressed)
        .take(LONGEST_DOCUMENT as u64 + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() > LONGEST_DOCUMENT {
        return Err(std::io::Error::other("it is longer than 64MiB"));
    }
    Ok(bytes)
}

/// Runs long computations away from the threads that serve every task's connections.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub(super) fn unreadable(what: impl Display, problem: impl Display) -> Rejection {
    Rejection::Upstream(format!(
        "the registry's answer for {what} cannot be read: {problem}"
    ))
}
