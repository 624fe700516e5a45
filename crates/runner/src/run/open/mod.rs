//! A sandbox that stays open: in place of one command, its run serves operations until it ends.
//!
//! A caller reaches an [`OpenSandbox`] through [`OpenSandboxes`], which queues the operation in
//! that sandbox's inbox. `serve` takes it from there, and hands it to the module for its kind.

mod cells;
mod child;
mod clock;
mod commands;
mod decide;
mod ending;
mod file_call;
mod file_input;
mod files;
mod history;
mod inlet;
mod interpreter;
mod ports;
mod record;
mod registry;
mod sandbox;
mod serve;
mod snapshot;
mod steer;
mod time;

pub(super) use self::registry::OpenSandboxes;
pub(super) use self::sandbox::{OpenSandbox, Saving};
