//! The key `time_zone`.

use std::sync::LazyLock;

use super::Settings;
use crate::invalid::Invalid;
use crate::table::Table;
use crate::time::Zone;

static UTC: LazyLock<Zone> = LazyLock::new(Zone::default);

impl Settings {
    /// The zone in which `context.now` reads the clock.
    pub(crate) fn zone(&self) -> &Zone {
        self.time_zone.as_ref().unwrap_or(&UTC)
    }

    pub(super) fn add_time_zone(&mut self, top: &mut Table<'_>) {
        let Some(entry) = top.entry("time_zone") else {
            return;
        };
        if self.time_zone.is_some() {
            let hint = "keep one `time_zone` among the folder's .toml files";
            let problem = Invalid::new("the time zone is set twice", hint);
            top.report.error(&entry.key_place, problem);
        }
        let name = entry.value::<String>();
        self.time_zone = name.and_then(|name| top.report.accept(&entry.place, name.parse()));
    }
}
