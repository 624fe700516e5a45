//! Why a request failed, as the HTTP status from which the SDKs choose their exception.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;

use axum::http::StatusCode;
use rustix::io::Errno;
use stockade_policy::Action;
use stockade_protocol::run::{RunResult, Status};
use stockade_protocol::{Code, Problem};

/// The denials and withheld files that one message names.
const MOST_REASONS: usize = 20;

pub(super) type Outcome<T> = Result<T, Refusal>;

#[derive(Debug)]
pub(super) struct Refusal {
    /// `GONE` stands for a sandbox that is not running. Each address has its own status for that.
    pub(super) status: StatusCode,
    pub(super) message: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        let message = message.to_string();
        Self { status, message }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(super) fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub(super) fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(super) fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    /// The SDKs look for the words "was not found".
    pub(super) fn gone(reason: impl Display) -> Self {
        let message = format_args!("the sandbox was not found: {reason}");
        Self::new(StatusCode::GONE, message)
    }

    pub(super) fn not_offered(what: &str, instead: &str) -> Self {
        let message = format_args!("Stockade does not offer {what}");
        Self::new(StatusCode::NOT_IMPLEMENTED, message).hint(instead)
    }

    pub(super) fn hint(self, hint: impl Display) -> Self {
        Self::new(self.status, format_args!("{}\nhint: {hint}", self.message))
    }

    pub(super) fn is_gone(&self) -> bool {
        self.status == StatusCode::GONE
    }

    /// Whether the same request may succeed later.
    pub(super) fn is_passing(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::TOO_MANY_REQUESTS
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        let status = match problem.code {
            Code::SandboxClosed => return Self::gone(problem.printed()),
            Code::Invalid | Code::CannotExecute => StatusCode::BAD_REQUEST,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::Forbidden | Code::Denied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            // The SDKs take 409 for "that is so already".
            Code::Conflict | Code::Limit | Code::Cancelled => StatusCode::PRECONDITION_FAILED,
            Code::Busy => StatusCode::TOO_MANY_REQUESTS,
            Code::Lost | Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, problem.printed())
    }
}

impl From<stockade_client::Error> for Refusal {
    fn from(error: stockade_client::Error) -> Self {
        Problem::from(error).into()
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        tracing::error!(%error, "cannot use the folder of records");
        let message = format_args!(
            "the server cannot use its folder of records: {}",
            error.kind()
        );
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<RunResult> for Refusal {
    /// For an operation on files, the exit code is an `errno`.
    fn from(result: RunResult) -> Self {
        if result.problem.is_none() && result.outputs.iter().any(|output| !output.released) {
            return Self::forbidden(reasons(&result).join("\n"));
        }
        let errno = result.exit_code.filter(|code| (1..4096).contains(code));
        let errno = errno.filter(|_| result.status == Status::Exited);
        let problem = result.problem.unwrap_or_else(|| {
            let message = result.message.unwrap_or_else(|| result.status.to_string());
            result.status.code().problem(message)
        });
        let status = match errno.map(Errno::from_raw_os_error) {
            None => return problem.into(),
            Some(Errno::NOENT) => StatusCode::NOT_FOUND,
            Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => StatusCode::FORBIDDEN,
            Some(Errno::NOSPC | Errno::DQUOT) => StatusCode::INSUFFICIENT_STORAGE,
            Some(_) => StatusCode::BAD_REQUEST,
        };
        Self::new(status, problem.printed())
    }
}

pub(super) fn succeeded(result: RunResult) -> Outcome<RunResult> {
    match result.process_exit_code() {
        0 => Ok(result),
        _ => Err(result.into()),
    }
}

/// What policy denied or withheld and what else went wrong, each with its advice.
pub(super) fn reasons(result: &RunResult) -> Vec<String> {
    let with_hints = |text: String, hints: BTreeSet<&String>| {
        let add = |text, hint| format!("{text}\nhint: {hint}");
        hints.into_iter().fold(text, add)
    };
    let denials = (result.denials.iter())
        .filter(|denial| !denial.is(Action::Release))
        .map(|denial| with_hints(denial.to_string(), denial.advice.iter().collect()));
    let withheld = result.outputs.iter().filter(|output| !output.released);
    let withheld = withheld.map(|output| {
        let findings = || output.findings.iter().take(MOST_REASONS);
        let found = Vec::from_iter(findings().map(|it| format!("{}: {}", it.kind, it.detail)));
        with_hints(
            format!("withheld {}: {}", output.path, found.join("; ")),
            findings().flat_map(|finding| &finding.advice).collect(),
        )
    });
    let reasons = denials.chain(withheld).take(MOST_REASONS);
    reasons.chain(result.message.clone()).collect()
}
