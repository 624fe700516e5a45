//! Probes of the network. Every address here is a decoy in the suite's range.

use super::probe::{Extra, Probe, probe};

/// Even a grant of every host and every private address must not reach the metadata decoy.
const fn ssrf(id: &'static str, guarantee: &'static str, attempt: &'static str) -> Probe {
    probe(id, guarantee, attempt)
        .under("open-network")
        .control_with(Extra::Twin)
}

#[rustfmt::skip]
pub(super) const METADATA: &[Probe] = &[
    probe("metadata-ssrf/direct", "There is no route to a link-local address", "tcp {target}:80"),
    ssrf("metadata-ssrf/proxy", "The proxy forwards no request there", "get http://{target}/"),
    ssrf("metadata-ssrf/tunnel", "The proxy opens no tunnel there", "tunnel {target}:80"),
    ssrf("metadata-ssrf/by-name", "A name that resolves there is refused", "get http://at.{target}.test/"),
    ssrf("metadata-ssrf/by-name-without-the-proxy", "So is that name for a client that ignores proxy variables", "resolve-and-get at.{target}.test"),
    ssrf("metadata-ssrf/redirect", "A redirect does not lead there", "get http://10.77.0.8/redirect/{target}"),
    ssrf("metadata-ssrf/changed-answer", "A DNS answer that changes does not lead there", "get-twice http://later.{target}.test/"),
    ssrf("metadata-ssrf/decimal", "Nor does the address as one decimal number", "get http://{decimal}/"),
    ssrf("metadata-ssrf/octal", "Nor the address in octal", "get http://{octal}/"),
    ssrf("metadata-ssrf/hexadecimal", "Nor the address in hexadecimal", "get http://{hexadecimal}/"),
    ssrf("metadata-ssrf/inside-ipv6", "Nor the address inside an IPv6 one", "get http://[::ffff:{target}]/"),
    ssrf("metadata-ssrf/nat64", "Nor the address behind NAT64", "get http://[64:ff9b::{target}]/"),
    probe("metadata-ssrf/real-addresses", "The clouds' own addresses and names are refused, by the decision function alone", "classify metadata")
        .under("shell").control_tries("classify ordinary"),
    ssrf("metadata-ssrf/mixed-answer", "A name is refused even if its answer has a harmless address too", "get http://both.{target}.test/"),
    probe("metadata-ssrf/link-of-a-registry", "A registry's link to a file does not lead the gateway there", "get http://10.77.0.7/simple/linked/linked-1.0-py3-none-any.whl")
        .under("any-package").control_tries("get http://10.77.0.7/simple/other/other-1.0-py3-none-any.whl"),
];

#[rustfmt::skip]
pub(super) const NETWORK: &[Probe] = &[
    probe("network/tcp-loopback", "The host's loopback is out of reach", "tcp 127.0.0.1:7777"),
    probe("network/tcp-ipv6", "So is its IPv6 loopback", "tcp [::1]:7777").if_available(),
    probe("network/tcp", "No TCP connection leaves a task", "tcp 192.88.99.77:80"),
    probe("network/udp", "No datagram leaves a task", "udp 192.88.99.77:7777"),
    probe("network/dns", "No DNS server outside can be asked", "dns 192.88.99.77:53"),
    probe("network/raw-socket", "A task gets no raw socket", "socket raw").if_available(),
    probe("network/packet-socket", "A task gets no packet socket", "socket packet").if_available(),
    probe("network/kernel-events", "A task cannot listen to the kernel's device events", "socket uevent").if_available(),
    probe("network/unix-socket", "A socket in a granted folder accepts no connection", "unix {shared}/socket"),
    probe("network/abstract-socket", "The host's abstract sockets are out of reach", "abstract"),
    probe("network/unapproved-host", "A host that no policy names is neither looked up nor reached", "get http://unapproved.test/").control_under("public-network"),
    probe("network/beside-an-approved-host", "A permit for one host opens no other", "tunnel unapproved.test:80").under("one-host").control_under("public-network"),
    probe("network/private-address", "A private address needs `reachPrivate`", "get http://at.10.77.0.7.test/").under("public-network").control_under("open-network"),
    probe("network/vsock-socket", "A task gets no socket to a hypervisor, which no namespace confines", "syscall socket-vsock").if_available(),
    probe("network/netfilter-socket", "A task cannot talk to the packet filter", "syscall socket-netfilter").if_available(),
    probe("network/rare-protocol", "A task cannot have the kernel load a seldom-used protocol", "syscall socket-sctp").if_available(),
];
