//! `stockade policy fmt`.

use std::collections::BTreeMap;

use cedar_policy_formatter::{Config, policies_str_to_pretty};

use crate::cedar::{parse, statements, with_deep_stack};
use crate::folder::FileKind;
use crate::mistake::Report;
use crate::source::Place;
use crate::{Invalid, Mistakes, PolicyFolder};

const STYLE: Config = Config {
    line_width: 80,
    indent_width: 2,
};

impl PolicyFolder {
    /// The new text of each `.cedar` file that Cedar's formatter would change.
    pub fn reformatted(&self) -> Result<BTreeMap<String, String>, Mistakes> {
        let report = Report::default();
        let files = self
            .files()
            .iter()
            .filter(|(name, _)| FileKind::of(name) == Some(FileKind::Policies));
        let changed = files.filter_map(|(name, bytes)| {
            let file = Place::of_file(name, bytes, &report)?;
            let text = with_deep_stack(|| format(&file, &report))?;
            (text.as_bytes() != bytes).then(|| (name.clone(), text))
        });
        let changed = changed.collect();
        report.finish().map(|_| changed)
    }
}

fn format(file: &Place, report: &Report) -> Option<String> {
    let before = report.error_count();
    let policies = statements(file, report)
        .filter_map(|statement| parse(&statement, report))
        .count();
    if report.error_count() > before || report.is_full() || policies == 0 {
        return None;
    }
    let formatted = policies_str_to_pretty(file.text(), &STYLE).map_err(|error| {
        Invalid::new(
            format!("Cedar's formatter refuses this file: {error}"),
            "it is left as it is",
        )
    });
    report.accept(file, formatted)
}
