//! The classes of a fleet's nodes that a revision changes.

use super::residue::Residue;
use crate::action::Action;
use crate::cedar::{Query, Rule};
use crate::party::Node;
use crate::review::diff::definition_changes;
use crate::set::PolicySet;
use crate::slice::Slice;

impl PolicySet {
    /// Divides `nodes` into the classes that the rules for `task` tell apart, in this set or in
    /// `earlier`. Returns those for which the two sets differ, each in the order of `nodes`.
    pub fn changed_node_classes<'n>(
        &self,
        earlier: Option<&Self>,
        task: &str,
        nodes: &[&'n Node],
    ) -> Vec<Vec<&'n Node>> {
        let slice = |set: &Self| Some(set.slice(set.settings.tasks.get(task)?));
        let (Some(new), old) = (slice(self), earlier.and_then(slice)) else {
            return Vec::new();
        };
        let mut classes: Vec<(_, Vec<&Node>)> = Vec::new();
        for &node in nodes {
            let residue = |slice| residue(slice, node, Rule::reads_node);
            let key = (residue(&new), old.as_ref().map(residue));
            match classes.iter_mut().find(|(known, _)| *known == key) {
                Some((_, members)) => members.push(node),
                None => classes.push((key, vec![node])),
            }
        }
        let all = classes.into_iter().map(|(_, members)| members);
        let Some(old) = old.filter(|old| definition_changes(&old.task, &new.task).is_empty())
        else {
            return all.collect();
        };
        let differs = |node: &&Node| residue(&old, node, |_| true) != residue(&new, node, |_| true);
        let (changed, same): (Vec<_>, Vec<_>) =
            all.partition(|members| members.first().is_some_and(differs));
        // If no rule differs, a setting or a probe does, and that concerns every class.
        if changed.is_empty() { same } else { changed }
    }
}

fn residue(slice: &Slice, node: &Node, wanted: fn(&Rule) -> bool) -> Residue {
    Residue::of(slice, &Action::ALL, wanted, |action| {
        let mut query = Query::new(action, Some(&slice.task));
        query.node = Some(node);
        query
    })
}
