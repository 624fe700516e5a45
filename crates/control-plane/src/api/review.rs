//! Routes that say what a policy means. None of them changes anything.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json,
    extract::{Path, State},
};
use serde::{Deserialize, Serialize};
use stockade_policy::{
    Caller, Difference, Invalid, Mistake, Node, PolicyFolder, PolicySet, Question, Severity,
    Summary,
};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::Shared;
use crate::{
    error::{Error, Result},
    plane::Plane,
    state::Content,
    wire::{Page, Stage},
};

/// A policy folder that has not been pushed.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    /// Each file's path, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    folder: PolicyFolder,
    /// The revision to compare it with.
    base: u64,
}

/// What `stockade policy check`, `test` and `diff` say of a draft.
#[derive(Default, Serialize, ToSchema)]
pub(super) struct Review {
    /// Its errors; or else its failed tests and its warnings.
    #[schema(value_type = Vec<Object>)]
    mistakes: Vec<Mistake>,
    /// The number of its tests that pass.
    tests_passed: usize,
    /// Its tasks' names.
    tasks: Vec<String>,
    /// What it changes in grants; null unless both it and its base are valid.
    #[schema(value_type = Option<Object>)]
    difference: Option<Difference>,
}

/// Validates a policy folder, runs its tests, and compares it with a revision.
#[utoipa::path(post, path = "/v1/drafts/review", request_body = Draft, responses((status = 200, description = "The review", body = Review)))]
pub(super) async fn review_draft(
    State(plane): Shared,
    Json(draft): Json<Draft>,
) -> Result<Json<Review>> {
    // A draft may be the repair of a base that this version no longer accepts.
    let base = plane
        .revisions
        .content(draft.base)
        .await?
        .compile()
        .await
        .ok();
    Ok(Json(
        spawn_blocking(move || review(&draft.folder, base.as_deref())).await?,
    ))
}

fn review(folder: &PolicyFolder, base: Option<&PolicySet>) -> Review {
    let mistakes = folder.check();
    let is_valid = mistakes
        .iter()
        .all(|mistake| mistake.severity != Severity::Error);
    let Some(policies) = is_valid.then(|| PolicySet::compile(folder).ok()).flatten() else {
        return Review {
            mistakes,
            ..Review::default()
        };
    };
    let (tests_passed, failures) = match policies.test(folder) {
        Ok(report) => (report.passed, report.failures),
        Err(errors) => (0, errors.list()),
    };
    Review {
        mistakes: [failures, mistakes].concat(),
        tests_passed,
        tasks: policies.tasks().map(|task| task.name.clone()).collect(),
        difference: base.map(|base| base.diff(&policies)),
    }
}

/// A question to a policy folder, as for `stockade policy explain`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Inquiry {
    /// Each file's path, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    folder: PolicyFolder,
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

fn explain(policies: &PolicySet, asked: &Inquiry) -> std::result::Result<Explanation, Invalid> {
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
    Path(number): Path<u64>,
) -> Result<Json<Option<Changes>>> {
    let new = compiled(&plane, number).await?;
    let page = Page {
        before: Some(number.to_string()),
        limit: Some(u32::MAX),
    };
    let earlier = plane.revisions.history(&page).await?;
    let Some(previous) = earlier.iter().find(|entry| entry.stage == Stage::Released) else {
        return Ok(Json(None));
    };
    let old = compiled(&plane, previous.revision).await?;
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
    Path(number): Path<u64>,
    Json(Grantee { task, caller, node }): Json<Grantee>,
) -> Result<Json<Summary>> {
    let policies = compiled(&plane, number).await?;
    let summary =
        spawn_blocking(move || Ok(policies.decider(Some(&task), &caller, &node)?.summary()));
    summary.await?.map(Json).map_err(invalid)
}

async fn compiled(plane: &Plane, number: u64) -> Result<Arc<PolicySet>> {
    plane.revisions.content(number).await?.compile().await
}

fn invalid(Invalid { message, hint }: Invalid) -> Error {
    Error {
        hint,
        ..Error::invalid(message)
    }
}
