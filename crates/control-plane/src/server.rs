//! Starts a replica, serves callers and nodes, and stops it.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use stockade_policy::PolicyFolder;
use stockade_protocol::quic;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
};

use crate::{
    ClientSettings, api,
    audit::Action,
    authority::Ca,
    certificates::{self, ApiTls},
    config::{ServerConfig, ServerOptions},
    data_folder,
    error::{Context, Error, Result},
    names::AUTOMATIC,
    node_api,
    plane::Plane,
    state::Content,
    tls, upkeep,
    wire::{NewToken, Role},
};

const DAY: Duration = Duration::from_secs(86_400);
const ADMIN: &str = "admin";
const ADMIN_TOKEN_DAYS: u32 = 90;

/// A replica that has opened its store and its sockets.
pub struct Server {
    plane: Arc<Plane>,
    listener: TcpListener,
    tls: ApiTls,
    /// Has seen the CA that issued the certificates.
    cas: watch::Receiver<Arc<Ca>>,
    endpoint: quinn::Endpoint,
    for_nodes: quinn::ServerConfig,
    admin: ClientSettings,
}

impl Server {
    /// Gets ready to serve, and writes `env` with an administrator's token.
    pub async fn start(config: ServerConfig) -> Result<Self> {
        Self::start_with(config, ServerOptions::default()).await
    }

    /// Like [`Server::start`], with other options than the default ones.
    pub async fn start_with(mut config: ServerConfig, options: ServerOptions) -> Result<Self> {
        let seed = config.policies.take();
        let content = seed.as_ref().map(Content::of).transpose()?;
        if let Some(content) = &content {
            content.vet().await?;
        }
        let (listener, socket) = bind(config.listen).await?;
        config.listen = listener.local_addr().context("cannot listen")?;
        if config.advertise.is_empty() {
            config.advertise.push(own_address(config.listen));
        }
        let hosts = config
            .advertise
            .iter()
            .map(|address| host_of(address))
            .chain(
                options
                    .certificate_names
                    .iter()
                    .map(|name| Ok(name.as_str().into())),
            )
            .collect::<Result<_>>()?;
        data_folder::create(&config.data)?;
        let plane =
            Plane::open(config, options, &seed.unwrap_or_else(PolicyFolder::builtin)).await?;
        if let Some(content) = &content {
            plane.revisions.seed(content).await?;
        }
        let mut cas = plane.authorities.watch();
        let issuer = cas.borrow_and_update().clone();
        let replica = format!("{:?} {}", nix::unistd::gethostname(), plane.config.listen);
        let reset_secret = (issuer.authority).derive_secret(&format!("resets by {replica}"));
        let for_nodes = certificates::for_nodes(&issuer)?;
        let endpoint = quic::listen_with(socket, for_nodes.clone(), &reset_secret)
            .context("cannot listen for nodes")?;
        let (tls, server, ca) = secure_api(&plane.config, &issuer, hosts)?;
        let env = plane.config.data.join("env");
        let admin = ClientSettings {
            server,
            token: admin_token(&plane, &env).await?,
            ca,
        };
        admin.write(&env)?;
        Ok(Self {
            plane,
            listener,
            tls,
            cas,
            endpoint,
            for_nodes,
            admin,
        })
    }

    /// The address of the API, and the token that is in `env`.
    pub fn admin(&self) -> &ClientSettings {
        &self.admin
    }

    /// Serves until `stop`, or until the store fails. Tasks go on running on their nodes.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (to_tunnels, tunnels) = mpsc::channel(1);
        let (for_tunnels, settings) = watch::channel(self.for_nodes);
        let entrances = node_api::Entrances {
            udp: self.endpoint.clone(),
            tunnels,
            settings,
        };
        let serving = async {
            let plane = Arc::clone(&self.plane);
            let callers = pin!(api::serve(
                plane,
                self.listener,
                self.tls.acceptor(),
                to_tunnels
            ));
            let nodes = pin!(node_api::serve(self.plane.node_api(), entrances));
            // Declared after both, so that it is dropped before any connection is.
            let _serving = self.plane.fleet.links.serving();
            tokio::select! {
                failure = upkeep::run(&self.plane) => Err(failure),
                () = callers => Ok(()),
                () = nodes => Ok(()),
                () = stop => Ok(()),
            }
        };
        let outcome = tokio::select! {
            // No connection is accepted between a change of the CA and that of the certificates.
            biased;
            never = certificates::keep_current(self.cas, (&self.endpoint, for_tunnels), &self.tls) => match never {},
            outcome = serving => outcome,
        };
        self.endpoint.close(0u32.into(), b"the server is stopping");
        tokio::time::timeout(Duration::from_millis(200), self.endpoint.wait_idle())
            .await
            .ok();
        // A store that is away must not keep the server from stopping.
        tokio::time::timeout(
            Duration::from_secs(2),
            self.plane.audit.record_counted_refusals(),
        )
        .await
        .ok();
        outcome.and(self.plane.store.flush().await)
    }
}

/// Binds one port for both protocols.
async fn bind(address: SocketAddr) -> Result<(TcpListener, UdpSocket)> {
    let listening = format!("cannot listen on {address}");
    let mut attempts = 100;
    loop {
        attempts -= 1;
        let listener = match TcpListener::bind(address).await {
            // A server that was just stopped may hold the port for a moment more.
            Err(error) if error.kind() == ErrorKind::AddrInUse && attempts > 0 => {
                tokio::time::sleep(Duration::from_millis(30)).await;
                continue;
            }
            listener => listener.context(&listening),
        };
        let listener =
            listener.map_err(|error| error.hint("choose another address with --listen"))?;
        match listener.local_addr().and_then(UdpSocket::bind) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && attempts > 0 => {}
            socket => return Ok((listener, socket.context(format_args!("{listening} (UDP)"))?)),
        }
    }
}

fn own_address(listen: SocketAddr) -> String {
    match nix::unistd::gethostname() {
        Ok(name) if listen.ip().is_unspecified() => format!("{}:{}", name.display(), listen.port()),
        _ => listen.to_string(),
    }
}

fn host_of(address: &str) -> Result<String> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
            Ok(host.trim_matches(['[', ']']).to_owned())
        }
        _ => Err(Error::invalid(format_args!("cannot advertise `{address}`"))
            .hint("write it as HOST:PORT")),
    }
}

/// The API's TLS, with the URL and the CA file by which this host reaches it.
fn secure_api(
    config: &ServerConfig,
    issuer: &Ca,
    mut hosts: Vec<String>,
) -> Result<(ApiTls, String, Option<PathBuf>)> {
    let ServerConfig {
        listen,
        data,
        advertise,
        ..
    } = config;
    if let Some((certificate, key)) = &config.tls {
        let url = format!(
            "https://{}",
            advertise.first().unwrap_or(&listen.to_string())
        );
        let identity = tls::read_identity(certificate, key)?;
        return Ok((ApiTls::fixed(Some(identity))?, url, None));
    }
    if listen.ip().is_loopback() {
        return Ok((ApiTls::fixed(None)?, format!("http://{listen}"), None));
    }
    let mut local = *listen;
    match local {
        SocketAddr::V4(_) if local.ip().is_unspecified() => {
            local.set_ip(Ipv4Addr::LOCALHOST.into())
        }
        SocketAddr::V6(_) if local.ip().is_unspecified() => {
            local.set_ip(Ipv6Addr::LOCALHOST.into())
        }
        _ => {}
    }
    hosts.push(local.ip().to_string());
    let ca = std::path::absolute(data.join("ca.pem")).context("cannot find the data folder")?;
    let tls = ApiTls::issued(issuer, hosts, ca.clone())?;
    Ok((tls, format!("https://{local}"), Some(ca)))
}

/// The token of the last start while a third of its time is left, and otherwise a new one.
///
/// While `admin` is suspended, the token has another name. That lets whoever owns the server back in,
/// and leaves closed what may have been stolen.
async fn admin_token(plane: &Plane, env: &Path) -> Result<String> {
    let lifetime = DAY * ADMIN_TOKEN_DAYS;
    let is_suspended = plane.suspensions.holds(ADMIN).await?;
    if let Some(earlier) = ClientSettings::read(env)
        && let Ok(known) = plane.tokens.check(&earlier.token).await
        && known.token.expires > Timestamp::now() + lifetime / 3
        && (is_suspended || known.token.principal.name == ADMIN)
        && plane.suspensions.check(&known.lineage()).await.is_ok()
    {
        return Ok(earlier.token);
    }
    let name = match is_suspended {
        true => format!("{ADMIN}-{:08x}", rand::random::<u32>()),
        false => ADMIN.into(),
    };
    if is_suspended {
        tracing::warn!("`{ADMIN}` is suspended, so the token in `env` is for `{name}`");
    }
    let admin = NewToken {
        name: name.clone(),
        groups: Vec::new(),
        roles: [Role::Admin, Role::Author, Role::Run, Role::View].into(),
        lifetime_seconds: lifetime.as_secs(),
    };
    let issued = plane.tokens.create(admin, &[]).await?;
    plane
        .audit
        .record(
            Action::TokenCreated,
            AUTOMATIC,
            format!("{} for {name}", issued.id),
        )
        .await;
    Ok(issued.token)
}
