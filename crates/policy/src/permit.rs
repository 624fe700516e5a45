//! The permits that the flags of a local run add.

use std::fmt;

use url::Url;

use crate::action::Action;
use crate::cedar::{Kind, Rule, Scope};
use crate::invalid::Invalid;
use crate::name::{
    FindingKind, HostName, ImageName, Registry, SandboxPath, check_exposable, check_variable_name,
};
use crate::report::Report;
use crate::settings::{Companion, Settings, Upstream, check_mount};
use crate::source::Place;

/// The ports that `--allow-host` permits when it is given none.
pub(crate) const WEB_PORTS: [u16; 2] = [80, 443];

/// A permit for whichever task runs. A `forbid` still wins.
#[derive(Clone, PartialEq, Eq)]
pub enum Permit {
    /// `--read`
    Read(SandboxPath),
    /// `--write`, which includes reading.
    Write(SandboxPath),
    /// `--exec`, which includes reading.
    Execute(SandboxPath),
    /// `--allow-host`: any bytes to exactly this host. It may have a private address only if it
    /// is itself an address or `localhost`.
    Host {
        /// The host, without its subdomains.
        host: HostName,
        /// The port; `None` means 80 and 443.
        port: Option<u16>,
    },
    /// `--allow-registry`: every package of a registry.
    Registry {
        /// Which one.
        registry: Registry,
        /// Its upstream, unless the folder defines one. It may hold a user name and password.
        url: Url,
        /// The second service of that upstream.
        companion: Option<Companion>,
    },
    /// `--secret`: one secret, in requests to exactly this host and port. Reaching the host takes
    /// a [`Permit::Host`] as well.
    Secret {
        /// The secret's name.
        name: String,
        /// The host, without its subdomains.
        host: HostName,
        /// The port.
        port: u16,
    },
    /// `--registry-host`: a further host of a registry. It permits no package by itself.
    RegistryHost(Registry, HostName, u16),
    /// `--release`
    Release(FindingKind),
    /// `--image`: every image of exactly this repository.
    Image(ImageName),
    /// `--user root`
    Root,
    /// `--allow-snapshots`: taking them, and restoring one's own.
    Snapshots,
    /// `--from`: restoring one's own snapshots.
    Restore,
    /// `--expose`: reaching this port of an open sandbox.
    Expose(u16),
}

pub(crate) fn add(
    permits: &[Permit],
    settings: &mut Settings,
    rules: &mut Vec<Rule>,
    report: &Report,
) {
    for permit in permits {
        match permit {
            Permit::Read(path) | Permit::Write(path) | Permit::Execute(path) => {
                report.accept(
                    &Place::of_text("command line", permit.to_string()),
                    check_exposable(path),
                );
                settings
                    .flag_mounts
                    .extend(check_mount(path).ok().map(|()| path.clone()));
            }
            Permit::Registry {
                registry,
                url,
                companion,
            } => {
                let upstream = Upstream {
                    url: url.clone(),
                    secret: None,
                    companion: companion.clone(),
                    hosts: Vec::new(),
                };
                settings.registries.entry(*registry).or_insert(upstream);
            }
            Permit::Secret { name, .. } => {
                report.accept(
                    &Place::of_text("command line", permit.to_string()),
                    check_variable_name(name),
                );
            }
            Permit::RegistryHost(..) => continue,
            Permit::Host { .. }
            | Permit::Release(_)
            | Permit::Image(_)
            | Permit::Root
            | Permit::Snapshots
            | Permit::Expose(_)
            | Permit::Restore => {}
        }
        rules.push(permit.rule());
    }
    permits
        .iter()
        .for_each(|permit| add_registry_host(permit, settings, report));
}

fn add_registry_host(permit: &Permit, settings: &mut Settings, report: &Report) {
    let Permit::RegistryHost(registry, host, port) = permit else {
        return;
    };
    match settings.registries.get_mut(registry) {
        Some(upstream) => upstream.hosts.push((host.clone(), *port)),
        None => report.error(
            &Place::of_text("command line", permit.to_string()),
            Invalid::new(
                format!("this run has no {registry} registry"),
                format!("add --allow-registry {registry}, or define [registries.{registry}]"),
            ),
        ),
    }
}

impl Permit {
    fn rule(&self) -> Rule {
        let within = |kind: Kind, id| Scope {
            within: Some(kind.uid(id)),
            ..Scope::default()
        };
        let (actions, scope): (&[Action], _) = match self {
            Self::Read(path) => (&[Action::Read], within(Kind::Path, path.as_str())),
            Self::Write(path) => (
                &[Action::Read, Action::Write],
                within(Kind::Path, path.as_str()),
            ),
            Self::Execute(path) => (
                &[Action::Read, Action::Execute],
                within(Kind::Path, path.as_str()),
            ),
            Self::Host { host, port } => {
                let scope = Scope {
                    exactly: Some(Kind::Host.uid(host.as_str())),
                    ports: port.map_or(WEB_PORTS.into(), |port| vec![port]),
                    ..Scope::default()
                };
                match host.address().is_some() || host.as_str() == "localhost" {
                    true => (&[Action::Connect, Action::ReachPrivate], scope),
                    false => (&[Action::Connect], scope),
                }
            }
            Self::Registry { registry, .. } => (
                &[Action::Install],
                within(Kind::Registry, registry.as_str()),
            ),
            Self::Secret { name, host, port } => {
                let scope = Scope {
                    exactly: Some(Kind::Secret.uid(name)),
                    host: Some(Kind::Host.uid(host.as_str())),
                    ports: vec![*port],
                    ..Scope::default()
                };
                (&[Action::UseSecret], scope)
            }
            Self::RegistryHost(registry, ..) => (&[], within(Kind::Registry, registry.as_str())),
            Self::Release(kind) => (&[Action::Release], within(Kind::Finding, kind.as_str())),
            Self::Image(name) => {
                let scope = Scope {
                    exactly: Some(Kind::Image.uid(name.as_str())),
                    ..Scope::default()
                };
                (&[Action::UseImage], scope)
            }
            Self::Root => (&[Action::BeRoot], Scope::default()),
            Self::Snapshots => (&[Action::Snapshot, Action::Restore], Scope::default()),
            Self::Restore => (&[Action::Restore], Scope::default()),
            Self::Expose(port) => (&[Action::Expose], Scope::at_port(*port)),
        };
        Rule::permit(&self.to_string(), actions, scope)
    }
}

/// The flag, which is also the permit's id in decisions.
impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(f, "--read {path}"),
            Self::Write(path) => write!(f, "--write {path}"),
            Self::Execute(path) => write!(f, "--exec {path}"),
            Self::Host { host, port: None } => write!(f, "--allow-host {host}"),
            Self::Host {
                host,
                port: Some(port),
            } => write!(f, "--allow-host {}", host.with_port(*port)),
            Self::Registry { registry, .. } => write!(f, "--allow-registry {registry}"),
            Self::Secret { name, host, port } => {
                write!(f, "--secret {name}@{}", host.with_port(*port))
            }
            Self::RegistryHost(registry, host, port) => {
                write!(f, "--registry-host {registry}={}", host.with_port(*port))
            }
            Self::Release(kind) => write!(f, "--release {kind}"),
            Self::Image(name) => write!(f, "--image {name}"),
            Self::Root => f.write_str("--user root"),
            Self::Snapshots => f.write_str("--allow-snapshots"),
            Self::Restore => f.write_str("--from"),
            Self::Expose(port) => write!(f, "--expose {port}"),
        }
    }
}

/// Shows the flag, and so no credential.
impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
