//! What the terminal filter passes does not depend on chunks, and holds nothing more to drop.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stockade_scan::{TerminalFilter, printable};

fuzz_target!(|bytes: &[u8]| {
    let whole = TerminalFilter::new().push(bytes);
    let mut filter = TerminalFilter::new();
    assert_eq!(
        whole,
        bytes
            .chunks(1)
            .flat_map(|byte| filter.push(byte))
            .collect::<Vec<_>>()
    );
    assert_eq!(whole, TerminalFilter::new().push(&whole));
    assert!(
        !whole
            .windows(2)
            .any(|pair| matches!(pair, [0x1b, b']' | b'P' | b'_'] | [0xc2, 0x80..=0x9f]))
    );
    assert!(!printable(bytes).contains(char::is_control));
});
