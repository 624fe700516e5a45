//! A node that keeps its link and follows the policy. It stores nothing and runs no suite.

use std::{convert::Infallible, sync::Arc, time::Instant};

use parking_lot::Mutex;
use stockade_protocol::{
    backoff::Backoff,
    link::{NodeStatus, ToNode, ToReplica},
    pki::JoinToken,
    quic::Channel,
    sync::PolicySync,
};
use tokio::sync::Semaphore;

use crate::simulated::{Identity, Result};

pub struct Node {
    identity: Identity,
    sync: Arc<Mutex<PolicySync>>,
    status: NodeStatus,
    /// Gets a permit for each revision that this node takes.
    taken: Arc<Semaphore>,
}

impl Node {
    pub async fn enrol(token: &JoinToken, taken: Arc<Semaphore>) -> Result<Self> {
        let (identity, signing_key) = Identity::enrol(token).await?;
        Ok(Self {
            identity,
            sync: Arc::new(Mutex::new(PolicySync::new(signing_key))),
            status: NodeStatus::default(),
            taken,
        })
    }

    /// Stays connected, with a real node's pauses between attempts.
    pub async fn serve(mut self) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            self.status.edition = 0;
            if let Ok((connection, link)) = self.identity.connect(self.status.clone()).await {
                let since = Instant::now();
                let Err(error) = self.follow(link).await;
                if connection.close_reason().is_none() {
                    eprintln!("a node gave its link up: {error}");
                }
                backoff.connection_lasted(since.elapsed());
            }
            backoff.wait().await;
        }
    }

    async fn follow(&mut self, mut link: Channel) -> Result<Infallible> {
        loop {
            match link.reader.expect().await? {
                ToNode::Directive(directive) => self.status.edition = directive.edition,
                ToNode::Bundle(bundle) => {
                    let sync = Arc::clone(&self.sync);
                    let offer = move || {
                        let active = sync.lock().offer(bundle, |_| Ok(()));
                        active.map(|active| active.seal)
                    };
                    let seal = tokio::task::spawn_blocking(offer).await??;
                    if self.status.seal.replace(seal) != self.status.seal {
                        self.taken.add_permits(1);
                    }
                }
                ToNode::Certificate(_) | ToNode::Recorded(_) => continue,
            }
            link.send(ToReplica::Status(self.status.clone())).await?;
        }
    }
}
