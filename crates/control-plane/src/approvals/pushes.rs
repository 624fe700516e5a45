//! Holds back a revision that grants more, until a second person has agreed.
//!
//! The first attempt makes a request and fails. The same author's next attempt at the same change
//! uses the agreement up. Changes to other files may come in between.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use stockade_policy::{Change, Direction, PolicyFolder, PolicySet};
use stockade_protocol::{Blob, Code, approval::Matter, link::Requester, run::RunId};

use super::queue::{Approvals, standing_key, too_many};
use crate::{
    error::{Error, Result},
    state::{Content, Snapshot},
    store::Transaction,
    wire::{Approval, ApprovalState},
};

/// From the request until it must have been both approved and pushed.
const TIME_TO_PUSH: Duration = Duration::from_secs(86_400);
/// The changes that one request can list. To cut the list would hide part of what is agreed to.
const MOST_LISTED_BYTES: usize = 1 << 20;
const MOST_NAMED_FILES: usize = 20;

/// The rule that a revision which grants more needs a member of `group`, if there is one.
pub(crate) struct SecondPerson {
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) group: Option<String>,
}

/// Leave to make one revision, with the key of the agreement that it rests on.
pub(crate) struct Leave(Option<String>);

impl Leave {
    /// Call this in the transaction that makes the revision.
    pub(crate) fn spend(&self, transaction: &mut Transaction<'_>) {
        self.0.iter().for_each(|key| transaction.delete(key));
    }
}

impl SecondPerson {
    /// Leave for `author` to replace the live revision of `now` with `content`.
    pub(crate) async fn leave(
        &self,
        author: &str,
        now: &Snapshot,
        content: &Content,
        policies: &Arc<PolicySet>,
    ) -> Result<Leave> {
        let Some(group) = &self.group else {
            return Ok(Leave(None));
        };
        let (old, new) = (now.stable.policies.clone(), Arc::clone(policies));
        let gains = tokio::task::spawn_blocking(move || gains(old.as_deref(), &new)).await?;
        if gains.is_empty() {
            return Ok(Leave(None));
        }
        let live = Content::load(&self.approvals.store, &now.state.stable().digest.hex()).await?;
        let matter = matter(group, &gains, &live.folder()?, &content.folder()?)?;
        let key = standing_key(&matter.digest(&[author]));
        let earlier = self.approvals.standing(&key).await?;
        match earlier.filter(|earlier| Timestamp::now() < earlier.expires) {
            Some(earlier) if earlier.state == ApprovalState::Approved => Ok(Leave(Some(key))),
            Some(earlier) if earlier.state == ApprovalState::Denied => Err(denied(&earlier)),
            Some(earlier) => Err(waits(group, earlier.id)),
            None => Err(waits(group, self.request(author, matter, &key).await?)),
        }
    }

    async fn request(&self, author: &str, matter: Matter, key: &str) -> Result<RunId> {
        let (id, now) = (RunId::generate(), Timestamp::now());
        let request = Approval {
            id,
            state: ApprovalState::Pending,
            matter,
            caller: Requester {
                name: author.to_owned(),
                groups: Vec::new(),
                via: None,
            },
            run: None,
            task: None,
            node: None,
            policies: BTreeSet::new(),
            asked: now,
            expires: now + TIME_TO_PUSH,
            answer: None,
            covered_by: None,
            may_answer: false,
            is_own: false,
        };
        let added = (self.approvals).add(&request, |transaction| transaction.put(key, &id));
        match added.await? {
            true => Ok(id),
            false => Err(Error::busy(too_many(author))),
        }
    }
}

/// A line for all that `new` may grant and `old` did not, and for each invariant that it drops.
fn gains(old: Option<&PolicySet>, new: &PolicySet) -> Vec<String> {
    let Some(old) = old else {
        return vec!["? anything: the live revision cannot be loaded for comparison".into()];
    };
    let line = |change: Change| match &change.task {
        Some(task) => format!("task {task}: {change}"),
        None => change.to_string(),
    };
    let difference = old.diff(new);
    let changes = difference.changes.into_iter();
    let gains = changes.filter(|change| change.direction != Direction::Less);
    let dropped = difference.removed.iter().filter(|it| it.is_invariant());
    gains
        .map(line)
        .chain(dropped.map(ToString::to_string))
        .collect()
}

fn matter(group: &str, gains: &[String], old: &PolicyFolder, new: &PolicyFolder) -> Result<Matter> {
    let listed = gains.join("\n");
    if listed.len() > MOST_LISTED_BYTES {
        let message = format!(
            "this change grants more in {} ways, too many to show to a second person",
            gains.len()
        );
        return Err(Error::invalid(message).hint("push it in parts"));
    }
    let (old, new) = (old.files(), new.files());
    let changed: BTreeMap<_, _> = (old.keys().chain(new.keys()))
        .filter(|name| old.get(*name) != new.get(*name))
        .map(|name| {
            (
                name.as_str(),
                new.get(name).map(|it| Blob::sha256(it).hex()),
            )
        })
        .collect();
    let mut names: Vec<_> = changed.keys().copied().take(MOST_NAMED_FILES).collect();
    names.extend((changed.len() > names.len()).then_some("…"));
    let digest = Blob::sha256(&serde_json::to_vec(&changed)?).hex();
    let details = [("gains", gains.len().to_string()), ("sha256", digest)];
    Ok(Matter {
        action: "push".into(),
        resource: names.join(", "),
        details: details.map(|(key, value)| (key.to_owned(), value)).into(),
        content: Some(listed),
        groups: [group.to_owned()].into(),
    })
}

fn waits(group: &str, id: RunId) -> Error {
    let message = format!("this change grants more, so another member of `{group}` must agree");
    Error::conflict(message)
        .with_code(Code::Denied)
        .hint(format_args!(
            "have them run `stockade approvals approve {id}`, and then repeat this command"
        ))
}

fn denied(request: &Approval) -> Error {
    let answer = request.answer.iter();
    let by: String = answer
        .map(|it| format!(" by {}: {:?}", it.by, it.reason))
        .collect();
    Error::conflict(format_args!("this change grants more, and was denied{by}"))
        .with_code(Code::Denied)
        .hint("change the folder, and push it again")
}
