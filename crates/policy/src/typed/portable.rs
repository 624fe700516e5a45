//! Whether a pattern is also one in JSON Schema, whose regular expressions are JavaScript's.

use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{
    AssertionKind, Ast, ClassSet, ClassSetItem, GroupKind, HexLiteralKind, Literal, LiteralKind,
    SpecialLiteralKind,
};

/// The characters that JavaScript lets a backslash escape, when it reads a pattern as Unicode.
const SYNTAX: &str = r"^$\.*+?()[]{}|/";

/// Whether `pattern` uses only syntax that Rust, JavaScript and Python share.
pub(super) fn is_portable(pattern: &str) -> bool {
    Parser::new()
        .parse(pattern)
        .is_ok_and(|ast| is_shared(&ast, pattern))
}

fn is_shared(ast: &Ast, pattern: &str) -> bool {
    let all = |parts: &[Ast]| parts.iter().all(|part| is_shared(part, pattern));
    match ast {
        Ast::Empty(_) | Ast::Dot(_) | Ast::ClassPerl(_) => true,
        Ast::Flags(_) | Ast::ClassUnicode(_) => false,
        Ast::Literal(literal) => is_shared_literal(literal, "]{}", ""),
        Ast::Assertion(assertion) => matches!(
            assertion.kind,
            AssertionKind::StartLine
                | AssertionKind::EndLine
                | AssertionKind::WordBoundary
                | AssertionKind::NotWordBoundary
        ),
        Ast::ClassBracketed(class) => match &class.kind {
            ClassSet::Item(item) => is_shared_item(item, true),
            ClassSet::BinaryOp(_) => false,
        },
        Ast::Repetition(repetition) => {
            let span = repetition.op.span;
            let operator = pattern.get(span.start.offset..span.end.offset);
            !matches!(*repetition.ast, Ast::Repetition(_) | Ast::Assertion(_))
                && operator.is_some_and(|text| !text.contains(char::is_whitespace))
                && is_shared(&repetition.ast, pattern)
        }
        Ast::Group(group) => {
            let is_plain = match &group.kind {
                GroupKind::CaptureIndex(_) => true,
                GroupKind::NonCapturing(flags) => flags.items.is_empty(),
                GroupKind::CaptureName { .. } => false,
            };
            is_plain && is_shared(&group.ast, pattern)
        }
        Ast::Alternation(alternation) => all(&alternation.asts),
        Ast::Concat(concat) => all(&concat.asts),
    }
}

/// A bare `-` is the same everywhere only at a class's edge.
fn is_shared_item(item: &ClassSetItem, is_at_edge: bool) -> bool {
    let is_shared_end = |literal| is_shared_literal(literal, "[]-", "-");
    match item {
        ClassSetItem::Empty(_) | ClassSetItem::Perl(_) => true,
        ClassSetItem::Literal(literal) if is_at_edge => is_shared_literal(literal, "[]", "-"),
        ClassSetItem::Literal(literal) => is_shared_end(literal),
        ClassSetItem::Range(range) => is_shared_end(&range.start) && is_shared_end(&range.end),
        ClassSetItem::Union(union) => {
            let mut items = union.items.iter().enumerate();
            items.all(|(nth, item)| is_shared_item(item, nth == 0 || nth + 1 == union.items.len()))
        }
        ClassSetItem::Ascii(_) | ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_) => false,
    }
}

/// `not_bare` need a backslash here, and `escapable` may have one besides [`SYNTAX`].
fn is_shared_literal(literal: &Literal, not_bare: &str, escapable: &str) -> bool {
    match &literal.kind {
        // Without its Unicode flag, JavaScript takes a character beyond U+FFFF for two.
        LiteralKind::Verbatim => !not_bare.contains(literal.c) && literal.c.len_utf16() == 1,
        LiteralKind::Meta | LiteralKind::Superfluous => {
            SYNTAX.contains(literal.c) || escapable.contains(literal.c)
        }
        LiteralKind::HexFixed(kind) => *kind != HexLiteralKind::UnicodeLong,
        LiteralKind::Special(kind) => *kind != SpecialLiteralKind::Bell,
        LiteralKind::Octal | LiteralKind::HexBrace(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shared_syntax_is_portable() {
        for pattern in [
            r"[a-z_-]+\.(csv|tsv)",
            r"^\d{1,3}(?:\.\d+)*?$",
            r"[^\s\]\-/]\x41\u00e9é\t\/",
        ] {
            assert!(is_portable(pattern), "{pattern}");
        }
        let others = r"(?i)a (?s:.) (?P<n>a) \Aa\z [[:alpha:]] \pL [a&&b] [a[b]] []a] \x{41}
            a\-b \# \@ a** ^* a} \<a [--a] \a 😀";
        for pattern in others.split_whitespace().chain(["a{1, 2}"]) {
            assert!(!is_portable(pattern), "{pattern}");
        }
    }
}
