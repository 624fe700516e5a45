//! Works changes into the pages, a few pages at a time.

use std::{
    collections::{BTreeMap, btree_map},
    io,
    iter::Peekable,
    sync::Arc,
};

use super::{
    page::{Document, Page, Span, successor},
    pages::{Pages, Rewrite},
};

/// The newest value of some keys. `None` is a key that was removed.
pub(super) type Changes = BTreeMap<String, Option<String>>;

/// The most that a page of several documents holds, before compression. A run's audit records
/// can have 11 KiB, nearly all the same as the last run's, so a page must hold many runs.
const PAGE_BYTES: usize = 192 << 10;
/// A page with less than this is joined with the next.
const SMALL_BYTES: usize = 6 << 10;
/// About what one step rewrites, before compression. Readers wait while sled takes a step.
const STEP_BYTES: usize = 512 << 10;

/// After a crash between two steps the pages have some of the changes, and the journal has all.
pub(super) struct Fold<'a> {
    pages: &'a Pages,
    changes: Peekable<btree_map::Iter<'a, String, Option<String>>>,
    rewrite: Rewrite,
    bytes: usize,
}

impl<'a> Fold<'a> {
    pub(super) fn new(pages: &'a Pages, changes: &'a Changes) -> Self {
        Self {
            pages,
            changes: changes.iter().peekable(),
            rewrite: Rewrite::default(),
            bytes: 0,
        }
    }

    /// Puts the next changes on the disk, and says whether any are left.
    pub(super) fn step(&mut self) -> io::Result<bool> {
        self.bytes = 0;
        while self.bytes < STEP_BYTES
            && let Some((key, _)) = self.changes.peek()
        {
            let page = self.pages.covering(key)?;
            self.rewrite_from(&page)?;
        }
        self.pages.apply(std::mem::take(&mut self.rewrite))?;
        Ok(self.changes.peek().is_some())
    }

    /// Rewrites a page with its changes, and as many of the next pages as make it large enough.
    fn rewrite_from(&mut self, first: &Arc<Page>) -> io::Result<()> {
        let (mut page, mut documents) = (Arc::clone(first), BTreeMap::new());
        loop {
            self.take(&page, &mut documents);
            let bytes = documents.iter().map(|(key, text)| key.len() + text.len());
            let next = match page.span().last {
                Some(last) if bytes.sum::<usize>() < SMALL_BYTES => successor(last),
                _ => break,
            };
            let next = self.pages.covering(&next)?;
            if next.file.is_some() && !documents.is_empty() {
                break;
            }
            page = next;
        }
        let span = Span {
            after: first.span().after,
            last: page.span().last,
        };
        let documents = documents.iter().map(|(key, text)| (&**key, &**text));
        self.write(span, &Vec::from_iter(documents))
    }

    /// Adds a page's documents, and applies the changes up to its end that this step has room for.
    fn take(&mut self, page: &Page, documents: &mut BTreeMap<String, String>) {
        self.rewrite.remove(page);
        documents.extend(page.documents().map(|(k, v)| (k.to_owned(), v.to_owned())));
        let last = page.span().last;
        while self.bytes < STEP_BYTES
            && let Some((key, value)) = self
                .changes
                .next_if(|(key, _)| last.is_none_or(|last| key.as_str() <= last))
        {
            self.bytes += key.len() + value.as_ref().map_or(0, String::len);
            match value {
                Some(value) => documents.insert(key.clone(), value.clone()),
                None => documents.remove(key),
            };
        }
        self.bytes += page.bytes();
    }

    /// Writes the documents as one page, or halves them until the pages are small enough.
    fn write(&mut self, span: Span<'_>, documents: &[Document<'_>]) -> io::Result<()> {
        let sizes = || documents.iter().map(|(key, text)| key.len() + text.len());
        let (bytes, is_single) = (sizes().sum::<usize>(), documents.len() < 2);
        if is_single || bytes <= PAGE_BYTES {
            let compressed = Page::encode(span, documents)?;
            if is_single || Pages::fits(span, &compressed) {
                return self.pages.add(&mut self.rewrite, span, &compressed);
            }
        }
        let mut before = 0;
        let in_first_half = sizes().take_while(|size| {
            before += size;
            before <= bytes / 2
        });
        let middle = in_first_half.count().clamp(1, documents.len() - 1);
        let (lower, upper) = documents.split_at(middle);
        let last = lower.last().map(|(key, _)| *key);
        self.write(Span { last, ..span }, lower)?;
        let after = last;
        self.write(Span { after, ..span }, upper)
    }
}
