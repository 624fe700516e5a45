//! A snapshot carries whatever its task could read. So it is restored only for a task that may
//! still read all of that.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use stockade_policy::{
    Action, Answer, Decider, Denial, Grant, Question, Region, SandboxPath, Source, Witness,
};
use stockade_protocol::snapshot::{Reading, Rights, Use};
use stockade_protocol::{Code, Problem};
use stockade_scan::{Redactor, Secrets};

/// Up to here every different use is kept. Then only the first for each host and permit is.
const ALL_USES_BYTES: usize = 128 << 10;
const MOST_USES_BYTES: usize = 512 << 10;
/// What a use takes in a record besides its texts.
const USE_BYTES: usize = 64;

/// Notes what an open sandbox is allowed through its proxy, and passes every decision on.
#[derive(Debug)]
pub(crate) struct NetworkUses {
    next: Option<Arc<dyn Witness>>,
    noted: Mutex<Noted>,
}

#[derive(Debug, Default)]
struct Noted {
    uses: BTreeSet<Use>,
    /// The action, host and permits of each.
    kinds: HashSet<(Action, String, Vec<String>)>,
    bytes: usize,
}

impl NetworkUses {
    /// `inherited` are the rights of the snapshot from which the sandbox starts.
    pub(crate) fn new(inherited: Option<&Rights>, next: Option<Arc<dyn Witness>>) -> Self {
        let mut noted = Noted::default();
        for used in inherited.iter().flat_map(|rights| &rights.network) {
            noted.add(used.clone());
        }
        let noted = Mutex::new(noted);
        Self { next, noted }
    }

    /// All the rights of the sandbox so far.
    pub(crate) fn rights(&self, grant: &Grant, secrets: &Secrets) -> Result<Rights, Problem> {
        let noted = self.noted.lock();
        if noted.bytes > MOST_USES_BYTES {
            let message = "the sandbox has used more hosts and packages than a snapshot can record";
            return Err(Code::Limit.problem(message));
        }
        let clean = |text: &String| {
            let redacted = Redactor::new(secrets).redact(text.as_bytes());
            stockade_scan::mask_credentials(&String::from_utf8_lossy(&redacted)).text
        };
        let network = noted.uses.iter().map(|used| Use {
            action: used.action.clone(),
            resource: clean(&used.resource),
            context: (used.context.iter())
                .map(|(key, value)| (key.clone(), clean(value)))
                .collect(),
        });
        let differs = |region: &&Region| {
            let above = region.path.parent().and_then(|path| grant.region(&path));
            region.forbidden.read || above.is_none_or(|above| reading(above) != reading(region))
        };
        let paths = grant.regions.iter().filter(differs);
        Ok(Rights {
            paths: paths.map(|top| (top.path.clone(), reading(top))).collect(),
            network: network.collect(),
        })
    }
}

impl Noted {
    fn add(&mut self, used: Use) {
        let context = used.context.values().map(String::len).sum::<usize>();
        let bytes = USE_BYTES + used.resource.len() + context;
        if self.uses.insert(used) {
            self.bytes += bytes;
        }
    }
}

impl Witness for NetworkUses {
    fn answered(&self, answer: Answer<'_>) {
        let mut noted = self.noted.lock();
        if let Ok(allowed) = answer.decision
            && noted.bytes <= MOST_USES_BYTES
        {
            let target = match answer.resource.split_once('/') {
                Some((host, _path)) if answer.action != Action::Install => host,
                _ => answer.resource,
            };
            let kind = (answer.action, target.to_owned(), allowed.policies.clone());
            if noted.kinds.insert(kind) || noted.bytes < ALL_USES_BYTES {
                noted.add(Use {
                    action: answer.action.to_string(),
                    resource: answer.resource.to_owned(),
                    context: answer.context.clone(),
                });
            }
        }
        drop(noted);
        if let Some(next) = &self.next {
            next.answered(answer);
        }
    }

    fn denied(&self, denial: &Denial) {
        if let Some(next) = &self.next {
            next.denied(denial);
        }
    }
}

/// One of `rights` that `grant` does not give, such as `read /srv/data`.
pub(crate) fn lost(rights: &Rights, grant: &Grant) -> Option<String> {
    let then = rights.paths.iter().map(|(path, _)| path);
    let now = grant.regions.iter().map(|region| &region.path);
    let mut paths = then.chain(now);
    if let Some(path) = paths.find(|path| is_path_lost(rights, grant, path)) {
        return Some(format!("read {path}"));
    }
    let mut uses = rights.network.iter();
    uses.find(|used| !is_still_allowed(used, &grant.decider))
        .map(|used| format!("{} {}", used.action, used.resource))
}

fn is_path_lost(rights: &Rights, grant: &Grant, path: &SandboxPath) -> bool {
    let now = grant.region(path).map_or(Reading::Nothing, reading);
    match (reading_then(rights, path), now) {
        (Reading::Host, now) => now != Reading::Host,
        (Reading::Own, now) => !matches!(now, Reading::Own | Reading::Host),
        (_, Reading::Forbidden) => hides_more_by_a_link(rights, path),
        _ => false,
    }
}

/// Whether a forbid of `path` is new, and a link leads from there to what could be read.
fn hides_more_by_a_link(rights: &Rights, path: &SandboxPath) -> bool {
    let is_old =
        |(old, reading): &(SandboxPath, Reading)| old == path && *reading == Reading::Forbidden;
    if rights.paths.iter().any(is_old) {
        return false;
    }
    let target = path.as_path().canonicalize().ok();
    let target = target.filter(|target| target != path.as_path());
    let Some(target) = target.and_then(|path| SandboxPath::try_from(path.as_path()).ok()) else {
        return false;
    };
    let mut paths = rights.paths.iter();
    reading_then(rights, &target) == Reading::Host
        || paths.any(|(old, reading)| *reading == Reading::Host && old.is_within(&target))
}

fn reading_then(rights: &Rights, path: &SandboxPath) -> Reading {
    let before = rights.paths.partition_point(|(top, _)| top <= path);
    let mut above = rights.paths.iter().take(before);
    let nearest = above.rfind(|(top, _)| path.is_within(top));
    nearest.map_or(Reading::Nothing, |(_, reading)| *reading)
}

fn reading(region: &Region) -> Reading {
    match (region.allowed.read, region.source) {
        (true, Source::Host) => Reading::Host,
        (true, _) => Reading::Own,
        _ if region.forbidden.read => Reading::Forbidden,
        _ => Reading::Nothing,
    }
}

/// A package needs no permit any more, so that what was installed can be used with no network.
fn is_still_allowed(used: &Use, decider: &Decider) -> bool {
    let decision = used.action.parse().ok().and_then(|action| {
        let question = Question::parse(action, &used.resource, &used.context).ok()?;
        decider.answer(&question).ok()
    });
    match decision {
        Some(Ok(_)) => true,
        Some(Err(denial)) => denial.is(Action::Install) && !denial.is_forbid(),
        None => false,
    }
}
