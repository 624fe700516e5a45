//! Neighbouring documents, compressed together.

use std::{io, ops::Range};

const COMPRESSION_LEVEL: i32 = 3;

/// A key and its value.
pub(super) type Document<'a> = (&'a str, &'a str);

/// The keys that a page is for. The pages' spans meet, and together cover all keys.
#[derive(Clone, Copy, Default)]
pub(super) struct Span<'a> {
    /// The last key of the page before, if there is one.
    pub(super) after: Option<&'a str>,
    /// `None` for the final page.
    pub(super) last: Option<&'a str>,
}

pub(super) struct Page {
    after: Option<String>,
    last: Option<String>,
    /// Each key and then its value, in rising order.
    text: String,
    /// Where each key starts, where its value starts, and where that ends.
    places: Vec<[usize; 3]>,
    /// The number of its own file, if it is too large for sled.
    pub(super) file: Option<u64>,
}

/// A page before compression: its span, the lengths of its keys and values, and its text.
type Plain<'a> = (
    Option<&'a str>,
    Option<&'a str>,
    Vec<(usize, usize)>,
    &'a str,
);

impl Page {
    pub(super) fn encode(span: Span<'_>, documents: &[Document<'_>]) -> io::Result<Vec<u8>> {
        let lengths = documents.iter().map(|(key, text)| (key.len(), text.len()));
        let text = String::from_iter(documents.iter().flat_map(|(key, text)| [*key, *text]));
        let plain: Plain<'_> = (span.after, span.last, lengths.collect(), &text);
        let plain = postcard::to_stdvec(&plain).map_err(io::Error::other)?;
        zstd::bulk::compress(&plain, COMPRESSION_LEVEL)
    }

    pub(super) fn decode(compressed: &[u8], file: Option<u64>) -> Option<Self> {
        let bytes = zstd::zstd_safe::get_frame_content_size(compressed).ok()??;
        let plain = zstd::bulk::decompress(compressed, bytes as usize).ok()?;
        let (after, last, lengths, text): Plain<'_> = postcard::from_bytes(&plain).ok()?;
        let (mut places, mut start) = (Vec::with_capacity(lengths.len()), 0_usize);
        for (key, value) in lengths {
            let middle = start.checked_add(key)?;
            let end = middle.checked_add(value)?;
            text.get(middle..end)?;
            places.push([start, middle, end]);
            start = end;
        }
        Some(Self {
            after: after.map(Into::into),
            last: last.map(Into::into),
            text: text.into(),
            places,
            file,
        })
    }

    pub(super) fn span(&self) -> Span<'_> {
        Span {
            after: self.after.as_deref(),
            last: self.last.as_deref(),
        }
    }

    pub(super) fn covers(&self, key: &str) -> bool {
        let Span { after, last } = self.span();
        after.is_none_or(|after| after < key) && last.is_none_or(|last| key <= last)
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(super) fn documents(&self) -> impl Iterator<Item = Document<'_>> {
        self.places.iter().map(|place| self.at(place))
    }

    pub(super) fn nth(&self, index: usize) -> Option<Document<'_>> {
        self.places.get(index).map(|place| self.at(place))
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let (found, value) = self.nth(self.count_before(key))?;
        (found == key).then_some(value)
    }

    /// The indexes of the keys from `start` up to, and without, `end`.
    pub(super) fn indexes(&self, start: &str, end: Option<&str>) -> Range<usize> {
        self.count_before(start)..end.map_or(self.places.len(), |end| self.count_before(end))
    }

    fn count_before(&self, key: &str) -> usize {
        self.places.partition_point(|place| self.at(place).0 < key)
    }

    fn at(&self, &[start, middle, end]: &[usize; 3]) -> Document<'_> {
        let part = |range: Range<usize>| self.text.get(range).unwrap_or_default();
        (part(start..middle), part(middle..end))
    }
}

/// The lowest key above this one.
pub(super) fn successor(key: &str) -> String {
    format!("{key}\0")
}
