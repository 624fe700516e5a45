//! Tells a node what has become of each secret, and gives its runs the new values.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use stockade_protocol::{
    link::{Call, Feature},
    quic::Channel,
    secrets::{FromHolder, ToHolder},
};

use crate::{
    error::Result,
    fleet::Link,
    secret_changes::{Catalog, SecretChanges},
};

const PAUSE: Duration = Duration::from_secs(1);
const STANDINGS_IN_A_FRAME: usize = 1000;

/// Goes on for as long as the node is connected. After a failure it starts from the beginning.
pub(super) async fn attend(changes: &SecretChanges, link: &Link) -> Infallible {
    while link.facts.has(Feature::Secrets) {
        let Err(error) = converse(changes, link).await;
        if link.connection.close_reason().is_none() {
            tracing::warn!(node = link.node.name, %error, "a node's secrets were not kept up to date");
        }
        tokio::time::sleep(PAUSE).await;
    }
    pending().await
}

async fn converse(changes: &SecretChanges, link: &Link) -> Result<Infallible> {
    let mut channel = Channel::open(&link.connection, Call::Secrets).await?;
    let (mut catalogs, mut sent) = (changes.watch(), Arc::<Catalog>::default());
    catalogs.mark_changed();
    loop {
        let message = tokio::select! {
            Ok(()) = catalogs.changed() => None,
            message = channel.reader.expect::<FromHolder>() => Some(message?),
        };
        match message {
            None => {
                let catalog = catalogs.borrow_and_update().clone();
                send_difference(&mut channel, &sent, &catalog).await?;
                sent = catalog;
            }
            Some(FromHolder::Want { run, name }) => {
                let value = changes.value_for(link, run, &name).await?;
                channel.send(ToHolder::Value(value)).await?;
            }
            Some(FromHolder::Applied(number)) => {
                link.note_applied_secrets(number.min(sent.number));
                changes.fleet.links.announce_change(link);
            }
        }
    }
}

async fn send_difference(channel: &mut Channel, old: &Catalog, new: &Catalog) -> Result<()> {
    let mut changed = new.standings.clone();
    changed.retain(|name, standing| old.standings.get(name) != Some(&*standing));
    for some in Vec::from_iter(changed).chunks(STANDINGS_IN_A_FRAME) {
        let standings = some.iter().cloned().collect();
        channel.send(ToHolder::Standings(standings)).await?;
    }
    Ok(channel.send(ToHolder::Confirm(new.number)).await?)
}
