//! The types of parameters, and the checks on their values.

use std::ops::RangeInclusive;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::portable::is_portable;
use crate::invalid::{Invalid, choices, is_invisible, quote};
use crate::name::SandboxPath;
use crate::table::{Entry, Table};

const DEFAULT_MAX_LENGTH: usize = 4096;
const MOST_MAX_LENGTH: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 1000;
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;
const MAX_ENUM_VALUES: usize = 256;

/// One parameter of a task's command.
#[derive(Clone, Debug)]
pub struct Param {
    /// The values that it takes.
    pub kind: ParamType,
    /// Its value when the caller gives none.
    pub default: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    matcher: Option<Regex>,
}

/// The values that a parameter takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParamType {
    /// Text.
    String {
        /// The most characters.
        max_length: usize,
        /// A regular expression that the whole value must match.
        pattern: Option<String>,
        /// Whether the author vouches that the program treats it as data.
        literal: bool,
    },
    /// A whole number.
    Integer(RangeInclusive<i64>),
    /// `true` or `false`.
    Boolean,
    /// One of these.
    Enum(Vec<String>),
    /// A path beneath the workspace.
    Path,
}

/// Compares what the parameter does, so the description is left out.
impl PartialEq for Param {
    fn eq(&self, other: &Self) -> bool {
        let source = |param: &Self| param.matcher.as_ref().map(Regex::to_string);
        self.kind == other.kind && self.default == other.default && source(self) == source(other)
    }
}

/// The type and its bounds, as in `integer from 1 to 9, default "3"`.
impl std::fmt::Display for Param {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.kind {
            ParamType::String {
                max_length,
                literal,
                ..
            } => {
                let literal = if *literal { "literal " } else { "" };
                write!(f, "{literal}string of up to {max_length} characters")?;
            }
            ParamType::Integer(range) => {
                write!(f, "integer from {} to {}", range.start(), range.end())?
            }
            ParamType::Boolean => f.write_str("boolean")?,
            ParamType::Enum(values) => write!(f, "one of {values:?}")?,
            ParamType::Path => f.write_str("path")?,
        }
        self.matcher
            .iter()
            .try_for_each(|matcher| write!(f, " matching {matcher}"))?;
        self.default
            .iter()
            .try_for_each(|default| write!(f, ", default {default:?}"))
    }
}

impl Param {
    pub(super) fn read(mut table: Table<'_>) -> Option<Self> {
        const TYPES: [&str; 5] = ["string", "integer", "boolean", "enum", "path"];
        let report = table.report;
        let entry = table.require("type", &choices("", "types", TYPES))?;
        let name: String = entry.value()?;
        let mut matcher = None;
        let mut read_pattern = |table: &mut Table<'_>| {
            let entry = table.entry("pattern")?;
            let pattern: String = entry.value()?;
            matcher = report.accept(&entry.place, compile(&pattern));
            Some(pattern)
        };
        let kind = match name.as_str() {
            "string" => Ok(ParamType::String {
                pattern: read_pattern(&mut table),
                max_length: table.take("max_length").unwrap_or(DEFAULT_MAX_LENGTH),
                literal: table.take("literal").unwrap_or(false),
            }),
            "integer" => Ok(ParamType::Integer(
                table.take("min").unwrap_or(i64::MIN)..=table.take("max").unwrap_or(i64::MAX),
            )),
            "boolean" => Ok(ParamType::Boolean),
            "enum" => {
                let values = table.entry("values").map(Entry::items).unwrap_or_default();
                Ok(ParamType::Enum(
                    values.iter().filter_map(Entry::text).collect(),
                ))
            }
            "path" => {
                read_pattern(&mut table);
                Ok(ParamType::Path)
            }
            other => Err(Invalid::new(
                format!("{} is not a type", quote(other)),
                choices(other, "types", TYPES),
            )),
        };
        let kind = report.accept(&entry.place, kind.and_then(check_bounds))?;
        let default = table.entry("default").and_then(|entry| entry.text());
        let description = table.take("description");
        table.finish();
        Some(Self {
            kind,
            default,
            description,
            matcher,
        })
    }

    /// The regular expression that a whole value must match, if there is one.
    pub fn whole_pattern(&self) -> Option<&str> {
        self.matcher.as_ref().map(Regex::as_str)
    }

    /// The same, if it is valid in JSON Schema too.
    pub fn portable_pattern(&self) -> Option<&str> {
        self.whole_pattern().filter(|pattern| is_portable(pattern))
    }

    /// Whether it is text that may hold anything, and that its author has not vouched for.
    pub(super) fn is_free_text(&self) -> bool {
        let ParamType::String {
            pattern,
            literal: false,
            ..
        } = &self.kind
        else {
            return false;
        };
        let parsed = pattern
            .as_deref()
            .and_then(|pattern| regex_syntax::parse(pattern).ok());
        !parsed.is_some_and(|hir| matches_only_words(&hir))
    }

    /// The value in its usual form, if it is of this type.
    pub(super) fn check(&self, value: &str) -> Result<String, Invalid> {
        let argument = match &self.kind {
            _ if value.contains('\0') => {
                return Err(Invalid::new("it holds a NUL character", "remove it"));
            }
            ParamType::String { max_length, .. } if value.chars().count() > *max_length => {
                return Err(Invalid::new(
                    "it is too long",
                    format!("give at most {max_length} characters"),
                ));
            }
            ParamType::String { .. } => value.into(),
            ParamType::Integer(range) => {
                let number = value
                    .parse::<i64>()
                    .ok()
                    .filter(|number| range.contains(number));
                let hint = format!(
                    "give a whole number from {} to {}",
                    range.start(),
                    range.end()
                );
                number
                    .ok_or_else(|| Invalid::new("it is not an integer in range", hint))?
                    .to_string()
            }
            ParamType::Boolean => one_of(
                &value.to_ascii_lowercase(),
                &["true".into(), "false".into()],
            )?,
            ParamType::Enum(values) => one_of(value, values)?,
            ParamType::Path => workspace_path(value)?,
        };
        match &self.matcher {
            Some(matcher) if !matcher.is_match(&argument) => Err(Invalid::new(
                "it does not match the parameter's pattern",
                format!("give a value that matches {}", quote(matcher.as_str())),
            )),
            _ => Ok(argument),
        }
    }
}

fn check_bounds(kind: ParamType) -> Result<ParamType, Invalid> {
    let hint = match &kind {
        ParamType::String { max_length, .. } if !(1..=MOST_MAX_LENGTH).contains(max_length) => {
            format!("`max_length` is from 1 to {MOST_MAX_LENGTH}")
        }
        ParamType::Integer(range) if range.is_empty() => "`min` must not be above `max`".into(),
        ParamType::Enum(values) if !(1..=MAX_ENUM_VALUES).contains(&values.len()) => {
            format!("an enum has 1 to {MAX_ENUM_VALUES} `values`")
        }
        _ => return Ok(kind),
    };
    Err(Invalid::new(
        "this parameter's bounds are out of range",
        hint,
    ))
}

/// A matcher of whole values that takes time linear in their length.
fn compile(pattern: &str) -> Result<Regex, Invalid> {
    let refuse = |cause: &str| {
        Invalid::new(
            format!(
                "this pattern cannot be used: {}",
                cause
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
            ),
            format!(
                "a pattern has up to {MAX_PATTERN_BYTES} bytes and runs in linear time, so it has \
                 no look-around, back-references or huge repeats"
            ),
        )
    };
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(refuse("it is too long"));
    }
    // Parsed alone first, so that a stray `)` cannot escape the anchors.
    regex_syntax::parse(pattern).map_err(|error| refuse(&error.to_string()))?;
    let mut builder = RegexBuilder::new(&format!("^(?:{pattern})$"));
    let built = builder.size_limit(MAX_COMPILED_PATTERN_BYTES).build();
    built.map_err(|error| refuse(&error.to_string()))
}

/// Whether no match can hold white space, a quote, a bracket or another mark of a program's syntax.
fn matches_only_words(hir: &Hir) -> bool {
    let plain =
        |byte: u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"_-.,:/@+".contains(&byte);
    let ascii_plain = |start: u32, end: u32| {
        (start..=end.min(127))
            .filter_map(|c| u8::try_from(c).ok())
            .all(plain)
    };
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => true,
        HirKind::Literal(literal) => literal.0.iter().copied().all(plain),
        HirKind::Class(Class::Unicode(class)) => class
            .iter()
            .all(|r| ascii_plain(r.start().into(), r.end().into())),
        HirKind::Class(Class::Bytes(class)) => class
            .iter()
            .all(|r| ascii_plain(r.start().into(), r.end().into())),
        HirKind::Repetition(_)
        | HirKind::Capture(_)
        | HirKind::Concat(_)
        | HirKind::Alternation(_) => hir.kind().subs().iter().all(matches_only_words),
    }
}

fn one_of(value: &str, values: &[String]) -> Result<String, Invalid> {
    values
        .iter()
        .find(|known| *known == value)
        .cloned()
        .ok_or_else(|| {
            Invalid::new(
                "it is not one of the values",
                choices(value, "values", values.iter().map(String::as_str)),
            )
        })
}

/// The path relative to the workspace, in its shortest form. Links are checked in the sandbox.
pub(super) fn workspace_path(value: &str) -> Result<String, Invalid> {
    let hint = "give a path inside /workspace, relative to it and without `..`";
    if value.is_empty() || value.contains(is_invisible) {
        return Err(Invalid::new(
            "it is empty or holds a control character",
            hint,
        ));
    }
    let absolute = if value.starts_with('/') {
        value.into()
    } else {
        format!("/workspace/{value}")
    };
    let path = absolute.parse::<SandboxPath>().ok();
    let relative = path
        .as_ref()
        .and_then(|path| path.as_path().strip_prefix("/workspace").ok()?.to_str());
    match relative {
        Some("") => Ok(".".into()),
        Some(relative) => Ok(relative.into()),
        None => Err(Invalid::new("it leaves the workspace or is too long", hint)),
    }
}
