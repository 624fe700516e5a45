//! What a connection's parameters mean.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use nix::unistd::{Uid, User};
use socket2::TcpKeepalive;
use tokio_postgres::{
    Config,
    config::{ChannelBinding, SslNegotiation},
};

use super::{
    parameters::{Environment, Parameters, look_up_password},
    tls::{Mode, Tls},
    url::{invalid, malformed},
};
use crate::error::Result;

/// Where Debian's and Red Hat's libpq look for a server when no host is named.
const SOCKET_FOLDER: &str = "/var/run/postgresql";
const MAX_HOSTS: usize = 32;

pub(super) struct Settings {
    /// There is at least one.
    pub(super) hosts: Vec<Host>,
    pub(super) shuffle: bool,
    pub(super) target: Target,
    /// For each address, from the first packet to the answer to the first query.
    pub(super) connect_timeout: Duration,
    pub(super) keepalive: Option<TcpKeepalive>,
    pub(super) tcp_user_timeout: Option<Duration>,
    /// The user that the server behind a socket must run as.
    pub(super) peer: Option<String>,
    pub(super) tls: Tls,
    login: Config,
    password_file: Option<PathBuf>,
}

pub(super) struct Host {
    /// A name, an address, a socket's folder, or `@` and the name of an abstract one.
    pub(super) name: String,
    /// Given by `hostaddr`, in place of a lookup.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

/// `target_session_attrs`: which servers will do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Settings {
    pub(super) fn parse(url: &str, environment: Environment) -> Result<Self> {
        let parameters = Parameters::gather(url, environment)?;
        let (hosts, tls) = (hosts(&parameters)?, Tls::new(&parameters)?);
        let targets = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        let target = parameters.choice("target_session_attrs", &targets)?;
        let orders = [("disable", false), ("random", true)];
        let usual_timeout = if hosts.len() > 1 { 5 } else { 15 };
        let timeout = positive(&parameters, "connect_timeout")?.unwrap_or(usual_timeout);
        Ok(Self {
            hosts,
            shuffle: parameters.choice("load_balance_hosts", &orders)? == Some(true),
            target: target.unwrap_or(Target::Any),
            connect_timeout: Duration::from_secs(timeout.max(2).into()),
            keepalive: keepalive(&parameters)?,
            tcp_user_timeout: positive(&parameters, "tcp_user_timeout")?
                .map(|time| Duration::from_millis(time.into())),
            peer: parameters.text("requirepeer"),
            login: login(&parameters, tls.mode)?,
            tls,
            password_file: parameters.file("passfile", ".pgpass"),
        })
    }

    /// How to sign in at one host. The password file is read each time, so that it can change.
    pub(super) fn login(&self, host: &Host) -> Result<Config> {
        let mut login = self.login.clone();
        if let (None, Some(file)) = (login.get_password(), &self.password_file) {
            let user = login.get_user().unwrap_or_default();
            let name = match host.name.as_str() {
                SOCKET_FOLDER => "localhost",
                name => name,
            };
            let (port, database) = (host.port.to_string(), login.get_dbname().unwrap_or(user));
            if let Some(password) = look_up_password(file, [name, &port, database, user])? {
                login.password(password);
            }
        }
        Ok(login)
    }
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|name| {
        let list = parameters.text(name);
        Vec::from_iter(
            list.iter()
                .flat_map(|list| list.split(',').map(String::from)),
        )
    });
    let count = names.len().max(addresses.len()).max(1);
    if count > MAX_HOSTS {
        return Err(invalid(format_args!("it has over {MAX_HOSTS} hosts")));
    }
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(invalid("`hostaddr` must have one entry for each `host`"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(invalid(
            "`port` must have one entry, or one for each `host`",
        ));
    }
    let given = |entry: &&String| !entry.is_empty();
    let host = |index: usize| {
        let address = addresses.get(index).filter(given);
        let name = names.get(index).filter(given).or(address);
        let port = match ports.get(index).or(ports.first()).filter(given) {
            Some(port) => port.trim().parse().ok().filter(|port| *port != 0),
            None => Some(5432),
        };
        Ok(Host {
            name: name.map_or(SOCKET_FOLDER, String::as_str).to_owned(),
            address: (address.map(|address| address.parse()).transpose())
                .map_err(|_| invalid("`hostaddr` must be an IP address"))?,
            port: port.ok_or_else(|| malformed("`port` must be a number from 1 to 65535"))?,
        })
    };
    (0..count).map(host).collect()
}

fn login(parameters: &Parameters, mode: Mode) -> Result<Config> {
    let mut login = Config::new();
    let own_name = || Some(User::from_uid(Uid::effective()).ok()??.name);
    let user = parameters.text("user").or_else(own_name);
    login.user(user.ok_or_else(|| invalid("it names no `user`"))?);
    if let Some(password) = parameters.bytes("password") {
        login.password(password);
    }
    if let Some(database) = parameters.text("dbname") {
        login.dbname(database);
    }
    if let Some(options) = parameters.text("options") {
        login.options(options);
    }
    let name = parameters.text("application_name");
    let name = name.or(parameters.text("fallback_application_name"));
    login.application_name(name.unwrap_or("stockade".into()));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        login.channel_binding(binding);
    }
    let negotiations = [("postgres", false), ("direct", true)];
    if parameters.choice("sslnegotiation", &negotiations)? == Some(true) {
        if mode < Mode::Require {
            return Err(invalid(
                "`sslnegotiation=direct` needs `sslmode=require`, or a stricter mode",
            ));
        }
        login.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(login)
}

/// By default a host that has vanished is noticed within half a minute.
fn keepalive(parameters: &Parameters) -> Result<Option<TcpKeepalive>> {
    let seconds = |name: &str, usual: u32| -> Result<Duration> {
        let seconds = positive(parameters, name)?.unwrap_or(usual);
        Ok(Duration::from_secs(seconds.into()))
    };
    let keepalive = TcpKeepalive::new()
        .with_time(seconds("keepalives_idle", 15)?)
        .with_interval(seconds("keepalives_interval", 5)?)
        .with_retries(positive(parameters, "keepalives_count")?.unwrap_or(3));
    Ok((parameters.number::<i32>("keepalives")? != Some(0)).then_some(keepalive))
}

/// Zero and less ask for the default.
fn positive(parameters: &Parameters, name: &str) -> Result<Option<u32>> {
    let number = parameters.number::<i32>(name)?;
    Ok(number.filter(|number| *number > 0).map(i32::unsigned_abs))
}
