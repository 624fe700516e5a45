//! Cells of delimited text that a spreadsheet would evaluate.

use std::borrow::Cow;

use super::{Detector, Marks, Window, first, formula, is_text, split_run};
use crate::finding::Kind;
use crate::name::Name;

const SEPARATORS: [u8; 4] = *b"|;\t,";

/// Names that make a spreadsheet open a text file.
const EXTENSIONS: [&str; 7] = ["csv", "tsv", "tab", "psv", "xls", "xlsx", "dif"];

/// Excel evaluates nothing longer.
const LONGEST_FORMULA: usize = 8192;

/// How many lines show the separator.
const SAMPLE_LINES: usize = 12;

/// Follows the cells of one table.
///
/// The reader's locale, not the file, picks the separator. So besides the cells under the file's
/// own separator, text after any other is judged too, by a narrower rule.
pub(super) struct Table {
    separator: u8,
    /// Whether the name says that this is a table. If not, only the narrower rule applies.
    named: bool,
    state: State,
    column: usize,
    /// For each byte, the [`Move`] from each state, at the bit that is the state's number.
    moves: [u64; 256],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Nothing but blanks so far in this cell.
    Start = 0,
    Bare = 8,
    /// Nothing but blanks since the opening quote.
    QuotedStart = 16,
    Quoted = 24,
    /// After a quote that either closes the cell or is the first of two.
    QuoteSeen = 32,
}

/// The number of the next [`State`], perhaps with [`NEXT_COLUMN`] or [`NEXT_ROW`].
type Move = u8;

const NEXT_COLUMN: Move = 1 << 6;
const NEXT_ROW: Move = 1 << 7;

const STATES: [State; 5] = [
    State::Start,
    State::Bare,
    State::QuotedStart,
    State::Quoted,
    State::QuoteSeen,
];

/// Set among the moves of a sign or a line break, which need more than a change of state.
const RARE: u64 = 1 << 63;

impl Table {
    pub(super) fn of(name: &Name, head: &[u8]) -> Option<Self> {
        let is_other_format = [
            &b"\xff\xfe"[..],
            b"\xfe\xff",
            b"PK\x03\x04",
            b"\x1f\x8b\x08",
            b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        ];
        if is_other_format.iter().any(|magic| head.starts_with(magic)) {
            return None;
        }
        let named = name.has_extension(&EXTENSIONS);
        let separator = match head {
            [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] => *separator,
            _ if !named && !is_text(head) => return None,
            _ => {
                usual_separator(head, named).or((named || head.starts_with(b"=")).then_some(b','))?
            }
        };
        Some(Self::new(separator, named))
    }

    fn new(separator: u8, named: bool) -> Self {
        let mut moves = [0; 256];
        for (byte, moves) in (0..=u8::MAX).zip(&mut moves) {
            for state in STATES {
                *moves |= u64::from(state.after(byte, separator)) << state as u8;
            }
            if is_sign(byte) || b"\r\n".contains(&byte) {
                *moves |= RARE;
            }
        }
        Self {
            separator,
            named,
            state: State::Start,
            column: 1,
            moves,
        }
    }

    /// Follows the cells from `at` to the next sign that may start one, and returns its offset.
    ///
    /// Cells are short and their lengths vary, so this does not branch on where they end.
    fn next_sign(&mut self, text: &[u8], mut at: usize) -> Option<usize> {
        // A shift ignores all but the low six bits of `last`, which are the number of the state.
        let (mut last, mut column) = (self.state as u64, self.column);
        let found = loop {
            let mut is_rare = |byte: &u8| {
                let moves = self.moves.get(usize::from(*byte)).map_or(0, |moves| *moves);
                if moves & RARE == 0 {
                    last = moves.wrapping_shr(last as u32);
                    column += usize::from(last as Move & NEXT_COLUMN != 0);
                }
                moves & RARE != 0
            };
            // Blocks of a fixed length let the compiler unroll the loop.
            let (blocks, end) = text.get(at..).unwrap_or_default().as_chunks::<16>();
            let in_blocks = blocks.iter().find_map(|block| {
                let offset = block.iter().position(&mut is_rare);
                at += offset.unwrap_or(block.len());
                offset
            });
            if in_blocks.is_none() {
                at += end.iter().position(is_rare).unwrap_or(end.len());
            }
            let Some((before, [byte, ..])) = text.split_at_checked(at) else {
                break None;
            };
            if is_sign(*byte) && may_start_cell(last as Move % NEXT_COLUMN, before) {
                break Some(at);
            }
            (last, column) = self.moved(last, column, *byte);
            at += 1;
        };
        (self.state, self.column) = (State::of(last as Move), column);
        found
    }

    /// The move that `byte` makes after the `last` one, and the column that it leads to.
    fn moved(&self, last: u64, column: usize, byte: u8) -> (u64, usize) {
        let moves = self.moves.get(usize::from(byte)).map_or(0, |moves| *moves);
        let next = moves.wrapping_shr(last as u32);
        match next as Move & NEXT_ROW {
            0 => (next, column + usize::from(next as Move & NEXT_COLUMN != 0)),
            _ => (next, 1),
        }
    }

    /// Judges the sign at `at`, and says what the cell does if it is a formula.
    fn judge(&self, window: &Window<'_>, at: usize) -> Option<String> {
        let starts_cell = matches!(self.state, State::Start | State::QuotedStart);
        let (separator, quoted) = match window.before(at) {
            _ if starts_cell => (self.separator, self.state == State::QuotedStart),
            [.., separator] if is_separator(separator) => (*separator, false),
            // Spreadsheets drop an empty pair of quotes.
            [.., separator, b'"', b'"'] if is_separator(separator) => (*separator, false),
            [.., separator, b'"'] if is_separator(separator) => (*separator, true),
            _ => return None,
        };
        let text = first(window.from(at), LONGEST_FORMULA);
        // Numbers and phone numbers are most of what starts with a sign.
        if let [b'+' | b'-', digits @ ..] = text
            && let (_, [end, ..]) =
                split_run(digits, |byte| matches!(byte, b'0'..=b'9' | b'.' | b' '))
            && (*end == b'\n' || (*end == separator && self.column > 1))
            && !quoted
        {
            return None;
        }
        let own = cell(text, separator, quoted);
        let (&sign, body) = own.split_first()?;
        // Under a separator that the line lacks, its first cell is all of it.
        let reach = if starts_cell && self.column == 1 {
            &cell(text, b'\n', quoted)
        } else {
            &own
        };
        if let Some(action) = formula::calls_out(reach) {
            return Some(format!("a formula that {action}"));
        }
        let evaluated = match (sign, body) {
            // Rules, arrows and version constraints.
            (b'=', [] | [b'=' | b'>' | b'<', ..]) => {
                starts_cell && self.named && formula::computes(sign, body.get(1..)?)
            }
            (b'=', _) if starts_cell && self.named => true,
            (b'=', [next, ..]) => *next != b' ' && formula::computes(sign, body),
            _ => starts_cell && self.named && formula::computes(sign, body),
        };
        evaluated.then(|| {
            format!(
                "a cell that starts with {} and would be evaluated",
                char::from(sign)
            )
        })
    }
}

impl Detector for Table {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        let mut fresh = window.fresh.clone();
        if fresh.start == 0 && window.text.starts_with("\u{feff}".as_bytes()) {
            fresh.start = 3;
        }
        let text = window.before(fresh.end);
        let (mut from, mut found) = (fresh.start, false);
        while let Some(at) = self.next_sign(text, from)
            && let Some(&sign) = text.get(at)
        {
            if !found && let Some(detail) = self.judge(window, at) {
                let column = format!("column {}", self.column);
                marks.add_within(Kind::Formula, at, detail, Some(column));
                found = true;
            }
            let (next, column) = self.moved(self.state as u64, self.column, sign);
            (self.state, self.column, from) = (State::of(next as Move), column, at + 1);
        }
    }
}

impl State {
    fn of(last: Move) -> Self {
        let state = STATES.get(usize::from(last % NEXT_COLUMN / 8));
        state.map_or(Self::Start, |state| *state)
    }

    fn after(self, byte: u8, separator: u8) -> Move {
        let next = match (self, byte) {
            (Self::Quoted | Self::QuotedStart, b'"') => Self::QuoteSeen,
            (Self::QuotedStart, b' ' | b'\t' | b'\r' | b'\n') => Self::QuotedStart,
            (Self::Quoted | Self::QuotedStart, _) | (Self::QuoteSeen, b'"') => Self::Quoted,
            (_, b'\r' | b'\n') => return Self::Start as Move | NEXT_ROW,
            _ if byte == separator => return Self::Start as Move | NEXT_COLUMN,
            (Self::Start, b'"') => Self::QuotedStart,
            (Self::Start, b' ' | b'\t' | 0) => Self::Start,
            _ => Self::Bare,
        };
        next as Move
    }
}

/// False only if what follows `before` starts a cell under no separator, like a hyphen in a date.
fn may_start_cell(state: Move, before: &[u8]) -> bool {
    state == State::Start as Move
        || state == State::QuotedStart as Move
        || before
            .last()
            .is_some_and(|last| is_separator(last) || *last == b'"')
}

fn is_sign(byte: u8) -> bool {
    matches!(byte, b'=' | b'+' | b'-' | b'@')
}

fn is_separator(byte: &u8) -> bool {
    SEPARATORS.iter().chain(b"\r\n").any(|known| known == byte)
}

/// The text of the cell that `text` starts, without its quoting.
fn cell(text: &[u8], separator: u8, quoted: bool) -> Cow<'_, [u8]> {
    let bare = |text| {
        split_run(text, |byte| {
            byte != separator && byte != b'\n' && byte != b'\r'
        })
        .0
    };
    if !quoted {
        return Cow::Borrowed(bare(text));
    }
    let mut cell = Vec::new();
    let mut rest = text;
    loop {
        let (piece, after) = split_run(rest, |byte| byte != b'"');
        cell.extend_from_slice(piece);
        let Some(after) = after.strip_prefix(b"\"\"") else {
            // Spreadsheets append whatever follows the closing quote.
            cell.extend_from_slice(bare(after.get(1..).unwrap_or_default()));
            return Cow::Owned(cell);
        };
        cell.push(b'"');
        rest = after;
    }
}

/// The separator that splits the most of the first lines into equally many cells. Unless the file
/// is `named` as a table, that must be nearly all of them.
fn usual_separator(head: &[u8], named: bool) -> Option<u8> {
    let lines = first(head, 16 * 1024).split(|byte| b"\r\n".contains(byte));
    let lines: Vec<_> = lines
        .filter(|line| !line.is_empty())
        .take(SAMPLE_LINES)
        .collect();
    let agreement = |separator: u8| {
        let counts: Vec<_> = lines
            .iter()
            .map(|line| count_unquoted(line, separator))
            .collect();
        let lines_with = |count: &usize| {
            (
                counts.iter().filter(|other| *other == count).count(),
                *count,
            )
        };
        counts
            .iter()
            .filter(|&&count| count > 0)
            .map(lines_with)
            .max()
            .map(|score| (score, separator))
    };
    let ((agreeing, _), separator) = SEPARATORS
        .into_iter()
        .filter_map(agreement)
        .max_by_key(|&(score, _)| score)?;
    // Source code has lines with one `;` or `,` at their end.
    let is_code = lines
        .iter()
        .filter(|line| line.ends_with(&[separator]))
        .count()
        >= agreeing;
    (named
        || (!is_code
            && lines.len() > 1
            && agreeing * 2 >= lines.len()
            && agreeing + 3 >= lines.len()))
    .then_some(separator)
}

fn count_unquoted(line: &[u8], separator: u8) -> usize {
    let outside_quotes = line.split(|&byte| byte == b'"').step_by(2);
    outside_quotes
        .map(|part| part.iter().filter(|&&byte| byte == separator).count())
        .sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::testing::seeded;

    /// Judges every sign, and follows the cells without the table of moves.
    fn first_formula(table: &mut Table, window: &Window<'_>) -> Option<(usize, String, String)> {
        let mut found = None;
        for at in window.fresh.clone() {
            let byte = window.text[at];
            if found.is_none() && b"=+-@".contains(&byte) {
                let column = format!("column {}", table.column);
                found = table.judge(window, at).map(|detail| (at, detail, column));
            }
            (table.state, table.column) = match table.state.after(byte, table.separator) {
                NEXT_ROW => (State::Start, 1),
                NEXT_COLUMN => (State::Start, table.column + 1),
                next => (State::of(next), table.column),
            };
        }
        found
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn skipping_misses_nothing(
            text in r#"([,;|\t\r\n" \x00a1]{1,3}|"|[=+@-](1|A1|DDE\(|)){1,40}"#,
            separator in select(&b",;\t|\"- a"[..]),
            named: bool,
            cuts: [Index; 4],
        ) {
            let (mut quick, mut plain) = (Table::new(separator, named), Table::new(separator, named));
            let mut ends = cuts.map(|cut| cut.index(text.len() + 1));
            ends.sort_unstable();
            let mut start = 0;
            for end in ends.into_iter().chain([text.len()]) {
                let window = Window { text: text.as_bytes(), fresh: start..end };
                let mut marks = Marks::default();
                quick.inspect(&window, &mut marks);
                let found = marks.into_iter().next().map(|mark| (mark.at, mark.detail, mark.within.unwrap()));
                prop_assert_eq!(found, first_formula(&mut plain, &window));
                prop_assert_eq!((quick.state, quick.column), (plain.state, plain.column));
                start = end;
            }
        }
    }
}
