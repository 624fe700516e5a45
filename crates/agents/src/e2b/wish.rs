//! What a caller asks of a new sandbox, and the run that policy is asked for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockade_policy::{ByteSize, Cpus, Limits, TimeSpan};
use stockade_protocol::offer::Offer;
use stockade_protocol::open::Open;
use stockade_protocol::run::RunRequest;

use super::refusal::{Outcome, Refusal};

/// The templates that the SDKs name when their user names none.
pub(super) const DEFAULT_TEMPLATES: [&str; 2] = ["base", "code-interpreter-v1"];
pub(super) const DEFAULT_TIMEOUT_MS: u64 = 300_000;
const METADATA_BYTES: usize = 16 << 10;
const VARIABLES_BYTES: usize = 128 << 10;
/// An E2B sandbox ends at its timeout, however idle it is.
const IDLE_TIME: TimeSpan = TimeSpan(365 * 24 * 3_600_000);

type Texts = BTreeMap<String, String>;

/// The body of a request to create a sandbox.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NewSandbox {
    #[serde(rename = "templateID")]
    template: String,
    pub(super) timeout: Option<u32>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Switch>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<BTreeMap<String, Value>>,
    metadata: Option<Texts>,
    env_vars: Option<Texts>,
    /// Every sandbox has an access token, whatever this says.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

/// The part of that request which lasts through a pause.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Wish {
    pub(super) template: String,
    pub(super) metadata: Texts,
    pub(super) pauses_at_timeout: bool,
    pub(super) has_public_ports: bool,
    /// The digest of the caller's idempotency key.
    pub(super) once: Option<String>,
    variables: Texts,
    cpus: Option<u32>,
    memory_mb: Option<u32>,
    wants_less_network: bool,
}

impl NewSandbox {
    /// Older SDKs ask to keep memory at a timeout whenever they ask for a pause, and frameworks on
    /// them do that by default. Refusing it would refuse all their sandboxes.
    pub(super) fn wish(self, is_old: bool, public_ports: bool) -> Outcome<Wish> {
        if let Some((name, _)) = self.others.iter().find(|(_, value)| is_set(value)) {
            let what = format!("the option {name:.64} for a sandbox");
            return Err(Refusal::not_offered(&what, "Leave it out."));
        }
        if !is_old && self.auto_pause_memory == Some(true) {
            return Err(no_memory());
        }
        if !is_old && self.auto_resume.is_some_and(|switch| switch.enabled) {
            return Err(Refusal::not_offered(
                "resuming by traffic",
                "Resume with `connect`.",
            ));
        }
        let mut wish = Wish {
            template: self.template,
            metadata: limited("metadata", self.metadata, METADATA_BYTES)?,
            variables: limited("variables", self.env_vars, VARIABLES_BYTES)?,
            pauses_at_timeout: self.auto_pause == Some(true),
            has_public_ports: public_ports,
            once: None,
            cpus: self.cpu_count,
            memory_mb: self.memory_mb,
            wants_less_network: self.allow_internet_access == Some(false),
        };
        for (name, value) in self.network.unwrap_or_default() {
            wish.add_network(&name, &value)?;
        }
        Ok(wish)
    }
}

impl Wish {
    fn add_network(&mut self, name: &str, value: &Value) -> Outcome<()> {
        match (name, value.as_bool()) {
            ("allowPublicTraffic", Some(true)) if !self.has_public_ports => {
                let hint = "Send the sandbox's traffic access token with each request, or start `stockade e2b` with --public-ports.";
                return Err(Refusal::forbidden("this server has no public ports").hint(hint));
            }
            ("allowPublicTraffic", Some(is_public)) => self.has_public_ports = is_public,
            ("denyOut", _) => self.wants_less_network |= is_set(value),
            // Policy alone says what may be reached.
            ("allowOut", _) | ("exposeLocalhostPorts", Some(true)) => {}
            (_, None) if !is_set(value) => {}
            _ => {
                let what = format!("the network option {name:.64}");
                return Err(Refusal::not_offered(&what, "Policy decides the network."));
            }
        }
        Ok(())
    }

    /// The request for a task that is on offer, and its limits. Their wall time is the longest
    /// that the sandbox may get. `flags` is what the command line asks for every sandbox.
    pub(super) fn request(
        &self,
        flags: &RunRequest,
        offer: &Offer,
    ) -> Outcome<(RunRequest, Limits)> {
        if self.wants_less_network && !(offer.hosts.is_empty() && offer.packages.is_empty()) {
            let what = format!("less network than policy gives the task {:?}", offer.name);
            let instead = "Use a template whose task has no network permit.";
            return Err(Refusal::not_offered(&what, instead));
        }
        let (mut request, mut limits) = (flags.clone(), limits(flags, offer));
        if let Some(cpus) = self.cpus.map(|cpus| u64::from(cpus) * 1000) {
            at_most(
                "cpus",
                Cpus(cpus),
                Cpus(limits.millicpus),
                cpus > limits.millicpus,
            )?;
            (request.limits.cpus, limits.millicpus) = (Some(Cpus(cpus)), cpus);
        }
        if let Some(bytes) = self.memory_mb.map(|mebibytes| u64::from(mebibytes) << 20) {
            let most = limits.memory_bytes;
            at_most("memory", ByteSize(bytes), ByteSize(most), bytes > most)?;
            (request.limits.memory, limits.memory_bytes) = (Some(ByteSize(bytes)), bytes);
        }
        request.task = Some(offer.name.clone());
        request.env.extend(self.variables.clone());
        let idle_time = flags.open.and_then(|open| open.idle_time);
        request.open = Some(Open {
            idle_time: idle_time.or(Some(IDLE_TIME)),
        });
        Ok((request, limits))
    }
}

/// A task's limits, with those of the command line in their place.
pub(super) fn limits(flags: &RunRequest, offer: &Offer) -> Limits {
    let (set, own) = (flags.limits, offer.limits);
    Limits {
        memory_bytes: set.memory.map_or(own.memory_bytes, |size| size.0),
        disk_bytes: set.disk.map_or(own.disk_bytes, |size| size.0),
        millicpus: set.cpus.map_or(own.millicpus, |cpus| cpus.0),
        wall_ms: set.wall_time.map_or(own.wall_ms, |time| time.0),
        ..own
    }
}

pub(super) fn check_wall_time(wall_ms: u64, limits: &Limits) -> Outcome<()> {
    let most = limits.wall_ms;
    at_most(
        "wall_time",
        TimeSpan(wall_ms),
        TimeSpan(most),
        wall_ms > most,
    )
}

pub(super) fn no_memory() -> Refusal {
    let instead = "Only files are saved. Ask for the mode `filesystem`, or in older SDKs for `keep_memory=False`.";
    Refusal::not_offered("snapshots of memory", instead)
}

fn at_most<T: std::fmt::Display>(limit: &str, asked: T, most: T, is_above: bool) -> Outcome<()> {
    if !is_above {
        return Ok(());
    }
    let message = format!("the sandbox's {limit} would be {asked}, and its task's limit is {most}");
    Err(Refusal::forbidden(message).hint("Ask for less, or raise the task's `limits`."))
}

fn limited(what: &str, texts: Option<Texts>, most: usize) -> Outcome<Texts> {
    let texts = texts.unwrap_or_default();
    let sizes = texts
        .iter()
        .map(|(name, value)| name.len() + value.len() + 1);
    match sizes.sum::<usize>() > most {
        true => Err(Refusal::too_large(format_args!(
            "a sandbox has at most {} KiB of {what}",
            most >> 10
        ))),
        false => Ok(texts),
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    }
}
