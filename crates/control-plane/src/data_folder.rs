//! The server's data folder, which holds secrets.

use std::path::Path;

pub(crate) use stockade_client::private_file::{Draft, write};

use crate::error::{Context, Result};

/// Makes a folder that only its owner can enter, unless it exists.
pub(crate) fn create(folder: &Path) -> Result<()> {
    let made = stockade_durable::create_folder(folder);
    made.context(format_args!("cannot create {}", folder.display()))
}
