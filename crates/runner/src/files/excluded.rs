//! The paths that a caller leaves out of a diff or a download.

use std::io;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::isolation::WORKSPACE;

const MOST_PATTERNS: usize = 256;
const LONGEST_PATTERN: usize = 1024;

/// Patterns as in a `.gitignore` at the top of the tree.
pub(crate) struct Excluded(Gitignore);

impl Excluded {
    pub(crate) fn new(patterns: &[String]) -> io::Result<Self> {
        let is_usable = |pattern: &String| {
            (1..=LONGEST_PATTERN).contains(&pattern.len()) && !pattern.contains(['\0', '\n'])
        };
        if patterns.len() > MOST_PATTERNS || !patterns.iter().all(is_usable) {
            return Err(io::Error::other(format!(
                "up to {MOST_PATTERNS} paths can be left out, each one line of 1 to {LONGEST_PATTERN} bytes"
            )));
        }
        let wrong = |error| io::Error::other(format!("a path to leave out is no pattern: {error}"));
        let mut builder = GitignoreBuilder::new("");
        for pattern in patterns {
            builder.add_line(None, &as_line(pattern)).map_err(wrong)?;
        }
        builder.build().map(Self).map_err(wrong)
    }

    /// Whether `path` is left out. The folders above it have been asked about before.
    pub(crate) fn matches(&self, path: &Path, is_folder: bool) -> bool {
        self.0.matched(path, is_folder).is_ignore()
    }
}

/// People also write `./build` and `/workspace/build`, which git would never match.
fn as_line(pattern: &str) -> String {
    let anchored = [".", WORKSPACE].into_iter().find_map(|top| {
        pattern
            .strip_prefix(top)
            .filter(|rest| rest.starts_with('/'))
    });
    match anchored {
        Some(rest) => rest.to_owned(),
        None if pattern.starts_with('#') => format!("\\{pattern}"),
        None => pattern.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_patterns_mean_what_people_expect() {
        for (pattern, path, is_left_out) in [
            ("node_modules", "web/node_modules", true),
            ("*.pyc", "a/b.pyc", true),
            ("./build", "build", true),
            ("./build", "a/build", false),
            ("/workspace/a/b/", "a/b", true),
            ("#a#", "#a#", true),
            (".venv", "venv", false),
        ] {
            let excluded = Excluded::new(&[pattern.into()]).unwrap();
            assert_eq!(
                excluded.matches(Path::new(path), true),
                is_left_out,
                "{pattern} {path}"
            );
        }
        for wrong in ["", "a\nb", "[z-a]"] {
            assert!(Excluded::new(&[wrong.into()]).is_err(), "{wrong}");
        }
    }
}
