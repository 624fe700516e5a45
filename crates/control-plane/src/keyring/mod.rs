//! What administrators do with the fleet's keys, and the upkeep of their stored form.
//!
//! Replicas of the previous version read each key once, in its plain form. Until the last of them
//! has gone, nothing here changes a key.

mod holders;
mod rewrap;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use stockade_protocol::Blob;
use tokio::time::{Instant, sleep};

use self::holders::{Holder, Holders};
use crate::{
    audit::{Action, Log},
    authority::Authorities,
    config::ServerConfig,
    error::{Error, Result},
    fleet::Fleet,
    key_file::fingerprint,
    secrets::Secrets,
    state::SharedState,
    store::Store,
    wire::{FleetCa, Keys, Lag},
    wrapping::Wrapping,
};

/// Long enough for every replica to have looked at its files again.
const PATIENCE: Duration = Duration::from_secs(5);
/// An error names this many nodes at most.
const NAMED: usize = 10;

/// The services whose keys these are.
#[derive(Clone)]
pub(crate) struct Owners {
    pub(crate) store: Arc<Store>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) audit: Arc<Log>,
    pub(crate) authorities: Arc<Authorities>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) wrapping: Arc<Wrapping>,
}

pub(crate) struct Keyring {
    of: Owners,
    replica: String,
    holders: Holders,
    /// Whether the stored keys have the form that this replica was started for.
    settled: AtomicBool,
    rename_has_failed: AtomicBool,
}

impl Keyring {
    pub(crate) async fn open(of: Owners, config: &ServerConfig) -> Result<Self> {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let keyring = Self {
            replica: format!("{} ({})", host.display(), config.listen),
            holders: Holders::new(config.database_url.as_ref().map(|_| of.store.clone())),
            settled: AtomicBool::new(false),
            rename_has_failed: AtomicBool::new(false),
            of,
        };
        keyring.keep_up().await?;
        if keyring.of.wrapping.preferred().is_some() && !keyring.settled.load(Ordering::Relaxed) {
            tracing::warn!("the wrapping key is not used until every replica has it as its first");
        }
        Ok(keyring)
    }

    /// Follows other replicas' rotations, and takes the steps that had to wait for them.
    pub(crate) async fn keep_up(&self) -> Result<()> {
        let Owners { secrets, audit, .. } = &self.of;
        audit.signer().follow().await?;
        self.rename_files().await;
        let holder = Holder {
            replica: self.replica.clone(),
            wrapping: self.of.wrapping.preferred().cloned(),
            secrets: secrets.held_keys(),
        };
        self.holders.announce(holder).await?;
        if !self.settled.load(Ordering::Relaxed) && self.settle().await? {
            self.settled.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(crate) async fn status(&self) -> Result<Keys> {
        let of = &self.of;
        let ca = of.authorities.refresh().await?;
        let behind = of.authorities.behind(&ca, of.fleet.list().await?).await?;
        of.audit.signer().follow().await?;
        let short = |digest: Option<Blob>| digest.as_ref().map(fingerprint);
        Ok(Keys {
            ca: FleetCa {
                certificate: ca.pem(),
                fingerprint: ca.fingerprint(),
                rotated: ca.lineage.rotated,
                finished: ca.lineage.earlier.is_empty(),
                behind,
            },
            audit_key: of.audit.signer().public(),
            secrets_key: short(of.secrets.key_digest().await?),
            wrapping_key: short(rewrap::common_wrapper(&of.store).await?),
        })
    }

    pub(crate) async fn rotate_ca(&self, admin: &str) -> Result<()> {
        self.require_upgrade().await?;
        let ca = self.of.authorities.rotate().await?;
        let detail = format!("the new CA is {}", ca.fingerprint());
        self.record(Action::CaRotated, admin, detail).await
    }

    /// Ends what still works with earlier CAs. Without `force`, no node may be locked out by it.
    pub(crate) async fn finish_ca(&self, admin: &str, force: bool) -> Result<()> {
        let of = &self.of;
        let ca = of.authorities.refresh().await?;
        if ca.lineage.earlier.is_empty() {
            return Ok(());
        }
        let mut behind = of.authorities.behind(&ca, of.fleet.list().await?).await?;
        behind.retain(|node| node.reason != Lag::LockedOut);
        let mut names = Vec::from_iter(behind.iter().take(NAMED).map(|node| node.id.clone()));
        names.extend((behind.len() > NAMED).then(|| format!("{} more", behind.len() - NAMED)));
        let names = names.join(", ");
        if !behind.is_empty() && !force {
            let hint =
                "`stockade fleet keys` says why; upgrade, start or revoke them, or pass --force";
            let message = format!("these nodes would be locked out: {names}");
            return Err(Error::conflict(message).hint(hint));
        }
        of.authorities.drop_earlier(ca.lineage.generation).await?;
        let detail = match behind.is_empty() {
            true => "no node is locked out by it".into(),
            false => format!("locked out: {names}"),
        };
        self.record(Action::CaRotationFinished, admin, detail).await
    }

    pub(crate) async fn rotate_audit_key(&self, admin: &str) -> Result<()> {
        self.require_upgrade().await?;
        let last = self.of.audit.signer().rotate().await?;
        let (old, new, seq) = (last.key, last.successor, last.at.seq);
        let detail = format!("{new} replaces {old} after record {seq}");
        self.record(Action::AuditKeyRotated, admin, detail).await
    }

    pub(crate) async fn rotate_secrets_key(&self, admin: &str) -> Result<()> {
        self.require_upgrade().await?;
        let secrets = &self.of.secrets;
        // A key that only this replica made would be unknown to the others.
        let new = secrets.next_key(!self.holders.are_shared()).await?;
        self.await_holders_of(&new.digest).await?;
        let count = secrets.rotate(&new).await?;
        self.rename_files().await;
        let detail = format!("{} now seals {count} secrets", fingerprint(&new.digest));
        self.record(Action::SecretsKeyRotated, admin, detail).await
    }

    async fn await_holders_of(&self, digest: &Blob) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let has_it =
            |holder: &Holder| holder.replica == self.replica || holder.secrets.contains(digest);
        loop {
            let lacking = self.holders.lacking(has_it).await?.join(", ");
            if lacking.is_empty() {
                return Ok(());
            }
            if Instant::now() > deadline {
                let message =
                    format!("these replicas lack this server's secrets.key.new: {lacking}");
                let hint =
                    "copy it into their data folders; one that has stopped counts for 30 s more";
                return Err(Error::conflict(message).hint(hint));
            }
            sleep(PATIENCE / 20).await;
        }
    }

    /// The files may be mounted read-only, and work under either name.
    async fn rename_files(&self) {
        if let Err(error) = self.of.secrets.rename_files().await
            && !self.rename_has_failed.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(%error, "secrets.key.new keeps its name for now");
        }
    }

    async fn require_upgrade(&self) -> Result<()> {
        if self.of.store.released_have_gone().await? {
            return Ok(());
        }
        let message =
            "a replica of the previous version may still use this store, and could not follow";
        Err(Error::conflict(message)
            .hint("upgrade every replica, and try again a few seconds later"))
    }

    async fn record(&self, action: Action, actor: &str, detail: String) -> Result<()> {
        self.of.audit.record(action, actor, detail).await;
        Ok(())
    }
}
