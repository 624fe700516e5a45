//! What AI agents plug into: an MCP server and open sandboxes, on this host or a fleet.
//!
//! A [`stockade_client::Backend`] runs tasks in either place. [`mcp`] offers them to a model as
//! tools. [`holder`] keeps a sandbox open on a host that has no daemon, and [`frames`] serves the
//! Python SDK there. [`listing`] finds those sandboxes, and [`forward`] leads to a server in any.
//! [`e2b`] serves E2B's SDKs. On macOS and Windows only [`mcp`] works, in front of a fleet.

#[cfg(target_os = "linux")]
pub mod e2b;
#[cfg(target_os = "linux")]
mod endings;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/forward.rs")]
pub mod forward;
#[cfg(target_os = "linux")]
pub mod frames;
#[cfg(target_os = "linux")]
pub mod holder;
#[cfg(target_os = "linux")]
pub mod listing;
pub mod mcp;
#[cfg(all(feature = "released", target_os = "linux"))]
mod released;
#[cfg(target_os = "linux")]
mod socket;
mod staged;

#[cfg(all(feature = "released", target_os = "linux"))]
pub use released::*;
