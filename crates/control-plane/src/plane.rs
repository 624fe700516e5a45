//! Builds one replica's services. Only the API, upkeep and the server see all of them.

use std::sync::Arc;

use stockade_policy::PolicyFolder;

use crate::{
    approvals::{Approvals, SecondPerson},
    audit::Log,
    auth::{Gate, Issuers, Suspensions, Tokens},
    authority::Authorities,
    blocks::Blocks,
    config::{ServerConfig, ServerOptions},
    error::Result,
    evidence::Evidence,
    fleet::{Clones, Fleet, Holders, Invitations},
    keyring::{Keyring, Owners},
    metrics,
    node_api::NodeApi,
    proxies::TrustedProxy,
    revisions::{Pins, Revisions},
    runs::Runs,
    sandbox_tokens::SandboxTokens,
    secret_changes::SecretChanges,
    secrets::Secrets,
    snapshots::Snapshots,
    state::SharedState,
    store::Store,
    webhook::Webhook,
    wrapping::Wrapping,
};

/// One replica's settings, store and services.
pub(crate) struct Plane {
    pub(crate) config: ServerConfig,
    pub(crate) trusted_proxies: Vec<TrustedProxy>,
    pub(crate) store: Arc<Store>,
    pub(crate) authorities: Arc<Authorities>,
    pub(crate) keyring: Keyring,
    pub(crate) audit: Arc<Log>,
    pub(crate) state: Arc<SharedState>,
    pub(crate) tokens: Tokens,
    pub(crate) gate: Gate,
    pub(crate) suspensions: Arc<Suspensions>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) invitations: Arc<Invitations>,
    pub(crate) revisions: Revisions,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) runs: Arc<Runs>,
    pub(crate) blocks: Blocks,
    pub(crate) sandbox_tokens: SandboxTokens,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) webhook: Arc<Webhook>,
    pub(crate) clones: Arc<Clones>,
    pub(crate) evidence: Evidence,
    pub(crate) secret_changes: Arc<SecretChanges>,
}

impl Plane {
    /// Opens the store. In a new one it founds a fleet, with `first` as revision 1.
    pub(crate) async fn open(
        config: ServerConfig,
        options: ServerOptions,
        first: &PolicyFolder,
    ) -> Result<Arc<Self>> {
        let issuers = config.issuers.as_deref().map(Issuers::read);
        let issuers = issuers.transpose()?.unwrap_or_default();
        let keys = open_owners(&config, &options, first).await?;
        let Owners {
            store,
            state,
            audit,
            authorities,
            secrets,
            fleet,
            ..
        } = keys.clone();

        let tokens = Tokens::new(store.clone());
        let rate = config.limits.requests_per_second;
        let gate = Gate::new(store.clone(), tokens.clone(), issuers, rate);
        let suspensions = Arc::new(Suspensions::new(store.clone()));
        let invitations = Arc::new(Invitations {
            store: store.clone(),
            state: state.clone(),
            audit: audit.clone(),
            authorities: authorities.clone(),
            suspensions: suspensions.clone(),
            servers: config.advertise.clone(),
            certificate_lifetime: config.certificate_lifetime,
        });
        let webhook = Webhook::new(store.clone(), audit.clone(), options.webhook.as_ref());
        let webhook = Arc::new(webhook?);
        let approvals = Arc::new(Approvals {
            store: store.clone(),
            state: state.clone(),
            audit: audit.clone(),
            webhook: webhook.clone(),
        });
        let revisions = Revisions::new(
            store.clone(),
            state.clone(),
            fleet.links.clone(),
            audit.clone(),
            Pins {
                secrets: secrets.clone(),
                servers: config.advertise.clone(),
            },
            SecondPerson {
                approvals: approvals.clone(),
                group: options.push_approvers,
            },
        );
        let snapshots = Arc::new(Snapshots::new(
            store.clone(),
            options.snapshots,
            state.clone(),
            fleet.clone(),
            secrets.clone(),
            audit.clone(),
        ));
        let runs = Arc::new(Runs::new(
            store.clone(),
            state.clone(),
            fleet.clone(),
            secrets.clone(),
            snapshots.clone(),
            audit.clone(),
            &config.limits,
        ));
        let blocks = Blocks {
            store: store.clone(),
            suspensions: suspensions.clone(),
            invitations: invitations.clone(),
            state: state.clone(),
            fleet: fleet.clone(),
            runs: runs.clone(),
            tokens: tokens.clone(),
            audit: audit.clone(),
        };
        Ok(Arc::new(Self {
            clones: Arc::new(Clones {
                store: store.clone(),
                state: state.clone(),
                links: fleet.links.clone(),
                audit: audit.clone(),
                webhook: webhook.clone(),
                holders: Holders::new(store.clone(), config.database_url.is_some()),
            }),
            secret_changes: Arc::new(SecretChanges {
                store: store.clone(),
                state: state.clone(),
                fleet: fleet.clone(),
                secrets: secrets.clone(),
                records: runs.records.clone(),
                audit: audit.clone(),
                latest: Default::default(),
            }),
            evidence: Evidence::new(&store, &fleet, &audit, config.database_url.is_some()),
            sandbox_tokens: SandboxTokens::new(&store, &state, &tokens, &runs.records),
            keyring: Keyring::open(keys, &config).await?,
            config,
            trusted_proxies: options.trusted_proxies,
            store,
            authorities,
            audit,
            state,
            tokens,
            gate,
            suspensions,
            fleet,
            invitations,
            revisions,
            secrets,
            snapshots,
            runs,
            blocks,
            approvals,
            webhook,
        }))
    }

    /// The services that nodes' connections use.
    pub(crate) fn node_api(&self) -> NodeApi {
        NodeApi {
            state: self.state.clone(),
            fleet: self.fleet.clone(),
            clones: self.clones.clone(),
            secret_changes: self.secret_changes.clone(),
            invitations: self.invitations.clone(),
            records: self.runs.records.clone(),
            approvals: self.approvals.clone(),
            audit: self.audit.clone(),
            secrets: self.secrets.clone(),
            authorities: self.authorities.clone(),
            certificate_lifetime: self.config.certificate_lifetime,
        }
    }

    /// Brings the fleet's gauges up to date.
    pub(crate) async fn measure(&self) -> Result<()> {
        metrics::register();
        let nodes = self.fleet.list().await?;
        metrics::set_gauges(&nodes, self.state.snapshot().state.stable().revision);
        let size = self.store.size(&self.config.data).await;
        let size = size.inspect_err(|error| tracing::debug!(%error, "the store's size is unknown"));
        metrics::set_store_size(size.ok());
        Ok(())
    }
}

/// Opens the store, and the services that have keys in it.
async fn open_owners(
    config: &ServerConfig,
    options: &ServerOptions,
    first: &PolicyFolder,
) -> Result<Owners> {
    let wrapping = Arc::new(Wrapping::read(&options.wrapping_keys)?);
    let store = Arc::new(Store::open(&config.location()).await?);
    let audit = Arc::new(Log::open_with(store.clone(), wrapping.clone()).await?);
    // Before any other record. If it fails, upkeep says so and tries again.
    audit.record_restore().await.ok();
    let state = SharedState::open(store.clone(), audit.clone(), wrapping.clone(), first);
    let state = Arc::new(state.await?);
    let snapshots = state.watch();
    metrics::label_tasks_of(move || snapshots.borrow().stable.policies.clone());
    let authorities = Authorities::open(store.clone(), state.clone(), wrapping.clone());
    Ok(Owners {
        authorities: Arc::new(authorities.await?),
        secrets: Arc::new(Secrets::new(store.clone(), &config.data)),
        fleet: Arc::new(Fleet::new(store.clone(), state.clone())),
        store,
        state,
        audit,
        wrapping,
    })
}
