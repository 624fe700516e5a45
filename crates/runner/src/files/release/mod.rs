//! Lets a task's files leave its sandbox.
//!
//! The collector reports each file with its findings (`scan`), and Cedar is asked about each finding
//! (`verdict`). The file then goes to the caller or to the quarantine (`withheld`), and is named in
//! the result either way (`listing`).

mod approval;
mod forecast;
mod listing;
mod scan;
mod verdict;
mod withheld;

use bytes::Bytes;
use stockade_policy::Grant;
use stockade_protocol::run::{Finding, Output, RunEvent};
use stockade_protocol::transfer::{FileHeader, Piece, RelativePath};
use stockade_protocol::{Code, Problem};
use stockade_scan::{Kind, Redactor, Secrets, printable};
use tokio::sync::mpsc;

use self::approval::{Reviewer, Scanned};
pub(crate) use self::forecast::Forecast;
use self::listing::Listing;
pub(crate) use self::scan::start_collector;
use self::scan::{Scan, failed};
use self::verdict::Verdict;
use self::withheld::Withheld;
use super::collector::{Item, Orders, Report};
use super::quarantine::Quarantine;
use crate::isolation::{Folders, Guard, Inspector, Pending, Sandbox, is_on};
use crate::job::Job;

/// The release of one run's files.
pub(crate) struct OutputRelease<'a> {
    job: &'a Job,
    grant: &'a Grant,
    secrets: &'a Secrets,
    events: &'a mpsc::Sender<RunEvent>,
    withheld: Withheld<'a>,
    /// Where the content of the last file goes.
    route: Route,
    /// What is left of the `output` limit. The collector counts too, but it has read hostile bytes.
    room: u64,
    listing: Listing,
    reviewer: Reviewer,
}

#[derive(Clone, Copy)]
enum Route {
    Caller(fn(Piece) -> RunEvent),
    Quarantine,
    Nowhere,
}

impl<'a> OutputRelease<'a> {
    pub(crate) fn new(
        job: &'a Job,
        grant: &'a Grant,
        secrets: &'a Secrets,
        events: &'a mpsc::Sender<RunEvent>,
        quarantine: Option<&'a Quarantine>,
    ) -> Self {
        Self {
            job,
            grant,
            secrets,
            events,
            withheld: Withheld::new(job.id, quarantine),
            route: Route::Nowhere,
            room: 0,
            listing: Listing::default(),
            reviewer: Reviewer::default(),
        }
    }

    /// Handles up to `room` bytes of files from a sandbox whose processes are all dead.
    pub(crate) async fn run(
        &mut self,
        sandbox: Sandbox,
        collector: Option<Inspector>,
        room: u64,
    ) -> Result<(), Problem> {
        if !self.job.request.files.patch && scan::has_no_outputs(sandbox.folders()) {
            return Ok(());
        }
        let (pending, folders) = sandbox.inspect(scan::limits(self.grant)).map_err(failed)?;
        let orders = scan::orders(self.job, self.grant, room);
        self.collect(pending, collector, &folders, orders).await
    }

    /// Handles up to `room` bytes of the patch of a sandbox that goes on, without the paths that
    /// `exclude` matches.
    pub(crate) async fn run_beside(
        &mut self,
        sandbox: &Sandbox,
        room: u64,
        exclude: Vec<String>,
    ) -> Result<(), Problem> {
        let pending = sandbox
            .inspect_beside(scan::limits(self.grant))
            .map_err(failed)?;
        let orders = Orders {
            live: true,
            exclude,
            ..scan::orders(self.job, self.grant, room)
        };
        self.collect(pending, None, sandbox.folders(), orders).await
    }

    /// What has been handled, also after a failure.
    pub(crate) fn finish(self) -> Listing {
        self.listing
    }

    async fn collect(
        &mut self,
        pending: Pending,
        waiting: Option<Inspector>,
        folders: &Folders,
        orders: Orders,
    ) -> Result<(), Problem> {
        self.room = orders.room;
        let inspection = pending.ready().await.map_err(failed)?;
        let outcome = match Scan::start(&inspection, waiting, folders, &orders).await {
            Ok(scan) => self.follow(scan).await,
            Err(problem) => Err(problem),
        };
        if !self.withheld.sync().await {
            let outputs = self.listing.outputs.iter_mut();
            outputs.for_each(|output| output.quarantined = false);
        }
        scan::end(&inspection, outcome).await
    }

    /// Acts on each of the collector's reports, until its last.
    async fn follow(&mut self, mut scan: Scan) -> Result<(), Problem> {
        loop {
            match scan.next().await? {
                Report::Done => return self.deliver(Piece::End).await,
                Report::Failed(why) => return Err(failed(printable(self.redact(why.as_bytes())))),
                Report::Total(bytes) => self.deliver(Piece::Total(bytes)).await?,
                Report::PatchDone => self.send(RunEvent::Patch(Piece::End)).await?,
                Report::More(data) => self.content(data, Piece::More).await?,
                Report::EmptyFolder(path) => self.empty_folder(path).await?,
                Report::Unfit(item, what) => self.unread(
                    &item,
                    &format!("{}, which is never delivered", printable(what)),
                )?,
                Report::TooLarge(item) => {
                    self.listing.over_limit = true;
                    self.unread(&item, "not read: the `output` limit has no room for it")?;
                }
                Report::File {
                    item,
                    executable,
                    sha256,
                    findings,
                    data,
                } => self.file(item, executable, sha256, findings, data).await?,
            }
        }
    }

    async fn file(
        &mut self,
        item: Item,
        executable: bool,
        sha256: String,
        mut findings: Vec<stockade_scan::Finding>,
        data: Bytes,
    ) -> Result<(), Problem> {
        findings.retain(|_| is_on(Guard::Scanner));
        // Only a program that policy released as one keeps its right to run.
        let executable = executable
            && findings
                .iter()
                .any(|finding| finding.kind == Kind::Executable);
        let file = Scanned {
            item: &item,
            sha256: &sha256,
            findings: &findings,
            start: &data,
        };
        let answers = self
            .reviewer
            .decide(self.job, &self.grant.decider, file)
            .await;
        let judgement = verdict::judge(self.grant, self.job.limit_rule, &item, findings, answers);
        self.listing.add_denials(judgement.denials);
        let mut output = Output {
            sha256,
            released: judgement.verdict == Verdict::Release,
            findings: judgement.findings,
            ..self.describe(&item)
        };
        self.route = match judgement.verdict {
            Verdict::Release if item.patch => Route::Caller(RunEvent::Patch),
            Verdict::Release if self.job.request.files.outputs => Route::Caller(RunEvent::Output),
            Verdict::Withhold if self.withheld.begin(&output).await => Route::Quarantine,
            Verdict::Release | Verdict::Withhold => Route::Nowhere,
        };
        output.quarantined = matches!(self.route, Route::Quarantine);
        self.listing.add_file(output)?;
        let header = FileHeader {
            path: item.path,
            bytes: item.bytes,
            executable,
            modified: None,
        };
        self.content(data, |data| {
            if item.patch {
                Piece::More(data)
            } else {
                Piece::File { header, data }
            }
        })
        .await
    }

    async fn content(
        &mut self,
        data: Bytes,
        piece: impl FnOnce(Bytes) -> Piece,
    ) -> Result<(), Problem> {
        let room = self.room.checked_sub(data.len() as u64);
        self.room = room.ok_or_else(|| failed("the collector sent more than the limit"))?;
        match self.route {
            Route::Caller(event) => return self.send(event(piece(data))).await,
            Route::Quarantine => {
                let is_kept = self.withheld.write(data).await;
                if !is_kept && let Some(output) = self.listing.outputs.last_mut() {
                    output.quarantined = false;
                }
            }
            Route::Nowhere => {}
        }
        Ok(())
    }

    async fn empty_folder(&mut self, path: RelativePath) -> Result<(), Problem> {
        if self.redact(path.as_bytes()) != path.as_bytes() {
            let item = Item::new(path, false, 0);
            return self.unread(&item, "a folder whose name holds a secret");
        }
        self.listing.count_folder()?;
        self.deliver(Piece::Folder(path)).await
    }

    /// Lists something that no permit can release.
    fn unread(&mut self, item: &Item, detail: &str) -> Result<(), Problem> {
        let finding = Finding {
            kind: Kind::Opaque.to_string(),
            detail: detail.into(),
            place: "name".into(),
            unchanged: false,
            advice: None,
        };
        self.listing.add_file(Output {
            findings: vec![finding],
            ..self.describe(item)
        })
    }

    fn describe(&self, item: &Item) -> Output {
        let path = String::from_utf8(self.redact(item.path.as_bytes()));
        Output {
            path: path.unwrap_or_else(|error| printable(error.as_bytes())),
            patch: item.patch,
            bytes: item.bytes,
            ..Output::default()
        }
    }

    fn redact(&self, text: &[u8]) -> Vec<u8> {
        Redactor::new(self.secrets).redact(text)
    }

    async fn deliver(&self, piece: Piece) -> Result<(), Problem> {
        if self.job.request.files.outputs {
            self.send(RunEvent::Output(piece)).await
        } else {
            Ok(())
        }
    }

    async fn send(&self, event: RunEvent) -> Result<(), Problem> {
        self.events
            .send(event)
            .await
            .map_err(|_| Code::Cancelled.problem("the caller went away"))
    }
}
