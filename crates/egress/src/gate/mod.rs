//! The gate: every question to the policy is asked here, and every decision is recorded here.
//!
//! A connection, a request or a download starts with one of the `admit_` methods, and holds the
//! [`Lease`] that it returns. They are `async`, so that an answer can wait for an approval.
//! Questions that only look ahead go to a [`Preview`].
//!
//! What is admitted is recorded at once. A denial is recorded when its caller passes it to
//! [`Gate::record`], because not every denial is final: a connection that may not be a tunnel is
//! read as HTTP instead.

mod approval;
mod lease;
mod off_limits;
mod preview;
mod question;
mod record;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use stockade_policy::{
    Action, AddressClass, Approval, Decider, Denial, PackageName, Witness, unwrap_ipv4,
};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use self::approval::Asked;
pub use self::approval::{Approver, Wish};
pub(crate) use self::lease::Lease;
use self::lease::Leases;
pub(crate) use self::preview::Preview;
pub(crate) use self::question::Private;
use self::question::Question;
use self::record::Record;
use crate::destination::Destination;
use crate::outside::Outside;
use crate::rejection::Rejection;
use crate::request::Wanted;

/// How many of a name's addresses are considered.
const MOST_ADDRESSES: usize = 16;

/// The gate of one task.
pub(crate) struct Gate {
    outside: Arc<Outside>,
    leases: Leases,
    record: Record,
    approver: OnceLock<Arc<dyn Approver>>,
}

impl Gate {
    pub(crate) fn new(decider: Decider, outside: Arc<Outside>) -> Self {
        Self {
            outside,
            leases: Leases::new(decider),
            record: Record::new(),
            approver: OnceLock::new(),
        }
    }

    /// Admits a connection whose bytes pass unread. `None` if its requests have to be read instead.
    pub(crate) async fn admit_tunnel(
        &self,
        to: &Destination,
        token: CancellationToken,
    ) -> Result<Option<Lease>, Denial> {
        let question = Arc::new(Question::Tunnel(to.clone()));
        match self.lease(&question, token.clone(), None) {
            Ok(lease) => Ok(Some(lease)),
            Err(_) => self.admit_if_approved(&question, token).await,
        }
    }

    /// Admits those addresses of `to` that may be dialled, each with a child of `closed` as its
    /// token. When there is none, returns the first one's denial. One address that is off limits
    /// refuses them all.
    pub(crate) async fn admit_addresses(
        &self,
        to: &Destination,
        addresses: Vec<IpAddr>,
        control_plane: &[IpAddr],
        private: Private,
        closed: &CancellationToken,
    ) -> Result<Vec<(SocketAddr, Lease)>, Denial> {
        let (mut passed, mut denied) = (Vec::new(), None);
        for address in addresses.into_iter().take(MOST_ADDRESSES) {
            off_limits::check_address(&self.outside, to, address, control_plane)?;
            let question = match (self.outside.classify)(address) {
                AddressClass::Public => Question::Dial(to.clone()),
                _ => Question::DialPrivate(to.clone(), unwrap_ipv4(address), private.clone()),
            };
            match self.admit(question, closed.child_token()).await {
                Ok(lease) => passed.push((SocketAddr::new(address, to.port), lease)),
                Err(denial) => denied = denied.or(Some(denial)),
            }
        }
        denied.filter(|_| passed.is_empty()).map_or(Ok(passed), Err)
    }

    /// Admits a connection to a name that the company's proxy resolves, so no address is known.
    pub(crate) async fn admit_unresolved(
        &self,
        to: &Destination,
        token: CancellationToken,
    ) -> Result<Lease, Denial> {
        self.admit(Question::Dial(to.clone()), token).await
    }

    /// Admits one HTTP request, with the `secrets` that were put into it.
    pub(crate) async fn admit_request(
        &self,
        wanted: Wanted,
        secrets: Vec<String>,
        token: CancellationToken,
    ) -> Result<Lease, Denial> {
        self.admit(Question::Request { wanted, secrets }, token)
            .await
    }

    /// Admits the download of one file of a package.
    pub(crate) async fn admit_install(
        &self,
        package: &PackageName,
        version: &str,
        binary: bool,
        published: Option<Timestamp>,
        token: CancellationToken,
    ) -> Result<Lease, Denial> {
        let question = Question::Install {
            package: package.clone(),
            version: version.into(),
            binary,
            published,
        };
        self.admit(question, token).await
    }

    /// Admits what the policy allows outright, or else what a person then agrees to.
    async fn admit(&self, question: Question, token: CancellationToken) -> Result<Lease, Denial> {
        let question = Arc::new(question);
        match self.lease(&question, token.clone(), None) {
            Err(denial) if !denial.is_forbid() => {
                let approved = self.admit_if_approved(&question, token).await?;
                approved.ok_or(denial)
            }
            decided => decided,
        }
    }

    /// `None` if no approval would allow it. Nobody is asked then.
    async fn admit_if_approved(
        &self,
        question: &Arc<Question>,
        token: CancellationToken,
    ) -> Result<Option<Lease>, Denial> {
        let Some((wish, approval)) = self.approval_for(question) else {
            return Ok(None);
        };
        let answer = match self.approver.get() {
            Some(approver) => approver.ask(wish, approval).await,
            None => Err("nobody can be asked here".into()),
        };
        // The revision that is in force after the wait decides.
        self.lease(question, token, Some(answer)).map(Some)
    }

    fn approval_for(&self, question: &Question) -> Option<(Wish, Approval)> {
        let (decider, wish) = (self.leases.decider(), question.wish()?);
        // A `connect` permit covers requests too.
        if !decider.may_need_approval(wish.action) && !decider.may_need_approval(Action::Connect) {
            return None;
        }
        Some((wish, question.ask(&decider.assuming_approval()).ok()??))
    }

    /// Asks `question` now, and again of each new revision while the lease lives. A revision that
    /// denies it cancels `token`. `answer` is the approver's.
    fn lease(
        &self,
        question: &Arc<Question>,
        token: CancellationToken,
        answer: Option<Result<String, String>>,
    ) -> Result<Lease, Denial> {
        let asked = Arc::new(Asked {
            question: question.clone(),
            answer,
        });
        // Registered before it is asked, so that no revision can slip in between.
        let (lease, decider) = self.leases.add(asked.clone(), token);
        asked.ask(&decider.witnessed(self.record.witness.get().cloned()))?;
        Ok(lease)
    }

    /// Refuses a name that no policy can open.
    pub(crate) fn refuse_off_limits(&self, to: &Destination) -> Result<(), Denial> {
        off_limits::check_name(&self.outside, to)
    }

    /// The revision now in force, for questions that only look ahead.
    pub(crate) fn preview(&self) -> Preview {
        Preview(self.leases.decider())
    }

    /// Applies a new revision, and ends each lease that it denies.
    pub(crate) fn set_decider(&self, decider: Decider) {
        for (token, question) in self.leases.set_decider(decider.clone()) {
            if let Err(denial) = question.ask(&decider) {
                self.record(denial);
                token.cancel();
            }
        }
    }

    /// Records that the task was refused something.
    pub(crate) fn record(&self, denial: Denial) {
        self.record.add(denial);
    }

    /// Records a rejection's denial. Any other failure is only logged.
    pub(crate) fn record_rejection(&self, rejection: &Rejection) {
        match rejection {
            Rejection::Denied(denial) | Rejection::Busy(denial) => self.record(denial.clone()),
            _ => tracing::debug!(rejection = ?rejection.to_string(), "egress failed"),
        }
    }

    /// Only the first approver is kept.
    pub(crate) fn set_approver(&self, approver: Arc<dyn Approver>) {
        self.approver.get_or_init(|| approver);
    }

    /// Only the first witness is kept.
    pub(crate) fn set_witness(&self, witness: Arc<dyn Witness>) {
        self.record.witness.get_or_init(|| witness);
    }

    pub(crate) fn denials(&self) -> Vec<Denial> {
        self.record.denials()
    }

    pub(crate) fn watch_denials(&self) -> broadcast::Receiver<Denial> {
        self.record.news.subscribe()
    }
}
