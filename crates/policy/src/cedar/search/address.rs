//! The addresses that tests of ranges can tell apart.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::outcome::{Fact, Value};
use crate::cedar::formula::Test;
use crate::name::{AddressClass, classify, unreachable_ranges};

const USUAL: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)),
    IpAddr::V4(Ipv4Addr::new(172, 16, 0, 1)),
    IpAddr::V4(Ipv4Addr::new(192, 168, 0, 1)),
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::new(0xfd12, 0, 0, 0, 0, 0, 0, 1)),
];

/// The ranges cut the addresses into stretches, each of which starts with a range or just after
/// one. Private addresses come first, since only those are asked about in a run.
pub(super) fn candidates(facts: &[Fact]) -> Vec<Value> {
    let tested = facts.iter().filter_map(|(atom, _)| match atom.test {
        Test::InRange(range) => Some(range),
        _ => None,
    });
    let starts = tested.chain(unreachable_ranges()).flat_map(|range| {
        let first = range.network();
        [after(first), Some(first), after(range.broadcast())]
    });
    let mut all: Vec<_> = USUAL.into_iter().chain(starts.flatten()).collect();
    all.retain(|address| !unreachable_ranges().any(|range| range.contains(address)));
    all.sort_by_key(|address| classify(*address) != AddressClass::Private);
    all.into_iter().map(Value::Address).collect()
}

fn after(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits().checked_add(1)?).into(),
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits().checked_add(1)?).into(),
    })
}
