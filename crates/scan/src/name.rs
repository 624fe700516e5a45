//! File names as the most lenient file system would read them.

/// A path in lower case, split at `/` and `\`, without the trailing dots and spaces that Windows
/// ignores. It starts with `/`, so that a pattern can match whole components.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Name(String);

impl Name {
    pub(crate) fn new(path: &[u8]) -> Self {
        let lower = String::from_utf8_lossy(path).to_lowercase();
        let components = lower
            .split(['/', '\\'])
            .map(|part| part.trim_end_matches(['.', ' ']));
        Self(
            components
                .filter(|part| !part.is_empty())
                .flat_map(|part| ["/", part])
                .collect(),
        )
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn file(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(_, file)| file)
    }

    pub(crate) fn has_extension(&self, extensions: &[&str]) -> bool {
        self.file()
            .rsplit_once('.')
            .is_some_and(|(_, extension)| extensions.contains(&extension))
    }

    /// The name that this file has once it is decompressed.
    pub(crate) fn decompressed(&self) -> Self {
        Self(self.0.strip_suffix(".gz").unwrap_or(&self.0).to_owned())
    }

    /// The folders above this file, outermost first.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.0
            .match_indices('/')
            .skip(1)
            .filter_map(|(end, _)| self.0.get(..end))
    }
}

/// Whether `path`, followed from `depth` folders down, can lead above the top.
///
/// A `..` after a name counts whatever the depth, because that name may be a link.
pub(crate) fn escapes(path: &[u8], depth: usize) -> bool {
    if matches!(path, [b'/' | b'\\', ..] | [_, b':', b'/' | b'\\', ..]) {
        return true;
    }
    let mut parts = path
        .split(|byte| b"/\\".contains(byte))
        .filter(|part| !matches!(*part, [] | b"."))
        .peekable();
    let climbed = std::iter::from_fn(|| parts.next_if(|part| part == b"..")).count();
    climbed > depth || parts.any(|part| part == b"..")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn other_spellings_of_a_name_are_the_same_name() {
        assert_eq!(
            Name::new(br"./A\.GIT. //Hooks/x.").as_str(),
            "/a/.git/hooks/x"
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_path_that_does_not_escape_never_climbs_above_the_top(path in r"((\.\.|\.|a|)[/\\]){0,6}(a|\.\.)", depth in 0..3usize) {
            let mut level = isize::try_from(depth).unwrap();
            let mut left = path.starts_with(['/', '\\']);
            for part in path.split(['/', '\\']) {
                level += isize::from(part == "a") - isize::from(part == "..");
                left |= level < 0;
            }
            prop_assert!(!left || escapes(path.as_bytes(), depth));
            prop_assert!(left || path.contains("..") || !escapes(path.as_bytes(), depth));
        }
    }
}
