//! Where the proxy stands in for other hosts, inside the task's network namespace.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use stockade_policy::HostName;
use stockade_switches::{Guard, is_on};

use crate::lock::lock;

/// The network from which names get their addresses, and the length of its prefix.
pub(crate) const NAMES: (Ipv4Addr, u8) = (Ipv4Addr::new(127, 64, 0, 0), 10);

#[derive(Default)]
pub(crate) struct StandIns {
    /// The addresses that the name server has given out.
    pub(crate) names: Mutex<HashMap<Ipv4Addr, HostName>>,
    listeners: Addresses,
    /// Where forwarded connections come from. They are not the task's, so the proxy serves none.
    visitors: Addresses,
}

type Addresses = Arc<Mutex<HashSet<SocketAddr>>>;

/// An address's place in [`StandIns`], until it is dropped.
pub(crate) struct Listed(Addresses, SocketAddr);

impl StandIns {
    pub(crate) fn list(&self, address: SocketAddr) -> Listed {
        lock(&self.listeners).insert(address);
        Listed(self.listeners.clone(), address)
    }

    pub(crate) fn listens_at(&self, address: SocketAddr) -> bool {
        lock(&self.listeners).contains(&address)
    }

    pub(crate) fn list_visitor(&self, from: SocketAddr) -> Listed {
        lock(&self.visitors).insert(from);
        Listed(self.visitors.clone(), from)
    }

    pub(crate) fn is_visitor(&self, from: SocketAddr) -> bool {
        lock(&self.visitors).contains(&from) && is_on(Guard::PortOfProxy)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&self.0).remove(&self.1);
    }
}
