//! All that one task may do, as finitely many cases.
//!
//! A policy tells resources apart only by the names that it holds. So a few stand-ins, the
//! *cells*, cover every resource: each named one, one beneath each named domain, and one that
//! lies in nothing.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::index::EntityRules;
use crate::action::Action;
use crate::cedar::{Conditions, Formula, Kind, Moment, Query, Rule, World, id_of};
use crate::name::{FindingKind, HostName, ImageName, SandboxPath};
use crate::party::{Caller, Node};
use crate::regions::{NOWHERE, PathRules, Source};
use crate::slice::Slice;

/// A resource that stands for all those that the policies cannot tell from it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cell {
    /// The task itself, for `run`.
    Task,
    Path(SandboxPath),
    /// The id of any other entity. A host's starts with `.` for "beneath this domain", a
    /// package's or an image's ends in `/` for "beneath this name".
    Entity(String),
}

impl Cell {
    pub(super) fn unnamed() -> Self {
        Self::Entity(NOWHERE.into())
    }

    /// The cell as people read it.
    pub(super) fn label(&self) -> String {
        match self {
            Self::Task => String::new(),
            Self::Path(path) => path.to_string(),
            Self::Entity(id) if id == NOWHERE => "*".into(),
            Self::Entity(id) if id.starts_with('.') => format!("*{id}"),
            Self::Entity(id) if id.ends_with('/') => format!("{id}*"),
            Self::Entity(id) => id.clone(),
        }
    }
}

/// One task's rules, for one caller and node or for all.
pub(super) struct View<'a> {
    pub slice: &'a Slice,
    pub paths: PathRules<'a>,
    /// For each action, built when it is first asked about an entity.
    entities: HashMap<Action, OnceCell<EntityRules<'a>>>,
    parties: Option<(&'a Caller, &'a Node)>,
    /// Without `parties`: the node, if only the caller is left open.
    pub node: Option<&'a Node>,
    /// The time of its requests; `None` for all times.
    pub now: Option<Moment<'a>>,
}

/// When an action on a cell is allowed.
#[derive(Default)]
pub(super) struct Terms<'a> {
    pub rules: Conditions<'a>,
    /// For `write` and `execute`: when `read` is lacking.
    pub unreadable: Option<Formula>,
}

impl<'a> Terms<'a> {
    /// When nothing stands against a permit.
    pub(super) fn unhindered(&self) -> Formula {
        Formula::any(
            self.unreadable
                .clone()
                .into_iter()
                .chain([self.rules.blocked()]),
        )
        .not()
    }

    pub(super) fn allowed(&self) -> Formula {
        Formula::all([self.rules.permitted(), self.unhindered()])
    }

    /// The permits that allow something here.
    pub(super) fn effective(&self) -> impl Iterator<Item = &(&'a Rule, Formula)> {
        let unhindered = self.unhindered();
        let permits = self.rules.permits.iter();
        permits.filter(move |(_, when)| Formula::all([when.clone(), unhindered.clone()]).may_hold())
    }
}

impl<'a> View<'a> {
    pub(super) fn new(slice: &'a Slice, parties: Option<(&'a Caller, &'a Node)>) -> Self {
        Self::with_root(slice, parties, slice.task.image.is_some())
    }

    /// With `in_image`, a path means an image's even if the task names none.
    pub(super) fn with_root(
        slice: &'a Slice,
        parties: Option<(&'a Caller, &'a Node)>,
        in_image: bool,
    ) -> Self {
        Self {
            slice,
            paths: PathRules::new(slice, in_image),
            entities: Action::ALL.map(|action| (action, OnceCell::new())).into(),
            parties,
            node: None,
            now: None,
        }
    }

    /// The cells that cover the resources of `action`.
    pub(super) fn cells(&self, action: Action) -> BTreeSet<Cell> {
        if Action::ON_PATHS.contains(&action) {
            return self.paths.named.keys().cloned().map(Cell::Path).collect();
        }
        let mut rules = self.slice.rules(action);
        if matches!(action, Action::Request | Action::ReachPrivate) {
            rules.extend(self.slice.rules(Action::Connect));
        }
        let mut cells = cells_of(action, &rules);
        if action == Action::Install {
            let registries = self.slice.settings.registries.keys();
            cells.extend(registries.map(|registry| Cell::Entity(format!("{registry}/"))));
        }
        cells
    }

    /// What the policies for `action` alone say about a cell.
    pub(super) fn conditions(&self, action: Action, cell: &Cell) -> Conditions<'a> {
        self.query(action, cell)
            .conditions(&self.rules_at(action, cell))
    }

    /// The rules that can apply to `action` on a cell.
    pub(super) fn rules_at(&self, action: Action, cell: &Cell) -> Vec<&'a Rule> {
        let rules = match (cell, self.entities.get(&action)) {
            (Cell::Path(path), _) => self.paths.at(action, path),
            (Cell::Entity(id), Some(index)) => {
                let arrange = || {
                    let unnamed = self.query(action, &Cell::unnamed());
                    EntityRules::new(self.slice.rules(action), &unnamed)
                };
                index.get_or_init(arrange).at(Kind::resource_of(action), id)
            }
            _ => self.slice.rules(action),
        };
        #[cfg(test)]
        super::index::tests::count(rules.len());
        rules
    }

    /// When `action` is allowed on a cell, counting the other actions that bear on it.
    pub(super) fn terms(&self, action: Action, cell: &Cell) -> Terms<'a> {
        let mut terms = Terms {
            rules: self.conditions(action, cell),
            unreadable: None,
        };
        match (action, cell) {
            (Action::Write | Action::Execute, _) if !terms.rules.permits.is_empty() => {
                terms.unreadable = Some(self.conditions(Action::Read, cell).allowed().not());
            }
            (Action::Request, _) => {
                let connect = self.conditions(Action::Connect, cell);
                terms.rules.permits.extend(connect.permits);
                terms.rules.blocks.extend(connect.blocks);
            }
            (Action::Install, Cell::Entity(id)) => {
                let mut defined = self.slice.settings.registries.keys();
                if !defined.any(|registry| id.split('/').next() == Some(registry.as_str())) {
                    return Terms::default();
                }
            }
            _ => {}
        }
        terms
    }

    /// Whether `action` is allowed on some resource.
    pub(super) fn allows_some(&self, action: Action) -> bool {
        let mut cells = self.cells(action).into_iter();
        cells.any(|cell| self.terms(action, &cell).allowed().may_hold())
    }

    /// What a search may assume of the requests for a cell.
    pub(super) fn world(&self, cell: &Cell, since: Timestamp) -> World<'a> {
        let registry = match cell {
            Cell::Entity(id) => id.split_once('/').and_then(|(name, _)| name.parse().ok()),
            _ => None,
        };
        World {
            since,
            zone: self.slice.settings.zone(),
            registry,
            limits: &self.slice.task.limits,
        }
    }

    pub(super) fn is_on_host(&self, cell: &Cell) -> bool {
        matches!(cell, Cell::Path(path) if self.paths.source(path) == Source::Host)
    }

    pub(super) fn query(&self, action: Action, cell: &Cell) -> Query<'a> {
        let mut query = Query::new(action, Some(&self.slice.task)).at(self.now);
        (query.caller, query.node) = self.parties.unzip();
        query.node = query.node.or(self.node);
        match cell {
            Cell::Task => query,
            Cell::Path(path) => query.on(Kind::Path, path.as_str()),
            Cell::Entity(id) => query.on(Kind::resource_of(action), id),
        }
    }
}

/// The cells into which these rules divide the resources of `action`.
pub(super) fn cells_of(action: Action, rules: &[&Rule]) -> BTreeSet<Cell> {
    let named = rules
        .iter()
        .flat_map(|rule| rule.named(Kind::resource_of(action)));
    let named = named.map(|named| id_of(&named.uid).to_owned());
    let ids: Vec<_> = match action {
        Action::Run => return [Cell::Task].into(),
        Action::Read | Action::Write | Action::Execute => {
            let paths = rules.iter().flat_map(|rule| rule.paths());
            return paths.map(|(path, _)| Cell::Path(path)).collect();
        }
        Action::Connect | Action::Request | Action::ReachPrivate => {
            let with_beneath = named.flat_map(|host| {
                let is_domain = host
                    .parse()
                    .is_ok_and(|it: HostName| it.address().is_none());
                [is_domain.then(|| format!(".{host}")), Some(host)]
            });
            with_beneath.flatten().chain([NOWHERE.into()]).collect()
        }
        Action::UseSecret | Action::Install => named.collect(),
        Action::Release => FindingKind::ALL.map(|kind| kind.to_string()).into(),
        _ => {
            let ids = named.flat_map(|name| image_cells(action, name));
            ids.chain([NOWHERE.into()]).collect()
        }
    };
    ids.into_iter().map(Cell::Entity).collect()
}

/// The cells for one name in a policy. A bare registry is no image, and `host` is none to use.
fn image_cells(action: Action, name: String) -> Vec<String> {
    if name == ImageName::host().as_str() {
        Vec::from_iter((action != Action::UseImage).then_some(name))
    } else if name == ImageName::upload().as_str() {
        vec![name]
    } else if name.contains('/') {
        vec![format!("{name}/"), name]
    } else {
        vec![format!("{name}/")]
    }
}

/// A condition as people read it; `None` if it always holds.
pub(super) fn worded(when: &Formula) -> Option<String> {
    const SHOWN: usize = 400;
    let text = crate::invalid::printable(&when.to_string());
    let (shown, cut) = text.split_at(text.floor_char_boundary(SHOWN));
    (*when != Formula::TRUE).then(|| format!("{shown}{}", if cut.is_empty() { "" } else { "…" }))
}
