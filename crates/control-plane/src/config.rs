//! A replica's settings.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use stockade_policy::{HostName, ImageName, PolicyFolder};
use stockade_protocol::snapshot::Quota;

use crate::{proxies::TrustedProxy, store::Location};

/// How to run a replica.
#[derive(Clone)]
pub struct ServerConfig {
    /// Holds the embedded store, `env` and `ca.pem`.
    pub data: PathBuf,
    /// The API's TCP address; QUIC uses the same port on UDP. Port 0 picks one.
    pub listen: SocketAddr,
    /// Keeps the store in this PostgreSQL database.
    pub database_url: Option<String>,
    /// The replicas as nodes and callers reach them, each `HOST:PORT`. By default, this one.
    pub advertise: Vec<String>,
    /// PEM files with the API's certificate chain and its key, in place of one from the fleet's CA.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// A TOML file of the identity providers whose JWTs are accepted.
    pub issuers: Option<PathBuf>,
    /// Becomes a revision, unless it is the folder that the last start was given.
    pub policies: Option<PolicyFolder>,
    /// How long a node's certificate lasts. It is renewed halfway.
    pub certificate_lifetime: Duration,
    /// How long the records of runs are kept.
    pub retention: Duration,
    /// How long the audit log's records are kept.
    pub audit_retention: Duration,
    /// What callers may use.
    pub limits: ServerLimits,
}

/// What callers may use.
#[derive(Clone, Copy, Debug)]
pub struct ServerLimits {
    /// A caller's runs at one time.
    pub runs_per_caller: u32,
    /// A caller's requests to one replica in a second.
    pub requests_per_second: u32,
    /// The runs that may wait in one replica for a node.
    pub queue_length: u32,
    /// How long each may wait.
    pub queue_time: Duration,
}

/// What a program adds to a [`ServerConfig`]. Give every replica the same.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ServerOptions {
    /// How snapshots are kept.
    pub snapshots: SnapshotSettings,
    /// Where events are posted.
    pub webhook: Option<WebhookSettings>,
    /// The group of which a second person must agree to a revision that grants more.
    pub push_approvers: Option<String>,
    /// Files with keys that unwrap the store's private keys. The first also wraps them.
    pub wrapping_keys: Vec<PathBuf>,
    /// The proxies whose `X-Forwarded-For` gives the audit log a caller's address.
    pub trusted_proxies: Vec<TrustedProxy>,
    /// Names for the API's certificate, besides the advertised ones. No join token holds them.
    pub certificate_names: Vec<HostName>,
}

/// Where a replica posts events.
#[derive(Clone)]
pub struct WebhookSettings {
    /// An `https` address, or an `http` one on loopback.
    pub url: String,
    /// Holds the secret that signs each post.
    pub secret_file: PathBuf,
}

/// How a replica keeps snapshots.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SnapshotSettings {
    /// What each caller may keep.
    pub quota: Quota,
    /// The repository that gets an encrypted copy of each.
    pub registry: Option<ImageName>,
    /// The name of the secret that signs in there.
    pub secret: Option<String>,
}

impl ServerConfig {
    pub(crate) fn location(&self) -> Location {
        match &self.database_url {
            Some(url) => Location::Database(url.clone()),
            None => Location::Folder(self.data.clone()),
        }
    }
}
