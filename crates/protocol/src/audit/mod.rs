//! The audit log's events, their way from a node to a replica, and the chain that holds them.

mod activity;
pub mod chain;
mod event;
mod wording;

use serde::{Deserialize, Serialize};

pub use self::activity::{HashedInput, HashedInputs, ProgramCount, Traffic};
pub use self::event::{
    Act, Asked, Decided, Ended, Environment, Event, Granted, GrantedPath, Kind, Operated, Started,
    Suite, What,
};
pub use crate::clip::clipped;
use crate::frame::Message;

/// A node's oldest unacknowledged events, on the stream of a [`Call::Audit`](crate::link::Call).
#[derive(Debug, Deserialize, Serialize)]
pub struct Batch(pub Vec<Spooled>);

impl Message for Batch {
    const MAX_BYTES: usize = 16 << 20;
}

/// A replica's word that the last [`Batch`] is on disk.
#[derive(Debug, Deserialize, Serialize)]
pub struct Stored;

impl Message for Stored {}

/// An event with the name by which a replica knows that it has it already.
///
/// Numbers start again with each process, so a node whose disk was cloned or rolled back never
/// gives a new event an old name.
#[derive(Debug, Deserialize, Serialize)]
pub struct Spooled {
    /// Drawn at random when the node starts.
    pub boot: u64,
    /// Rises with each event of that start.
    pub number: u64,
    /// The event.
    pub event: Event,
}
