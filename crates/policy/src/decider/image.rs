//! The decisions about images, root, snapshots and exposed ports.

use stockade_switches::{Guard, is_on};

use super::Decider;
use crate::action::Action;
use crate::cedar::{Kind, Query};
use crate::decision::{Decision, Denial};
use crate::environment::User;
use crate::name::{ImageDigest, ImageName, ImageRef, composed};
use crate::party::Caller;

impl Decider {
    /// Whether the task may run in this image.
    pub fn use_image(&self, name: &ImageName, digest: &ImageDigest) -> Decision {
        let query = self.any_digest_of(name).with("digest", digest.as_str());
        self.decide_and_tell(&query, &format!("{name}@{digest}"), &[])
    }

    /// Whether the task may run in some image of this repository. Ask before contacting any host.
    pub fn may_use_image(&self, name: &ImageName) -> Result<(), Denial> {
        self.use_some_digest(name).map(drop)
    }

    /// Whether the task may be root inside this image.
    pub fn be_root(&self, image: &ImageName) -> Decision {
        self.decide_and_tell(&self.on(Action::BeRoot, image), image.as_str(), &[])
    }

    /// Whether the files of the task's sandbox, which runs in this image, may be saved.
    pub fn snapshot(&self, image: &ImageName) -> Decision {
        self.decide_and_tell(&self.on(Action::Snapshot, image), image.as_str(), &[])
    }

    /// Whether the owner of the task's sandbox, which runs in this image, may reach a port inside.
    pub fn expose(&self, image: &ImageName, port: u16) -> Decision {
        let resource = match *image == ImageName::host() {
            true => port.to_string(),
            false => format!("{port}@{image}"),
        };
        let decision = self.decide(&self.on(Action::Expose, image).with_port(port), &resource);
        self.told(Action::Expose, &resource, &[], decision)
    }

    /// Whether the task may start from a snapshot that `owner` took under the task `origin`.
    pub fn restore(&self, image: &ImageName, owner: &Caller, origin: &str) -> Decision {
        let unpermitted = |reason: &str, advice: &str| Denial {
            action: Action::Restore.to_string(),
            resource: image.to_string(),
            policies: Vec::new(),
            reason: reason.into(),
            advice: Some(advice.into()),
        };
        let Some(task) = self.slice().settings.tasks.get(&composed(origin)) else {
            let reason = "the task that the snapshot was taken under is no longer defined";
            return Err(unpermitted(reason, "take a new snapshot"));
        };
        let mut query = self.on(Action::Restore, image);
        query.maker = Some((owner, task));
        let is_own = owner.name == self.parties().0.name && task.name == self.task().name;
        let groups = serde_json::Value::from(owner.groups.clone());
        let context: [(&str, &dyn ToString); 3] = [
            ("owner", &owner.name),
            ("owner_groups", &groups),
            ("origin", &origin),
        ];
        match self.decide_and_tell(&query, image.as_str(), &context) {
            Err(denial) if !is_own && !denial.is_forbid() => Err(unpermitted(
                "no policy permits restoring another caller's or another task's snapshot",
                "only a permit that reads `context.owner` or `context.origin` shares snapshots",
            )),
            decision => decision,
        }
    }

    /// The name of the secret that signs in to this image's registry.
    pub fn image_secret(&self, name: &ImageName) -> Option<&str> {
        self.slice().settings.image_secret(name)
    }

    /// Asks about an image, as far as it is known, and about being `user` in it.
    pub(crate) fn environment(
        &self,
        image: Option<&ImageRef>,
        digest: Option<&ImageDigest>,
        user: User,
    ) -> Result<(), Denial> {
        let name = image.map_or_else(ImageName::host, ImageRef::name);
        match (image, digest) {
            (None, _) => {}
            _ if !is_on(Guard::ImagePermit) => {}
            (Some(_), None) => self.may_use_image(&name)?,
            (Some(_), Some(digest)) => drop(self.use_image(&name, digest)?),
        }
        match user {
            User::Root if is_on(Guard::RootPermit) => self.be_root(&name).map(drop),
            User::Root | User::Task => Ok(()),
        }
    }

    /// Asks about the image and the user that the task itself names.
    pub(crate) fn own_environment(&self) -> Result<(), Denial> {
        let image = self.task().image.as_ref();
        self.environment(image, image.and_then(ImageRef::digest), self.task().user)
    }

    pub(crate) fn use_some_digest(&self, name: &ImageName) -> Decision {
        let decision = self.for_some(&self.any_digest_of(name), name.as_str());
        decision.map_err(worded)
    }

    /// Whether some snapshot may be restored. Its image is left open if it is not known yet.
    pub(crate) fn may_restore(&self, image: Option<&ImageName>) -> Result<(), Denial> {
        let query = match image {
            Some(image) => self.on(Action::Restore, image),
            None => self.query(Action::Restore),
        };
        let resource = image.cloned().unwrap_or_else(ImageName::host);
        self.may(&query, resource.as_str()).map_err(worded)
    }

    fn on(&self, action: Action, image: &ImageName) -> Query<'_> {
        self.query(action).on(Kind::Image, image.as_str())
    }

    fn any_digest_of(&self, name: &ImageName) -> Query<'_> {
        self.on(Action::UseImage, name)
            .with("registry", name.registry())
            .with("repository", name.repository())
    }

    fn decide_and_tell(
        &self,
        query: &Query<'_>,
        resource: &str,
        context: &[(&str, &dyn ToString)],
    ) -> Decision {
        let decision = self.decide(query, resource).map_err(worded);
        self.told(query.action, resource, context, decision)
    }
}

/// Such a denial refuses a whole run, so its reason has to say by itself what was denied.
fn worded(denial: Denial) -> Denial {
    let what = match denial.known_action() {
        Some(Action::BeRoot) => "being root".into(),
        Some(Action::Snapshot) => "taking a snapshot".into(),
        Some(Action::Restore) => "restoring a snapshot".into(),
        _ if denial.resource.split('@').next() == Some(ImageName::upload().as_str()) => {
            "an image from a layout or an archive".into()
        }
        _ => format!("the image `{}`", denial.resource),
    };
    let reason = match denial.reason.strip_prefix("it is ") {
        _ if !denial.is_forbid() => format!("no policy permits {what}"),
        Some(forbidden) => format!("{what} is {forbidden}"),
        None => format!("{what} is denied, because {}", denial.reason),
    };
    Denial { reason, ..denial }
}
