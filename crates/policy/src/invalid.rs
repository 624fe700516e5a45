//! The error for a value that cannot be accepted.

/// A value that cannot be accepted: why, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, miette::Diagnostic)]
#[error("{message}")]
pub struct Invalid {
    /// The cause.
    pub message: String,
    /// The fix.
    #[help]
    pub hint: Option<String>,
}

impl Invalid {
    pub(crate) fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: Some(hint.into()),
        }
    }

    pub(crate) fn missing_quote() -> Self {
        Self::new(
            "a quote is missing on this line",
            "close each text on the same line; inside \"quotes\", write a quote as \\\" and a backslash as \\\\",
        )
    }

    pub(crate) fn conflict() -> Self {
        Self::new(
            "a merge has left two versions of these lines",
            "keep the lines that you want, and delete the three lines <<<<<<<, ======= and >>>>>>>",
        )
    }

    /// The message with the hint on a second line, for printing. Nothing parses it.
    pub fn with_hint(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}\nhint: {hint}", self.message),
            None => self.message.clone(),
        }
    }
}

/// Untrusted text as it may appear in a message: short, in backticks, and inert on a terminal.
pub(crate) fn quote(text: &str) -> String {
    const SHOWN: usize = 120;
    let shown: String = text.chars().take(SHOWN).collect();
    let more = if shown.len() < text.len() { "…" } else { "" };
    format!("`{}{more}`", printable(&shown))
}

/// The text with control and invisible characters written as escapes.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_invisible(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Whether a reader could miss the character, or a terminal act on it.
pub(crate) fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}' | '\u{feff}'
        )
}

/// The known name that `given` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    given: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let given: String = given.to_lowercase().chars().take(128).collect();
    let tolerance = (given.len() / 3).max(1);
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map(|(_, name)| name)
}

/// A hint for a name that is not among `known`: the nearest one, or a list of them.
pub(crate) fn choices<'a>(
    given: &str,
    plural: &str,
    known: impl IntoIterator<Item = &'a str> + Clone,
) -> String {
    const LISTED: usize = 20;
    let mut listed: Vec<_> = known.clone().into_iter().take(LISTED + 1).collect();
    if listed.is_empty() {
        return format!("there are no {plural}");
    }
    if let Some(last) = listed.get_mut(LISTED) {
        *last = "…";
    }
    let list = format!("the {plural} are: {}", printable(&listed.join(", ")));
    match nearest(given, known) {
        Some(name) => format!("did you mean {}? {list}", quote(name)),
        None => list,
    }
}
