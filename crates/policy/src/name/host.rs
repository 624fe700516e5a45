//! Host names and addresses.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::{AddressClass, canonical_address, classify, is_metadata_name};
use crate::invalid::{Invalid, is_invisible, quote};

const MAX_INPUT_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// A host: a lower-case ASCII name without a final dot, or an address in its usual spelling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostName {
    text: String,
    address: Option<IpAddr>,
}

impl HostName {
    /// The normal form. An IPv6 address has no brackets.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The address, when the host is one.
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }

    /// `host:port`, with brackets around an IPv6 address.
    pub fn with_port(&self, port: u16) -> String {
        match self.address {
            Some(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            _ => format!("{}:{port}", self.text),
        }
    }

    /// Reads `HOST` or `HOST:PORT`. An IPv6 address with a port needs brackets.
    pub fn parse_with_port(text: &str) -> Result<(Self, Option<u16>), Invalid> {
        match text.rsplit_once(':') {
            Some((host, port))
                if !text.contains('/') && (host.ends_with(']') || !host.contains(':')) =>
            {
                let digits = port.bytes().all(|byte| byte.is_ascii_digit());
                let number = port.parse().ok().filter(|port| digits && *port != 0);
                let number = number.ok_or_else(|| {
                    let message = format!("{} is not a port", quote(port));
                    Invalid::new(message, "a port is a number from 1 to 65535")
                })?;
                Ok((host.parse()?, Some(number)))
            }
            _ => Ok((text.parse()?, None)),
        }
    }

    /// Whether no policy can let a task reach it.
    pub(crate) fn is_off_limits(&self) -> bool {
        is_metadata_name(&self.text)
            || self
                .address
                .is_some_and(|address| classify(address) == AddressClass::Never)
    }

    /// The domains above this name, nearest first. An address has none.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        let name = if self.address.is_none() {
            self.as_str()
        } else {
            ""
        };
        name.match_indices('.')
            .filter_map(|(dot, _)| name.get(dot + 1..))
    }
}

impl From<IpAddr> for HostName {
    fn from(address: IpAddr) -> Self {
        let address = canonical_address(address);
        Self {
            text: address.to_string(),
            address: Some(address),
        }
    }
}

impl FromStr for HostName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |(problem, hint): (&str, &str)| {
            Invalid::new(format!("the host {} {problem}", quote(text)), hint)
        };
        let bare = text
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = bare.unwrap_or(text).parse::<Ipv6Addr>() {
            return Ok(IpAddr::from(address).into());
        }
        if let Some(problem) = misspelling(text) {
            return Err(refuse(problem));
        }
        match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Ok(IpAddr::from(address).into()),
            Ok(url::Host::Domain(name)) if is_dns_name(&name) => Ok(Self {
                text: name.trim_end_matches('.').into(),
                address: None,
            }),
            _ => Err(refuse(MALFORMED)),
        }
    }
}

const MALFORMED: (&str, &str) = (
    "is not a valid name or address",
    "a name has letters, digits, `-` and `_` in parts of at most 63 bytes, and at most 253 in all",
);

/// What is wrong with text that was probably meant as a host, and the fix.
fn misspelling(text: &str) -> Option<(&'static str, &'static str)> {
    if text.contains("://") {
        Some(("is a URL", "write the host alone, such as example.com"))
    } else if text.contains('*') || text.starts_with('.') {
        Some((
            "is a wildcard pattern",
            "in a policy, `resource in Host::\"example.com\"` covers the domain and all beneath it",
        ))
    } else if text.contains('/') {
        Some((
            "holds a path or a network prefix",
            "write the host alone; a policy tests `context.path` or `context.address` for the rest",
        ))
    } else if text.contains(':') {
        Some((
            "holds a port",
            "write the host alone; a policy tests `context.port`",
        ))
    } else if text.len() > MAX_INPUT_BYTES || text.contains(|c| c == '%' || is_invisible(c)) {
        Some(MALFORMED)
    } else {
        None
    }
}

fn is_dns_name(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    name.len() <= MAX_NAME_BYTES
        && name
            .split('.')
            .all(|label| (1..=MAX_LABEL_BYTES).contains(&label.len()) && label.bytes().all(allowed))
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(text: &str) -> HostName {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_name_are_equal() {
        for text in [
            "Bücher.Example",
            "xn--bcher-kva.example.",
            "bu\u{308}cher。example",
        ] {
            assert_eq!(host(text).as_str(), "xn--bcher-kva.example");
        }
    }

    #[test]
    fn spellings_of_one_address_are_equal() {
        for text in [
            "2130706433",
            "0177.0.0.1",
            "0x7f.1",
            "127.0.0.1.",
            "[::ffff:127.0.0.1]",
            "::7f00:1",
            "64:ff9b::7f00:1",
        ] {
            assert_eq!(host(text), host("127.0.0.1"), "{text}");
        }
        assert_eq!(host("[0:0::1]").with_port(80), "[::1]:80");
    }

    #[test]
    fn only_names_have_parents() {
        assert!(host("a.b.c").parents().eq(["b.c", "c"]));
        assert_eq!(host("10.0.0.1").parents().count(), 0);
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for text in [
            "",
            ".",
            "a..b",
            "a..",
            "*.a.b",
            "https://a.b",
            "a.b/c",
            "a.b:80",
            "u@a.b",
            "a b",
            "a\r\nb",
            "a\0.b",
            "%61.b",
            "1.2.3.4.5",
            "fe80::1%eth0",
            &"a".repeat(64),
        ] {
            assert!(text.parse::<HostName>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_port_is_split_off() {
        let split = HostName::parse_with_port;
        assert_eq!(split("A.b:80"), Ok((host("a.b"), Some(80))));
        assert_eq!(split("[::1]:80"), Ok((host("::1"), Some(80))));
        assert_eq!(split("::1"), Ok((host("::1"), None)));
        assert!(split("a.b:0").is_err() && split("a.b:+1").is_err());
    }
}
