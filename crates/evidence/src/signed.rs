//! A report under the audit log's key, and its check.
//!
//! The file is `{"report":REPORT,"key":"HEX","signature":"HEX"}`. The signature covers the exact
//! text of `REPORT`, so checking needs no canonical form.

use std::collections::BTreeSet;

use stockade_protocol::audit::chain::{CheckpointKey, Succession, is_report_signed, safe_json};

use crate::{
    page,
    report::{Node, Report, Summary},
};

const MAX_REPORT_BYTES: usize = 128 << 20;
/// The most bytes in a file that holds a report. A page has both the report and its tables.
pub const MAX_FILE_BYTES: usize = 4 * MAX_REPORT_BYTES;

const START: &str = "{\"report\":";
const KEY: &str = ",\"key\":\"";
const SIGNATURE: &str = "\",\"signature\":\"";
const END: &str = "\"}";

/// Why a report cannot be accepted.
#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum Flaw {
    /// The signature is not where it belongs.
    #[error("this is not a whole report: it has been cut short or reformatted, or never was one")]
    Malformed,
    /// The text does not match the signature.
    #[error("the report has been edited since it was signed")]
    Edited,
    /// The trusted key neither signed it nor handed over to the key that did.
    #[error("the report is signed by the key {0}, for which the given key does not vouch")]
    Forged(String),
    /// It is signed, and does not account for all that it should.
    #[error("the report is incomplete: {0}")]
    Incomplete(String),
    /// The report in a page is genuine, and the page shows something else.
    #[error(
        "the page does not show what its report says: it has been edited, or another version made it"
    )]
    Misleading,
    /// It is signed, and this version cannot read it.
    #[error("this version cannot read the report: {0}")]
    Unreadable(String),
    /// It is above the limit.
    #[error("the report is above the limit of {} MiB", MAX_REPORT_BYTES >> 20)]
    TooLarge,
}

/// A report that is whole, and matches the signature of the key that it names.
#[derive(Debug)]
pub struct Signed {
    report: Report,
    json: String,
    key: String,
}

impl Signed {
    /// Signs a report.
    pub fn new(report: Report, key: &CheckpointKey) -> Result<Self, Flaw> {
        check_whole(&report)?;
        let text = safe_json(&report).map_err(|error| Flaw::Unreadable(error.to_string()))?;
        // Without a `<`, the text can stand in a page as it is.
        let text = text.replace('<', "\\u003c");
        if text.len() > MAX_REPORT_BYTES {
            return Err(Flaw::TooLarge);
        }
        let (signature, key) = (key.sign_report(&text), key.public());
        Ok(Self {
            json: format!("{START}{text}{KEY}{key}{SIGNATURE}{signature}{END}"),
            report,
            key,
        })
    }

    /// Reads a report's JSON or its page. Anyone can sign a report, so go on to [`Signed::trust`].
    pub fn read(file: &[u8]) -> Result<Self, Flaw> {
        if file.len() > MAX_FILE_BYTES {
            return Err(Flaw::TooLarge);
        }
        let file = str::from_utf8(file).or(Err(Flaw::Malformed))?;
        let Some(json) = page::embedded(file) else {
            return Self::from_json(file.trim_ascii_end());
        };
        let signed = Self::from_json(json)?;
        match signed.page() == file {
            true => Ok(signed),
            false => Err(Flaw::Misleading),
        }
    }

    fn from_json(json: &str) -> Result<Self, Flaw> {
        let parts = || {
            let inner = json.strip_prefix(START)?.strip_suffix(END)?;
            let (rest, signature) = inner.rsplit_once(SIGNATURE)?;
            let (text, key) = rest.rsplit_once(KEY)?;
            (!json.contains('<')).then_some((text, key, signature))
        };
        let (text, key, signature) = parts().ok_or(Flaw::Malformed)?;
        if !is_report_signed(text, key, signature) {
            return Err(Flaw::Edited);
        }
        let report =
            serde_json::from_str(text).map_err(|error| Flaw::Unreadable(error.to_string()))?;
        check_whole(&report)?;
        Ok(Self {
            report,
            json: json.to_owned(),
            key: key.to_ascii_lowercase(),
        })
    }

    /// Checks that `key` signed it, or handed over to the key that did.
    pub fn trust(&self, key: &str) -> Result<(), Flaw> {
        let leads_there = Succession::lead(&self.report.successions, key, &self.key);
        match self.key.eq_ignore_ascii_case(key) || leads_there {
            true => Ok(()),
            false => Err(Flaw::Forged(self.key.clone())),
        }
    }

    /// What it says.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The key that signed it, in hex.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The report and its signature, as one line of JSON.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// One HTML file that shows the report, holds its JSON, and loads nothing.
    pub fn page(&self) -> String {
        page::render(&self.report, &self.key, &self.json)
    }
}

/// A signature shows who said it. This shows that what was said leaves nothing open.
fn check_whole(report: &Report) -> Result<(), Flaw> {
    let incomplete = |what: String| Err(Flaw::Incomplete(what));
    let mut ids = BTreeSet::new();
    for node in &report.nodes {
        let id = &node.id;
        if !ids.insert(id) || !is_tiled(node) {
            return incomplete(format!("it does not account for all the time of {id}"));
        }
        let mut passes = node.first_failure.iter().chain(&node.last_pass);
        if !passes.all(|pass| pass.is_by(id)) {
            return incomplete(format!("{id} did not sign a pass that is given as its own"));
        }
    }
    match report.summary == Summary::of(&report.period, &report.nodes) {
        true => Ok(()),
        false => incomplete("its summary does not match its nodes".into()),
    }
}

fn is_tiled(node: &Node) -> bool {
    let end = node.spans.iter().try_fold(node.from, |at, span| {
        (span.from == at && span.to > at).then_some(span.to)
    });
    end == Some(node.to)
}

#[cfg(test)]
mod tests {
    use stockade_protocol::{audit::chain::Position, bundle::SigningKey};

    use super::*;
    use crate::fixtures::report;

    fn key() -> CheckpointKey {
        CheckpointKey::load(&SigningKey::generate().unwrap()).unwrap()
    }

    #[test]
    fn no_byte_of_a_report_can_be_changed_or_cut_off() {
        let signed = Signed::new(report(), &key()).unwrap();
        for file in [signed.json().to_owned(), signed.page()] {
            let file = file.into_bytes();
            assert_eq!(Signed::read(&file).unwrap().json(), signed.json());
            for place in (0..file.len()).rev().step_by(file.len() / 40) {
                let mut edited = file.clone();
                edited[place] ^= 1;
                assert!(Signed::read(&edited).is_err(), "{place}");
                assert!(Signed::read(&file[..place]).is_err(), "{place}");
            }
        }
    }

    #[test]
    fn a_report_that_leaves_something_open_fails_even_under_the_right_key() {
        let key = key();
        let faults: [fn(&mut Report); 4] = [
            |report| report.nodes[0].spans.truncate(1),
            |report| report.nodes.clear(),
            |report| report.summary.all_clear = true,
            |report| report.nodes[0].last_pass.as_mut().unwrap().pass.complete = false,
        ];
        for fault in faults {
            let mut report = report();
            fault(&mut report);
            let text = safe_json(&report).unwrap().replace('<', "");
            let (public, signature) = (key.public(), key.sign_report(&text));
            let file = format!("{START}{text}{KEY}{public}{SIGNATURE}{signature}{END}");
            let flaw = Signed::read(file.as_bytes()).unwrap_err();
            assert!(matches!(flaw, Flaw::Incomplete(_)), "{flaw}");
        }
    }

    #[test]
    fn an_earlier_key_vouches_for_its_successors_and_a_later_one_for_no_other() {
        let [first, second, third, stranger] = [(); 4].map(|()| key());
        let signed_by = |signer, rotations: &[(&CheckpointKey, &CheckpointKey)]| {
            let rotations = rotations.iter();
            let report = Report {
                successions: rotations
                    .map(|(old, new)| old.hand_over(new, Position::default()))
                    .collect(),
                ..report()
            };
            let signed = Signed::new(report, signer).unwrap();
            [&first, &second, &third].map(|key| signed.trust(&key.public()).is_ok())
        };
        let real = [(&first, &second), (&second, &third)];
        assert_eq!(signed_by(&third, &real), [true; 3]);
        assert_eq!(signed_by(&first, &[]), [true, false, false]);
        assert_eq!(signed_by(&stranger, &real), [false; 3]);
        let grafted = [(&first, &second), (&stranger, &stranger)];
        assert_eq!(signed_by(&stranger, &grafted), [false; 3]);
    }

    #[test]
    fn text_from_a_node_or_an_author_stays_text_on_the_page() {
        let page = Signed::new(report(), &key()).unwrap().page();
        assert!(page.contains("&lt;/script&gt;&lt;img"));
        assert!(!page.contains("<img"));
        assert_eq!(page.matches("</script>").count(), 1);
    }
}
