//! Snapshots: what they hold, who gets them, and how a fleet keeps them.

mod access;
mod files;
mod fleet;
mod image;
pub mod rig;
