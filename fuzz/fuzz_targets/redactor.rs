//! No value survives, wherever chunks end.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stockade_scan::{Redactor, Secrets};

fuzz_target!(|input: (&[u8], Vec<&[u8]>)| {
    let (value, chunks) = (input.0.trim_ascii(), input.1);
    let mut redactor = Redactor::keeping_length(&Secrets::new([("KEY", value)]));
    let mut out: Vec<u8> = chunks
        .iter()
        .flat_map(|chunk| redactor.push(chunk).into_owned())
        .collect();
    out.extend(redactor.finish());
    assert_eq!(out.len(), chunks.concat().len());
    if !value.is_empty() && !value.contains(&b'*') {
        assert!(out.windows(value.len()).all(|window| window != value));
    }
});
