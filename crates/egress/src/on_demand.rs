//! Listeners on demand, for the ports that no permit spells out.
//!
//! A connection to an approved host waits while policy is asked about its port. It then gets a
//! listener, or is refused and reported.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use stockade_policy::{Denial, HostName};
use tokio_util::sync::DropGuard;

use crate::attempts::Attempts;
use crate::destination::{Destination, is_localhost};
use crate::error::Error;
use crate::listen::{self, TaskNetwork};
use crate::lock::lock;
use crate::proxy::Proxy;
use crate::stand_ins::NAMES;

/// Beyond this the oldest is closed, until it is wanted again.
const MOST_LISTENERS: usize = 256;

/// The approved IPv4 addresses, apart from 127.0.0.1.
pub(crate) fn approved_addresses(proxy: &Proxy) -> BTreeSet<Ipv4Addr> {
    let hosts = listen::named_hosts(proxy).into_iter();
    hosts
        .filter_map(|host| Some((address_of(&host)?, host)))
        .filter(|(address, host)| {
            *address != Ipv4Addr::LOCALHOST && listen::approved_ports(proxy, host).is_ok()
        })
        .map(|(address, _)| address)
        .collect()
}

/// Whether connections to 127.0.0.1 must wait too. Usually the permits spell out every port of the
/// host's loopback, and the task's own then works just as it would without a proxy.
pub(crate) fn holds_localhost(proxy: &Proxy) -> bool {
    let hosts = proxy.task.gate.preview().named_hosts().into_iter();
    hosts
        .filter(is_localhost)
        .any(|host| listen::has_unspelt_port(proxy, &host))
}

pub(crate) fn start(proxy: &Arc<Proxy>, network: Arc<dyn TaskNetwork>) -> Result<(), Error> {
    if !proxy.task.gate.preview().has_network() {
        return Ok(());
    }
    let attempts = network.connection_attempts().and_then(|socket| {
        let watch = |socket| Attempts::new(socket, holds_localhost(proxy));
        socket.map(watch).transpose()
    });
    let attempts = attempts.map_err(|cause| Error::Listen {
        address: (NAMES.0, 0).into(),
        cause,
    })?;
    if let Some(attempts) = attempts {
        proxy.attempts.get_or_init(|| attempts);
        proxy.task.spawn(serve(proxy.clone(), network));
    }
    Ok(())
}

/// Reports the ports of `localhost` that the task tried in vain, if the policy opens others.
///
/// This comes last, because a task that waits for a server of its own is not being denied anything.
pub(crate) fn report_unanswered(proxy: &Proxy) {
    let ports = proxy.attempts.get().map(Attempts::take_unanswered);
    let Some(ports) = ports.filter(|ports| !ports.is_empty()) else {
        return;
    };
    let mut hosts = proxy.task.gate.preview().named_hosts();
    hosts.retain(is_localhost);
    for port in ports.into_iter().take(MOST_LISTENERS) {
        if let Some(Err(denial)) = decide(proxy, &hosts, port) {
            let reason = format!(
                "{}, and no server of the task's own answered there",
                denial.reason
            );
            proxy.task.gate.record(Denial { reason, ..denial });
        }
    }
}

async fn serve(proxy: Arc<Proxy>, network: Arc<dyn TaskNetwork>) {
    let Some(attempts) = proxy.attempts.get() else {
        return;
    };
    let mut listeners = VecDeque::new();
    // Any other port of 127.0.0.1 that has answered is the task's own.
    let mut taken_from_the_task = BTreeSet::new();
    while let Ok(packet) = attempts.next().await {
        let at = packet.to;
        let is_local = *at.ip() == Ipv4Addr::LOCALHOST;
        let is_own =
            is_local && attempts.is_served(at.port()) && !taken_from_the_task.contains(&at.port());
        if !is_own
            && !proxy.stand_ins.is_visitor(packet.from.into())
            && !proxy.stand_ins.listens_at(at.into())
            && let Some(listener) = open(&proxy, &network, at).await
        {
            taken_from_the_task.extend(is_local.then_some(at.port()));
            listeners.push_back(listener);
            if listeners.len() > MOST_LISTENERS {
                listeners.pop_front();
            }
        }
        attempts.release(packet);
        tokio::task::yield_now().await;
    }
}

/// A listener for the host that `at` stands for, if policy permits that port.
async fn open(
    proxy: &Arc<Proxy>,
    network: &Arc<dyn TaskNetwork>,
    at: SocketAddrV4,
) -> Option<DropGuard> {
    let is_shared_with_the_task = *at.ip() == Ipv4Addr::LOCALHOST;
    let to = match decide(proxy, &hosts_at(proxy, *at.ip()), at.port())? {
        Ok(to) => to,
        Err(_) if is_shared_with_the_task => return None,
        Err(denial) => {
            proxy.task.gate.record(denial);
            return None;
        }
    };
    let closed = proxy.task.closed.child_token();
    match listen::open(proxy, network, at.into(), to, closed.clone()).await {
        Ok(()) => return Some(closed.drop_guard()),
        Err(_) if is_shared_with_the_task => {}
        Err(denial) => proxy.task.gate.record(denial),
    }
    None
}

/// The first of `hosts` that may be reached at `port`, or else the first one's denial.
fn decide(proxy: &Proxy, hosts: &[HostName], port: u16) -> Option<Result<Destination, Denial>> {
    let preview = proxy.task.gate.preview();
    let answers = hosts.iter().cloned().map(|host| {
        let to = Destination { host, port };
        proxy.may_reach(&preview, &to).map(|()| to)
    });
    answers.min_by_key(Result::is_err)
}

fn hosts_at(proxy: &Proxy, address: Ipv4Addr) -> Vec<HostName> {
    if let Some(name) = lock(&proxy.stand_ins.names).get(&address) {
        return vec![name.clone()];
    }
    let mut hosts = listen::named_hosts(proxy);
    hosts.retain(|host| address_of(host) == Some(address));
    hosts
}

/// The IPv4 address at which a client looks for `host` without asking DNS.
fn address_of(host: &HostName) -> Option<Ipv4Addr> {
    match host.address() {
        Some(IpAddr::V4(address)) => Some(address),
        Some(IpAddr::V6(_)) => None,
        None => is_localhost(host).then_some(Ipv4Addr::LOCALHOST),
    }
}
