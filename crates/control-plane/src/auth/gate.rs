//! Checks a request's credentials, and its caller's rate.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use jiff::Timestamp;

use super::{
    jwt::Issuers,
    jwt_revocations::check_jwt,
    refusal::unauthorized,
    token::{self, Tokens},
};
use crate::{
    error::{Error, Result},
    rate::RateLimiter,
    store::Store,
    wire::Principal,
};

const POMERIUM_ASSERTION: &str = "x-pomerium-jwt-assertion";
/// Starts a bearer token that is meant for Pomerium, which passes the header on all the same.
const POMERIUM_TOKEN: &str = "Pomerium-";

/// A team's pushes and reviews in a second, and at once. Each costs far more than another request.
const TEAM_DRAFTS: (u32, u32) = (2, 30);

/// One address's requests to sign in, in a second and at once. Each may cause one to the provider.
const SIGN_INS: (u32, u32) = (20, 200);

/// What every request to the API passes through.
pub(crate) struct Gate {
    store: Arc<Store>,
    tokens: Tokens,
    pub(crate) issuers: Issuers,
    requests: RateLimiter,
    drafts: RateLimiter,
    sign_ins: RateLimiter,
}

/// The credentials with which a caller signed in.
#[derive(Clone)]
pub(crate) struct Source {
    /// The id of the API token. A JWT has none.
    pub(crate) token: Option<String>,
    pub(crate) expires: Timestamp,
    /// When a JWT was issued, if it says.
    pub(crate) issued: Option<Timestamp>,
    /// The caller's name, and then those of its token's makers.
    pub(crate) lineage: Vec<String>,
    /// Whether a request that is open goes on after they have expired. That is so for the short JWTs
    /// that a proxy or a sign-in renews, since a renewal cannot reach such a request.
    pub(crate) outlasts_expiry: bool,
}

impl Source {
    pub(crate) fn name(&self) -> &str {
        self.lineage.first().map_or("", String::as_str)
    }
}

impl Gate {
    pub(crate) fn new(
        store: Arc<Store>,
        tokens: Tokens,
        issuers: Issuers,
        requests_per_second: u32,
    ) -> Self {
        Self {
            store,
            tokens,
            issuers,
            requests: RateLimiter::new(requests_per_second, requests_per_second),
            drafts: RateLimiter::new(TEAM_DRAFTS.0, TEAM_DRAFTS.1),
            sign_ins: RateLimiter::new(SIGN_INS.0, SIGN_INS.1),
        }
    }

    /// Checks a request's credentials. A bearer token counts before a proxy's assertion, unless it
    /// was meant for the proxy.
    pub(crate) async fn examine(&self, headers: &HeaderMap) -> Result<(Principal, Source)> {
        match (own_bearer(headers), text(headers, POMERIUM_ASSERTION)) {
            (Some(secret), _) if secret.starts_with(token::PREFIX) => {
                let stored = self.tokens.check(secret).await?;
                let source = Source {
                    lineage: stored.lineage(),
                    token: Some(stored.token.id),
                    expires: stored.token.expires,
                    issued: None,
                    outlasts_expiry: false,
                };
                Ok((stored.token.principal, source))
            }
            (Some(jwt), _) => self.examine_jwt(jwt, false).await,
            (None, Some(assertion)) => self.examine_jwt(assertion, true).await,
            (None, None) if bearer(headers).is_some() => Err(unauthorized(
                "the token is Pomerium's, and no assertion came with it",
            )
            .hint("call through Pomerium, and set `pass_identity_headers` on its route")),
            (None, None) => Err(unauthorized("the request has no token")),
        }
    }

    /// Checks a JWT. `is_renewed` says that its holder gets the next one without asking.
    async fn examine_jwt(&self, jwt: &str, is_renewed: bool) -> Result<(Principal, Source)> {
        let (principal, source) = self.read_jwt(jwt, is_renewed).await?;
        check_jwt(&self.store, &principal.name, source.issued).await?;
        Ok((principal, source))
    }

    /// The same, without asking the store whether it has been revoked.
    pub(crate) async fn read_jwt(
        &self,
        jwt: &str,
        is_renewed: bool,
    ) -> Result<(Principal, Source)> {
        let verified = self.issuers.check(jwt).await?;
        let principal = verified.principal;
        let source = Source {
            token: None,
            expires: verified.expires,
            issued: verified.issued,
            lineage: vec![principal.name.clone()],
            outlasts_expiry: is_renewed || verified.is_from_sign_in,
        };
        Ok((principal, source))
    }

    /// Counts a request to sign in against its address's rate.
    pub(crate) fn throttle_sign_in(&self, address: &str) -> Result<()> {
        match self.sign_ins.admit(address) {
            true => Ok(()),
            false => Err(
                Error::busy("this address is signing in too often").hint(format_args!(
                    "send at most {} requests in a second",
                    SIGN_INS.0
                )),
            ),
        }
    }

    /// Whose genuine credentials a request has, even if they have expired or been revoked.
    pub(crate) async fn holder(&self, headers: &HeaderMap) -> Option<String> {
        match own_bearer(headers).or(text(headers, POMERIUM_ASSERTION))? {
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

/// The same, unless it was meant for Pomerium.
fn own_bearer(headers: &HeaderMap) -> Option<&str> {
    bearer(headers).filter(|secret| !secret.starts_with(POMERIUM_TOKEN))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Whether a request claims to be someone's, rightly or not.
pub(crate) fn has_credentials(headers: &HeaderMap) -> bool {
    headers.contains_key(header::AUTHORIZATION) || headers.contains_key(POMERIUM_ASSERTION)
}
