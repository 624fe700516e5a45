//! The path of an HTTP request.

use std::fmt::{self, Write};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::invalid::{Invalid, quote};

const MAX_BYTES: usize = 16 * 1024;

/// What may not stand bare in a request line.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'`');

/// A request's path without its query, its dot segments or its doubled slashes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestPath {
    sent: String,
    decoded: String,
}

impl RequestPath {
    /// What to send upstream. Each segment keeps the client's own escapes.
    pub fn as_str(&self) -> &str {
        &self.sent
    }

    /// What a policy sees as `context.path`: the same, with escapes decoded as a server would.
    /// Separators, `%`, control characters and bytes that are not UTF-8 stay escaped.
    pub fn decoded(&self) -> &str {
        &self.decoded
    }

    /// Whether servers disagree on where its segments end, so that no path rule can judge it:
    /// it holds an escaped `/`, a backslash, a `;` parameter, a NUL, an overlong UTF-8 form, or
    /// a separator or dot that is escaped twice.
    pub fn is_ambiguous(&self) -> bool {
        let upper = self.decoded.to_ascii_uppercase();
        let marks = [
            "%2F", "%5C", ";", "%00", "%C0", "%C1", "%252F", "%255C", "%252E", "%2525",
        ];
        marks.iter().any(|mark| upper.contains(mark))
    }
}

/// Decodes the escapes in text that holds no bare `/`; see [`RequestPath::decoded`].
pub(crate) fn decode_segment(segment: &str) -> String {
    let bytes: Vec<u8> = percent_decode_str(segment).collect();
    let mut decoded = String::new();
    let escape = |decoded: &mut String, byte: u8| {
        let _ = write!(decoded, "%{byte:02X}");
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if matches!(c, '/' | '\\' | '%') || c.is_control() {
                c.to_string()
                    .bytes()
                    .for_each(|byte| escape(&mut decoded, byte));
            } else {
                decoded.push(c);
            }
        }
        chunk
            .invalid()
            .iter()
            .for_each(|byte| escape(&mut decoded, *byte));
    }
    decoded
}

/// A query with its escaped letters, digits and `-._~` decoded, which changes no meaning.
pub(crate) fn decode_query(query: &str) -> String {
    let mut pieces = query.split('%');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = piece.split_at_checked(2).and_then(|(digits, rest)| {
            let c = char::from(*hex::decode(digits).ok()?.first()?);
            (c.is_ascii_alphanumeric() || "-._~".contains(c)).then_some((c, rest))
        });
        let (first, rest) = escape.unwrap_or(('%', piece));
        decoded.push(first);
        decoded.push_str(rest);
    }
    decoded
}

impl FromStr for RequestPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |problem: &str, hint| {
            Err(Invalid::new(
                format!("the request path {} {problem}", quote(text)),
                hint,
            ))
        };
        if text.len() > MAX_BYTES {
            return refuse("is too long", "a request path has at most 16KiB");
        }
        if !text.starts_with('/') {
            return refuse(
                "does not start with `/`",
                "write a path such as /index.html",
            );
        }
        if text.contains(|c: char| c.is_control() || c == '?' || c == '#') {
            return refuse(
                "holds a query, a fragment or a control character",
                "give the path alone, and percent-encode what belongs to it",
            );
        }
        let mut segments = Vec::new();
        let mut ends_in_slash = false;
        for segment in text.split('/') {
            let decoded = decode_segment(segment);
            ends_in_slash = matches!(&*decoded, "" | "." | "..");
            if decoded == ".." {
                segments.pop();
            } else if !ends_in_slash {
                segments.push((utf8_percent_encode(segment, ESCAPED).to_string(), decoded));
            }
        }
        if ends_in_slash {
            segments.push(Default::default());
        }
        let (sent, decoded): (Vec<_>, Vec<_>) = segments.into_iter().unzip();
        Ok(Self {
            sent: format!("/{}", sent.join("/")),
            decoded: format!("/{}", decoded.join("/")),
        })
    }
}

impl fmt::Display for RequestPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.sent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RequestPath {
        text.parse().unwrap()
    }

    #[test]
    fn a_policy_sees_one_spelling() {
        for text in ["/a/b@c", "//a/./b%40c", "/x/%2e%2E/%61/b@c", "/../a/b@c"] {
            assert_eq!(path(text).decoded(), "/a/b@c", "{text}");
        }
        assert_eq!(path("/a/b/..").as_str(), "/a/");
        assert_eq!(path("/").as_str(), "/");
        assert_eq!(path("/caf%c3%a9").decoded(), "/café");
    }

    #[test]
    fn what_is_sent_means_what_was_approved() {
        for text in ["/x/../@a%2fb", "/café x", "/100%", "/a\\b", "/%ff/"] {
            assert_eq!(path(path(text).as_str()), path(text), "{text}");
        }
        assert_eq!(path("/x/../@a%2fb").as_str(), "/@a%2fb");
    }

    #[test]
    fn hidden_separators_are_noticed() {
        for text in [
            "/a%2fb", "/a\\b", "/a/..;/b", "/a%252fb", "/%c0%af", "/a%00",
        ] {
            assert!(path(text).is_ambiguous(), "{text}");
        }
        assert!(!path("/a%20b/50%25").is_ambiguous());
    }
}
