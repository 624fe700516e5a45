//! What a registry is sent to log in, and what must not come back from it.

use std::collections::BTreeSet;
use std::sync::Mutex;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use stockade_policy::Registry;
use stockade_scan::Redactor;
use tokio_util::sync::CancellationToken;

use crate::lock::lock;
use crate::rejection::Rejection;
use crate::secrets::{Loan, Secrets, basic_login, is_short};

/// One registry's credential.
pub(super) struct Credential {
    registry: Registry,
    source: Source,
    /// The telling part of each value that has been sent.
    hidden: Mutex<BTreeSet<Vec<u8>>>,
    patterns: stockade_scan::Secrets,
}

pub(super) enum Source {
    /// The user and password of the registry's URL.
    Url(String),
    /// The run's secret of this name, whose value may change.
    Secret(String, Secrets),
}

impl Credential {
    pub(super) fn new(registry: Registry, source: Source) -> Self {
        Self {
            registry,
            source,
            hidden: Mutex::default(),
            patterns: stockade_scan::Secrets::default(),
        }
    }

    /// The `Authorization` to send now. From here on every [`Credential::redactor`] hides it.
    pub(super) fn header(&self) -> Result<Option<HeaderValue>, Rejection> {
        let value = match &self.source {
            Source::Url(value) => value.clone(),
            Source::Secret(name, secrets) => match secrets.current(name) {
                Some(value) => value.expose().to_owned(),
                None => {
                    return Err(Rejection::Upstream(format!(
                        "the registry needs the secret {name}, which is not set"
                    )));
                }
            },
        };
        let (header, telling) = authorization(self.registry, &value);
        let login = basic_login(header.as_bytes()).filter(|_| is_short(telling));
        self.hide(login.into_iter().chain([telling.as_bytes()]));
        let mut header = HeaderValue::try_from(header).ok();
        header.iter_mut().for_each(|it| it.set_sensitive(true));
        Ok(header)
    }

    pub(super) fn redactor(&self) -> Redactor {
        Redactor::keeping_length(&self.patterns)
    }

    /// Has `connection` closed if the use of the registry's secret is ended.
    pub(super) fn lend(&self, connection: &CancellationToken) -> Option<Loan> {
        match &self.source {
            Source::Url(_) => None,
            Source::Secret(name, secrets) => Some(secrets.lend(name, connection)),
        }
    }

    fn hide<'a>(&self, values: impl Iterator<Item = &'a [u8]>) {
        let mut hidden = lock(&self.hidden);
        let known = hidden.len();
        hidden.extend(values.map(<[u8]>::to_vec));
        if hidden.len() > known {
            let name = self.registry.as_str();
            self.patterns.replace(hidden.iter().map(|it| (name, it)));
        }
    }
}

/// The header for a value, and the part of the value that is secret. `user:password` is sent as Basic
/// authentication, and a token as each registry expects it.
fn authorization(registry: Registry, value: &str) -> (String, &str) {
    let basic = |pair: &str| format!("Basic {}", STANDARD.encode(pair));
    match (value.split_once(':'), registry) {
        (Some((user, "")), _) => (basic(value), user),
        (Some((_, password)), _) => (basic(value), password),
        (None, Registry::Pypi) => (basic(&format!("__token__:{value}")), value),
        (None, Registry::Npm | Registry::Go | Registry::Apt) => (format!("Bearer {value}"), value),
        (None, Registry::Cargo) => (value.into(), value),
    }
}
