//! The certificates that a replica shows to nodes and callers. A rotation of the CA replaces them
//! for new connections, and leaves the open ones alone.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use stockade_protocol::{pki::SERVER_NAME, quic};
use tokio::{sync::watch, time::sleep};
use tokio_rustls::TlsAcceptor;

use crate::{
    authority::Ca,
    data_folder,
    error::{Context, Result},
    tls,
};

/// They are made at each start. Some clients accept none that lasts longer.
const LIFETIME: Duration = Duration::from_secs(800 * 86_400);
const PAUSE: Duration = Duration::from_secs(5);

/// The API's TLS.
pub(crate) struct ApiTls {
    /// `None` for plain HTTP.
    acceptor: watch::Sender<Option<TlsAcceptor>>,
    /// If the fleet's CA issues the certificate: its names, and the file that gets the CA's own.
    issued: Option<(Vec<String>, PathBuf)>,
}

impl ApiTls {
    /// With the operator's certificate, or with none.
    pub(crate) fn fixed(identity: Option<tls::Identity>) -> Result<Self> {
        Ok(Self {
            acceptor: watch::Sender::new(identity.map(acceptor).transpose()?),
            issued: None,
        })
    }

    /// With a certificate from the fleet's CA, whose own goes to `file`.
    pub(crate) fn issued(ca: &Ca, hosts: Vec<String>, file: PathBuf) -> Result<Self> {
        let tls = Self {
            acceptor: watch::Sender::new(None),
            issued: Some((hosts, file)),
        };
        tls.renew(ca).map(|()| tls)
    }

    pub(crate) fn acceptor(&self) -> watch::Receiver<Option<TlsAcceptor>> {
        self.acceptor.subscribe()
    }

    fn renew(&self, ca: &Ca) -> Result<()> {
        let Some((hosts, file)) = &self.issued else {
            return Ok(());
        };
        let own = ca.authority.issue_server(hosts.clone(), LIFETIME)?;
        let (mut chain, key) = own.to_rustls();
        let earlier = ca.lineage.earlier.iter();
        chain.extend(earlier.map(|earlier| earlier.bridge.0.clone().into()));
        self.acceptor.send_replace(Some(acceptor((chain, key))?));
        data_folder::write(file, &ca.pem())
    }
}

/// The settings for nodes' connections.
pub(crate) fn for_nodes(ca: &Ca) -> Result<quinn::ServerConfig> {
    let own = (ca.authority).issue_server(vec![SERVER_NAME.into()], LIFETIME)?;
    let earlier = ca.lineage.earlier.iter();
    let bridges = Vec::from_iter(earlier.clone().map(|earlier| &earlier.bridge));
    let mut authorities = vec![ca.authority.certificate()];
    authorities.extend(earlier.map(|earlier| &earlier.certificate));
    quic::server_config(&authorities, &own, &bridges).context("cannot set up TLS for nodes")
}

/// Replaces the certificates at each change that `cas` has not seen yet.
pub(crate) async fn keep_current(
    mut cas: watch::Receiver<Arc<Ca>>,
    (endpoint, tunnels): (&quinn::Endpoint, watch::Sender<quinn::ServerConfig>),
    api: &ApiTls,
) -> Infallible {
    while cas.changed().await.is_ok() {
        let ca = cas.borrow_and_update().clone();
        let renewed = for_nodes(&ca).and_then(|config| {
            endpoint.set_server_config(Some(config.clone()));
            tunnels.send_replace(config);
            api.renew(&ca)
        });
        if let Err(error) = renewed {
            tracing::error!(%error, "cannot take up the new CA, and will try again");
            sleep(PAUSE).await;
            cas.mark_changed();
        }
    }
    std::future::pending().await
}

fn acceptor(identity: tls::Identity) -> Result<TlsAcceptor> {
    Ok(Arc::new(tls::server(identity)?).into())
}
