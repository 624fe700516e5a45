//! Pieces of HTML. Text becomes [`Html`] only through [`text`], which escapes it.

use std::fmt::{self, Display};

use jiff::Timestamp;
use stockade_scan::printable;

use crate::report::State;

/// Markup in which all text from a report has been escaped.
pub(super) struct Html(pub(super) String);

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(pieces: I) -> Self {
        Self(pieces.into_iter().map(|piece| piece.0).collect())
    }
}

pub(super) fn text(text: impl Display) -> Html {
    Html(html_escape::encode_quoted_attribute(&printable(text.to_string())).into_owned())
}

pub(super) fn code(content: impl Display) -> Html {
    Html(format!("<code>{}</code>", text(content)))
}

pub(super) fn note(content: impl Display) -> Html {
    Html(format!("<p class=note>{}</p>\n", text(content)))
}

pub(super) fn time(time: Timestamp) -> Html {
    Html(format!(
        "<time>{}</time>",
        time.strftime("%Y-%m-%d %H:%M:%S")
    ))
}

/// `tone` is `good`, `gap` or `bad`.
pub(super) fn marked(tone: &'static str, content: impl Display) -> Html {
    Html(format!(
        "<span class=\"state {tone}\">{}</span>",
        text(content)
    ))
}

pub(super) fn tone(state: State) -> &'static str {
    match state {
        State::Contained => "good",
        _ if state.is_gap() => "gap",
        _ => "bad",
    }
}

/// Nothing, if there are no rows.
pub(super) fn table<const N: usize>(
    headings: [&'static str; N],
    rows: impl IntoIterator<Item = [Html; N]>,
) -> Html {
    let row = |cells: [Html; N]| format!("<tr><td>{}\n", cells.map(|cell| cell.0).join("<td>"));
    let rows: String = rows.into_iter().map(row).collect();
    Html(match rows.is_empty() {
        true => rows,
        false => format!(
            "<table>\n<tr><th>{}\n{rows}</table>\n",
            headings.join("<th>")
        ),
    })
}
