//! `stockade image` on macOS and Windows, which have no store of images.

use std::process::ExitCode;

use stockade_client::Client;

use super::{inventory, refused};
use crate::host::needs_linux;
use crate::remote::{Format, block_on};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the images that a fleet's tasks name or its nodes hold
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Fetch an image into a Linux host's store
    Pull(refused::Args),
    /// Remove images from a Linux host's store
    Remove(refused::Args),
}

pub(crate) fn main(command: Command) -> miette::Result<ExitCode> {
    match (command, Client::from_env()?) {
        (Command::List { format }, Some(client)) => block_on(inventory::images(&client, format))?,
        _ => Err(needs_linux("a store of images on this host").into()),
    }
}
