//! A file's text apart from the way in which an editor saved it, and back.

use std::fmt;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};

use crate::source::{Place, decode, encoding_of};

/// A file as lines that can be compared.
pub(super) struct Saved {
    /// As the parsers see it: without a byte-order mark, and with `\n` line ends.
    pub text: String,
    pub form: Form,
    /// False if bytes were lost in decoding it.
    pub is_text: bool,
}

/// How text becomes a file's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Form {
    encoding: &'static Encoding,
    has_mark: bool,
    line_end: &'static str,
}

impl Saved {
    pub(super) fn read(bytes: &[u8]) -> Self {
        let (raw, is_malformed) = decode(bytes);
        let mut line_ends = ["\r\n", "\r"].into_iter();
        Self {
            form: Form {
                encoding: encoding_of(bytes),
                has_mark: raw.starts_with('\u{feff}'),
                line_end: line_ends.find(|end| raw.contains(end)).unwrap_or("\n"),
            },
            text: Place::plain(&raw),
            is_text: !is_malformed,
        }
    }
}

impl Form {
    pub(super) fn write(self, text: &str) -> Vec<u8> {
        // Without a mark, UTF-16 is recognised only if its first character is a Latin one.
        let is_recognised = self.encoding == UTF_8 || text.starts_with(|c: char| c.is_ascii());
        let mark = (self.has_mark || !is_recognised).then_some("\u{feff}");
        let text = mark.unwrap_or_default().to_owned() + &text.replace('\n', self.line_end);
        if self.encoding == UTF_8 {
            return text.into_bytes();
        }
        let order = match self.encoding == UTF_16LE {
            true => u16::to_le_bytes,
            false => u16::to_be_bytes,
        };
        text.encode_utf16().flat_map(order).collect()
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = self.has_mark.then_some(" with a byte-order mark");
        let line_end = self.line_end.replace('\r', "CR").replace('\n', "LF");
        let (encoding, mark) = (self.encoding.name(), mark.unwrap_or_default());
        write!(f, "{encoding}{mark}, {line_end}")
    }
}
