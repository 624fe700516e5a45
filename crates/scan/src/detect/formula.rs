//! Tells formulas from numbers, phone numbers and words that merely start with a sign.

use super::split_run;

/// Functions that reach the network, another program or native code.
const CALLING_OUT: [&str; 18] = [
    "HYPERLINK",
    "WEBSERVICE",
    "IMAGE",
    "IMPORTXML",
    "IMPORTDATA",
    "IMPORTHTML",
    "IMPORTFEED",
    "IMPORTRANGE",
    "IMPORTTEXT",
    "IMPORTCSV",
    "DDE",
    "RTD",
    "CALL",
    "REGISTER",
    "REGISTER.ID",
    "EXEC",
    "SQL.REQUEST",
    "PY",
];

/// How `formula` reaches outside its workbook, if it does. Text in double quotes is data.
pub(super) fn calls_out(formula: &[u8]) -> Option<String> {
    memchr::memchr3(b'(', b'!', b'#', formula)?;
    let mut rest = formula;
    let mut piped = false;
    while let Some((&byte, after)) = rest.split_first() {
        rest = match byte {
            b'"' => skip_quoted(after, b'"').1,
            b'\'' => {
                let (sheet, after) = skip_quoted(after, b'\'');
                if sheet.iter().any(|byte| b"/\\".contains(byte))
                    && matches!(after, [b'!' | b'#', ..])
                {
                    return Some("refers to another file".to_owned());
                }
                after
            }
            b'!' if piped
                && after
                    .first()
                    .is_some_and(|next| !next.is_ascii_whitespace()) =>
            {
                return Some("starts a program through DDE".to_owned());
            }
            _ if byte.is_ascii_alphabetic() => {
                let (name, after) = split_run(rest, is_name_byte);
                if let Some(function) = outward_function(name, after) {
                    return Some(format!("calls {function}"));
                }
                after
            }
            _ => {
                piped |= byte == b'|';
                after
            }
        };
    }
    None
}

fn outward_function(name: &[u8], after: &[u8]) -> Option<&'static str> {
    let arguments = after.trim_ascii_start().strip_prefix(b"(")?;
    let name = name.to_ascii_uppercase();
    // Files spell newer functions with a prefix: `_xlfn.IMAGE`, `COM.MICROSOFT.WEBSERVICE`.
    let is_named = |known: &&str| {
        name.strip_suffix(known.as_bytes())
            .is_some_and(|prefix| matches!(prefix, [] | [b'X', b'L', .., b'.'] | b"COM.MICROSOFT."))
    };
    let function = CALLING_OUT.into_iter().find(is_named)?;
    let stays_inside = function == "HYPERLINK" && arguments.starts_with(b"\"#");
    (!stays_inside).then_some(function)
}

/// Whether `text`, which follows a cell's first `=`, `+`, `-` or `@`, calls a function, refers to a
/// cell or does arithmetic.
///
/// Digits joined by `-` or `/` do not count: they are phone numbers, ranges and dates.
pub(super) fn computes(text: &[u8]) -> bool {
    let mut rest = text;
    let mut arithmetic = false;
    loop {
        let (_, operand) = split_run(rest, |byte| b"+-( ".contains(&byte));
        let after = match operand {
            [b'"', string @ ..] => skip_quoted(string, b'"').1,
            [b'0'..=b'9' | b'.', ..] => skip_number(operand),
            _ => {
                let (name, after) = split_run(operand, |byte| is_name_byte(byte) || byte == b'$');
                let is_call =
                    after.starts_with(b"(") && name.first().is_some_and(u8::is_ascii_alphabetic);
                let is_sheet = !name.is_empty() && matches!(after, [b'!', b'$' | b'A'..=b'Z', ..]);
                return is_call || is_sheet || is_cell_reference(name, after);
            }
        };
        rest = match split_run(after, |byte| b")% ".contains(&byte)).1 {
            [] => return arithmetic,
            [b'-' | b'/', rest @ ..] => rest,
            [b'+' | b'*' | b'^' | b'&' | b'=' | b'<' | b'>', rest @ ..] => {
                arithmetic = true;
                rest
            }
            _ => return false,
        };
    }
}

fn is_cell_reference(name: &[u8], after: &[u8]) -> bool {
    let (column, row) = split_run(name.strip_prefix(b"$").unwrap_or(name), |byte| {
        byte.is_ascii_uppercase()
    });
    let row = row.strip_prefix(b"$").unwrap_or(row);
    (1..=3).contains(&column.len())
        && !row.is_empty()
        && row.iter().all(u8::is_ascii_digit)
        && after.first().is_none_or(|next| b"+-*/^&:)".contains(next))
}

fn skip_number(text: &[u8]) -> &[u8] {
    match split_run(text, |byte| byte.is_ascii_digit() || byte == b'.').1 {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] => {
            split_run(exponent, |byte| byte.is_ascii_digit()).1
        }
        rest => rest,
    }
}

/// Splits at the closing quote. Without one nothing is skipped, so a stray quote hides nothing.
fn skip_quoted(text: &[u8], quote: u8) -> (&[u8], &[u8]) {
    match split_run(text, |byte| byte != quote) {
        (inside, [_, after @ ..]) => (inside, after),
        _ => (&[], text),
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_')
}
