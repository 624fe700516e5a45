//! One module for each command.

pub(crate) mod approvals;
pub(crate) mod audit;
pub(crate) mod backup;
pub(crate) mod doctor;
pub(crate) mod e2b;
pub(crate) mod evidence;
pub(crate) mod fleet;
pub(crate) mod fleet_verify;
pub(crate) mod frames;
pub(crate) mod image;
mod inventory;
pub(crate) mod keys;
pub(crate) mod mcp;
pub(crate) mod node;
pub(crate) mod policy;
pub(crate) mod quarantine;
pub(crate) mod rollout;
pub(crate) mod run;
pub(crate) mod runs;
pub(crate) mod sandbox;
pub(crate) mod secret;
pub(crate) mod server;
pub(crate) mod setup;
pub(crate) mod snapshot;
pub(crate) mod token;
pub(crate) mod up;
pub(crate) mod verify;
