//! Messages, signed bundles and the QUIC transport.

pub mod frame;
pub mod run;
