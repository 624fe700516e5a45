//! The file in which `stockade login` keeps a session with one server.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use stockade_protocol::Blob;

use crate::{
    error::{Context, Error, Result},
    private_file,
    wire::Session,
};

/// A token is renewed this long before it expires, or halfway if it is shorter than twice that.
const RENEW_AHEAD: SignedDuration = SignedDuration::from_secs(60);

/// The variable that names a user's folder, and the place for programs' state beneath that.
const USUAL_STATE: (&str, &str) = if cfg!(windows) {
    ("LOCALAPPDATA", "")
} else {
    ("HOME", ".local/state")
};

/// A session, with its times by this host's clock.
#[derive(Deserialize, Serialize)]
pub(super) struct Login {
    pub(super) provider: String,
    pub(super) caller: String,
    pub(super) token: String,
    pub(super) renew_at: Timestamp,
    pub(super) expires: Timestamp,
    pub(super) refresh_token: Option<String>,
}

impl Login {
    pub(super) fn new(provider: String, session: Session) -> Self {
        let lifetime = SignedDuration::from_secs(session.expires_in.into());
        let expires = Timestamp::now() + lifetime;
        Self {
            provider,
            caller: session.caller,
            token: session.token,
            renew_at: expires - RENEW_AHEAD.min(lifetime / 2),
            expires,
            refresh_token: session.refresh_token,
        }
    }
}

#[derive(Clone)]
pub(super) struct LoginFile {
    folder: PathBuf,
    path: PathBuf,
}

impl LoginFile {
    /// Each server has its own, so a token is never sent to another.
    pub(super) fn of(server: &Url) -> Result<Self> {
        let named = |name| {
            let path = PathBuf::from(std::env::var_os(name)?);
            path.is_absolute().then_some(path)
        };
        let (variable, beneath) = USUAL_STATE;
        let state = named("XDG_STATE_HOME").or_else(|| Some(named(variable)?.join(beneath)));
        let state = state.ok_or_else(|| {
            Error::invalid("there is no folder for a login")
                .hint(format_args!("set {variable} or XDG_STATE_HOME"))
        })?;
        let name = Blob::sha256(server.as_str().trim_end_matches('/').as_bytes()).hex();
        let folder = state.join("stockade/logins");
        let path = folder.join(format!("{name:.32}.json"));
        Ok(Self { folder, path })
    }

    pub(super) fn exists(&self) -> bool {
        self.path.exists()
    }

    pub(super) fn read(&self) -> Result<Option<Login>> {
        let reading = format!("cannot read {}", self.path.display());
        match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => serde_json::from_slice(&text.context(&reading)?)
                .context(&reading)
                .map_err(|error| error.hint("run `stockade login` again")),
        }
    }

    pub(super) fn write(&self, login: &Login) -> Result<()> {
        private_file::write(&self.path, &serde_json::to_string(login)?)
    }

    pub(super) fn remove(&self) -> Result<()> {
        fs::remove_file(&self.path).context(format_args!("cannot remove {}", self.path.display()))
    }

    /// Keeps other processes from changing a login until the handle is dropped. A provider may
    /// take a refresh token that is used twice for stolen, and end the session.
    pub(super) async fn lock(&self) -> Result<File> {
        let folder = self.folder.clone();
        let locked = tokio::task::spawn_blocking(move || {
            let handle = open_to_lock(&folder)?;
            handle.lock().map(|()| handle)
        });
        let locked = locked.await?;
        locked.context(format_args!("cannot lock {}", self.folder.display()))
    }
}

/// Makes the folder, and opens what stands for it in a lock.
#[cfg(unix)]
fn open_to_lock(folder: &Path) -> io::Result<File> {
    use std::os::unix::fs::DirBuilderExt;
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    File::open(folder)
}

/// Windows locks only files.
#[cfg(windows)]
fn open_to_lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(folder.join("lock"))
}
