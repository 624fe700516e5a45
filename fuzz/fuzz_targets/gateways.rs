//! What a registry answers to the package gateway. The first byte chooses what the task asks for.
//! The rest is the bodies of the registry's answers in turn, with `\n--\n` between them; an empty
//! one means "not found". The task always gets an answer, and no link leads to a private address.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use stockade_fuzz::{Rig, block_on, decider};
use stockade_policy::Decider;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

/// Only npm's packages must be binary, so that its tarballs are looked into.
const RULES: &str = r#"
permit (principal, action == Action::"install", resource) when { context.version != "6.6.6" };
forbid (principal, action == Action::"install", resource in Registry::"npm") unless { context.binary };
"#;
const SETTINGS: &str = r#"
[registries]
pypi.url = "http://registry.test/simple"
npm.url = "http://registry.test/npm"
cargo.url = "http://registry.test/cargo"
go.url = "http://registry.test/go"
apt.url = "http://registry.test/apt"
"#;
/// For the first bytes `a` to `n`: the paths that are asked for, in turn.
const ASKED: [&[&str]; 14] = [
    &["simple/demo/"],
    &["simple/demo/demo-1.0-py3-none-any.whl"],
    &["simple/pypi/demo/1.0/json"],
    &["npm/demo"],
    &["npm/demo/latest"],
    &["npm/demo/-/demo-1.0.0.tgz"],
    &["cargo/de/mo/demo"],
    &["cargo/-/crates/demo/1.0.0"],
    &["go/demo.test/a/@v/list"],
    &["go/demo.test/a/@latest"],
    &["go/demo.test/a/@v/v1.0.0.zip"],
    &["apt/dists/stable/main/binary-amd64/Packages"],
    &["apt/flat/Packages", "apt/flat/demo_1.0_all.deb"],
    &["apt/flat/Packages.xz", "apt/flat/demo_1.0_all.deb"],
];
const DIVIDER: &[u8] = b"\n--\n";

static DECIDER: LazyLock<Decider> = LazyLock::new(|| decider(RULES, SETTINGS));

/// The next answer, whose body is taken from the start of `bodies`.
fn answer(bodies: &mut Vec<u8>) -> Vec<u8> {
    let end = bodies.windows(DIVIDER.len()).position(|it| it == DIVIDER);
    let body: Vec<u8> = bodies.drain(..end.unwrap_or(bodies.len())).collect();
    bodies.drain(..DIVIDER.len().min(bodies.len()));
    let (status, length) = (if body.is_empty() { 404 } else { 200 }, body.len());
    let head =
        format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    [head.into_bytes(), body].concat()
}

fuzz_target!(|bytes: &[u8]| {
    let Some((choice, bodies)) = bytes.split_first() else {
        return;
    };
    let paths = ASKED[usize::from(choice.wrapping_sub(b'a')) % ASKED.len()];
    let mut bodies = bodies.to_vec();
    block_on(async {
        let rig = Rig::new(&DECIDER, move |_, _| answer(&mut bodies));
        for path in paths {
            let request = format!(
                "GET http://registry.test/{path} HTTP/1.1\r\nHost: registry.test\r\nConnection: close\r\n\r\n"
            );
            let (mut stream, mut response) = (rig.send(request.as_bytes()).await, Vec::new());
            let ended = timeout(Duration::from_secs(20), stream.read_to_end(&mut response)).await;
            assert!(ended.is_ok(), "the gateway did not answer");
        }
    });
});
