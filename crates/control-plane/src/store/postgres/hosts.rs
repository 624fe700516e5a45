//! Finds the server to use among a URL's hosts, and stays with it for as long as it will do.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::{
    net::lookup_host,
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_postgres::SimpleQueryMessage;

use super::{
    connection::{Address, Connection, Place, describe, prefixed, together},
    settings::{Host, Settings, Target},
};
use crate::error::{Error, Result};

/// The most connections to one address, counting those that were given up and still wait.
pub(super) const CONNECTIONS: usize = 8;

/// Whether a connection counts towards [`CONNECTIONS`].
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Work,
    /// It only finds out which server answers. There is one at a time.
    Probe,
}

pub(super) struct Hosts {
    settings: Settings,
    /// The server in use: its host's index, and its address.
    current: watch::Sender<Option<(usize, Address)>>,
    places: Mutex<HashMap<Address, Arc<Semaphore>>>,
}

impl Hosts {
    pub(super) fn new(mut settings: Settings) -> Self {
        if settings.shuffle {
            settings.hosts.shuffle(&mut rand::rng());
        }
        Self {
            settings,
            current: watch::Sender::new(None),
            places: Mutex::default(),
        }
    }

    pub(super) fn current(&self) -> Option<Address> {
        let current = self.current.borrow();
        current.as_ref().map(|(_, address)| address.clone())
    }

    /// Returns once a server other than this one is in use.
    pub(super) async fn left(&self, address: Option<&Address>) {
        let mut current = self.current.subscribe();
        let other = current.wait_for(|now| now.as_ref().map(|(_, now)| now) != address);
        drop(other.await);
    }

    /// Connects to the first server that will do, starting with the one in use.
    pub(super) async fn connect(&self, purpose: Purpose) -> Result<Connection> {
        let connected = match self.settings.target {
            Target::PreferStandby => match self.find(Target::Standby, purpose).await {
                Ok(standby) => Ok(standby),
                Err(_) => self.find(Target::Any, purpose).await,
            },
            target => self.find(target, purpose).await,
        };
        connected.map_err(|error| prefixed("cannot connect to the database", error))
    }

    async fn find(&self, target: Target, purpose: Purpose) -> Result<Connection> {
        let first = self.current.borrow().as_ref().map_or(0, |now| now.0);
        let mut hosts: Vec<_> = self.settings.hosts.iter().enumerate().collect();
        hosts.rotate_left(first);
        let mut failures = Vec::new();
        for (index, host) in hosts {
            let label = format!("{}:{}", host.name, host.port);
            let addresses = self.within_time(self.resolve(host)).await;
            let addresses = addresses.unwrap_or_else(|error| {
                failures.push(prefixed(&label, error));
                Vec::new()
            });
            for address in addresses {
                let opening = self.open(host, &address, target, purpose);
                match self.within_time(opening).await {
                    Ok(connection) => {
                        self.adopt(index, address, &label);
                        return Ok(connection);
                    }
                    Err(error) => failures.push(prefixed(&label, error)),
                }
            }
        }
        Err(together(failures))
    }

    fn adopt(&self, index: usize, address: Address, label: &str) {
        let found = Some((index, address));
        self.current.send_if_modified(|current| {
            if current.is_some() && *current != found {
                tracing::warn!(host = label, "now using another database server");
            }
            std::mem::replace(current, found.clone()) != found
        });
    }

    async fn within_time<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.settings.connect_timeout;
        timeout(limit, step).await.unwrap_or_else(|_| {
            let seconds = limit.as_secs();
            Err(Error::unavailable(format!("no answer within {seconds} s")))
        })
    }

    async fn resolve(&self, host: &Host) -> Result<Vec<Address>> {
        let (name, port) = (host.name.as_str(), host.port);
        let socket = |folder: &str| vec![Address::Unix(format!("{folder}/.s.PGSQL.{port}"))];
        let mut addresses = match (host.address, name.strip_prefix('@')) {
            (Some(address), _) => vec![Address::Tcp((address, port).into())],
            (None, Some(name)) => socket(&format!("\0{name}")),
            (None, None) if name.starts_with('/') => socket(name),
            (None, None) => {
                let found = lookup_host((name, port)).await;
                Vec::from_iter(found.map_err(Error::unavailable)?.map(Address::Tcp))
            }
        };
        if self.settings.shuffle {
            addresses.shuffle(&mut rand::rng());
        }
        let current = self.current();
        addresses.sort_by_key(|address| Some(address) != current.as_ref());
        Ok(addresses)
    }

    async fn open(
        &self,
        host: &Host,
        address: &Address,
        target: Target,
        purpose: Purpose,
    ) -> Result<Connection> {
        let place = match purpose {
            Purpose::Work => self.place_at(address).await,
            Purpose::Probe => None,
        };
        let connection = Connection::open(&self.settings, host, address, place).await?;
        // Asked for every target, because a pooler signs clients in while its server is away.
        let question = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::bool";
        let answer = connection.client.simple_query(question).await;
        let answer = answer.map_err(|error| describe(&error))?;
        let [standby, read_only] = [0, 1].map(|column: usize| {
            answer.iter().any(|message| {
                matches!(message, SimpleQueryMessage::Row(row) if matches!(row.try_get(column), Ok(Some("t"))))
            })
        });
        let objection = match target {
            Target::ReadWrite | Target::Primary if standby => "it is a standby",
            Target::ReadWrite if read_only => "it is read-only",
            Target::ReadOnly if !read_only => "it is not read-only",
            Target::Standby if !standby => "it is not a standby",
            _ => return Ok(connection),
        };
        Err(Error::unavailable(objection))
    }

    /// Each address has its own places, so a server that hangs keeps nobody from the next one.
    async fn place_at(&self, address: &Address) -> Place {
        let places = {
            let mut all = self.places.lock();
            all.retain(|_, places| Arc::strong_count(places) > 1);
            let fresh = || Arc::new(Semaphore::new(CONNECTIONS));
            Arc::clone(all.entry(address.clone()).or_insert_with(fresh))
        };
        places.acquire_owned().await.ok().map(Arc::new)
    }
}
