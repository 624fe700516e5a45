//! Protection from cross-site request forgery.
//!
//! Stockade sets no cookie. But a proxy that signs users in adds their identity to whatever their
//! browser sends, also when a page of another site made it send that.

use axum::http::{Request, StatusCode, header};

use crate::error::{Error, Result};

/// Refuses a request that changes something, if a browser sent it for a page of another origin.
pub(crate) fn check<B>(request: &Request<B>) -> Result<()> {
    if request.method().is_safe() || is_own(request) {
        return Ok(());
    }
    let message = "the request comes from a page of another origin";
    Err(Error::new(StatusCode::FORBIDDEN, message)
        .hint("call the API from a server, or use the console"))
}

fn is_own<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    match (headers.get("sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => site == "same-origin",
        // An older browser.
        (None, Some(origin)) => {
            let host = match request.uri().authority() {
                Some(authority) => Some(authority.as_str()),
                None => headers
                    .get(header::HOST)
                    .and_then(|host| host.to_str().ok()),
            };
            let origin = origin
                .to_str()
                .ok()
                .and_then(|origin| origin.split_once("://"));
            origin.is_some_and(|(_, sender)| Some(sender) == host)
        }
        // Not a browser.
        (None, None) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_apis_own_origin_may_change_things() {
        for (method, headers, allowed) in [
            ("POST", &[][..], true),
            (
                "POST",
                &[
                    ("sec-fetch-site", "same-origin"),
                    ("origin", "https://proxy.test"),
                ],
                true,
            ),
            (
                "POST",
                &[
                    ("sec-fetch-site", "same-site"),
                    ("origin", "https://api.test:7420"),
                ],
                false,
            ),
            ("DELETE", &[("sec-fetch-site", "cross-site")], false),
            ("GET", &[("sec-fetch-site", "cross-site")], true),
            ("POST", &[("origin", "https://api.test:7420")], true),
            ("POST", &[("origin", "https://api.test:7421")], false),
            ("POST", &[("origin", "null")], false),
        ] {
            let mut request = Request::builder()
                .method(method)
                .header("host", "api.test:7420");
            for (name, value) in headers {
                request = request.header(*name, *value);
            }
            let outcome = check(&request.body(()).unwrap());
            assert_eq!(outcome.is_ok(), allowed, "{method} {headers:?}");
        }
    }
}
