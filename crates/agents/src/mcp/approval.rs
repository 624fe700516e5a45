//! Puts what a local run needs approved to the client's user, through MCP's elicitation.
//!
//! Up to protocol 2025-11-25 the server sends a request while the call waits. From 2026-07-28 the
//! call answers that input is required, and the client repeats it with the user's answer. The work
//! of such a call is parked meanwhile, and goes on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientResult, ElicitRequest, ElicitResult,
    ElicitationAction, InputRequest, InputRequiredResult, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{ErrorData, RoleServer};
use serde_json::json;
use stockade_policy::TimeSpan;
use stockade_protocol::approval::{Extent, Pending, Ruling};
use stockade_protocol::run::RunId;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep_until;
use tokio_util::task::AbortOnDropHandle;

/// The name of the one input that a call can require, and of the one field of its form.
const FIELD: &str = "approval";
const DENY: &str = "deny";
const ONCE: &str = "allow once";
const FOR_RUN: &str = "allow for this run";
const FOR_AN_HOUR: &str = "allow for an hour";

/// How long a parked call is kept after its question has expired.
const AFTERWARDS: Duration = Duration::from_secs(60);

type Response = Result<CallToolResponse, ErrorData>;

/// The questions of one conversation.
pub(super) struct Elicitation {
    /// `None` on a fleet, where someone else has to answer.
    questions: Option<tokio::sync::Mutex<UnboundedReceiver<Pending>>>,
    /// By the `requestState` that the client was given.
    parked: Arc<Mutex<HashMap<String, Parked>>>,
    /// The agreements for a time, by the digest of their matter and task.
    standing: Mutex<HashMap<String, Extent>>,
}

struct Parked {
    call: AbortOnDropHandle<Response>,
    pending: Pending,
}

impl Elicitation {
    pub(super) fn new(questions: Option<UnboundedReceiver<Pending>>) -> Self {
        Self {
            questions: questions.map(Into::into),
            parked: Arc::default(),
            standing: Mutex::default(),
        }
    }

    /// Runs the call that `start` makes of the request, or the one that the request resumes, and
    /// asks what comes up meanwhile. Dropping this ends the call.
    pub(super) async fn attend<F: Future<Output = Response> + Send + 'static>(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
        start: impl FnOnce(CallToolRequestParams) -> F,
    ) -> Response {
        let Some(questions) = &self.questions else {
            return start(request).await;
        };
        let mut call = match &request.request_state {
            Some(state) => self.resume(state, &request)?,
            None => AbortOnDropHandle::new(tokio::spawn(start(request))),
        };
        let has_handshake = (context.protocol_version()).is_none_or(|it| it.has_initialize());
        loop {
            let pending = tokio::select! {
                biased;
                done = &mut call => return done.map_err(internal)?,
                Some(pending) = async { questions.lock().await.recv().await } => pending,
            };
            if let Some(ruling) = self.without_asking(&pending, context) {
                pending.answer(ruling);
            } else if has_handshake {
                self.ask(pending, context).await?;
            } else {
                return self.park(Parked { call, pending });
            }
        }
    }

    fn without_asking(
        &self,
        pending: &Pending,
        context: &RequestContext<RoleServer>,
    ) -> Option<Ruling> {
        let mut standing = self.standing.lock().unwrap_or_else(PoisonError::into_inner);
        standing.retain(|_, extent| !extent.has_ended());
        if let Some(extent) = standing.get(&digest(pending)) {
            return Some(pending.agreement(*extent));
        }
        let elicitation = (context.client_capabilities()).and_then(|it| it.elicitation);
        let has_forms = elicitation.is_some_and(|it| it.supports_form());
        (!has_forms || pending.is_over())
            .then(|| Ruling::Unasked("this MCP client cannot ask its user".into()))
    }

    async fn ask(
        &self,
        mut pending: Pending,
        context: &RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        let request = ServerRequest::ElicitRequest(form(&pending)?);
        let sent =
            (context.peer).send_cancellable_request(request, PeerRequestOptions::no_options());
        let mut sent = sent.await.map_err(internal)?;
        let reply = tokio::select! {
            reply = &mut sent.rx => Some(reply),
            () = pending.over() => None,
        };
        match reply {
            Some(Ok(Ok(ClientResult::ElicitResult(result)))) => self.settle(pending, Some(result)),
            Some(_) => self.settle(pending, None),
            None => {
                pending.answer(Ruling::Unanswered);
                sent.cancel(Some("it no longer waits".into())).await.ok();
            }
        }
        Ok(())
    }

    fn park(&self, parked: Parked) -> Response {
        let input = InputRequest::Elicitation(form(&parked.pending)?);
        let (state, end) = (RunId::generate().to_string(), parked.pending.deadline);
        let (all, key) = (Arc::clone(&self.parked), state.clone());
        (all.lock().unwrap_or_else(PoisonError::into_inner)).insert(key.clone(), parked);
        tokio::spawn(async move {
            sleep_until(end + AFTERWARDS).await;
            (all.lock().unwrap_or_else(PoisonError::into_inner)).remove(&key);
        });
        let inputs = [(FIELD.to_owned(), input)].into();
        Ok(InputRequiredResult::new(Some(inputs), Some(state)).into())
    }

    fn resume(
        &self,
        state: &str,
        request: &CallToolRequestParams,
    ) -> Result<AbortOnDropHandle<Response>, ErrorData> {
        let parked = (self.parked.lock().unwrap_or_else(PoisonError::into_inner)).remove(state);
        let Parked { call, pending } = parked.ok_or_else(|| {
            ErrorData::invalid_params("this `requestState` is unknown, used or expired", None)
        })?;
        let reply = (request.input_responses.as_ref()).and_then(|inputs| inputs.get(FIELD));
        let result = reply.and_then(|reply| serde_json::from_value(reply.clone()).ok());
        self.settle(pending, result);
        Ok(call)
    }

    /// Only an accepted form with one of the three choices is a yes.
    fn settle(&self, pending: Pending, result: Option<ElicitResult>) {
        let accepted = result.filter(|result| result.action == ElicitationAction::Accept);
        let content = accepted.and_then(|result| result.content);
        let extent = match content.as_ref().and_then(|form| form.get(FIELD)?.as_str()) {
            _ if pending.is_over() => None,
            Some(ONCE) => Some(Extent::Once),
            Some(FOR_RUN) => Some(Extent::Run),
            Some(FOR_AN_HOUR) => Extent::lasting(TimeSpan(3_600_000)),
            _ => None,
        };
        if let Some(until @ Extent::Until(_)) = extent {
            let mut standing = self.standing.lock().unwrap_or_else(PoisonError::into_inner);
            standing.insert(digest(&pending), until);
        }
        let ruling = extent.map(|extent| pending.agreement(extent));
        pending.answer(ruling.unwrap_or_else(|| Ruling::No("the user said no".into())));
    }
}

fn form(pending: &Pending) -> Result<ElicitRequest, ErrorData> {
    let mut lines = pending.lines();
    lines.push(format!(
        "With no answer within {}, it is denied.",
        pending.time_left()
    ));
    let choice = json!({
        "type": "string",
        "title": "Your answer",
        "enum": [DENY, ONCE, FOR_RUN, FOR_AN_HOUR],
        "default": DENY,
    });
    let params = json!({
        "mode": "form",
        "message": lines.join("\n"),
        "requestedSchema": {"type": "object", "properties": {FIELD: choice}, "required": [FIELD]},
    });
    serde_json::from_value(params)
        .map(ElicitRequest::new)
        .map_err(internal)
}

fn digest(pending: &Pending) -> String {
    pending.ask.matter.digest(&[&pending.ask.task])
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
