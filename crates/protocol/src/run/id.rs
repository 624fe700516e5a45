//! The name of a run.

use std::{fmt, str::FromStr, time::SystemTime};

use serde::{Deserialize, Serialize};
use ulid::Ulid;
use utoipa::ToSchema;

/// A ULID: unique, and ordered by the millisecond in which it was made.
#[derive(
    Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize, ToSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schema(value_type = String, pattern = "^[0-9A-HJKMNP-TV-Za-hjkmnp-tv-z]{26}$")]
pub struct RunId(Ulid);

impl RunId {
    /// Makes an id for a new run.
    pub fn generate() -> Self {
        Self(Ulid::generate())
    }

    /// When the id was made.
    pub fn created(self) -> SystemTime {
        self.0.datetime()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for RunId {
    type Err = InvalidRunId;

    fn from_str(text: &str) -> Result<Self, InvalidRunId> {
        Ulid::from_string(text).map(Self).map_err(|_| InvalidRunId)
    }
}

impl TryFrom<String> for RunId {
    type Error = InvalidRunId;

    fn try_from(text: String) -> Result<Self, InvalidRunId> {
        text.parse()
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        id.to_string()
    }
}

/// The text is not a ULID.
#[derive(Debug, thiserror::Error)]
#[error("a run's id has 26 letters and digits")]
pub struct InvalidRunId;
