//! Messages, signed bundles and the QUIC transport.
