//! The real rollout and sync logic, under a seeded network that loses, repeats, reorders and
//! forges messages, with restarts, failing disks, stale replicas and restores from backup.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use stockade_policy::PolicyFolder;
use stockade_protocol::{
    bundle::{PublicKey, SignedBundle},
    sync::PolicySync,
};

use super::*;

const NODES: [&str; 4] = ["a", "b", "c", "d"];

#[test]
fn no_revision_goes_backwards_and_nothing_unverified_activates() {
    let mut seen = BTreeMap::new();
    for seed in 0..12 {
        let mut world = World::new(seed);
        (0..400).for_each(|_| world.step());
        world.heal();
        for (what, count) in world.seen {
            *seen.entry(what).or_insert(0) += count;
        }
    }
    for what in [
        "activated",
        "refused",
        "forged",
        "made live",
        "rolled back",
        "overtaken",
        "restarted",
    ] {
        assert!(
            seen.get(what) >= Some(&5),
            "too little was {what}: {seen:?}"
        );
    }
}

#[derive(Clone)]
enum Message {
    Bundle(SignedBundle),
    Trial(Trial),
    Status(Seal, Option<TrialVerdict>),
}

struct Node {
    sync: PolicySync,
    disk: (PublicKey, Option<SignedBundle>),
    active: Option<Seal>,
}

struct World {
    seed: u64,
    rng: SmallRng,
    now: Timestamp,
    state: FleetState,
    /// Earlier states: what a stale replica sends from, and what a backup holds.
    past: Vec<FleetState>,
    contents: BTreeMap<String, Vec<u8>>,
    /// Every seal that the control plane made, with the nodes that may hold it.
    issued: Vec<(Seal, BTreeSet<String>)>,
    nodes: BTreeMap<&'static str, Node>,
    network: Vec<(&'static str, Message)>,
    seen: BTreeMap<&'static str, usize>,
}

/// A folder that canaries reject if it is `harmful`.
fn content(name: u32, harmful: bool) -> Vec<u8> {
    let file = format!("{}{name}.toml", if harmful { "harmful" } else { "fine" });
    let files = [
        (file.as_str(), "[tasks.shell]"),
        (
            "main.cedar",
            r#"permit (principal, action == Action::"run", resource);"#,
        ),
    ];
    serde_json::to_vec(&PolicyFolder::from_files(files).unwrap()).unwrap()
}

impl World {
    fn new(seed: u64) -> Self {
        let (now, first) = (Timestamp::UNIX_EPOCH, content(0, false));
        let digest = Blob::sha256(&first);
        let state = FleetState::new(
            SigningKey::generate().unwrap(),
            digest.clone(),
            Origin::automatic(now, ""),
        )
        .unwrap();
        let key = state.signing_key().unwrap().public();
        let node = || Node {
            sync: PolicySync::new(key.clone()),
            disk: (key.clone(), None),
            active: None,
        };
        let mut world = Self {
            seed,
            rng: SmallRng::seed_from_u64(seed),
            now,
            state,
            past: Vec::new(),
            contents: [(digest.hex(), first)].into(),
            issued: Vec::new(),
            nodes: NODES.map(|name| (name, node())).into(),
            network: Vec::new(),
            seen: BTreeMap::new(),
        };
        world.commit();
        world
    }

    fn step(&mut self) {
        self.now += SignedDuration::from_secs(1);
        let node = *NODES.choose(&mut self.rng).unwrap();
        match self.rng.random_range(0..100) {
            0..4 => self.push(node),
            4 => drop(self.state.rotate(
                SigningKey::generate().unwrap(),
                Origin::automatic(self.now, ""),
            )),
            5 => self.restore(),
            6..9 => self.restart(node),
            9..12 => self.forge(node),
            12..16 => {
                let stale = self.past.choose(&mut self.rng).unwrap().clone();
                self.direct(node, &stale);
            }
            16..40 => self.direct(node, &self.state.clone()),
            _ if self.network.is_empty() => {}
            fate => {
                let (node, message) = self
                    .network
                    .swap_remove(self.rng.random_range(0..self.network.len()));
                if fate < 45 {
                    self.network.push((node, message.clone()));
                }
                if fate < 90 {
                    self.deliver(node, message, fate != 50);
                }
            }
        }
        self.state.expire(self.now).unwrap();
        self.commit();
    }

    /// With a sound network, every node reaches the one stable revision.
    fn heal(&mut self) {
        self.network.clear();
        for _ in 0..6 {
            for node in NODES {
                self.direct(node, &self.state.clone());
                while !self.network.is_empty() {
                    let (node, message) = self.network.remove(0);
                    self.deliver(node, message, true);
                    self.commit();
                }
            }
        }
        assert!(self.state.canary().is_none(), "seed {}", self.seed);
        for node in self.nodes.values() {
            assert_eq!(
                node.active.as_ref(),
                Some(self.state.stable()),
                "seed {}",
                self.seed
            );
        }
    }

    fn commit(&mut self) {
        let entries = self.state.take_unsaved();
        if entries.is_empty() {
            return;
        }
        if entries.iter().any(|entry| entry.stage == Stage::RolledBack) {
            self.note("rolled back");
        }
        assert!(
            !self.is_harmful(self.state.stable()),
            "seed {}: a harmful revision went live",
            self.seed
        );
        self.issued
            .push((self.state.stable().clone(), NODES.map(String::from).into()));
        self.issued.extend(
            self.state
                .canary()
                .map(|canary| (canary.seal.clone(), canary.plan.nodes.clone())),
        );
        self.past.push(self.state.clone());
    }

    fn push(&mut self, canary: &str) {
        let plan = self.rng.random_bool(0.7).then(|| CanaryPlan {
            team: None,
            nodes: [canary, NODES.choose(&mut self.rng).unwrap()]
                .map(String::from)
                .into(),
            tasks: Vec::new(),
        });
        let content = content(self.rng.random(), plan.is_some() && self.rng.random());
        let digest = Blob::sha256(&content);
        self.contents.insert(digest.hex(), content);
        let busy = self.state.canary().is_some();
        assert_eq!(
            self.state
                .push(digest, Origin::automatic(self.now, ""), plan)
                .is_err(),
            busy
        );
    }

    /// A backup is of use only if it is no older than the signing key.
    fn restore(&mut self) {
        self.past
            .retain(|past| past.successions == self.state.successions);
        self.state = self.past.choose(&mut self.rng).unwrap().clone();
    }

    fn restart(&mut self, name: &'static str) {
        let node = self.nodes.get_mut(name).unwrap();
        if let (key, Some(stored)) = node.disk.clone() {
            let (sync, active) = PolicySync::resume(key, stored);
            assert_eq!(
                Some(active.unwrap().seal),
                node.active,
                "seed {}: a restart lost a revision",
                self.seed
            );
            node.sync = sync;
            self.note("restarted");
        }
    }

    fn forge(&mut self, node: &'static str) {
        let mut bundle = self.bundle(node, &self.state);
        match self.rng.random_range(0..3) {
            0 => bundle.content = content(0, true).into(),
            1 => bundle.seal.revision += 1000,
            _ => {
                let foreign = SigningKey::load(&SigningKey::generate().unwrap()).unwrap();
                bundle.seal = foreign.seal(1000, bundle.seal.digest);
                bundle.successions.push(foreign.hand_over(foreign.public()));
            }
        }
        self.network
            .push((node, Message::Status(bundle.seal.clone(), None)));
        self.network.push((node, Message::Bundle(bundle)));
        self.note("forged");
    }

    fn bundle(&self, node: &str, state: &FleetState) -> SignedBundle {
        let seal = state.target(node).clone();
        SignedBundle {
            content: self.contents[&seal.digest.hex()].clone().into(),
            successions: state.successions.clone(),
            seal,
        }
    }

    /// A round of a replica's link to a node.
    fn direct(&mut self, node: &'static str, state: &FleetState) {
        let held = self.nodes[node].active.clone();
        if held.as_ref() != Some(state.target(node)) {
            self.network
                .push((node, Message::Bundle(self.bundle(node, state))));
        }
        self.network
            .extend(state.trial(node).map(|trial| (node, Message::Trial(trial))));
        self.network
            .extend(held.map(|held| (node, Message::Status(held, None))));
    }

    fn deliver(&mut self, name: &'static str, message: Message, disk_works: bool) {
        match message {
            Message::Bundle(bundle) => self.offer(name, bundle, disk_works),
            Message::Trial(Trial { seal, .. }) => {
                if self.nodes[name].active.as_ref() == Some(&seal) {
                    let failure = self.is_harmful(&seal).then(|| "it is harmful".into());
                    let verdict = TrialVerdict {
                        seal: seal.clone(),
                        failure,
                    };
                    self.network
                        .push((name, Message::Status(seal, Some(verdict))));
                }
            }
            Message::Status(held, verdict) => {
                let before = self.state.newest();
                self.state.overtake(name, &held, self.now).unwrap();
                assert!(
                    self.state.newest() < 1000,
                    "seed {}: a forged seal was believed",
                    self.seed
                );
                if self.state.newest() != before {
                    self.note("overtaken");
                }
                let tried = self.state.canary().map(|canary| canary.seal.clone());
                verdict.inspect(|verdict| self.state.judge(name, verdict, self.now).unwrap());
                if tried.as_ref() == Some(self.state.stable()) {
                    self.note("made live");
                }
            }
        }
    }

    fn offer(&mut self, name: &'static str, bundle: SignedBundle, disk_works: bool) {
        let (Node { sync, disk, active }, seed) = (self.nodes.get_mut(name).unwrap(), self.seed);
        let content = bundle.content.clone();
        let accepted = sync.offer(bundle, |verified| {
            disk_works
                .then(|| *disk = (verified.signer().clone(), Some(verified.signed().clone())))
                .ok_or("full".into())
        });
        let Ok(accepted) = accepted else {
            return self.note("refused");
        };
        let seal = accepted.seal;
        let forward = |old: &Seal| old.revision < seal.revision || *old == seal;
        assert!(
            active.as_ref().is_none_or(forward),
            "seed {seed}: {name} went backwards"
        );
        let meant_for_it = self
            .issued
            .iter()
            .any(|(issued, nodes)| *issued == seal && nodes.contains(name));
        assert!(
            meant_for_it,
            "seed {seed}: {name} activated what was not issued to it"
        );
        assert_eq!(content, self.contents[&seal.digest.hex()], "seed {seed}");
        *active = Some(seal);
        self.note("activated");
    }

    fn is_harmful(&self, seal: &Seal) -> bool {
        String::from_utf8_lossy(&self.contents[&seal.digest.hex()]).contains("harmful")
    }

    fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }
}
