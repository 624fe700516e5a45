//! Questions that look ahead: what to listen for, what to list, and what to refuse early.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use stockade_policy::{Decider, Denial, HostName, PackageName, Registry, Upstream};

use super::question;
use crate::destination::Destination;

/// One revision's view of what could be permitted. Its answers never wait and are not recorded,
/// and a yes opens no connection: that takes a lease from the gate.
pub(crate) struct Preview(pub(super) Decider);

impl Preview {
    /// Whether any connection, request or package could be permitted.
    pub(crate) fn has_network(&self) -> bool {
        self.0.has_network()
    }

    /// The hosts that the task's permits name.
    pub(crate) fn named_hosts(&self) -> Vec<HostName> {
        self.0.named_hosts()
    }

    /// 80, 443 and the ports that the task's permits name.
    pub(crate) fn candidate_ports(&self) -> Vec<u16> {
        self.0.candidate_ports()
    }

    /// Ports among which each answer of the policy occurs.
    pub(crate) fn telling_ports(&self) -> Vec<u16> {
        self.0.telling_ports()
    }

    /// The address that the `[hosts]` table gives `host`.
    pub(crate) fn pinned_address(&self, host: &HostName) -> Option<IpAddr> {
        self.0.pinned_hosts().get(host).copied()
    }

    /// The names of the secrets that could be used somewhere.
    pub(crate) fn secrets(&self) -> Vec<String> {
        self.0.secrets()
    }

    /// The registries from which something could be installed.
    pub(crate) fn registries(&self) -> BTreeMap<Registry, Upstream> {
        self.0.registries()
    }

    /// Whether a connection or some request to `to` could be permitted.
    pub(crate) fn may_reach(&self, to: &Destination) -> Result<(), Denial> {
        self.0.may_reach(&to.host, to.port)
    }

    /// Whether `connect` is permitted, which covers any protocol.
    pub(crate) fn may_connect(&self, to: &Destination) -> Result<(), Denial> {
        self.0.connect(&to.host, to.port).map(drop)
    }

    /// Fails if a `connect` forbid bars `to`.
    pub(crate) fn not_forbidden(&self, to: &Destination) -> Result<(), Denial> {
        question::not_forbidden(&self.0, to)
    }

    /// Whether some secret could go into some request to `to`.
    pub(crate) fn may_use_secret_at(&self, to: &Destination) -> bool {
        self.0.may_use_secret_at(&to.host, to.port)
    }

    /// Whether `to` could be reached at some private address.
    pub(crate) fn may_reach_private(&self, to: &Destination) -> bool {
        self.0.may_reach_private(&to.host, to.port)
    }

    /// The packages that the task's permits name.
    pub(crate) fn named_packages(&self) -> Vec<PackageName> {
        self.0.named_packages()
    }

    /// Whether some version of a package could be permitted.
    pub(crate) fn may_install(&self, package: &PackageName) -> Result<(), Denial> {
        self.0.may_install(package)
    }

    /// Whether a rule for this package reads the age of a release.
    pub(crate) fn reads_age(&self, package: &PackageName) -> bool {
        self.0.reads_age(package)
    }

    /// Whether one file of a package could be permitted, at whatever age it turns out to have.
    pub(crate) fn may_install_version(
        &self,
        package: &PackageName,
        version: &str,
        binary: bool,
    ) -> Result<(), Denial> {
        self.0
            .assuming_approval()
            .may_install_version(package, version, binary)
    }

    /// The same view, for a release that was published at this time.
    pub(crate) fn of_release(&self, published: Option<Timestamp>) -> Self {
        Self(self.0.published(published))
    }

    /// Whether one file of a package would be permitted, if need be with an approval.
    pub(crate) fn may_install_file(
        &self,
        package: &PackageName,
        version: &str,
        binary: bool,
    ) -> Result<(), Denial> {
        let ahead = self.0.assuming_approval();
        ahead.install(package, version, binary).map(drop)
    }

    /// Whether a version that runs code while it installs would be permitted with nobody's approval.
    pub(crate) fn permits_scripts_outright(&self, package: &PackageName, version: &str) -> bool {
        self.0.install(package, version, false).is_ok()
    }
}
