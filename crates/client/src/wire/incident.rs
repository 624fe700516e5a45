//! What the API says of a copied node, and of a secret whose use was ended.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Two processes have held a node's key at the same time.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Cloned {
    /// When that was found.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Where the two connected from, each `IP:PORT`. The order does not tell which is the copy.
    pub addresses: Vec<String>,
}

/// How far the end of a secret's use got.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[non_exhaustive]
pub struct SecretEnded {
    /// The number of nodes that confirmed it.
    pub confirmed: usize,
    /// The nodes that are not connected or did not answer. They apply it when they next connect.
    pub unreached: Vec<String>,
    /// The nodes of an earlier version. Their running tasks keep the secret.
    pub too_old: Vec<String>,
    /// False if the name had no value and was never ended before, so that it may be misspelt.
    pub was_known: bool,
}
