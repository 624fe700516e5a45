//! One module for each command.

pub(crate) mod approvals;
pub(crate) mod audit;
pub(crate) mod backup;
pub(crate) mod evidence;
pub(crate) mod fleet;
pub(crate) mod fleet_verify;
#[cfg_attr(not(target_os = "linux"), path = "../elsewhere/image.rs")]
pub(crate) mod image;
mod inventory;
pub(crate) mod kept;
pub(crate) mod keys;
pub(crate) mod login;
pub(crate) mod mcp;
pub(crate) mod policy;
pub(crate) mod quarantine;
pub(crate) mod rollout;
pub(crate) mod run;
pub(crate) mod runs;
pub(crate) mod sandbox;
pub(crate) mod secret;
pub(crate) mod setup;
pub(crate) mod snapshot;
pub(crate) mod stop;
pub(crate) mod suspects;
pub(crate) mod token;

// These need Linux, whatever they are asked to do.
#[cfg(target_os = "linux")]
pub(crate) mod doctor;
#[cfg(target_os = "linux")]
pub(crate) mod e2b;
#[cfg(target_os = "linux")]
pub(crate) mod frames;
#[cfg(target_os = "linux")]
pub(crate) mod node;
#[cfg(target_os = "linux")]
pub(crate) mod server;
#[cfg(target_os = "linux")]
pub(crate) mod up;
#[cfg(target_os = "linux")]
pub(crate) mod verify;

#[cfg(not(target_os = "linux"))]
#[path = "../elsewhere/refused.rs"]
pub(crate) mod refused;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::{
    refused as doctor, refused as e2b, refused as frames, refused as node, refused as server,
    refused as up, refused as verify,
};
