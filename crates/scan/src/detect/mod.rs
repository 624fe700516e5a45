//! The detectors, one per format, and the choice among them.

pub(crate) mod autorun;
pub(crate) mod credentials;
mod formula;
pub(crate) mod markup;
mod office;
pub(crate) mod pdf;
mod pickle;
mod signature;
mod table;
mod xml;

use std::ops::Range;

use crate::finding::Kind;
use crate::name::Name;
use crate::secret::{Search, Secrets};

/// Sees a file once, front to back, as a series of windows.
pub(crate) trait Detector {
    /// Marks whatever starts in the window's fresh bytes.
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks);
}

/// What is known of a file besides its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) name: &'a Name,
    pub(crate) origin: Origin,
    pub(crate) executable: bool,
}

/// What holds a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// Nothing that gives it a meaning.
    Plain,
    /// A zip archive, which may be an Office document.
    Zip,
    /// A PDF, of whose own structure it is a part.
    PdfStream,
}

/// Some bytes to judge, with their surroundings.
pub(crate) struct Window<'a> {
    pub(crate) text: &'a [u8],
    pub(crate) fresh: Range<usize>,
}

/// The first mark of each kind in a window.
#[derive(Default)]
pub(crate) struct Marks(Vec<Mark>);

/// A finding at an offset in a window.
pub(crate) struct Mark {
    pub(crate) kind: Kind,
    pub(crate) at: usize,
    pub(crate) detail: String,
    /// A finer place, such as a cell.
    pub(crate) within: Option<String>,
}

/// The detectors for a file that starts with `head`.
pub(crate) fn choose(
    subject: Subject<'_>,
    head: &[u8],
    secrets: &Secrets,
) -> Vec<Box<dyn Detector>> {
    fn boxed(detector: Option<impl Detector + 'static>) -> Option<Box<dyn Detector>> {
        detector.map(|detector| Box::new(detector) as _)
    }
    let mut chosen: Vec<Box<dyn Detector>> = vec![
        Box::new(secrets.clone()),
        Box::new(credentials::CredentialFormats),
    ];
    if subject.origin == Origin::PdfStream || pdf::is_pdf(head) {
        chosen.push(Box::new(pdf::ActiveNames));
    }
    if subject.origin != Origin::PdfStream {
        let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
        let formats = [
            boxed(signature::Signature::of(subject, head)),
            boxed(autorun::Settings::of(subject.name, text)),
            boxed(table::Table::of(subject.name, text)),
            boxed(markup::Markup::of(subject, text)),
            boxed(office::Legacy::of(head)),
            boxed(Some(pickle::Pickle::default())),
        ];
        chosen.extend(formats.into_iter().flatten());
    }
    chosen
}

/// Whether a file that starts with `head` is text in an encoding that extends ASCII.
pub(crate) fn is_text(head: &[u8]) -> bool {
    // The first use of `memchr` asks for the processor's features, which is slow in a virtual machine.
    !first(head, 8192).contains(&0)
}

/// At most `length` bytes from the start of `bytes`.
pub(crate) fn first(bytes: &[u8], length: usize) -> &[u8] {
    bytes.get(..length).unwrap_or(bytes)
}

/// Splits `bytes` after the run at its start for which `belongs` holds.
pub(crate) fn split_run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    bytes.split_at(
        bytes
            .iter()
            .position(|&byte| !belongs(byte))
            .unwrap_or(bytes.len()),
    )
}

/// What follows `prefix` in `bytes`, whatever its case.
pub(crate) fn after_word<'a>(bytes: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(prefix.len())?;
    start
        .eq_ignore_ascii_case(prefix.as_bytes())
        .then_some(rest)
}

pub(crate) fn contains(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(bytes, part.as_ref()).is_some()
}

impl Detector for Secrets {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        if let Search::Found(hit) = self.search(window.text, window.fresh.start, false) {
            marks.add(Kind::Secret, hit.start, hit.describe());
        }
    }
}

impl Window<'_> {
    /// The text from `at` to the end of the lookahead.
    pub(crate) fn from(&self, at: usize) -> &[u8] {
        self.text.get(at..).unwrap_or_default()
    }

    /// The text before `at`.
    pub(crate) fn before(&self, at: usize) -> &[u8] {
        self.text.get(..at).unwrap_or_default()
    }

    /// Where `needle` starts among the fresh bytes.
    fn find<'a>(&'a self, needle: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
        let found = memchr::memmem::find_iter(self.from(self.fresh.start), needle);
        found
            .map(|offset| self.fresh.start + offset)
            .take_while(|at| self.fresh.contains(at))
    }
}

impl Marks {
    pub(crate) fn add(&mut self, kind: Kind, at: usize, detail: impl Into<String>) {
        self.add_within(kind, at, detail, None);
    }

    fn add_within(
        &mut self,
        kind: Kind,
        at: usize,
        detail: impl Into<String>,
        within: Option<String>,
    ) {
        if self.0.iter().all(|mark| mark.kind != kind) {
            self.0.push(Mark {
                kind,
                at,
                detail: detail.into(),
                within,
            });
        }
    }
}

impl IntoIterator for Marks {
    type Item = Mark;
    type IntoIter = std::vec::IntoIter<Mark>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
