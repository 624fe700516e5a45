//! Proves that a policy set denies all that an invariant describes, or finds a request that it allows.
//!
//! For each task, action and cell, what is left of the invariant and of the policies is a formula
//! over the caller, the node and the context. If no values satisfy any of those, the invariant holds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::counterexample::{Counterexample, Site};
use super::invariant::Invariant;
use super::view::{Cell, View, cells_of};
use crate::action::Action;
use crate::cedar::{Formula, Found, Rule};
use crate::invalid::quote;
use crate::name::{HostName, ImageName, SandboxPath, kernel_folder, unwrap_ipv4};
use crate::regions::NOWHERE;
use crate::set::PolicySet;
use crate::slice::Slice;
use crate::var_tmp;

/// What became of an invariant.
pub(super) enum Proof {
    Holds,
    /// Why that cannot be told.
    Unknown(String),
    Broken(Box<Counterexample>),
}

impl PolicySet {
    /// The outcome of each invariant, for all requests from `since` on.
    pub(super) fn prove(&self, invariants: &[Invariant], since: Timestamp) -> Vec<Proof> {
        let mut proofs: Vec<_> = invariants.iter().map(|_| Proof::Holds).collect();
        for task in self.settings.tasks.values() {
            let open = invariants
                .iter()
                .zip(&mut proofs)
                .filter(|(invariant, proof)| {
                    invariant.covers(task) && !matches!(proof, Proof::Broken(_))
                });
            let mut open: Vec<_> = open.collect();
            if open.is_empty() {
                continue;
            }
            let slice = self.slice(task);
            let mut prover = Prover::new(&slice, task.image.is_some(), since);
            open.iter_mut()
                .for_each(|(invariant, proof)| prover.prove(invariant, &Action::ALL, proof));
            // A caller may choose an image for a task that names none, which changes its paths.
            if task.image.is_none() && prover.view.allows_some(Action::UseImage) {
                let mut prover = Prover::new(&slice, true, since);
                open.iter_mut().for_each(|(invariant, proof)| {
                    prover.prove(invariant, &Action::ON_PATHS, proof)
                });
            }
        }
        proofs
    }
}

/// Proves invariants for one task.
struct Prover<'a> {
    view: View<'a>,
    in_image: bool,
    since: Timestamp,
    /// When the policies allow each action on each cell that an invariant has asked about.
    allowed: BTreeMap<(Action, Cell), Formula>,
}

impl<'a> Prover<'a> {
    fn new(slice: &'a Slice, in_image: bool, since: Timestamp) -> Self {
        Self {
            view: View::with_root(slice, None, in_image),
            in_image,
            since,
            allowed: BTreeMap::new(),
        }
    }

    /// Makes `proof` worse if this task gives cause.
    fn prove(&mut self, invariant: &Invariant, actions: &[Action], proof: &mut Proof) {
        for &action in actions
            .iter()
            .filter(|it| invariant.rule.actions.contains(it))
        {
            let cells = self.cells(action, &invariant.rule);
            for cell in &cells {
                if matches!(proof, Proof::Broken(_)) {
                    return;
                }
                match self.prove_at(invariant, action, cell, &cells) {
                    Proof::Unknown(_) if !matches!(proof, Proof::Holds) => {}
                    Proof::Holds => {}
                    worse => *proof = worse,
                }
            }
        }
    }

    fn prove_at(
        &mut self,
        invariant: &Invariant,
        action: Action,
        cell: &Cell,
        cells: &BTreeSet<Cell>,
    ) -> Proof {
        if invariant.host_only && matches!(cell, Cell::Path(_)) && !self.view.is_on_host(cell) {
            return Proof::Holds;
        }
        let query = self.view.query(action, cell);
        let described = query.conditions(&[&*invariant.rule]).blocked();
        if described == Formula::FALSE || is_always_refused(action, cell) {
            return Proof::Holds;
        }
        let mut breach = Formula::all([described, self.allowed(action, cell)]);
        if let (Cell::Path(path), false) = (cell, invariant.host_only) {
            breach = Formula::any([breach, self.in_own_var_tmp(invariant, action, path)]);
        }
        if breach == Formula::FALSE {
            return Proof::Holds;
        }
        let facts = self.facts(action, cell, cells, &breach);
        let site = Site {
            slice: self.view.slice,
            in_image: self.in_image,
            action,
            cell,
            cells,
        };
        let unknown = |why: String| Proof::Unknown(format!("for {site}, {why}"));
        match Formula::all([breach, facts]).search(&self.view.world(cell, self.since)) {
            Found::Nothing => Proof::Holds,
            Found::GaveUp => unknown("the conditions are too large to search".into()),
            Found::Certain(model) | Found::Doubtful(model) => {
                match (site.confirm(invariant, &model), model.doubt()) {
                    (Some(example), _) => Proof::Broken(example.into()),
                    (None, Some(doubt)) => unknown(format!("it depends on {}", quote(&doubt))),
                    (None, None) => {
                        unknown("no real request was found with the values that break it".into())
                    }
                }
            }
        }
    }

    /// The cells that neither the policies nor the invariant can divide further.
    fn cells(&self, action: Action, invariant: &Rule) -> BTreeSet<Cell> {
        let mut cells = self.view.cells(action);
        cells.extend(cells_of(action, &[invariant]));
        if Action::ON_PATHS.contains(&action) {
            cells.extend(var_tmp::PATH.parse().map(Cell::Path));
        } else if action.is_on_image() {
            let host = (action != Action::UseImage).then(ImageName::host);
            let names = host.into_iter().chain([ImageName::upload()]);
            cells.extend(names.map(|name| Cell::Entity(name.to_string())));
        }
        cells
    }

    fn allowed(&mut self, action: Action, cell: &Cell) -> Formula {
        let known = self.allowed.entry((action, cell.clone()));
        known
            .or_insert_with(|| self.view.terms(action, cell).allowed())
            .clone()
    }

    /// When the invariant may be broken in a `/var/tmp` that has the rights of the task's `/tmp`.
    fn in_own_var_tmp(
        &mut self,
        invariant: &Invariant,
        action: Action,
        path: &SandboxPath,
    ) -> Formula {
        let is_private = self.view.slice.settings.private_var_tmp && !self.in_image;
        let model = var_tmp::MODEL.parse().ok();
        let Some(model) = model.filter(|_| is_private && path.is_within(var_tmp::PATH)) else {
            return Formula::FALSE;
        };
        let cell = Cell::Path(path.clone());
        let described = self
            .view
            .query(action, &cell)
            .conditions(&[&*invariant.rule]);
        let unhindered =
            [action, Action::Read].map(|it| self.view.conditions(it, &cell).blocked().not());
        let modelled = self.allowed(action, &Cell::Path(model));
        Formula::all(
            [described.blocked(), modelled]
                .into_iter()
                .chain(unhindered),
        )
    }

    /// What is true of every real request for a cell.
    fn facts(
        &self,
        action: Action,
        cell: &Cell,
        cells: &BTreeSet<Cell>,
        breach: &Formula,
    ) -> Formula {
        let settings = &self.view.slice.settings;
        let path_like = |pattern| Formula::text_like("path", pattern);
        match (action, cell) {
            (Action::Request | Action::UseSecret, _) => {
                Formula::all([path_like("/*"), path_like("*//*").not()])
            }
            (Action::Release, Cell::Entity(id)) => {
                let may_be_old = Formula::Constant(id == "script");
                Formula::all([
                    Formula::any([path_like("/*"), path_like("")]).not(),
                    Formula::any([may_be_old, Formula::flag("introduced")]),
                ])
            }
            (Action::ReachPrivate, Cell::Entity(id)) => {
                let host = id.parse::<HostName>().ok();
                let address =
                    host.and_then(|host| host.address().or(settings.hosts.get(&host).copied()));
                let address = address.map(unwrap_ipv4);
                address.map_or(Formula::TRUE, |address| Formula::address_in(address.into()))
            }
            (Action::Run, _) => breach.verdict_facts(),
            (Action::UseImage, Cell::Entity(id)) => image_facts(id, cells),
            (Action::Restore, _) => {
                breach.snapshot_facts(settings.tasks.values().map(|task| &**task))
            }
            _ => Formula::TRUE,
        }
    }
}

/// Whether Stockade refuses it whatever the policies say.
fn is_always_refused(action: Action, cell: &Cell) -> bool {
    match (action, cell) {
        (_, Cell::Path(path)) => kernel_folder(path).is_some(),
        (Action::Connect | Action::Request | Action::ReachPrivate, Cell::Entity(id)) => {
            id.parse().is_ok_and(|host: HostName| host.is_off_limits())
        }
        _ => false,
    }
}

/// An image's `registry` and `repository` spell its name, which lies in this cell and in no other.
fn image_facts(id: &str, cells: &BTreeSet<Cell>) -> Formula {
    let is_in = |id: &str| {
        let (registry, repository) = id.split_once('/').unwrap_or_default();
        let repository = match id.ends_with('/') {
            true => Formula::text_like("repository", &format!("{repository}*")),
            false => Formula::text_is("repository", repository),
        };
        Formula::all([Formula::text_is("registry", registry), repository])
    };
    if id != NOWHERE && !id.ends_with('/') {
        return is_in(id);
    }
    let narrower = cells.iter().filter_map(|cell| match cell {
        Cell::Entity(other) if other != id && other.starts_with(id) => Some(is_in(other)),
        _ => None,
    });
    let malformed = [
        Formula::text_is("registry", ""),
        Formula::text_is("repository", ""),
        Formula::text_like("repository", "*/"),
    ];
    let own = (id != NOWHERE).then(|| is_in(id));
    Formula::all(
        own.into_iter()
            .chain([Formula::any(narrower.chain(malformed)).not()]),
    )
}
