//! The `[[never]]` tables in a folder's `tests/*.toml`.

use std::sync::Arc;

use crate::cedar::{Rule, load_invariant, statements, with_deep_stack};
use crate::consistency;
use crate::invalid::{Invalid, printable};
use crate::report::Report;
use crate::settings::{Edition, Settings, Task};
use crate::source::Place;
use crate::table::{Entry, Table};

const MAX_NAME_BYTES: usize = 200;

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
        consistency::check(std::slice::from_ref(&rule), settings, &[], report);
        Some(Self {
            name: name?,
            place,
            rule: Arc::new(rule),
            host_only,
        })
    }

    /// The folder `teams/NAME/` that it stands in; empty for one at the top.
    pub(super) fn folder(&self) -> &str {
        let file = self.place.file_name();
        let team = file.strip_prefix("teams/").and_then(|rest| rest.find('/'));
        let folder = team.and_then(|end| file.get(..="teams/".len() + end));
        folder.unwrap_or_default()
    }

    /// A team's invariant is about its own tasks alone, or it could hold up everyone's pushes.
    pub(super) fn covers(&self, task: &Task) -> bool {
        task.place.file_name().starts_with(self.folder())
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
