//! The API's types, its error and its client, and one [`Backend`] for local and fleet runs.
//!
//! The control plane builds on this crate too, and shares its TLS settings and private files.

mod backend;
mod client;
mod error;
pub mod private_file;
#[cfg(feature = "server")]
pub mod response;
pub mod tls;
pub mod wire;

pub use backend::{Backend, Local, Opened, PreparedRun, StartLocal, not_started};
pub use client::{
    Change, Client, ClientSettings, Difference, Replay, ReplayReport, Shadowed, Unknown,
};
pub use client::{CurrentToken, SignIn};
pub use error::{Context, Error, Result};
