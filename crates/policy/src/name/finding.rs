//! What the output scanner can find.

use std::fmt;
use std::str::FromStr;

use crate::invalid::{Invalid, choices, quote};

/// A kind of content that leaves a sandbox only with a `release` permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FindingKind {
    /// A credential or private key.
    Secret,
    /// A cell that a spreadsheet would evaluate.
    Formula,
    /// A script in HTML, SVG or PDF.
    Script,
    /// A macro in an Office file.
    Macro,
    /// A program.
    Executable,
    /// A file that some tool runs by itself.
    Autorun,
    /// A Python pickle.
    Pickle,
    /// Something that could not be inspected.
    Opaque,
}

impl FindingKind {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Secret,
        Self::Formula,
        Self::Script,
        Self::Macro,
        Self::Executable,
        Self::Autorun,
        Self::Pickle,
        Self::Opaque,
    ];

    /// The name in policies and results.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Secret => "secret",
            Self::Formula => "formula",
            Self::Script => "script",
            Self::Macro => "macro",
            Self::Executable => "executable",
            Self::Autorun => "autorun",
            Self::Pickle => "pickle",
            Self::Opaque => "opaque",
        }
    }
}

impl FromStr for FindingKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let named = |kind: &Self| kind.as_str().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a kind of finding", quote(text)),
                choices(text, "kinds", Self::ALL.map(Self::as_str)),
            )
        })
    }
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
