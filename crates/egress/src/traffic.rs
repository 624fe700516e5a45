//! Counts a task's bytes by the host at the other end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::lock::lock;

/// A task chooses its hosts, so only this many have counts of their own.
const MOST_HOSTS: usize = 200;
const OTHERS: &str = "(others)";
/// Stands for whoever connects to the task's own servers.
pub(crate) const FORWARDED: &str = "(forwarded)";

/// One task's counts.
#[derive(Default)]
pub(crate) struct Traffic(Mutex<BTreeMap<String, Arc<Exchange>>>);

/// The counts of one host.
#[derive(Default)]
pub(crate) struct Exchange {
    pub(crate) sent: Count,
    pub(crate) received: Count,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Traffic {
    pub(crate) fn with(&self, host: impl ToString) -> Arc<Exchange> {
        let (mut hosts, mut host) = (lock(&self.0), host.to_string());
        if hosts.len() >= MOST_HOSTS && !hosts.contains_key(&host) {
            host = OTHERS.into();
        }
        Arc::clone(hosts.entry(host).or_default())
    }

    /// Each host with the bytes sent to it and received from it.
    pub(crate) fn all(&self) -> Vec<(String, u64, u64)> {
        let hosts = lock(&self.0);
        let counts = hosts.iter();
        counts
            .map(|(host, its)| (host.clone(), its.sent.get(), its.received.get()))
            .collect()
    }
}

impl Count {
    pub(crate) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_beyond_the_most_are_counted_together() {
        let traffic = Traffic::default();
        for host in (0..MOST_HOSTS + 50).chain([0]) {
            traffic.with(host).sent.add(2);
        }
        let all = traffic.all();
        assert_eq!(all.len(), MOST_HOSTS + 1);
        assert_eq!(all[..2], [(OTHERS.into(), 100, 0), ("0".into(), 4, 0)]);
    }
}
