//! What a value turns into in base64 and hex, once or twice over.
//!
//! Escapes around these digits are undone while the text is read. Escapes inside them change the
//! digits, so each common style of escaping gives a form of its own.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// A shorter value is matched only as text: its digits would turn up by chance.
const SHORTEST_IN_DIGITS: usize = 4;

/// From this length on, a value in one case throughout is no coincidence.
const SHORTEST_RECASED: usize = 12;

/// Where `base64` and MIME break their lines.
const LINE: usize = 76;

/// What a form's symbols are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alphabet {
    Text,
    Base64,
    Hex,
}

/// Every form of `value` that is looked for.
pub(super) fn forms(value: &[u8]) -> BTreeSet<(Alphabet, Vec<u32>)> {
    let mut forms = BTreeSet::from([(Alphabet::Text, value.to_vec())]);
    if value.len() >= SHORTEST_RECASED {
        let recased = [value.to_ascii_lowercase(), value.to_ascii_uppercase()];
        forms.extend(recased.map(|text| (Alphabet::Text, text)));
    }
    if value.len() >= SHORTEST_IN_DIGITS {
        let mut inner = escaped(value);
        for (alphabet, digits) in in_digits(value) {
            inner.extend(escaped(&digits));
            inner.extend(restyled(alphabet, &digits));
        }
        forms.extend(inner.iter().flat_map(|text| in_digits(text)));
    }
    let widen = |bytes: &[u8]| bytes.iter().copied().map(u32::from).collect::<Vec<_>>();
    let mut forms: BTreeSet<_> = forms
        .iter()
        .map(|(alphabet, bytes)| (*alphabet, widen(bytes)))
        .collect();
    if let Ok(text) = str::from_utf8(value) {
        // JSON names UTF-16 units, and HTML characters. Many servers take a header for Latin-1.
        let misread: String = value.iter().copied().map(char::from).collect();
        let others = [
            text.encode_utf16().map(u32::from).collect(),
            text.chars().map(u32::from).collect(),
            widen(misread.as_bytes()),
        ];
        forms.extend(others.map(|symbols| (Alphabet::Text, symbols)));
    }
    forms
}

/// No form of `value` has fewer symbols than this.
pub(super) fn fewest_symbols(value: &[u8]) -> usize {
    str::from_utf8(value).map_or(value.len(), |text| text.chars().count())
}

fn in_digits(text: &[u8]) -> impl Iterator<Item = (Alphabet, Vec<u8>)> {
    let base64 = (0..3).map(|shift| (Alphabet::Base64, base64_core(text, shift)));
    base64.chain([(Alphabet::Hex, hex::encode(text).into_bytes())])
}

/// The base64 digits that depend on `value` alone, when `shift` other bytes come before it.
fn base64_core(value: &[u8], shift: usize) -> Vec<u8> {
    let shifted = [&vec![0; shift], value].concat();
    let digits = STANDARD_NO_PAD.encode(&shifted).into_bytes();
    let whole = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
    digits.get(whole).unwrap_or_default().to_vec()
}

/// The other ways to write the same digits.
fn restyled(alphabet: Alphabet, digits: &[u8]) -> Vec<Vec<u8>> {
    if alphabet == Alphabet::Hex {
        return vec![digits.to_ascii_uppercase()];
    }
    let url_safe = digits.iter().map(|digit| match digit {
        b'+' => b'-',
        b'/' => b'_',
        other => *other,
    });
    let lines: Vec<_> = digits.chunks(LINE).collect();
    vec![url_safe.collect(), lines.join(&b'\n')]
}

/// `text` itself, and as the common JSON, URL and HTML encoders write it.
fn escaped(bytes: &[u8]) -> BTreeSet<Vec<u8>> {
    let mut styles = BTreeSet::from([bytes.to_vec()]);
    let text = match str::from_utf8(bytes) {
        Ok(text) if !bytes.iter().all(u8::is_ascii_alphanumeric) => text,
        _ => return styles,
    };
    let json = text.replace('\\', r"\\").replace('"', r#"\""#);
    let ascii = rewritten(&json, |c| !c.is_ascii(), unicode_escape);
    let reserved = |c: char| !c.is_ascii_alphanumeric() && !"-._~".contains(c);
    let url = rewritten(text, reserved, percent_escape);
    let html = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let others = [
        json.replace('/', r"\/"),
        ascii.replace('/', r"\/"),
        rewritten(&json, |c| "<>&".contains(c), unicode_escape),
        url.replace("%2F", "/"),
        url.replace("%20", "+"),
        html.replace('"', "&quot;").replace('\'', "&#x27;"),
        json,
        ascii,
        url,
        html,
    ];
    styles.extend(others.map(String::into_bytes));
    styles
}

fn rewritten(text: &str, chosen: impl Fn(char) -> bool, escape: fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match chosen(character) {
            true => out.push_str(&escape(character)),
            false => out.push(character),
        }
    }
    out
}

fn unicode_escape(character: char) -> String {
    let mut units = [0; 2];
    let units = character.encode_utf16(&mut units).iter();
    units.map(|unit| format!(r"\u{unit:04x}")).collect()
}

fn percent_escape(character: char) -> String {
    let mut bytes = [0; 4];
    let bytes = character.encode_utf8(&mut bytes).bytes();
    bytes.map(|byte| format!("%{byte:02X}")).collect()
}
