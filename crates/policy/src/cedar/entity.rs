//! The entity types of the schema, and the parents that follow from a name.

use std::sync::LazyLock;

use cedar_policy_core::FromNormalizedStr;
use cedar_policy_core::ast::{Eid, EntityType, EntityUID, Name};

use crate::action::Action;
use crate::name::composed;

/// An entity type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Action,
    Caller,
    Finding,
    Group,
    Host,
    Image,
    Node,
    Package,
    Path,
    Registry,
    Secret,
    Task,
    TaskGroup,
}

const KINDS: [(Kind, &str); 13] = [
    (Kind::Action, "Action"),
    (Kind::Caller, "Caller"),
    (Kind::Finding, "Finding"),
    (Kind::Group, "Group"),
    (Kind::Host, "Host"),
    (Kind::Image, "Image"),
    (Kind::Node, "Node"),
    (Kind::Package, "Package"),
    (Kind::Path, "Path"),
    (Kind::Registry, "Registry"),
    (Kind::Secret, "Secret"),
    (Kind::Task, "Task"),
    (Kind::TaskGroup, "TaskGroup"),
];

/// Built without Cedar's parser, whose start-up would dominate a run under the built-in policy.
#[expect(clippy::expect_used, reason = "the names are plain identifiers")]
static TYPES: LazyLock<[EntityType; 13]> = LazyLock::new(|| {
    KINDS.map(|(_, name)| {
        Name::from_normalized_str(name)
            .expect("an identifier")
            .into()
    })
});

impl Kind {
    pub(crate) fn of(uid: &EntityUID) -> Option<Self> {
        Self::of_type(uid.entity_type())
    }

    /// The type of an action's resource.
    pub(crate) fn resource_of(action: Action) -> Self {
        match action {
            Action::Run => Self::Task,
            Action::Read | Action::Write | Action::Execute => Self::Path,
            Action::Connect | Action::Request | Action::ReachPrivate => Self::Host,
            Action::UseSecret => Self::Secret,
            Action::Install => Self::Package,
            Action::Release => Self::Finding,
            Action::UseImage
            | Action::BeRoot
            | Action::Snapshot
            | Action::Restore
            | Action::Expose => Self::Image,
        }
    }

    pub(super) fn of_type(entity_type: &EntityType) -> Option<Self> {
        let (_, (kind, _)) = TYPES.iter().zip(KINDS).find(|(t, _)| *t == entity_type)?;
        Some(kind)
    }

    #[expect(clippy::indexing_slicing, reason = "KINDS lists every kind, in order")]
    pub(super) fn entity_type(self) -> EntityType {
        TYPES[self as usize].clone()
    }

    /// The entity of this type with this name. Names that people choose are composed first.
    pub(crate) fn uid(self, id: &str) -> EntityUID {
        let id = match self {
            Self::Caller | Self::Group | Self::Node | Self::Task | Self::TaskGroup => {
                Eid::new(composed(id))
            }
            _ => Eid::new(id),
        };
        EntityUID::from_components(self.entity_type(), id, None)
    }

    /// The entity with this name, and all that the name shows it to lie in.
    pub(crate) fn lineage(self, id: &str) -> Vec<EntityUID> {
        let uid = self.uid(id);
        let mut lineage = ancestors(&uid).unwrap_or_default();
        lineage.push(uid);
        lineage
    }

    /// The type of this type's parents.
    pub(super) fn parent(self) -> Self {
        match self {
            Self::Caller => Self::Group,
            Self::Task => Self::TaskGroup,
            Self::Package => Self::Registry,
            other => other,
        }
    }
}

pub(crate) fn id_of(uid: &EntityUID) -> &str {
    uid.eid().as_ref()
}

/// The entities that a path, host, package or image lies in; `None` where the name does not tell.
pub(super) fn ancestors(uid: &EntityUID) -> Option<Vec<EntityUID>> {
    let id = id_of(uid);
    let kind = Kind::of(uid)?;
    let names: Vec<&str> = match kind {
        Kind::Caller | Kind::Task => return None,
        Kind::Path => {
            let folders = std::path::Path::new(id).ancestors().skip(1);
            folders.filter_map(|folder| folder.to_str()).collect()
        }
        Kind::Host if id.parse::<std::net::IpAddr>().is_err() => {
            let dots = id.match_indices('.');
            dots.filter_map(|(dot, _)| id.get(dot + 1..)).collect()
        }
        Kind::Image => {
            let slashes = id.match_indices('/');
            slashes.filter_map(|(slash, _)| id.get(..slash)).collect()
        }
        Kind::Package => id.split('/').take(1).collect(),
        _ => Vec::new(),
    };
    Some(names.into_iter().map(|id| kind.parent().uid(id)).collect())
}
