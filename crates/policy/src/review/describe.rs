//! `stockade policy grant`: all that a task gets, each line with its policy.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use super::view::{View, worded};
use crate::action::Action;
use crate::approval::Approval;
use crate::cedar::{Formula, Rule};
use crate::decider::Decider;
use crate::decision::Denial;
use crate::environment::{Storage, User};
use crate::limits::Limits;
use crate::name::{HostName, ImageRef, Registry, SandboxPath};
use crate::regions::Region;
use crate::review::Danger;

/// All that a task gets, for one caller and node.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The task's name.
    pub task: String,
    /// The permits that let the caller run it.
    pub run_policies: Vec<String>,
    /// Why the caller may not run it.
    pub run_denial: Option<Denial>,
    /// The agreement that each run needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_approval: Option<Approval>,
    /// The fixed command, with its placeholders.
    pub command: Option<Vec<String>>,
    /// The image that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageRef>,
    /// The host's paths that may come into an image.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<SandboxPath>,
    /// Who it is inside, if not the ordinary user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
    /// Where its files are kept, if not in memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Whether a node records each program that it starts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub record_programs: bool,
    /// The variables that it sets.
    pub env: BTreeMap<String, String>,
    /// Its limits.
    pub limits: Limits,
    /// The regions that differ from the one above them.
    pub paths: Vec<Region>,
    /// Hosts, secrets, packages, releases, images, root, snapshots and ports.
    pub entitlements: Vec<Entitlement>,
    /// The names that are pinned to an address.
    pub pinned_hosts: BTreeMap<HostName, IpAddr>,
    /// The upstream of each registry that it may install from.
    pub registries: BTreeMap<Registry, String>,
    /// What is dangerous in all this.
    pub dangers: Vec<Danger>,
}

/// What one policy says about one resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entitlement {
    /// True for a permit, false for a forbid that narrows one.
    pub permits: bool,
    /// The action.
    pub action: &'static str,
    /// The resource. `*` stands for any that no other line names.
    pub resource: String,
    /// What must hold of the request.
    pub when: Option<String>,
    /// The policy's id.
    pub policy: String,
    /// The group of which a member must agree before the permit allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

impl Decider {
    /// All that the task gets.
    pub fn summary(&self) -> Summary {
        let task = self.task();
        let run = (self.with_any_verdict().assuming_approval()).run(&task.limits);
        Summary {
            task: task.name.clone(),
            run_policies: run
                .clone()
                .map(|allowed| allowed.policies)
                .unwrap_or_default(),
            run_approval: run.clone().ok().and_then(|allowed| allowed.approval),
            run_denial: run.err().or_else(|| self.own_environment().err()),
            image: task.image.clone(),
            mounts: task.mounts.clone(),
            user: Some(task.user).filter(|user| *user != User::default()),
            storage: Some(task.storage).filter(|storage| *storage != Storage::default()),
            command: task
                .command
                .as_ref()
                .map(|command| command.template.clone()),
            record_programs: task.record_programs,
            env: task.env.clone(),
            limits: task.limits,
            paths: telling(&self.regions()),
            entitlements: self.entitlements(&Action::ALL),
            pinned_hosts: self.pinned_hosts().clone(),
            registries: self
                .registries()
                .into_iter()
                .map(|(registry, upstream)| (registry, upstream.to_string()))
                .collect(),
            dangers: self.dangers(&[]),
        }
    }

    /// The [`Summary::entitlements`] of these actions alone. `run` and those on paths have none.
    pub fn entitlements(&self, actions: &[Action]) -> Vec<Entitlement> {
        let view = self.view();
        let actions = actions.iter().filter(|action| **action > Action::Execute);
        actions
            .flat_map(|action| view.entitlements(*action))
            .collect()
    }
}

fn telling(regions: &[Region]) -> Vec<Region> {
    let mut kept: Vec<Region> = Vec::new();
    // The kept regions that hold the present one, outermost first.
    let mut above: Vec<&Region> = Vec::new();
    for region in regions.iter().filter(|region| !region.respelt) {
        while above
            .pop_if(|above| !region.path.is_within(&above.path))
            .is_some()
        {}
        let same = |above: &&Region| {
            (above.source, above.allowed, &above.policies)
                == (region.source, region.allowed, &region.policies)
        };
        if !above.last().is_some_and(same) {
            above.push(region);
            kept.push(region.clone());
        }
    }
    kept
}

impl View<'_> {
    fn entitlements(&self, action: Action) -> Vec<Entitlement> {
        let mut lines = Vec::new();
        for cell in self.cells(action) {
            if !self.terms(action, &cell).rules.permitted().may_hold() {
                continue;
            }
            let line = |permits, (rule, when): &(&Rule, Formula)| Entitlement {
                permits,
                action: action.as_str(),
                resource: cell.label(),
                when: worded(when),
                policy: rule.id.clone(),
                approval: rule.marks.approval.clone().filter(|_| permits),
            };
            let own = self.conditions(action, &cell);
            let open = own.blocked() != Formula::TRUE;
            lines.extend(
                own.permits
                    .iter()
                    .filter(|_| open)
                    .map(|permit| line(true, permit)),
            );
            lines.extend(own.blocks.iter().map(|block| line(false, block)));
        }
        lines
    }
}
