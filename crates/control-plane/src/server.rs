//! Starts a replica, serves callers and nodes, and stops it.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use stockade_policy::PolicyFolder;
use stockade_protocol::{Blob, pki::SERVER_NAME, quic};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{
    ClientSettings, api,
    audit::Action,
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
/// A replica's certificates are made at each start. Some clients accept none that lasts longer.
const SERVER_CERTIFICATE_DAYS: u32 = 800;
const ADMIN_TOKEN_DAYS: u32 = 90;

/// A replica that has opened its store and its sockets.
pub struct Server {
    plane: Arc<Plane>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    endpoint: quinn::Endpoint,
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
            .collect::<Result<_>>()?;
        data_folder::create(&config.data)?;
        let plane =
            Plane::open(config, options, &seed.unwrap_or_else(PolicyFolder::builtin)).await?;
        if let Some(content) = &content {
            plane.revisions.seed(content).await?;
        }
        let own = plane
            .authority
            .issue_server(vec![SERVER_NAME.into()], DAY * SERVER_CERTIFICATE_DAYS)?;
        let replica = format!("{:?} {}", nix::unistd::gethostname(), plane.config.listen);
        let reset_secret = plane
            .authority
            .derive_secret(&format!("resets by {replica}"));
        let endpoint = quic::listen(socket, plane.authority.certificate(), &own, &reset_secret)
            .context("cannot listen for nodes")?;
        let (tls, server, ca) = secure_api(&plane, hosts)?;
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
            endpoint,
            admin,
        })
    }

    /// The address of the API, and the token that is in `env`.
    pub fn admin(&self) -> &ClientSettings {
        &self.admin
    }

    /// Serves until `stop`, or until the store fails. Tasks go on running on their nodes.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let outcome = tokio::select! {
            failure = upkeep::run(&self.plane) => Err(failure),
            () = api::serve(Arc::clone(&self.plane), self.listener, self.tls) => Ok(()),
            () = node_api::serve(self.plane.node_api(), self.endpoint.clone()) => Ok(()),
            () = stop => Ok(()),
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
    plane: &Plane,
    mut hosts: Vec<String>,
) -> Result<(Option<TlsAcceptor>, String, Option<PathBuf>)> {
    let ServerConfig {
        listen,
        data,
        advertise,
        ..
    } = &plane.config;
    let acceptor = |identity| tls::server(identity).map(|config| Some(Arc::new(config).into()));
    if let Some((certificate, key)) = &plane.config.tls {
        let url = format!(
            "https://{}",
            advertise.first().unwrap_or(&listen.to_string())
        );
        return Ok((acceptor(tls::read_identity(certificate, key)?)?, url, None));
    }
    if listen.ip().is_loopback() {
        return Ok((None, format!("http://{listen}"), None));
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
    let identity = plane
        .authority
        .issue_server(hosts, DAY * SERVER_CERTIFICATE_DAYS)?;
    let ca = std::path::absolute(data.join("ca.pem")).context("cannot find the data folder")?;
    data_folder::write(&ca, &pem(plane.authority.certificate()))?;
    Ok((
        acceptor(identity.to_rustls())?,
        format!("https://{local}"),
        Some(ca),
    ))
}

fn pem(certificate: &Blob) -> String {
    let lines: Vec<_> = certificate
        .0
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line))
        .collect();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        lines.join("\n")
    )
}

/// The token of the last start while a third of its time is left, and otherwise a new one.
async fn admin_token(plane: &Plane, env: &Path) -> Result<String> {
    let lifetime = DAY * ADMIN_TOKEN_DAYS;
    if let Some(earlier) = ClientSettings::read(env)
        && let Ok(known) = plane.tokens.check(&earlier.token).await
        && known.expires > Timestamp::now() + lifetime / 3
    {
        return Ok(earlier.token);
    }
    let admin = NewToken {
        name: "admin".into(),
        groups: Vec::new(),
        roles: [Role::Admin, Role::Author, Role::Run, Role::View].into(),
        lifetime_seconds: lifetime.as_secs(),
    };
    let issued = plane.tokens.create(admin).await?;
    plane
        .audit
        .record(
            Action::TokenCreated,
            AUTOMATIC,
            format!("{} for admin", issued.id),
        )
        .await;
    Ok(issued.token)
}
