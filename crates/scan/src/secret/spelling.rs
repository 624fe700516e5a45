//! The ways in which programs write a value down, and how to match each.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// A shorter value is matched only as it stands: its encodings would turn up by chance.
const SHORTEST_ENCODED: usize = 6;

/// The most spacing between two symbols of a dump: a line break and an indent.
const LONGEST_GAP: usize = 3;

/// One way to write one value.
pub(super) struct Spelling {
    encoding: Encoding,
    /// Bytes, or the UTF-16 units that JSON escapes.
    symbols: Vec<u16>,
    has_spacing: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Plain,
    Url,
    Json,
    Base64,
    Hex,
}

/// How the start of some text compares with a spelling.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    Different,
    /// The text ended within the first few symbols, and matched so far.
    Starting,
    /// The text ended after the first few symbols, and those matched.
    Underway,
    /// This many bytes of the text are the value.
    Same(usize),
}

/// The next symbol of some text.
enum Symbol {
    Read { symbol: u16, width: usize },
    Incomplete,
    Foreign,
}

impl Spelling {
    /// Every spelling of `value` that is looked for.
    pub(super) fn all(value: &[u8]) -> Vec<Self> {
        let mut forms = vec![(Encoding::Plain, value.to_vec())];
        if value.len() >= SHORTEST_ENCODED {
            forms.push((Encoding::Url, value.to_vec()));
            forms.push((Encoding::Json, value.to_vec()));
            forms.push((Encoding::Hex, hex::encode(value).into_bytes()));
            forms.extend((0..3).map(|shift| (Encoding::Base64, base64_core(value, shift))));
        }
        let widen = |(encoding, bytes): (_, Vec<u8>)| {
            (encoding, bytes.into_iter().map(u16::from).collect())
        };
        let text = str::from_utf8(value).ok();
        let units = text
            .filter(|text| !text.is_ascii() && text.len() >= SHORTEST_ENCODED)
            .map(|text| (Encoding::Json, text.encode_utf16().collect()));
        let has_spacing = value.iter().copied().any(is_spacing);
        let spelling = |(encoding, symbols)| Self {
            encoding,
            symbols,
            has_spacing,
        };
        forms
            .into_iter()
            .map(widen)
            .chain(units)
            .map(spelling)
            .collect()
    }

    /// How a report names this spelling, as a suffix.
    pub(super) fn suffix(&self) -> &'static str {
        match self.encoding {
            Encoding::Plain => "",
            Encoding::Url => ", URL-encoded",
            Encoding::Json => ", JSON-escaped",
            Encoding::Base64 => ", in base64",
            Encoding::Hex => ", in hex",
        }
    }

    /// The most bytes that this spelling can take, with every symbol escaped and set apart.
    pub(super) fn longest(&self) -> usize {
        self.symbols.len() * r"\u0000".len().max("%00".len() + LONGEST_GAP)
    }

    /// Compares the start of `text` with this spelling.
    ///
    /// Past the first few symbols a mismatch shows only once the whole length has been read.
    /// Otherwise whoever writes the text and sees what is held back could guess the value one
    /// byte at a time.
    pub(super) fn compare(&self, text: &[u8]) -> Comparison {
        let lead = self.lead();
        let mut rest = text;
        let mut same = true;
        for (index, &wanted) in self.symbols.iter().enumerate() {
            if index > 0 {
                rest = self.skip_gap(rest, wanted);
            }
            match self.read(rest, wanted) {
                Symbol::Read { symbol, width } => {
                    same &= symbol == wanted;
                    rest = rest.get(width..).unwrap_or_default();
                }
                Symbol::Incomplete if index < lead => return Comparison::Starting,
                Symbol::Incomplete => return Comparison::Underway,
                Symbol::Foreign => return Comparison::Different,
            }
            if !same && index < lead {
                return Comparison::Different;
            }
        }
        if same {
            Comparison::Same(text.len() - rest.len())
        } else {
            Comparison::Different
        }
    }

    /// How many symbols spell about four bytes.
    fn lead(&self) -> usize {
        match self.encoding {
            Encoding::Plain | Encoding::Url | Encoding::Json => 4,
            Encoding::Base64 => 5,
            Encoding::Hex => 8,
        }
    }

    /// Skips what `base64`, `xxd -p`, `od` and `openssl` put between symbols.
    fn skip_gap<'a>(&self, text: &'a [u8], wanted: u16) -> &'a [u8] {
        match (self.encoding, text) {
            (Encoding::Base64, [b'\r', b'\n', rest @ ..] | [b'\r' | b'\n', rest @ ..]) => rest,
            // A terminal turns each line feed into two bytes.
            (Encoding::Plain, [b'\r', rest @ ..]) if wanted == u16::from(b'\n') => rest,
            (Encoding::Hex, _) => {
                let gap = text
                    .iter()
                    .take(LONGEST_GAP)
                    .take_while(|byte| b" :\r\n".contains(byte));
                text.get(gap.count()..).unwrap_or_default()
            }
            _ => text,
        }
    }

    fn read(&self, text: &[u8], wanted: u16) -> Symbol {
        let one = |byte: u8| Symbol::Read {
            symbol: byte.into(),
            width: 1,
        };
        match (self.encoding, text) {
            (_, []) => Symbol::Incomplete,
            (Encoding::Url | Encoding::Base64, [b'%', digits @ ..]) => hex_escape("%", 2, digits),
            (Encoding::Json, [b'\\', b'u', digits @ ..]) => hex_escape(r"\u", 4, digits),
            (Encoding::Url, [b'+', ..]) if wanted == u16::from(b' ') => one(b' '),
            (Encoding::Json, [b'\\', escaped @ ..]) => json_escape(escaped),
            (Encoding::Base64, [b'-' | b'+', ..]) => one(b'+'),
            (Encoding::Base64, [b'_' | b'/', ..]) => one(b'/'),
            (Encoding::Base64, [byte, ..]) if byte.is_ascii_alphanumeric() => one(*byte),
            (Encoding::Hex, [byte, ..]) if byte.is_ascii_hexdigit() => {
                one(byte.to_ascii_lowercase())
            }
            (Encoding::Base64 | Encoding::Hex, _) => Symbol::Foreign,
            (_, [byte, ..]) if is_spacing(*byte) && !self.has_spacing => Symbol::Foreign,
            (_, [byte, ..]) => one(*byte),
        }
    }
}

/// The base64 digits that depend on `value` alone, when `shift` other bytes come before it.
fn base64_core(value: &[u8], shift: usize) -> Vec<u8> {
    let shifted = [&vec![0; shift], value].concat();
    let digits = STANDARD_NO_PAD.encode(&shifted).into_bytes();
    let whole = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
    digits.get(whole).unwrap_or_default().to_vec()
}

/// The symbol that `count` hex digits spell after `prefix`. `text` starts with the digits.
fn hex_escape(prefix: &str, count: usize, text: &[u8]) -> Symbol {
    let symbol = text.iter().take(count).try_fold(0, |high: u16, digit| {
        Some(high << 4 | char::from(*digit).to_digit(16)? as u16)
    });
    match symbol {
        None => Symbol::Foreign,
        Some(_) if text.len() < count => Symbol::Incomplete,
        Some(symbol) => Symbol::Read {
            symbol,
            width: prefix.len() + count,
        },
    }
}

fn json_escape(escaped: &[u8]) -> Symbol {
    let symbol = match escaped.first() {
        None => return Symbol::Incomplete,
        Some(b'n') => b'\n',
        Some(b'r') => b'\r',
        Some(b't') => b'\t',
        Some(&byte @ (b'"' | b'\\' | b'/')) => byte,
        Some(_) => return Symbol::Foreign,
    };
    Symbol::Read {
        symbol: symbol.into(),
        width: 2,
    }
}

fn is_spacing(byte: u8) -> bool {
    byte <= b' '
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_with_any_character_as_a_json_unicode_escape() {
        for (value, text) in [
            ("abc123&def456", r"abc123\u0026def456"),
            ("+bc123def456=", r"\u002Bbc123def456\u003d"),
            ("clé-🔑-decoy", r"cl\u00e9-\ud83d\udd11-decoy"),
        ] {
            let spellings = Spelling::all(value.as_bytes());
            let gives = |text: &str, wanted| {
                let mut all = spellings.iter();
                all.any(|spelling| spelling.compare(text.as_bytes()) == wanted)
            };
            assert!(gives(text, Comparison::Same(text.len())), "{text}");
            assert!(gives(&text[..text.len() - 3], Comparison::Underway));
            let other = text.replace("u00", "u01");
            assert!(!gives(&other, Comparison::Same(text.len())), "{other}");
        }
    }
}
