//! What the audit log says. These names are the log's format: add to them, and rename none.

use std::{collections::BTreeMap, fmt, net::IpAddr, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_policy::{Action, Denial, ImageRef, LimitOverrides, Limits, Storage, User};

use super::activity::{HashedInputs, ProgramCount, Traffic};
use crate::{
    clip::{clipped, masked},
    requester::Requester,
    run::{Limit, Output, RunId, RunRequest, RunResult, Status, Usage},
    suite::{ProbeResult, SuiteReport, Verdict},
};

const MAX_ARGUMENTS: usize = 64;
const MAX_OUTPUTS: usize = 100;
const MAX_FAILURES: usize = 20;

/// One thing that happened.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Event {
    /// When, by the clock of the host that saw it.
    pub time: Timestamp,
    /// The run that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// The run's task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The run's caller, or whoever acted or was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The node that reported it, as its certificate names it, or that was acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The IP address from which the control plane was asked for an action, or for what it refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<IpAddr>,
    /// The kind, and what goes with it.
    #[serde(flatten)]
    pub what: What,
}

impl Event {
    /// Something that happens now, apart from any run.
    pub fn now(what: What) -> Self {
        Self {
            time: Timestamp::now(),
            run: None,
            task: None,
            caller: None,
            node: None,
            source: None,
            what,
        }
    }

    /// Something that happens now in a run.
    pub fn of_run(run: RunId, task: &str, caller: &str, what: What) -> Self {
        Self {
            run: Some(run),
            task: Some(clipped(task)),
            caller: Some(caller.to_owned()),
            ..Self::now(what)
        }
    }
}

/// Declares each kind once, with and without its content.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $content:tt,)*) => {
        /// What happened.
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[serde(tag = "kind", rename_all = "snake_case")]
        pub enum What {
            $($(#[$doc])* $kind $content,)*
        }

        /// The kinds of event.
        #[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl What {
            /// Its kind.
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind { .. } => Kind::$kind,)*
                }
            }
        }
    };
}

kinds! {
    /// A node granted a run. This is on the node's disk before the task starts.
    RunStarted(Box<Started>),
    /// A run that had started is over.
    RunEnded(Box<Ended>),
    /// A run got no grant, from its node or before one was chosen.
    RunRefused {
        /// What was asked for.
        request: Box<Asked>,
        /// `denied` or `invalid`.
        status: Status,
        /// Why.
        message: Option<String>,
    },
    /// Policy allowed something while a task ran.
    Decision(Decided),
    /// A run, or something that its task tried, was denied.
    Denial(Decided),
    /// A task reached a limit.
    Limit {
        /// Which.
        limit: Limit,
    },
    /// The scanner found something in an output.
    Finding {
        /// The output.
        path: String,
        /// The name of the `Finding` entity.
        finding: String,
        /// What was found, and where.
        detail: String,
        /// Whether the output was delivered.
        released: bool,
    },
    /// A command ran, or a file was read or changed, in an open sandbox.
    Operation(Operated),
    /// A node ran the adversarial suite.
    Suite(Suite),
    /// An administrator, an author or the control plane itself changed something.
    Admin(Act),
    /// A caller, a node or a bundle was turned away.
    Refusal(Act),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Kind {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(text))
    }
}

/// A request for a run, with all that policy saw of it. It holds no variable's value and no input.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Asked {
    /// The policy revision that decided it.
    pub revision: u64,
    /// The caller's groups.
    pub groups: Vec<String>,
    /// The backend that asked on the caller's behalf.
    pub via: Option<String>,
    /// The node's labels; where no node was chosen, those that the request asked for.
    pub labels: BTreeMap<String, String>,
    /// The command.
    pub argv: Vec<String>,
    /// The names of the variables that the caller set.
    pub env: Vec<String>,
    /// The limits that the caller lowered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: LimitOverrides,
    /// The node's verdict and its age, as policy saw them. It is absent where no node was chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_verdict: Option<stockade_policy::NodeVerdict>,
    /// What the caller chose of the environment.
    #[serde(flatten)]
    pub environment: Environment,
}

/// Where a task runs, and as whom.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Environment {
    /// The image. The run's `useImage` decision has its digest, even if this has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageRef>,
    /// Who the task is inside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
    /// Where its files are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// The snapshot that it starts from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}

impl Asked {
    /// Describes a request whose command is `argv`.
    pub fn new(
        request: &RunRequest,
        requester: &Requester,
        revision: u64,
        labels: &BTreeMap<String, String>,
        argv: &[String],
    ) -> Self {
        let labels = labels.iter().take(MAX_ARGUMENTS);
        Self {
            revision,
            groups: requester.groups.clone(),
            via: requester.via.clone(),
            labels: labels
                .map(|(name, value)| (clipped(name), clipped(value)))
                .collect(),
            argv: first_of(stockade_scan::mask_arguments(argv).text.iter()),
            env: first_of(request.env.keys()),
            limits: request.limits,
            node_verdict: None,
            environment: Environment {
                image: request.image.clone(),
                user: request.user,
                storage: request.storage,
                from: request.from.as_deref().map(clipped),
            },
        }
    }
}

fn first_of<'a>(texts: impl ExactSizeIterator<Item = &'a String>) -> Vec<String> {
    let more = texts.len().saturating_sub(MAX_ARGUMENTS);
    let note = (more > 0).then(|| format!("…({more} more)"));
    texts
        .take(MAX_ARGUMENTS)
        .map(|text| clipped(text))
        .chain(note)
        .collect()
}

fn is_default(limits: &LimitOverrides) -> bool {
    *limits == LimitOverrides::default()
}

/// The start of a run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Started {
    /// What was asked for.
    pub request: Asked,
    /// What it got.
    pub grant: Granted,
    /// The SHA-256 of the revision's content, as `stockade policy history` shows it.
    pub policy_hash: String,
    /// The version of Stockade on the node.
    pub node_version: String,
    /// The worst verdict of the node's latest suite, if it has run one.
    pub suite: Option<Verdict>,
    /// The OpenTelemetry trace that covers the run.
    pub trace_id: Option<String>,
}

/// What a run was given at its start.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Granted {
    /// The policies that let the caller run the task.
    pub policies: Vec<String>,
    /// The limits.
    pub limits: Limits,
    /// The paths that some policy allows or forbids, parents first.
    pub paths: Vec<GrantedPath>,
    /// How many more there are. The revision has them all.
    pub paths_omitted: usize,
    /// The environment, where it is not the default one.
    #[serde(flatten)]
    pub environment: Environment,
}

/// A path, and all beneath it down to the next that is listed.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct GrantedPath {
    /// The path, as the task sees it.
    pub path: String,
    /// Such as `read, execute`, or `none`.
    pub access: String,
    /// The policies that allow or forbid something there.
    pub policies: Vec<String>,
    /// Whether the files there are the image's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_image: bool,
}

/// The end of a run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Ended {
    /// How it ended. `lost` means that its node died, and the task with it.
    pub status: Status,
    /// The command's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended the command.
    pub signal: Option<i32>,
    /// Why the task was ended.
    pub message: Option<String>,
    /// Microseconds from the node's taking the run to the start of its command.
    pub start_us: Option<u64>,
    /// What the task used.
    pub usage: Usage,
    /// The files that it delivered or that were withheld. Findings are events of their own.
    pub outputs: Vec<Output>,
    /// How many more there are.
    pub outputs_omitted: usize,
    /// The bytes that it exchanged with each host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traffic: Vec<Traffic>,
    /// The programs that it started, if its task has them recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub programs: Option<ProgramCount>,
}

impl Ended {
    /// The part of a result that the log keeps.
    pub fn new(result: &RunResult, start_us: Option<u64>) -> Self {
        let brief = |output: &Output| Output {
            path: clipped(&output.path),
            findings: Vec::new(),
            ..output.clone()
        };
        Self {
            status: result.status,
            exit_code: result.exit_code,
            signal: result.signal,
            message: (result.message.as_deref()).map(|message| clipped(&masked(message))),
            start_us,
            usage: result.usage,
            outputs: result.outputs.iter().take(MAX_OUTPUTS).map(brief).collect(),
            outputs_omitted: result.outputs.len().saturating_sub(MAX_OUTPUTS),
            traffic: Vec::new(),
            programs: None,
        }
    }
}

/// A question to the policy, worded as `stockade policy explain` takes it, and its answer.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Decided {
    /// The Cedar action.
    pub action: String,
    /// What it was aimed at.
    pub resource: String,
    /// The rest of the question, such as a request's `query`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub context: BTreeMap<String, String>,
    /// The policies that decided it; none when it was denied for lack of a permit.
    pub policies: Vec<String>,
    /// The forbids with `@shadow` that would have denied it. For a path, the event stands for the
    /// grant: whether the task used the path is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shadowed: Vec<String>,
    /// The revision that holds those policies, if it was pushed during the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    /// Why it was denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The number of like decisions that this event stands for.
    pub count: u64,
}

impl Decided {
    /// Whether this is a decision on `action`.
    pub fn is(&self, action: Action) -> bool {
        self.known_action() == Some(action)
    }

    /// Whether it is about a part of the grant's file system, and not something that the task did.
    pub fn is_on_path(&self) -> bool {
        [Action::Read, Action::Write, Action::Execute]
            .into_iter()
            .any(|action| self.is(action))
    }

    /// The action, unless it is one that only a later version of Stockade knows.
    pub fn known_action(&self) -> Option<Action> {
        self.action.parse().ok()
    }
}

impl From<&Denial> for Decided {
    fn from(denial: &Denial) -> Self {
        Self {
            action: denial.action.clone(),
            resource: clipped(&masked(&denial.resource)),
            context: BTreeMap::new(),
            policies: denial.policies.clone(),
            shadowed: Vec::new(),
            revision: None,
            reason: Some(clipped(&masked(&denial.reason))),
            count: 1,
        }
    }
}

/// Something done in an open sandbox, or to a run, or a program that a task started.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Operated {
    /// Such as `exec` or `write`.
    pub operation: String,
    /// The command, or the path.
    pub arguments: Vec<String>,
    /// For the operation `program`: the file that the kernel ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// For the operation `inputs`: the files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Box<HashedInputs>>,
}

impl Operated {
    /// Keeps as much of the arguments as of a run's.
    pub fn new(operation: &str, arguments: &[String]) -> Self {
        Self {
            operation: operation.to_owned(),
            arguments: first_of(arguments.iter()),
            program: None,
            inputs: None,
        }
    }
}

/// The outcome of one pass of the adversarial suite.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Suite {
    /// The worst verdict of all. `unavailable` counts only when every probe was.
    pub verdict: Verdict,
    /// The worst verdict of each family of probes.
    pub families: BTreeMap<String, Verdict>,
    /// The first probes that escaped or were inconclusive.
    pub failures: Vec<ProbeResult>,
    /// In the audit log, all that the node signed. A node of an earlier version signs nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub pass: Option<Box<crate::evidence::SignedPass>>,
}

impl From<&SuiteReport> for Suite {
    fn from(report: &SuiteReport) -> Self {
        let mut families = BTreeMap::new();
        for probe in &report.probes {
            let worst = families
                .entry(probe.family.clone())
                .or_insert(probe.verdict);
            *worst = probe.verdict.max(*worst);
        }
        let brief = |probe: &ProbeResult| ProbeResult {
            detail: clipped(&probe.detail),
            ..probe.clone()
        };
        Self {
            verdict: report.verdict(),
            families,
            failures: report.failures().take(MAX_FAILURES).map(brief).collect(),
            pass: None,
        }
    }
}

/// An administrative action, or a refusal.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Act {
    /// Such as `node_revoked` or `caller_refused`.
    pub action: String,
    /// What it concerned, or why it was refused.
    pub detail: String,
    /// The number of like refusals that this event stands for.
    pub count: u64,
}
