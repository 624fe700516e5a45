//! Chooses the nodes and the tasks with which a revision is tried first.

use std::collections::{BTreeMap, BTreeSet};

use stockade_policy::{Node, PolicySet};
use stockade_protocol::Code;

use crate::{
    error::{Error, Result},
    fleet::Links,
    state::{CanaryPlan, Snapshot},
    wire::NodeState,
};

/// A team's canaries may be a quarter of the fleet, or this many.
const FEW_NODES: usize = 3;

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
    let nodes = rank(nodes.iter().map(|node| &**node));
    if nodes.is_empty() {
        return Err(Error::conflict("no node is available as a canary")
            .with_code(Code::Unavailable)
            .hint("see `stockade fleet list`"));
    }
    let old = now.stable.policies.as_deref();
    let changed = old.map(|old| old.changed_tasks(new));
    let tasks = new.tasks().map(|task| task.name.clone());
    let tasks: Vec<String> = tasks
        .filter(|task| {
            changed
                .as_ref()
                .is_none_or(|changed| changed.contains(task))
        })
        .collect();
    let classes = (tasks.iter()).flat_map(|task| new.changed_node_classes(old, task, &nodes));
    let canaries = choose_canaries(&nodes, classes, percent);
    if team.is_some() && canaries.len() > nodes.len().div_ceil(4).max(FEW_NODES) {
        let count = canaries.len();
        let message = format!(
            "it takes {count} canaries to cover the classes of node that this revision changes, which is more than a team may have"
        );
        return Err(Error::conflict(message)
            .with_code(Code::Invalid)
            .hint("push the change in parts, or without --canary"));
    }
    Ok(CanaryPlan {
        nodes: canaries,
        tasks,
        team: team.map(Into::into),
    })
}

/// One node of each class, and then the first of `ranked` up to their share.
fn choose_canaries<'a>(
    ranked: &[&'a Node],
    classes: impl Iterator<Item = Vec<&'a Node>>,
    percent: u8,
) -> BTreeSet<String> {
    let (mut chosen, mut classes) = (BTreeSet::new(), Vec::from_iter(classes));
    // A node of a small class may cover a large one too.
    classes.sort_by_key(Vec::len);
    for class in classes {
        if !class.iter().any(|node| chosen.contains(&node.name)) {
            chosen.extend(class.first().map(|node| node.name.clone()));
        }
    }
    let share = (ranked.len() * usize::from(percent)).div_ceil(100);
    for node in ranked {
        if chosen.len() < share {
            chosen.insert(node.name.clone());
        }
    }
    chosen
}

/// Hosts with other labels may differ in more than their grants, so each set of labels gets its turn.
fn rank<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<&'a Node> {
    let mut alike = BTreeMap::new();
    let mut ranked: Vec<_> = nodes
        .map(|node| {
            (
                *alike
                    .entry(&node.labels)
                    .and_modify(|rank| *rank += 1)
                    .or_insert(0),
                node,
            )
        })
        .collect();
    ranked.sort_by_key(|&(rank, node)| (rank, &node.name));
    ranked.into_iter().map(|(_, node)| node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canaries_cover_different_labels_and_round_up() {
        let nodes = [("a", "eu"), ("b", "eu"), ("c", "eu"), ("d", "us")].map(|(name, zone)| Node {
            name: name.into(),
            labels: [("zone".into(), zone.into())].into(),
        });
        let ranked = rank(nodes.iter());
        let covering = |classes: &[&[usize]], percent| {
            let classes = (classes.iter()).map(|it| it.iter().map(|nth| &nodes[*nth]).collect());
            Vec::from_iter(choose_canaries(&ranked, classes, percent))
        };
        assert_eq!(covering(&[&[0, 1, 2, 3], &[3]], 1), ["d"]);
        assert_eq!(covering(&[&[1, 2], &[3]], 1), ["b", "d"]);
        let chosen = |percent| covering(&[], percent);
        assert_eq!(chosen(1), ["a"]);
        assert_eq!(chosen(50), ["a", "d"]);
        assert_eq!(chosen(100).len(), 4);
    }
}
