//! The API's client. `connection` sends requests, and each other file covers one group of routes.

mod admin;
mod approvals;
mod audit;
mod blocks;
mod channel;
mod connection;
mod evidence;
mod files;
mod inventory;
mod keys;
mod login_file;
mod replay;
mod revisions;
mod runs;
mod sandboxes;
mod search;
mod secrets;
mod settings;
mod sign_in;
mod snapshots;
mod suspects;
mod suspensions;

pub use self::{
    connection::Client,
    replay::{Change, Difference, Replay, ReplayReport, Shadowed, Unknown},
    settings::ClientSettings,
    sign_in::{CurrentToken, SignIn},
};
