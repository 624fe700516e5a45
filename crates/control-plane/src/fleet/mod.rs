//! The fleet's nodes: how they join, their records, and the connections to this replica.

mod clones;
mod failed_starts;
mod holders;
mod invitations;
mod labels;
mod links;
mod live_node;
mod liveness;
mod members;
mod roster;

pub(crate) use self::{
    clones::Clones,
    failed_starts::Kind,
    holders::Holders,
    invitations::Invitations,
    links::{Link, Links, Slot},
    members::{Enrolled, Fleet},
    roster::roster,
};
