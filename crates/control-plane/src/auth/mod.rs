//! Who a caller is, and how often it may ask.

mod claims;
mod gate;
mod jwt;
mod jwt_revocations;
mod oidc;
pub(crate) mod origin;
mod provider_http;
mod refusal;
mod suspensions;
mod teams;
mod token;

pub(crate) use self::{
    gate::{Gate, Source, bearer, has_credentials},
    jwt::Issuers,
    jwt_revocations::{check_jwt, revoke_jwts},
    suspensions::Suspensions,
    teams::{Member, Sight, check_author},
    token::{Tokens, expiry, public_id, random_secret},
};
