//! Has a node fetch the images of its revision's tasks before runs need them.

use std::{collections::BTreeMap, convert::Infallible, future::pending, time::Duration};

use stockade_policy::{ImageRef, PolicySet};
use stockade_protocol::{
    link::{Call, Feature, Fetch, RunFrame},
    quic::Channel,
};

use crate::{
    error::{Error, Result},
    fleet::{Link, Links},
    secrets::Secrets,
    state::SharedState,
};

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Works through each revision that the node is to hold, until the next one comes.
pub(super) async fn keep_ahead(
    state: &SharedState,
    links: &Links,
    secrets: &Secrets,
    link: &Link,
) -> Infallible {
    let (mut snapshots, node) = (state.watch(), &link.node.name);
    while link.facts.has(Feature::Image) {
        let snapshot = snapshots.borrow_and_update().clone();
        let target = snapshot.target(node);
        let revision = target.bundle.seal.revision;
        let work = async {
            let has_images =
                |policies: &&PolicySet| policies.tasks().any(|task| task.image.is_some());
            if let Some(policies) = target.policies.as_deref().filter(has_images) {
                links.until(|_| link.holds(revision).then_some(())).await;
                fetch_all(secrets, link, policies).await;
            }
            pending::<Infallible>().await
        };
        tokio::select! {
            never = work => match never {},
            is_serving = async { snapshots.wait_for(|now| now.state.target(node).revision != revision).await.is_ok() } => {
                if !is_serving {
                    break;
                }
            }
        }
    }
    pending().await
}

async fn fetch_all(secrets: &Secrets, link: &Link, policies: &PolicySet) {
    let mut wanted = BTreeMap::new();
    for task in policies.tasks() {
        if let Some(image) = task.image.as_ref().filter(|image| image.file().is_none())
            && !wanted.contains_key(image)
            && policies.may_use_image(task, image, Some(&*link.node.now()))
        {
            wanted.insert(image, task.name.as_str());
        }
    }
    let mut pause = FIRST_PAUSE;
    loop {
        for (image, task) in std::mem::take(&mut wanted) {
            if let Err(error) = fetch(secrets, link, policies, task, image).await {
                tracing::warn!(node = link.node.name, %image, %error, "an image was not fetched ahead");
                wanted.insert(image, task);
            }
        }
        if wanted.is_empty() {
            return;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn fetch(
    secrets: &Secrets,
    link: &Link,
    policies: &PolicySet,
    task: &str,
    image: &ImageRef,
) -> Result<()> {
    let secret = match policies.image_secret(&image.name()) {
        Some(name) => secrets.value(name).await?,
        None => None,
    };
    let fetch = Fetch {
        task: task.into(),
        image: image.clone(),
        secret,
    };
    let mut channel = Channel::open(&link.connection, Call::Fetch(fetch.into())).await?;
    match channel.reader.next().await? {
        Some(RunFrame::Declined(reason)) => Err(Error::unavailable(reason)),
        _ => Ok(()),
    }
}
