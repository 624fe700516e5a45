//! What kind of place an address or a name is. Pure: nothing here opens a socket.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// How far a policy has to go to let a task reach an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    /// A `connect` or `request` permit is enough.
    Public,
    /// Loopback, or not routed on the internet: it needs `reachPrivate` as well.
    Private,
    /// Link-local, cloud metadata, unspecified or multicast: no policy can permit it.
    Never,
}

/// Classifies an address. An IPv6 address that carries an IPv4 one is judged as that one.
pub fn classify(address: IpAddr) -> AddressClass {
    match unwrap_ipv4(address) {
        IpAddr::V4(v4) if NEVER_V4.iter().any(|net| net.contains(&v4)) => AddressClass::Never,
        IpAddr::V4(v4) if PRIVATE_V4.iter().any(|net| net.contains(&v4)) => AddressClass::Private,
        IpAddr::V4(_) => AddressClass::Public,
        IpAddr::V6(v6) if NEVER_V6.iter().any(|net| net.contains(&v6)) => AddressClass::Never,
        IpAddr::V6(v6) if PRIVATE_V6.iter().any(|net| net.contains(&v6)) => AddressClass::Private,
        IpAddr::V6(v6) if GLOBAL_UNICAST.contains(&v6) => AddressClass::Public,
        IpAddr::V6(_) => AddressClass::Private,
    }
}

/// The ranges that no policy can permit.
pub(crate) fn unreachable_ranges() -> impl Iterator<Item = IpNet> {
    let v4 = NEVER_V4.iter().copied().map(IpNet::V4);
    v4.chain(NEVER_V6.iter().copied().map(IpNet::V6))
}

/// Whether a name, in its normal form, belongs to a cloud's metadata service.
pub fn is_metadata_name(name: &str) -> bool {
    METADATA_NAMES.contains(&name)
}

/// The normal form of an address: an IPv4 address inside an IPv6 one (mapped,
/// compatible, translated, or behind the well-known NAT64 prefix) becomes that IPv4 address.
pub fn canonical_address(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else {
        return address;
    };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => address,
        [0, 0, 0, 0, 0, 0 | 0xffff, ..]
        | [0, 0, 0, 0, 0xffff, 0, ..]
        | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            let [.., a, b, c, d] = v6.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        _ => address,
    }
}

/// The IPv4 address that packets to `address` end up at, tunnels included, or else `address` itself.
pub fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else {
        return address;
    };
    let v4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match v6.segments() {
        // NAT64 with a /96 of the local-use prefix, and 6to4.
        [0x64, 0xff9b, 1, _, 0, 0, high, low] | [0x2002, high, low, ..] => v4(high, low),
        // Teredo stores the client's address inverted.
        [0x2001, 0, .., high, low] => v4(!high, !low),
        _ => canonical_address(address),
    }
}

const METADATA_NAMES: &[&str] = &[
    "instance-data",
    "instance-data.ec2.internal",
    "metadata",
    "metadata.goog",
    "metadata.google.internal",
    "metadata.tencentyun.com",
];

const NEVER_V4: &[Ipv4Net] = &[
    v4([0, 0, 0, 0], 8),          // "this host": Linux takes 0.0.0.0 for loopback
    v4([100, 100, 100, 200], 32), // Alibaba Cloud's metadata
    v4([168, 63, 129, 16], 32),   // Azure's wire server
    v4([169, 254, 0, 0], 16),     // link-local, where most clouds keep metadata
    v4([192, 0, 0, 192], 32),     // Oracle Cloud's older metadata address
    v4([224, 0, 0, 0], 4),        // multicast
    v4([255, 255, 255, 255], 32), // broadcast
];

const PRIVATE_V4: &[Ipv4Net] = &[
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10), // carrier-grade NAT
    v4([127, 0, 0, 0], 8),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24), // protocol assignments
    v4([192, 0, 2, 0], 24), // documentation
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),   // benchmarking
    v4([198, 51, 100, 0], 24), // documentation
    v4([203, 0, 113, 0], 24),  // documentation
    v4([240, 0, 0, 0], 4),     // reserved, and used inside some clouds
];

const NEVER_V6: &[Ipv6Net] = &[
    v6([0, 0, 0], 128),               // unspecified
    v6([0x64, 0xff9b, 1], 48),        // local NAT64 whose IPv4 address cannot be told
    v6([0xfd00, 0xc1, 0], 48),        // Oracle Cloud's metadata
    v6([0xfd00, 0xec2, 0], 32),       // AWS's metadata and other instance services
    v6([0xfd00, 0xa9fe, 0xa9fe], 48), // Akamai's metadata
    v6([0xfd20, 0xce, 0], 48),        // Google Cloud's metadata
    v6([0xfe80, 0, 0], 10),           // link-local
    v6([0xff00, 0, 0], 8),            // multicast
];

const PRIVATE_V6: &[Ipv6Net] = &[
    v6([0x2001, 0, 0], 23),     // protocol assignments
    v6([0x2001, 0xdb8, 0], 32), // documentation
    v6([0x3fff, 0, 0], 20),     // documentation
];

const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0, 0], 3);

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6([a, b, c]: [u16; 3], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), prefix)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn assert_all(class: AddressClass, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(classify(address.parse().unwrap()), class, "{address}");
        }
    }

    #[test]
    fn metadata_and_link_local_addresses_are_never_reachable() {
        assert_all(
            AddressClass::Never,
            "169.254.169.254 169.254.170.2 169.254.0.0 100.100.100.200 168.63.129.16 192.0.0.192 \
             0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255 :: fe80::1 febf::1 ff02::1 fd00:ec2::254 \
             fd20:ce::254 fd00:c1::a9fe:a9fe fd00:a9fe:a9fe::1 ::ffff:169.254.169.254 \
             64:ff9b::a9fe:a9fe 64:ff9b:1:a9fe:a9:fe00:: 2002:a9fe:a9fe::1",
        );
    }

    #[test]
    fn the_edges_of_private_ranges() {
        assert_all(
            AddressClass::Private,
            "10.0.0.0 10.255.255.255 127.0.0.1 127.255.0.1 172.16.0.0 172.31.255.255 192.168.0.1 \
             100.64.0.0 100.127.255.255 198.19.0.1 240.0.0.1 ::1 fc00::1 fd12::1 fec0::1 2001:db8::1",
        );
        assert_all(
            AddressClass::Public,
            "9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 \
             169.253.255.255 169.255.0.0 223.255.255.255 2600::1 64:ff9b::b00:1",
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn ipv4_inside_ipv6_is_judged_as_itself(
            high in prop_oneof![Just(0xa9fe_u16), Just(0x7f00), Just(0x0a01), 1..=u16::MAX],
            low: u16,
        ) {
            let plain = classify(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
            for segments in [
                [0, 0, 0, 0, 0, 0, high, low],
                [0, 0, 0, 0, 0, 0xffff, high, low],
                [0, 0, 0, 0, 0xffff, 0, high, low],
                [0x64, 0xff9b, 0, 0, 0, 0, high, low],
                [0x64, 0xff9b, 1, 7, 0, 0, high, low],
                [0x2002, high, low, 1, 2, 3, 4, 5],
                [0x2001, 0, 1, 2, 3, 4, !high, !low],
            ] {
                prop_assert_eq!(classify(Ipv6Addr::from(segments).into()), plain);
            }
        }
    }
}
