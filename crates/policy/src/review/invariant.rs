//! The `[[never]]` tables in a folder's `tests/*.toml`.

use std::sync::Arc;

use crate::cedar::{Rule, load_invariant, statements, with_deep_stack};
use crate::invalid::{Invalid, printable};
use crate::name::{team_in_name, team_of_file};
use crate::report::Report;
use crate::settings::{Edition, Settings, Task};
use crate::source::Place;
use crate::table::{Entry, Table};
use crate::{consistency, teams};

const MAX_NAME_BYTES: usize = 200;
const MAX_OF_A_TEAM: usize = 20;

/// Requests that must all be denied.
pub(super) struct Invariant {
    pub name: String,
    pub place: Place,
    /// The forbid that would deny exactly those.
    pub rule: Arc<Rule>,
    /// Whether a path counts only where it is the host's.
    pub host_only: bool,
}

impl Invariant {
    /// With `settings`, the names of its tasks and registries are looked up too.
    pub(super) fn read(mut table: Table<'_>, settings: Option<&Settings>) -> Option<Self> {
        let (report, place) = (table.report, table.place.clone());
        let name = table.require(
            "name",
            "say what it guards, as in name = \"no task reads payroll\"",
        );
        let cedar = table.require(
            "cedar",
            "give a permit that describes the requests to be denied",
        );
        let host_only = table.take("host_only").unwrap_or(false);
        table.finish();
        let name = name.and_then(|entry| report.accept(&entry.place, check_name(entry.value()?)));
        let edition = settings.map_or(Edition::Second, |settings| settings.edition);
        let text = text_of(&cedar?)?;
        let rule = with_deep_stack(|| read_rule(&text, &place, edition, report))?;
        let team = team_of_file(place.file_name());
        let of_top = settings.filter(|_| team.is_none());
        consistency::check(std::slice::from_ref(&rule), of_top, &[], report);
        if let Some(settings) = settings
            && let Some(team) = team.and_then(|team| settings.teams.get(team))
        {
            teams::check_names(&rule, team, settings, report);
        }
        Some(Self {
            name: name?,
            place,
            rule: Arc::new(rule),
            host_only,
        })
    }

    /// The team in whose folder it stands.
    pub(super) fn team(&self) -> Option<&str> {
        team_of_file(self.place.file_name())
    }

    /// A team's invariant is about its own tasks alone, or it could hold up everyone's pushes.
    pub(super) fn covers(&self, task: &Task) -> bool {
        self.team()
            .is_none_or(|team| team_in_name(&task.name) == Some(team))
    }
}

/// Reports each team that has too many, since the server proves them all at its push.
pub(super) fn limit_teams(invariants: &[Invariant], report: &Report) {
    let of_teams = invariants.chunk_by(|one, other| one.team() == other.team());
    let excess = of_teams.filter_map(|own| own.get(MAX_OF_A_TEAM));
    for invariant in excess.filter(|invariant| invariant.team().is_some()) {
        let message = format!("a team can have at most {MAX_OF_A_TEAM} invariants");
        let problem = Invalid::new(message, "merge them, with sets of resources");
        report.error(&invariant.place, problem);
    }
}

fn check_name(name: String) -> Result<String, Invalid> {
    match name.trim().is_empty() || name.len() > MAX_NAME_BYTES {
        true => Err(Invalid::new(
            "this name is empty or too long",
            format!("give it 1 to {MAX_NAME_BYTES} bytes"),
        )),
        false => Ok(printable(&name)),
    }
}

/// A string's place in its file. With escapes the two differ, and it gets a text of its own, which
/// starts on the same line.
fn text_of(entry: &Entry<'_>) -> Option<Place> {
    let (text, place): (String, _) = (entry.value()?, &entry.place);
    Some(match place.text().find(&text) {
        Some(start) => place.part(start..start + text.len()),
        None => Place::of_text(place.file_name(), "\n".repeat(place.line() - 1) + &text),
    })
}

fn read_rule(text: &Place, table: &Place, edition: Edition, report: &Report) -> Option<Rule> {
    let before = report.error_count();
    match &statements(text, report).take(2).collect::<Vec<_>>()[..] {
        [statement] => load_invariant(statement, edition, report),
        _ if report.error_count() > before => None,
        _ => {
            let problem = Invalid::new(
                "an invariant's `cedar` must hold exactly one permit",
                "write one `[[never]]` for each",
            );
            report.accept(table, Err(problem))
        }
    }
}
