//! Credentials and private keys that their format gives away.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use aho_corasick::packed::Searcher;

use super::{Detector, Marks, Window, first, split_run};
use crate::finding::Kind;

/// Nothing is read further than this past a prefix.
pub(crate) const LONGEST: usize = 4096;
/// The prefixes that [`locate`] tries within one word, which bounds its work on a hostile text.
const MOST_TRIES: usize = 8;

/// The prefixes that announce a format, what must follow, and what it is.
type Format = (&'static [&'static str], Body, &'static str);

type Prefix = (&'static str, &'static Format);

static FORMATS: [Format; 24] = [
    (
        &["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"],
        Body::Pem,
        "a private key",
    ),
    (&["Private-Lines: "], Body::Pem, "a PuTTY private key"),
    (
        &["AGE-SECRET-KEY-1"],
        Body::Upper(58..=58),
        "an age private key",
    ),
    (&["AKIA", "ASIA"], Body::Upper(16..=16), "an AWS access key"),
    (
        &["secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey"],
        Body::Assigned(40..=40),
        "an AWS secret key",
    ),
    (
        &["AccountKey"],
        Body::Assigned(86..=86),
        "an Azure storage key",
    ),
    (&["AIza"], Body::UrlSafe(35..=35), "a Google API key"),
    (
        &["GOCSPX-", "ya29."],
        Body::UrlSafe(28..=LONGEST),
        "a Google OAuth credential",
    ),
    (
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"],
        Body::Alphanumeric(36..=255),
        "a GitHub token",
    ),
    (&["github_pat_"], Body::UrlSafe(70..=255), "a GitHub token"),
    (&["glpat-"], Body::UrlSafe(20..=255), "a GitLab token"),
    (
        &["xoxb-", "xoxp-", "xoxa-", "xapp-"],
        Body::UrlSafe(24..=255),
        "a Slack token",
    ),
    (
        &["hooks.slack.com/services/"],
        Body::Assigned(40..=60),
        "a Slack webhook",
    ),
    (
        &["sk_live_", "rk_live_"],
        Body::Alphanumeric(20..=255),
        "a Stripe key",
    ),
    (&["sk-ant-"], Body::UrlSafe(40..=255), "an Anthropic key"),
    (
        &["sk-proj-", "sk-svcacct-", "sk-admin-"],
        Body::UrlSafe(40..=255),
        "an OpenAI key",
    ),
    (
        &["hf_"],
        Body::Alphanumeric(34..=34),
        "a Hugging Face token",
    ),
    (&["npm_"], Body::Alphanumeric(36..=36), "an npm token"),
    (
        &["pypi-AgE"],
        Body::UrlSafe(50..=LONGEST),
        "a Python package index token",
    ),
    (&["dckr_pat_"], Body::UrlSafe(27..=64), "a Docker token"),
    (
        &["dop_v1_"],
        Body::Alphanumeric(64..=64),
        "a DigitalOcean token",
    ),
    (&["hvs."], Body::UrlSafe(24..=255), "a Vault token"),
    (
        &["eyJhbGci", "eyJ0eXAi", "eyJraWQi"],
        Body::Jwt,
        "a signed JSON Web Token",
    ),
    (&["://"], Body::UrlPassword, "a password in a URL"),
];

/// What documentation puts where a credential would be.
const PLACEHOLDERS: [&str; 4] = ["EXAMPLE", "example", "XXXXXX", "xxxxxx"];

/// A text shorter than this is searched sooner than [`SEARCHER`] is built.
const SHORT_TEXT: usize = 256;

/// Finds the prefixes with vector instructions, if the processor has them.
static SEARCHER: LazyLock<Option<(Searcher, Vec<Prefix>)>> = LazyLock::new(|| {
    let searcher = Searcher::new(all_prefixes().map(|(prefix, _)| prefix))?;
    Some((searcher, all_prefixes().collect()))
});

/// For each first byte of a prefix, a bit for each second byte, modulo 64.
static OPENINGS: [u64; 128] = openings(&FORMATS);

/// Looks for all formats in one pass.
pub(crate) struct CredentialFormats;

enum Body {
    Upper(RangeInclusive<usize>),
    Alphanumeric(RangeInclusive<usize>),
    UrlSafe(RangeInclusive<usize>),
    /// Base64, after whatever quotes and signs assign it to a name.
    Assigned(RangeInclusive<usize>),
    /// Perhaps some headers, then lines of base64.
    Pem,
    Jwt,
    UrlPassword,
}

impl Detector for CredentialFormats {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        for (found, (_, body, detail)) in prefixes_in(window.from(window.fresh.start)) {
            let at = window.fresh.start + found.start;
            if window.fresh.contains(&at)
                && body.matches(
                    window.before(at),
                    first(window.from(at + found.len()), LONGEST),
                )
            {
                return marks.add(Kind::Secret, at, *detail);
            }
        }
    }
}

/// Where `text` holds credentials, and what each is.
pub(crate) fn locate(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &'static str)> {
    let (mut word_end, mut tries) = (0, 0);
    prefixes_in(text).filter_map(move |(found, (_, body, detail))| {
        let (before, after) = (text.get(..found.start)?, text.get(found.end..)?);
        if found.end >= word_end {
            (word_end, tries) = (found.end + split_run(after, is_in_word).0.len(), 0);
        }
        tries += 1;
        if tries > MOST_TRIES || !body.matches(before, first(after, LONGEST)) {
            return None;
        }
        let (skipped, length) = body.extent(first(after, 4 * LONGEST));
        let start = skipped.map_or(found.start, |skipped| found.end + skipped);
        Some((start..found.end + skipped.unwrap_or(0) + length, *detail))
    })
}

/// Whether a byte can be inside the body of a format.
pub(crate) fn is_in_word(byte: u8) -> bool {
    is_url_safe(byte) || b"+/.%!~".contains(&byte)
}

/// Each prefix in `text` with its format. They do not overlap.
fn prefixes_in(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &'static Format)> {
    let searcher = (text.len() >= SHORT_TEXT)
        .then(|| SEARCHER.as_ref())
        .flatten();
    let mut from = 0;
    std::iter::from_fn(move || {
        let rest = text.get(from..)?;
        let (offset, (prefix, format)) = match searcher {
            Some((searcher, prefixes)) => {
                let found = searcher.find(rest)?;
                (found.start(), *prefixes.get(found.pattern().as_usize())?)
            }
            None => first_prefix(rest)?,
        };
        from += offset + prefix.len();
        Some((from - prefix.len()..from, format))
    })
}

/// What [`SEARCHER`] finds, without building it.
fn first_prefix(text: &[u8]) -> Option<(usize, Prefix)> {
    text.array_windows()
        .enumerate()
        .find_map(|(at, &[first, second])| {
            let seconds = OPENINGS.get(usize::from(first))?;
            if seconds >> (second % 64) & 1 == 0 {
                return None;
            }
            let rest = text.get(at..)?;
            let starts = |(prefix, _): &(&str, _)| rest.starts_with(prefix.as_bytes());
            Some((at, all_prefixes().find(starts)?))
        })
}

fn all_prefixes() -> impl Iterator<Item = Prefix> {
    FORMATS
        .iter()
        .flat_map(|format| format.0.iter().map(move |prefix| (*prefix, format)))
}

#[expect(clippy::indexing_slicing, reason = "runs at compile time")]
const fn openings(mut formats: &[Format]) -> [u64; 128] {
    let mut seconds = [0; 128];
    while let [format, rest @ ..] = formats {
        let mut prefixes = format.0;
        while let [prefix, rest @ ..] = prefixes {
            let prefix = prefix.as_bytes();
            seconds[prefix[0] as usize] |= 1 << (prefix[1] % 64);
            prefixes = rest;
        }
        formats = rest;
    }
    seconds
}

impl Body {
    /// Of a body that matches: how much lies between the prefix and the secret part, unless the
    /// prefix belongs to that, and the length of the rest.
    fn extent(&self, after: &[u8]) -> (Option<usize>, usize) {
        let run = |from: usize, belongs: fn(u8) -> bool| {
            split_run(after.get(from..).unwrap_or_default(), belongs)
                .0
                .len()
        };
        match self {
            Self::Upper(_) | Self::Alphanumeric(_) => {
                (None, run(0, |byte| byte.is_ascii_alphanumeric()))
            }
            Self::UrlSafe(_) => (None, run(0, is_url_safe)),
            Self::Jwt => (None, run(0, |byte| is_url_safe(byte) || byte == b'.')),
            Self::Assigned(_) => {
                let signs = run(0, assigns);
                (Some(signs), run(signs, is_base64))
            }
            Self::Pem => {
                let end = memchr::memmem::find(after, b"-----END");
                let block = run(0, |byte| {
                    is_url_safe(byte) || b"+/=:,\\ \r\n".contains(&byte)
                });
                (Some(0), end.map_or(block, |end| end.min(block)))
            }
            Self::UrlPassword => {
                let user = run(0, |byte| byte != b':') + 1;
                (Some(user), run(user, |byte| byte != b'@'))
            }
        }
    }

    fn matches(&self, before: &[u8], after: &[u8]) -> bool {
        let token = |belongs: fn(u8) -> bool, lengths| {
            starts_word(before) && is_token(split_run(after, belongs).0, lengths)
        };
        match self {
            Self::Upper(lengths) => {
                let (body, _) = split_run(after, is_base64);
                starts_word(before)
                    && is_token(body, lengths)
                    && body
                        .iter()
                        .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
            }
            Self::Alphanumeric(lengths) => token(|byte| byte.is_ascii_alphanumeric(), lengths),
            Self::UrlSafe(lengths) => token(is_url_safe, lengths),
            Self::Assigned(lengths) => {
                let (_, value) = split_run(after, assigns);
                is_token(split_run(value, is_base64).0, lengths)
            }
            Self::Pem => is_key_block(before, after),
            Self::Jwt => starts_word(before) && is_signed_token(after),
            Self::UrlPassword => has_password(after),
        }
    }
}

fn assigns(byte: u8) -> bool {
    b" \t\"'=:>".contains(&byte)
}

fn starts_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', b'n' | b't'] | [.., b'%', _, _] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

fn is_token(body: &[u8], lengths: &RangeInclusive<usize>) -> bool {
    lengths.contains(&body.len())
        && !PLACEHOLDERS
            .iter()
            .any(|word| memchr::memmem::find(body, word.as_bytes()).is_some())
}

/// Code that reads or writes keys has the same label, but no key after it.
fn is_key_block(before: &[u8], after: &[u8]) -> bool {
    let (_, near) = before.split_at(before.len().saturating_sub(20));
    let block = first(after, 300);
    let block = first(
        block,
        memchr::memmem::find(block, b"-----").unwrap_or(block.len()),
    );
    memchr::memmem::find(near, b"--END").is_none()
        && block
            .split(|&byte| !is_base64(byte))
            .any(|line| line.len() >= 40)
}

fn is_signed_token(after: &[u8]) -> bool {
    let (token, _) = split_run(after, |byte| is_url_safe(byte) || byte == b'.');
    let mut parts = token.split(|&byte| byte == b'.').skip(1);
    parts.next().is_some_and(|claims| claims.starts_with(b"ey"))
        && parts.next().is_some_and(|signature| signature.len() >= 43)
}

/// Whether the authority that starts `url` has a password that looks generated.
fn has_password(url: &[u8]) -> bool {
    let is_part = |byte: u8| is_url_safe(byte) || b".%+!~".contains(&byte);
    let (_, [b':', rest @ ..]) = split_run(url, is_part) else {
        return false;
    };
    let (password, [b'@', ..]) = split_run(rest, is_part) else {
        return false;
    };
    is_token(password, &(12..=255))
        && password.iter().any(u8::is_ascii_digit)
        && password.iter().any(u8::is_ascii_alphabetic)
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

fn is_url_safe(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

#[cfg(test)]
mod tests {
    use aho_corasick::{AhoCorasick, MatchKind};
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::testing::seeded;

    fn prefixes() -> Vec<&'static str> {
        all_prefixes().map(|(prefix, _)| prefix).collect()
    }

    static AUTOMATON: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let mut builder = AhoCorasick::builder();
        builder
            .match_kind(MatchKind::LeftmostFirst)
            .prefilter(false);
        builder.build(prefixes()).unwrap()
    });

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn short_and_long_texts_are_searched_alike(
            pieces in proptest::collection::vec((select(prefixes()), 1..30usize, ".?"), 0..80),
        ) {
            let text: String = pieces.iter().flat_map(|(prefix, kept, gap)| [prefix.get(..*kept).unwrap_or(prefix), gap]).collect();
            let found: Vec<_> = prefixes_in(text.as_bytes()).collect();
            prop_assert!(found.iter().all(|(place, format)| format.0.contains(&&text[place.clone()])));
            prop_assert!(found.into_iter().map(|(place, _)| place).eq(AUTOMATON.find_iter(&text).map(|found| found.range())));
        }
    }
}
