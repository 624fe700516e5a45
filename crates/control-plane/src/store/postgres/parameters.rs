//! libpq's parameters, and where it finds those that a URL leaves out: a service file, `PG*`
//! variables and a password file.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::url::{self, Pair, invalid, malformed};
use crate::error::{Context, Error, Result};

/// Each parameter that is honoured, with its environment variable.
const KNOWN: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

/// Parameters that change nothing here. Text is always UTF-8, PostgreSQL no longer compresses TLS,
/// and the others count only once GSSAPI or an encrypted key is in use, which is an error.
const WITHOUT_EFFECT: &[&str] = &[
    "client_encoding",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "max_protocol_version",
    "sslcompression",
    "sslpassword",
];

/// Parameters that are refused unless they have one of these values, with their variables.
const LIMITED: &[(&str, &str, &[&str])] = &[
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", &["3.0"]),
    ("oauth_client_id", "", &[]),
    ("oauth_client_secret", "", &[]),
    ("oauth_issuer", "", &[]),
    ("oauth_scope", "", &[]),
    ("replication", "", &["0", "false", "no", "off"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("scram_client_key", "", &[]),
    ("scram_server_key", "", &[]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow", "disable"]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("sslkeylogfile", "", &[]),
];

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A connection's parameters from all sources. An empty value counts as none.
pub(super) struct Parameters {
    values: BTreeMap<String, Vec<u8>>,
    home: Option<PathBuf>,
    /// Whether `sslrootcert` can only have come from a variable.
    pub(super) inherits_roots: bool,
}

impl Parameters {
    pub(super) fn gather(url: &str, environment: Environment) -> Result<Self> {
        let mut parameters = Self {
            values: checked(url::parse(url)?)?,
            home: environment("HOME").map(PathBuf::from),
            inherits_roots: false,
        };
        if let Some(service) = parameters.text("service").or(environment("PGSERVICE")) {
            let pairs = parameters.service(&service, environment)?;
            parameters.fill_in(checked(pairs)?);
        }
        parameters.inherits_roots = parameters.text("sslrootcert").is_none();
        let variables = LIMITED.iter().map(|(name, variable, _)| (*name, *variable));
        let set = variables
            .chain(KNOWN.iter().copied())
            .filter(|(_, variable)| !variable.is_empty())
            .filter_map(|(name, variable)| Some((name.into(), environment(variable)?.into())));
        parameters.fill_in(set);
        for (name, _, allowed) in LIMITED {
            let value = parameters.text(name);
            if value.is_some_and(|value| !allowed.contains(&value.as_str())) {
                return Err(unsupported(name, allowed));
            }
        }
        Ok(parameters)
    }

    fn fill_in(&mut self, defaults: impl IntoIterator<Item = Pair>) {
        for (name, value) in defaults {
            self.values.entry(name).or_insert(value);
        }
    }

    /// The pairs in one section of the user's service file, or else of the system's.
    fn service(&self, service: &str, environment: Environment) -> Result<Vec<Pair>> {
        let own = environment("PGSERVICEFILE").map(PathBuf::from);
        let system = environment("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
        let files = [
            own.or_else(|| self.in_home(".pg_service.conf")),
            Some(Path::new(&system).join("pg_service.conf")),
        ];
        let heading = format!("[{service}]");
        for file in files.iter().flatten().filter(|file| file.exists()) {
            let text = read("service", file)?;
            let mut lines = text.lines().map(str::trim);
            if lines.any(|line| line == heading) {
                let section = lines.take_while(|line| !line.starts_with('['));
                return section
                    .filter(|line| !line.is_empty() && !line.starts_with('#'))
                    .map(|line| line.split_once('='))
                    .map(|pair| pair.map(|(name, value)| (name.into(), value.into())))
                    .collect::<Option<_>>()
                    .ok_or_else(|| invalid("a line of its `service` has no ="));
            }
        }
        Err(invalid("no service file defines its `service`")
            .hint("define it in ~/.pg_service.conf, or in the file that PGSERVICEFILE names"))
    }

    pub(super) fn bytes(&self, name: &str) -> Option<&[u8]> {
        let value = self.values.get(name)?;
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes(name)?).into_owned())
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let number = self.text(name).map(|text| text.trim().parse()).transpose();
        number.map_err(|_| invalid(format_args!("`{name}` must be a whole number")))
    }

    /// The meaning of a parameter that is one of a few words.
    pub(super) fn choice<T: Copy>(&self, name: &str, words: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.text(name) else {
            return Ok(None);
        };
        let found = words
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(&value));
        found.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
            let words: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            invalid(format_args!("`{name}` must be one of {}", words.join(", ")))
        })
    }

    /// The file that a parameter names, or else its usual file in the home folder, if that exists.
    pub(super) fn file(&self, name: &str, usual: &str) -> Option<PathBuf> {
        let named = self.text(name).map(PathBuf::from);
        named.or_else(|| self.in_home(usual))
    }

    pub(super) fn in_home(&self, file: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(file)).filter(|file| file.exists())
    }
}

/// Refuses unknown names, and translates older spellings.
fn checked(pairs: Vec<Pair>) -> Result<BTreeMap<String, Vec<u8>>> {
    let (mut values, mut follows_password) = (BTreeMap::new(), false);
    for (name, value) in pairs {
        let (name, value) = match (name.as_str(), value.as_slice()) {
            ("ssl", b"true") | ("requiressl", b"1") => ("sslmode".into(), "require".into()),
            ("requiressl", _) => ("sslmode".into(), "prefer".into()),
            ("keepalives_retries", _) => ("keepalives_count".into(), value),
            _ => (name, value),
        };
        let is_known = KNOWN.iter().any(|(known, _)| *known == name)
            || LIMITED.iter().any(|(known, ..)| *known == name)
            || WITHOUT_EFFECT.contains(&name.as_str());
        match is_known {
            true => {}
            // Its name may be the rest of the password.
            false if follows_password => {
                return Err(malformed("the parameter after the password is unknown"));
            }
            false if url::is_plain_name(&name) => {
                return Err(invalid(format_args!("`{name}` is not a parameter")));
            }
            false => return Err(malformed("a parameter has an unknown name")),
        }
        follows_password = name.ends_with("password");
        values.insert(name, value);
    }
    Ok(values)
}

fn unsupported(name: &str, allowed: &[&str]) -> Error {
    let hint = match allowed {
        [] => "leave it out".to_owned(),
        _ => format!("leave it out, or use one of {}", allowed.join(", ")),
    };
    Error::invalid(format_args!(
        "Stockade cannot honour the database parameter `{name}`"
    ))
    .hint(hint)
}

pub(super) fn read(parameter: &str, file: &Path) -> Result<String> {
    std::fs::read_to_string(file).context(reading(parameter, file))
}

pub(super) fn reading(parameter: &str, file: &Path) -> String {
    format!("cannot read {}, the file of `{parameter}`", file.display())
}

/// The password on the first line of a password file that matches host, port, database and user.
pub(super) fn look_up_password(file: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    // libpq does not use a file that others can read.
    match file.metadata() {
        Ok(metadata) if metadata.mode() & 0o077 == 0 => {}
        Ok(_) => {
            tracing::warn!(file = %file.display(), "the password file is ignored, because its mode is not 0600");
            return Ok(None);
        }
        Err(_) => return Ok(None),
    }
    let text = read("passfile", file)?;
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    Ok(lines.map(split_fields).find_map(|fields| {
        let mut pairs = fields.iter().zip(wanted);
        let matches = pairs.all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    }))
}

fn split_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
