//! Signing in through an identity provider, and whom credentials stand for.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Principal;

/// A caller, with the teams that its groups put it in.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Identity {
    /// Its name, groups and roles.
    #[serde(flatten)]
    pub principal: Principal,
    /// The teams whose files it may replace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub author_of: Vec<String>,
    /// The teams whose runs, log and files it may see.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub viewer_of: Vec<String>,
}

/// Where a browser starts to sign in.
#[derive(Deserialize, Serialize)]
pub struct SignInPage {
    /// The client adds `redirect_uri`, `state`, `nonce` and `code_challenge` to its query.
    pub url: String,
}

/// What a client has from the provider, and exchanges for a [`Session`].
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum SignInProof {
    /// From a sign-in that has just ended.
    Code {
        /// The `code` of the redirect.
        code: String,
        /// The secret whose digest was the `code_challenge`.
        verifier: String,
        /// As at the start of the sign-in.
        redirect_uri: String,
        /// As at the start of the sign-in.
        nonce: String,
        /// The `iss` of the redirect, if it had one.
        issuer: Option<String>,
    },
    /// From an earlier session.
    RefreshToken(String),
}

/// The credentials of someone who has signed in.
#[derive(Deserialize, Serialize)]
pub struct Session {
    /// The caller's name.
    pub caller: String,
    /// The provider's ID token, which the API takes as a bearer token.
    pub token: String,
    /// Seconds until it expires.
    pub expires_in: u32,
    /// Gets the next session. If a renewal brings none, the earlier one still holds.
    pub refresh_token: Option<String>,
}

/// Ends a session at its provider.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SignOut {
    /// The session's latest.
    pub refresh_token: String,
}
