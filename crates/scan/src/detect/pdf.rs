//! Names in a PDF that run script or hide its content.

use super::{Detector, Marks, Window, contains, first, split_run};
use crate::finding::Kind;

/// No name of interest is longer, even with every letter escaped.
pub(crate) const LONGEST_NAME: usize = 48;

/// Looks at every name, in whatever object or stream: a cross-reference can point anywhere.
pub(super) struct ActiveNames;

/// Whether readers would take a file that starts with `head` for a PDF.
pub(crate) fn is_pdf(head: &[u8]) -> bool {
    head.starts_with(b"%PDF-") || (contains(first(head, 1024), "%PDF-") && contains(head, "endobj"))
}

/// Whether `byte` can be part of a name or a keyword.
pub(crate) fn is_regular(byte: u8) -> bool {
    !matches!(
        byte,
        0 | b'\t'
            | b'\n'
            | b'\x0c'
            | b'\r'
            | b' '
            | b'('
            | b')'
            | b'<'
            | b'>'
            | b'['
            | b']'
            | b'{'
            | b'}'
            | b'/'
            | b'%'
    )
}

/// Resolves the `#4a` escapes in a name.
pub(crate) fn decode_name(mut name: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(name.len());
    while let Some((&byte, rest)) = name.split_first() {
        let mut escaped = [byte];
        name = match rest.split_at_checked(2) {
            Some((digits, after))
                if byte == b'#' && hex::decode_to_slice(digits, &mut escaped).is_ok() =>
            {
                after
            }
            _ => rest,
        };
        decoded.extend(escaped);
    }
    decoded
}

impl Detector for ActiveNames {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        for at in window.find(b"/") {
            let (name, _) = split_run(first(window.from(at + 1), LONGEST_NAME), is_regular);
            let next = window.from(at + 1 + name.len()).trim_ascii_start().first();
            let (kind, detail) = match (decode_name(name).as_slice(), next) {
                (b"JavaScript", _) if !ends_in_word(window.before(at)) => {
                    (Kind::Script, "a JavaScript action")
                }
                (b"Launch", _) if !ends_in_word(window.before(at)) => {
                    (Kind::Script, "an action that starts a program")
                }
                (b"RichMediaContent", _) => (Kind::Script, "embedded rich media"),
                (b"JS", Some(b'(')) if !ends_in_word(window.before(at)) => {
                    (Kind::Script, "a JavaScript action")
                }
                (b"XFA", Some(b'[' | b'0'..=b'9')) => {
                    (Kind::Script, "an XFA form, which can hold script")
                }
                (b"Encrypt", Some(b'<' | b'0'..=b'9' | b'%')) => {
                    (Kind::Opaque, "an encrypted document")
                }
                _ => continue,
            };
            marks.add(kind, at, detail);
        }
    }
}

/// Whether `text` ends in a word that cannot come before an action's type, as in a URL's path.
fn ends_in_word(text: &[u8]) -> bool {
    let word = text
        .rsplit(|byte| !byte.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    !matches!(word, [] | b"S" | b"R" | b"obj")
}
