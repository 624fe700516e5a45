//! Whether a change to a web page has left its scripts as they were.
//!
//! Each version is reduced to its *outline*: every script that the scanner finds, in full, and all
//! markup that bears on whether and how those run. Ordinary text, comments and tags drop out.
//! Whatever cannot be read in just one way counts as changed.

mod tokens;

use std::collections::HashSet;
use std::ops::Range;

use self::tokens::{RAW, Tag, Token, local, name};
use crate::container::may_hold_files;
use crate::content::LOOKAHEAD;
use crate::detect::after_word;
use crate::detect::markup::script_offsets;
use crate::name::Name;
use crate::utf16::Utf16;

/// A larger page is not compared.
const LARGEST: usize = 8 << 20;

/// Elements that change what a script loads, or how the markup around a script is read.
const SETTINGS: [&str; 23] = [
    "base",
    "object",
    "param",
    "embed",
    "applet",
    "frame",
    "frameset",
    "portal",
    "fencedframe",
    "animate",
    "set",
    "template",
    "select",
    "svg",
    "math",
    "foreignobject",
    "desc",
    "annotation-xml",
    "mi",
    "mo",
    "mn",
    "ms",
    "mtext",
];

/// Those of them that affect nothing else if they are closed, and hold only these elements.
const SELF_CONTAINED: [(&str, &[&str]); 2] = [
    ("select", &["option", "optgroup"]),
    (
        "svg",
        &[
            "g", "path", "rect", "circle", "ellipse", "line", "polyline", "polygon",
        ],
    ),
];

/// Attributes that may change beside an event handler.
const APPEARANCE: [&str; 13] = [
    "class",
    "id",
    "style",
    "title",
    "alt",
    "placeholder",
    "role",
    "lang",
    "width",
    "height",
    "viewbox",
    "fill",
    "stroke",
];

/// Whether `new` has no script but those of `old`: unaltered, in their order and in their setting.
/// Both are the file at the relative `path`. It is false for whatever is not plain markup.
pub fn keeps_scripts(path: &[u8], old: &[u8], new: &[u8]) -> bool {
    let name = Name::new(path);
    let outline = |content| Outline::of(&text(&name, content)?);
    let Some((old, new)) = outline(old).zip(outline(new)) else {
        return false;
    };
    let mut new = new.iter().peekable();
    old.iter()
        .all(|part| new.next_if_eq(&part).is_some() || part.may_go)
        && new.next().is_none()
}

/// The page in an encoding that extends ASCII, with the line ends that parsers see.
fn text(name: &Name, content: &[u8]) -> Option<Vec<u8>> {
    if content.len() > LARGEST || may_hold_files(name, content) {
        return None;
    }
    let text = match content {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Utf16::detect(content)?.decode(content).ok()?.into_bytes()
        }
        _ => content.to_vec(),
    };
    // In ISO-2022-JP, an escape changes what the bytes after it mean.
    if memchr::memchr2(0, 0x1b, &text).is_some() {
        return None;
    }
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let lines = lines.flat_map(|line| match line.strip_suffix(b"\r\n") {
        Some(rest) => [rest, &b"\n"[..]],
        None => [line, &b""[..]],
    });
    Some(lines.flatten().copied().collect())
}

#[derive(PartialEq)]
struct Part {
    bytes: Vec<u8>,
    /// Whether it is only a script, so that removing it affects no other.
    may_go: bool,
}

struct Outline<'a> {
    page: &'a [u8],
    scripts: Vec<usize>,
    parts: Vec<Part>,
    /// The names of the elements that have declared a namespace, which decides what is a script.
    declarers: HashSet<String>,
    /// The last part, if it starts one of [`SELF_CONTAINED`] in which all has been harmless.
    candidate: Option<(&'static str, &'static [&'static str])>,
}

impl<'a> Outline<'a> {
    fn of(page: &'a [u8]) -> Option<Vec<Part>> {
        let mut outline = Self {
            page,
            scripts: script_offsets(page, LOOKAHEAD),
            parts: Vec::new(),
            declarers: HashSet::new(),
            candidate: None,
        };
        // The mark decides how scripts are decoded.
        if page.starts_with("\u{feff}".as_bytes()) {
            outline.keep(Vec::new(), false);
        }
        let mut at = 0;
        while at < page.len() {
            let (token, end) = tokens::next(page, at)?;
            outline.take(token, at..end)?;
            at = end;
        }
        Some(outline.parts)
    }

    fn take(&mut self, token: Token, span: Range<usize>) -> Option<()> {
        let bytes = self.bytes(&span);
        match token {
            // Some parser sees a tag here, and its end is not known.
            Token::Text if self.has_script(&span) => return None,
            Token::Comment if self.has_script(&span) || names_a_setting(bytes) => {
                self.keep(bytes.to_vec(), true);
            }
            Token::Text | Token::Comment => {}
            Token::Declaration => self.keep(bytes.to_vec(), false),
            Token::Raw(tag, content) => {
                let runs = matches!(&*local(self.bytes(&tag.name)), "script" | "iframe");
                if runs || self.has_script(&span) || self.bytes(&content).contains(&b'<') {
                    self.keep(bytes.to_vec(), runs);
                }
            }
            Token::Tag(tag) => self.tag(&tag, &span),
        }
        Some(())
    }

    fn tag(&mut self, tag: &Tag, span: &Range<usize>) {
        let (page, element) = (self.page, local(self.bytes(&tag.name)));
        let has = |wanted: &str| {
            let mut names = tag
                .attributes
                .iter()
                .map(|at| page.get(at.clone()).unwrap_or_default());
            names.any(|text| after_word(text, wanted).is_some())
        };
        if has("xmlns") {
            self.declarers.insert(element.clone());
        }
        let is_setting = SETTINGS.contains(&&*element)
            || self.declarers.contains(&element)
            || element == "meta" && (has("charset") || has("http-equiv"));
        let is_active =
            self.has_script(span) || names_a_setting(self.bytes(&(span.start + 1..span.end)));
        let whole = self.bytes(&tag.name);
        match self.candidate.take() {
            _ if is_active => self.keep(self.essence(tag, span), !is_setting),
            Some((open, _)) if tag.is_end && whole == open.as_bytes() => drop(self.parts.pop()),
            _ if is_setting => {
                self.keep(self.essence(tag, span), false);
                let opens = |(known, _): &(&str, _)| {
                    whole == known.as_bytes() && !tag.is_end && !tag.is_self_closing
                };
                self.candidate = SELF_CONTAINED.into_iter().find(opens);
            }
            candidate => {
                self.candidate = candidate.filter(|(_, inside)| inside.contains(&&*element))
            }
        }
    }

    /// A tag without its white space, and without the attributes that only change its looks.
    fn essence(&self, tag: &Tag, span: &Range<usize>) -> Vec<u8> {
        let matters = |attribute: &&Range<usize>| {
            let text = self.bytes(attribute);
            let name = String::from_utf8_lossy(name(text)).to_ascii_lowercase();
            let is_for_looks = APPEARANCE.contains(&&*name) || name.starts_with("aria-");
            !is_for_looks || self.has_script(attribute) || text.contains(&b'<')
        };
        let attributes = tag.attributes.iter().filter(matters);
        let mut words = vec![self.bytes(&(span.start..tag.name.end))];
        words.extend(attributes.map(|attribute| self.bytes(attribute)));
        words.extend(tag.is_self_closing.then_some(&b"/"[..]));
        words.join(&0)
    }

    fn keep(&mut self, bytes: Vec<u8>, may_go: bool) {
        self.parts.push(Part { bytes, may_go });
        self.candidate = None;
    }

    fn has_script(&self, span: &Range<usize>) -> bool {
        let first = self.scripts.partition_point(|at| *at < span.start);
        self.scripts.get(first).is_some_and(|at| *at < span.end)
    }

    fn bytes(&self, span: &Range<usize>) -> &'a [u8] {
        self.page.get(span.clone()).unwrap_or_default()
    }
}

/// Whether a comment or a tag holds text that would matter if some parser took it for markup.
fn names_a_setting(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'<').skip(1).any(|tag| {
        let element = local(name(tag.strip_prefix(b"/").unwrap_or(tag)));
        SETTINGS.contains(&&*element) || RAW.contains(&&*element)
    })
}

#[cfg(test)]
mod tests;
