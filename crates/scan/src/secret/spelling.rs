//! Compares text with one form of a value.

use super::escape::{Escape, Reader};
use super::forms::{Alphabet, forms};

/// A mismatch shows after each run of this many symbols, which bounds the work of a comparison.
const BLOCK: usize = 128;

/// One way to write one value.
pub(super) struct Spelling {
    alphabet: Alphabet,
    symbols: Vec<u32>,
    has_spacing: bool,
}

/// Whether a letter matches its other case.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Case {
    Exact,
    /// `-` and `_` match each other too, as in the names of HTTP headers.
    Any,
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

impl Spelling {
    /// Every spelling of `value` that is looked for.
    pub(super) fn all(value: &[u8]) -> impl Iterator<Item = Self> {
        let has_spacing = value.iter().any(|&byte| is_spacing(byte.into()));
        let spelling = move |(alphabet, symbols)| Self {
            alphabet,
            symbols,
            has_spacing,
        };
        forms(value).into_iter().map(spelling)
    }

    /// How a report names this spelling within the escaping `outermost`, as a suffix.
    pub(super) fn suffix(&self, outermost: Option<Escape>) -> &'static str {
        match (self.alphabet, outermost) {
            (Alphabet::Base64, _) => ", in base64",
            (Alphabet::Hex, _) => ", in hex",
            (Alphabet::Text, None) => "",
            (Alphabet::Text, Some(Escape::Url)) => ", URL-encoded",
            (Alphabet::Text, Some(Escape::Backslash)) => ", JSON-escaped",
            (Alphabet::Text, Some(Escape::Html)) => ", HTML-escaped",
        }
    }

    /// The fewest bytes that this spelling takes.
    pub(super) fn shortest(&self) -> usize {
        self.symbols.len()
    }

    /// The bytes to allow for this spelling: every symbol escaped or set apart, and room for
    /// escapes within escapes.
    pub(super) fn longest(&self) -> usize {
        self.symbols.len() * r"\u0000".len() + 8 * 1024
    }

    /// What [`folded`] makes of its first symbol, however that is written.
    pub(super) fn initial(&self) -> u8 {
        self.symbols.first().map_or(0, |&symbol| folded(symbol))
    }

    /// The bytes that can stand at `offset` in this spelling, if nothing up to there is escaped.
    /// `None` if the spelling can have ended before that.
    pub(super) fn bytes_at(&self, offset: usize) -> Option<impl Iterator<Item = u8>> {
        let symbols = self.symbols.get(offset.min(1)..=offset)?;
        let has_gaps = self.alphabet != Alphabet::Text || self.has_spacing;
        // Each gap before `offset` puts an earlier symbol there.
        let symbols = symbols
            .iter()
            .rev()
            .take(if has_gaps { usize::MAX } else { 1 });
        Some(symbols.flat_map(move |&wanted| {
            let own = wanted as u8;
            let stands_for = [own, own.to_ascii_uppercase(), b'+', b'-', b'_']
                .into_iter()
                .filter(move |&byte| self.meaning(byte.into(), wanted) == Some(wanted));
            let gaps = b" :\r\n".iter().copied();
            stands_for
                .chain(gaps.filter(move |&byte| offset > 0 && self.is_gap(byte.into(), wanted)))
        }))
    }

    /// Compares the start of `text` with this spelling.
    ///
    /// Past the first few symbols a mismatch shows only once a whole block has been read.
    /// Otherwise whoever writes the text and sees what is held back could guess the value one
    /// byte at a time.
    pub(super) fn compare(&self, text: &[u8], reader: &mut Reader, case: Case) -> Comparison {
        let lead = self.lead();
        let mut rest = text;
        let mut same = true;
        for (index, &wanted) in self.symbols.iter().enumerate() {
            let mut gaps = if index == 0 { 0 } else { self.longest_gap() };
            let symbol = loop {
                let symbol;
                (symbol, rest) = match reader.read(rest) {
                    Some(read) => read,
                    None if index < lead => return Comparison::Starting,
                    None => return Comparison::Underway,
                };
                if gaps == 0 || !self.is_gap(symbol, wanted) {
                    break symbol;
                }
                gaps -= 1;
            };
            let Some(symbol) = self.meaning(symbol, wanted) else {
                return Comparison::Different;
            };
            same &= symbol == wanted || (case == Case::Any && recased(symbol) == recased(wanted));
            if !same && (index < lead || (index + 1) % BLOCK == 0) {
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
        match self.alphabet {
            Alphabet::Text => 4,
            Alphabet::Base64 => 5,
            Alphabet::Hex => 8,
        }
    }

    /// The most spacing between two symbols: a line break, and in a dump an indent.
    fn longest_gap(&self) -> usize {
        match self.alphabet {
            Alphabet::Text => 1,
            Alphabet::Base64 => 2,
            Alphabet::Hex => 3,
        }
    }

    /// Whether `base64`, `xxd -p`, `od` or `openssl` puts this between symbols.
    fn is_gap(&self, symbol: u32, wanted: u32) -> bool {
        match (self.alphabet, u8::try_from(symbol)) {
            // A terminal turns each line feed into two bytes.
            (Alphabet::Text, Ok(b'\r')) => wanted == u32::from(b'\n'),
            (Alphabet::Base64, Ok(b'\r' | b'\n')) => true,
            (Alphabet::Hex, Ok(b' ' | b':' | b'\r' | b'\n')) => true,
            _ => false,
        }
    }

    /// What a symbol stands for. `None` if it has no place in this spelling.
    fn meaning(&self, symbol: u32, wanted: u32) -> Option<u32> {
        let byte = match (self.alphabet, u8::try_from(symbol)) {
            (Alphabet::Text, Ok(b'+')) if wanted == u32::from(b' ') => b' ',
            (Alphabet::Text, _) => {
                return (self.has_spacing || !is_spacing(symbol)).then_some(symbol);
            }
            (Alphabet::Base64, Ok(b'-' | b'+')) => b'+',
            (Alphabet::Base64, Ok(b'_' | b'/')) => b'/',
            (Alphabet::Base64, Ok(byte)) if byte.is_ascii_alphanumeric() => byte,
            (Alphabet::Hex, Ok(byte)) if byte.is_ascii_hexdigit() => byte.to_ascii_lowercase(),
            _ => return None,
        };
        Some(byte.into())
    }
}

/// One byte for all the symbols that can match each other. Unrelated ones may share it.
pub(super) fn folded(symbol: u32) -> u8 {
    match symbol as u8 {
        b'+' | b'/' | b'_' => b'-',
        byte => byte.to_ascii_lowercase(),
    }
}

fn recased(symbol: u32) -> u32 {
    match u8::try_from(symbol) {
        Ok(b'_') => b'-'.into(),
        Ok(byte) => byte.to_ascii_lowercase().into(),
        Err(_) => symbol,
    }
}

fn is_spacing(symbol: u32) -> bool {
    symbol <= u32::from(b' ')
}
