//! All that a task sends on one connection to its proxy: requests, `CONNECT`, and what follows that.
//! Only approved names are looked up, and a server gets only a request that policy permits.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use stockade_fuzz::{Rig, block_on, decider, holds};
use stockade_policy::Decider;

const RULES: &str = r#"
permit (principal, action == Action::"request", resource == Host::"api.test")
when { context.port == 80 && context.method == "GET" && context.path like "/open/*" };
permit (principal, action == Action::"connect", resource == Host::"tunnel.test")
when { context.port == 443 };
"#;

static DECIDER: LazyLock<Decider> = LazyLock::new(|| decider(RULES, ""));

fn serve(port: u16, request: &[u8]) -> Vec<u8> {
    // An `https://` URL starts a handshake, which goes no further.
    if port != 443 && !request.starts_with(&[0x16]) {
        let mut words = request.split(|byte| b" ?".contains(byte));
        let (method, path) = (words.next().unwrap(), words.next().unwrap());
        assert!(port == 80 && method == b"GET" && path.starts_with(b"/open/"));
        assert!(!holds(path, b"/../"));
    }
    b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok".to_vec()
}

fuzz_target!(|bytes: &[u8]| {
    block_on(async {
        let rig = Rig::new(&DECIDER, serve);
        let stream = rig.send(bytes).await;
        rig.receive(&stream).await;
        for name in rig.lookups() {
            assert!(name == "api.test" || name == "tunnel.test", "{name:?}");
        }
    });
});
