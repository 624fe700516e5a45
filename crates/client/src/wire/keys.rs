//! The fleet's keys, as far as they are public.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The keys in force.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Keys {
    /// The certificate authority.
    pub ca: FleetCa,
    /// The public key that signs the audit log, in hex.
    pub audit_key: String,
    /// The fingerprint of `secrets.key`, once the fleet has one.
    pub secrets_key: Option<String>,
    /// The fingerprint of the key that wraps the store's private keys. Null if any is not wrapped.
    pub wrapping_key: Option<String>,
}

/// The fleet's certificate authority.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct FleetCa {
    /// Its certificate, as PEM.
    pub certificate: String,
    /// That certificate's SHA-256, in hex.
    pub fingerprint: String,
    /// When it replaced another.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub rotated: Option<Timestamp>,
    /// False while whoever trusts only an earlier CA can still connect.
    pub finished: bool,
    /// The nodes that still trust an earlier CA.
    pub behind: Vec<LaggingNode>,
}

/// A node that still trusts an earlier CA, and so whoever holds that CA's key.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct LaggingNode {
    /// Its id.
    pub id: String,
    /// Its host's name, unless it has never connected.
    pub hostname: Option<String>,
    /// `moving`, `offline`, `too_old` or `locked_out`. A later version may add reasons.
    #[schema(value_type = String)]
    pub reason: Lag,
}

/// Why a node is behind.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lag {
    /// It is connected, and has not confirmed the new CA yet.
    Moving,
    /// It is not connected to the replica that answered. It follows when it connects to any.
    Offline,
    /// Its version cannot follow. It keeps working, and follows once it is upgraded.
    TooOld,
    /// The rotation was finished without it, so it needs a new join token.
    LockedOut,
    /// A reason that a later version gave.
    #[serde(other)]
    Unknown,
}
