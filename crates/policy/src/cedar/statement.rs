//! Splits a file into its policies, and refuses those that would exhaust Cedar's parser.

use std::ops::Range;

use super::quotes::missing_quote;
use crate::invalid::Invalid;
use crate::report::Report;
use crate::source::Place;

const MAX_BYTES: usize = 256 << 10;
const MAX_NESTING: usize = 32;
const MAX_IFS: usize = 32;
const MAX_OPERATORS: usize = 1000;
/// Cedar copies the left side of `is ... in`, so each such test can double the policy's size.
const MAX_COMPOUND_TYPE_TESTS: usize = 4;

/// The text of each policy in `file` that is within the limits, without the comments before it.
pub(crate) fn statements<'a>(
    file: &'a Place,
    report: &'a Report,
) -> impl Iterator<Item = Place> + 'a {
    let mut tokens = Tokens {
        text: file.text(),
        at: 0,
    };
    let next = move || {
        let first = tokens.next().filter(|_| !report.is_full())?;
        let (mut size, mut end) = (Size::default(), first.end);
        for span in std::iter::once(first.clone()).chain(&mut tokens) {
            end = span.end;
            match file.text().get(span).unwrap_or_default() {
                ";" => break,
                token => size.count(token),
            }
        }
        let place = file.part(first.start..end);
        let Err(problem) = size.check(place.text().len()) else {
            return Some(Some(place));
        };
        let (place, problem) = unpaired_quote(&place).unwrap_or((place, problem));
        report.error(&place, problem);
        Some(None)
    };
    std::iter::from_fn(next).flatten()
}

/// For a policy that was refused: the place where it lacks a quote, if that is the cause.
pub(super) fn unpaired_quote(policy: &Place) -> Option<(Place, Invalid)> {
    let text = policy.text();
    let is_string = |span: &Range<usize>| text.as_bytes().get(span.start) == Some(&b'"');
    missing_quote(policy, Tokens { text, at: 0 }.filter(is_string))
}

/// Words, strings and single marks, without white space and comments.
struct Tokens<'a> {
    text: &'a str,
    at: usize,
}

impl Iterator for Tokens<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let mut rest = self.text.get(self.at..)?.trim_start();
        while rest.starts_with("//") {
            rest = rest.split_once('\n').unwrap_or_default().1.trim_start();
        }
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let length = match rest.chars().next()? {
            '"' => string_length(rest),
            c if in_word(c) => rest.find(|c| !in_word(c)).unwrap_or(rest.len()),
            _ if rest.starts_with("&&") || rest.starts_with("||") => 2,
            c => c.len_utf8(),
        };
        let start = self.text.len() - rest.len();
        self.at = start + length;
        Some(start..self.at)
    }
}

fn string_length(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => return at + 1,
            b'\\' => _ = bytes.next(),
            _ => {}
        }
    }
    text.len()
}

#[derive(Default)]
struct Size {
    nesting: usize,
    deepest: usize,
    ifs: usize,
    operators: usize,
    compound_type_tests: usize,
    after_variable: bool,
    after_dot: bool,
}

impl Size {
    fn count(&mut self, token: &str) {
        match token {
            "(" | "[" | "{" => self.nesting += 1,
            ")" | "]" | "}" => self.nesting = self.nesting.saturating_sub(1),
            "if" => self.ifs += 1,
            "is" if !self.after_variable => self.compound_type_tests += 1,
            _ => {}
        }
        let operators = [
            "&&", "||", ".", "[", "(", "+", "-", "*", "/", "%", "!", "when", "unless",
        ];
        self.operators += usize::from(operators.contains(&token));
        self.deepest = self.deepest.max(self.nesting);
        self.after_variable = matches!(token, "principal" | "resource") && !self.after_dot;
        self.after_dot = token == ".";
    }

    fn check(&self, bytes: usize) -> Result<(), Invalid> {
        let measures = [
            (self.deepest, MAX_NESTING, "levels of nested brackets"),
            (self.ifs, MAX_IFS, "`if`s"),
            (self.operators, MAX_OPERATORS, "operators"),
            (
                self.compound_type_tests,
                MAX_COMPOUND_TYPE_TESTS,
                "`is` tests on expressions",
            ),
            (bytes, MAX_BYTES, "bytes"),
        ];
        match measures.iter().find(|(count, most, _)| count > most) {
            None => Ok(()),
            Some((count, most, what)) => Err(Invalid::new(
                format!("this policy is too large: it has {count} {what}, and the limit is {most}"),
                "split it into several policies, or test against a set: `resource in [a, b, c]`",
            )),
        }
    }
}
