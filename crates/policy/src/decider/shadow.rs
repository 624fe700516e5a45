//! What the forbids with `@shadow` would deny.

use std::collections::BTreeSet;

use super::Decider;
use crate::action::Action;
use crate::cedar::{Kind, Query};
use crate::decision::Allowed;
use crate::name::{HostName, SandboxPath};

impl Decider {
    /// Where a shadow forbid would take something from the task's file system: the action, the top
    /// of that part, and the forbids. Whether the task makes use of it is not known.
    pub fn shadowed_paths(&self) -> Vec<(Action, SandboxPath, Vec<String>)> {
        let shadows = Action::ON_PATHS.map(|action| self.slice().shadows(action));
        if shadows.iter().all(Vec::is_empty) {
            return Vec::new();
        }
        let regions = self.regions();
        let named = shadows.iter().flatten().flat_map(|rule| rule.paths());
        let named = named.filter_map(|(path, named)| (!named.respelt).then_some(path));
        let tops = regions.iter().filter(|region| !region.respelt);
        let paths: BTreeSet<_> = named.chain(tops.map(|top| top.path.clone())).collect();
        let mut found: Vec<(Action, SandboxPath, Vec<String>)> = Vec::new();
        for path in &paths {
            let region = regions.iter().rfind(|region| path.is_within(&region.path));
            for action in region.iter().flat_map(|region| region.allowed.actions()) {
                let forbids = self.shadows_on_path(action, path);
                let is_listed = |(earlier, top, same): &(Action, SandboxPath, Vec<String>)| {
                    *earlier == action && path.is_within(top) && *same == forbids
                };
                if !forbids.is_empty() && !found.iter().any(is_listed) {
                    found.push((action, path.clone(), forbids));
                }
            }
        }
        found
    }

    /// The shadow forbids that could match a request inside a tunnel, where nobody sees it.
    pub fn shadows_in_tunnel(&self, host: &HostName, port: u16) -> Vec<String> {
        let shadows = self.slice().shadows(Action::Request);
        let blocks = self
            .to(Action::Request, host, port)
            .conditions(&shadows)
            .blocks;
        let possible = blocks.iter().filter(|(_, when)| when.may_hold());
        possible.map(|(rule, _)| rule.id.clone()).collect()
    }

    /// `allowed`, with the shadow forbids that match `query` added.
    pub(super) fn with_shadows(&self, mut allowed: Allowed, query: &Query<'_>) -> Allowed {
        let shadows = self.slice().shadows(query.action);
        allowed.shadowed.extend(query.verdict(&shadows).deciding());
        allowed.shadowed.sort();
        allowed.shadowed.dedup();
        allowed
    }

    /// Without `read` there is no other access, so a forbid of that counts too.
    pub(super) fn shadows_on_path(&self, action: Action, path: &SandboxPath) -> Vec<String> {
        let forbids = [action, Action::Read].into_iter().flat_map(|action| {
            let query = self.query(action).on(Kind::Path, path.as_str());
            query.verdict(&self.slice().shadows(action)).deciding()
        });
        Vec::from_iter(forbids.collect::<BTreeSet<_>>())
    }
}
