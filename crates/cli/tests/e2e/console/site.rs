//! A fleet as it is deployed: PostgreSQL, two replicas, and two nodes that are connected to both.

use super::browser::Browser;
use crate::fleet::database::TestDatabase;
use crate::fleet::rig::{Caller, Daemon, Fleet, own_address};

/// The fields are in the order in which they stop.
pub(super) struct Site {
    /// They have the labels `name=a` and `name=b`.
    pub(super) nodes: [Daemon; 2],
    pub(super) first: Fleet,
    pub(super) second: Fleet,
    _database: TestDatabase,
}

impl Site {
    /// Both replicas get these flags of `stockade server`.
    pub(super) fn start(flags: &[&str]) -> Self {
        Self::start_at([own_address(), own_address()], flags, &[])
    }

    /// The same, for a test that must know the addresses first, or sets the nodes' variables.
    pub(super) fn start_at(
        addresses: [String; 2],
        flags: &[&str],
        node_env: &[(&str, String)],
    ) -> Self {
        let database = TestDatabase::start();
        let (url, advertised) = (database.create("console"), addresses.join(","));
        let flags = &[&["--database-url", &url, "--advertise", &advertised], flags].concat();
        let [first, second] = addresses.map(|address| Fleet::start_at(address, flags));
        let nodes = ["a", "b"].map(|name| {
            let token = first.admin.invite(&["--label", &format!("name={name}")]);
            let mut node = first.node_command(name, &["--join", &token]);
            node.envs(node_env.iter().cloned());
            Daemon::start(&mut node, first.files.path(&format!("{name}.log")))
        });
        for node in &nodes {
            first.admin.await_state(&node.name, "ready");
            second.admin.await_state(&node.name, "ready");
        }
        Self {
            nodes,
            first,
            second,
            _database: database,
        }
    }

    /// The same caller, who now calls the second replica.
    pub(super) fn at_second(&self, caller: &Caller) -> Caller {
        let mut caller = caller.clone();
        caller.server.clone_from(&self.second.admin.server);
        caller
    }

    /// A browser at the second replica. What a test does through the first must reach it.
    pub(super) fn browser(&self, caller: &Caller) -> Browser {
        Browser::signed_in(&self.at_second(caller))
    }
}
