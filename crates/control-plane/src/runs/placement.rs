//! Chooses a run's node.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use stockade_policy::{LimitRule, Node, Refusal, Task};
use stockade_protocol::{
    Code,
    link::{Assignment, Feature, Health, NodeFacts},
    run::{RunResult, Status},
};
use tokio::time::Instant;

use super::{fairness::Turn, service::Runs, standing};
use crate::{
    error::{Error, Result},
    fleet::{Fleet, Kind, Link, Slot},
    state::{SharedState, Snapshot},
    wire::NodeState,
};

pub(super) enum Placement {
    /// Room on a node, and the revision that the node should hold.
    Node(Slot, u64),
    /// No node would run it.
    Refused(Box<RunResult>),
}

impl Runs {
    /// Finds the least loaded node that is ready, has the labels and features and is permitted, waiting if need be.
    ///
    /// One that holds the run's image comes before those that do not.
    ///
    /// A node that has lately failed to start such a run gets it only if no other ready node may take
    /// it. One that has declined this very run comes after those that have not.
    ///
    /// To wait, the run needs a place in the queue. With `is_queued` it has one already.
    pub(super) async fn place(
        &self,
        assignment: &Assignment,
        turn: &Turn,
        declined_by: &[String],
        is_queued: bool,
        deadline: Instant,
    ) -> Result<Placement> {
        turn.released();
        let mut search = Search {
            turn,
            state: &self.state,
            fleet: &self.fleet,
            assignment,
            kind: Kind::of(assignment),
            declined_by,
            has_passed_over: false,
            snapshot: self.state.refresh().await?,
            refusals: HashMap::new(),
        };
        if let Some(placement) = search.attempt(self.fleet.links.all()) {
            return Ok(placement);
        }
        if let Some(refusal) = search.hopeless().await? {
            return Ok(refusal);
        }
        let _queued = (!is_queued).then(|| turn.join_queue()).transpose()?;
        let found = async {
            let _waiting = turn.wait();
            self.fleet.links.until(|links| search.attempt(links)).await
        };
        if let Ok(placement) = tokio::time::timeout_at(deadline, found).await {
            return Ok(placement);
        }
        let late = || {
            let message = match home(assignment) {
                Some(node) => {
                    format!("only {node} has the snapshot, and it did not become free in time")
                }
                None => "no node became free in time".to_owned(),
            };
            Error::busy(message).hint("see `stockade fleet list`")
        };
        search.hopeless().await?.ok_or_else(late)
    }
}

/// The only node that can restore the run's snapshot, if there is such a one.
fn home(assignment: &Assignment) -> Option<&str> {
    assignment.origin.as_ref()?.only_node()
}

struct Search<'a> {
    state: &'a SharedState,
    fleet: &'a Fleet,
    assignment: &'a Assignment,
    turn: &'a Turn,
    kind: Kind,
    declined_by: &'a [String],
    /// Whether a node was left out in favour of others. Any change to those may then let it in.
    has_passed_over: bool,
    snapshot: Arc<Snapshot>,
    /// Policy's answer for each node that was asked about under this snapshot.
    refusals: HashMap<String, Option<Refusal>>,
}

impl Search<'_> {
    /// Takes room on one of these nodes, or else lets other teams' runs know which it cannot use.
    fn attempt(&mut self, links: Vec<Arc<Link>>) -> Option<Placement> {
        let had_room: Vec<_> = links.iter().map(|link| link.has_room()).collect();
        let mut left_to_others = HashSet::new();
        let placement = self.choose(links.clone(), &mut left_to_others);
        match placement {
            Some(Placement::Node(..)) => self.turn.served(),
            Some(Placement::Refused(_)) => {}
            None => self
                .turn
                .has_seen(links.iter().zip(had_room).map(|(link, had_room)| {
                    let node = link.node.name.as_str();
                    (
                        node,
                        had_room && link.has_room() && !left_to_others.contains(node),
                    )
                })),
        }
        placement
    }

    fn choose(
        &mut self,
        mut links: Vec<Arc<Link>>,
        left_to_others: &mut HashSet<String>,
    ) -> Option<Placement> {
        let current = self.state.snapshot();
        if !Arc::ptr_eq(&current, &self.snapshot) {
            self.snapshot = Arc::clone(&current);
            self.refusals.clear();
        }
        let Assignment {
            id,
            request,
            requester,
            ..
        } = self.assignment;
        let task = request.task_name();
        if let Some(message) = current.state.stops(requester, task) {
            let result = RunResult::refused(
                *id,
                task,
                "",
                current.state.stable().revision,
                Status::Denied,
                message,
            );
            return Some(Placement::Refused(Box::new(result)));
        }
        if self.has_passed_over {
            links = self.fleet.links.all();
        }
        // Room comes first, so that a full fleet does not cost a decision for each node.
        links.retain(|link| link.has_room() && self.is_candidate(link));
        let now = Instant::now();
        if links.iter().any(|link| self.is_paused(link, now)) && self.has_sound_node(now) {
            links.retain(|link| !self.is_paused(link, now));
            self.has_passed_over = true;
        }
        links.sort_by_cached_key(|link| {
            let declined = self.declined_by.iter().position(|id| *id == link.node.name);
            (declined, self.would_pull(link), link.pressure())
        });
        links.iter().find_map(|link| {
            let permitted = self.refusal(&link.node.now()).is_none();
            if permitted && self.turn.gives_way(&link.node.name) {
                left_to_others.insert(link.node.name.clone());
                return None;
            }
            let slot = permitted.then(|| self.fleet.links.reserve(link, *id))??;
            link.failed_starts.tried(&self.kind, now);
            Some(Placement::Node(
                slot,
                current.state.target(&link.node.name).revision,
            ))
        })
    }

    fn is_candidate(&self, link: &Link) -> bool {
        self.suits(link) && link.state(&self.snapshot) == NodeState::Ready
    }

    fn is_paused(&self, link: &Link, now: Instant) -> bool {
        link.failed_starts.is_paused(&self.kind, now)
    }

    /// Whether a node that has not failed such runs may take this one, now or once it has room.
    fn has_sound_node(&mut self, now: Instant) -> bool {
        self.fleet.links.all().iter().any(|link| {
            self.is_candidate(link)
                && !self.is_paused(link, now)
                && self.refusal(&link.node.now()).is_none()
        })
    }

    /// The refusal, if no node of the fleet could take the run even when connected and idle.
    async fn hopeless(&mut self) -> Result<Option<Placement>> {
        let links = self.fleet.links.all();
        if links
            .iter()
            .any(|link| self.suits(link) && self.refusal(&link.node.now()).is_none())
        {
            return Ok(None);
        }
        let Assignment { id, request, .. } = self.assignment;
        let (mut refused, mut lacking) = (None, None);
        for node in self.fleet.members().await? {
            if self.has_labels(&node) {
                let Some(refusal) = self.refusal(&node) else {
                    let facts = self.fleet.facts(&node.name).await?;
                    match facts.and_then(|facts| self.lacks(&node, &facts)) {
                        Some(feature) => lacking = Some(feature),
                        None => return Ok(None),
                    }
                    continue;
                };
                refused.get_or_insert((refusal, self.snapshot.state.target(&node.name).revision));
            }
        }
        if let Some(feature) = lacking {
            let message = format!(
                "no node that may take the run has the feature `{}`",
                feature.as_str()
            );
            return Err(Error::conflict(message).with_code(Code::Unavailable).hint(
                "upgrade a node, or run `stockade doctor` on one to see what its host lacks",
            ));
        }
        if let (Some(node), None) = (home(self.assignment), &refused) {
            let message = format!(
                "only {node} has the snapshot, and it has left the fleet or lacks the labels that the run asks for"
            );
            return Err(Error::conflict(message)
                .with_code(Code::Invalid)
                .hint("see `stockade fleet list`"));
        }
        let (refusal, revision) = refused.ok_or_else(|| match request.on.is_empty() {
            true => Error::conflict("the fleet has no node")
                .with_code(Code::Unavailable)
                .hint("add one with `stockade fleet invite`"),
            false => Error::conflict("no node has all the labels that the run asks for")
                .with_code(Code::Invalid)
                .hint("see `stockade fleet list`"),
        })?;
        let result = RunResult::from_refusal(*id, request.task_name(), "", revision, refusal);
        Ok(Some(Placement::Refused(Box::new(result))))
    }

    fn suits(&self, link: &Link) -> bool {
        self.has_labels(&link.node.now()) && self.lacks(&link.node.now(), &link.facts).is_none()
    }

    /// A feature that the run needs and the node does not have.
    fn lacks(&self, node: &Node, facts: &NodeFacts) -> Option<Feature> {
        let mut needed = Feature::needed_by(&self.assignment.request, self.task(node)).into_iter();
        needed.find(|feature| !facts.has(*feature))
    }

    /// Whether the run has an image that the node does not hold, or a snapshot that it did not save.
    fn would_pull(&self, link: &Link) -> bool {
        if let Some(origin) = &self.assignment.origin {
            return origin.record.about.node != link.node.name;
        }
        let task = self.task(&link.node.now());
        let image = self.assignment.request.image.as_ref();
        let image = image.or(task.and_then(|task| task.image.as_ref()));
        image.is_some_and(|image| !link.has_image(image))
    }

    /// The run's task, in the revision that the node should hold.
    fn task(&self, node: &Node) -> Option<&Task> {
        let policies = self.snapshot.target(&node.name).policies.as_ref()?;
        Some(
            policies
                .task(self.assignment.request.task.as_deref())
                .ok()?
                .as_ref(),
        )
    }

    /// Whether it has the run's labels, and its snapshot if no other node can get that.
    fn has_labels(&self, node: &Node) -> bool {
        let mut wanted = self.assignment.request.on.iter();
        wanted.all(|(name, value)| node.labels.get(name) == Some(value))
            && home(self.assignment).is_none_or(|home| home == node.name)
    }

    /// Only saves sending a run to a node that would refuse it: the node decides for itself.
    fn refusal(&mut self, node: &Node) -> Option<Refusal> {
        let Assignment {
            request, requester, ..
        } = self.assignment;
        let policies = self.snapshot.target(&node.name).policies.as_ref()?;
        let decider = || policies.decider(request.task.as_deref(), &requester.caller(), node);
        let asked = || request.task_request(LimitRule::LowerOnly);
        let ask = || (decider()?.with_any_verdict().assuming_approval()).admit(&asked());
        let by_policy = self.refusals.entry(node.name.clone());
        by_policy
            .or_insert_with(|| ask().err())
            .clone()
            .or_else(|| {
                let revision = self.snapshot.state.target(&node.name).revision;
                let failed = |health: &Health| standing::has_failed(health).then(|| health.clone());
                let link = self.fleet.links.get(&node.name)?;
                let health = link.judge_pass(revision, failed)?;
                standing::refusal(&health, policies, &decider().ok()?, &asked())
            })
    }
}
