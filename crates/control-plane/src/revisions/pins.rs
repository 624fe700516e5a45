//! Gives each tag of a pushed folder its digest, so that every node runs the same image.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_egress::Outside;
use stockade_image::{Login, Remote};
use stockade_policy::{HostName, ImageDigest, ImageRef, PolicyFolder, PolicySet, Proposal, Task};
use stockade_protocol::Code;

use crate::{
    error::{Context, Error, Result},
    secrets::Secrets,
};

const FILE: &str = "pushed-images.toml";
const HEADING: &str =
    "# Written by `stockade policy push`. The next push replaces this file.\n[image_pins]\n";
const AT_ONCE: usize = 8;
/// For one tag.
const PATIENCE: Duration = Duration::from_secs(30);

/// Looks tags up at their registries.
pub(crate) struct Pins {
    pub(crate) secrets: Arc<Secrets>,
    /// The fleet's own addresses, which no image's registry may be.
    pub(crate) servers: Vec<String>,
}

/// The digest of each tag.
pub(super) type Digests = BTreeMap<ImageRef, ImageDigest>;

fn is_ours(name: &str, bytes: &[u8]) -> bool {
    let first_line = HEADING.lines().next().unwrap_or_default();
    name == FILE && bytes.starts_with(first_line.as_bytes())
}

/// The folder without the file that an earlier push added.
pub(super) fn without_pins(folder: &PolicyFolder) -> Result<PolicyFolder> {
    let mut files = folder.files().clone();
    files.retain(|name, bytes| !is_ours(name, bytes));
    PolicyFolder::from_files(files).map_err(Error::invalid)
}

/// The pins of the `live` folder that a push leaves as they are. A team moves no tag that another's
/// task has, and the top's push does not depend on a tag that only the kept teams have.
pub(super) fn kept(live: &PolicyFolder, policies: Option<&PolicySet>, push: &Proposal) -> Digests {
    let file = live.files().get(FILE).filter(|bytes| is_ours(FILE, bytes));
    let text = String::from_utf8_lossy(file.map_or(&[], Vec::as_slice));
    let pin = |line: &str| {
        let (tag, digest) = line.trim_matches('"').split_once("\" = \"")?;
        Some((tag.parse().ok()?, digest.parse().ok()?))
    };
    let mut pins: Digests = text.lines().filter_map(pin).collect();
    pins.retain(|tag, digest| {
        let image = Some(tag.clone().pinned(digest.clone()));
        let tasks = policies.into_iter().flat_map(PolicySet::tasks);
        let mut users = tasks.filter(|task| task.image == image);
        let stays = |task: &Task| !push.replaces_task(&task.name);
        match push.team() {
            Some(_) => users.any(stays),
            None => users.all(stays),
        }
    });
    pins
}

impl Pins {
    /// The folder with a file of pins, if it needs one. `policies` is the folder, compiled.
    /// A tag that is neither `kept` nor `found` is looked up, and added to `found`.
    pub(super) async fn add(
        &self,
        folder: &PolicyFolder,
        policies: &PolicySet,
        kept: &Digests,
        found: &mut Digests,
    ) -> Result<Option<PolicyFolder>> {
        let tags = tags(policies)?;
        if tags.is_empty() {
            return Ok(None);
        }
        let outside = Outside::from_env().context("cannot set up the network")?;
        let servers = self.servers.iter().filter_map(|server| {
            let (host, port) = HostName::parse_with_port(server).ok()?;
            Some((host, port?))
        });
        let outside = Arc::new(Outside {
            control_plane: servers.collect(),
            ..outside
        });
        let mut unknown = tags.clone();
        unknown.retain(|tag| !kept.contains_key(tag) && !found.contains_key(tag));
        let lookups: Vec<_> = unknown
            .iter()
            .map(|image| self.resolve(image, policies, &outside))
            .collect();
        let digests: Vec<_> = stream::iter(lookups)
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        found.extend(unknown.into_iter().cloned().zip(digests));
        // A reference holds nothing that TOML would need escaped.
        let lines = tags.into_iter().filter_map(|image| {
            let digest = kept.get(image).or(found.get(image))?;
            Some(format!("\"{image}\" = \"{digest}\"\n"))
        });
        let text: String = [HEADING.to_owned()].into_iter().chain(lines).collect();
        let files = folder.files().clone().into_iter();
        let pinned = PolicyFolder::from_files(files.chain([(FILE.into(), text.into_bytes())]));
        pinned.map(Some).map_err(Error::invalid)
    }

    async fn resolve(
        &self,
        image: &ImageRef,
        policies: &PolicySet,
        outside: &Arc<Outside>,
    ) -> Result<ImageDigest> {
        let name = image.name();
        let failed = |cause: &dyn std::fmt::Display| {
            Error::invalid(format_args!("cannot resolve {image}: {cause}"))
        };
        let login = match policies.image_secret(&name) {
            None => Login::None,
            Some(secret) => {
                let value = self.secrets.value(secret).await?.ok_or_else(|| {
                    failed(&format_args!("its registry's secret {secret} is not set"))
                        .hint(format!("run `stockade secret set {secret}` first"))
                })?;
                Login::secret(&String::from_utf8_lossy(&value.0))
            }
        };
        let ask = async {
            let remote = Remote::new(&name, login, Arc::clone(outside), None)?;
            remote.resolve(image.tag().unwrap_or_default()).await
        };
        let late = || Err(Code::Unavailable.problem("the registry did not answer in time"));
        let digest = tokio::time::timeout(PATIENCE, ask)
            .await
            .unwrap_or_else(|_| late());
        digest.map_err(|problem| {
            let otherwise =
                "if the server cannot reach the registry, give the image as NAME@sha256:...";
            failed(&problem.message).hint(problem.hint.as_deref().unwrap_or(otherwise))
        })
    }
}

/// The tasks' tags that have no digest yet, and that policy could permit.
fn tags(policies: &PolicySet) -> Result<Vec<&ImageRef>> {
    let mut tags = BTreeMap::new();
    for task in policies.tasks() {
        let Some(image) = &task.image else { continue };
        if image.file().is_some() {
            let message = format!(
                "the image of the task `{}` is a path, which no node opens",
                task.name
            );
            return Err(Error::invalid(message)
                .hint("push the image to a registry, or have callers upload it with --image"));
        }
        if image.digest().is_none() {
            let is_permitted = tags.entry(image).or_insert(false);
            *is_permitted = *is_permitted || policies.may_use_image(task, image, None);
        }
    }
    tags.retain(|_, is_permitted| *is_permitted);
    Ok(tags.into_keys().collect())
}
