//! Routes that say what a policy means. None of them changes anything.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use serde::{Deserialize, Serialize};
use stockade_policy::{
    Caller, Difference, Invalid, Node, PolicyFolder, PolicySet, Proposal, Question, Summary,
};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::Shared;
use crate::{
    auth::Sight,
    error::{Error, Result},
    plane::Plane,
    revisions::Revisions,
    state::Content,
    wire::{Draft, Page, Principal, Review, Stage},
};

/// Validates a policy folder, runs its tests, and compares it with a revision.
#[utoipa::path(post, path = "/v1/drafts/review", request_body = Draft, responses((status = 200, description = "The review", body = Review)))]
pub(super) async fn review_draft(
    State(plane): Shared,
    Json(draft): Json<Draft>,
) -> Result<Json<Review>> {
    review(&plane, None, draft).await.map(Json)
}

/// Judges a draft as a push over its base would be judged.
pub(super) async fn review(plane: &Plane, team: Option<&str>, draft: Draft) -> Result<Review> {
    let base = match draft.base {
        Some(base) => base,
        None => plane.state.refresh().await?.state.stable().revision,
    };
    let earlier = plane.revisions.folder_of(base).await?;
    let proposal = Revisions::propose(team, &draft.folder, &earlier)?;
    // A draft may be the repair of a base that this version no longer accepts.
    let base = Revisions::unpinned(&earlier)?.compile().await.ok();
    let (review, policies) = spawn_blocking(move || judge(&proposal, base)).await?;
    let too_old = policies.map(|policies| plane.revisions.too_old_for(&policies));
    Ok(Review {
        too_old: too_old.unwrap_or_default(),
        ..review
    })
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
        too_old: Vec::new(),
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
    /// The resource, such as `/srv/data`. `run` needs none.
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
}

/// Decides one question under a policy folder.
#[utoipa::path(post, path = "/v1/drafts/explain", request_body = Inquiry, responses((status = 200, description = "The decision", body = Explanation)))]
pub(super) async fn explain_draft(Json(inquiry): Json<Inquiry>) -> Result<Json<Explanation>> {
    let policies = Content::of(&inquiry.folder)?.compile().await?;
    let explanation = spawn_blocking(move || explain(&policies, &inquiry)).await?;
    explanation.map(Json).map_err(invalid)
}

pub(super) fn explain(
    policies: &PolicySet,
    asked: &Inquiry,
) -> std::result::Result<Explanation, Invalid> {
    let question = Question::parse(asked.action.parse()?, &asked.resource, &asked.context)?;
    let decider = policies.decider(Some(&asked.task), &asked.caller, &asked.node)?;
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
        },
        Err(denial) => Explanation {
            allowed: false,
            approval: Vec::new(),
            policies: denial.policies,
            reason: Some(denial.reason),
            advice: denial.advice,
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
    let page = Page {
        before: Some(number.to_string()),
        limit: Some(u32::MAX),
    };
    let earlier = plane.revisions.history(&page).await?;
    let Some(previous) = earlier.iter().find(|entry| entry.stage == Stage::Released) else {
        return Ok(Json(None));
    };
    let old = compiled(&plane, &viewer, previous.revision).await?;
    let difference = spawn_blocking(move || old.diff(&new)).await?;
    Ok(Json(Some(Changes {
        from: previous.revision,
        difference,
    })))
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
