//! Collects the mistakes of a policy folder while it is read.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::invalid::Invalid;
use crate::mistake::{Mistake, Mistakes, Severity};
use crate::name::team_of_file;
use crate::source::Place;

/// Reports of one severity past this number are dropped, and reading stops.
const MAX_REPORTS: usize = 200;

/// The errors and warnings so far.
#[derive(Default)]
pub(crate) struct Report {
    errors: RefCell<Vec<Mistake>>,
    warnings: RefCell<Vec<Mistake>>,
    is_stored: bool,
    /// The teams for whose files the opposite of `is_stored` holds.
    exceptions: BTreeSet<String>,
}

impl Report {
    /// For a revision that a fleet already has.
    pub(crate) fn for_stored() -> Self {
        Self {
            is_stored: true,
            ..Self::default()
        }
    }

    /// The same, with these teams' files judged the other way.
    pub(crate) fn except(self, exceptions: BTreeSet<String>) -> Self {
        Self { exceptions, ..self }
    }

    /// Whether a fleet already has the files of this team, or else of the top.
    pub(crate) fn is_lenient(&self, team: Option<&str>) -> bool {
        self.is_stored != team.is_some_and(|team| self.exceptions.contains(team))
    }

    /// A team uses what it is not given, which has no effect. In files that a fleet already has it
    /// is no error, since the top may take things back.
    pub(crate) fn outside(&self, place: &Place, problem: Invalid) {
        self.unsafe_task(place, problem);
    }

    /// A problem for which one task is refused. It does not stop a stored revision from loading.
    pub(crate) fn unsafe_task(&self, place: &Place, problem: Invalid) {
        match self.is_lenient(team_of_file(place.file_name())) {
            true => self.warn(place, problem),
            false => self.error(place, problem),
        }
    }

    pub(crate) fn error(&self, place: &Place, problem: Invalid) {
        Self::add(&self.errors, place, problem, Severity::Error);
    }

    pub(crate) fn warn(&self, place: &Place, problem: Invalid) {
        Self::add(&self.warnings, place, problem, Severity::Warning);
    }

    /// The value, or `None` once its problem is recorded.
    pub(crate) fn accept<T>(&self, place: &Place, value: Result<T, Invalid>) -> Option<T> {
        value.map_err(|problem| self.error(place, problem)).ok()
    }

    /// A file's text, or `None` once it is recorded that the file is not text.
    pub(crate) fn accept_file(&self, name: &str, bytes: &[u8]) -> Option<Place> {
        Place::of_file(name, bytes)
            .map_err(|(place, problem)| self.error(&place, problem))
            .ok()
    }

    pub(crate) fn error_count(&self) -> usize {
        self.errors.borrow().len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.error_count() >= MAX_REPORTS
    }

    /// The warnings, if there was no error.
    pub(crate) fn finish(self) -> Result<Vec<Mistake>, Mistakes> {
        let [errors, warnings] = [self.errors, self.warnings].map(|list| {
            let mut list = list.into_inner();
            list.sort_by_cached_key(|m| (m.file.clone(), m.line, m.column, m.message.clone()));
            list
        });
        if errors.is_empty() {
            Ok(warnings)
        } else {
            Err(errors.into())
        }
    }

    fn add(list: &RefCell<Vec<Mistake>>, place: &Place, problem: Invalid, severity: Severity) {
        let mut list = list.borrow_mut();
        if list.len() < MAX_REPORTS {
            let mistake = place.mistake(severity, problem);
            if !list.contains(&mistake) {
                list.push(mistake);
            }
        }
    }
}
