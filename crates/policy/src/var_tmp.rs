//! The task's own `/var/tmp`.
//!
//! In a policy, `Path::"/var/tmp"` has always meant the host's folder, and it still does. Where
//! that leaves a task nothing of the host's, the task can get a second `/tmp` in its place, with
//! the rights of the first. A forbid takes rights from either.

use std::sync::Arc;

use crate::action::Action;
use crate::name::SandboxPath;
use crate::regions::{Access, Region, Source};

pub(crate) const PATH: &str = "/var/tmp";
/// The folder whose rights it has.
pub(crate) const MODEL: &str = "/tmp";

/// For a path in the task's own `/var/tmp`, the path whose permits count.
pub(crate) fn model_for(
    path: &SandboxPath,
    regions: impl FnOnce() -> Arc<[Region]>,
) -> Option<SandboxPath> {
    let is_own = |region: &Region| region.path.as_str() == PATH && region.source == Source::Scratch;
    (path.is_within(PATH) && regions().iter().any(is_own))
        .then(|| MODEL.parse().ok())
        .flatten()
}

/// Makes the regions in `/var/tmp` the task's own, unless it may read something of the host's.
pub(crate) fn make_private(
    regions: &mut Vec<Region>,
    is_forbidden: impl Fn(Action, &SandboxPath) -> bool,
) {
    let model = regions.iter().find(|region| region.path.as_str() == MODEL);
    let (Some(model), Ok(path)) = (model.cloned(), PATH.parse::<SandboxPath>()) else {
        return;
    };
    let start = regions.partition_point(|region| region.path < path);
    let holder = regions
        .iter()
        .rfind(|region| path.is_within(&region.path))
        .cloned();
    let inside = regions.iter().skip(start);
    let mut inside = inside.take_while(|region| region.path.is_within(PATH));
    let Some(holder) = holder.filter(|holder| !holder.allowed.read) else {
        return;
    };
    if inside.any(|region| region.allowed.read) || is_forbidden(Action::Read, &path) {
        return;
    }
    if holder.path != path {
        let forbidden = Access::default();
        let own = Region {
            path,
            forbidden,
            respelt: false,
            ..holder
        };
        regions.insert(start, own);
    }
    let inside = regions.iter_mut().skip(start);
    for region in inside.take_while(|region| region.path.is_within(PATH)) {
        let keeps = |action, modelled: bool| modelled && !is_forbidden(action, &region.path);
        let read = keeps(Action::Read, model.allowed.read);
        region.allowed = Access {
            read,
            write: read && keeps(Action::Write, model.allowed.write),
            execute: read && keeps(Action::Execute, model.allowed.execute),
        };
        region.source = Source::Scratch;
        if read {
            region.policies.extend(model.policies.iter().cloned());
            region.policies.sort();
            region.policies.dedup();
        }
    }
}
