//! Brings changes of secrets to running tasks, and finds out which nodes have applied them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use stockade_egress::SecretName;
use stockade_protocol::{
    link::Feature,
    run::{RunId, Status},
    secrets::{Standing, Versioned},
};
use tokio::sync::{Mutex, watch};

use crate::{
    audit::{Action, Log},
    error::{Error, Result},
    fleet::{Fleet, Link},
    runs::Records,
    secret_versions,
    secrets::Secrets,
    state::SharedState,
    store::Store,
    wire::SecretEnded,
};

const CONFIRMATION: Duration = Duration::from_secs(3);

/// One replica's side of the changes.
pub(crate) struct SecretChanges {
    pub(crate) store: Arc<Store>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) records: Records,
    pub(crate) audit: Arc<Log>,
    pub(crate) latest: Latest,
}

/// The standings as last read.
#[derive(Default)]
pub(crate) struct Latest {
    catalog: watch::Sender<Arc<Catalog>>,
    /// Held while the store is read, so that an older catalog never replaces a newer one.
    reading: Mutex<()>,
}

/// The standing of every secret.
#[derive(Default)]
pub(crate) struct Catalog {
    /// Rises with each change that this replica sees.
    pub(crate) number: u64,
    pub(crate) standings: BTreeMap<String, Standing>,
}

impl SecretChanges {
    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Catalog>> {
        self.latest.catalog.subscribe()
    }

    /// Reads the store, which has the nodes told of any change. Gives the catalog's number.
    pub(crate) async fn refresh(&self) -> Result<u64> {
        let _reading = self.latest.reading.lock().await;
        let standings = secret_versions::all(&self.store).await?;
        let known = self.latest.catalog.borrow().clone();
        if standings == known.standings {
            return Ok(known.number);
        }
        let number = known.number + 1;
        let catalog = Arc::new(Catalog { number, standings });
        self.latest.catalog.send_replace(catalog);
        Ok(number)
    }

    /// Tells the nodes of what is stored now, and waits a moment for them to apply it. Gives the
    /// catalog's number.
    pub(crate) async fn spread(&self) -> Result<u64> {
        let (number, links) = (self.refresh().await?, &self.fleet.links);
        let mut awaited = links.all();
        let all_confirmed = links.until(|_| {
            let settled = |link: &mut Arc<Link>| {
                links.get(&link.node.name).is_none_or(|link| {
                    !link.facts.has(Feature::Secrets) || link.has_applied_secrets(number)
                })
            };
            while awaited.pop_if(settled).is_some() {}
            awaited.is_empty().then_some(())
        });
        tokio::time::timeout(CONFIRMATION, all_confirmed).await.ok();
        Ok(number)
    }

    /// Removes a secret in `admin`'s name, and ends its use by running tasks.
    pub(crate) async fn end(&self, admin: &str, name: &str) -> Result<SecretEnded> {
        let name = name
            .parse::<SecretName>()
            .map_err(|error| Error::invalid(&error).hint(error.hint().unwrap_or_default()))?;
        let mut outcome = SecretEnded::default();
        outcome.was_known = secret_versions::end(&self.store, name.as_str()).await?;
        self.audit
            .record(Action::SecretEnded, admin, name.as_str())
            .await;
        let number = self.spread().await?;
        for node in self.fleet.members().await? {
            match self.fleet.links.get(&node.name) {
                Some(link) if link.has_applied_secrets(number) => outcome.confirmed += 1,
                Some(link) if !link.facts.has(Feature::Secrets) => outcome.too_old.push(node.name),
                _ => outcome.unreached.push(node.name),
            }
        }
        Ok(outcome)
    }

    /// A secret's latest value, if this is the node's own run, is not over, and may use the secret.
    pub(crate) async fn value_for(
        &self,
        link: &Link,
        run: RunId,
        name: &str,
    ) -> Result<Option<Versioned>> {
        let run = self.records.find(run).await?.filter(|run| {
            let result = run.result.as_ref();
            run.node == link.node.name && result.is_none_or(|it| it.status == Status::Lost)
        });
        let snapshot = self.state.snapshot();
        let policies = snapshot.target(&link.node.name).policies.as_ref();
        let may_use = run.zip(policies).is_some_and(|(run, policies)| {
            let node = link.node.now();
            let decider = policies.decider(Some(&run.task), &run.caller.caller(), &node);
            decider.is_ok_and(|decider| decider.needed_secrets().contains(name))
        });
        match may_use {
            true => self.secrets.current(name).await,
            false => Ok(None),
        }
    }
}
