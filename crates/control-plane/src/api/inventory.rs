//! Routes that list the fleet's images and teams.

use std::collections::BTreeMap;

use axum::{Extension, Json, extract::State};
use stockade_policy::{PolicySet, team_in_name};

use super::Shared;
use crate::{
    auth::{Member, Sight},
    error::{Error, Result},
    state::Snapshot,
    wire::{FleetImage, Principal, Role, TeamSummary},
};

/// The images that the live revision's tasks name, and those that connected nodes hold.
#[utoipa::path(get, path = "/v1/images", responses((status = 200, description = "The images, by reference", body = Vec<FleetImage>)))]
pub(super) async fn list_images(State(plane): Shared) -> Result<Json<Vec<FleetImage>>> {
    let now = plane.state.refresh().await?;
    let mut images = BTreeMap::<String, FleetImage>::new();
    for task in live(&now)?.tasks() {
        let Some(image) = &task.image else { continue };
        let reference = match image.digest() {
            Some(digest) => format!("{}@{digest}", image.name()),
            None => image.to_string(),
        };
        let entry = images.entry(reference).or_default();
        entry.tasks.push(task.name.clone());
        entry.tags.extend(image.tag().map(str::to_owned));
    }
    for node in plane.fleet.list().await? {
        for reference in node.report.into_iter().flat_map(|report| report.images) {
            // A node names each image by its digest, and again by each of its tags.
            if reference.contains('@') || images.contains_key(&reference) {
                let entry = images.entry(reference).or_default();
                entry.nodes.push(node.id.clone());
            }
        }
    }
    let listed = images.into_iter().map(|(reference, mut image)| {
        image.reference = reference;
        image.tags.sort();
        image.tags.dedup();
        image
    });
    Ok(Json(listed.collect()))
}

/// The teams that the caller belongs to; with the role `view`, `author` or `admin`, all of them.
#[utoipa::path(get, path = "/v1/teams", responses((status = 200, description = "The teams, by name", body = Vec<TeamSummary>)))]
pub(super) async fn list_teams(
    State(plane): Shared,
    Extension(caller): Extension<Principal>,
) -> Result<Json<Vec<TeamSummary>>> {
    let now = plane.state.refresh().await?;
    let overseers = [Role::View, Role::Author, Role::Admin];
    let sight = match overseers.iter().any(|role| caller.roles.contains(role)) {
        true => Sight::All,
        false => Sight::Teams(Member::Any.teams(&now, &caller)),
    };
    let policies = live(&now)?;
    let mut teams = Vec::new();
    for team in Vec::from_iter(policies.teams()) {
        if !sight.covers(Some(&team.name)) {
            continue;
        }
        let held = plane.runs.records.team_memory(&team.name).await?;
        let tasks = policies.tasks().map(|task| &task.name);
        let own = tasks.filter(|task| team_in_name(task) == Some(&team.name));
        let mut summary = TeamSummary::default();
        summary.name = team.name.clone();
        summary.authors = team.authors().cloned().collect();
        summary.viewers = team.viewers().cloned().collect();
        summary.tasks = own.cloned().collect();
        summary.runs = held.len() as u64;
        summary.memory_bytes = held.into_iter().fold(0, u64::saturating_add);
        (summary.max_runs, summary.max_memory_bytes) = (team.max_runs, team.max_memory);
        teams.push(summary);
    }
    Ok(Json(teams))
}

/// An empty list would say that there are none.
fn live(now: &Snapshot) -> Result<&PolicySet> {
    now.stable.policies.as_deref().ok_or_else(|| {
        Error::unavailable("this server cannot load the live revision").hint("push a new one")
    })
}
