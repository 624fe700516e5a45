//! Bounds the length of text that is stored or sent on, and takes credentials out of it.

const MAX_TEXT_BYTES: usize = 2048;

/// At most 2 KiB of a text from outside, with `…` in place of the rest.
pub fn clipped(text: &str) -> String {
    match text.split_at_checked(text.floor_char_boundary(MAX_TEXT_BYTES)) {
        Some((start, rest)) if !rest.is_empty() => format!("{start}…"),
        _ => text.to_owned(),
    }
}

/// A text that may quote a command or a request, without the credentials in it.
pub(crate) fn masked(text: &str) -> String {
    stockade_scan::mask_credentials(text).text
}
