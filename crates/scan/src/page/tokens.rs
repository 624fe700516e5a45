//! Splits a page into tokens, but only where the parsers of HTML, SVG and XML all agree.

use std::ops::Range;

use memchr::memmem::find;

use crate::detect::{after_word, contains, split_run};

/// Elements whose content a parser of HTML takes as text.
pub(super) const RAW: [&str; 10] = [
    "script",
    "iframe",
    "style",
    "title",
    "textarea",
    "xmp",
    "noembed",
    "noframes",
    "noscript",
    "plaintext",
];

pub(super) enum Token {
    Text,
    Comment,
    /// A doctype, a processing instruction or a CDATA section.
    Declaration,
    Tag(Tag),
    /// One of [`RAW`], with its content and its end tag.
    Raw(Tag, Range<usize>),
}

pub(super) struct Tag {
    pub(super) name: Range<usize>,
    pub(super) is_end: bool,
    pub(super) is_self_closing: bool,
    /// Each from the start of its name to the end of its value.
    pub(super) attributes: Vec<Range<usize>>,
}

/// The token that starts at `at`, and where it ends. `None` if parsers could disagree on that.
pub(super) fn next(page: &[u8], at: usize) -> Option<(Token, usize)> {
    let rest = page.get(at..)?;
    let (token, length) = match rest {
        [b'<', b'!', b'-', b'-', inside @ ..] => {
            let length = find(inside, b"-->")?;
            let ends_early = matches!(inside, [b'>', ..] | [b'-', b'>', ..])
                || contains(inside.get(..length)?, "--!>");
            (!ends_early).then_some((Token::Comment, length + "<!---->".len()))?
        }
        [b'<', b'!' | b'?', ..] => (Token::Declaration, declaration(rest)?),
        [b'<', b'/', letter, ..] | [b'<', letter, ..] if letter.is_ascii_alphabetic() => {
            return element(page, at);
        }
        // A tag in XML, and something else in HTML.
        [b'<', b'/' | b'_' | b':' | 0x80.., ..] => return None,
        _ => {
            let (text, _) = split_run(rest.get(1..)?, |byte| byte != b'<');
            (Token::Text, 1 + text.len())
        }
    };
    Some((token, at + length))
}

/// A name without its prefix, in lower case.
pub(super) fn local(name: &[u8]) -> String {
    let local = name.rsplit(|&byte| byte == b':').next().unwrap_or_default();
    String::from_utf8_lossy(local).to_ascii_lowercase()
}

/// The name at the start of `text`, as a tag or an attribute has it.
pub(super) fn name(text: &[u8]) -> &[u8] {
    split_run(text, |byte| !ends_name(byte) && !b"=<".contains(&byte)).0
}

fn ends_name(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b'/' || byte == b'>'
}

/// HTML ends each at the first `>`. That does no harm if XML's longer reading holds no tag.
fn declaration(text: &[u8]) -> Option<usize> {
    let (end, barred): (&[u8], &[u8]) = match text {
        _ if text.starts_with(b"<![CDATA[") => (b"]]>", b"<"),
        [_, b'?', ..] => (b"?>", b"<"),
        // A doctype's own declarations can change any tag.
        _ => (b">", b"<["),
    };
    let length = find(text, end)? + end.len();
    let is_plain = !text
        .get(1..length)?
        .iter()
        .any(|byte| barred.contains(byte));
    is_plain.then_some(length)
}

fn element(page: &[u8], at: usize) -> Option<(Token, usize)> {
    let (start, after) = tag(page, at)?;
    let name = page.get(start.name.clone())?;
    let local = local(name);
    if !RAW.contains(&local.as_str()) {
        return Some((Token::Tag(start), after));
    }
    // An end tag without a start shows that an earlier element was longer than it seemed.
    if start.is_end || local == "plaintext" {
        return None;
    }
    let is_its_end = |at: &usize| {
        let rest = page
            .get(at + 2..)
            .and_then(|rest| rest.split_at_checked(name.len()));
        rest.is_some_and(|(found, rest)| {
            found.eq_ignore_ascii_case(name) && rest.first().copied().is_some_and(ends_name)
        })
    };
    let mut ends = memchr::memmem::find_iter(page.get(after..)?, b"</").map(|at| after + at);
    let (content, end) = match ends.find(is_its_end) {
        Some(at) => (after..at, tag(page, at)?.1),
        None => (after..page.len(), page.len()),
    };
    let is_plain = !may_hide_the_end(page.get(content.clone())?);
    is_plain.then_some((Token::Raw(start, content), end))
}

/// Whether some parser could read past the end tag that follows `content`.
fn may_hide_the_end(content: &[u8]) -> bool {
    let is_left_open = |start: &str, end: &str| {
        memchr::memmem::rfind(content, start.as_bytes())
            .is_some_and(|at| !contains(content.get(at..).unwrap_or_default(), end))
    };
    let has_script_in_comment = find(content, b"<!--").is_some_and(|at| {
        let mut tags = content
            .get(at..)
            .unwrap_or_default()
            .split(|&byte| byte == b'<');
        tags.any(|tag| after_word(tag, "script").is_some())
    });
    is_left_open("<!--", "-->") || is_left_open("<![CDATA[", "]]>") || has_script_in_comment
}

/// Reads a tag as the HTML standard does.
fn tag(page: &[u8], at: usize) -> Option<(Tag, usize)> {
    let skip = |at: usize, belongs: &dyn Fn(u8) -> bool| {
        at + split_run(page.get(at..).unwrap_or_default(), belongs)
            .0
            .len()
    };
    let is_space = |byte: u8| byte.is_ascii_whitespace();
    let is_end = page.get(at + 1) == Some(&b'/');
    let first = at + 1 + usize::from(is_end);
    let name = first..skip(first, &|byte| !ends_name(byte));
    let (mut attributes, mut end) = (Vec::new(), name.end);
    loop {
        let start = skip(end, &|byte| is_space(byte) || byte == b'/');
        if *page.get(start)? == b'>' {
            let is_self_closing = start > end && page.get(start - 1) == Some(&b'/');
            let tag = Tag {
                name,
                is_end,
                is_self_closing,
                attributes,
            };
            return Some((tag, start + 1));
        }
        end = skip(start + 1, &|byte| !ends_name(byte) && byte != b'=');
        let equals = skip(end, &is_space);
        if page.get(equals) == Some(&b'=') {
            let value = skip(equals + 1, &is_space);
            end = match *page.get(value)? {
                quote @ (b'"' | b'\'') => skip(value + 1, &|byte| byte != quote) + 1,
                _ => skip(value, &|byte| !is_space(byte) && byte != b'>'),
            };
        }
        attributes.push(start..end);
    }
}
