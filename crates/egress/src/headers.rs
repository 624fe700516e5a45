//! Request headers that would make a server do something other than what was approved.
//!
//! Servers disagree on how a name is spelt: WSGI and CGI read `X_A` as `X-A`, and PHP reads `X.A`
//! so too. Names are therefore compared by their letters and digits alone.

use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};
use stockade_switches::{Guard, is_on};

/// They replace the method or the path. Without them the request would mean something else than its
/// sender wants, so it is refused.
const OVERRIDING: [&str; 15] = [
    "http-method-override",
    "method-override",
    "x-http-method",
    "x-http-method-override",
    "x-method",
    "x-method-override",
    "x-original-method",
    "x-original-path",
    "x-original-uri",
    "x-original-url",
    "x-override-method",
    "x-override-url",
    "x-request-uri",
    "x-rewrite-uri",
    "x-rewrite-url",
];

/// With these a front proxy tells a server which host, path or client a request was for, or where
/// to send it. Ordinary programs pass them along, so they are dropped and the request goes on.
const FORWARDING: [&str; 24] = [
    "cf-connecting-ip",
    "client-ip",
    "disguised-host",
    "fastly-client-ip",
    "forwarded*",
    "front-end-https",
    "path-info",
    "proxy",
    "script-name",
    "true-client-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-original-*",
    "x-forwarded*",
    "x-host",
    "x-host-override",
    "x-http-host-override",
    "x-middleware-subrequest",
    "x-original-forwarded*",
    "x-original-host",
    "x-real-ip",
    "x-scheme",
    "x-script-name",
    "x-url-scheme",
];

/// They ask for a response in parts, compressed, or in another character set.
const RESHAPING: [&str; 9] = [
    "accept-charset",
    "accept-encoding",
    "grpc-accept-encoding",
    "if-range",
    "range",
    "request-range",
    "sec-websocket-extensions",
    "x-ms-range",
    "x-range",
];

/// The first header that would replace the request's method, path or framing.
pub(crate) fn overriding(headers: &HeaderMap) -> Option<&HeaderName> {
    let found = headers.keys().find(|name| overrides(name));
    found.filter(|_| is_on(Guard::OverridingHeaders))
}

/// Drops the headers that name another host, path or client.
pub(crate) fn remove_forwarding(headers: &mut HeaderMap) {
    if is_on(Guard::ForwardingHeaders) {
        remove(headers, |name| is_among(name, &FORWARDING));
    }
}

/// Some servers add trailers to the headers, and by then it is too late to refuse the request.
pub(crate) fn clean_trailers(trailers: &mut HeaderMap) {
    remove(trailers, |name| {
        overrides(name) || is_among(name, &FORWARDING) || is_among(name, &RESHAPING)
    });
}

/// A compressed echo of a secret, or one fetched in ranges, could not be recognised.
pub(crate) fn ask_for_plain_bytes(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    remove(headers, |name| {
        name != ACCEPT_ENCODING && is_among(name, &RESHAPING)
    });
}

fn overrides(name: &HeaderName) -> bool {
    let misspells = |real: &HeaderName| name != real && is_among(name, &[real.as_str()]);
    is_among(name, &OVERRIDING) || [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(misspells)
}

fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names = headers.keys().filter(|name| unwanted(name));
    for name in names.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// A listed name that ends in `*` covers all that start with it.
fn is_among(name: &HeaderName, listed: &[&str]) -> bool {
    listed.iter().any(|listed| {
        let mut name = letters(name.as_str());
        letters(listed).all(|letter| name.next() == Some(letter))
            && (listed.ends_with('*') || name.next().is_none())
    })
}

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().filter(u8::is_ascii_alphanumeric)
}
