//! The edges of a task's network: requests on both sides of each rule, each put to Cedar by itself.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Edges;
use crate::action::Action;
use crate::cedar::{Conditions, Formula, Found, Kind, Model, Query, Verdict, World};
use crate::decider::Decider;
use crate::name::{
    AddressClass, HostName, RequestPath, canonical_address, classify, decode_query, unwrap_ipv4,
};
use crate::regions::NOWHERE;
use crate::review::view::{Cell, cells_of};

const MAX_EDGES: usize = 2000;
/// For each name. Each further address costs a sandbox.
const MAX_PRIVATE_ADDRESSES: usize = 3;
const ACTIONS: [Action; 3] = [Action::Connect, Action::Request, Action::ReachPrivate];
/// Counts as public, yet belongs to no one: its block was withdrawn by RFC 7526.
const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 88, 99, 1));
const PRIVATE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'=')
    .remove(b'&');

/// Something that a task could send, with whether Cedar allows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostEdge {
    /// Where to. It is never a metadata service.
    pub host: HostName,
    /// The port.
    pub port: u16,
    /// The address that the host is taken to have.
    pub address: IpAddr,
    /// The method and the target of an HTTP request. `None` stands for bytes that are no HTTP.
    pub request: Option<(String, String)>,
    /// Cedar's answer.
    pub is_allowed: bool,
}

/// A request as a policy sees it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Sample {
    port: u16,
    method: String,
    path: String,
    query: String,
}

impl Sample {
    fn plain(port: u16) -> Self {
        Self {
            port,
            method: "GET".into(),
            path: "/".into(),
            query: String::new(),
        }
    }

    fn of(model: &Model) -> Option<Self> {
        let text = |key, usual: &str| model.text(key).unwrap_or(usual).to_owned();
        Some(Self {
            port: model.number("port").unwrap_or(443).try_into().ok()?,
            method: text("method", "GET"),
            path: text("path", "/"),
            query: text("query", ""),
        })
    }

    /// Itself, and what differs from it in one part.
    fn with_neighbours(self) -> [Self; 6] {
        let mut all: [Self; 6] = std::array::from_fn(|_| self.clone());
        let [_, port, method, longer, elsewhere, query] = &mut all;
        port.port = self.port % u16::MAX + 1;
        method.method = if self.method == "GET" { "POST" } else { "GET" }.into();
        longer.path.push('x');
        elsewhere.path = "/stockade-elsewhere".into();
        query.query.push('x');
        all
    }
}

impl Decider {
    /// The edges of the task's network. There are none if no permit is about hosts. The hosts of its
    /// package registries are left out, since the gateway answers for those.
    pub fn host_edges(&self) -> Edges<HostEdge> {
        let rules = ACTIONS.map(|action| self.slice().rules(action)).concat();
        let cells = match rules.iter().any(|rule| rule.is_permit()) {
            true => cells_of(Action::Connect, &rules),
            false => BTreeSet::new(),
        };
        let registries = self.registry_hosts();
        let hosts = cells.iter().flat_map(members);
        let hosts = hosts.filter(|host| !host.is_off_limits() && !registries.contains(host));
        let all = hosts.flat_map(|host| self.edges_of(&host));
        let mut edges: Vec<_> = all.take(MAX_EDGES + 1).collect();
        let is_cut_short = edges.len() > MAX_EDGES;
        edges.truncate(MAX_EDGES);
        Edges {
            edges,
            is_cut_short,
        }
    }

    fn registry_hosts(&self) -> BTreeSet<HostName> {
        let mut hosts = BTreeSet::new();
        for upstream in self.registries().into_values() {
            let companion = upstream.companion.as_ref().and_then(|it| it.url());
            let urls = companion.into_iter().chain([&upstream.url]);
            hosts.extend(urls.filter_map(|url| url.host_str()?.parse::<HostName>().ok()));
            hosts.extend(upstream.hosts.iter().map(|(host, _)| host.clone()));
        }
        hosts
    }

    fn edges_of(&self, host: &HostName) -> Vec<HostEdge> {
        let [connect, request, private] = ACTIONS.map(|action| {
            let query = self.query(action).on(Kind::Host, host.as_str());
            query.conditions(&self.slice().rules(action))
        });
        let terms = [&connect, &request, &private].into_iter();
        let rules = terms.flat_map(|it| it.permits.iter().chain(&it.blocks));
        let named = rules.flat_map(|(rule, _)| rule.ports());
        let near = named.flat_map(|port| [(port - 1).max(1), port, port.saturating_add(1)]);
        let ports: BTreeSet<u16> = near.chain([443]).collect();
        let mut samples: BTreeSet<_> = ports.iter().copied().map(Sample::plain).collect();
        let found = self.models(&request, connect.permitted());
        samples.extend(
            found
                .iter()
                .filter_map(Sample::of)
                .flat_map(Sample::with_neighbours),
        );

        let fixed = host.address().or(self.pinned_hosts().get(host).copied());
        let address = fixed.unwrap_or(PUBLIC);
        if classify(address) == AddressClass::Never {
            return Vec::new();
        }
        let raw = ports
            .iter()
            .filter_map(|port| self.raw_edge(host, *port, address));
        let requests = (samples.iter()).filter_map(|it| self.request_edge(host, it, address));
        let mut edges: Vec<_> = raw.chain(requests).collect();
        if fixed.is_none() {
            let private = self.at_private_addresses(&edges, &private);
            edges.extend(private);
        }
        edges
    }

    /// For each port one edge that is allowed at a public address, at some private ones.
    fn at_private_addresses(&self, public: &[HostEdge], terms: &Conditions<'_>) -> Vec<HostEdge> {
        let found = self.models(terms, Formula::FALSE);
        let mut addresses: Vec<_> = found.iter().filter_map(Model::address).collect();
        let permitted = terms.permitted();
        let outside = self.model(&permitted.not()).and_then(|it| it.address());
        addresses.insert(0, outside.unwrap_or(PRIVATE));
        let (mut seen, mut ports) = (BTreeSet::new(), BTreeSet::new());
        addresses.retain(|it| classify(*it) == AddressClass::Private && seen.insert(*it));
        addresses.truncate(MAX_PRIVATE_ADDRESSES);
        let allowed = (public.iter()).filter(|edge| edge.is_allowed && ports.insert(edge.port));
        let again = |edge: &HostEdge, address| HostEdge {
            address,
            is_allowed: self.cedar_allows_address(&edge.host, edge.port, address),
            ..edge.clone()
        };
        allowed
            .flat_map(|edge| addresses.iter().map(move |it| again(edge, *it)))
            .collect()
    }

    /// For each test in each rule, a request for which the test holds and the rule matters.
    fn models(&self, terms: &Conditions<'_>, also_permitted: Formula) -> Vec<Model> {
        let permitted = Formula::any([terms.permitted(), also_permitted]);
        let permits = terms.permits.iter().map(|(_, when)| (when, &Formula::TRUE));
        let blocks = terms.blocks.iter().map(|(_, when)| (when, &permitted));
        let wanted = permits.chain(blocks).flat_map(|(when, matters)| {
            let tests = when.tests().chain([Formula::TRUE]);
            tests.map(move |test| Formula::all([test, when.clone(), matters.clone()]))
        });
        let wanted = wanted.take(MAX_EDGES);
        wanted.filter_map(|formula| self.model(&formula)).collect()
    }

    fn model(&self, formula: &Formula) -> Option<Model> {
        let world = World {
            since: self.moment().at,
            zone: self.moment().zone,
            registry: None,
            limits: &self.task().limits,
        };
        let has_a_path = Formula::text_like("path", "/*");
        match Formula::all([formula.clone(), has_a_path]).search(&world) {
            Found::Certain(model) | Found::Doubtful(model) => Some(model),
            Found::Nothing | Found::GaveUp => None,
        }
    }

    /// `None` where the proxy has to read requests, and so refuses other bytes whatever Cedar says.
    fn raw_edge(&self, host: &HostName, port: u16, address: IpAddr) -> Option<HostEdge> {
        let connect = self.cedar_on(self.to(Action::Connect, host, port));
        let is_allowed = is_outright(&connect) && self.cedar_allows_address(host, port, address);
        (!is_allowed || self.may_tunnel(host, port)).then(|| HostEdge {
            host: host.clone(),
            port,
            address,
            request: None,
            is_allowed,
        })
    }

    /// `None` for a request that the proxy refuses for its form.
    fn request_edge(&self, host: &HostName, sample: &Sample, address: IpAddr) -> Option<HostEdge> {
        let Sample { port, method, .. } = sample;
        let [path, query] =
            [&sample.path, &sample.query].map(|it| utf8_percent_encode(it, ESCAPED).to_string());
        let path: RequestPath = path.parse().ok()?;
        let is_method = method.bytes().all(|byte| byte.is_ascii_uppercase());
        if path.is_ambiguous() || !is_method || ["", "CONNECT"].contains(&method.as_str()) {
            return None;
        }
        let connect = self.cedar_on(self.to(Action::Connect, host, *port));
        let request = self.cedar_on(
            self.to(Action::Request, host, *port)
                .with("method", method.as_str())
                .with("path", path.decoded())
                .with("query", decode_query(&query)),
        );
        let is_allowed = (is_outright(&connect) || is_outright(&request))
            && !connect.is_forbidden()
            && !request.is_forbidden()
            && self.cedar_allows_address(host, *port, address);
        let mark = if query.is_empty() { "" } else { "?" };
        Some(HostEdge {
            host: host.clone(),
            port: *port,
            address,
            request: Some((method.clone(), format!("{}{mark}{query}", path.as_str()))),
            is_allowed,
        })
    }

    fn cedar_allows_address(&self, host: &HostName, port: u16, address: IpAddr) -> bool {
        classify(address) == AddressClass::Public || {
            let query = self.to(Action::ReachPrivate, host, port);
            let address = canonical_address(unwrap_ipv4(address));
            is_outright(&self.cedar_on(query.with_address(address)))
        }
    }

    fn cedar_on(&self, query: Query<'_>) -> Verdict<'_> {
        query.verdict(&self.slice().rules(query.action))
    }
}

/// Whether it is allowed with nobody's approval. No probe is given one.
fn is_outright(verdict: &Verdict<'_>) -> bool {
    verdict.is_allowed() && verdict.permits.iter().any(|rule| rule.is_outright())
}

/// Hosts in a cell. A domain also gets one whose name merely ends like it.
fn members(cell: &Cell) -> Vec<HostName> {
    let names = match cell {
        Cell::Entity(id) if id == NOWHERE => vec!["stockade-unnamed.invalid".into()],
        Cell::Entity(id) => match id.strip_prefix('.') {
            Some(domain) => vec![format!("stockade.{domain}"), format!("stockade-{domain}")],
            None => vec![id.clone()],
        },
        Cell::Task | Cell::Path(_) => Vec::new(),
    };
    names.iter().flat_map(|name| name.parse()).collect()
}
