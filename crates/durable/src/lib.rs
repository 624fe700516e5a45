//! What both daemons keep on their own disks, written so that a power cut loses nothing that they
//! have acknowledged.
//!
//! A [`Log`] is a queue of checksummed records. A [`Map`] is an ordered map of documents: a log in
//! front of sled. Each lives in a [`Folder`], which takes over what version 0.1.0 left there.

mod files;
mod folder;
mod log;
mod map;

pub use self::{
    files::create_folder,
    folder::{Earlier, Folder},
    log::{Log, Position},
    map::{Group, Map, Sizes},
};
