//! A policy folder that has not been pushed, and what the server makes of it.

use serde::{Deserialize, Serialize};
use stockade_policy::{Difference, Mistake, PolicyFolder};
use utoipa::ToSchema;

/// A policy folder that has not been pushed.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// Each file's path, with its bytes in base64.
    #[schema(value_type = BTreeMap<String, String>)]
    pub folder: PolicyFolder,
    /// The revision to compare it with; by default, and always for a team, the live one.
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
}
