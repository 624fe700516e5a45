//! A policy folder that has not been pushed, and what the server makes of it.

use serde::{Deserialize, Serialize};
use stockade_policy::{Difference, FileChange, Mistake, PolicyFolder};
use utoipa::ToSchema;

/// A policy folder that has not been pushed.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// Each file's path, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    pub folder: PolicyFolder,
    /// The revision that it began as; by default the live one. It is compared with that revision,
    /// or if it is a team's, with the live one.
    #[serde(default)]
    pub base: Option<u64>,
}

/// What `stockade policy check`, `test` and `diff` say of a draft.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
pub struct Review {
    /// Its errors; or else its failed tests and its warnings.
    #[schema(value_type = Vec<Object>)]
    pub mistakes: Vec<Mistake>,
    /// The number of its tests that pass.
    pub tests_passed: usize,
    /// Its tasks' names.
    pub tasks: Vec<String>,
    /// What it changes in grants; null unless both it and its base are valid.
    #[schema(value_type = Option<Object>)]
    pub difference: Option<Difference>,
    /// The connected nodes that are too old to load it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub too_old: Vec<String>,
    /// The newest revision, if a push with the draft's `base` would be refused. Merge it first.
    #[serde(default)]
    pub behind: Option<u64>,
    /// What it changes in the files' text.
    #[serde(default)]
    #[schema(value_type = Vec<Object>)]
    pub text: Vec<FileChange>,
}

/// Asks for a draft's changes on top of the newest revision.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// Each file's path, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    pub folder: PolicyFolder,
    /// The revision that the draft began as.
    pub base: u64,
    /// Needed if `base` was stopped at its canaries: whether its changes stay in the draft.
    #[serde(default)]
    pub keep_failed: Option<bool>,
}

/// A draft that has been merged.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Merged {
    /// Each file's path, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    pub folder: PolicyFolder,
    /// The revision that it now stands on, which is the `base` to push it with.
    pub base: u64,
    /// Where a file has two versions of some lines. It cannot be pushed until they are settled.
    #[schema(value_type = Vec<Object>)]
    pub conflicts: Vec<Mistake>,
}

/// What a revision changed in the files' text.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct TextChanges {
    /// The revision that it is compared with; null for the first revision.
    pub from: Option<u64>,
    /// As `stockade policy diff --text --json` prints them.
    #[schema(value_type = Vec<Object>)]
    pub files: Vec<FileChange>,
}
