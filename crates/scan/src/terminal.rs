//! Keeps a task's output from taking over the terminal that shows it.

const ESCAPE: char = '\x1b';

/// A longer control sequence is dropped. Setting two true colours takes 36 bytes.
const LONGEST_SEQUENCE: usize = 128;

/// Private modes that only change what is shown or how keys are spelt: cursor keys, reverse video,
/// origin, wrapping, the cursor's look, the alternate screen, bracketed paste, synchronised output.
/// Mouse, focus and size reports are absent because they make the terminal send input.
const DISPLAY_MODES: [&str; 12] = [
    "1", "5", "6", "7", "12", "25", "47", "1047", "1048", "1049", "2004", "2026",
];

/// Passes text, colours and cursor movement to a UTF-8 terminal, byte for byte, and nothing else.
///
/// Sequences pass whole and only if they are on a list, so none sets the clipboard or the title or
/// makes the terminal answer. Bytes that are not UTF-8 become U+FFFD.
#[derive(Debug, Default, Clone)]
pub struct TerminalFilter {
    state: State,
    /// The unfinished sequence, without its introducer.
    sequence: String,
    /// The start of a character that the last chunk cut.
    partial: Vec<u8>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
enum State {
    #[default]
    Text,
    Escape,
    ControlSequence,
    /// The payload of OSC, DCS, APC, PM, SOS or screen's title sequence.
    ControlString,
}

impl TerminalFilter {
    /// A filter at the start of a stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next chunk, and returns what the terminal may see.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.partial);
        bytes.extend_from_slice(chunk);
        let mut out = String::with_capacity(bytes.len());
        let mut pieces = bytes.utf8_chunks().peekable();
        while let Some(piece) = pieces.next() {
            piece
                .valid()
                .chars()
                .for_each(|character| self.step(character, &mut out));
            match str::from_utf8(piece.invalid()) {
                Ok(_) => {}
                Err(cut) if cut.error_len().is_none() && pieces.peek().is_none() => {
                    self.partial = piece.invalid().to_vec();
                }
                Err(_) => self.step(char::REPLACEMENT_CHARACTER, &mut out),
            }
        }
        out.into_bytes()
    }

    fn step(&mut self, character: char, out: &mut String) {
        self.state = match (self.state, character) {
            (_, ESCAPE) => {
                self.sequence.clear();
                State::Escape
            }
            (State::ControlString, '\x07' | '\x18' | '\x1a' | '\u{9c}') => State::Text,
            // Ending at a line break keeps an unterminated string from hiding all later output.
            (State::ControlString, _) if character != '\n' => State::ControlString,
            (State::Escape, '[') if self.sequence.is_empty() => State::ControlSequence,
            (State::Escape, ']' | 'P' | 'X' | '^' | '_' | 'k') if self.sequence.is_empty() => {
                State::ControlString
            }
            (State::Escape, ' '..='/') | (State::ControlSequence, ' '..='?') => {
                if self.sequence.len() < LONGEST_SEQUENCE {
                    self.sequence.push(character);
                }
                self.state
            }
            (State::Escape | State::ControlSequence, '0'..='~') => {
                self.end_sequence(character, out);
                State::Text
            }
            _ => {
                // Bell to shift-in: the controls that ring, move the cursor or pick line drawing.
                if !character.is_control() || matches!(character, '\x07'..='\x0f') {
                    out.push(character);
                }
                State::Text
            }
        };
    }

    fn end_sequence(&self, last: char, out: &mut String) {
        let (introducer, harmless) = match self.state {
            State::ControlSequence => ("\x1b[", is_harmless_control(&self.sequence, last)),
            _ => ("\x1b", is_harmless_escape(&self.sequence, last)),
        };
        if harmless && self.sequence.len() < LONGEST_SEQUENCE {
            out.extend([introducer, &self.sequence]);
            out.push(last);
        }
    }
}

fn is_harmless_escape(intermediates: &str, last: char) -> bool {
    match intermediates {
        // Save and restore the cursor, move by a line, set a tab stop, switch the keypad.
        "" => "78DEMH=>".contains(last),
        // Choose ASCII or line drawing.
        "(" | ")" => "B0".contains(last),
        _ => false,
    }
}

fn is_harmless_control(parameters: &str, last: char) -> bool {
    let digits_and = |text: &str, others: &str| {
        text.chars()
            .all(|c| c.is_ascii_digit() || others.contains(c))
    };
    match last {
        // Colours and styles.
        'm' => digits_and(parameters, ";:"),
        // Position the cursor, set the scrolling region.
        'H' | 'f' | 'r' => digits_and(parameters, ";"),
        // Move, erase, insert, delete, scroll, repeat, clear tab stops.
        '@'
        | 'A'..='G'
        | 'I'..='M'
        | 'P'
        | 'S'
        | 'T'
        | 'X'
        | 'Z'
        | '`'
        | 'a'
        | 'b'
        | 'd'
        | 'e'
        | 'g' => digits_and(parameters, ""),
        // Save and restore the cursor.
        's' | 'u' => parameters.is_empty(),
        // The cursor's shape.
        'q' => parameters
            .strip_suffix(' ')
            .is_some_and(|shape| digits_and(shape, "")),
        'h' | 'l' => match parameters.strip_prefix('?') {
            Some(modes) => modes.split(';').all(|mode| DISPLAY_MODES.contains(&mode)),
            // Insert mode.
            None => parameters == "4",
        },
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn filter(bytes: &[u8], size: usize) -> String {
        let mut filter = TerminalFilter::new();
        String::from_utf8(
            bytes
                .chunks(size)
                .flat_map(|chunk| filter.push(chunk))
                .collect(),
        )
        .unwrap()
    }

    #[test]
    fn passes_text_colours_and_cursor_movement_exactly() {
        let text = "\x1b[1;38;2;1;2;3mé表\x1b[m\x1b[4:3m\r\n\t\x08\x1b[H\x1b[;5H\x1b[2J\x1b[?25l\x1b[?1049h\x1b7\x1b(0q\x1b(B\x1b[2 q";
        for size in 1..8 {
            assert_eq!(filter(text.as_bytes(), size), text);
        }
    }

    #[test]
    fn drops_what_sets_the_clipboard_or_title_or_asks_for_an_answer() {
        for hostile in [
            "\x1b]52;c;ZWNobw==\x07",
            "\x1b]0;title\x1b\\",
            "\x1bktitle\x1b\\",
            "\x1b]11;?\u{9c}",
            "\x1b]8;;file:///x\x07",
            "\x1bP$qm\x1b\\",
            "\x1bP+q544e\x1b\\",
            "\x1b_Ga=q\x1b\\",
            "\x1b[6n",
            "\x1b[?6n",
            "\x1b[c",
            "\x1b[>c",
            "\x1b[>q",
            "\x1b[21t",
            "\x1b[?u",
            "\x1b[?4m",
            "\x1b[?2026$p",
            "\x1b[x",
            "\x1b[5i",
            "\x1b[?1004h",
            "\x1b[?25;1003h",
            "\x1b[?2048h",
            "\x1b[1;1;1;1;1T",
            "\x1bZ",
            "\x1b G",
            "\x1b%@",
            "\x05",
        ] {
            for size in [1, 100] {
                assert_eq!(
                    filter(format!("a{hostile}b").as_bytes(), size),
                    "ab",
                    "{hostile:?}"
                );
            }
        }
    }

    #[test]
    fn disarms_eight_bit_controls() {
        assert_eq!(
            filter("\u{9b}6n\u{9d}0;x\u{9c}\u{9a}".as_bytes(), 1),
            "6n0;x"
        );
        assert_eq!(filter(b"\x9b6n\xc2", 1), "\u{fffd}6n");
    }

    #[test]
    fn endless_sequences_hide_only_themselves() {
        let long = format!(
            "\x1b[{}mseen\x1b]0;{}\nseen",
            "1;".repeat(999),
            "x".repeat(999)
        );
        assert_eq!(filter(long.as_bytes(), 50), "seen\nseen");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn dropping_a_sequence_never_forms_another(
            bytes in proptest::collection::vec(proptest::sample::select(&b"\x1b\x1b[[]P6n;?hm\x07\x05\n\\\xc2\x9b\xe2"[..]), 0..40),
            size in 1..5usize,
        ) {
            let once = filter(&bytes, size);
            prop_assert_eq!(&once, &filter(&bytes, 100));
            prop_assert_eq!(&once, &filter(once.as_bytes(), 100));
            prop_assert!(!once.contains("\x1b]") && !once.contains("\x1b[6n"));
        }
    }
}
