//! The policy that applies when no folder is given.
//!
//! `policies/builtin` is its text. Starting Cedar's parser takes longer than a whole run, so the
//! same rules are built here as syntax trees, and a test holds the two together.

use crate::cedar::{Kind, Rule, Scope};
use crate::mistake::Report;
use crate::settings::Settings;
use crate::source::Place;
use crate::{Action, PolicyFolder, SandboxPath};

const POLICIES: &str = include_str!("../../../policies/builtin/main.cedar");
const TASKS: &str = include_str!("../../../policies/builtin/tasks.toml");

/// The id of the permits that every task has on its scratch folders.
pub(crate) const SCRATCH_ID: &str = "built-in scratch";

const SYSTEM_PROGRAMS: [&str; 8] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc/alternatives",
];

const SYSTEM_SETTINGS: [&str; 32] = [
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/debian_version",
    "/etc/mime.types",
    "/etc/protocols",
    "/etc/services",
    "/etc/terminfo",
    "/etc/fonts",
    "/etc/matplotlibrc",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/openssl.cnf",
    "/etc/crypto-policies",
    "/etc/python3.9",
    "/etc/python3.10",
    "/etc/python3.11",
    "/etc/python3.12",
    "/etc/python3.13",
    "/etc/python3.14",
    "/etc/java",
    "/etc/java-8-openjdk",
    "/etc/java-11-openjdk",
    "/etc/java-17-openjdk",
    "/etc/java-21-openjdk",
    "/etc/java-25-openjdk",
    "/etc/R/ldpaths",
    "/etc/R/Makeconf",
    "/etc/R/Renviron",
];

impl PolicyFolder {
    /// The text of the built-in policy.
    #[expect(clippy::expect_used, reason = "two small files with fixed names")]
    pub fn builtin() -> Self {
        Self::from_files([("main.cedar", POLICIES), ("tasks.toml", TASKS)]).expect("a valid folder")
    }
}

pub(crate) fn load(report: &Report) -> (Settings, Vec<Rule>) {
    let settings = Settings::load(&[Place::of_text("tasks.toml", TASKS.into())], report);
    let programs = SYSTEM_PROGRAMS.map(|path| {
        Rule::permit(
            "system-programs",
            &[Action::Read, Action::Execute],
            within(path),
        )
    });
    let files =
        SYSTEM_SETTINGS.map(|path| Rule::permit("system-settings", &[Action::Read], within(path)));
    let own_programs = SandboxPath::SCRATCH.map(|path| {
        let scope = Scope {
            principal: Some(Kind::TaskGroup.uid("code")),
            ..within(path)
        };
        on_scratch("code-runs-what-it-builds", &[Action::Execute], scope)
    });
    let mut rules = vec![Rule::permit(
        "anyone-runs-tasks",
        &[Action::Run],
        Scope::default(),
    )];
    rules.extend(programs.into_iter().chain(files).chain(own_programs));
    (settings, rules)
}

/// The permits that are part of every policy set.
pub(crate) fn scratch_rules() -> [Rule; 5] {
    SandboxPath::SCRATCH
        .map(|path| on_scratch(SCRATCH_ID, &[Action::Read, Action::Write], within(path)))
}

fn within(path: &str) -> Scope {
    Scope {
        within: Some(Kind::Path.uid(path)),
        ..Scope::default()
    }
}

fn on_scratch(id: &str, actions: &[Action], scope: Scope) -> Rule {
    let mut rule = Rule::permit(id, actions, scope);
    rule.scratch_only = true;
    rule
}
