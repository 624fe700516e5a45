//! Who a caller is, and how often it may ask.

mod claims;
mod gate;
mod jwt;
pub(crate) mod origin;
mod refusal;
mod teams;
mod token;

pub(crate) use self::{
    gate::{Gate, Source, bearer, has_credentials},
    jwt::Issuers,
    teams::{Member, Sight, check_author},
    token::{Tokens, expiry, public_id, random_secret},
};
