//! The files in `deploy/`, before the programs that read them. `cargo xtask vm` installs the package.

mod chart;
mod cluster;
mod host;
mod package;

use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}
