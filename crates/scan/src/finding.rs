//! What the scanner reports.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A way in which a file could harm whoever opens it next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A value that Stockade holds, a credential or a private key.
    Secret,
    /// A cell that a spreadsheet would evaluate, or a workbook's formula that calls out.
    Formula,
    /// Script in HTML, SVG or PDF.
    Script,
    /// Code in an Office file.
    Macro,
    /// A program.
    Executable,
    /// A file that some tool runs without being asked.
    Autorun,
    /// A Python pickle, which runs code when it is loaded.
    Pickle,
    /// Something that could not be inspected.
    Opaque,
}

/// One reason to withhold a file. Its texts are printable and quote no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The class of harm, by which policy decides.
    pub kind: Kind,
    /// What was found.
    pub detail: String,
    /// Where: `line 3`, `byte 0`, `name`, or `a.tar > b.csv > line 3, column 2`.
    pub place: String,
}

impl Kind {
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

    /// The kind's name in policies and results.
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

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}
