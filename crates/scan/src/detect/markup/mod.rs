//! Script in HTML, SVG and other XML.

mod skip;
mod states;
#[cfg(test)]
mod tests;

use self::skip::{Starts, find_near};
use self::states::{AFTER_NAME, BEFORE_NAME, DOUBLE_QUOTED, NAME, TAG_NAME};
use super::office::{self, Office};
use super::xml::{self, Attributes, is};
use super::{Detector, Marks, Origin, Subject, Window, after_word, contains, first, split_run};
use crate::finding::Kind;

/// Names that make a browser read a file as markup.
const EXTENSIONS: [&str; 11] = [
    "html", "htm", "shtml", "xhtml", "xht", "svg", "xml", "xsl", "xslt", "mht", "mhtml",
];

/// OpenDocument files that are one piece of XML.
const FLAT_EXTENSIONS: [&str; 4] = ["fods", "fodt", "fodp", "fodg"];

/// Source code that starts with a tag, and that no browser opens.
const COMPONENT_EXTENSIONS: [&str; 3] = ["vue", "svelte", "astro"];

/// Attributes that start with `on` and are not events.
const NOT_EVENTS: [&str; 7] = [
    "onboarding",
    "ongoing",
    "online",
    "onset",
    "onsite",
    "ontology",
    "onvalue",
];

const URL_ATTRIBUTES: [&str; 7] = ["href", "src", "action", "formaction", "data", "to", "from"];

/// How the names start that [`Markup::element`] can report outside an Office document.
const ELEMENT_STARTS: Starts = Starts::of(&[
    "script",
    "meta",
    "object",
    "frame",
    "portal",
    "iframe",
    "embed",
    "applet",
    "fencedframe",
]);

/// The same for [`Markup::attribute`].
const ATTRIBUTE_STARTS: Starts = Starts::of(&URL_ATTRIBUTES).and(&["on", "values"]);

/// Follows every tag that any parser could see.
///
/// Parsers disagree on where comments, `<style>` and foreign content end, and attacks live in
/// those gaps. So each `<` starts a tag here, even inside another, and `states` holds the states
/// of all of them at once.
pub(super) struct Markup {
    states: u8,
    /// Present if this may be part of an Office document.
    office: Option<Office>,
}

impl Markup {
    pub(super) fn of(subject: Subject<'_>, head: &[u8]) -> Option<Self> {
        let starts_with_tag = matches!(
            head.trim_ascii_start(),
            [b'<', b'!' | b'?' | b'a'..=b'z' | b'A'..=b'Z', ..]
        );
        let is_flat = subject.name.has_extension(&FLAT_EXTENSIONS);
        let is_markup = is_flat
            || subject.name.has_extension(&EXTENSIONS)
            || (starts_with_tag && !subject.name.has_extension(&COMPONENT_EXTENSIONS));
        is_markup.then(|| Self {
            states: 0,
            office: (is_flat || subject.origin == Origin::Zip || contains(head, ":office:"))
                .then(Office::default),
        })
    }

    /// Follows the tags from `at` up to the next fresh byte at which [`Self::step`] could find
    /// something, and returns its offset.
    fn next_of_interest(&mut self, window: &Window<'_>, mut at: usize) -> Option<usize> {
        let (elements, attributes) = match self.office {
            Some(_) => (&Starts::ANY, &Starts::ANY),
            None => (&ELEMENT_STARTS, &ATTRIBUTE_STARTS),
        };
        let fresh = window.before(window.fresh.end);
        loop {
            let before = self.states;
            if before == 0 {
                at += find_near(b'<', b'<', fresh.get(at..)?)?;
                match window.from(at + 1) {
                    [b'/', ..] => {
                        at += 2;
                        continue;
                    }
                    name if starts_name(name) && !elements.admit(name) => {
                        self.states = TAG_NAME;
                        at += 1 + states::word_length(fresh.get(at + 1..)?);
                        continue;
                    }
                    _ => return Some(at),
                }
            } else if before == DOUBLE_QUOTED {
                at += find_near(b'<', b'"', fresh.get(at..)?)?;
            }
            let byte = *fresh.get(at)?;
            let mut after = states::next(before, byte);
            let is_of_interest = match byte {
                b'<' => match window.from(at + 1) {
                    name if starts_name(name) => {
                        after |= TAG_NAME;
                        elements.admit(name)
                    }
                    rest => matches!(rest, [b'!' | b'?', ..]),
                },
                b':' => before & (TAG_NAME | NAME) != 0,
                _ => {
                    before & (BEFORE_NAME | AFTER_NAME) != 0
                        && byte.is_ascii_alphabetic()
                        && attributes.admit(window.from(at))
                }
            };
            if is_of_interest {
                return Some(at);
            }
            self.states = after;
            at += states::word_length(fresh.get(at..)?).max(1);
        }
    }

    fn step(&mut self, window: &Window<'_>, at: usize, marks: &mut Marks) {
        let Some((&byte, rest)) = window.from(at).split_first() else {
            return;
        };
        let before = self.states;
        self.states = states::next(before, byte);
        let opens = byte == b'<' && starts_name(rest);
        if opens || (byte == b':' && before & TAG_NAME != 0) {
            self.states |= TAG_NAME;
            self.element(window, at + 1, marks);
        } else if byte == b'<'
            && let Some(detail) = active_declaration(rest)
        {
            marks.add(Kind::Script, at, detail);
        }
        if byte == b':' && before & NAME != 0 {
            self.attribute(window, at + 1, marks);
        } else if before & (BEFORE_NAME | AFTER_NAME) != 0 && byte.is_ascii_alphabetic() {
            self.attribute(window, at, marks);
        }
    }

    fn element(&mut self, window: &Window<'_>, at: usize, marks: &mut Marks) {
        let (name, rest) = xml::split_name(window.from(at));
        if is(name, "script") && !rest.starts_with(b":") && !window.before(at).ends_with(b"office:")
        {
            marks.add(Kind::Script, at, "a script element");
        } else if embeds(name, rest) {
            marks.add(
                Kind::Script,
                at,
                "an element that embeds another page or a plug-in",
            );
        } else if is(name, "meta") && refreshes_to_script(rest) {
            marks.add(Kind::Script, at, "a URL that runs script");
        } else if let Some(office) = &mut self.office {
            office.element(window, at, marks);
        }
    }

    fn attribute(&self, window: &Window<'_>, at: usize, marks: &mut Marks) {
        let (name, rest) = xml::split_name(window.from(at));
        let Some((value, _)) = xml::value_start(rest) else {
            return;
        };
        let is_script_url = if is(name, "values") {
            let values: Vec<u8> = xml::unescape(xml::value(rest).unwrap_or_default()).collect();
            value.is_empty()
                || values
                    .split(|&byte| byte == b';')
                    .any(|url| runs_script(&[url, b"?"].concat()))
        } else {
            URL_ATTRIBUTES.iter().any(|known| is(name, known)) && runs_script(value)
        };
        if is_script_url {
            marks.add(Kind::Script, at, "a URL that runs script");
        } else if is_event(name) && !window.before(at).ends_with(b":") {
            marks.add(Kind::Script, at, "an event handler attribute");
        } else if self.office.is_some() {
            office::attribute(window, name, rest, at, marks);
        }
    }
}

impl Detector for Markup {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        let mut from = window.fresh.start;
        while let Some(at) = self.next_of_interest(window, from) {
            self.step(window, at, marks);
            from = at + 1;
        }
    }
}

/// The offset of every script in a whole page, in order. Each is judged by `lookahead` bytes.
pub(crate) fn script_offsets(text: &[u8], lookahead: usize) -> Vec<usize> {
    let mut markup = Markup {
        states: 0,
        office: None,
    };
    let whole = Window {
        text,
        fresh: 0..text.len(),
    };
    let (mut offsets, mut from) = (Vec::new(), 0);
    while let Some(at) = markup.next_of_interest(&whole, from) {
        from = at + 1;
        let near = Window {
            text: first(text, from + lookahead),
            fresh: at..from,
        };
        let mut marks = Marks::default();
        markup.step(&near, at, &mut marks);
        offsets.extend(marks.into_iter().map(|_| at));
    }
    offsets
}

/// Whether a `<` before `text` opens a tag.
fn starts_name(text: &[u8]) -> bool {
    text.first()
        .is_some_and(|&next| next.is_ascii_alphabetic() || next == b'_' || next >= 0x80)
}

/// Whether the element `name`, whose attributes start `rest`, loads a page or a plug-in.
#[inline]
fn embeds(name: &[u8], rest: &[u8]) -> bool {
    if name.len() < "embed".len() {
        return false;
    }
    // Other kinds of XML have elements with these names too, but without these attributes.
    let sources: &[&str] = if is(name, "object") {
        &["data", "classid", "code", "codebase", "archive"]
    } else if is(name, "frame") || is(name, "portal") {
        &["src"]
    } else {
        return ["iframe", "embed", "applet", "fencedframe"]
            .iter()
            .any(|known| is(name, known));
    };
    !rest.starts_with(b":")
        && Attributes::read(rest).is_none_or(|tag| {
            // With only a type, a plug-in takes its source from a `<param>`.
            sources.iter().any(|source| tag.has(source))
                || tag
                    .values("type")
                    .any(|kind| after_word(&kind, "application/").is_some())
        })
}

fn refreshes_to_script(attributes: &[u8]) -> bool {
    let leads_to_script = |content: Vec<u8>| {
        let (_, url) = split_run(&content, |byte| !byte.is_ascii_alphabetic());
        let (_, url) = split_run(after_word(url, "url").unwrap_or(url), |byte| {
            byte <= b' ' || b"='\"".contains(&byte)
        });
        runs_script(&[url, b"?"].concat())
    };
    !attributes.starts_with(b":")
        && Attributes::read(attributes)
            .is_some_and(|tag| tag.has("http-equiv") && tag.values("content").any(leads_to_script))
}

fn is_event(name: &[u8]) -> bool {
    after_word(name, "on")
        .is_some_and(|event| event.len() >= 3 && event.iter().all(u8::is_ascii_alphabetic))
        && !NOT_EVENTS.iter().any(|word| is(name, word))
}

/// Whether the URL that starts `text` runs script, or is padded until that cannot be told.
fn runs_script(text: &[u8]) -> bool {
    let mut url = xml::unescape(text)
        .skip_while(|&byte| byte <= b' ')
        .filter(|byte| !b"\t\n\r".contains(byte));
    let mut candidates = [
        &b"javascript:"[..],
        b"vbscript:",
        b"data:text/html",
        b"data:application/xhtml",
    ]
    .map(Some);
    for (index, byte) in url.by_ref().enumerate() {
        if byte == xml::UNKNOWN_REFERENCE {
            // A reference that is the whole start is judged where the document defines it.
            return index > 1;
        }
        candidates = candidates.map(|rest| rest?.strip_prefix(&[byte.to_ascii_lowercase()]));
        if candidates.iter().all(Option::is_none) {
            return false;
        }
        if candidates.contains(&Some(&[])) {
            break;
        }
    }
    true
}

/// What a declaration or a processing instruction does, if it can add script out of sight.
fn active_declaration(text: &[u8]) -> Option<&'static str> {
    if let Some(rest) = text.strip_prefix(b"?xml-stylesheet") {
        let transforms = Attributes::read(rest)
            .is_none_or(|tag| tag.values("type").any(|kind| !is(&kind, "text/css")));
        return transforms.then_some("an XSLT style sheet, which can add script");
    }
    if let Some(rest) = text.strip_prefix(b"!ENTITY") {
        let (_, definition) = split_run(rest, |byte| !b"\"'<>".contains(&byte));
        let (quote, definition) = definition
            .split_first()
            .filter(|(quote, _)| b"\"'".contains(quote))?;
        let (escaped, _) = split_run(definition, |byte| byte != *quote);
        let plain: Vec<u8> = xml::unescape(escaped).collect();
        let hides_tag = plain.contains(&b'<') && contains(escaped, "&#");
        return (hides_tag || (!plain.is_empty() && runs_script(escaped)))
            .then_some("an entity that can expand to script");
    }
    let (attributes, _) = split_run(text.strip_prefix(b"!ATTLIST")?, |byte| byte != b'<');
    let mut words = attributes.split(u8::is_ascii_whitespace);
    if words.any(is_event) {
        return Some("a default for an event handler attribute");
    }
    let (element, _) = split_run(attributes.trim_ascii_start(), |byte| {
        !byte.is_ascii_whitespace()
    });
    let element = element.rsplit(|&byte| byte == b':').next()?;
    let mut defaults = attributes
        .split(|byte| b"\"'".contains(byte))
        .skip(1)
        .peekable();
    let loads = defaults.peek().is_some() && embeds(element, b"");
    (loads || defaults.any(|value| runs_script(&[value, b"?"].concat())))
        .then_some("a default for an attribute that loads a page or runs script")
}
