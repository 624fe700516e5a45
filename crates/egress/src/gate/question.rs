//! The questions that let something leave, and how a revision answers each.

use std::net::IpAddr;

use jiff::Timestamp;
use stockade_policy::{Action, Approval, Decider, Denial, PackageName, Registry, unwrap_ipv4};

use crate::denial::built_in_denial;
use crate::destination::Destination;
use crate::request::Wanted;

/// Asked before something opens, and again of each new revision while it stays open.
pub(super) enum Question {
    /// May bytes pass to this place unread?
    Tunnel(Destination),
    /// May this place be dialled at a public address, or by way of a proxy that resolves its name?
    Dial(Destination),
    /// May this place be dialled at this private address?
    DialPrivate(Destination, IpAddr, Private),
    /// May this request be sent, holding the secrets of these names?
    Request {
        wanted: Wanted,
        secrets: Vec<String>,
    },
    /// May this file of a package be fetched?
    Install {
        package: PackageName,
        version: String,
        binary: bool,
        published: Option<Timestamp>,
    },
}

/// What it takes for a destination to have a private address.
#[derive(Clone)]
pub(crate) enum Private {
    NeedsPermit,
    /// It is a registry that the operator named, so only a `forbid` stands in the way.
    UnlessForbidden,
    /// A registry links to it. At an address of the registry's `index`, it counts as that index.
    Linked {
        registry: Registry,
        index: Vec<IpAddr>,
    },
}

impl Question {
    /// A decider that assumes approvals also gives the one that it would need.
    pub(super) fn ask(&self, decider: &Decider) -> Result<Option<Approval>, Denial> {
        match self {
            Self::Tunnel(to) => tunnel(decider, to),
            Self::Dial(to) => not_forbidden(decider, to).map(|()| None),
            Self::DialPrivate(to, address, private) => {
                dial_private(decider, to, *address, private).map(|()| None)
            }
            Self::Request { wanted, secrets } => request(decider, wanted, secrets),
            Self::Install {
                package,
                version,
                binary,
                published,
            } => decider
                .published(*published)
                .install(package, version, *binary)
                .map(|allowed| allowed.approval),
        }
    }
}

/// A `connect` forbid bars everything at `to`, whatever else is permitted.
pub(super) fn not_forbidden(decider: &Decider, to: &Destination) -> Result<(), Denial> {
    decider
        .connect_forbidden(&to.host, to.port)
        .map_or(Ok(()), Err)
}

fn tunnel(decider: &Decider, to: &Destination) -> Result<Option<Approval>, Denial> {
    let connect = || decider.connect(&to.host, to.port);
    if decider.may_tunnel(&to.host, to.port) {
        return match decider.may_need_approval(Action::Connect) {
            true => Ok(connect()?.approval),
            false => Ok(None),
        };
    }
    connect()?;
    let reason = "the policy now decides each request to it";
    Err(built_in_denial(
        Action::Connect,
        to,
        reason,
        "Connect again.",
    ))
}

fn dial_private(
    decider: &Decider,
    to: &Destination,
    address: IpAddr,
    private: &Private,
) -> Result<(), Denial> {
    not_forbidden(decider, to)?;
    let denial = match decider.reach_private(&to.host, to.port, address) {
        Ok(_) => return Ok(()),
        Err(denial) if denial.is_forbid() => return Err(denial),
        Err(denial) => denial,
    };
    let advice = match private {
        Private::UnlessForbidden => return Ok(()),
        Private::Linked { index, .. } if index.iter().any(|own| unwrap_ipv4(*own) == address) => {
            return Ok(());
        }
        Private::Linked { registry, .. } => format!(
            "The {registry} registry links to this host, which has a private address. \
             If you trust it, add `hosts = [\"{to}\"]` to `[registries.{registry}]`, \
             or in a local run pass `--registry-host {registry}={to}`."
        ),
        Private::NeedsPermit => {
            "The host has a private address, so it needs a `reachPrivate` permit as well.".into()
        }
    };
    Err(Denial {
        advice: Some(advice),
        ..denial
    })
}

fn request(
    decider: &Decider,
    wanted: &Wanted,
    secrets: &[String],
) -> Result<Option<Approval>, Denial> {
    let Wanted {
        to,
        method,
        path,
        query,
        tls,
    } = wanted;
    let allowed = decider.request(
        &to.host,
        to.port,
        method.as_str(),
        path,
        query.as_deref().unwrap_or_default(),
    )?;
    for secret in secrets {
        decider.use_secret(secret, &to.host, to.port, method.as_str(), path)?;
        if !tls {
            let reason = format!(
                "a secret is sent only over verified TLS, and the request to {to} is plain HTTP"
            );
            return Err(built_in_denial(
                Action::UseSecret,
                secret,
                reason,
                "Use https.",
            ));
        }
    }
    Ok(allowed.approval)
}
