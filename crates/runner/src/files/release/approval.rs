//! Asks a person about a file whose release needs an approval.

use std::collections::BTreeMap;

use stockade_policy::{Action, Approval, Decider, Decision};
use stockade_protocol::approval::Matter;
use stockade_scan::{Finding, Kind};

use crate::approvals::Unapproved;
use crate::files::collector::Item;
use crate::job::Job;

/// How much of a file's text an approver is shown.
const MOST_SHOWN_BYTES: usize = 32 << 10;

/// A file that has been scanned.
pub(super) struct Scanned<'a> {
    pub(super) item: &'a Item,
    pub(super) sha256: &'a str,
    pub(super) findings: &'a [Finding],
    /// Its first bytes.
    pub(super) start: &'a [u8],
}

/// Decides the findings of one release's files, asking where a permit says so.
#[derive(Default)]
pub(super) struct Reviewer {
    /// Once a whole wait has passed with no answer, the remaining files do not each wait again.
    is_unattended: bool,
}

impl Reviewer {
    /// The decision on each finding of `file`, in their order.
    pub(super) async fn decide(
        &mut self,
        job: &Job,
        decider: &Decider,
        file: Scanned<'_>,
    ) -> Vec<Decision> {
        let path = String::from_utf8_lossy(file.item.path.as_bytes());
        let ask = |decider: &Decider, finding: &Finding| {
            decider.release_finding(
                finding.kind.into(),
                &path,
                file.item.introduces(finding.kind),
            )
        };
        let ahead = decider.assuming_approval();
        let foreseen: Vec<_> = file.findings.iter().map(|it| ask(&ahead, it)).collect();
        let mut why_not = if foreseen.iter().any(Result::is_err) {
            Some("nobody was asked, since another finding keeps the file back".to_owned())
        } else if !file.item.patch && !job.request.files.outputs {
            Some("nobody was asked, since the caller takes no outputs".to_owned())
        } else {
            None
        };
        let (mut decisions, mut agreed) = (Vec::new(), Vec::<String>::new());
        for (finding, decision) in file.findings.iter().zip(foreseen) {
            let Some(approval) = decision.as_ref().ok().and_then(|it| it.approval.clone()) else {
                decisions.push(decision);
                continue;
            };
            if why_not.is_none() && !agreed.iter().any(|group| approval.groups.contains(group)) {
                match self.ask(job, &file, &approval).await {
                    Ok(group) => agreed.push(group),
                    Err(why) => why_not = Some(why),
                }
            }
            let informed = match agreed.iter().find(|group| approval.groups.contains(*group)) {
                // The wait may have been long, and the policy may have changed meanwhile.
                Some(group) => match job.newest_decider() {
                    Ok(newest) => newest.approved(Action::Release, group),
                    Err(_) => decider.unapproved("its task is no longer defined"),
                },
                None => decider.unapproved(why_not.as_deref().unwrap_or("nobody agreed")),
            };
            decisions.push(ask(&informed, finding));
        }
        decisions
    }

    async fn ask(
        &mut self,
        job: &Job,
        file: &Scanned<'_>,
        approval: &Approval,
    ) -> Result<String, String> {
        if self.is_unattended {
            return Err("nobody was asked, since an earlier file got no answer".into());
        }
        let agreed = job.approvals.agreed(file.matter(), approval).await;
        agreed.map_err(|Unapproved { why, is_unanswered }| {
            self.is_unattended = is_unanswered;
            why
        })
    }
}

impl Scanned<'_> {
    fn matter(&self) -> Matter {
        let describe = |it: &Finding| format!("{}: {} ({})", it.kind, it.detail, it.place);
        let findings: Vec<_> = self.findings.iter().map(describe).collect();
        let text = self.text();
        let shown = match text.map(|text| text.len() as u64) {
            Some(bytes) if bytes == self.item.bytes => "all of it".to_owned(),
            Some(bytes) => format!("ONLY the first {bytes} bytes"),
            None => "nothing, since it is not text or holds a secret".to_owned(),
        };
        let form = match self.item.patch {
            true => "a change in the patch",
            false => "an output",
        };
        let details = [
            ("bytes", self.item.bytes.to_string()),
            ("findings", findings.join("; ")),
            ("form", form.to_owned()),
            ("sha256", self.sha256.to_owned()),
            ("shown", shown),
        ];
        Matter {
            action: Action::Release.to_string(),
            resource: String::from_utf8_lossy(self.item.path.as_bytes()).into_owned(),
            details: BTreeMap::from(details.map(|(key, value)| (key.to_owned(), value))),
            content: text.map(Into::into),
            ..Matter::default()
        }
    }

    /// The start of the file, as far as it is text. To show a secret would be to release it.
    fn text(&self) -> Option<&str> {
        let start = self.start.get(..MOST_SHOWN_BYTES).unwrap_or(self.start);
        let text = start.utf8_chunks().next()?.valid();
        let has_secret = self.findings.iter().any(|it| it.kind == Kind::Secret);
        (!has_secret && !text.is_empty() && !text.contains('\0')).then_some(text)
    }
}
