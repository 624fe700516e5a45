//! An organisation of three teams on one fleet.

mod ownership;
mod quotas;
mod viewers;

use std::fs;

use super::rig::{Caller, Fleet, permit_read};
use crate::harness::{BASE_POLICY, Ran};

const TEAMS: [&str; 3] = ["web", "data", "ops"];

/// Each team has the tasks `job` and `other`, and a folder of decoys that is its boundary.
pub struct Organisation<'a> {
    fleet: &'a Fleet,
}

impl<'a> Organisation<'a> {
    /// Pushes the top, with `more` in the table of the team `web`, and then each team's files.
    pub fn found(fleet: &'a Fleet, more: &str) -> Self {
        let this = Self { fleet };
        this.push_top(more, "").ok();
        for team in TEAMS {
            fleet.files.file(&format!("srv/{team}/notes"), team);
            fleet.files.file(&format!("srv/{team}/keys/decoy"), "decoy");
            this.push(&fleet.admin, team, &[], &[]).ok();
        }
        this
    }

    /// The top's own repository has no team's files.
    fn push_top(&self, more_of_web: &str, cedar: &str) -> Ran {
        let top = self.top(more_of_web, cedar);
        self.fleet.admin.call(&["policy", "push", &top])
    }

    fn top(&self, more_of_web: &str, cedar: &str) -> String {
        let mut toml = "edition = 2\n[tasks.shell]\n".to_owned();
        let mut rules = format!("{BASE_POLICY}\n{cedar}\n");
        for team in TEAMS.iter().rev() {
            let (folder, secret) = (self.path(team, ""), team.to_uppercase());
            toml += &format!(
                "[teams.{team}]\nauthors = ['{team}-leads']\nviewers = ['{team}']\n\
                 groups = ['{team}-jobs']\nsecrets = ['{secret}']\n"
            );
            rules += &format!(
                "@boundary(\"{team}\") {}\n\
                 @id(\"ceiling-{team}\") forbid (principal, action, resource in Path::\"{folder}/keys\");\n",
                permit_read(&folder)
            );
        }
        rules += r#"@boundary("*") permit (principal, action == Action::"useSecret", resource);"#;
        let files = &self.fleet.files;
        files.file("top/teams.toml", toml + more_of_web);
        files.file("top/ceiling.cedar", rules);
        files.path("top")
    }

    fn path(&self, team: &str, name: &str) -> String {
        let path = self.fleet.files.path(&format!("srv/{team}/{name}"));
        path.trim_end_matches('/').to_owned()
    }

    /// A team's repository, with its usual files and these.
    fn repository(&self, team: &str, more: &[(&str, &str)]) -> String {
        let (files, name) = (&self.fleet.files, format!("repositories/{team}"));
        let _ = fs::remove_dir_all(files.path(&name));
        let reads = format!("@id(\"notes\") {}", permit_read(&self.path(team, "")));
        let tasks = format!(
            "[tasks.job]\ngroups = ['{team}-jobs']\nlimits = {{ memory = '64MiB' }}\n[tasks.other]"
        );
        let usual = [("main.cedar", &*reads), ("tasks.toml", &tasks)];
        for (file, text) in usual.iter().chain(more) {
            files.file(&format!("{name}/{file}"), text);
        }
        files.path(&name)
    }

    pub fn push(&self, author: &Caller, team: &str, more: &[(&str, &str)], flags: &[&str]) -> Ran {
        let folder = self.repository(team, more);
        author.call(&[&["policy", "push", &folder, "--team", team], flags].concat())
    }

    /// A caller with no role, in the team's `authors`.
    fn author(&self, team: &str) -> Caller {
        let flags = ["--no-role", "--group", &format!("{team}-leads")];
        self.fleet.admin.user(&format!("{team}-author"), &flags)
    }

    /// A caller with no role, in the team's `viewers`.
    fn viewer(&self, team: &str) -> Caller {
        let flags = ["--no-role", "--group", team];
        self.fleet.admin.user(&format!("{team}-viewer"), &flags)
    }

    /// Reads one of `owner`'s decoys as a task of `team`.
    fn read(&self, team: &str, owner: &str, name: &str) -> Ran {
        let (task, path) = (format!("{team}/job"), self.path(owner, name));
        let run = ["run", "--task", &task, "--", "cat", &path];
        self.fleet.admin.call(&run)
    }

    fn live_files(&self) -> Vec<String> {
        let folder = self.fleet.files.path("pulled");
        let _ = fs::remove_dir_all(&folder);
        self.fleet.admin.call(&["policy", "pull", &folder]).ok();
        files_in(&folder)
    }
}

fn files_in(folder: &str) -> Vec<String> {
    let read = stockade_policy::PolicyFolder::read(folder.as_ref()).unwrap();
    read.files().keys().cloned().collect()
}
