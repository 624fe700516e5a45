//! Takes secrets and other credentials out of what a run puts in the audit log.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use stockade_protocol::audit::{What, clipped};
use stockade_scan::{Kind, Masked, Redactor, Secrets, mask_arguments, mask_credentials};

/// Each of these findings may alert someone.
const MOST_FINDINGS: usize = 20;

/// One run's stored secrets, and the credentials that have been reported for it.
pub(super) struct Cleaner {
    secrets: Secrets,
    reported: Mutex<BTreeSet<(&'static str, String)>>,
}

impl Cleaner {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            secrets,
            reported: Mutex::default(),
        }
    }

    /// Cleaned before it is cut, or the start of a secret could remain.
    pub(super) fn text(&self, text: &str) -> Masked<String> {
        let Masked { text, found } = mask_credentials(&self.redacted(text, &mut None));
        let text = clipped(&text);
        Masked { text, found }
    }

    /// A command's arguments, not yet cut, and the findings that they give.
    pub(super) fn command(&self, arguments: &[String]) -> (Vec<String>, Vec<What>) {
        let mut secret = None;
        let redacted = arguments
            .iter()
            .map(|text| self.redacted(text, &mut secret));
        let Masked { text, found } = mask_arguments(&Vec::from_iter(redacted));
        let found = found.into_iter().map(str::to_owned).chain(secret);
        let findings = found.filter_map(|what| self.finding("command", &what, true));
        (text, findings.collect())
    }

    /// The record of a credential, unless there is one like it, or too many.
    pub(super) fn finding(&self, place: &'static str, what: &str, released: bool) -> Option<What> {
        let mut reported = self.reported.lock();
        let is_new = reported.len() < MOST_FINDINGS && reported.insert((place, what.to_owned()));
        is_new.then(|| What::Finding {
            path: format!("({place})"),
            finding: Kind::Secret.to_string(),
            detail: clipped(what),
            released,
        })
    }

    /// Names the first stored secret that it meets in `secret`.
    fn redacted(&self, text: &str, secret: &mut Option<String>) -> String {
        let mut redactor = Redactor::new(&self.secrets);
        let mut clean = redactor.push(text.as_bytes()).into_owned();
        clean.extend(redactor.finish());
        *secret = secret.take().or(redactor.first_found().map(str::to_owned));
        String::from_utf8_lossy(&clean).into()
    }
}
