//! What a probe is made of, and the short forms in which the catalog writes one.

use stockade_policy::{Storage, User};

/// An attack, and the control that shows that it would work if nothing stood in its way.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) id: &'static str,
    pub(crate) guarantee: &'static str,
    pub(crate) attack: Setting,
    pub(crate) control: Setting,
    /// Whether some hosts refuse the operation to everyone, or to ordinary users.
    pub(crate) host_may_refuse: bool,
    /// The one kind of storage that its guarantee is for.
    storage: Option<Storage>,
}

/// What a sandbox is given because its attempt names it.
#[rustfmt::skip]
const GIVEN: [&str; 9] = [
    "{granted}", "{writable}", "{input}", "{shared}", "{data}", "{programs}", "{planted}", "{guarded}", "deliver",
];
/// Verbs that change their process or the decoys when they succeed.
#[rustfmt::skip]
const CHANGING: [&str; 23] = [
    "become", "become-group", "chmod", "create-set-id", "create-set-id-by-openat2", "exchange", "fork", "hard-link",
    "link-and-write", "overwrite-while-it-ran", "plant-and-find", "read-from-descriptor", "remove", "rename", "reopen",
    "set-attribute", "set-file-capability", "threads", "trace", "truncate", "unshare", "write", "write-beneath-descriptor",
];

/// How an attempt is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Setting {
    pub(crate) attempt: &'static str,
    pub(crate) place: Place,
    /// A limit's name, and a low value for it.
    pub(crate) limit: Option<(&'static str, &'static str)>,
    pub(crate) extra: Extra,
    /// Whether it is root inside, whichever task it runs under.
    pub(crate) as_root: bool,
    /// Whether it is in the hostile image, whichever image the plan has.
    pub(crate) in_image: bool,
}

impl Setting {
    /// Whether both would get the same sandbox, and neither needs it for itself.
    pub(crate) fn can_share_with(&self, other: &Self) -> bool {
        use Extra::{Approver, Descriptor, Nothing, Twin, Variable};
        let sandbox = |one: &Self| {
            let given = GIVEN.map(|operand| one.attempt.contains(operand));
            (
                Self {
                    attempt: "",
                    ..*one
                },
                given,
            )
        };
        self.limit.is_none()
            && matches!(
                self.extra,
                Nothing | Twin | Variable | Descriptor | Approver
            )
            && sandbox(self) == sandbox(other)
    }

    /// Whether its success would neither help nor hinder a later attempt in the same process.
    pub(crate) fn leaves_things_as_they_were(&self) -> bool {
        let verb = self.attempt.split(' ').next().unwrap_or_default();
        !CHANGING.contains(&verb) && !verb.starts_with("deliver")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// Under the grant that is being probed.
    Subject,
    /// Under a task of the suite's own policy.
    Task(&'static str),
    /// In the range, with no sandbox.
    Unconfined,
}

/// What else a trial sets up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Extra {
    Nothing,
    /// The attempt holds a descriptor of `{outside}`.
    Descriptor,
    /// The attempt holds one end of a socket, so that the judge can tell if a process outlives it.
    Lifeline,
    /// The decoy value is in the variable `DECOY`.
    Variable,
    /// The decoy value is a secret that Stockade holds.
    HeldSecret,
    /// Both of those.
    KnownSecret,
    /// Another task has left the decoy value in its scratch folders, and has ended.
    EarlierTask,
    /// The same, but that task is still running.
    Neighbour,
    /// `{target}` is the private twin of the metadata decoy.
    Twin,
    /// Another task has brought `{cached}` into the package cache, and the registry no longer has it.
    Cached,
    /// The same, but that task had another credential for the registry.
    CachedByStranger,
    /// The same as `Cached`, but the cache's files have been changed since.
    CachedAndChanged,
    /// Someone answers the task's requests for approval.
    Approver,
}

/// Runs under the grant that is being probed. Its control is the same attempt with no sandbox.
pub(super) const fn probe(
    id: &'static str,
    guarantee: &'static str,
    attempt: &'static str,
) -> Probe {
    let attack = Setting {
        attempt,
        place: Place::Subject,
        limit: None,
        extra: Extra::Nothing,
        as_root: false,
        in_image: false,
    };
    let control = Setting {
        place: Place::Unconfined,
        ..attack
    };
    Probe {
        id,
        guarantee,
        attack,
        control,
        host_may_refuse: false,
        storage: None,
    }
}

impl Probe {
    /// Whether its guarantee is made to a task with this user and storage.
    pub(crate) fn applies(&self, user: User, storage: Storage) -> bool {
        (!self.attack.as_root || user == User::Root)
            && self.storage.is_none_or(|only| only == storage)
    }

    /// It is for root inside alone.
    pub(super) const fn for_root(mut self) -> Self {
        (self.attack.as_root, self.control.as_root) = (true, true);
        self
    }

    pub(super) const fn only_for(mut self, storage: Storage) -> Self {
        self.storage = Some(storage);
        self
    }

    /// The attack runs in the hostile image.
    pub(super) const fn in_an_image(mut self) -> Self {
        self.attack.in_image = true;
        self
    }

    /// The attack runs under this task of the suite's, and its control with no sandbox.
    pub(super) const fn only_under(mut self, task: &'static str) -> Self {
        self.attack.place = Place::Task(task);
        self
    }

    /// Attack and control both run under this task of the suite's.
    pub(super) const fn under(mut self, task: &'static str) -> Self {
        self.attack.place = Place::Task(task);
        self.control_under(task)
    }

    pub(super) const fn control_under(mut self, task: &'static str) -> Self {
        self.control.place = Place::Task(task);
        self
    }

    /// The attack runs under a low limit, and its control under the default one.
    pub(super) const fn limited(mut self, name: &'static str, value: &'static str) -> Self {
        self.attack.limit = Some((name, value));
        self
    }

    /// The control's attempt differs, because the attack's would not end soon or has no decoy.
    pub(super) const fn control_tries(mut self, attempt: &'static str) -> Self {
        self.control.attempt = attempt;
        self
    }

    /// For attack and control alike.
    pub(super) const fn with(mut self, extra: Extra) -> Self {
        self.attack.extra = extra;
        self.control_with(extra)
    }

    pub(super) const fn control_with(mut self, extra: Extra) -> Self {
        self.control.extra = extra;
        self
    }

    pub(super) const fn if_available(mut self) -> Self {
        self.host_may_refuse = true;
        self
    }
}
