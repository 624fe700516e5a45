//! Secret values, and the placeholders that a task holds in their place.

mod changes;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::{env, fmt};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use memchr::memmem;
use stockade_policy::{Action, Denial};
use stockade_scan::Redactor;
use tokio_util::sync::CancellationToken;

use self::changes::Changes;
pub use self::changes::Loan;
use crate::denial::built_in_denial;
use crate::error::Error;

const VARIABLE_PREFIX: &str = "STOCKADE_SECRET_";
const PLACEHOLDER_PREFIX: &str = "stockade-placeholder-";
/// A task chooses the length of a login, and so the work of searching for it.
const LONGEST_HIDDEN_LOGIN: usize = 256;

/// The name of a secret, which is also the variable that holds its placeholder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretName(String);

impl SecretName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SecretName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let word = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if word && name.len() <= 128 && name.starts_with(|first: char| !first.is_ascii_digit()) {
            return Ok(Self(name.into()));
        }
        Err(Error::setting(
            "the secret's name",
            "it cannot name a variable",
            "use at most 128 letters, digits and `_`, such as GITHUB_TOKEN",
        ))
    }
}

/// A value that can stand in an HTTP header. It does not print.
#[derive(Clone)]
pub struct SecretValue(Arc<str>);

impl SecretValue {
    /// The longest value, in bytes.
    pub const LONGEST: usize = 8 * 1024;

    /// Checks the value of the secret `name`. Space around it is dropped, as HTTP would drop it.
    pub fn new(name: &str, value: &str) -> Result<Self, Error> {
        let value = value.trim_ascii();
        let problem = match value {
            "" => "it is empty",
            _ if value.len() > Self::LONGEST => "it is longer than 8KiB",
            _ if value.contains(char::is_control) => {
                "it holds a line break or another control character"
            }
            _ => return Ok(Self(value.into())),
        };
        Err(Error::setting(
            format!("the secret {name}"),
            problem,
            "a secret is one line of text, sent in an HTTP header",
        ))
    }

    /// The value itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretValue(..)")
    }
}

/// The secret values of one run, by name. A change while it runs reaches all clones.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    first: BTreeMap<String, SecretValue>,
    changes: Arc<Mutex<Changes>>,
}

impl Secrets {
    /// Reads each of `names` from `STOCKADE_SECRET_NAME`. One that is unset or empty is left out.
    pub fn from_env<N: AsRef<str>>(names: impl IntoIterator<Item = N>) -> Result<Self, Error> {
        let mut secrets = Self::default();
        for name in names {
            let (name, variable) = (name.as_ref(), format!("{VARIABLE_PREFIX}{}", name.as_ref()));
            if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
                let value = value.to_str().ok_or_else(|| {
                    Error::setting(&variable, "it is not UTF-8", "a secret is one line of text")
                })?;
                secrets.insert(name, value)?;
            }
        }
        Ok(secrets)
    }

    /// Adds a secret before the run starts, after checking its name and value.
    pub fn insert(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let name: SecretName = name.parse()?;
        self.first
            .insert(name.0.clone(), SecretValue::new(name.as_str(), value)?);
        self.changes = Arc::default();
        Ok(())
    }

    /// Each name with the value that the run started with.
    pub fn values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.first
            .iter()
            .map(|(name, value)| (name.as_str(), value.expose()))
    }
}

/// The secrets that a task may use, each behind a random placeholder.
pub(crate) struct Placeholders {
    placeholders: Vec<Placeholder>,
    values: Secrets,
}

pub(crate) struct Placeholder {
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Placeholders {
    pub(crate) fn new<N: AsRef<str>>(
        usable: impl IntoIterator<Item = N>,
        values: &Secrets,
    ) -> Self {
        let is_set = |name: &N| values.first.contains_key(name.as_ref());
        let placeholder = |name: N| Placeholder {
            name: name.as_ref().into(),
            text: format!("{PLACEHOLDER_PREFIX}{:032x}", rand::random::<u128>()),
        };
        Self {
            placeholders: usable.into_iter().filter(is_set).map(placeholder).collect(),
            values: values.clone(),
        }
    }

    pub(crate) fn all(&self) -> &[Placeholder] {
        &self.placeholders
    }

    /// The names of the secrets whose placeholders are in these headers, and their loans to
    /// `connection`. The caller must have each approved before it calls [`Placeholders::fill`].
    pub(crate) fn find(
        &self,
        headers: &HeaderMap,
        connection: &CancellationToken,
    ) -> Result<(Vec<String>, Vec<Loan>), Denial> {
        let (mut names, mut loans) = (Vec::new(), Vec::new());
        for placeholder in &self.placeholders {
            let has_it = |header: &HeaderValue| placeholder.fill(header.as_bytes(), "").is_some();
            if headers.values().any(has_it) {
                loans.push(self.values.lend(&placeholder.name, connection));
                self.value(&placeholder.name)?;
                names.push(placeholder.name.clone());
            }
        }
        Ok((names, loans))
    }

    /// Swaps the placeholders of these secrets for the values that they have now.
    pub(crate) fn fill(&self, names: &[String], headers: &mut HeaderMap) -> Result<(), Denial> {
        for placeholder in self.all().iter().filter(|it| names.contains(&it.name)) {
            let value = self.value(&placeholder.name)?;
            for header in headers.values_mut() {
                if let Some(filled) = placeholder.fill(header.as_bytes(), value.expose()) {
                    *header = filled;
                }
            }
        }
        Ok(())
    }

    /// Overwrites the values in the response to a request with the headers `sent`. None when the
    /// task has no secret.
    pub(crate) fn redactor(
        &self,
        sent: &HeaderMap,
        connection: &CancellationToken,
        loans: &mut Vec<Loan>,
    ) -> Option<Redactor> {
        let login = sent.get(AUTHORIZATION).filter(|value| value.is_sensitive());
        let login = login.and_then(|value| basic_login(value.as_bytes()));
        let login = login.filter(|login| login.len() <= LONGEST_HIDDEN_LOGIN);
        let has_short = || (self.values.every_value().iter()).any(|(_, value)| is_short(value));
        if login.is_none() || !has_short() {
            let has_any = !self.placeholders.is_empty();
            return has_any.then(|| Redactor::keeping_length(&self.values.patterns()));
        }
        // These patterns are this response's own, and would not find a later value.
        loans.push(self.values.until_renewal(connection));
        let values = self.values.every_value();
        let hidden = values.iter().map(|(_, it)| it.as_bytes()).chain(login);
        let patterns = stockade_scan::Secrets::new(hidden.map(|value| ("", value)));
        Some(Redactor::keeping_length(&patterns))
    }

    fn value(&self, name: &str) -> Result<SecretValue, Denial> {
        self.values.current(name).ok_or_else(|| {
            built_in_denial(
                Action::UseSecret,
                name,
                "the secret was taken away while the task ran",
                "An administrator can give it a new value with `stockade secret set`.",
            )
        })
    }
}

impl Placeholder {
    fn fill(&self, header: &[u8], value: &str) -> Option<HeaderValue> {
        let filled = self.replace(header, value).or_else(|| {
            let login = basic_login(header)?;
            let credentials = self.replace(&STANDARD.decode(login).ok()?, value)?;
            Some(
                [
                    header.get(.."Basic ".len())?,
                    STANDARD.encode(credentials).as_bytes(),
                ]
                .concat(),
            )
        })?;
        let mut value = HeaderValue::from_bytes(&filled).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// Replaces the first occurrence only, so that a request cannot be made to swell.
    fn replace(&self, text: &[u8], value: &str) -> Option<Vec<u8>> {
        let (before, rest) = text.split_at(memmem::find(text, self.text.as_bytes())?);
        Some([before, value.as_bytes(), rest.get(self.text.len()..)?].concat())
    }
}

/// Whether a value has too few base64 digits of its own to be found by them, or shares too much of
/// itself with the digits on either side. The whole login that holds it is then hidden as well.
pub(crate) fn is_short(value: &str) -> bool {
    value.len() < 8
}

/// The base64 of a header that holds Basic authentication.
pub(crate) fn basic_login(header: &[u8]) -> Option<&[u8]> {
    let (scheme, encoded) = header.split_at_checked("Basic ".len())?;
    scheme
        .eq_ignore_ascii_case(b"Basic ")
        .then(|| encoded.trim_ascii())
}
