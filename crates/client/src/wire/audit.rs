//! Questions to the audit log, and their answers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockade_protocol::{
    audit::{Kind, chain::Record},
    run::RunId,
};
use utoipa::{IntoParams, ToSchema};

/// Which records to list. A record must meet every condition.
#[derive(Clone, Debug, Default, Deserialize, IntoParams, Serialize)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// Only events at or after this time. It may also be a date, or a time before now such as `1h`.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// Only events before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// Only these kinds, separated by commas. `shadow` means the decisions that a forbid with
    /// `@shadow` would have denied, and `refused` means `denial`, `run_refused` and `refusal`.
    pub kind: Option<String>,
    /// Only this run, and the actions taken on it. A short id will do.
    #[param(value_type = Option<String>)]
    pub run: Option<RunId>,
    /// Only this task, and the actions taken on it.
    pub task: Option<String>,
    /// Only this caller, and the actions taken on it.
    pub caller: Option<String>,
    /// Only this node, and the actions taken on it. A short id will do.
    pub node: Option<String>,
    /// Only this team's tasks.
    pub team: Option<String>,
    /// Only decisions and denials about this host, on any port.
    pub host: Option<String>,
    /// Only the uses and changes of this secret.
    pub secret: Option<String>,
    /// Only records with a lower `seq`.
    pub before: Option<u64>,
    /// Only records with a higher `seq`.
    pub after: Option<u64>,
    /// `newest` first, which is the default, or `oldest` first.
    #[param(inline)]
    pub order: Option<Order>,
    /// The most records: 50 by default, and never more than 1,000.
    #[param(format = Int64, maximum = 4294967295u32)]
    pub limit: Option<u32>,
    /// If nothing matches yet, waits up to this many seconds, at most 60, for a record that does.
    #[param(format = Int64, maximum = 4294967295u32)]
    pub wait: Option<u32>,
}

impl AuditQuery {
    /// As a `kind`, everything that was refused.
    pub const REFUSED: &str = "refused";
    /// The kinds that it stands for.
    pub const REFUSALS: [Kind; 3] = [Kind::Denial, Kind::RunRefused, Kind::Refusal];
}

/// Which end of the log comes first.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Falling `seq`.
    #[default]
    Newest,
    /// Rising `seq`.
    Oldest,
}

/// A part of the log.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct AuditPage {
    /// The records.
    #[schema(value_type = Vec<Object>)]
    pub records: Vec<Record>,
    /// If the page is full, the next page's `before`, or with the oldest first its `after`.
    pub next: Option<u64>,
    /// The log's last `seq` when it was read. As `after`, it asks for what has come since.
    pub end: u64,
}

/// Which counts to give.
#[derive(Clone, Debug, Default, Deserialize, IntoParams, Serialize)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct SummaryQuery {
    /// From this time; by default an hour before `until`.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// Up to this time; by default now.
    #[param(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    /// The seconds that one point covers: a multiple of 60, which is the default.
    #[param(format = Int64, maximum = 4294967295u32)]
    pub step: Option<u32>,
}

/// What happened in one step of time.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Point {
    /// The step's start.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// The runs that started.
    pub runs: u64,
    /// The runs that got no grant.
    pub refused: u64,
    /// The runs that ended other than with exit code 0.
    pub failed: u64,
    /// The denials, with those that were only counted.
    pub denials: u64,
    /// The median start time of the runs that ended, in milliseconds, to within 5%.
    pub start_ms_p50: Option<f64>,
    /// The 95th percentile.
    pub start_ms_p95: Option<f64>,
}
