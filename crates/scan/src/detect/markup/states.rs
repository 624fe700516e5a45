//! The states that a tag can be in, and how each byte changes them.

// The states of a tokenizer within a tag, as bits.
pub(super) const TAG_NAME: u8 = 1;
pub(super) const BEFORE_NAME: u8 = 1 << 1;
pub(super) const NAME: u8 = 1 << 2;
pub(super) const AFTER_NAME: u8 = 1 << 3;
const BEFORE_VALUE: u8 = 1 << 4;
pub(super) const DOUBLE_QUOTED: u8 = 1 << 5;
const SINGLE_QUOTED: u8 = 1 << 6;
const UNQUOTED: u8 = 1 << 7;

/// One byte of each class that [`successors`] tells apart, and the two that can start a name.
const EXAMPLES: [u8; 9] = *b"a> /=\"'<:";

/// [`successors`], worked out for each class of byte and each set of states.
static TRANSITIONS: Transitions = Transitions::new();

struct Transitions {
    class: [u8; 256],
    by_class: [[u8; 256]; EXAMPLES.len()],
}

/// The same as [`successors`], by look-up.
#[inline]
pub(super) fn next(states: u8, byte: u8) -> u8 {
    let class = TRANSITIONS.class.get(usize::from(byte));
    class
        .and_then(|&class| TRANSITIONS.by_class.get(usize::from(class)))
        .and_then(|row| row.get(usize::from(states)))
        .map_or_else(|| successors(states, byte), |&states| states)
}

/// How many bytes at the start of `text` mean nothing in a tag. Only the first can change a state.
#[inline]
pub(super) fn word_length(text: &[u8]) -> usize {
    let ends_word = |&byte: &u8| TRANSITIONS.class.get(usize::from(byte)) != Some(&0);
    text.iter().position(ends_word).unwrap_or(text.len())
}

/// The states that `byte` leads to, after the tokenizer of the HTML standard.
pub(super) const fn successors(states: u8, byte: u8) -> u8 {
    let quoted = states & (DOUBLE_QUOTED | SINGLE_QUOTED);
    let in_word =
        (states & (TAG_NAME | UNQUOTED)) | go(states, BEFORE_NAME | NAME | AFTER_NAME, NAME);
    match byte {
        b'>' => quoted,
        b' ' | b'\t' | b'\n' | b'\r' | b'\x0c' => {
            quoted
                | (states & BEFORE_VALUE)
                | go(states, TAG_NAME | BEFORE_NAME | UNQUOTED, BEFORE_NAME)
                | go(states, NAME | AFTER_NAME, AFTER_NAME)
        }
        b'/' => {
            quoted
                | go(
                    states,
                    TAG_NAME | BEFORE_NAME | NAME | AFTER_NAME,
                    BEFORE_NAME,
                )
                | go(states, BEFORE_VALUE | UNQUOTED, UNQUOTED)
        }
        b'=' => {
            quoted
                | (states & TAG_NAME)
                | go(states, BEFORE_NAME, NAME)
                | go(states, NAME | AFTER_NAME, BEFORE_VALUE)
                | go(states, BEFORE_VALUE | UNQUOTED, UNQUOTED)
        }
        b'"' => {
            in_word
                | (states & SINGLE_QUOTED)
                | go(states, BEFORE_VALUE, DOUBLE_QUOTED)
                | go(states, DOUBLE_QUOTED, BEFORE_NAME)
        }
        b'\'' => {
            in_word
                | (states & DOUBLE_QUOTED)
                | go(states, BEFORE_VALUE, SINGLE_QUOTED)
                | go(states, SINGLE_QUOTED, BEFORE_NAME)
        }
        _ => in_word | quoted | go(states, BEFORE_VALUE, UNQUOTED),
    }
}

const fn go(states: u8, from: u8, to: u8) -> u8 {
    if states & from == 0 { 0 } else { to }
}

impl Transitions {
    #[expect(clippy::indexing_slicing, reason = "runs at compile time")]
    const fn new() -> Self {
        let mut table = Self {
            class: [0; 256],
            by_class: [[0; 256]; EXAMPLES.len()],
        };
        let mut index = 0;
        while index < 256 {
            let example = match index as u8 {
                byte if byte.is_ascii_whitespace() => b' ',
                byte => byte,
            };
            let mut class = 0;
            while class < EXAMPLES.len() {
                table.by_class[class][index] = successors(index as u8, EXAMPLES[class]);
                if EXAMPLES[class] == example {
                    table.class[index] = class as u8;
                }
                class += 1;
            }
            index += 1;
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_agrees_with_the_rules() {
        for states in 0..=u8::MAX {
            for byte in 0..=u8::MAX {
                assert_eq!(next(states, byte), successors(states, byte));
            }
        }
    }
}
