//! What AI agents plug into: an MCP server and open sandboxes, on this host or a fleet.
//!
//! A [`stockade_client::Backend`] runs tasks in either place. [`mcp`] offers them to a model as
//! tools. [`holder`] keeps a sandbox open on a host that has no daemon, and [`frames`] serves the
//! Python SDK there. [`listing`] finds those sandboxes, and [`forward`] leads to a server in any.
//! [`e2b`] serves E2B's SDKs.

pub mod e2b;
mod endings;
pub mod forward;
pub mod frames;
pub mod holder;
pub mod listing;
pub mod mcp;
#[cfg(feature = "released")]
mod released;
mod socket;
mod staged;

#[cfg(feature = "released")]
pub use released::*;
