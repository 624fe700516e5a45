//! The control plane's own events: administrative actions, and whom and what it refused.

use std::{fmt::Display, net::IpAddr};

use stockade_protocol::{
    audit::{Act, Asked, Decided, Event, What, clipped},
    link::Assignment,
    run::{RunId, RunResult},
};

use super::{
    action::{Action, Rejected},
    log::Log,
    numbering::Series,
    source,
};
use crate::{
    error::Result,
    names::AUTOMATIC,
    store::{Restored, audit_fields::ActText},
};

impl Log {
    /// Records an administrative action. [`ActText`] reads from `detail` what it was taken on.
    pub(crate) async fn record(&self, action: Action, actor: impl Display, detail: impl Display) {
        let event = act(What::Admin, action, actor, detail, 1);
        self.write_down(vec![event]).await;
    }

    /// Records an action among the events of a run and its task, if it concerns one. `detail` may hold
    /// a command or a path, so it stays out of the server's own log.
    pub(crate) async fn record_in_run(
        &self,
        run: Option<(RunId, &str)>,
        action: Action,
        actor: &str,
        detail: &str,
    ) {
        tracing::info!(actor, run = run.map(|(id, _)| id.to_string()), "{action}");
        let event = Event {
            run: run.map(|(id, _)| id),
            task: run.map(|(_, task)| clipped(task)),
            caller: Some(clipped(actor)),
            source: source_of(actor),
            ..Event::now(What::Admin(Act {
                action: action.to_string(),
                detail: clipped(detail),
                count: 1,
            }))
        };
        self.write_down(vec![event]).await;
    }

    /// Records a refusal, or in a flood of one kind only counts it.
    pub(crate) async fn record_refusal(
        &self,
        action: Rejected,
        actor: impl Display,
        reason: impl Display,
    ) {
        if self.refusals.admit(action, AUTOMATIC) {
            let event = act(What::Refusal, action, actor, reason, 1);
            self.write_down(vec![event]).await;
        }
    }

    /// Records how many refusals were only counted since the last call.
    pub(crate) async fn record_counted_refusals(&self) {
        for ((action, owner), count) in self.refusals.take_counted() {
            let event = act(What::Refusal, action, owner, "too many to list", count);
            self.write_down(vec![event]).await;
        }
    }

    /// Records a run that was refused before it reached a node, or in a flood only counts it.
    pub(crate) async fn record_refused_run(&self, assignment: &Assignment, result: &RunResult) {
        let Assignment {
            id,
            request,
            requester,
            ..
        } = assignment;
        if !self.refusals.admit(Rejected::Run, requester.owner()) {
            return;
        }
        // Only a node can take secrets out of a command, so the log has just the program's name.
        let program = request.argv.get(..1).unwrap_or_default();
        let refused = What::RunRefused {
            request: Asked::new(request, requester, result.revision, &request.on, program).into(),
            status: result.status,
            message: result.abridged().message,
        };
        let denials = result.denials.iter().map(Decided::from).map(What::Denial);
        let events = [refused].into_iter().chain(denials);
        let events = events.map(|what| Event {
            source: source::current(),
            ..Event::of_run(*id, request.task_name(), &requester.name, what)
        });
        self.write_down(events.collect()).await;
    }

    /// Records the restore that filled the store, unless that has been done.
    pub(crate) async fn record_restore(&self) -> Result<()> {
        let Some(Restored { time, detail }) = self.store().get(Restored::KEY).await? else {
            return Ok(());
        };
        let event = Event {
            time,
            ..act(What::Admin, Action::StoreRestored, AUTOMATIC, detail, 1)
        };
        // Replicas that start together give it the same number.
        let entries = Series::named(&time.to_string()).number(vec![event]);
        self.submit(entries).await?;
        let mut transaction = self.store().begin();
        transaction.delete(Restored::KEY);
        transaction.commit().await.map(drop)
    }
}

/// Where `actor` asked from. What the control plane does by itself has no address.
fn source_of(actor: &str) -> Option<IpAddr> {
    source::current().filter(|_| actor != AUTOMATIC)
}

fn act(
    kind: fn(Act) -> What,
    action: impl Display,
    actor: impl Display,
    detail: impl Display,
    count: u64,
) -> Event {
    let (actor, detail) = (clipped(&actor.to_string()), clipped(&detail.to_string()));
    tracing::info!(actor, detail, "{action}");
    let action = action.to_string();
    let text = ActText {
        action: &action,
        actor: &actor,
        detail: &detail,
    };
    let (run, node) = (text.run(), text.node().map(String::from));
    Event {
        run,
        node,
        source: source_of(&actor),
        caller: Some(actor),
        ..Event::now(kind(Act {
            action,
            detail,
            count,
        }))
    }
}
