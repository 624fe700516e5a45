//! Messages, signed bundles and the QUIC transport.

pub mod approval;
pub mod audit;
pub mod backoff;
mod blob;
pub mod bundle;
mod clip;
pub mod evidence;
pub mod files;
pub mod frame;
pub mod handover;
pub mod link;
pub mod offer;
pub mod open;
pub mod pki;
pub mod port;
mod problem;
pub mod quarantine;
pub mod quic;
mod requester;
pub mod run;
pub mod secrets;
pub mod snapshot;
pub mod suite;
pub mod suspect;
pub mod sync;
pub mod transfer;
mod tunnel;

pub use blob::Blob;
pub use problem::{Code, Problem};
