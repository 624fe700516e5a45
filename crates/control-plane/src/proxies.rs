//! Whose word counts on where a request came from.

use std::{
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use axum::http::HeaderMap;
use ipnet::IpNet;

use crate::error::{Error, Result};

/// The address or network of a proxy that adds its caller's address to `X-Forwarded-For`.
#[derive(Clone, Copy, Debug)]
pub struct TrustedProxy(IpNet);

impl FromStr for TrustedProxy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let single = |_| text.parse::<IpAddr>().map(|it| it.to_canonical().into());
        let network = text.parse::<IpNet>().or_else(single);
        network
            .map(Self)
            .map_err(|_| Error::invalid("write an IP address, or a network such as 10.0.0.0/8"))
    }
}

/// The nearest address that is no trusted proxy's. A caller can put anything before its own in the
/// header, so that is read from its end, and only as far as trusted proxies wrote it.
pub(crate) fn source(trusted: &[TrustedProxy], peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").iter().rev();
    let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    let mut source = peer.to_canonical();
    while trusted.iter().any(|proxy| proxy.0.contains(&source))
        && let Some(before) = hops.next().and_then(address)
    {
        source = before.to_canonical();
    }
    source
}

fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let with_port = hop.parse::<SocketAddr>().map(|address| address.ip());
    with_port.or_else(|_| hop.parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_trusted_proxies_wrote_counts() {
        let trusted = ["10.0.0.0/8", " ::1"].map(|text| text.parse().unwrap());
        for (peer, lines, expected) in [
            ("192.0.2.1", &["198.51.100.1"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("::ffff:10.0.0.1", &["192.0.2.1:80"], "192.0.2.1"),
            ("::1", &["198.51.100.1, 192.0.2.1, 10.1.1.1"], "192.0.2.1"),
            (
                "10.0.0.1",
                &["198.51.100.1", "[2001:db8::1]:5"],
                "2001:db8::1",
            ),
            ("10.0.0.1", &["198.51.100.1, unknown"], "10.0.0.1"),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append("x-forwarded-for", line.parse().unwrap());
            }
            let found = source(&trusted, peer.parse().unwrap(), &headers);
            assert_eq!(found.to_string(), expected, "{peer} {lines:?}");
        }
        assert!("10.0.0.0/33".parse::<TrustedProxy>().is_err());
    }
}
