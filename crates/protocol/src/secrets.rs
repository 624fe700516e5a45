//! How a node keeps the secrets of its running tasks up to date, on the stream of a
//! [`Call::Secrets`](crate::link::Call::Secrets).
//!
//! A value's *version* is the time at which it was set, which only rises for one name. So a node may
//! hear from several replicas in any order.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{blob::Blob, frame::Message, run::RunId};

/// What has become of one secret.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct Standing {
    /// The version of its latest value.
    pub set: Option<Timestamp>,
    /// No value up to this version may be used any longer.
    pub ended: Option<Timestamp>,
}

/// One value of a secret.
#[derive(Debug, Deserialize, Serialize)]
pub struct Versioned {
    /// When it was set.
    pub version: Timestamp,
    /// The value.
    pub value: Blob,
}

/// From the replica.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ToHolder {
    /// Secrets whose standing this stream has not carried yet, by name.
    Standings(BTreeMap<String, Standing>),
    /// Asks for [`FromHolder::Applied`] with this number, once all of the above has taken effect.
    Confirm(u64),
    /// The answer to a [`FromHolder::Want`]. `None` if there is no value, or the run may not have it.
    Value(Option<Versioned>),
}

impl Message for ToHolder {}

/// From the node.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FromHolder {
    /// Asks for a secret's latest value. The node waits for the answer before it asks again.
    Want {
        /// The run that holds an earlier one.
        run: RunId,
        /// The secret.
        name: String,
    },
    /// The answer to a [`ToHolder::Confirm`].
    Applied(u64),
}

impl Message for FromHolder {
    const MAX_BYTES: usize = 1024;
}
