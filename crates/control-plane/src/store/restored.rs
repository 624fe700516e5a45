//! The note that a restore leaves for the audit log. A restore may lack the key that signs the log,
//! so the first replica to start makes the record.

use std::path::Path;

use jiff::Timestamp;
use nix::unistd::{Uid, gethostname};
use serde::{Deserialize, Serialize};
use stockade_protocol::Blob;

#[derive(Deserialize, Serialize)]
pub(crate) struct Restored {
    pub(crate) time: Timestamp,
    pub(crate) detail: String,
}

impl Restored {
    pub(crate) const KEY: &str = "restored";

    /// `digest` is the one on the backup's last line.
    pub(super) fn now(file: &Path, digest: &Blob) -> Self {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
        let detail = format!(
            "by user {} on {}, from the backup {} in {}",
            Uid::current(),
            gethostname().unwrap_or_default().display(),
            digest.hex(),
            file.display()
        );
        let time = Timestamp::now();
        Self { time, detail }
    }
}
