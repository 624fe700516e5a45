//! What `diff` and `check` need to know of teams.

use std::collections::{BTreeMap, BTreeSet};

use super::diff::table_changes;
use super::{Change, Direction};
use crate::set::PolicySet;
use crate::settings::{Probe, Team};

impl PolicySet {
    /// The changes in the `[teams]` tables. Who may push, see or use what cannot be settled by grants.
    pub(super) fn team_changes(&self, new: &Self) -> Vec<Change> {
        let [before, after] =
            [self, new].map(|set| BTreeMap::from_iter(set.teams().flat_map(Team::described)));
        let is_quota = |key: &String| key.contains(".max_");
        let [lists, quotas] = [false, true].map(|wanted| {
            [&before, &after].map(|settings| {
                let mut settings = settings.clone();
                settings.retain(|key, _| is_quota(key) == wanted);
                settings
            })
        });
        let changes = |[before, after]: &[_; 2], removal| {
            table_changes("the setting", before, after, removal)
        };
        let mut all = changes(&lists, Direction::Less);
        all.extend(changes(&quotas, Direction::More));
        all
    }

    /// `changed`, and the tasks of the teams' probes whose outcome may differ in `new`. A node runs
    /// such a probe together with those of its task.
    pub(super) fn with_probed_tasks(
        &self,
        new: &Self,
        mut changed: BTreeSet<String>,
    ) -> BTreeSet<String> {
        let is_in = |probe: &Probe, set: &Self| {
            let other = set.settings.probes.get(&probe.name);
            other.is_some_and(|other| other.content() == probe.content())
        };
        let probes = self.probes().chain(new.probes());
        let stale: Vec<_> = probes
            .filter(|probe| new.team_of(&probe.name).is_some())
            .filter(|probe| {
                !is_in(probe, self) || !is_in(probe, new) || changed.contains(&probe.control)
            })
            .map(|probe| probe.task.clone())
            .collect();
        changed.extend(stale);
        changed
    }

    /// Whether it defines teams, and has none of their tasks.
    pub(super) fn is_a_bare_top(&self) -> bool {
        self.only_teams.is_none()
            && self.teams().next().is_some()
            && self.tasks().all(|task| self.team_of(&task.name).is_none())
    }
}
