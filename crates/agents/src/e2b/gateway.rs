//! What every request shares, and whom an API key stands for.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use governor::clock::DefaultClock;
use governor::state::keyed::HashMapStateStore;
use governor::{Quota, RateLimiter};
use stockade_client::{Backend, Client, Context, Error, private_file};
use stockade_protocol::run::{RunId, RunRequest, Snapshot};
use stockade_protocol::{Blob, Problem};
use tokio::sync::Semaphore;

use super::records::{Lock, Record, Records, unless_absent};
use super::refusal::{Outcome, Refusal};
use super::sandbox::Sandbox;

/// The only form of key that older SDKs accept is this and hex digits.
const KEY_PREFIX: &str = "e2b_";
const TOKEN_PREFIX: &str = "stockade_";
const TOKEN_DIGITS: usize = 64;

/// Where sandboxes run.
pub enum Place {
    /// This host, for whoever has the key that is made for it.
    Host {
        /// Opens the sandboxes.
        backend: Backend,
        /// The most sandboxes at a time.
        capacity: u16,
        /// Lists this user's snapshots.
        snapshots: fn() -> Result<Vec<Snapshot>, Problem>,
        /// Removes one.
        remove_snapshot: fn(RunId) -> Result<(), Problem>,
    },
    /// A fleet, for whoever has one of its tokens.
    Fleet {
        /// Leads to it. Its own token is never used.
        client: Client,
        /// Its URL.
        server: String,
        /// What every workspace starts with.
        inputs: Vec<PathBuf>,
    },
}

/// How the API is served.
pub struct Settings {
    /// Its address.
    pub listen: SocketAddr,
    /// The name beneath which the API and the sandboxes have theirs. By default, each request's own.
    pub domain: Option<String>,
    /// The PEM files of a certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The folder of records. By default, one in the user's state folder.
    pub data: Option<PathBuf>,
    /// Whether an exposed port needs no token.
    pub public_ports: bool,
    /// For each address that calls.
    pub requests_per_second: NonZeroU32,
    /// What every sandbox's request starts from.
    pub request: RunRequest,
}

pub(super) struct Gateway {
    place: Place,
    pub(super) settings: Settings,
    pub(super) records: Records,
    /// On this host, the one API key.
    pub(super) key: Option<String>,
    /// On this host, the room for sandboxes.
    pub(super) room: Option<Arc<Semaphore>>,
    pub(super) rates: RateLimiter<IpAddr, HashMapStateStore<IpAddr>, DefaultClock>,
    _sole_user: Option<Lock>,
}

/// Whoever has shown a good API key.
pub(super) struct Caller {
    pub(super) name: String,
    /// The digest of its token.
    pub(super) key: String,
    pub(super) backend: Backend,
    pub(super) fleet: Option<Client>,
}

impl Gateway {
    pub(super) fn new(place: Place, settings: Settings) -> Result<Self, Error> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.:".contains(&byte);
        if (settings.domain.iter()).any(|name| name.is_empty() || !name.bytes().all(is_plain)) {
            return Err(Error::invalid("--domain is not a host name")
                .hint("write it as sandboxes.example.com, with :PORT unless that is 443"));
        }
        let folder = settings.data.clone().or_else(|| default_folder(&place));
        let folder = folder.ok_or_else(|| {
            Error::invalid("there is no folder for records").hint("pass --data, or set HOME")
        })?;
        let using = format!("cannot use {}", folder.display());
        let records = Records::open(folder).context(&using)?;
        let (mut key, mut room, mut sole_user) = (None, None, None);
        if let Place::Host { capacity, .. } = place {
            let lock = records.try_lock("host").context(&using)?.ok_or_else(|| {
                Error::conflict(format_args!("{using}: another `stockade e2b` has it"))
                    .hint("without a fleet, each instance needs its own --data")
            })?;
            sole_user = Some(lock);
            key = Some(lasting_key(&records)?);
            room = Some(Arc::new(Semaphore::new(capacity.into())));
        }
        Ok(Self {
            rates: RateLimiter::hashmap(Quota::per_second(settings.requests_per_second)),
            place,
            settings,
            records,
            key,
            room,
            _sole_user: sole_user,
        })
    }

    pub(super) fn is_fleet(&self) -> bool {
        matches!(self.place, Place::Fleet { .. })
    }

    pub(super) async fn caller(&self, key: Option<&str>) -> Outcome<Caller> {
        let key = key.ok_or_else(|| Refusal::unauthorized("the request has no API key"))?;
        let token = token_of(key);
        let (name, fleet) = match &self.place {
            Place::Fleet { client, .. } => {
                let client = client.with_token(token.clone());
                (client.caller().await?.name, Some(client))
            }
            Place::Host { .. } if self.key.iter().any(|own| is_same(own, key)) => {
                (String::new(), None)
            }
            Place::Host { .. } => {
                return Err(Refusal::unauthorized("the API key is wrong")
                    .hint("Use the one that `stockade e2b` printed."));
            }
        };
        Ok(Caller {
            name,
            key: digest(&token),
            backend: self.backend(&token),
            fleet,
        })
    }

    /// On this host the token is not looked at, so it must have been checked.
    pub(super) fn backend(&self, token: &str) -> Backend {
        match &self.place {
            Place::Host { backend, .. } => backend.clone(),
            Place::Fleet { client, inputs, .. } => {
                Backend::fleet(client.with_token(token.to_owned()), inputs.clone())
            }
        }
    }

    /// The caller's own snapshots, though its roles may show it more.
    pub(super) async fn snapshots(&self, caller: &Caller) -> Outcome<Vec<Snapshot>> {
        let mut all = match (&self.place, &caller.fleet) {
            (Place::Host { snapshots, .. }, _) => {
                return Ok(tokio::task::block_in_place(snapshots)?);
            }
            (_, Some(client)) => client.snapshots().await?,
            (_, None) => Vec::new(),
        };
        all.retain(|snapshot| snapshot.caller.owner() == caller.name);
        Ok(all)
    }

    pub(super) async fn remove_snapshot(&self, caller: &Caller, id: RunId) -> Outcome<()> {
        if let Place::Host {
            remove_snapshot, ..
        } = self.place
        {
            tokio::task::block_in_place(|| remove_snapshot(id))?;
        }
        if let Some(client) = &caller.fleet {
            client.remove_snapshot(id).await?;
        }
        Ok(())
    }
}

/// A record's latest run, for whoever `backend` acts for.
pub(super) fn sandbox(backend: Backend, record: &Record) -> Sandbox {
    Sandbox {
        backend,
        run: record.run,
        folder: record.folder.clone(),
    }
}

pub(super) fn digest(text: &str) -> String {
    Blob::sha256(text.as_bytes()).hex()
}

/// The time that this takes says nothing of the secret.
pub(super) fn is_same(secret: &str, shown: &str) -> bool {
    digest(secret) == digest(shown)
}

pub(super) fn random_secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

/// After `e2b_` comes an API token's secret, or any other token in hex. Other keys are tokens as they are.
fn token_of(key: &str) -> String {
    match key.strip_prefix(KEY_PREFIX) {
        Some(digits) if digits.len() == TOKEN_DIGITS => format!("{TOKEN_PREFIX}{digits}"),
        Some(digits) => hex::decode(digits)
            .ok()
            .filter(|bytes| bytes.iter().all(u8::is_ascii_graphic))
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .unwrap_or_else(|| key.to_owned()),
        None => key.to_owned(),
    }
}

/// Each fleet has its own, so that no token is sent to another.
fn default_folder(place: &Place) -> Option<PathBuf> {
    let all = crate::endings::folder()?.with_file_name("e2b");
    Some(match place {
        Place::Host { .. } => all.join("local"),
        Place::Fleet { server, .. } => all.join(format!("fleet-{:.16}", digest(server))),
    })
}

fn lasting_key(records: &Records) -> Result<String, Error> {
    let path = records.path("key");
    let kept = unless_absent(std::fs::read_to_string(&path));
    match kept.context(format_args!("cannot read {}", path.display()))? {
        Some(key) if key.trim().len() >= KEY_PREFIX.len() + TOKEN_DIGITS => Ok(key.trim().into()),
        Some(_) => Err(
            Error::invalid(format_args!("{} holds no key", path.display()))
                .hint("remove it to get a new one"),
        ),
        None => {
            let key = format!("{KEY_PREFIX}{}", random_secret());
            private_file::write(&path, &key).map(|()| key)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_token_has_a_form_that_older_sdks_accept() {
        let secret = random_secret();
        let token = format!("stockade_{secret}");
        assert_eq!(token_of(&format!("e2b_{secret}")), token);
        assert_eq!(token_of(&token), token);
        assert_eq!(
            token_of(&format!("e2b_{}", hex::encode("a.j.wt"))),
            "a.j.wt"
        );
        // A line break must not reach a header.
        assert_eq!(token_of("e2b_610a62"), "e2b_610a62");
    }
}
