//! Checks a request's credentials, and its caller's rate.

use axum::http::{HeaderMap, header};
use jiff::Timestamp;

use super::{
    jwt::Issuers,
    refusal::unauthorized,
    token::{self, Tokens},
};
use crate::{
    error::{Error, Result},
    rate::RateLimiter,
    wire::{Principal, Token},
};

const POMERIUM_ASSERTION: &str = "x-pomerium-jwt-assertion";

/// A team's pushes and reviews in a second, and at once. Each costs far more than another request.
const TEAM_DRAFTS: (u32, u32) = (2, 30);

/// What every request to the API passes through.
pub(crate) struct Gate {
    tokens: Tokens,
    issuers: Issuers,
    requests: RateLimiter,
    drafts: RateLimiter,
}

/// The credentials with which a caller signed in.
pub(crate) struct Source {
    /// The id of the API token. A JWT has none.
    pub(crate) token: Option<String>,
    pub(crate) expires: Timestamp,
}

impl Gate {
    pub(crate) fn new(tokens: Tokens, issuers: Issuers, requests_per_second: u32) -> Self {
        Self {
            tokens,
            issuers,
            requests: RateLimiter::new(requests_per_second, requests_per_second),
            drafts: RateLimiter::new(TEAM_DRAFTS.0, TEAM_DRAFTS.1),
        }
    }

    /// Checks a request's credentials. A bearer token counts before a proxy's assertion.
    pub(crate) async fn authenticate(&self, headers: &HeaderMap) -> Result<Principal> {
        Ok(self.examine(headers).await?.0)
    }

    /// The same, with what the credentials were.
    pub(crate) async fn examine(&self, headers: &HeaderMap) -> Result<(Principal, Source)> {
        match (bearer(headers), text(headers, POMERIUM_ASSERTION)) {
            (Some(secret), _) if secret.starts_with(token::PREFIX) => {
                let Token {
                    id,
                    principal,
                    expires,
                } = self.tokens.check(secret).await?;
                Ok((
                    principal,
                    Source {
                        token: Some(id),
                        expires,
                    },
                ))
            }
            (Some(jwt), _) | (None, Some(jwt)) => {
                let (principal, expires) = self.issuers.check(jwt).await?;
                Ok((
                    principal,
                    Source {
                        token: None,
                        expires,
                    },
                ))
            }
            (None, None) => Err(unauthorized("the request has no token")),
        }
    }

    /// Whose genuine credentials a request has, even if they have expired or been revoked.
    pub(crate) async fn holder(&self, headers: &HeaderMap) -> Option<String> {
        match bearer(headers).or(text(headers, POMERIUM_ASSERTION))? {
            secret if secret.starts_with(token::PREFIX) => self.tokens.holder(secret).await,
            jwt => self.issuers.holder(jwt).await,
        }
    }

    /// Counts a push or a review against its team's rate.
    pub(crate) fn throttle_team(&self, team: &str) -> Result<()> {
        match self.drafts.admit(team) {
            true => Ok(()),
            false => Err(Error::busy(format_args!(
                "the team `{team}` is sending its files too fast"
            ))
            .hint(format_args!("send at most {} in a second", TEAM_DRAFTS.0))),
        }
    }

    /// Counts a request against its caller's rate.
    pub(crate) fn throttle(&self, principal: &Principal) -> Result<()> {
        match self.requests.admit(&principal.name) {
            true => Ok(()),
            false => Err(Error::busy(format_args!(
                "`{}` is sending requests too fast",
                principal.name
            ))
            .hint("slow down, or raise the server's --requests-per-second")),
        }
    }
}

/// A request's bearer token.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, credential) = text(headers, header::AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then(|| credential.trim())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Whether a request claims to be someone's, rightly or not.
pub(crate) fn has_credentials(headers: &HeaderMap) -> bool {
    headers.contains_key(header::AUTHORIZATION) || headers.contains_key(POMERIUM_ASSERTION)
}
