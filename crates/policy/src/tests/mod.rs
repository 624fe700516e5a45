//! Tests of whole policy sets, through the crate's public interface.

mod agreement;
mod approvals;
mod diff;
mod editions;
mod grants;
mod images;
mod merges;
mod mistakes;
mod network;
mod ports;
mod probing;
mod proofs;
mod registries;
mod review;
mod syntax;
mod teams;
mod time;
mod verdicts;
mod versions;
mod warnings;

use crate::*;

pub(crate) const TASKS: &str = "[tasks.a]\ngroups = ['g']\n[tasks.b]\n[registries.pypi]\nurl = 'https://mirror.example/simple'\n";

pub(crate) fn folder(cedar: &str, toml: &str) -> PolicyFolder {
    PolicyFolder::from_files([("main.cedar", cedar), ("tasks.toml", toml)]).unwrap()
}

/// A set with the tasks `a`, in the group `g`, and `b`.
pub(crate) fn set(cedar: &str) -> PolicySet {
    PolicySet::compile(&folder(cedar, TASKS)).unwrap()
}

/// The same in edition 2.
pub(crate) fn second(cedar: &str) -> PolicySet {
    PolicySet::compile(&folder(cedar, &format!("edition = 2\n{TASKS}"))).unwrap()
}

pub(crate) fn caller(groups: &[&str]) -> Caller {
    Caller {
        name: "ann".into(),
        groups: groups.iter().map(|group| group.to_string()).collect(),
    }
}

/// The decisions for the task `a`.
pub(crate) fn decider(cedar: &str) -> Decider {
    set(cedar)
        .decider(Some("a"), &caller(&[]), &Node::local())
        .unwrap()
}

pub(crate) fn parse<T: std::str::FromStr<Err = Invalid>>(text: &str) -> T {
    text.parse().unwrap()
}

/// The region that holds `path`.
pub(crate) fn region(regions: &[Region], path: &str) -> Region {
    let path: SandboxPath = parse(path);
    regions
        .iter()
        .rfind(|region| path.is_within(&region.path))
        .unwrap()
        .clone()
}
