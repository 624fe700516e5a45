//! Stores policies, pushes them to nodes and serves the HTTP API.
//!
//! Imports point down this table.
//!
//! | Layer | Modules |
//! |---|---|
//! | Start-up and background jobs | `server`, `certificates`, `upkeep` |
//! | Requests | `api` and `console` for callers, over the services in `plane`; `node_api` for nodes |
//! | Services | `keyring`, `evidence`, `blocks`, `secret_changes`, `sandbox_tokens`, `runs`, `revisions`, `approvals`, `snapshots`, `fleet`, `authority`, `secrets`, `secret_versions`, `auth` |
//! | What services share | `state`, `webhook`, `audit` |
//! | Storage | `wrapping`, `key_file`, `store` |

mod api;
mod approvals;
mod audit;
mod auth;
mod authority;
mod blocks;
mod certificates;
mod config;
mod console;
mod data_folder;
mod error;
mod evidence;
mod fleet;
mod key_file;
#[cfg(test)]
mod key_upgrade_tests;
mod keyring;
mod metrics;
mod names;
mod node_api;
mod plane;
mod proxies;
mod rate;
mod released;
mod revisions;
mod runs;
mod sandbox_tokens;
mod secret_changes;
mod secret_versions;
mod secrets;
mod server;
mod short_id;
mod snapshots;
mod state;
mod store;
mod tls;
mod upkeep;
mod webhook;
mod wrapping;

pub use config::{ServerConfig, ServerLimits, ServerOptions, SnapshotSettings, WebhookSettings};
pub use proxies::TrustedProxy;
pub use released::*;
pub use server::Server;
pub use store::{Location, Recipient, backup, backup_for, restore, restore_with};
