//! What the abstract sockets of a holder share.

use tokio::net::UnixStream;

/// Whether the other end is this same Unix user's. Anyone can connect to a name, or take a free one.
pub(crate) fn is_own(stream: &UnixStream) -> bool {
    let user = rustix::process::geteuid().as_raw();
    stream.peer_cred().is_ok_and(|peer| peer.uid() == user)
}
