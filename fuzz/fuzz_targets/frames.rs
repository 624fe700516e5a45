//! The frames that a caller sends. One that is accepted survives being sent on.
#![no_main]

use futures_util::FutureExt;
use libfuzzer_sys::fuzz_target;
use stockade_protocol::frame::{Reader, encode};
use stockade_protocol::run::RunInput;

fn first(bytes: &[u8]) -> Option<RunInput> {
    Reader::new(bytes).next().now_or_never()?.ok()?
}

fuzz_target!(|bytes: &[u8]| {
    if let Some(input) = first(bytes) {
        assert_eq!(first(&encode(input.clone()).unwrap()), Some(input));
    }
});
