//! What nodes talk to over QUIC, as callers talk to `api` over HTTP.

mod accept;
mod approvals;
mod prefetch;
mod secrets;
mod session;

pub(crate) use self::{
    accept::{Entrances, serve},
    session::NodeApi,
};
