//! Reaching a port inside an open sandbox.
//!
//! [`Operation::Forward`](crate::open::Operation::Forward) carries one TCP connection:
//!
//! | Direction | Frame | Meaning |
//! |---|---|---|
//! | Out | The event `opened` | The server inside has the connection |
//! | In | `stdin`, `stdin_closed` | The client's bytes, and their end |
//! | Out | The event `stdout` | The server's bytes. One without any is their end |
//! | Out | The result | Both directions have ended, or else why the connection failed |

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most connections that are forwarded to one sandbox at a time.
pub const MOST_CONNECTIONS: usize = 128;

/// A port of an open sandbox's loopback interface.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    /// Its number.
    #[schema(value_type = u16, minimum = 1, maximum = 65535)]
    pub port: NonZeroU16,
    /// Whose credentials the request had. A replica sets this, whatever the caller sent, so that
    /// the node too can refuse anyone but the sandbox's owner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub asker: Option<String>,
}

impl From<NonZeroU16> for Port {
    fn from(port: NonZeroU16) -> Self {
        Self { port, asker: None }
    }
}
