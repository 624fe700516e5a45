//! The decisions about hosts, requests, secrets and packages.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{Decider, RUNS_CODE};
use crate::action::Action;
use crate::cedar::{Kind, Query, Rule, id_of};
use crate::decision::{Decision, Denial};
use crate::name::{HostName, PackageName, Registry, RequestPath, canonical_address, decode_query};
use crate::permit::WEB_PORTS;
use crate::settings::Upstream;

impl Decider {
    /// Whether any bytes may go to this host and port.
    pub fn connect(&self, host: &HostName, port: u16) -> Decision {
        self.decide(&self.to(Action::Connect, host, port), &host.with_port(port))
    }

    /// The denial, if a `connect` forbid matches. It bars everything to that host and port.
    pub fn connect_forbidden(&self, host: &HostName, port: u16) -> Option<Denial> {
        self.connect(host, port).err().filter(Denial::is_forbid)
    }

    /// Whether `connect`, or some request, is allowed there. Ask before resolving the name.
    pub fn may_reach(&self, host: &HostName, port: u16) -> Result<(), Denial> {
        match self.assuming_approval().connect(host, port) {
            Err(denial) if denial.is_forbid() => Err(denial),
            Err(denial) => self
                .may(&self.to(Action::Request, host, port), &denial.resource)
                .map_err(|request| if request.is_forbid() { request } else { denial }),
            Ok(_) => Ok(()),
        }
    }

    /// Whether bytes may pass unread: `connect` is allowed, no secret may be used there, and no
    /// `request` forbid can match there. Nobody is asked to approve a tunnel where a `request`
    /// permit could match: each request is then decided by itself.
    pub fn may_tunnel(&self, host: &HostName, port: u16) -> bool {
        let requests = self
            .to(Action::Request, host, port)
            .conditions(&self.rules(Action::Request));
        let connection = self.connect(host, port);
        let needs_approval = matches!(&connection, Ok(allowed) if allowed.approval.is_some());
        let is_better_read = needs_approval && requests.permitted().may_hold();
        connection.is_ok()
            && !is_better_read
            && !requests.blocked().may_hold()
            && !self.may_use_secret_at(host, port)
            && self
                .told(Action::Connect, &host.with_port(port), &[], connection)
                .is_ok()
    }

    /// Whether one HTTP request may be made. It needs a `request` or a `connect` permit, and no
    /// forbid of either. `query` has no leading `?`.
    pub fn request(
        &self,
        host: &HostName,
        port: u16,
        method: &str,
        path: &RequestPath,
        query: &str,
    ) -> Decision {
        let ahead = self.assuming_approval();
        let connection = match ahead.connect(host, port) {
            Err(denial) if denial.is_forbid() => return Err(denial),
            other => other.ok(),
        };
        let method = method.to_ascii_uppercase();
        let resource = format!("{method} {}{path}", host.with_port(port));
        let request = self
            .to(Action::Request, host, port)
            .with("method", method)
            .with("query", decode_query(query));
        let whole = request.clone().with("path", path.decoded());
        let decision = ahead.decide_with_path(request, path, &resource, connection);
        let decision = decision.map(|allowed| {
            let allowed = self.with_shadows(allowed, &self.to(Action::Connect, host, port));
            self.with_shadows(allowed, &whole)
        });
        let decision = self.settle(Action::Request, &resource, decision);
        self.told(Action::Request, &resource, &[("query", &query)], decision)
    }

    /// Whether the host may be reached at a private or loopback address.
    pub fn reach_private(&self, host: &HostName, port: u16, address: IpAddr) -> Decision {
        let query = self
            .to(Action::ReachPrivate, host, port)
            .with_address(canonical_address(address));
        let resource = host.with_port(port);
        let decision = self.decide(&query, &resource);
        self.told(
            Action::ReachPrivate,
            &resource,
            &[("address", &address)],
            decision,
        )
    }

    /// Whether the proxy may put the secret `name` into this request.
    pub fn use_secret(
        &self,
        name: &str,
        host: &HostName,
        port: u16,
        method: &str,
        path: &RequestPath,
    ) -> Decision {
        let query = self
            .secret_at(host, port)
            .on(Kind::Secret, name)
            .with("method", method.to_ascii_uppercase());
        let resource = format!("{name}@{}", host.with_port(port));
        let decision = self.decide_with_path(query, path, &resource, None);
        self.told(
            Action::UseSecret,
            &resource,
            &[("method", &method), ("path", path)],
            decision,
        )
    }

    /// Whether some secret may go into some request to this host and port.
    pub fn may_use_secret_at(&self, host: &HostName, port: u16) -> bool {
        self.allowed_when(&self.secret_at(host, port)).may_hold()
    }

    /// The names of the secrets that the task may use somewhere.
    pub fn secrets(&self) -> Vec<String> {
        let usable = |name: &&str| {
            self.allowed_when(&self.query(Action::UseSecret).on(Kind::Secret, name))
                .may_hold()
        };
        self.named(&[Action::UseSecret], Kind::Secret)
            .into_iter()
            .filter(usable)
            .map(Into::into)
            .collect()
    }

    /// The secrets whose values a run needs: those above, and its registries' credentials.
    pub fn needed_secrets(&self) -> BTreeSet<String> {
        let registries = self.registries().into_values();
        let credentials = registries.filter_map(|upstream| upstream.secret);
        credentials.chain(self.secrets()).collect()
    }

    /// Whether one artifact may be fetched. `binary` is false if it runs code while it installs.
    pub fn install(&self, package: &PackageName, version: &str, binary: bool) -> Decision {
        let mut query = self.artifact(package, version, binary);
        query.age = self.age().or(Some(0));
        let resource = format!("{package}@{version}");
        let decision = self.decide(&query, &resource).map_err(|mut denial| {
            denial.reason.push_str(&self.note_on_age(package));
            if !binary {
                denial.reason.push_str(RUNS_CODE);
            }
            denial
        });
        let published = self.published_for_the_log();
        let context: [(&str, &dyn ToString); 2] = [("binary", &binary), ("published", &published)];
        self.told(Action::Install, &resource, &context, decision)
    }

    /// Whether that artifact may be fetched at some age. Ask before its version goes upstream.
    pub fn may_install_version(
        &self,
        package: &PackageName,
        version: &str,
        binary: bool,
    ) -> Result<(), Denial> {
        let query = self.artifact(package, version, binary);
        match self.reads_age(package) && self.allowed_when(&query).may_hold() {
            true => Ok(()),
            false => self.install(package, version, binary).map(drop),
        }
    }

    fn artifact(&self, package: &PackageName, version: &str, binary: bool) -> Query<'_> {
        self.query(Action::Install)
            .on(Kind::Package, &package.to_string())
            .with("version", version)
            .with("binary", binary)
    }

    /// Whether some version of the package may be fetched. Ask before naming it to the upstream.
    pub fn may_install(&self, package: &PackageName) -> Result<(), Denial> {
        let name = package.to_string();
        self.may(&self.query(Action::Install).on(Kind::Package, &name), &name)
    }

    /// Whether any connection, request or package may be allowed.
    pub fn has_network(&self) -> bool {
        let actions = [Action::Connect, Action::Request, Action::Install];
        actions
            .into_iter()
            .any(|action| self.allowed_when(&self.query(action)).may_hold())
    }

    /// 80, 443, and the numbers in the task's `connect` and `request` permits.
    pub fn candidate_ports(&self) -> Vec<u16> {
        let rules = [Action::Connect, Action::Request]
            .into_iter()
            .flat_map(|action| self.rules(action));
        let named = rules.filter(|rule| rule.is_permit()).flat_map(Rule::ports);
        named
            .chain(WEB_PORTS)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// One port at least of each range that the task's `connect` and `request` rules can tell apart
    /// by comparing: each number in them, its neighbours, and the two ends.
    pub fn telling_ports(&self) -> Vec<u16> {
        let rules = [Action::Connect, Action::Request]
            .into_iter()
            .flat_map(|action| self.rules(action));
        let numbers = rules.flat_map(Rule::ports).chain([1, u16::MAX]);
        let near = numbers.flat_map(|port| [(port - 1).max(1), port, port.saturating_add(1)]);
        near.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The hosts that the task's network permits name.
    pub fn named_hosts(&self) -> Vec<HostName> {
        let names = self.named(
            &[Action::Connect, Action::Request, Action::ReachPrivate],
            Kind::Host,
        );
        names
            .into_iter()
            .filter_map(|name| name.parse().ok())
            .collect()
    }

    /// The packages that the task's permits name.
    pub fn named_packages(&self) -> Vec<PackageName> {
        let names = self.named(&[Action::Install], Kind::Package).into_iter();
        names.filter_map(|name| name.parse().ok()).collect()
    }

    /// Whether `reachPrivate` could be allowed there, for some address.
    pub fn may_reach_private(&self, host: &HostName, port: u16) -> bool {
        self.allowed_when(&self.to(Action::ReachPrivate, host, port))
            .may_hold()
    }

    /// The `[hosts]` table, or the part that the task's team is given. A pinned name still needs its permits.
    pub fn pinned_hosts(&self) -> &BTreeMap<HostName, IpAddr> {
        let settings = &self.bound.slice.settings;
        let team = settings.team_of(&self.task().name);
        team.map_or(&settings.hosts, |team| &team.hosts)
    }

    /// The registries that the task may install something from.
    pub fn registries(&self) -> BTreeMap<Registry, Upstream> {
        // A `forbid ... unless` may be the only rule that names the permitted packages.
        let rules = self.rules(Action::Install);
        let named = rules.iter().flat_map(|rule| rule.named(Kind::Package));
        let named: BTreeSet<_> = named.map(|named| id_of(&named.uid)).collect();
        let usable = |registry: &Registry| {
            let unnamed = format!("{registry}/");
            let mut packages = named
                .iter()
                .copied()
                .filter(|name| name.starts_with(&unnamed))
                .chain([&*unnamed]);
            packages.any(|name| {
                self.allowed_when(&self.query(Action::Install).on(Kind::Package, name))
                    .may_hold()
            })
        };
        let all = self.bound.slice.settings.registries.iter();
        all.filter(|(registry, _)| usable(registry))
            .map(|(registry, upstream)| (*registry, upstream.clone()))
            .collect()
    }
}
