//! Makes hostile names safe to show.

/// Writes a name from a task as one line of visible text.
///
/// Control characters, invisible ones and those that reorder text become escapes such as `\n` and
/// `\u{202e}`; bytes that are not UTF-8 become `\xff`. Everything else stays as it is.
pub fn printable(name: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for piece in name.as_ref().utf8_chunks() {
        for character in piece.valid().chars() {
            if character.is_control() || is_invisible(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(piece.invalid().escape_ascii().map(char::from));
    }
    text
}

fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}'
            | '\u{61c}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{feff}'
            | '\u{e0000}'..='\u{e007f}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_would_act_on_a_terminal_or_mislead() {
        assert_eq!(printable("a\nb\x1b[2J\u{9b}"), r"a\nb\u{1b}[2J\u{9b}");
        assert_eq!(printable("photo\u{202e}gnp.exe"), r"photo\u{202e}gnp.exe");
        assert_eq!(printable(b"caf\xe9"), r"caf\xe9");
    }

    #[test]
    fn leaves_ordinary_names_alone() {
        assert_eq!(printable("résumé 'final' 表.csv"), "résumé 'final' 表.csv");
    }
}
