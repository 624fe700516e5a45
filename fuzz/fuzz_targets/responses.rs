//! What a server answers where the task may use a secret: a response, or WebSocket frames if the
//! input does not start like one. The secret's value reaches the task in neither.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use stockade_fuzz::{Rig, SECRET, block_on, decider, holds};
use stockade_policy::Decider;

const RULES: &str = r#"
permit (principal, action == Action::"connect", resource == Host::"api.test");
permit (principal, action == Action::"useSecret", resource == Secret::"TOKEN")
when { context.host == Host::"api.test" };
"#;
const REQUEST: &str = "GET http://api.test/ HTTP/1.1\r\nHost: api.test\r\n";
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";

static DECIDER: LazyLock<Decider> = LazyLock::new(|| decider(RULES, ""));

/// The payloads of the whole frames, as a client would put them together. A control frame, and
/// the end of a message, is followed by a zero byte.
fn messages(mut frames: &[u8]) -> Vec<u8> {
    let (mut data, mut control) = (Vec::new(), Vec::new());
    while let [first, second, rest @ ..] = frames {
        let (length, rest) = match (*second, rest) {
            (126, [high, low, rest @ ..]) => (u16::from_be_bytes([*high, *low]), rest),
            (length @ ..126, rest) => (u16::from(length), rest),
            _ => break,
        };
        let Some((payload, rest)) = rest.split_at_checked(usize::from(length)) else {
            break;
        };
        let is_control = first & 0x08 != 0;
        let into = if is_control { &mut control } else { &mut data };
        into.extend_from_slice(payload);
        if is_control || first & 0x80 != 0 {
            into.push(0);
        }
        frames = rest;
    }
    [data, control].join(&0)
}

fuzz_target!(|bytes: &[u8]| {
    let is_frames = !bytes.starts_with(b"HTTP/");
    let (request, answer) = if is_frames {
        let head = format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n");
        let request = format!("{REQUEST}{UPGRADE}\r\n");
        (request, [head.as_bytes(), bytes].concat())
    } else {
        (format!("{REQUEST}\r\n"), bytes.to_vec())
    };
    block_on(async {
        let rig = Rig::new(&DECIDER, move |_, _| answer.clone());
        let stream = rig.send(request.as_bytes()).await;
        let mut received = rig.receive(&stream).await;
        if is_frames && let Some(end) = received.windows(4).position(|it| it == b"\r\n\r\n") {
            received = messages(&received[end + 4..]);
        }
        assert!(!holds(&received, SECRET.as_bytes()));
    });
});
