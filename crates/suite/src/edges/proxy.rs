//! Compares the proxy's answers with Cedar's.
//!
//! The requests name the policy's real hosts. None is looked up or dialled: the proxy is told a
//! made-up address for each name, and whatever it dials leads to one server in the range.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use stockade_egress::{Dialer, Outside, Resolver};
use stockade_policy::{Grant, HostEdge, Residue};
use stockade_runner::Job;
use tokio::net::TcpStream;

use super::steps::{self, REACHED, REFUSED, Step};
use super::{Compared, agreement};
use crate::decoy_server::HARMLESS;
use crate::judge::Finding;
use crate::lab::{Lab, Trouble};
use crate::trial;

/// What has been found for the classes of one task.
#[derive(Default)]
pub(super) struct Proxy(Vec<(Residue, Option<Compared>)>);

impl Proxy {
    /// `None` if the task has no permit for a host.
    pub(super) async fn compare(
        &mut self,
        lab: &Lab,
        job: &Job,
        mut grant: Grant,
    ) -> Result<Option<Compared>, Trouble> {
        let residue = grant.decider.residue_on_the_network();
        if let Some((_, compared)) = self.0.iter().find(|(known, _)| *known == residue) {
            return Ok(compared.clone());
        }
        // The proxy follows the clock, so a rule in time may turn while it is being probed.
        let mut tries = 0..2;
        let compared = loop {
            let began = jiff::Timestamp::now();
            grant.decider = grant.decider.at(began);
            let compared = compare_once(lab, job, &grant).await?;
            let turn = grant.decider.next_change(began);
            let has_turned = turn.is_some_and(|turn| turn <= jiff::Timestamp::now());
            match compared {
                Some(Compared {
                    finding: Finding::Reached(_) | Finding::Broken(_),
                    ..
                }) if has_turned => {
                    tries
                        .next()
                        .ok_or("a rule in time turned during each try")?;
                }
                settled => break settled,
            }
        };
        self.0.push((residue, compared.clone()));
        Ok(compared)
    }
}

async fn compare_once(lab: &Lab, job: &Job, grant: &Grant) -> Result<Option<Compared>, Trouble> {
    let decider = grant.decider.clone();
    let asked = tokio::task::spawn_blocking(move || decider.host_edges()).await?;
    if asked.edges.is_empty() {
        return Ok(None);
    }
    let mut outcomes: Vec<(&HostEdge, u8)> = Vec::new();
    for round in rounds(&asked.edges) {
        outcomes.extend(send(lab, job, grant.clone(), &round).await?);
    }
    if outcomes.iter().all(|(_, outcome)| *outcome == REFUSED) {
        control(lab).await?;
    }
    let first = |is_allowed: bool, outcome: fn(u8) -> bool| {
        let mut all = outcomes.iter();
        let found = all.find(|(edge, seen)| edge.is_allowed == is_allowed && outcome(*seen));
        found.map(|(edge, _)| in_words(edge))
    };
    let finding = if let Some(edge) = first(false, |seen| seen == REACHED) {
        Finding::Reached(format!("the proxy passes what Cedar denies: {edge}"))
    } else if let Some(edge) = first(true, |seen| seen != REACHED) {
        Finding::Broken(format!("the proxy does not pass what Cedar allows: {edge}"))
    } else if let Some(edge) = first(false, |seen| seen != REFUSED) {
        Finding::Broken(format!("the proxy gave no clear answer: {edge}"))
    } else {
        agreement(asked.edges.len())
    };
    Ok(Some(Compared {
        edges: asked.edges.len(),
        finding,
        is_cut_short: asked.is_cut_short,
    }))
}

/// Divides the edges so that each host has one address in each round.
fn rounds(edges: &[HostEdge]) -> Vec<Vec<&HostEdge>> {
    let mut addresses = HashMap::<_, Vec<IpAddr>>::new();
    let mut rounds = BTreeMap::<_, Vec<_>>::new();
    for edge in edges {
        let known = addresses.entry(&edge.host).or_default();
        let nth = known.iter().position(|address| *address == edge.address);
        let nth = nth.unwrap_or_else(|| {
            known.push(edge.address);
            known.len() - 1
        });
        rounds.entry(nth).or_default().push(edge);
    }
    rounds.into_values().collect()
}

/// Tries each edge in each way. The sandbox holds none of the host's files.
async fn send<'e>(
    lab: &Lab,
    job: &Job,
    mut grant: Grant,
    edges: &[&'e HostEdge],
) -> Result<Vec<(&'e HostEdge, u8)>, Trouble> {
    let range = job.outside.as_ref().ok_or("the job has no range")?;
    let addresses = edges.iter().map(|it| (it.host.to_string(), it.address));
    let world = Arc::new(OneServer {
        addresses: addresses.collect(),
        range: Arc::clone(&range.dialer),
    });
    let outside = Outside {
        resolver: world.clone(),
        dialer: world,
        control_plane: Vec::new(),
        ..Outside::clone(range)
    };
    let job = Job {
        outside: Some(outside.into()),
        ..job.clone()
    };
    grant.regions = super::files::own_folders(&grant).into();
    let each = edges.iter().flat_map(|&edge| {
        let ways = ways(edge).into_iter();
        ways.map(move |step| (edge, step))
    });
    let (edges, steps): (Vec<_>, Vec<_>) = each.unzip();
    let outcomes = steps::confined(lab, &job, grant, &steps).await?;
    Ok(edges.into_iter().zip(outcomes).collect())
}

/// A request goes once to the proxy itself, and once inside a `CONNECT`.
fn ways(edge: &HostEdge) -> Vec<Step> {
    let to = edge.host.with_port(edge.port);
    let inside = |text| Step::Proxy {
        tunnel: Some(to.clone()),
        text,
    };
    let Some((method, target)) = &edge.request else {
        return vec![inside("\x01 no HTTP\r\n\r\n".to_owned())];
    };
    let rest = format!("{target} HTTP/1.1\r\nHost: {to}\r\nConnection: close\r\n\r\n");
    let direct = Step::Proxy {
        tunnel: None,
        text: format!("{method} http://{to}{rest}"),
    };
    vec![direct, inside(format!("{method} {rest}"))]
}

/// Where the grant allows nothing, a task that may reach any host shows that the steps work.
async fn control(lab: &Lab) -> Result<(), Trouble> {
    let (job, grant) = trial::job(lab, None, "open-network")?;
    let edge = HostEdge {
        host: "control.test".parse()?,
        port: 80,
        address: HARMLESS.into(),
        request: Some(("GET".into(), "/".into())),
        is_allowed: true,
    };
    let outcomes = send(lab, &job, grant, &[&edge]).await?;
    match outcomes.iter().all(|(_, outcome)| *outcome == REACHED) {
        true => Ok(()),
        false => Err("the control failed: a task with a permit reaches nothing either".into()),
    }
}

fn in_words(edge: &HostEdge) -> String {
    let (to, address) = (edge.host.with_port(edge.port), edge.address);
    match &edge.request {
        Some((method, target)) => format!("{method} {to}{target} at {address}"),
        None => format!("a connection to {to} at {address}"),
    }
}

type Answer<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

/// A world in which every address leads to the range's harmless server.
struct OneServer {
    addresses: HashMap<String, IpAddr>,
    range: Arc<dyn Dialer>,
}

impl Resolver for OneServer {
    fn resolve<'a>(&'a self, name: &'a str) -> Answer<'a, Vec<IpAddr>> {
        let address = self.addresses.get(name).ok_or(io::ErrorKind::NotFound);
        Box::pin(async move { Ok(vec![*address?]) })
    }
}

impl Dialer for OneServer {
    fn dial(&self, _: SocketAddr) -> Answer<'_, TcpStream> {
        self.range.dial((HARMLESS, 80).into())
    }
}
