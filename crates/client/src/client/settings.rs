//! The variables that lead to a control plane, and the `env` file that sets them.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, Result},
    private_file,
};

const SERVER: &str = "STOCKADE_SERVER";
const TOKEN: &str = "STOCKADE_TOKEN";
const CA: &str = "STOCKADE_CA";

/// Where a control plane is, and who calls it.
#[derive(Clone)]
pub struct ClientSettings {
    /// The API's URL.
    pub server: String,
    /// An API token or a JWT.
    pub token: String,
    /// A PEM file of the CAs to trust in place of the host's.
    pub ca: Option<PathBuf>,
}

impl ClientSettings {
    /// The token is empty if it is not set.
    pub(super) fn from_env() -> Option<Self> {
        Self::from_variables(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    /// Reads a file that [`ClientSettings::write`] wrote.
    pub fn read(env: &Path) -> Option<Self> {
        let text = std::fs::read_to_string(env).ok()?;
        let variable = |name: &str| {
            let value = text
                .lines()
                .find_map(|line| line.strip_prefix(&format!("export {name}=")))?;
            let quoted = value
                .strip_prefix('\'')
                .and_then(|value| value.strip_suffix('\''));
            Some(quoted.unwrap_or(value).replace(r"'\''", "'"))
        };
        Self::from_variables(variable).filter(|settings| !settings.token.is_empty())
    }

    /// Writes `export` lines for a shell, with mode 0600.
    pub fn write(&self, env: &Path) -> Result<()> {
        let ca = self.ca.as_ref().map(|ca| ca.display().to_string());
        let variables = [
            (SERVER, Some(&self.server)),
            (TOKEN, Some(&self.token)),
            (CA, ca.as_ref()),
        ];
        let lines = variables.iter().filter_map(|(name, value)| {
            Some(format!("export {name}={}\n", quote(value.as_ref()?)))
        });
        private_file::write(env, &lines.collect::<String>())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let set = |name| variable(name).filter(|value| !value.is_empty());
        Some(Self {
            server: set(SERVER)?,
            token: set(TOKEN).unwrap_or_default().trim().to_owned(),
            ca: set(CA).map(PathBuf::from),
        })
    }
}

pub(super) fn no_token() -> Error {
    Error::invalid(format_args!("{SERVER} is set, but {TOKEN} is not")).hint(format_args!(
        "run `stockade login`, set {TOKEN}, or unset {SERVER} to work on this host"
    ))
}

fn quote(value: &str) -> String {
    match value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
    {
        true => value.to_owned(),
        false => format!("'{}'", value.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_what_was_written() {
        let folder = tempfile::tempdir().unwrap();
        let (env, ca) = (folder.path().join("env"), "/it's $(echo a) b/ca.pem");
        let settings = ClientSettings {
            server: "https://[::1]:1".into(),
            token: "secret".into(),
            ca: Some(ca.into()),
        };
        settings.write(&env).unwrap();
        assert_eq!(ClientSettings::read(&env).unwrap().ca, settings.ca);
        let script = r#". "$0"; printf %s "$STOCKADE_SERVER $STOCKADE_CA""#;
        let shell = std::process::Command::new("sh")
            .args(["-c", script])
            .arg(env)
            .output();
        assert_eq!(
            shell.unwrap().stdout,
            format!("https://[::1]:1 {ca}").as_bytes()
        );
    }
}
