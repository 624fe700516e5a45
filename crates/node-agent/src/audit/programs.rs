//! Bounds what the programs of one run add to the audit log.

use std::collections::BTreeSet;

use stockade_protocol::audit::{Operated, ProgramCount};

const MOST_LISTED: u64 = 2000;
const MOST_BYTES: usize = 1 << 20;
/// Beyond those, the first start of this many more files is listed, so that a flood hides less.
const MOST_LATE: usize = 200;
const MOST_LATE_BYTES: usize = 256 << 10;

/// Lists programs while there is room. It reports the number of the others when that is 1, 10,
/// 100... and the numbers that it reports add up.
#[derive(Default)]
pub(super) struct Programs {
    count: ProgramCount,
    bytes: usize,
    files: BTreeSet<String>,
    late: usize,
    reported: u64,
}

impl Programs {
    /// Counts a start of `file`, and returns what to report now. `describe` makes its record.
    pub(super) fn add(
        &mut self,
        file: &str,
        describe: impl FnOnce() -> Operated,
    ) -> Option<Operated> {
        self.count.started += 1;
        let is_late = self.count.started > MOST_LISTED || self.bytes >= MOST_BYTES;
        let is_spent = self.late == MOST_LATE || self.bytes >= MOST_BYTES + MOST_LATE_BYTES;
        if is_late && (is_spent || self.files.contains(file)) {
            self.count.omitted += 1;
            return (self.count.omitted >= self.reported * 10).then(|| self.rest())?;
        }
        let record = describe();
        self.late += usize::from(is_late);
        self.bytes += file.len() + record.arguments.iter().map(String::len).sum::<usize>();
        self.files.insert(file.to_owned());
        Some(record)
    }

    /// The number of those that were left out and not yet reported.
    pub(super) fn rest(&mut self) -> Option<Operated> {
        let count = self.count.omitted - std::mem::replace(&mut self.reported, self.count.omitted);
        (count > 0).then(|| Operated::new("programs_omitted", &[count.to_string()]))
    }

    pub(super) fn count(&self) -> ProgramCount {
        self.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_new_program() {
        let mut programs = Programs::default();
        let flood = std::iter::repeat_n("true".to_owned(), 2500);
        let files = flood.chain((0..300).map(|number| format!("new-{number}")));
        let mut records: Vec<_> = files
            .filter_map(|file| {
                programs.add(&file, || {
                    Operated::new("program", std::slice::from_ref(&file))
                })
            })
            .collect();
        records.extend(programs.rest());
        let (listed, counts): (Vec<_>, Vec<_>) =
            records.iter().partition(|it| it.operation == "program");
        assert_eq!(listed.len(), 2200);
        assert_eq!(listed[2000].arguments, ["new-0"]);
        let counts: Vec<_> = counts.iter().map(|it| it.arguments[0].as_str()).collect();
        assert_eq!(counts, ["1", "9", "90", "500"]);
        assert_eq!(
            (programs.count().started, programs.count().omitted),
            (2800, 600)
        );
    }

    #[test]
    fn long_commands_use_the_room_up_sooner() {
        let mut programs = Programs::default();
        for _ in 0..100 {
            programs.add("x", || {
                Operated::new("program", &vec!["a".repeat(2048); 64])
            });
        }
        assert_eq!(programs.count().omitted, 92);
    }
}
