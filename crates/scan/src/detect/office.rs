//! Macros, and formulas that call out, in Office and OpenDocument files.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::{Detector, Marks, Window, after_word, contains, first, formula, split_run, xml};
use crate::finding::Kind;

/// Elements of a workbook that hold a formula as their text.
const FORMULA_ELEMENTS: [&[u8]; 6] = [
    b"f",
    b"definedName",
    b"formula",
    b"formula1",
    b"formula2",
    b"calculatedColumnFormula",
];

/// Content types and relationships that bring code with them.
const ACTIVE_PARTS: [(&str, Kind, &str); 5] = [
    ("/vbaProject", Kind::Macro, "a VBA project"),
    ("macrosheet", Kind::Macro, "an Excel 4 macro sheet"),
    ("Macrosheet", Kind::Macro, "an Excel 4 macro sheet"),
    ("activeX", Kind::Macro, "an ActiveX control"),
    (
        "ms-excel.sheet.binary",
        Kind::Opaque,
        "a binary workbook, whose formulas are not read",
    ),
];

/// Streams of a compound file, whose directory names them in UTF-16.
const ACTIVE_STREAMS: [(&str, Kind, &str); 3] = [
    ("_VBA_PROJECT", Kind::Macro, "a VBA project"),
    (
        "\x01Ole10Native",
        Kind::Opaque,
        "an embedded package, which is not unpacked",
    ),
    ("EncryptedPackage", Kind::Opaque, "an encrypted document"),
];

static STREAM_NAMES: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let names = ACTIVE_STREAMS.map(|(name, ..)| {
        name.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    });
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build(names)
        .ok()
});

/// Judges the element whose name starts at `at`.
pub(super) fn element(window: &Window<'_>, at: usize, marks: &mut Marks) {
    let (name, rest) = xml::split_name(window.from(at));
    match name {
        b"ddeLink" | b"dde-link" | b"dde-source" => marks.add(
            Kind::Formula,
            at,
            "a link that starts a program through DDE",
        ),
        b"externalBook" | b"oleLink" => marks.add(Kind::Formula, at, "a link to another file"),
        b"webPr" | b"dbPr" => marks.add(Kind::Formula, at, "a query that fetches data"),
        b"module" if window.before(at).ends_with(b"script:") => {
            marks.add(Kind::Macro, at, "a Basic module")
        }
        b"instrText" if is_dde_field(text_of(rest).0) => {
            marks.add(Kind::Macro, at, "a field that starts a program through DDE")
        }
        b"Relationship" if is_remote_template(split_run(rest, |byte| byte != b'<').0) => {
            marks.add(Kind::Macro, at, "a template that is fetched from elsewhere");
        }
        _ if FORMULA_ELEMENTS.contains(&name) => {
            let (text, whole) = text_of(rest);
            let hidden = || (!whole).then(|| "is split or too long to read".to_owned());
            if let Some(action) = calls_out(text).or_else(hidden) {
                marks.add_within(
                    Kind::Formula,
                    at,
                    format!("a formula that {action}"),
                    cell_before(window.before(at)),
                );
            }
        }
        _ => {}
    }
}

/// Judges the attribute `name` at `at`, which `rest` follows.
pub(super) fn attribute(name: &[u8], rest: &[u8], at: usize, marks: &mut Marks) {
    let value = || xml::value(rest).unwrap_or_default();
    match name {
        b"formula" | b"Formula" => {
            if let Some(action) = calls_out(value()) {
                marks.add(Kind::Formula, at, format!("a formula that {action}"));
            }
        }
        b"instr" if is_dde_field(value()) => {
            marks.add(Kind::Macro, at, "a field that starts a program through DDE")
        }
        b"href" if value().starts_with(b"vnd.sun.star.script:") => {
            marks.add(Kind::Macro, at, "an event that runs a macro")
        }
        b"Type" | b"ContentType" => {
            let value: Vec<u8> = xml::unescape(value()).collect();
            if let Some(&(_, kind, detail)) = ACTIVE_PARTS
                .iter()
                .find(|(part, ..)| contains(&value, part))
            {
                marks.add(kind, at, detail);
            }
        }
        _ => {}
    }
}

fn calls_out(escaped: &[u8]) -> Option<String> {
    formula::calls_out(&xml::unescape(escaped).collect::<Vec<_>>())
}

/// The text of the element whose attributes start `rest`, and whether that is all that it holds.
fn text_of(rest: &[u8]) -> (&[u8], bool) {
    let (tag_and_text, next) = split_run(rest, |byte| byte != b'<');
    let (tag, text) = split_run(tag_and_text, |byte| byte != b'>');
    (
        text.get(1..).unwrap_or_default(),
        tag.ends_with(b"/") || matches!(next, [b'<', next, ..] if !b"!?".contains(next)),
    )
}

fn is_dde_field(instruction: &[u8]) -> bool {
    after_word(instruction.trim_ascii_start(), "DDE").is_some()
}

fn is_remote_template(relationship: &[u8]) -> bool {
    contains(relationship, "/attachedTemplate")
        && (contains(relationship, "\"http") || contains(relationship, r#""\\"#))
}

/// Names the cell whose element was opened last in `text`.
fn cell_before(text: &[u8]) -> Option<String> {
    let (_, near) = text.split_at(text.len().saturating_sub(100));
    let reference = near.get(memchr::memmem::rfind(near, b"<c r=\"")? + 6..)?;
    let (reference, _) = split_run(first(reference, 10), |byte| byte.is_ascii_alphanumeric());
    Some(format!("cell {}", reference.escape_ascii()))
}

/// The formats from before Office used XML.
pub(super) enum Legacy {
    CompoundFile,
    RichText,
}

impl Legacy {
    pub(super) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0xd0, 0xcf, 0x11, 0xe0, ..] => Some(Self::CompoundFile),
            [b'{', b'\\', b'r', b't', ..] => Some(Self::RichText),
            _ => None,
        }
    }
}

impl Detector for Legacy {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        match self {
            Self::CompoundFile => compound_file(window, marks),
            Self::RichText => {
                if let Some(at) = window
                    .find(b"\\objdata")
                    .chain(window.find(b"DDEAUTO"))
                    .next()
                {
                    marks.add(Kind::Macro, at, "an embedded object or a DDE field");
                }
            }
        }
    }
}

fn compound_file(window: &Window<'_>, marks: &mut Marks) {
    let Some(names) = &*STREAM_NAMES else {
        return marks.add(
            Kind::Opaque,
            0,
            "a compound file that could not be searched",
        );
    };
    for found in names.find_iter(window.text) {
        if let Some(&(_, kind, detail)) = ACTIVE_STREAMS.get(found.pattern().as_usize()) {
            marks.add(kind, found.start(), detail);
        }
    }
    if let Some(at) = window
        .find(b"\x85\0")
        .find(|&at| is_macro_sheet_record(window.from(at)))
    {
        marks.add(Kind::Macro, at, "an Excel 4 macro sheet");
    }
}

/// A BoundSheet8 record of type 1, whose length agrees with that of the name in it.
fn is_macro_sheet_record(record: &[u8]) -> bool {
    matches!(*record, [_, _, length, 0, _, _, _, _, 0..=2, 1, letters @ 1..=31, wide @ 0..=1, ..] if length == 8 + (letters << wide))
}
