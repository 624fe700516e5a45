//! Names that are plain on Linux, and mean something else on macOS or Windows.
//!
//! A task chooses the names of its outputs, and the scanner judges them as they are written. So a
//! name is refused if the caller's system may take it for a device, another place or another name.

use std::collections::HashMap;
use std::io;

use unicode_normalization::UnicodeNormalization;

use super::RelativePath;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum System {
    MacOs,
    Windows,
}

impl System {
    /// `None` on Linux.
    pub(super) const THIS: Option<Self> = if cfg!(target_os = "linux") {
        None
    } else if cfg!(windows) {
        Some(Self::Windows)
    } else {
        Some(Self::MacOs)
    };

    /// Why a file may not have this name.
    fn fault(self, name: &str) -> Option<&'static str> {
        let is_special = |letter: char| letter < ' ' || r#"\:*?"<>|"#.contains(letter);
        Some(match self {
            Self::Windows if name.contains(is_special) => {
                r#"Windows allows no control character in a name, and none of \ : * ? " < > |"#
            }
            Self::Windows if name.ends_with(['.', ' ']) => {
                "Windows drops a dot or a space at the end of a name"
            }
            Self::Windows if is_device(name) => "Windows takes this name for a device",
            Self::Windows if is_short_name(name) => {
                "Windows may take this name for the short form of another"
            }
            Self::MacOs if name.starts_with("._") => {
                "macOS may take this name for the attributes of another file"
            }
            _ if name.split('.').any(imitates_ascii) => {
                "this system may take the name for another that is spelt in ASCII"
            }
            _ => return None,
        })
    }
}

/// The paths of one transfer.
#[derive(Debug)]
pub(super) struct Names {
    system: System,
    /// The first spelling of each.
    spellings: HashMap<String, String>,
}

impl Names {
    pub(super) fn new(system: System) -> Self {
        let spellings = HashMap::new();
        Self { system, spellings }
    }

    /// Refuses a path with a name that is not plain, and one that would land on an earlier path.
    pub(super) fn admit(&mut self, path: &RelativePath) -> io::Result<()> {
        let refuse = |fault: &str| io::Error::new(io::ErrorKind::InvalidFilename, fault);
        let path = str::from_utf8(path.as_bytes());
        let path = path.map_err(|_| refuse("on this system a name must be UTF-8"))?;
        if let Some(fault) = path.split('/').find_map(|name| self.system.fault(name)) {
            return Err(refuse(fault));
        }
        let folders = path
            .match_indices('/')
            .filter_map(|(end, _)| path.get(..end));
        for part in folders.chain([path]) {
            let first = self.spellings.entry(folded(part));
            let first = first.or_insert_with(|| part.to_owned());
            if first != part {
                return Err(refuse(&format!(
                    "this system may not tell {part:?} from {first:?}"
                )));
            }
        }
        Ok(())
    }
}

/// Refuses a path, with `/` between its names, that this system may not take as it is written.
#[cfg(not(target_os = "linux"))]
pub fn check_path(path: &str) -> io::Result<()> {
    let path = RelativePath::new(path)?;
    System::THIS.map_or(Ok(()), |system| Names::new(system).admit(&path))
}

/// `NUL` is a device in every folder, and so are `nul.txt` and `NUL .tar.gz`.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    let stem = stem.trim_end_matches(' ').to_ascii_uppercase();
    let number = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let is_digit = |letter| matches!(letter, '0'..='9' | '¹' | '²' | '³');
    ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str())
        || number.is_some_and(|number| number.parse().is_ok_and(is_digit))
}

/// `GIT~1` leads to `.git`.
fn is_short_name(name: &str) -> bool {
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    stem.chars().count() <= 8
        && extension.chars().count() <= 3
        && stem.rsplit_once('~').is_some_and(|(_, end)| is_number(end))
}

/// Such as `vſcode`, which the scanner does not know for an editor's folder.
fn imitates_ascii(text: &str) -> bool {
    !text.is_ascii() && folded(text).is_ascii()
}

/// The text without what a file system may ignore: case, how accents are composed, and marks of
/// joining and direction.
fn folded(text: &str) -> String {
    let is_ignored = |letter: &char| matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let mut folded = String::new();
    for letter in text.nfd().filter(|letter| !is_ignored(letter)) {
        match letter {
            // Its capital is `I`, yet Unicode's case folding keeps it apart from `i`.
            'ı' => folded.push(letter),
            _ => folded.extend(letter.to_lowercase().flat_map(char::to_uppercase)),
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::System::{MacOs, Windows};
    use super::*;

    fn admits(names: &mut Names, path: impl Into<Vec<u8>>) -> bool {
        names.admit(&RelativePath::new(path).unwrap()).is_ok()
    }

    fn is_plain(system: System, path: impl Into<Vec<u8>>) -> bool {
        admits(&mut Names::new(system), path)
    }

    #[test]
    fn ordinary_names_pass() {
        let names = "a/b c.tar.gz|.git/config|console|null.txt|com10|COM|a.nul|draft~|~a|\
                     long-report~1.txt|a~1.json|größe.csv|café|yapı.txt|表.csv";
        for path in names.split('|') {
            assert!(is_plain(MacOs, path) && is_plain(Windows, path), "{path}");
        }
    }

    #[test]
    fn what_is_special_only_to_windows_is_refused_only_there() {
        let places = [r"..\up", r"\top", r"\\host\share", "C:", "C:x", "a:stream"];
        let letters = ["a*", "a?", "a|b", "<a", "a>", "\"", "line\nbreak"];
        let devices = ["CON", "nul.txt", "Aux .tar.gz", "com1", "LPT².x", "conout$"];
        let aliases = ["a.", "a ", ".. ", "...", "GIT~1", "packag~1.jso"];
        for name in [&places[..], &letters, &devices, &aliases].concat() {
            for path in [name.into(), format!("a/{name}"), format!("{name}/a")] {
                assert!(!is_plain(Windows, &*path), "{path:?}");
                assert!(is_plain(MacOs, &*path), "{path:?}");
            }
        }
    }

    #[test]
    fn attributes_of_another_file_are_refused_on_macos() {
        assert!(!is_plain(MacOs, "a/._b") && is_plain(Windows, "a/._b"));
    }

    #[test]
    fn a_name_in_disguise_is_refused() {
        let names = [
            ".vſcode/tasks.json",
            ".g\u{200c}it/config",
            ".ßh/rc",
            ".ẞh/rc",
            ".proﬁle",
            "é.cſv",
        ];
        for system in [MacOs, Windows] {
            for path in names {
                assert!(!is_plain(system, path), "{path:?}");
            }
            assert!(!is_plain(system, b"caf\xe9"));
        }
    }

    #[test]
    fn a_path_has_one_spelling_in_a_transfer() {
        let mut names = Names::new(MacOs);
        for path in ["src/a", "src/b", "src/a", "caf\u{e9}", "other/A"] {
            assert!(admits(&mut names, path), "{path}");
        }
        for path in ["src/A", "SRC/c", "Src", "cafe\u{301}", "CAF\u{c9}"] {
            assert!(!admits(&mut names, path), "{path}");
        }
    }
}
