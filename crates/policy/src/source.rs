//! The text of a policy file, however an editor saved it, and places in that text.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::invalid::{Invalid, is_invisible, printable};
use crate::mistake::{Excerpt, Mistake, Severity};

/// Characters of a long line that an excerpt shows on each side of a mistake's start.
const EXCERPT_REACH: usize = 120;

#[derive(Debug)]
struct SourceFile {
    name: String,
    text: String,
    line_starts: Vec<usize>,
}

/// A stretch of a file's text.
#[derive(Clone)]
pub(crate) struct Place {
    file: Arc<SourceFile>,
    span: Range<usize>,
}

impl Place {
    /// A whole file, decoded from UTF-8 or UTF-16, without a byte-order mark, with `\n` line ends.
    /// The error holds the place of the first character that is not text.
    pub(crate) fn of_file(name: &str, bytes: &[u8]) -> Result<Self, (Self, Invalid)> {
        let (text, is_malformed) = decode(bytes);
        let whole = Self::of_text(name, Self::plain(&text));
        if !is_malformed && !text.contains('\0') {
            return Ok(whole);
        }
        let start = whole.text().find(['\u{fffd}', '\0']).unwrap_or(0);
        let problem = Invalid::new(
            "this file is not text in the UTF-8 or UTF-16 encoding",
            "save it as UTF-8; in another encoding, a name with accents would match nothing",
        );
        Err((whole.part(start..start), problem))
    }

    /// Decoded text without the marks that an editor puts at its ends, and with `\n` line ends.
    pub(crate) fn plain(text: &str) -> String {
        let text = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches('\u{1a}');
        text.replace("\r\n", "\n").replace('\r', "\n")
    }

    pub(crate) fn of_text(name: &str, text: String) -> Self {
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        Self {
            span: 0..text.len(),
            file: Arc::new(SourceFile {
                name: name.into(),
                line_starts: std::iter::once(0).chain(breaks).collect(),
                text,
            }),
        }
    }

    /// A stretch given relative to this one.
    pub(crate) fn part(&self, span: Range<usize>) -> Self {
        let at = |offset: usize| self.file.text.floor_char_boundary(self.span.start + offset);
        Self {
            file: Arc::clone(&self.file),
            span: at(span.start)..at(span.end.max(span.start)),
        }
    }

    pub(crate) fn text(&self) -> &str {
        self.file.text.get(self.span.clone()).unwrap_or_default()
    }

    /// The file's path inside the folder.
    pub(crate) fn file_name(&self) -> &str {
        &self.file.name
    }

    /// The offset in the file at which it ends.
    pub(crate) fn end(&self) -> usize {
        self.span.end
    }

    /// The number of the first line, from 1.
    pub(crate) fn line(&self) -> usize {
        let starts = &self.file.line_starts;
        starts.partition_point(|start| *start <= self.span.start)
    }

    /// Each line of the comment that stands directly above its first line, without the mark.
    pub(crate) fn comment_above(&self) -> impl Iterator<Item = Self> {
        let starts = self.file.line_starts.get(..self.line()).unwrap_or_default();
        starts.array_windows().rev().map_while(|&[start, next]| {
            let line = self.file.text.get(start..next)?.trim_end();
            let marked = line.trim_start();
            let text = marked.strip_prefix("//").or(marked.strip_prefix('#'))?;
            let end = start + line.len();
            Some(Self {
                file: Arc::clone(&self.file),
                span: end - text.trim_start().len()..end,
            })
        })
    }

    /// The first line, split where this place starts.
    fn split_line(&self) -> (&str, &str) {
        let (before, after) = self.file.text.split_at(self.span.start);
        (
            before.rsplit('\n').next().unwrap_or_default(),
            after.split('\n').next().unwrap_or_default(),
        )
    }

    /// Explains a syntax error here by what a word processor, a web page or a merge put in.
    pub(crate) fn typographic_cause(&self) -> Option<Invalid> {
        let (before, after) = self.split_line();
        let line = [before, after].concat();
        let marks = ["<<<<<<<", "=======", ">>>>>>>"];
        if marks.iter().any(|mark| line.starts_with(mark)) {
            return Some(Invalid::conflict());
        }
        let curly = |c| matches!(c, '\u{2018}'..='\u{201f}' | '«' | '»');
        if before.contains(curly) || after.contains(curly) {
            return Some(Invalid::new(
                "this line has curly quotes",
                "replace them with straight quotes (\")",
            ));
        }
        let odd = |c: &char| !c.is_ascii() && (c.is_whitespace() || is_invisible(*c));
        let c = after.chars().next().filter(odd)?;
        Some(Invalid::new(
            format!(
                "there is an invisible character here, U+{:04X}",
                u32::from(c)
            ),
            "delete it, or replace it with a plain space",
        ))
    }

    pub(crate) fn mistake(&self, severity: Severity, problem: Invalid) -> Mistake {
        let (before, after) = self.split_line();
        let shown = |text: &str| printable(&text.replace('\t', "    "));
        let lead = before.ceil_char_boundary(before.len().saturating_sub(EXCERPT_REACH));
        let lead = shown(before.split_at(lead).1);
        let after = after.split_at(after.floor_char_boundary(EXCERPT_REACH)).0;
        let (marked, trail) = after.split_at(after.floor_char_boundary(self.span.len()));
        let marked = shown(marked);
        Mistake {
            severity,
            file: self.file.name.clone(),
            line: self.line(),
            column: before.chars().count() + 1,
            message: printable(&problem.message),
            hint: problem.hint.as_deref().map(printable),
            excerpt: Excerpt {
                start: lead.len(),
                end: lead.len() + marked.len(),
                text: format!("{lead}{marked}{}", shown(trail)),
            },
        }
    }
}

/// `file:line`.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.name, self.line())
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text, and whether any bytes were malformed and became U+FFFD.
pub(crate) fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    encoding_of(bytes).decode_without_bom_handling(bytes)
}

pub(crate) fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    // Stored revisions may hold UTF-16 with no byte-order mark, and must go on loading.
    match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    }
}
