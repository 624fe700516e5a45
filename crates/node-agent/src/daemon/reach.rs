//! Whether QUIC gets from this host to the control plane.

use std::{io::ErrorKind, time::Instant};

use stockade_protocol::{
    pki::JoinToken,
    quic::{self, Transport},
};
use stockade_runner::doctor::Check;

/// Shakes hands with each replica of a join token. The token is not used up, and may have expired.
pub async fn check_reach(token: &JoinToken) -> Vec<Check> {
    let mut checks = Vec::new();
    for server in &token.servers {
        let started = Instant::now();
        let outcome = quic::reach(server, &token.authority, None).await;
        checks.push(Check {
            name: "quic",
            ok: outcome.is_ok(),
            detail: match &outcome {
                Ok((_, Transport::Tcp)) => format!("{server} answers over TCP, but not over UDP"),
                Ok(_) => format!("{server} answers in {} ms", started.elapsed().as_millis()),
                Err(error) => format!("{server}: {error}"),
            },
            fix: outcome.err().map(|error| match error.kind() {
                ErrorKind::TimedOut => "Allow UDP to this port, with packets of 1,280 bytes, or else TCP; an HTTP proxy carries neither.".into(),
                _ => "Check the server's --advertise, and that the token is from this fleet.".into(),
            }),
        });
    }
    checks
}
