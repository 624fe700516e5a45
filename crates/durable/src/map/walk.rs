//! Reads a range of keys in order, from the pages and the changes that lie over them.

use std::{
    borrow::Cow,
    cmp::Ordering,
    io,
    ops::{Bound, Range},
    sync::Arc,
};

use super::{
    fold::Changes,
    page::{Page, successor},
    pages::Pages,
};

/// The keys from `start` up to, and without, `end`. A descending walk needs an end.
#[derive(Clone, Copy, Default)]
pub(super) struct Keys<'a> {
    pub(super) start: &'a str,
    pub(super) end: Option<&'a str>,
    pub(super) descending: bool,
}

/// A key with its value, or with `None` if it was removed.
type Entry<'a> = io::Result<(Cow<'a, str>, Option<Cow<'a, str>>)>;

/// The documents that result when the `layers`, oldest first, are laid over the pages.
pub(super) fn walk<'a>(
    pages: &'a Pages,
    [older, newer]: [&'a Changes; 2],
    keys: Keys<'a>,
) -> impl Iterator<Item = io::Result<(String, String)>> {
    let stored = Stored {
        pages,
        start: keys.start.to_owned(),
        end: keys.end.map(Into::into),
        descending: keys.descending,
        next_page: match keys.descending {
            true => keys.end.map(Into::into),
            false => Some(keys.start.to_owned()),
        },
        page: None,
    };
    let stored = stored.map(|found| found.map(|(key, text)| (key.into(), Some(text.into()))));
    overlay(newer, keys, overlay(older, keys, stored)).filter_map(|entry| {
        let present = entry.map(|(key, text)| text.map(|text| (key.into(), text.into())));
        present.transpose()
    })
}

fn overlay<'a>(
    changes: &'a Changes,
    keys: Keys<'a>,
    below: impl Iterator<Item = Entry<'a>>,
) -> impl Iterator<Item = Entry<'a>> {
    let end = keys.end.map_or(Bound::Unbounded, Bound::Excluded);
    let mut range = changes.range::<str, _>((Bound::Included(keys.start), end));
    let above = std::iter::from_fn(move || next_of(&mut range, keys.descending));
    let (mut above, mut below) = (above.peekable(), below.peekable());
    std::iter::from_fn(move || {
        let order = match (above.peek(), below.peek()) {
            (None, _) | (_, Some(Err(_))) => Ordering::Greater,
            (Some(_), None) => Ordering::Less,
            (Some((a, _)), Some(Ok((b, _)))) if keys.descending => str::cmp(b, a),
            (Some((a, _)), Some(Ok((b, _)))) => str::cmp(a, b),
        };
        match order {
            Ordering::Greater => return below.next(),
            Ordering::Equal => drop(below.next()),
            Ordering::Less => {}
        }
        let (key, text) = above.next()?;
        Some(Ok((Cow::from(key), text.as_deref().map(Cow::from))))
    })
}

fn next_of<I: DoubleEndedIterator>(items: &mut I, descending: bool) -> Option<I::Item> {
    match descending {
        true => items.next_back(),
        false => items.next(),
    }
}

/// Goes from page to page by key, so pages may be split and joined meanwhile.
struct Stored<'a> {
    pages: &'a Pages,
    /// The keys that no page so far has covered.
    start: String,
    end: Option<String>,
    descending: bool,
    /// A key in the next page's span.
    next_page: Option<String>,
    page: Option<(Arc<Page>, Range<usize>)>,
}

impl Stored<'_> {
    fn enter(&mut self, page: Arc<Page>) {
        let (span, end) = (page.span(), self.end.as_deref());
        let indexes = page.indexes(&self.start, end);
        if self.descending {
            let after = span.after.filter(|after| *after >= self.start.as_str());
            (self.next_page, self.end) = (after.map(Into::into), after.map(successor));
        } else if let Some(last) = span.last.filter(|last| end.is_none_or(|end| *last < end)) {
            self.start = successor(last);
            self.next_page = Some(self.start.clone());
        }
        self.page = Some((page, indexes));
    }
}

impl Iterator for Stored<'_> {
    type Item = io::Result<(String, String)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some((page, indexes)) = &mut self.page
                && let Some(index) = next_of(indexes, self.descending)
            {
                let (key, text) = page.nth(index)?;
                return Some(Ok((key.to_owned(), text.to_owned())));
            }
            match self.pages.covering(&self.next_page.take()?) {
                Ok(page) => self.enter(page),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
