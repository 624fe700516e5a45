//! Finds a missing quote. A Cedar string may span lines, so the parser pairs each later quote with
//! the wrong one, and notices only at the end of the file.

use std::ops::Range;

use crate::invalid::Invalid;
use crate::source::Place;

/// The place of the first of a policy's `strings` that ends at the wrong quote, with the mistake.
pub(super) fn missing_quote(
    policy: &Place,
    strings: impl Iterator<Item = Range<usize>>,
) -> Option<(Place, Invalid)> {
    let text = policy.text();
    let strings: Vec<_> = strings.collect();
    let inside = |span: &Range<usize>| text.get(span.start + 1..span.end).unwrap_or_default();
    // It was closed by a quote that was meant to open another string, or by none.
    let is_torn = |span: &Range<usize>| {
        let (before, after) = (inside(span).strip_suffix('"'), text.get(span.end..));
        let goes_on = |c: char| !c.is_whitespace() && !",;)]}&|=!".contains(c);
        before.is_none_or(|before| before.ends_with("::") || before.ends_with('('))
            || after.is_some_and(|after| after.starts_with(goes_on))
    };
    let overruns = |span: &&Range<usize>| inside(span).contains('\n') || span.end == text.len();
    let last = strings.iter().filter(overruns).find(|span| is_torn(span))?;
    // The quote may be missing from an earlier string of the same line.
    let line_start = text.get(..last.start)?.rfind('\n').unwrap_or(0);
    let mut on_the_line = strings.iter().filter(|span| span.start >= line_start);
    let first = on_the_line.find(|span| is_torn(span))?;
    let place = policy.part(first.clone());
    let problem = place.typographic_cause();
    Some((place, problem.unwrap_or_else(Invalid::missing_quote)))
}
