//! Follows a command line as its program would, to learn what each argument is to it.

use super::programs::{self, Program, Syntax, has};

/// An argument of a template.
#[derive(Clone, Copy, Debug)]
pub(super) enum Word<'a> {
    Fixed(&'a str),
    /// A placeholder. Its value is never taken for an option.
    Open,
}

/// What a program does with an argument, from safest to least safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Data,
    Unknown,
    /// Runs it, or the file or program that it names.
    Code,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub role: Role,
    /// Whether a leading `-` cannot make it an option.
    pub shielded: bool,
}

impl Position {
    /// A program's name or an option, which a template fixes.
    const FIXED: Self = Self {
        role: Role::Code,
        shielded: false,
    };

    pub(super) fn least_safe(self, other: Self) -> Self {
        Self {
            role: self.role.max(other.role),
            shielded: self.shielded && other.shielded,
        }
    }
}

/// The position of each word of a command, the program's name included.
pub(super) fn positions(words: &[Word<'_>]) -> Vec<Position> {
    let mut found = Vec::new();
    let mut walk = None;
    for word in words {
        let step = walk.as_mut().and_then(|walk: &mut Walk| walk.step(*word));
        found.push(step.unwrap_or_else(|| {
            walk = Some(Walk::start(*word));
            Position::FIXED
        }));
    }
    found
}

/// What the previous word leads the program to expect.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Anything,
    /// The value of an option.
    Value(Role),
    /// The value of an option that may take none.
    PerhapsValue,
    /// The name of another program.
    Program,
}

/// The state of one program's option parser.
struct Walk {
    program: &'static Program,
    expect: Expect,
    options_ended: bool,
    /// Whether the first operand, which is often special, has been seen or replaced by an option.
    past_first: bool,
}

impl Walk {
    fn start(name: Word<'_>) -> Self {
        let known = match name {
            Word::Fixed(name) => programs::find(name),
            Word::Open => None,
        };
        Self {
            program: known.unwrap_or(&programs::UNKNOWN),
            expect: Expect::Anything,
            options_ended: false,
            past_first: false,
        }
    }

    /// The position of the next word; `None` if it names a program that takes over from here.
    fn step(&mut self, word: Word<'_>) -> Option<Position> {
        let expect = std::mem::replace(&mut self.expect, Expect::Anything);
        match (expect, word) {
            (Expect::Program, _) => None,
            (Expect::Value(role), _) => Some(Position {
                role,
                shielded: true,
            }),
            (_, Word::Fixed(text)) if !self.options_ended && self.is_option(text) => {
                self.option(text);
                Some(Position::FIXED)
            }
            _ => self.operand(word, expect == Expect::PerhapsValue),
        }
    }

    fn is_option(&self, text: &str) -> bool {
        let shell_option = self.program.syntax == Syntax::OptionsFirst && text.starts_with('+');
        text.len() > 1 && (text.starts_with('-') || shell_option)
    }

    fn option(&mut self, text: &str) {
        let program = self.program;
        let (name, attached) = text
            .split_once('=')
            .map_or((text, false), |(name, _)| (name, true));
        if text == "--" {
            self.options_ended = program.syntax != Syntax::Expression;
        } else if has(program.launches, text) {
            self.expect = Expect::Program;
        } else if text.starts_with("--")
            || program.syntax == Syntax::Expression
            || program.value_role(text).is_some()
        {
            let otherwise = if attached || has(program.switches, name) {
                Expect::Anything
            } else {
                Expect::PerhapsValue
            };
            self.expect = self.value_of(name, attached).unwrap_or(otherwise);
        } else {
            let letters = text.char_indices().skip(1);
            let mut values = letters
                .map(|(at, letter)| (format!("-{letter}"), at + letter.len_utf8() < text.len()));
            let value = values.find_map(|(name, attached)| self.value_of(&name, attached));
            self.expect = value.unwrap_or(Expect::Anything);
        }
    }

    /// What follows an option, if it is one that takes a value.
    fn value_of(&mut self, option: &str, attached: bool) -> Option<Expect> {
        let role = self.program.value_role(option)?;
        self.past_first |= has(self.program.replaces_first, option);
        Some(if attached {
            Expect::Anything
        } else {
            Expect::Value(role)
        })
    }

    fn operand(&mut self, word: Word<'_>, perhaps_value: bool) -> Option<Position> {
        let program = self.program;
        let text = match word {
            Word::Fixed(text) => Some(text),
            Word::Open => None,
        };
        let role = if self.past_first {
            program.rest
        } else {
            program.first
        };
        if program.syntax == Syntax::Wrapper {
            // Its own operands are numbers and assignments. Anything else may be the command.
            let own = text.is_some_and(|text| {
                text.contains('=') || text.starts_with(|c: char| c.is_ascii_digit())
            });
            let own = own
                || role != Role::Code
                || (perhaps_value && text.is_some_and(|text| programs::find(text).is_none()));
            self.past_first |= !perhaps_value;
            return own.then_some(Position {
                role,
                shielded: false,
            });
        }
        // Whatever an unfamiliar program is, `python -c` among its arguments is likely to run.
        // A shell's own name after its script is only the script's `$0`.
        let other = text
            .and_then(programs::find)
            .filter(|other| !(other.is_shell() && program.is_shell()));
        if role == Role::Unknown && other.is_some_and(Program::runs_arguments) {
            return None;
        }
        let position = Position {
            role: if perhaps_value {
                role.max(Role::Unknown)
            } else {
                role
            },
            shielded: self.options_ended,
        };
        if !perhaps_value || text.is_some_and(|text| text.contains(['.', '/'])) {
            self.past_first = true;
            // What follows a script is its own affair: only `--` tells that it is no option there.
            self.options_ended |=
                program.syntax == Syntax::OptionsFirst && program.rest == Role::Data;
        }
        Some(position)
    }
}
