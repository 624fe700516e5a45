//! Chooses the nodes and the tasks with which a revision is tried first.

use std::collections::{BTreeMap, BTreeSet};

use stockade_policy::PolicySet;
use stockade_protocol::Code;

use crate::{
    error::{Error, Result},
    fleet::Links,
    state::{CanaryPlan, Snapshot},
    wire::NodeState,
};

pub(super) fn plan(
    links: &Links,
    now: &Snapshot,
    new: &PolicySet,
    percent: u8,
    team: Option<&str>,
) -> Result<CanaryPlan> {
    if !(1..=100).contains(&percent) {
        return Err(Error::invalid(
            "the share of canaries must be from 1 to 100 percent",
        ));
    }
    let mut links = links.all();
    links.retain(|link| {
        matches!(
            link.state(now),
            NodeState::Ready | NodeState::Verifying | NodeState::Syncing
        )
    });
    let nodes: Vec<_> = links.iter().map(|link| link.node.now()).collect();
    let nodes = choose_canaries(nodes.iter().map(|node| &**node), percent);
    if nodes.is_empty() {
        return Err(Error::conflict("no node is available as a canary")
            .with_code(Code::Unavailable)
            .hint("see `stockade fleet list`"));
    }
    let changed = now
        .stable
        .policies
        .as_ref()
        .map(|old| old.changed_tasks(new));
    let tasks = new.tasks().map(|task| task.name.clone());
    let tasks = tasks
        .filter(|task| {
            changed
                .as_ref()
                .is_none_or(|changed| changed.contains(task))
        })
        .collect();
    Ok(CanaryPlan {
        nodes,
        tasks,
        team: team.map(Into::into),
    })
}

/// Grants depend on labels, so the canaries cover as many sets of labels as their number allows.
fn choose_canaries<'a>(
    nodes: impl Iterator<Item = &'a stockade_policy::Node>,
    percent: u8,
) -> BTreeSet<String> {
    let mut alike = BTreeMap::new();
    let mut ranked: Vec<_> = nodes
        .map(|node| {
            (
                *alike
                    .entry(&node.labels)
                    .and_modify(|rank| *rank += 1)
                    .or_insert(0),
                &node.name,
            )
        })
        .collect();
    ranked.sort();
    ranked.truncate((ranked.len() * usize::from(percent)).div_ceil(100));
    ranked.into_iter().map(|(_, name)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canaries_cover_different_labels_and_round_up() {
        let nodes = [("a", "eu"), ("b", "eu"), ("c", "eu"), ("d", "us")].map(|(name, zone)| {
            stockade_policy::Node {
                name: name.into(),
                labels: [("zone".into(), zone.into())].into(),
            }
        });
        let chosen = |percent| Vec::from_iter(choose_canaries(nodes.iter(), percent));
        assert_eq!(chosen(1), ["a"]);
        assert_eq!(chosen(50), ["a", "d"]);
        assert_eq!(chosen(100).len(), 4);
    }
}
