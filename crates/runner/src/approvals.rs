//! A run's questions to people: what has been agreed, and how much more it may ask.
//!
//! A question stays on the desk when the client that caused it gives up, so a client that tries
//! again finds the same question, or its answer.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use stockade_egress::{Approver, Secrets, Wish};
use stockade_policy::{Action, Approval, Decider};
use stockade_protocol::approval::{Ask, Desk, Extent, Matter, Pending, Ruling};
use stockade_protocol::run::RunId;
use stockade_scan::{Redactor, mask_words};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::isolation::{Guard, is_on};

/// A run's questions that wait, were denied or went unanswered. Only a yes makes room for another.
const MOST_WITHOUT_YES: usize = 10;

/// One run's way to those who may approve. With the default one, nobody can be asked.
#[derive(Clone, Default)]
pub struct Approvals(Option<Arc<Asker>>);

struct Asker {
    desk: Desk,
    run: RunId,
    task: String,
    secrets: Secrets,
    /// The group that agreed to the run itself.
    run_approved_by: OnceLock<String>,
    /// By the digest of their matter.
    cases: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Case>>>>,
    room: Arc<Semaphore>,
    /// The permits of `room` that are gone for good.
    spent: AtomicUsize,
    /// Fires, and is replaced, when the questions that wait are withdrawn.
    withdrawn: Mutex<CancellationToken>,
}

/// What is known of one matter. Attempts at the same matter take turns with it.
#[derive(Default)]
struct Case {
    open: Option<OpenQuestion>,
    /// A ruling that answers later attempts too.
    standing: Option<Ruling>,
    /// When a question last went unanswered. Attempts that were waiting then share its fate.
    unanswered_at: Option<Instant>,
}

struct OpenQuestion {
    ruling: oneshot::Receiver<Ruling>,
    deadline: Instant,
    room: OwnedSemaphorePermit,
}

/// Why there is no approval.
pub(crate) struct Unapproved {
    /// The end of a sentence.
    pub(crate) why: String,
    /// Whether the whole wait passed with no answer.
    pub(crate) is_unanswered: bool,
}

impl Approvals {
    /// `secrets` are kept out of every question.
    pub(crate) fn new(desk: Desk, run: RunId, task: &str, secrets: Secrets) -> Self {
        Self(Some(Arc::new(Asker {
            desk,
            run,
            task: task.to_owned(),
            secrets,
            run_approved_by: OnceLock::new(),
            cases: Mutex::default(),
            room: Arc::new(Semaphore::new(MOST_WITHOUT_YES)),
            spent: AtomicUsize::new(0),
            withdrawn: Mutex::default(),
        })))
    }

    /// Waits for someone to agree to `matter`, and gives their group.
    pub(crate) async fn agreed(
        &self,
        matter: Matter,
        approval: &Approval,
    ) -> Result<String, Unapproved> {
        let ruling = match &self.0 {
            None => nobody(),
            Some(asker) => {
                let withdrawn = asker.withdrawn.lock().clone();
                let ruling = withdrawn.run_until_cancelled(asker.rule(matter, approval));
                let ruling = ruling.await;
                ruling.unwrap_or_else(|| Ruling::Unasked("the task ended before an answer".into()))
            }
        };
        let (why, is_unanswered) = match ruling {
            Ruling::Yes { group, .. } => return Ok(group),
            Ruling::No(why) | Ruling::Unasked(why) => (why, false),
            Ruling::Unanswered => (format!("no answer came within {}", approval.wait), true),
        };
        Err(Unapproved { why, is_unanswered })
    }

    /// Takes back every question that waits.
    pub(crate) fn withdraw(&self) {
        if let Some(asker) = &self.0 {
            std::mem::take(&mut *asker.withdrawn.lock()).cancel();
            let mut cases = asker.cases.lock();
            cases.retain(|_, case| case.try_lock().is_ok_and(|case| case.open.is_none()));
        }
    }

    /// Notes that a member of `group` has agreed to the run itself.
    pub(crate) fn note_approved_run(&self, group: String) {
        if let Some(asker) = &self.0 {
            asker.run_approved_by.get_or_init(|| group);
        }
    }

    /// `decider` with that agreement, if there is one.
    pub(crate) fn for_run(&self, decider: Decider) -> Decider {
        let asker = self.0.as_ref();
        match asker.and_then(|asker| asker.run_approved_by.get()) {
            Some(group) => decider.approved(Action::Run, group),
            None => decider,
        }
    }
}

impl Approver for Approvals {
    fn ask(&self, wish: Wish, approval: Approval) -> BoxFuture<'_, Result<String, String>> {
        let matter = Matter {
            action: wish.action.to_string(),
            resource: wish.resource,
            details: wish.details,
            ..Matter::default()
        };
        Box::pin(async move {
            let agreed = self.agreed(matter, &approval).await;
            agreed.map_err(|unapproved| unapproved.why)
        })
    }
}

impl Asker {
    async fn rule(&self, mut matter: Matter, approval: &Approval) -> Ruling {
        matter.groups = approval.groups.clone();
        self.redact(&mut matter);
        if matter.bytes() > Matter::MOST_BYTES {
            let most = Matter::MOST_BYTES >> 10;
            return Ruling::Unasked(format!(
                "it is longer than the {most} KiB that can be shown"
            ));
        }
        let (since, wait) = (Instant::now(), Duration::from_millis(approval.wait.0));
        let case = self.case(matter.digest(&[]));
        let Ok(mut case) = timeout_at(since + wait, case.lock()).await else {
            return Ruling::Unanswered;
        };
        // A question whose asker left, and whose time has run out since, does not answer this one.
        let is_lapsed = |open: &mut OpenQuestion| open.deadline <= since;
        if let Some(mut lapsed) = case.open.take_if(is_lapsed) {
            let ruling = lapsed.ruling.try_recv().unwrap_or(Ruling::Unanswered);
            self.close(&mut case, lapsed, &ruling, &matter);
            if matches!(
                ruling,
                Ruling::Yes {
                    extent: Extent::Once,
                    ..
                }
            ) {
                return ruling;
            }
        }
        if let Some(ruling) = case.known(since) {
            return ruling;
        }
        if case.open.is_none() {
            match self.open(matter.clone(), approval, since + wait).await {
                Ok(open) => case.open = Some(open),
                Err(ruling) => return ruling,
            }
        }
        let ruling = case.await_ruling().await;
        if let Some(open) = case.open.take() {
            self.close(&mut case, open, &ruling, &matter);
        }
        ruling
    }

    fn case(&self, digest: String) -> Arc<tokio::sync::Mutex<Case>> {
        let mut cases = self.cases.lock();
        let is_blank = |case: &Case| case.open.is_none() && case.standing.is_none();
        cases.retain(|_, case| {
            Arc::strong_count(case) > 1 || !case.try_lock().is_ok_and(|case| is_blank(&case))
        });
        Arc::clone(cases.entry(digest).or_default())
    }

    /// Puts a question on the desk, once the run has room for it.
    async fn open(
        &self,
        matter: Matter,
        approval: &Approval,
        deadline: Instant,
    ) -> Result<OpenQuestion, Ruling> {
        let room = timeout_at(deadline, Arc::clone(&self.room).acquire_owned()).await;
        let room = room.map_err(|_| Ruling::Unanswered)?.map_err(|_| {
            Ruling::Unasked(format!(
                "this run may ask no more, since {MOST_WITHOUT_YES} of its questions got no yes"
            ))
        })?;
        let ask = Ask {
            id: RunId::generate(),
            run: self.run,
            task: self.task.clone(),
            matter,
            policies: approval.policies.clone(),
        };
        let (reply, ruling) = oneshot::channel();
        let pending = Pending {
            ask,
            deadline,
            reply,
        };
        self.desk.send(pending).map_err(|_| nobody())?;
        Ok(OpenQuestion {
            ruling,
            deadline,
            room,
        })
    }

    /// Remembers as much of a ruling as holds for later attempts.
    fn close(&self, case: &mut Case, open: OpenQuestion, ruling: &Ruling, matter: &Matter) {
        // One version of a package can be several files, and all of them are one installation.
        let is_install = matter.action == Action::Install.as_str();
        let is_spent = |extent| extent == Extent::Once && is_on(Guard::ApprovalExtent);
        match ruling {
            Ruling::Yes { extent, .. } if is_spent(*extent) && !is_install => {}
            Ruling::Yes { .. } | Ruling::No(_) => case.standing = Some(ruling.clone()),
            Ruling::Unanswered => case.unanswered_at = Some(open.deadline),
            Ruling::Unasked(_) => {}
        }
        if matches!(ruling, Ruling::No(_) | Ruling::Unanswered) {
            open.room.forget();
            if self.spent.fetch_add(1, Ordering::Relaxed) + 1 == MOST_WITHOUT_YES {
                self.room.close();
            }
        }
    }

    fn redact(&self, matter: &mut Matter) {
        let secrets = self.secrets.patterns();
        let texts = matter.details.values_mut().chain(&mut matter.content);
        for text in texts.chain([&mut matter.resource]) {
            let clean = Redactor::new(&secrets).redact(text.as_bytes());
            *text = String::from_utf8_lossy(&clean).into_owned();
        }
        mask(matter);
    }
}

/// Takes credentials out of a question's command or query. It then gets a tag, so that an answer
/// for one credential does not stand for another.
fn mask(matter: &mut Matter) {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let tag = KEY.hash_one((&matter.resource, &matter.details));
    let mut has_any = false;
    for text in matter.details.values_mut().chain([&mut matter.resource]) {
        let masked = mask_words(text);
        has_any |= !masked.found.is_empty();
        *text = masked.text;
    }
    if has_any {
        matter.details.insert(
            "credentials".into(),
            format!("masked, with the tag {tag:016x}"),
        );
    }
}

impl Case {
    /// The ruling for an attempt that began at `since`, if nobody need be asked.
    fn known(&mut self, since: Instant) -> Option<Ruling> {
        (self.standing)
            .take_if(|it| matches!(it, Ruling::Yes { extent, .. } if extent.has_ended()));
        let was_waiting = self.unanswered_at.is_some_and(|time| since < time);
        (self.standing.clone()).or(was_waiting.then_some(Ruling::Unanswered))
    }

    async fn await_ruling(&mut self) -> Ruling {
        let Some(open) = &mut self.open else {
            return nobody();
        };
        match timeout_at(open.deadline, &mut open.ruling).await {
            Ok(Ok(ruling)) => ruling,
            Ok(Err(_)) if Instant::now() < open.deadline => nobody(),
            _ => Ruling::Unanswered,
        }
    }
}

fn nobody() -> Ruling {
    Ruling::Unasked("nobody can be asked here".into())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use jiff::Timestamp;
    use stockade_policy::{Caller, Node, PolicyFolder, PolicySet};
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    use super::*;

    struct Rig {
        approvals: Approvals,
        approval: Approval,
        desk: UnboundedReceiver<Pending>,
    }

    impl Rig {
        fn new() -> Self {
            let permit =
                r#"@approval("sec") permit (principal, action == Action::"run", resource);"#;
            let files = [
                ("a.cedar", permit),
                ("a.toml", "edition = 2\n[tasks.shell]"),
            ];
            let set = PolicySet::compile(&PolicyFolder::from_files(files).unwrap()).unwrap();
            let decider = set.decider(None, &Caller::default(), &Node::local());
            let decider = decider.unwrap().assuming_approval();
            let mut secrets = Secrets::default();
            secrets.insert("KEY", "a-made-up-value").unwrap();
            let (sender, desk) = unbounded_channel();
            Self {
                approvals: Approvals::new(sender, RunId::generate(), "shell", secrets),
                approval: decider
                    .run(&decider.task().limits)
                    .unwrap()
                    .approval
                    .unwrap(),
                desk,
            }
        }

        /// One attempt by a client that leaves at once if it has to wait.
        fn attempt(&self, resource: &str) -> Option<Result<String, String>> {
            let matter = Matter {
                resource: resource.into(),
                ..Matter::default()
            };
            let agreed = self.approvals.agreed(matter, &self.approval);
            let outcome = tokio::task::unconstrained(agreed).now_or_never()?;
            Some(outcome.map_err(|unapproved| unapproved.why))
        }

        fn agree(&mut self, extent: Extent) {
            let pending = self.desk.try_recv().unwrap();
            let yes = pending.agreement(extent);
            pending.answer(yes);
        }
    }

    #[tokio::test]
    async fn an_agreement_covers_the_same_matter_as_far_as_it_reaches() {
        let (past, future) = (Timestamp::UNIX_EPOCH, Timestamp::MAX);
        for (extent, lasts) in [
            (Extent::Once, false),
            (Extent::Run, true),
            (Extent::Until(future), true),
            (Extent::Until(past), false),
        ] {
            let mut rig = Rig::new();
            assert_eq!([rig.attempt("a"), rig.attempt("a")], [None, None]);
            rig.agree(extent);
            assert!(rig.desk.is_empty(), "the second attempt asked again");
            assert_eq!(rig.attempt("a"), Some(Ok("sec".into())));
            assert_eq!(rig.attempt("a").is_some(), lasts, "{extent:?}");
            assert_eq!(rig.attempt("b"), None);
        }
    }

    #[tokio::test]
    async fn a_run_cannot_flood_the_desk() {
        let mut rig = Rig::new();
        (0..500).for_each(|n| assert_eq!(rig.attempt(&n.to_string()), None));
        assert_eq!(rig.desk.len(), MOST_WITHOUT_YES);
        while let Ok(pending) = rig.desk.try_recv() {
            let resource = pending.ask.matter.resource.clone();
            pending.answer(Ruling::No("no".into()));
            for _ in 0..2 {
                assert_eq!(rig.attempt(&resource), Some(Err("no".into())));
            }
        }
        let refused = rig.attempt("another").unwrap().unwrap_err();
        assert!(refused.contains("may ask no more") && rig.desk.is_empty());
    }

    #[tokio::test]
    async fn a_question_is_whole_has_no_secret_and_can_be_withdrawn() {
        let mut rig = Rig::new();
        let long = rig.attempt(&"a".repeat(Matter::MOST_BYTES));
        assert!(long.unwrap().unwrap_err().contains("can be shown"));
        assert_eq!(rig.attempt("x a-made-up-value"), None);
        let pending = rig.desk.try_recv().unwrap();
        assert!(!pending.ask.matter.resource.contains("made-up") && !pending.is_over());
        rig.approvals.withdraw();
        assert!(pending.is_over());
    }
}
