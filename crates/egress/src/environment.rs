//! The variables and files that make unchanged programs use the proxy and trust it.

use std::net::Ipv4Addr;

use crate::destination::{Destination, LOCALHOST};
use crate::dns::DNS;
use crate::error::Error;
use crate::listen::PROXY;
use crate::proxy::Proxy;
use crate::setup::{BUNDLE, TaskSetup, Trust};
use crate::{browsers, on_demand, stand_ins};

/// What `hostname` prints in every sandbox.
const HOST_NAME: &str = "stockade";

const JAVA_STORE: &str = "/etc/stockade/ca.jks";

/// The read-only files that hold the task's own CA.
const TRUST_FILES: [&str; 4] = {
    let [chromium, chrome] = browsers::CHROMIUM_POLICIES;
    [BUNDLE, JAVA_STORE, chromium, chrome]
};

const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const BUNDLE_VARIABLES: [&str; 10] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE", // OpenSSL, Go, Python's ssl and httpx, uv
];

/// All but the contents of the files that hold the task's CA.
pub(crate) fn setup(proxy: &Proxy) -> TaskSetup {
    let mut setup = TaskSetup::default();
    for placeholder in proxy.placeholders.all() {
        setup.set(&placeholder.name, &placeholder.text);
    }
    if !proxy.task.gate.preview().has_network() {
        return setup;
    }
    for name in PROXY_VARIABLES {
        setup.set(name, format!("http://{PROXY}"));
    }
    for name in ["NO_PROXY", "no_proxy"] {
        setup.set(name, own_names(proxy).join(","));
    }
    for name in BUNDLE_VARIABLES {
        setup.set(name, BUNDLE);
    }
    setup.set(
        "JAVA_TOOL_OPTIONS",
        format!("-Djavax.net.ssl.trustStore={JAVA_STORE}"),
    );
    let name_server = format!("nameserver {}\n", DNS.ip());
    setup.files = vec![("/etc/resolv.conf", name_server.into_bytes())];
    setup.trust_files = TRUST_FILES.into();
    let addresses = on_demand::approved_addresses(proxy);
    let localhost = on_demand::holds_localhost(proxy).then_some(Ipv4Addr::LOCALHOST);
    let held = addresses.iter().copied().chain(localhost);
    setup.held_networks = held.map(|address| (address, 32)).collect();
    setup.held_networks.push(stand_ins::NAMES);
    setup.addresses = addresses;
    setup.addresses.retain(|address| !address.is_loopback());
    proxy.gateway.configure(&mut setup);
    setup
}

pub(crate) fn trust(proxy: &Proxy) -> Result<Trust, Error> {
    if !proxy.task.gate.preview().has_network() {
        return Ok(Trust::default());
    }
    // The host's authorities are for tunnels, where the task verifies the real server itself.
    let (authority, roots) = (proxy.authority()?.certificate(), &proxy.task.outside.roots);
    let (stores, chromium) = (roots.stores(), browsers::policy(authority, roots.extra()));
    Ok(Trust {
        contents: vec![
            stores.pem_with(authority),
            stores.java_with(authority),
            chromium.clone(),
            chromium,
        ],
        home_files: Vec::from_iter(browsers::database(authority)),
    })
}

/// The names under which a task finds its own servers. One that the policy opens on the host at
/// every port means the host instead, and only the proxy can lead there.
fn own_names(proxy: &Proxy) -> Vec<&'static str> {
    let preview = proxy.task.gate.preview();
    let unnamed_port = (49152..=u16::MAX).find(|port| !preview.candidate_ports().contains(port));
    let means_the_host = |name: &str| {
        let host = preview
            .named_hosts()
            .into_iter()
            .find(|host| host.as_str() == name);
        host.zip(unnamed_port).is_some_and(|(host, port)| {
            proxy
                .may_reach(&preview, &Destination { host, port })
                .is_ok()
        })
    };
    LOCALHOST
        .into_iter()
        .chain(["0.0.0.0", "ip6-localhost", HOST_NAME])
        .filter(|name| !means_the_host(name))
        .collect()
}
