//! A node behind a rule that drops UDP, in a network namespace with no route out.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::namespace::Namespace;
use super::rig::{Caller, Daemon, daemon, policy_folder};
use crate::harness::{Decoys, Finish, Ran, stockade, wait_until};

struct Site {
    server: Daemon,
    admin: Caller,
    address: &'static str,
    network: Namespace,
    files: Decoys,
}

impl Site {
    fn start(address: &'static str) -> Self {
        let (files, network) = (Decoys::new(), Namespace::new());
        network.sh("ip address add 10.0.0.100 dev lo");
        Self {
            server: start_server(&network, &files, address),
            admin: Caller::from_env_file(&files.path("server/env")),
            address,
            network,
            files,
        }
    }

    fn drop_udp(&self) {
        self.network.sh("nft add table inet wall
             nft add chain inet wall input '{ type filter hook input priority 0; }'
             nft add rule inet wall input meta l4proto udp drop");
    }

    fn call(&self, args: &[&str]) -> Ran {
        self.network.enter(&self.admin.command(args)).finish()
    }

    fn join(&self) -> Daemon {
        let token = self.call(&["fleet", "invite"]);
        let data = self.files.path("node");
        let node = daemon(&["node", "--data", &data, "--join", token.ok()]);
        Daemon::start(&mut self.network.enter(&node), self.files.path("node.log"))
    }

    fn node(&self) -> Value {
        self.call(&["fleet", "list", "--json"]).json()[0].take()
    }

    #[track_caller]
    fn await_link(&self, transport: &str) {
        wait_until(&format!("the node is ready over {transport}"), || {
            let node = self.node();
            node["state"] == "ready" && node["report"]["transport"] == transport
        });
    }

    fn restart_server(&mut self) {
        self.server.stop(Signal::SIGTERM);
        self.server = start_server(&self.network, &self.files, self.address);
    }
}

fn start_server(network: &Namespace, files: &Decoys, address: &str) -> Daemon {
    let data = files.path("server");
    let server = daemon(&["server", "--data", &data, "--listen", address]);
    Daemon::start(&mut network.enter(&server), files.path("server.log"))
}

#[test]
fn a_node_enrols_follows_the_policy_and_runs_tasks_until_it_is_revoked() {
    let site = Site::start("10.0.0.100:7420");
    site.drop_udp();
    let token = site.call(&["fleet", "invite"]);
    let mut doctor = site
        .network
        .enter(stockade().args(["doctor", "--join", token.ok()]));
    assert!(doctor.finish().ok().contains("answers over TCP"));

    let mut node = site.join();
    site.await_link("tcp");
    assert!(site.call(&["fleet", "list"]).ok().contains(" tcp"));
    let folder = policy_folder(&site.files, "second", "// second");
    site.call(&["policy", "push", "--wait", &folder]).ok();
    let ran = site.call(&["run", "--json", "--", "true"]).json();
    assert_eq!(
        (&ran["exit_code"], &ran["revision"]),
        (&0.into(), &2.into())
    );

    let text = "a line that goes there and back\n".repeat(20_000);
    let input = fs::File::open(site.files.file("input", &text)).unwrap();
    let mut cat = site.network.enter(&site.admin.bash(&[], "cat"));
    assert!(cat.stdin(input).finish().ok() == text.trim_end());

    site.call(&["fleet", "revoke", &node.name]).ok();
    node.fails_with("revoked");
}

/// On loopback the API has no TLS, which is the other way in which the port is shared.
#[test]
fn each_new_link_tries_udp_first_and_gets_the_current_certificate() {
    let mut site = Site::start("127.0.0.1:7420");
    let _node = site.join();
    site.await_link("udp");
    site.call(&["fleet", "rotate-ca"]).ok();
    site.drop_udp();
    site.await_link("tcp");
    site.call(&["run", "--", "true"]).ok();

    site.network.sh("nft flush ruleset");
    site.restart_server();
    site.await_link("udp");
}
