//! Response bodies on their way to the task.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Frame, SizeHint};
use stockade_scan::Redactor;

use crate::rejection::Rejection;

pub(crate) type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub(crate) fn whole_response(content_type: &'static str, bytes: Bytes) -> Response<Body> {
    let mut response = Response::new(
        Full::new(bytes)
            .map_err(|never| match never {})
            .boxed_unsync(),
    );
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Keeps `held` alive for as long as the body is being sent.
pub(crate) fn holding(body: Body, held: impl Any + Send) -> Body {
    Holding {
        body,
        _held: Box::new(held),
    }
    .boxed_unsync()
}

/// The response with every secret overwritten, in its headers, body and trailers.
pub(crate) fn redacted(
    response: Response<Body>,
    redactor: Redactor,
) -> Result<Response<Body>, Rejection> {
    let (mut head, body) = response.into_parts();
    let only = |name, plain: &str| {
        head.headers
            .get_all(name)
            .iter()
            .all(|value| value.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    };
    let is_plain = only(CONTENT_ENCODING, "identity") && only(TRANSFER_ENCODING, "chunked");
    if !is_plain && !body.is_end_stream() {
        return Err(Rejection::Upstream(
            "the server compressed its response unasked, so it cannot be checked for secrets"
                .into(),
        ));
    }
    // They hold the server's own reason phrase and spelling of header names.
    head.extensions.clear();
    redact_headers(&mut head.headers, &redactor);
    let body = Redacted {
        body: Some(body),
        redactor,
        trailers: None,
    };
    Ok(Response::from_parts(head, body.boxed_unsync()))
}

fn redact_headers(headers: &mut HeaderMap, redactor: &Redactor) {
    let mut clean = HeaderMap::with_capacity(headers.len());
    for (name, value) in headers.iter() {
        let value = HeaderValue::from_bytes(&redactor.clone().redact(value.as_bytes()));
        if let (Ok(value), true) = (
            value,
            redactor.clone().redact(name.as_ref()) == name.as_str().as_bytes(),
        ) {
            clean.append(name, value);
        }
    }
    *headers = clean;
}

struct Holding {
    body: Body,
    _held: Box<dyn Any + Send>,
}

impl hyper::body::Body for Holding {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

struct Redacted {
    /// None once it has ended.
    body: Option<Body>,
    redactor: Redactor,
    trailers: Option<HeaderMap>,
}

impl hyper::body::Body for Redacted {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while let Some(body) = &mut this.body {
            let bytes = match ready!(Pin::new(body).poll_frame(cx))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => this.redactor.push(&data).into_owned(),
                last => {
                    this.body = None;
                    this.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                    this.redactor.finish()
                }
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
        }
        Poll::Ready(this.trailers.take().map(|mut trailers| {
            redact_headers(&mut trailers, &this.redactor);
            Ok(Frame::trailers(trailers))
        }))
    }
}
