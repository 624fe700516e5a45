//! Grants that undo the sandbox. They are judged by their names alone: no file is opened.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::view::{Cell, Terms, View};
use crate::action::Action;
use crate::cedar::{Formula, Kind, Rule};
use crate::decider::Decider;
use crate::invalid::{Invalid, printable};
use crate::name::{FindingKind, SandboxPath};
use crate::regions::NOWHERE;
use crate::set::PolicySet;

/// Something that a task is allowed, and that lets it out of the sandbox or take secrets with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Danger {
    /// What sort of danger it is.
    pub kind: DangerKind,
    /// The id of the permit that allows it.
    pub policy: String,
    /// What the permit does, as in "exposes credentials: /root/.ssh".
    pub message: String,
}

/// The sorts of danger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DangerKind {
    /// It can read a home's credential folders, or the host's keys.
    Credentials,
    /// It can see the socket of a container engine or of systemd.
    EngineSocket,
    /// It can write where the host runs code from.
    HostCode,
    /// It can reach any host, or all of a top-level domain.
    AnyHost,
    /// A secret may be sent to any host that the task can reach.
    SecretToAnyHost,
    /// Outputs that hold a secret are delivered.
    SecretsReleased,
    /// It can read Stockade's own settings, keys or stored files.
    StockadeFiles,
    /// It can reach every port of the host itself.
    AnyLocalPort,
}

impl DangerKind {
    /// Its name in JSON, and in a comment that accepts it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Credentials => "credentials",
            Self::EngineSocket => "engine-socket",
            Self::HostCode => "host-code",
            Self::AnyHost => "any-host",
            Self::SecretToAnyHost => "secret-to-any-host",
            Self::SecretsReleased => "secrets-released",
            Self::StockadeFiles => "stockade-files",
            Self::AnyLocalPort => "any-local-port",
        }
    }

    /// How to avoid it.
    pub fn hint(self) -> &'static str {
        match self {
            Self::Credentials => "permit a narrower folder; to call an API, use `useSecret`",
            Self::EngineSocket => {
                "permit a narrower folder; whoever can use that socket is root on the host"
            }
            Self::HostCode => "let the task write to /output, or to a folder that holds only data",
            Self::AnyHost => "name the hosts, as in `resource == Host::\"api.example.com\"`",
            Self::SecretToAnyHost => "add `when { context.host == Host::\"api.example.com\" }`",
            Self::SecretsReleased => {
                "keep secrets out of outputs, or fetch the file from the quarantine"
            }
            Self::StockadeFiles => "permit a narrower folder, or forbid this one",
            Self::AnyLocalPort => "name the port, as in `when { context.port == 5432 }`",
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Credentials => "exposes credentials",
            Self::EngineSocket => "exposes a socket that controls the host",
            Self::HostCode => "allows writing where the host runs code from",
            Self::AnyHost => "allows any host",
            Self::SecretToAnyHost => "lets a secret go to any permitted host",
            Self::SecretsReleased => "releases outputs with this finding",
            Self::StockadeFiles => "exposes Stockade's own settings or data",
            Self::AnyLocalPort => "allows every port of the host itself",
        }
    }
}

/// Places that must stay closed, in lists separated by spaces.
struct Places {
    kind: DangerKind,
    action: Action,
    absolute: &'static str,
    in_home: &'static str,
    /// Dangerous only when a policy names them, in whatever folder.
    when_named: &'static str,
}

const PLACES: [Places; 4] = [
    Places {
        kind: DangerKind::Credentials,
        action: Action::Read,
        absolute: "/run/secrets /var/run/secrets /var/lib/kubelet",
        in_home: ".ssh .aws .azure .config/gcloud .kube .docker .gnupg .netrc .git-credentials .npmrc \
                  .pypirc .cargo/credentials .cargo/credentials.toml .config/gh .password-store .pgpass \
                  .vault-token .local/share/keyrings .mozilla .config/google-chrome .config/chromium",
        // Unix permissions close the host's own keys in a grant of /etc.
        when_named: "etc/shadow etc/gshadow etc/ssh etc/ssl/private etc/pki/tls/private etc/kubernetes \
                     .ssh .aws .azure .config/gcloud .kube .docker .gnupg .netrc .git-credentials",
    },
    Places {
        kind: DangerKind::EngineSocket,
        action: Action::Read,
        absolute: "/run/docker.sock /var/run/docker.sock /run/containerd /var/run/containerd /run/podman \
                   /var/run/podman /run/crio /var/run/crio /run/k3s /var/lib/lxd /var/lib/incus \
                   /var/snap/lxd/common/lxd /run/user /run/systemd/private /run/dbus /var/run/dbus",
        in_home: "",
        when_named: "docker.sock podman.sock containerd.sock crio.sock",
    },
    Places {
        kind: DangerKind::HostCode,
        action: Action::Write,
        absolute: "/usr /bin /sbin /lib /lib32 /lib64 /etc /boot /var/spool/cron /var/lib/dpkg /run/systemd",
        in_home: ".bashrc .bash_profile .bash_login .profile .zshrc .zshenv .zprofile .gitconfig .ssh bin \
                  .config/autostart .config/systemd .config/fish .config/git .local/bin .local/lib \
                  .cargo/bin .cargo/config.toml .rustup .nvm .pyenv",
        when_named: ".git .bashrc .profile .zshrc site-packages",
    },
    Places {
        kind: DangerKind::StockadeFiles,
        action: Action::Read,
        absolute: "/var/lib/stockade /var/lib/stockade-node /var/lib/stockade-server",
        in_home: ".config/stockade .local/state/stockade .cache/stockade",
        when_named: "etc/stockade .config/stockade .local/state/stockade .cache/stockade",
    },
];

/// The names of the host itself, each with its address.
const LOOPBACK: [(&str, IpAddr); 3] = [
    ("localhost", IpAddr::V4(Ipv4Addr::LOCALHOST)),
    ("127.0.0.1", IpAddr::V4(Ipv4Addr::LOCALHOST)),
    ("::1", IpAddr::V6(Ipv6Addr::LOCALHOST)),
];

/// Ports that no service is known by. A policy that allows them all has not chosen its ports.
const ARBITRARY_PORTS: [u16; 3] = [4, 30_011, 65_521];

impl PolicySet {
    /// The dangers of what a task may get, for any caller and on any node.
    pub fn dangers(&self, task: &str, other_homes: &[SandboxPath]) -> Result<Vec<Danger>, Invalid> {
        let slice = self.slice(self.task(Some(task))?);
        let view = View::new(&slice, None);
        Ok(view
            .dangers(other_homes)
            .into_iter()
            .map(|(danger, _)| danger)
            .collect())
    }
}

impl Decider {
    /// The dangers of what this task gets, for this caller and node.
    ///
    /// `/root` and the folders in `/home` count as homes, and so do `other_homes`.
    pub fn dangers(&self, other_homes: &[SandboxPath]) -> Vec<Danger> {
        self.view()
            .dangers(other_homes)
            .into_iter()
            .map(|(danger, _)| danger)
            .collect()
    }

    pub(super) fn view(&self) -> View<'_> {
        let mut view = View::with_root(self.slice(), Some(self.parties()), self.is_in_image());
        view.now = Some(self.moment());
        view
    }
}

/// For each sort of danger and each permit, what that permit opens.
type Found<'a> = BTreeMap<(DangerKind, &'a str), (&'a Rule, Vec<String>)>;

impl<'a> View<'a> {
    pub(super) fn dangers(&self, other_homes: &[SandboxPath]) -> Vec<(Danger, &'a Rule)> {
        let mut found = Found::new();
        let homes = self.homes(other_homes);
        for places in &PLACES {
            for cell in self.sensitive(places, &homes).into_iter().map(Cell::Path) {
                if self.is_on_host(&cell) {
                    note(
                        &mut found,
                        places.kind,
                        &self.terms(places.action, &cell),
                        &cell,
                    );
                }
            }
        }
        for cell in self
            .cells(Action::Request)
            .iter()
            .filter(|cell| is_any_host(cell))
        {
            note(
                &mut found,
                DangerKind::AnyHost,
                &self.terms(Action::Request, cell),
                cell,
            );
            note(
                &mut found,
                DangerKind::AnyHost,
                &self.terms(Action::Connect, cell),
                cell,
            );
        }
        for cell in &self.cells(Action::UseSecret) {
            let anywhere = self
                .query(Action::UseSecret, cell)
                .with("host", Kind::Host.uid(NOWHERE));
            let rules = anywhere.conditions(&self.rules_at(Action::UseSecret, cell));
            note(
                &mut found,
                DangerKind::SecretToAnyHost,
                &Terms {
                    rules,
                    unreadable: None,
                },
                cell,
            );
        }
        if !self.slice.rules(Action::ReachPrivate).is_empty() {
            for (name, address) in LOOPBACK {
                let cell = Cell::Entity(name.into());
                let terms = self.on_every_port(&cell, address);
                note(&mut found, DangerKind::AnyLocalPort, &terms, &cell);
            }
        }
        let secret = Cell::Entity(FindingKind::Secret.to_string());
        note(
            &mut found,
            DangerKind::SecretsReleased,
            &self.terms(Action::Release, &secret),
            &secret,
        );
        found
            .into_iter()
            .map(|((kind, _), (rule, opened))| (danger(kind, rule, &opened), rule))
            .collect()
    }

    /// The permits of `reachPrivate` that open a host's address where every port can be reached.
    fn on_every_port(&self, cell: &Cell, address: IpAddr) -> Terms<'a> {
        let ask = |action, port| {
            let query = self.query(action, cell).with_port(port);
            query
                .with_address(address)
                .conditions(&self.rules_at(action, cell))
        };
        let open = ARBITRARY_PORTS.map(|port| {
            let (connect, request) = (ask(Action::Connect, port), ask(Action::Request, port));
            let permitted = Formula::any([connect.permitted(), request.allowed()]);
            Formula::all([
                permitted,
                connect.blocked().not(),
                ask(Action::ReachPrivate, port).allowed(),
            ])
        });
        let [port, ..] = ARBITRARY_PORTS;
        let mut rules = ask(Action::ReachPrivate, port);
        let everywhere = Formula::all(open);
        for (_, when) in &mut rules.permits {
            *when = Formula::all([when.clone(), everywhere.clone()]);
        }
        Terms {
            rules,
            unreadable: None,
        }
    }

    /// The homes that the policies name, and a stand-in for the others.
    fn homes(&self, others: &[SandboxPath]) -> BTreeSet<String> {
        let mut homes: BTreeSet<_> = others.iter().map(SandboxPath::to_string).collect();
        homes.insert("/root".into());
        for parent in ["/home", "/var/home"] {
            let users = self.paths.named.keys().filter_map(|path| {
                path.as_path()
                    .strip_prefix(parent)
                    .ok()?
                    .iter()
                    .next()?
                    .to_str()
            });
            homes.extend(users.chain(["*"]).map(|user| format!("{parent}/{user}")));
        }
        homes
    }

    /// The paths to ask about: each of `places`, and each named path beneath one.
    fn sensitive(&self, places: &Places, homes: &BTreeSet<String>) -> Vec<SandboxPath> {
        let in_homes = places
            .in_home
            .split_whitespace()
            .flat_map(|name| homes.iter().map(move |home| format!("{home}/{name}")));
        let fixed: Vec<String> = in_homes
            .chain(places.absolute.split_whitespace().map(Into::into))
            .collect();
        let lookup: BTreeSet<&str> = fixed.iter().map(String::as_str).collect();
        let named = self.paths.named.keys().filter(|path| {
            let text = format!("{path}/");
            let public = places.action == Action::Read
                && (text.ends_with("/known_hosts/") || text.ends_with(".pub/"));
            let marked = places
                .when_named
                .split_whitespace()
                .any(|name| text.contains(&format!("/{name}/")));
            !public && (marked || path.ancestors().any(|folder| lookup.contains(folder)))
        });
        fixed
            .iter()
            .filter_map(|path| path.parse().ok())
            .chain(named.cloned())
            .collect()
    }
}

fn is_any_host(cell: &Cell) -> bool {
    let Cell::Entity(id) = cell else { return false };
    let top_level = |domain: &str| {
        domain.len() == 2
            || [
                "com", "net", "org", "info", "biz", "dev", "app", "xyz", "cloud",
            ]
            .contains(&domain)
    };
    *cell == Cell::unnamed() || id.strip_prefix('.').is_some_and(top_level)
}

fn note<'a>(found: &mut Found<'a>, kind: DangerKind, terms: &Terms<'a>, cell: &Cell) {
    for (rule, _) in terms.effective() {
        let (_, opened) = found.entry((kind, &rule.id)).or_insert((rule, Vec::new()));
        opened.push(cell.label());
    }
}

fn danger(kind: DangerKind, rule: &Rule, opened: &[String]) -> Danger {
    let mut seen = BTreeSet::new();
    let opened = opened.iter().map(String::as_str);
    let opened: Vec<_> = opened.filter(|label| seen.insert(*label)).collect();
    let (listed, rest) = opened.split_at(opened.len().min(3));
    let more = if rest.is_empty() {
        String::new()
    } else {
        format!(" and {} more", rest.len())
    };
    let message = printable(&format!("{}: {}{more}", kind.verb(), listed.join(", ")));
    Danger {
        kind,
        policy: rule.id.clone(),
        message,
    }
}
