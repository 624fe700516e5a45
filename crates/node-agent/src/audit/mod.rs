//! A node's audit events: a [`Journal`] makes those of one run, and the [`Spool`] keeps them until
//! a replica has them.

mod backlog;
mod cleaner;
mod followed;
mod journal;
mod programs;
mod spool;
mod tally;

pub(crate) use self::{journal::Journal, spool::Spool};
