//! Which CA the node trusts, and whether each connection's replica holds that CA's key.

use std::{convert::Infallible, time::Duration};

use quinn::Connection;
use stockade_protocol::{
    Blob, Code,
    frame::FrameError,
    handover::{Binding, Followed, Handover},
    pki,
    quic::Channel,
};
use tokio::{sync::watch, task::block_in_place, time::sleep};

use super::{enrol::Identity, error::Result, store::Store};

/// Once the node has a new CA, each replica gets this long to show that it has it too.
const GRACE: Duration = Duration::from_secs(10);

/// What one connection's replica has proved.
pub(super) struct Trust {
    binding: Option<Binding>,
    /// The latest CA that it has shown to be its own.
    proven: watch::Sender<Blob>,
}

impl Trust {
    /// `authority` is the CA under which the connection was made.
    pub(super) fn new(connection: &Connection, authority: Blob) -> Self {
        Self {
            binding: Binding::of(connection),
            proven: watch::Sender::new(authority),
        }
    }

    /// Takes a replica's CA. A handover that is declined gets no answer.
    pub(super) async fn answer(
        &self,
        (identity, store): (&watch::Sender<Identity>, &Store),
        handover: Handover,
        mut channel: Channel,
    ) -> Result<(), FrameError> {
        let binding = self.binding.as_ref();
        if !binding.is_some_and(|binding| handover.is_proven(binding)) {
            tracing::error!("refused a CA whose key the replica does not hold");
            return Ok(());
        }
        let mut followed = false;
        let changed = change(identity, store, |known| {
            let is_new = known.authority != handover.authority;
            // Only a holder of the present CA may name the next, and none may go back.
            let may_replace =
                *self.proven.borrow() == known.authority && !known.has_left(&handover.authority);
            followed = !is_new || may_replace;
            (is_new && may_replace).then(|| known.following(&handover))
        });
        match changed {
            Ok(true) => tracing::info!("moved to the fleet's new CA"),
            Ok(false) if followed => {}
            Ok(false) => return Ok(()),
            Err(error) => {
                tracing::error!(%error, "cannot move to the fleet's new CA");
                return Ok(());
            }
        }
        self.proven.send_replace(handover.authority);
        channel.send(Followed).await
    }

    /// Fails when the node has moved to another CA, and this connection's replica has not.
    pub(super) async fn watch(&self, identity: &watch::Sender<Identity>) -> Result<Infallible> {
        let mut identity = identity.subscribe();
        loop {
            let proven = self.proven.borrow().clone();
            drop(identity.wait_for(|known| known.authority != proven).await);
            sleep(GRACE).await;
            if *self.proven.borrow() == proven {
                let message = "the replica does not hold the key of the fleet's new CA";
                return Err(Code::Unauthenticated.problem(message));
            }
        }
    }
}

/// Takes a renewed certificate, unless it is from a replica that has yet to hear of a rotation.
pub(super) fn renew(
    (identity, store): (&watch::Sender<Identity>, &Store),
    certificate: &Blob,
) -> Result<()> {
    let renewed = change(identity, store, |known| {
        pki::is_issued_by(&certificate.0, &known.authority)
            .then(|| known.under(&known.authority, certificate))
    });
    if renewed? {
        tracing::info!("renewed the certificate");
    }
    Ok(())
}

/// Stores and then uses what `next` makes of the identity. Connections take turns in this.
fn change(
    identity: &watch::Sender<Identity>,
    store: &Store,
    next: impl FnOnce(&Identity) -> Option<Identity>,
) -> Result<bool> {
    let mut outcome = Ok(());
    let apply = |known: &mut Identity| {
        let Some(next) = next(known) else {
            return false;
        };
        outcome = known.check_same_key(&next).and_then(|()| next.save(store));
        if outcome.is_ok() {
            *known = next;
        }
        outcome.is_ok()
    };
    let changed = block_in_place(|| identity.send_if_modified(apply));
    outcome.map(|()| changed)
}
