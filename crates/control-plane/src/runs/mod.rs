//! Runs: from a caller's request, through a node, to a stored result.
//!
//! `service` declares [`Runs`]. A run passes through `start`, `placement` and `relay`.

mod admission;
mod cancel;
mod documents;
mod fairness;
mod filter;
mod held;
mod lost;
mod operate;
mod placement;
mod quota;
mod record;
#[cfg(test)]
mod record_tests;
mod relay;
mod requester;
mod search;
mod service;
mod standing;
mod start;
mod stream;
mod suspects;
mod team_quota;

pub(crate) use self::{record::Records, service::Runs, stream::RunStream};
