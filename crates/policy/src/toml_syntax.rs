//! Says where a file stops being TOML, and what to do about it.

use std::ops::Range;

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::invalid::Invalid;
use crate::source::Place;

/// The fix for each kind of error. The parser has no codes, so this goes by the words of its message.
#[rustfmt::skip]
const HINTS: &[(&str, &str)] = &[
    ("duplicate key", "give each key and each [heading] once in a file"),
    ("cannot extend", "this key already has a value; set all its parts in one place"),
    ("escape", "write a backslash as \\\\, or put the text in 'single quotes'"),
    ("unicode", "write a backslash as \\\\, or put the text in 'single quotes'"),
    ("missing comma", "put a comma between the items"),
    ("extra comma", "remove the comma"),
    ("with no value", "write it as key = value; a comment begins with #"),
    ("missing assignment", "write it as key = value"),
    ("missing value", "write a value after the =, on the same line"),
    ("opening quote", "put a quote at each end of the text"),
    ("must be quoted", "give a value on the same line; text stands in quotes, as in memory = \"512MiB\""),
    ("boolean", "write true or false in lower case; any other word stands in quotes"),
    ("extra assignment", "put a comma between the items"),
    ("number", "a number has only digits; with a unit it is text, as in memory = \"512MiB\""),
    ("float", "a number has only digits; anything else is text, and stands in quotes"),
    ("leading zero", "remove the zero, or put the value in quotes"),
    ("unquoted key", "a key has only letters, digits, - and _, unless it is in quotes; a comment begins with #"),
    ("unclosed", "close each [ with ] and each { with }"),
    ("unexpected key or value", "begin a new line for each key, and put text with spaces in quotes"),
];
const OTHERWISE: &str =
    "this is not valid TOML; each line is a [heading], key = value, or a # comment";

/// The place and the cause of the parser's error in `file`.
pub(crate) fn explain(file: &Place, error: &toml::de::Error) -> (Place, Invalid) {
    let span = error.span().unwrap_or_default();
    // What is left open swallows what follows, so the parser may object many lines later.
    let open = open_string(file.text()).or_else(|| open_bracket(file.text()));
    let (span, problem) = match open {
        Some((start, problem)) if start.start <= span.end => (start, problem),
        _ => {
            let message = error.message();
            let hint = HINTS.iter().find(|(words, _)| message.contains(words));
            let hint = hint.map_or(OTHERWISE, |(_, hint)| *hint);
            (span, Invalid::new(message, hint))
        }
    };
    let place = file.part(span);
    let problem = place.typographic_cause().unwrap_or(problem);
    (place, problem)
}

fn tokens(text: &str) -> impl Iterator<Item = (TokenKind, Range<usize>)> {
    let tokens = Source::new(text).lex();
    tokens.map(|token| (token.kind(), token.span().start()..token.span().end()))
}

/// The first string that has no closing quote, or has taken the next string's opening one for it.
fn open_string(text: &str) -> Option<(Range<usize>, Invalid)> {
    tokens(text).find_map(|(kind, span)| {
        let quote = match kind {
            TokenKind::BasicString => "\"",
            TokenKind::LiteralString => "'",
            TokenKind::MlBasicString => "\"\"\"",
            TokenKind::MlLiteralString => "'''",
            _ => return None,
        };
        let is_long = quote.len() > 1;
        let inside = text.get(span.start + quote.len()..span.end)?;
        let goes_on = |c: char| !c.is_whitespace() && !",.=]}#".contains(c);
        let is_open = (inside.strip_suffix(quote)).is_none_or(|it| is_long && it.ends_with(" = "))
            || text.get(span.end..)?.starts_with(goes_on);
        let problem = || match is_long {
            true => Invalid::new("this text is never closed", format!("end it with {quote}")),
            false => Invalid::missing_quote(),
        };
        is_open.then(|| (span, problem()))
    })
}

/// The innermost bracket that is never closed, or is closed by one of the other kind.
fn open_bracket(text: &str) -> Option<(Range<usize>, Invalid)> {
    let mut open = Vec::new();
    for (kind, span) in tokens(text) {
        match kind {
            TokenKind::LeftSquareBracket => open.push((span, TokenKind::RightSquareBracket)),
            TokenKind::LeftCurlyBracket => open.push((span, TokenKind::RightCurlyBracket)),
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                if open.last()?.1 != kind {
                    break;
                }
                open.pop();
            }
            _ => {}
        }
    }
    let (span, closer) = open.pop()?;
    let hint = format!("add the {} that ends it", closer.description());
    Some((span, Invalid::new("this bracket is never closed", hint)))
}
