//! Revisions: pushing, rolling back, rotating the key that signs them, and their history.

mod canaries;
mod pins;

use std::sync::Arc;

use jiff::Timestamp;
use stockade_policy::PolicySet;
use stockade_protocol::{Code, bundle::SigningKey};

pub(crate) use self::pins::Pins;
use crate::{
    approvals::SecondPerson,
    audit::{Action, Log},
    error::{Error, Result},
    fleet::Links,
    names::check_name,
    state::{Content, Origin, REVISION, SharedState, Snapshot, revision_key},
    store::{Range, Store},
    wire::{Page, Progress, Push, Revision, Stage},
};

const MAX_MESSAGE_BYTES: usize = 4096;

/// Makes revisions, and says what became of them.
pub(crate) struct Revisions {
    store: Arc<Store>,
    state: Arc<SharedState>,
    links: Arc<Links>,
    audit: Arc<Log>,
    pins: Pins,
    second_person: SecondPerson,
}

impl Revisions {
    pub(crate) fn new(
        store: Arc<Store>,
        state: Arc<SharedState>,
        links: Arc<Links>,
        audit: Arc<Log>,
        pins: Pins,
        second_person: SecondPerson,
    ) -> Self {
        Self {
            store,
            state,
            links,
            audit,
            pins,
            second_person,
        }
    }

    /// Validates, signs and stores a folder. Once this returns, no new run is decided by an older one,
    /// except on the nodes that a canary has not reached.
    pub(crate) async fn push(&self, author: &str, push: Push) -> Result<Revision> {
        if push.message.len() > MAX_MESSAGE_BYTES {
            return Err(Error::invalid(format_args!(
                "a message can have at most {MAX_MESSAGE_BYTES} bytes"
            )));
        }
        push.commit
            .iter()
            .try_for_each(|commit| check_name("a commit", commit))?;
        let before = self.state.refresh().await?;
        let base = push.base.unwrap_or(before.state.newest());
        let folder = pins::without_pins(&push.folder)?;
        let mut content = Content::of(&folder)?;
        let mut policies = content.vet_pushed().await?;
        let too_old = self.too_old_for(&policies)?;
        if let Some(pinned) = self.pins.add(&folder, &policies).await? {
            content = Content::of(&pinned)?;
            policies = content.compile().await?;
        }
        let plan = push
            .canary
            .map(|percent| canaries::plan(&self.links, &before, &policies, percent))
            .transpose()?;
        let leave = (self
            .second_person
            .leave(author, &before, &content, &policies))
        .await?;
        let origin = Origin {
            commit: push.commit,
            ..origin(author, push.message)
        };
        let revision = self.state.update(|state, transaction| {
            if state.newest() != base {
                let message = format!(
                    "the newest revision is {}, and this push replaces {base}",
                    state.newest()
                );
                return Err(Error::conflict(message).hint(
                    "see what changed with `stockade policy history` and `stockade policy pull`",
                ));
            }
            leave.spend(transaction);
            content.save(transaction);
            state.push(content.digest.clone(), origin.clone(), plan.clone())
        });
        let revision = self.announce(Action::PolicyPushed, revision.await?).await?;
        Ok(Revision {
            too_old,
            ..revision
        })
    }

    /// The connected nodes that would refuse these policies. It is an error if that leaves none.
    fn too_old_for(&self, policies: &PolicySet) -> Result<Vec<String>> {
        let links = self.links.all();
        let old = links.iter().filter(|link| link.facts.features.is_empty());
        let old: Vec<_> = old.map(|link| link.node.name.clone()).collect();
        if old.is_empty() || !policies.is_too_new_for_first_nodes() {
            return Ok(Vec::new());
        }
        if old.len() < links.len() {
            return Ok(old);
        }
        let message = format!(
            "every connected node is too old for this folder: {}",
            old.join(", ")
        );
        Err(Error::conflict(message)
            .with_code(Code::Invalid)
            .hint("upgrade the nodes first"))
    }

    /// Makes the folder that a server is started with the fleet's, unless it is the one of the last
    /// start: a restart must not undo a push.
    pub(crate) async fn seed(&self, content: &Content) -> Result<()> {
        let seeded = self.state.update(|state, transaction| {
            let changed =
                state.seed.replace(content.digest.clone()).as_ref() != Some(&content.digest);
            if changed && state.stable().digest != content.digest {
                content.save(transaction);
                let origin =
                    Origin::automatic(Timestamp::now(), "The folder given with --policies changed");
                state.impose(content.digest.clone(), origin)?;
            }
            Ok(())
        });
        seeded.await
    }

    pub(crate) async fn roll_back(&self, author: &str, to: Option<u64>) -> Result<Revision> {
        let before = self.state.refresh().await?;
        let earlier = match to {
            Some(number) => self.revision(number).await?,
            None if before.state.canary().is_some() => {
                self.revision(before.state.stable().revision).await?
            }
            None => self.previous_content(&before).await?,
        };
        if earlier.stage != Stage::Released {
            return Err(Error::conflict(format_args!(
                "revision {} never passed its canaries",
                earlier.revision
            ))
            .with_code(Code::Invalid)
            .hint("to try it again, pull it and push it"));
        }
        let content = Content::load(&self.store, &earlier.digest).await?;
        let policies = content.compile().await?;
        let leave = (self
            .second_person
            .leave(author, &before, &content, &policies))
        .await?;
        let origin = Origin {
            commit: earlier.commit,
            ..origin(
                author,
                format!("Roll back to revision {}", earlier.revision),
            )
        };
        let revision =
            self.state.update(
                |state, transaction| match state.newest() == before.state.newest() {
                    true => {
                        leave.spend(transaction);
                        state.impose(content.digest.clone(), origin.clone())
                    }
                    false => Err(Error::conflict("another revision has just been made")
                        .hint("see `stockade policy history`")),
                },
            );
        self.announce(Action::PolicyRolledBack, revision.await?)
            .await
    }

    async fn previous_content(&self, now: &Snapshot) -> Result<Revision> {
        let current = now.state.stable().digest.hex();
        let recent = self
            .store
            .list::<Revision>(&Range::of(REVISION).last(1000))
            .await?;
        let previous = recent
            .into_iter()
            .find(|entry| entry.stage == Stage::Released && entry.digest != current);
        previous.ok_or_else(|| {
            Error::conflict("no recent revision has other content")
                .with_code(Code::Invalid)
                .hint("name one")
        })
    }

    pub(crate) async fn rotate_key(&self, author: &str) -> Result<Revision> {
        let (key, origin) = (
            SigningKey::generate()?,
            origin(author, "Rotate the signing key".into()),
        );
        let revision = self
            .state
            .update(|state, _| state.rotate(key.clone(), origin.clone()))
            .await?;
        self.announce(Action::SigningKeyRotated, revision).await
    }

    async fn announce(&self, action: Action, number: u64) -> Result<Revision> {
        let entry = self.revision(number).await?;
        self.audit
            .record(action, &entry.author, format!("revision {number}"))
            .await;
        Ok(entry)
    }

    pub(crate) async fn revision(&self, number: u64) -> Result<Revision> {
        let entry = self.store.get(&revision_key(number)).await?;
        entry.ok_or_else(|| Error::not_found(format_args!("there is no revision {number}")))
    }

    /// The policy folder of a revision.
    pub(crate) async fn content(&self, number: u64) -> Result<Content> {
        Content::load(&self.store, &self.revision(number).await?.digest).await
    }

    pub(crate) async fn history(&self, page: &Page) -> Result<Vec<Revision>> {
        let before = page.before.as_ref().map(|number| format!("{number:0>20}"));
        self.store
            .list(&Range::of(REVISION).before(before).last(page.size()))
            .await
    }

    pub(crate) async fn progress(&self, number: u64) -> Result<Progress> {
        // In this order, an entry that is still a canary has been so since before the snapshot.
        let snapshot = self.state.refresh().await?;
        let revision = self.revision(number).await?;
        let (done, waiting_for) = match snapshot.state.canary() {
            Some(canary) if revision.stage == Stage::Canary => (
                canary.passed.len(),
                canary
                    .plan
                    .nodes
                    .difference(&canary.passed)
                    .cloned()
                    .collect(),
            ),
            _ => {
                let (done, behind): (Vec<_>, Vec<_>) = self
                    .links
                    .all()
                    .into_iter()
                    .partition(|link| link.revision() >= Some(number));
                (
                    done.len(),
                    behind.iter().map(|link| link.node.name.clone()).collect(),
                )
            }
        };
        Ok(Progress {
            revision,
            done,
            waiting_for,
        })
    }
}

fn origin(author: &str, message: String) -> Origin {
    Origin {
        author: author.to_owned(),
        ..Origin::automatic(Timestamp::now(), message)
    }
}
