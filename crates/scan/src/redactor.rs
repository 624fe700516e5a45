//! Removes held secrets from a stream.

use std::borrow::Cow;

use crate::secret::{Hit, Search, Secrets};

/// Replaces [`Secrets`] in a stream, wherever its chunks happen to end.
///
/// Bytes wait for the next chunk only while they could be the start of a secret. All other bytes
/// pass unchanged and at once.
#[derive(Debug, Clone)]
pub struct Redactor {
    secrets: Secrets,
    keep_length: bool,
    /// The end of the stream so far, from where a secret may have started.
    tail: Vec<u8>,
    /// How much of `tail` has already been passed on or replaced.
    settled: usize,
    first_found: Option<String>,
}

impl Redactor {
    /// A redactor that writes `[redacted:NAME]`.
    pub fn new(secrets: &Secrets) -> Self {
        Self {
            secrets: secrets.clone(),
            keep_length: false,
            tail: Vec::new(),
            settled: 0,
            first_found: None,
        }
    }

    /// A redactor that writes `*` for each byte, for a stream whose length is already announced.
    pub fn keeping_length(secrets: &Secrets) -> Self {
        Self {
            keep_length: true,
            ..Self::new(secrets)
        }
    }

    /// Takes the next chunk, and returns the bytes that are safe to pass on.
    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        self.secrets.refresh();
        if self.secrets.is_empty() {
            return Cow::Borrowed(chunk);
        }
        self.tail.extend_from_slice(chunk);
        Cow::Owned(self.drain(true))
    }

    /// Returns what is held back, for a stream whose reader may be waiting for it. If it was the
    /// start of a secret, the rest is still replaced.
    pub fn flush(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        self.pass(self.tail.len(), &mut out);
        out
    }

    /// Whether some bytes are held back.
    pub fn is_holding(&self) -> bool {
        self.settled < self.tail.len()
    }

    /// Ends the stream, and returns what was held back. The redactor can then start another.
    pub fn finish(&mut self) -> Vec<u8> {
        self.secrets.refresh();
        self.drain(false)
    }

    /// Redacts a complete text.
    pub fn redact(mut self, text: &[u8]) -> Vec<u8> {
        self.tail.extend_from_slice(text);
        self.finish()
    }

    /// Names the first secret that it has replaced, and its encoding.
    pub fn first_found(&self) -> Option<&str> {
        self.first_found.as_deref()
    }

    /// Whether a short text, such as the name of an HTTP header, holds a secret whose letters may
    /// have changed case, or whose `_` and `-` may have been swapped.
    pub fn finds_in_any_case(&self, text: &[u8]) -> bool {
        let mut secrets = self.secrets.clone();
        secrets.refresh();
        secrets.occurs_in_any_case(text)
    }

    fn drain(&mut self, more: bool) -> Vec<u8> {
        let secrets = self.secrets.clone();
        let mut out = Vec::with_capacity(self.tail.len());
        let mut keep_from = None;
        let mut pass_until = self.tail.len();
        let mut from = 0;
        loop {
            match secrets.search(&self.tail, from, more) {
                Search::Nothing => break,
                Search::Found(hit) => {
                    self.replace(&hit, &mut out);
                    from = hit.start + 1;
                }
                Search::Undecided { start, underway } => {
                    keep_from.get_or_insert(start);
                    // A line that ends in a digit or two could be wrapped base64 or hex, but its
                    // reader is more likely waiting for it. If a secret does go on, the rest of
                    // it is still replaced.
                    if underway || !self.tail.ends_with(b"\n") {
                        pass_until = start;
                        break;
                    }
                    from = start + 1;
                }
            }
        }
        self.pass(pass_until, &mut out);
        let keep_from = keep_from.unwrap_or(self.tail.len());
        self.tail.drain(..keep_from);
        self.settled -= keep_from;
        out
    }

    fn pass(&mut self, until: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.tail.get(self.settled..until).unwrap_or_default());
        self.settled = self.settled.max(until);
    }

    fn replace(&mut self, hit: &Hit<'_>, out: &mut Vec<u8>) {
        if hit.end <= self.settled {
            return;
        }
        self.first_found.get_or_insert_with(|| hit.describe());
        self.pass(hit.start, out);
        if self.keep_length {
            out.resize(out.len() + hit.end - self.settled, b'*');
        } else {
            out.extend_from_slice(format!("[redacted:{}]", hit.name).as_bytes());
        }
        self.settled = hit.end;
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::{STANDARD, URL_SAFE};
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, shell};

    const VALUE: &str = "decoy/value+with=odd?bytes>>>~~~0123456789abcdefghijklmnopqrstuvwxyz";
    const MARK: &str = "[redacted:KEY]";

    fn redactor() -> Redactor {
        Redactor::new(&Secrets::new([("KEY", VALUE)]))
    }

    fn in_chunks(mut redactor: Redactor, text: &[u8], size: usize) -> String {
        let mut out: Vec<u8> = text
            .chunks(size)
            .flat_map(|chunk| redactor.push(chunk).into_owned())
            .collect();
        out.extend(redactor.finish());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn replaces_the_value_wherever_chunks_end() {
        let text = format!("a {VALUE}{VALUE} b decoy");
        for size in 1..text.len() {
            assert_eq!(
                in_chunks(redactor(), text.as_bytes(), size),
                format!("a {MARK}{MARK} b decoy")
            );
        }
    }

    #[test]
    fn replaces_base64_at_every_alignment() {
        for engine in [STANDARD, URL_SAFE] {
            for before in ["", "u", "u:", "us:"] {
                let out = in_chunks(
                    redactor(),
                    engine.encode(format!("{before}{VALUE}!")).as_bytes(),
                    7,
                );
                assert!(out.contains(MARK) && out.len() <= MARK.len() + 9, "{out}");
            }
        }
    }

    #[test]
    fn replaces_what_real_encoders_write() {
        let python = |call: &str| {
            format!(
                "python3 -c 'import sys, json, urllib.parse as u; v = sys.stdin.read(); print({call})'"
            )
        };
        for encoder in [
            "base64".to_owned(),
            "base64 -w 20".to_owned(),
            "basenc --base16".to_owned(),
            "od -An -tx1".to_owned(),
            python("u.quote(v)"),
            python("u.quote_plus(v)"),
            python(r#"json.dumps(v).replace("/", "\\/")"#),
        ] {
            let encoded = shell(&format!("printf %s '{VALUE}' | {encoder}"));
            let out = in_chunks(redactor(), &encoded, 64);
            assert!(
                out.contains(MARK) && out.len() <= MARK.len() + 4,
                "{encoder}: {out}"
            );
        }
    }

    #[test]
    fn passes_prompts_and_whole_lines_at_once() {
        for text in [
            ">>> ",
            "6\n",
            "Z\r\n",
            "deco \n",
            "decoy/value\n",
            "data: 64\n\n",
        ] {
            assert_eq!(redactor().push(text.as_bytes()), text.as_bytes());
        }
        assert_eq!(redactor().push(b"it is dec"), &b"it is "[..]);
    }

    #[test]
    fn replaces_the_rest_of_a_secret_that_starts_at_the_end_of_a_line() {
        let digits = hex::encode(VALUE);
        let mut redactor = redactor();
        assert_eq!(
            redactor.push(format!("{}\n", &digits[..2]).as_bytes()),
            &b"64\n"[..]
        );
        assert_eq!(
            redactor.push(format!("{}.", &digits[2..]).as_bytes()),
            format!("{MARK}.").as_bytes()
        );
    }

    #[test]
    fn what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one() {
        for length in 4..VALUE.len() - 1 {
            let right = redactor().push(&VALUE.as_bytes()[..=length]).into_owned();
            let wrong = redactor()
                .push(format!("{}#", &VALUE[..length]).as_bytes())
                .into_owned();
            assert_eq!(right, wrong);
        }
    }

    #[test]
    fn replaces_secrets_that_overlap_or_extend_each_other() {
        let secrets = Secrets::new([
            ("A", "one-two"),
            ("B", "one-two-three"),
            ("C", "three-four"),
            ("D", ""),
        ]);
        let out = in_chunks(Redactor::new(&secrets), b"one-two one-two-three-four", 1);
        assert_eq!(out, "[redacted:A] [redacted:B][redacted:C]");
    }

    #[test]
    fn replaces_a_secret_of_several_lines_on_a_terminal() {
        let redactor = Redactor::new(&Secrets::new([("KEY", "first\nsecond")]));
        assert_eq!(in_chunks(redactor, b"first\r\nsecond", 1), MARK);
    }

    #[test]
    fn after_a_flush_the_rest_of_a_secret_is_still_replaced() {
        let mut redactor = Redactor::keeping_length(&Secrets::new([("KEY", "hunter22")]));
        assert_eq!(redactor.push(b"<hun"), &b"<"[..]);
        assert!(redactor.is_holding());
        assert_eq!(redactor.flush(), b"hun");
        assert!(!redactor.is_holding());
        assert_eq!(redactor.push(b"ter22>"), &b"*****>"[..]);
    }

    #[test]
    fn can_keep_the_length() {
        let redactor = Redactor::keeping_length(&Secrets::new([("KEY", "hunter22\n")]));
        assert_eq!(redactor.redact(b"<hunter22>"), b"<********>");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn other_bytes_pass_exactly(text in "(dec|6|4|ZGV|%|\\\\|[ -~]|\n){0,80}", size in 1..9usize) {
            prop_assert_eq!(in_chunks(redactor(), text.as_bytes(), size), text);
        }

        #[test]
        fn no_value_survives(value in "[!-)+-~]{6,40}", around in "[ -~\n]{0,20}", size in 1..50usize) {
            let text = format!("{around}{value}{around}");
            let out = in_chunks(Redactor::keeping_length(&Secrets::new([("K", &value)])), text.as_bytes(), size);
            prop_assert!(!out.contains(&value));
            prop_assert_eq!(out.len(), text.len());
        }
    }
}
