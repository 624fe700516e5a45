//! The variables, files and addresses that a task is given for its network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

/// The authorities that a task is to trust.
pub(crate) const BUNDLE: &str = "/etc/stockade/ca.pem";

/// What a task needs in order to use its network.
#[derive(Debug, Default)]
pub struct TaskSetup {
    /// Variables to set.
    pub env: BTreeMap<String, String>,
    /// Read-only files to make, by absolute path.
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// Where package clients put the programs that they install, relative to the task's home.
    pub program_folders: BTreeSet<&'static str>,
    /// Approved addresses that must lead to the namespace's own loopback, where the proxy listens.
    pub addresses: BTreeSet<Ipv4Addr>,
    /// Networks, each with the length of its prefix, in which a connection must wait for the proxy.
    pub held_networks: Vec<(Ipv4Addr, u8)>,
    /// More read-only files, whose contents are in a [`Trust`].
    pub trust_files: Vec<&'static str>,
}

/// What makes a task's programs trust its proxy. No two tasks have the same.
#[derive(Debug, Default)]
pub struct Trust {
    /// The contents of [`TaskSetup::trust_files`], in their order.
    pub contents: Vec<Vec<u8>>,
    /// Files to put in the task's home folder as its own, by relative path.
    pub home_files: Vec<(&'static str, Vec<u8>)>,
}

impl TaskSetup {
    /// Adds the variables to `env`. What the task's own settings say stays, since none of these is
    /// a guard; Java's options are joined.
    pub fn add_to(&self, env: &mut BTreeMap<String, String>) {
        for (name, ours) in &self.env {
            let value = env.entry(name.clone()).or_insert_with(|| ours.clone());
            if name == "JAVA_TOOL_OPTIONS" && value != ours {
                *value = format!("{ours} {value}");
            }
        }
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) {
        self.env.insert(name.into(), value.to_string());
    }
}
