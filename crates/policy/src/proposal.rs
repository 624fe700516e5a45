//! What a push asks for: some parts of a folder replaced, and the others as the fleet has them.

use std::collections::BTreeSet;

use crate::folder::PolicyFolder;
use crate::invalid::{Invalid, quote};
use crate::mistake::{Mistake, Mistakes};
use crate::name::{team_folder, team_in_name, team_of_file};
use crate::report::Report;
use crate::review::TestReport;
use crate::set::PolicySet;

/// The folder that a push would make live.
///
/// Only what it replaces is judged in full. So a team's tests and permits cannot hold up a change of
/// the top: what a narrower top leaves outside has no effect, and is an error at the team's next push.
#[derive(Clone, Debug)]
pub struct Proposal {
    folder: PolicyFolder,
    replaced: Replaced,
}

#[derive(Clone, Debug)]
enum Replaced {
    Team(String),
    /// The top, and every team but these.
    AllBut(BTreeSet<String>),
}

impl Proposal {
    /// `pushed`, with the `live` files of each team that it defines and has no file for.
    pub fn of_top(pushed: &PolicyFolder, live: &PolicyFolder) -> Result<Self, Invalid> {
        let mut kept = &pushed.defined_teams() & &live.defined_teams();
        for team in pushed.files().keys().filter_map(|name| team_of_file(name)) {
            kept.remove(team);
        }
        let theirs = live.filtered(|team| team.is_some_and(|team| kept.contains(team)));
        Ok(Self {
            folder: pushed.joined(theirs)?,
            replaced: Replaced::AllBut(kept),
        })
    }

    /// `live`, with `pushed` in place of the files in `teams/TEAM/`. It may hold no others.
    pub fn of_team(
        team: &str,
        pushed: &PolicyFolder,
        live: &PolicyFolder,
    ) -> Result<Self, Invalid> {
        let mut names = pushed.files().keys();
        if let Some(name) = names.find(|name| team_of_file(name) != Some(team)) {
            return Err(Invalid::new(
                format!("the team {} cannot replace {}", quote(team), quote(name)),
                format!("each path must begin with {}/", team_folder(team)),
            ));
        }
        if !live.defined_teams().contains(team) {
            return Err(Invalid::new(
                format!("the team {} is not defined", quote(team)),
                "the top's authors define each, as [teams.NAME]",
            ));
        }
        Ok(Self {
            folder: pushed.joined(live.filtered(|owner| owner != Some(team)))?,
            replaced: Replaced::Team(team.into()),
        })
    }

    /// The whole folder.
    pub fn folder(&self) -> &PolicyFolder {
        &self.folder
    }

    /// The team, if it is a team's.
    pub fn team(&self) -> Option<&str> {
        match &self.replaced {
            Replaced::Team(team) => Some(team),
            Replaced::AllBut(_) => None,
        }
    }

    /// Whether it replaces the files that define this task.
    pub fn replaces_task(&self, task: &str) -> bool {
        self.replaces(team_in_name(task))
    }

    /// Whether the files that it replaces are the same in two folders.
    pub fn replaces_the_same_in(&self, one: &PolicyFolder, other: &PolicyFolder) -> bool {
        one.filtered(|team| self.replaces(team)) == other.filtered(|team| self.replaces(team))
    }

    /// Validates it. The rules of a team that it leaves alone are taken from any set that has them.
    pub fn compile(&self) -> Result<PolicySet, Mistakes> {
        let report = match &self.replaced {
            Replaced::Team(team) => Report::for_stored().except([team.clone()].into()),
            Replaced::AllBut(kept) => Report::default().except(kept.clone()),
        };
        let compiled = PolicySet::build(Some(&self.folder), &[], report);
        compiled.map_err(|mistakes| {
            // A hint for one of the top's files may list the tasks of other teams.
            let discreet = |mistake: Mistake| match self.team() {
                Some(team) if team_of_file(&mistake.file) != Some(team) => Mistake {
                    hint: Some("the top of the folder relies on what this push changes".into()),
                    ..mistake
                },
                _ => mistake,
            };
            Vec::from_iter(mistakes.list().into_iter().map(discreet)).into()
        })
    }

    /// Runs the tests and proves the invariants of what it replaces, and the top's. For a team, those concern only its tasks.
    /// `set` is what [`Self::compile`] gave.
    pub fn test(&self, set: &PolicySet) -> Result<TestReport, Mistakes> {
        let tested = self
            .folder
            .filtered(|team| team.is_none() || self.replaces(team));
        // Where the top shares snapshots, a team's tasks bear on what other tasks may restore.
        let mut permits = set.parts.of_top().iter().filter(|rule| rule.is_permit());
        match self.team() {
            Some(team) if !permits.any(|rule| rule.reads_other_tasks()) => {
                set.of_teams(&[team]).test(&tested)
            }
            _ => set.test(&tested),
        }
    }

    /// The warnings about what it replaces.
    pub fn warnings(&self, set: &PolicySet) -> Vec<Mistake> {
        let mut found = match self.team() {
            Some(team) => set.of_teams(&[team]).warnings(),
            None => set.warnings(),
        };
        found.extend(self.folder.idle_files());
        found.retain(|warning| self.replaces(team_of_file(&warning.file)));
        found
    }

    fn replaces(&self, team: Option<&str>) -> bool {
        match &self.replaced {
            Replaced::Team(own) => team == Some(own),
            Replaced::AllBut(kept) => team.is_none_or(|team| !kept.contains(team)),
        }
    }
}
