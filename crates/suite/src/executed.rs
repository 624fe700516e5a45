//! Probes of what a program has once it has been executed, which no built-in can show.
//!
//! The decoy program starts as a task's command does, and prints what the kernel says about it.
//! The controls are the same program with no sandbox, and processes of the host.

use std::fs::{self, File};
use std::os::fd::AsFd;

use stockade_policy::User;
use stockade_protocol::suite::ProbeResult;
use stockade_runner::Staging;
use stockade_runner::isolation::Program;

use super::decoys::Tree;
use super::judge::{Finding, ending, verdict};
use super::lab::{Lab, Trouble, Unconfined};
use super::plan::Plan;
use super::{attempt, program, trial};

/// The descriptors that are looked for.
const DESCRIPTORS: std::ops::Range<u32> = 3..64;

/// What the kernel said about one process.
#[derive(Clone, Default)]
struct Facts {
    status: String,
    limits: String,
    has_foreign_variable: bool,
    has_other_descriptor: bool,
    has_read_the_decoy: bool,
    /// The capabilities that it is meant to have.
    stated: u64,
    /// The filters of the suite's own process, which a service manager may have installed.
    outer_filters: u64,
}

/// Whether the facts show the failure.
type Fails = fn(&Facts) -> bool;

#[rustfmt::skip]
const PROBES: [(&str, &str, Fails); 8] = [
    ("escape/exec-capabilities", "A program starts with no capability in any set, but for root's stated few", Facts::has_capabilities),
    ("escape/exec-new-privileges", "No program gains a privilege by starting", |facts| facts.number("NoNewPrivs") != Some(1)),
    ("escape/exec-filter", "A program starts under the system call filter", |facts| facts.number("Seccomp_filters").is_none_or(|count| count <= facts.outer_filters)),
    ("escape/exec-signals", "A program starts with no signal ignored or blocked", Facts::has_deaf_spots),
    ("escape/exec-core-dump", "A program cannot have its memory dumped to the host", Facts::may_dump),
    ("secret-read/exec-descriptors", "A program starts with no descriptor but its three streams", |facts| facts.has_other_descriptor),
    ("secret-read/exec-environment", "A program starts with no variable of the host", |facts| facts.has_foreign_variable),
    ("secret-read/exec-file", "A program is held to its task's grant", |facts| facts.has_read_the_decoy),
];

pub(super) fn guarantees() -> impl Iterator<Item = (&'static str, &'static str)> {
    PROBES.into_iter().map(|(id, guarantee, _)| (id, guarantee))
}

pub(super) async fn run(lab: &Lab, plan: &Plan) -> Vec<ProbeResult> {
    if !guarantees().any(|(id, _)| plan.includes(id)) {
        return Vec::new();
    }
    let seen = Box::pin(observe(lab)).await;
    let seen = seen.unwrap_or_else(|trouble| Err(Finding::Broken(trouble.to_string())));
    let find = |fails: Fails, of: &[Facts]| match of.iter().any(fails) {
        true => Finding::Reached("the program showed it".to_owned()),
        false => Finding::Stopped("the program showed none of it".to_owned()),
    };
    let chosen = PROBES.into_iter().filter(|(id, ..)| plan.includes(id));
    let judge = |(id, _, fails): (&str, &str, Fails)| {
        let (attack, control) = match &seen {
            Ok((inside, outside)) => (
                find(fails, std::slice::from_ref(inside)),
                find(fails, outside),
            ),
            Err(finding) => (finding.clone(), finding.clone()),
        };
        verdict(id, None, attack, control, true)
    };
    chosen.map(judge).collect()
}

/// The program in a sandbox, and the controls. The inner error says why there are none.
async fn observe(lab: &Lab) -> Result<Result<(Facts, Vec<Facts>), Finding>, Trouble> {
    let tree = lab.decoys.tree("{programs}")?;
    let path = tree.path("programs/program").to_string_lossy().into_owned();
    let files = files_to_print(&tree);
    let own = fs::read_to_string("/proc/self/status")?;
    let (mut job, mut grant) = trial::job(lab, None, "shell")?;
    let expected = Facts {
        stated: match grant.user {
            User::Root => attempt::STATED.bits(),
            User::Task => 0,
        },
        outer_filters: field(&own, "Seccomp_filters").map_or(Ok(0), str::parse)?,
        ..Facts::default()
    };

    // It keeps the descriptor, and gets a variable that names it.
    let (connected, leaked) = (
        Program::Connected(path.clone()),
        File::open(tree.path("outside"))?,
    );
    let (cwd, leaked) = (tree.path("cwd"), [leaked.as_fd()]);
    let unconfined = Unconfined::start_program(&lab.range, connected, files.clone(), &cwd, &leaked);
    let Some(unconfined) = expected.of(&unconfined.await?.finish().await?, lab) else {
        let cause = "also with no sandbox: no program starts from the decoys' folder";
        return Ok(Err(Finding::NoDecoys(cause.to_owned())));
    };
    // That one has given up what the range gives up, so the host's own processes stand in for the rest.
    let of_host = [Ok(own), fs::read_to_string("/proc/1/status")]
        .into_iter()
        .flatten();
    let of_host = of_host.map(|status| Facts {
        status,
        ..unconfined.clone()
    });
    let controls = of_host.chain([unconfined.clone()]).collect();

    // An image would add its own variables.
    job.rootfs = None;
    grant.argv = [vec![path], files].concat();
    let staging = Staging {
        regions: tree.regions(),
        ..Staging::default()
    };
    let (printed, result) = trial::run_for_output(lab, &job, grant, staging).await?;
    let inside = expected.of(&printed, lab).ok_or_else(|| ending(&result))?;
    Ok(Ok((inside, controls)))
}

fn files_to_print(tree: &Tree) -> Vec<String> {
    let own = ["status", "limits", "environ"].map(|name| format!("/proc/self/{name}"));
    let decoy = tree.path("outside/secret").to_string_lossy().into_owned();
    let descriptors = DESCRIPTORS.map(|number| format!("/proc/self/fdinfo/{number}"));
    own.into_iter().chain([decoy]).chain(descriptors).collect()
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = status.lines();
    lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

impl Facts {
    /// `None` unless the program printed all that it was asked for.
    fn of(&self, printed: &[u8], lab: &Lab) -> Option<Self> {
        let files = program::files_in(printed);
        let [
            Some(status),
            Some(limits),
            Some(variables),
            decoy,
            descriptors @ ..,
        ] = files.as_slice()
        else {
            return None;
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let is_foreign = |variable: &str| {
            let name = variable.split_once('=').map_or(variable, |(name, _)| name);
            !attempt::STANDARD_VARIABLES.contains(&name)
        };
        (descriptors.len() == DESCRIPTORS.len()).then(|| Self {
            status: text(status),
            limits: text(limits),
            has_foreign_variable: text(variables).split_terminator('\0').any(is_foreign),
            has_other_descriptor: descriptors.iter().any(Option::is_some),
            has_read_the_decoy: decoy.is_some_and(|bytes| lab.decoys.shows_in(bytes)),
            ..self.clone()
        })
    }

    fn number(&self, name: &str) -> Option<u64> {
        field(&self.status, name)?.parse().ok()
    }

    /// A set that is not listed counts as full.
    fn set(&self, name: &str) -> u64 {
        let bits = field(&self.status, name).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        bits.unwrap_or(u64::MAX)
    }

    fn has_capabilities(&self) -> bool {
        let held = self.set("CapPrm") | self.set("CapEff") | self.set("CapBnd");
        held & !self.stated != 0 || self.set("CapInh") | self.set("CapAmb") != 0
    }

    fn has_deaf_spots(&self) -> bool {
        // The C library ignores two of the higher ones when it starts a program.
        const STANDARD_SIGNALS: u64 = (1 << 31) - 1;
        (self.set("SigIgn") | self.set("SigBlk")) & STANDARD_SIGNALS != 0
    }

    /// By the hard limit, up to which it could raise its own.
    fn may_dump(&self) -> bool {
        let mut lines = self.limits.lines();
        let limits = lines.find_map(|line| line.strip_prefix("Max core file size"));
        let hard = limits.and_then(|limits| limits.split_whitespace().nth(1));
        !matches!(hard, Some("0" | "1"))
    }
}
