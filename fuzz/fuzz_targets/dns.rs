//! A datagram for the task's name server. That asks no other server, and answers the next query.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use stockade_fuzz::{Rig, block_on, decider};
use stockade_policy::Decider;
use tokio::net::UdpSocket;
use tokio::time::timeout;

const RULES: &str = r#"
permit (principal, action == Action::"connect", resource in Host::"api.test")
when { context.port == 443 };
"#;
/// A query for the address of `other.test`. Its first two bytes are its id.
const NEXT: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x05other\x04test\0\0\x01\0\x01";

static DECIDER: LazyLock<Decider> = LazyLock::new(|| decider(RULES, ""));

fuzz_target!(|bytes: &[u8]| {
    block_on(async {
        let rig = Rig::new(&DECIDER, |_, _| Vec::new());
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        for query in [&bytes[..bytes.len().min(1024)], NEXT] {
            socket.send_to(query, rig.name_server()).await.unwrap();
        }
        let mut reply = [0; 2048];
        while reply[..2] != NEXT[..2] {
            let received = timeout(Duration::from_secs(10), socket.recv(&mut reply)).await;
            received.expect("the name server has stopped").unwrap();
        }
        assert!(rig.lookups().is_empty());
    });
});
