//! Routes that say what a policy means. None of them changes anything.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
};
use serde::{Deserialize, Serialize};
use stockade_policy::{
    Action, Caller, Difference, Invalid, Node, PolicyFolder, PolicySet, Proposal, Question, Summary,
};
use stockade_protocol::Code;
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};

use super::{Shared, folder_body::WithFolder};
use crate::{
    auth::Sight,
    error::{Error, Result},
    plane::Plane,
    revisions::Revisions,
    state::Content,
    wire::{Draft, Merge, Merged, Principal, Review, TextChanges},
};

/// Validates a policy folder, runs its tests, and compares it with a revision.
#[utoipa::path(post, path = "/v1/drafts/review", request_body = Draft, responses((status = 200, description = "The review", body = Review)))]
pub(super) async fn review_draft(
    State(plane): Shared,
    WithFolder(draft): WithFolder<Draft>,
) -> Result<Json<Review>> {
    review(&plane, None, draft).await.map(Json)
}

/// Judges a draft as a push over its base would be judged.
pub(super) async fn review(plane: &Plane, team: Option<&str>, draft: Draft) -> Result<Review> {
    // A team's push is always judged beneath the live top.
    let base = match draft.base.filter(|_| team.is_none()) {
        Some(base) => base,
        None => plane.state.refresh().await?.state.stable().revision,
    };
    let earlier = plane.revisions.folder_of(base).await?;
    let proposal = Revisions::propose(team, &draft.folder, &earlier)?;
    let behind = match draft.base {
        Some(base) => plane.revisions.behind(base, &proposal).await?,
        None => None,
    };
    let earlier = Revisions::unpinned(&earlier)?;
    // A draft may be the repair of a base that this version no longer accepts.
    let (base, earlier) = (earlier.compile().await.ok(), earlier.folder()?);
    let work = move || {
        (
            judge(&proposal, base),
            earlier.changed_files(proposal.folder()),
        )
    };
    let ((review, policies), text) = spawn_blocking(work).await?;
    let too_old = policies.map(|policies| plane.revisions.too_old_for(&policies));
    Ok(Review {
        too_old: too_old.unwrap_or_default(),
        behind,
        text,
        ..review
    })
}

/// Carries a draft's changes over to the newest revision.
#[utoipa::path(post, path = "/v1/drafts/merge", request_body = Merge, responses((status = 200, description = "The merged draft", body = Merged)))]
pub(super) async fn merge_draft(
    State(plane): Shared,
    WithFolder(merge): WithFolder<Merge>,
) -> Result<Json<Merged>> {
    plane.revisions.merge(None, merge).await.map(Json)
}

fn judge(proposal: &Proposal, base: Option<Arc<PolicySet>>) -> (Review, Option<Arc<PolicySet>>) {
    let tested = proposal.compile().and_then(|policies| {
        let report = proposal.test(&policies)?;
        Ok((policies, report))
    });
    let (policies, report) = match tested {
        Ok(tested) => tested,
        Err(errors) => {
            let mistakes = errors.list();
            return (
                Review {
                    mistakes,
                    ..Review::default()
                },
                None,
            );
        }
    };
    let mistakes = [report.failures, proposal.warnings(&policies)].concat();
    let team = proposal.team().map(|team| [team.to_owned()]);
    let cut = |set| of_teams(set, team.as_ref().map(|team| &team[..]));
    let policies = cut(Arc::new(policies));
    let review = Review {
        mistakes,
        tests_passed: report.passed,
        tasks: policies.tasks().map(|task| task.name.clone()).collect(),
        difference: base.map(|base| cut(base).diff(&policies)),
        ..Review::default()
    };
    (review, Some(policies))
}

/// The set, or its part that concerns `teams`.
fn of_teams(set: Arc<PolicySet>, teams: Option<&[String]>) -> Arc<PolicySet> {
    teams.map_or(Arc::clone(&set), |teams| Arc::new(set.of_teams(teams)))
}

/// A question to a policy folder, as for `stockade policy explain`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Inquiry {
    /// Each file's path, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    pub(super) folder: PolicyFolder,
    /// The task that asks, or is to be run.
    task: String,
    /// The action, such as `read`.
    action: String,
    /// The resource, such as `/srv/data`. For `run` it is the task to be run, in place of `task`.
    #[serde(default)]
    resource: String,
    /// The action's context, such as `method`.
    #[serde(default)]
    context: BTreeMap<String, String>,
    /// The caller's `name` and `groups`.
    #[schema(value_type = Object)]
    caller: Caller,
    /// The node's `name` and `labels`.
    #[schema(value_type = Object)]
    node: Node,
}

/// A decision, with its grounds.
#[derive(Serialize, ToSchema)]
pub(super) struct Explanation {
    /// Whether it is allowed.
    allowed: bool,
    /// The groups of which a member would first have to agree. `allowed` is false then.
    approval: Vec<String>,
    /// The ids of the policies that decided it.
    policies: Vec<String>,
    /// Why it is denied.
    reason: Option<String>,
    /// What the policy that denied it advises.
    advice: Option<String>,
    /// The shadow forbids that would deny it.
    shadowed: Vec<String>,
}

/// Decides one question under a policy folder.
#[utoipa::path(post, path = "/v1/drafts/explain", request_body = Inquiry, responses((status = 200, description = "The decision", body = Explanation)))]
pub(super) async fn explain_draft(
    WithFolder(inquiry): WithFolder<Inquiry>,
) -> Result<Json<Explanation>> {
    let policies = Content::of(&inquiry.folder)?.compile().await?;
    let explanation = spawn_blocking(move || explain(&policies, &inquiry)).await?;
    explanation.map(Json).map_err(invalid)
}

pub(super) fn explain(
    policies: &PolicySet,
    asked: &Inquiry,
) -> std::result::Result<Explanation, Invalid> {
    let action = asked.action.parse()?;
    let question = Question::parse(action, &asked.resource, &asked.context)?;
    let task = match action == Action::Run && !asked.resource.is_empty() {
        true => &asked.resource,
        false => &asked.task,
    };
    let decider = policies.decider(Some(task), &asked.caller, &asked.node)?;
    Ok(match decider.assuming_approval().answer(&question)? {
        Ok(allowed) => Explanation {
            allowed: allowed.approval.is_none(),
            approval: allowed
                .approval
                .into_iter()
                .flat_map(|it| it.groups)
                .collect(),
            policies: allowed.policies,
            reason: None,
            advice: None,
            shadowed: allowed.shadowed,
        },
        Err(denial) => Explanation {
            allowed: false,
            approval: Vec::new(),
            policies: denial.policies,
            reason: Some(denial.reason),
            advice: denial.advice,
            shadowed: Vec::new(),
        },
    })
}

/// What a revision changed in grants.
#[derive(Serialize, ToSchema)]
pub(super) struct Changes {
    /// The last revision before it that went to the whole fleet.
    from: u64,
    /// As `stockade policy diff --json` prints it.
    #[schema(value_type = Object)]
    difference: Difference,
}

/// What a revision changed in grants.
#[utoipa::path(get, path = "/v1/revisions/{number}/changes", params(("number" = u64, Path)), responses((status = 200, description = "The changes; null for the first revision", body = Option<Changes>)))]
pub(super) async fn show_changes(
    State(plane): Shared,
    Extension(viewer): Extension<Principal>,
    Path(number): Path<u64>,
) -> Result<Json<Option<Changes>>> {
    let new = compiled(&plane, &viewer, number).await?;
    let Some(from) = plane.revisions.live_before(number).await? else {
        return Ok(Json(None));
    };
    // A caller can tell this from the refusal of a revision that does not load itself.
    let old = compiled(&plane, &viewer, from).await;
    let old = old.map_err(|error| match error.code {
        Code::Invalid => Error::conflict(format_args!("revision {from} no longer loads")),
        _ => error,
    })?;
    let difference = spawn_blocking(move || old.diff(&new)).await?;
    Ok(Json(Some(Changes { from, difference })))
}

/// What to compare a revision with.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Since {
    /// A revision; by default the last one before it that went to the whole fleet.
    from: Option<u64>,
}

/// What a revision changed in the files' text. A team's members get the changes to its files.
#[utoipa::path(get, path = "/v1/revisions/{number}/text", params(("number" = u64, Path), Since), responses((status = 200, description = "The changes", body = TextChanges)))]
pub(super) async fn show_text_changes(
    State(plane): Shared,
    Extension(viewer): Extension<Principal>,
    Path(number): Path<u64>,
    Query(Since { from }): Query<Since>,
) -> Result<Json<TextChanges>> {
    let sight = Sight::of_policies(&plane.state, &viewer).await?;
    let changes = plane.revisions.text_changes(&sight, from, number);
    changes.await.map(Json)
}

/// Whose grant to derive.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grantee {
    /// The task.
    task: String,
    /// The caller's `name` and `groups`.
    #[schema(value_type = Object)]
    caller: Caller,
    /// The node's `name` and `labels`.
    #[schema(value_type = Object)]
    node: Node,
}

/// All that a task gets under a revision.
#[utoipa::path(post, path = "/v1/revisions/{number}/grant", params(("number" = u64, Path)), request_body = Grantee, responses((status = 200, description = "As `stockade policy grant --json` prints it", body = Object)))]
pub(super) async fn derive_grant(
    State(plane): Shared,
    Extension(viewer): Extension<Principal>,
    Path(number): Path<u64>,
    Json(Grantee { task, caller, node }): Json<Grantee>,
) -> Result<Json<Summary>> {
    let policies = compiled(&plane, &viewer, number).await?;
    let summary =
        spawn_blocking(move || Ok(policies.decider(Some(&task), &caller, &node)?.summary()));
    summary.await?.map(Json).map_err(invalid)
}

/// A revision, as far as `viewer` may see it.
async fn compiled(plane: &Plane, viewer: &Principal, number: u64) -> Result<Arc<PolicySet>> {
    let sight = Sight::of_policies(&plane.state, viewer).await?;
    let whole = plane.revisions.content(number).await?.compile().await;
    let whole = whole.map_err(|error| match sight {
        Sight::All => error,
        Sight::Teams(_) => Error::invalid(format_args!("revision {number} no longer loads")),
    })?;
    Ok(of_teams(whole, sight.teams()))
}

pub(super) fn invalid(Invalid { message, hint }: Invalid) -> Error {
    Error {
        hint,
        ..Error::invalid(message)
    }
}
