//! Images ahead of runs: fetching a revision's, and telling replicas which the node holds.

use std::{cmp::Reverse, collections::BTreeSet, convert::Infallible, sync::Arc};

use stockade_image::{Held, Login, Remote};
use stockade_policy::{Caller, ImageName, ImageRef, Node};
use stockade_protocol::{
    Code, Problem,
    frame::FrameError,
    link::{Fetch, RunFrame, ToNode},
    quic::Channel,
};

use super::agent::{Agent, Link};

const MOST_IMAGES: usize = 256;
const MOST_TAGS: usize = 4;

/// Keeps [`Agent::images`] in step with the store.
pub(super) async fn keep_listing(agent: &Agent) -> Infallible {
    if let Some(store) = agent.runner.image_store() {
        let mut changes = store.changes();
        loop {
            match tokio::task::block_in_place(|| store.list()) {
                Ok(held) => drop(agent.images.send_replace(references(held))),
                Err(error) => tracing::warn!(%error, "cannot list the images"),
            }
            if changes.changed().await.is_err() {
                break;
            }
        }
    }
    std::future::pending().await
}

/// An upload is left out: it is one caller's, and no request can name it.
fn references(mut held: Vec<Held>) -> BTreeSet<String> {
    held.retain(|image| image.name != ImageName::upload());
    held.sort_by_key(|image| Reverse(image.used));
    let mut references = BTreeSet::new();
    for Held {
        name, digest, tags, ..
    } in held.into_iter().take(MOST_IMAGES)
    {
        references.insert(format!("{name}@{digest}"));
        references.extend(
            tags.iter()
                .take(MOST_TAGS)
                .map(|tag| format!("{name}:{tag}")),
        );
    }
    references
}

/// Answers a [`Fetch`]. It is given up when the replica ends the stream.
pub(super) async fn answer(
    agent: &Agent,
    link: &Link,
    asked: Fetch,
    mut channel: Channel,
) -> Result<(), FrameError> {
    let fetched = tokio::select! {
        fetched = fetch(agent, link, &asked) => fetched,
        () = secret_ended(agent, &asked) => Err(Code::Denied.problem("its registry's secret was removed")),
        _ = channel.reader.next::<ToNode>() => return Ok(()),
    };
    let Err(problem) = fetched else {
        tracing::info!(image = %asked.image, "fetched an image ahead");
        return Ok(());
    };
    tracing::warn!(image = %asked.image, %problem, "cannot fetch an image ahead");
    channel.send(RunFrame::Declined(problem.message)).await
}

/// Completes when the use of the secret for the image's registry is ended.
async fn secret_ended(agent: &Agent, asked: &Fetch) {
    let active = agent.policy.watch().borrow().clone();
    let policies = active.as_ref().map(|active| &active.policies);
    match policies.and_then(|policies| policies.image_secret(&asked.image.name())) {
        Some(name) => agent.secrets.await_end(name).await,
        None => std::future::pending().await,
    }
}

/// The node's own revision decides, as for a run, with the caller left open.
async fn fetch(agent: &Agent, link: &Link, asked: &Fetch) -> Result<(), Problem> {
    let labels = link
        .directive
        .borrow()
        .as_ref()
        .map(|directive| directive.labels.clone());
    let active = agent.policy.watch().borrow().clone();
    let (labels, active) = labels
        .zip(active)
        .ok_or_else(|| Code::Busy.problem("the node has not caught up"))?;
    let (node, policies) = (
        Node {
            name: agent.id.clone(),
            labels,
        },
        active.policies,
    );
    let task = policies.task(Some(&asked.task))?;
    let permitted = |image: &ImageRef| match policies.may_use_image(task, image, Some(&node)) {
        true => Ok(()),
        false => Err(Code::Denied.problem(format_args!("no policy permits {image} on this node"))),
    };
    let own = task.image.as_ref().filter(|own| **own == asked.image);
    let Some(image @ ImageRef::Registry { name, tag, digest }) = own else {
        return Err(Code::Invalid.problem("the node's revision gives the task another image"));
    };
    permitted(image)?;
    let login = match &asked.secret {
        Some(secret) => Login::secret(&String::from_utf8_lossy(&secret.0)),
        None => Login::None,
    };
    let caller = Caller {
        name: "(stockade)".into(),
        groups: Vec::new(),
    };
    let decider = policies.decider(Some(&task.name), &caller, &node)?;
    let remote = Remote::new(name, login, Arc::clone(&agent.outside), Some(decider))?;
    let digest = match digest {
        Some(digest) => digest.clone(),
        None => remote.resolve(tag.as_deref().unwrap_or_default()).await?,
    };
    permitted(&image.clone().pinned(digest.clone()))?;
    agent.runner.fetch_image(&remote, &digest).await.map(drop)
}
