//! A request, with all that is needed to decide and run it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use stockade_egress::{Outside, Secrets};
use stockade_policy::{
    Caller, Decider, Grant, ImageDigest, LimitRule, Node, NodeVerdict, PolicySet, Refusal,
};
use stockade_protocol::approval::Desk;
use stockade_protocol::run::{RunId, RunRequest, RunResult, Status};
use stockade_protocol::snapshot::Origin;
use tokio::sync::watch;

use crate::approvals::Approvals;
use crate::custody::Custody;
use crate::isolation::KeptPath;
use crate::observe::{Observer, RunFacts};
use crate::rootfs::Rootfs;

/// A request, with all that is needed to decide it.
#[derive(Clone)]
pub struct Job {
    /// The run's id.
    pub id: RunId,
    /// What the caller asks for.
    pub request: RunRequest,
    /// Who asks.
    pub caller: Caller,
    /// This host, as policies see it.
    pub node: Node,
    /// What the suite had last found on it when the job was taken. By default, nothing.
    pub verdict: NodeVerdict,
    /// The policies that decide.
    pub policies: Arc<PolicySet>,
    /// Their revision; 0 in a local run.
    pub revision: u64,
    /// Whether the request may raise the task's limits.
    pub limit_rule: LimitRule,
    /// Host files and folders for the workspace, with no link in their paths.
    pub inputs: Vec<PathBuf>,
    /// Where the layout or archive is, if the image is one. Nothing opens the path in the request.
    pub image_file: Option<PathBuf>,
    /// The digest that the image turned out to have. Clones of the job share it.
    pub image_digest: Arc<OnceLock<ImageDigest>>,
    /// Paths of the host at which the task finds its inputs too. For local runs only.
    pub kept_paths: Vec<KeptPath>,
    /// The image's files, once the runner has them.
    pub rootfs: Option<Rootfs>,
    /// The snapshot that the request names.
    pub origin: Option<Arc<Origin>>,
    /// Its files, as the launcher reaches them, once the runner has them.
    pub restored: Option<PathBuf>,
    /// Variables that the task gets unless its grant sets them.
    pub base_env: BTreeMap<String, String>,
    /// The values of the secrets that the task may need. The task never holds them.
    pub secrets: Secrets,
    /// How the proxy reaches the world. By default, as this process's environment says.
    pub outside: Option<Arc<Outside>>,
    /// Whether to report the files that the task tried and was not granted. For local runs only.
    pub trace: bool,
    /// Later revisions, which apply to the task's network while it runs.
    pub revisions: Option<watch::Receiver<Arc<PolicySet>>>,
    /// Who hears of the run. By default, nobody.
    pub observer: Observer,
    /// Who is asked about what needs an approval. By default nobody, so that it is denied.
    pub approvals: Approvals,
    /// How an administrator freezes it and keeps its files. By default, nobody can.
    pub custody: Option<Custody>,
}

impl Job {
    /// A job on the local node, with no inputs, whose request can only lower limits.
    pub fn new(request: RunRequest, caller: Caller, policies: Arc<PolicySet>) -> Self {
        Self {
            id: RunId::generate(),
            request,
            caller,
            node: Node::local(),
            verdict: NodeVerdict::default(),
            policies,
            revision: 0,
            limit_rule: LimitRule::LowerOnly,
            inputs: Vec::new(),
            image_file: None,
            image_digest: Arc::default(),
            kept_paths: Vec::new(),
            rootfs: None,
            origin: None,
            restored: None,
            base_env: BTreeMap::new(),
            secrets: Secrets::default(),
            outside: None,
            trace: false,
            revisions: None,
            observer: Observer::default(),
            approvals: Approvals::default(),
            custody: None,
        }
    }

    /// Puts the job's questions on `desk`. Call this once it has its id and its secrets.
    pub fn ask_at(&mut self, desk: Desk) {
        let task = self.request.task_name();
        self.approvals = Approvals::new(desk, self.id, task, self.secrets.clone());
    }

    /// The decisions for its task, with the approval that the run itself was given.
    pub(crate) fn decider(&self) -> Result<Decider, Refusal> {
        let task = self.request.task.as_deref();
        let decider = self.policies.decider(task, &self.caller, &self.node)?;
        Ok(self
            .approvals
            .for_run(decider.with_verdict(self.verdict.clone())))
    }

    /// The decisions for its task under the newest revision.
    pub(crate) fn newest_decider(&self) -> Result<Decider, stockade_policy::Invalid> {
        let newest = self
            .revisions
            .as_ref()
            .map(|newest| newest.borrow().clone());
        let policies = newest.as_ref().unwrap_or(&self.policies);
        policies.decider(self.request.task.as_deref(), &self.caller, &self.node)
    }

    /// What policy gives the request, or else its result.
    pub(crate) fn grant(&self) -> Result<Grant, Box<RunResult>> {
        let request = self.request.task_request(self.limit_rule);
        let grant = self.decider().and_then(|decider| decider.grant(&request));
        let mut grant = grant.map_err(|refusal| self.refused(refusal))?;
        if let Some(digest) = self.image_digest.get() {
            let decision = grant.decider.use_image(&grant.image_name(), digest);
            decision.map_err(|denial| self.refused(denial.into()))?;
            grant.image_digest = Some(digest.clone());
        }
        Ok(grant)
    }

    /// Asks policy about the digest that the grant's image has turned out to have, and notes it.
    /// No layer may be fetched before.
    pub fn admit_image(
        &self,
        grant: &mut Grant,
        digest: ImageDigest,
    ) -> Result<(), Box<RunResult>> {
        let decider = grant.decider.witnessed(self.observer.witness());
        let decision = decider.use_image(&grant.image_name(), &digest);
        if let Err(denial) = decision {
            self.observer
                .witness()
                .inspect(|witness| witness.denied(&denial));
            return Err(self.refused(denial.into()));
        }
        self.image_digest.get_or_init(|| digest.clone());
        grant.image_digest = Some(digest);
        Ok(())
    }

    pub(crate) fn refused(&self, refusal: Refusal) -> Box<RunResult> {
        let task = self.request.task_name();
        RunResult::from_refusal(self.id, task, &self.node.name, self.revision, refusal).into()
    }

    /// What an [`Observer`] is told about the job.
    pub fn facts(&self) -> RunFacts<'_> {
        RunFacts {
            id: self.id,
            request: &self.request,
            caller: &self.caller,
            node: &self.node,
            verdict: &self.verdict,
            revision: self.revision,
        }
    }

    pub(crate) fn result(&self, status: Status) -> RunResult {
        RunResult::new(
            self.id,
            self.request.task_name(),
            &self.node.name,
            self.revision,
            status,
        )
    }
}
