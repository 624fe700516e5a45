//! Arguments and variables that are not UTF-8.
//!
//! They travel as text, in which each stray byte is a NUL and two hexadecimal digits, from `80` to
//! `ff`. No real argument holds a NUL, so no other text changes its meaning, and a node that does
//! not know the form refuses it.

use std::ffi::OsStr;
use std::fmt::Write;

/// The text that stands for an argument, or a variable's value, in a request.
pub fn escape_bytes(value: &OsStr) -> String {
    let mut text = String::with_capacity(value.len());
    for chunk in value.as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\0{byte:02x}");
        }
    }
    text
}

/// Whether some NUL in `text` does not begin an escaped byte.
pub(crate) fn has_bare_nul(text: &str) -> bool {
    let is_escape = |rest: &str| {
        matches!(
            rest.as_bytes(),
            [b'8' | b'9' | b'a'..=b'f', b'0'..=b'9' | b'a'..=b'f', ..]
        )
    };
    !text.split('\0').skip(1).all(is_escape)
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn only_stray_bytes_are_escaped() {
        let escaped = escape_bytes(OsStr::from_bytes(b"caf\xe9 \xc3\xa9"));
        assert_eq!(escaped, "caf\0e9 é");
        assert!(!has_bare_nul(&escaped));
        for text in ["\0", "a\0b", "\x002f", "\0e", "\0E9"] {
            assert!(has_bare_nul(text), "{text:?}");
        }
    }
}
