//! Mistakes in the Static Analysis Results Interchange Format, which code hosts show in reviews.

use std::path::{MAIN_SEPARATOR, Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use crate::mistake::{Mistake, Severity};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// A SARIF 2.1.0 log of the mistakes in `folder`.
pub fn sarif(mistakes: &[Mistake], folder: &Path) -> Value {
    let result = |mistake: &Mistake| {
        let path = folder.join(&mistake.file);
        let path = path.strip_prefix(".").unwrap_or(&path);
        let uri = uri(path.as_os_str().as_encoded_bytes(), MAIN_SEPARATOR);
        let problem = crate::invalid::Invalid {
            message: mistake.message.clone(),
            hint: mistake.hint.clone(),
        };
        json!({
            "ruleId": if mistake.severity == Severity::Error { "policy-error" } else { "policy-warning" },
            "level": mistake.severity,
            "message": { "text": problem.with_hint() },
            "locations": [{ "physicalLocation": {
                "artifactLocation": { "uri": uri },
                "region": { "startLine": mistake.line, "startColumn": mistake.column },
            }}],
        })
    };
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "stockade", "version": env!("CARGO_PKG_VERSION") } },
            "columnKind": "unicodeCodePoints",
            "results": mistakes.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

/// The URI of a path on a system that has `separator` between names.
fn uri(path: &[u8], separator: char) -> String {
    let names = path.split(|&byte| char::from(byte) == separator);
    let names = Vec::from_iter(names.map(|name| percent_encode(name, ESCAPED).to_string()));
    let escaped = names.join("/");
    match path {
        [_, b':', b'\\' | b'/', ..] if separator == '\\' => {
            format!("file:///{}", escaped.replacen("%3A", ":", 1))
        }
        _ if escaped.starts_with('/') => format!("file://{escaped}"),
        _ => escaped,
    }
}

#[cfg(test)]
mod tests {
    use super::uri;

    #[test]
    fn a_path_is_read_as_its_own_system_reads_it() {
        assert_eq!(uri(br"/a b/c\d", '/'), "file:///a%20b/c%5Cd");
        assert_eq!(uri(br"C:/a", '/'), "C%3A/a");
        assert_eq!(uri(br"C:\a b\c/d", '\\'), "file:///C:/a%20b/c/d");
        assert_eq!(uri(br"policies\main.cedar", '\\'), "policies/main.cedar");
    }
}
