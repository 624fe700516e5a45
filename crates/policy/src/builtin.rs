//! The policy that applies when no folder is given.
//!
//! [`PERMITS`] is the one definition of its rules. Starting Cedar's parser takes longer than a whole
//! run, so a run builds syntax trees straight from that table. The Cedar text is made from the table
//! too, and `policies/builtin/main.cedar` is a copy for people to read. `policies/starter/main.cedar`
//! ends with a copy of the permits for the system. After a change here or in `system-files.txt`, run
//! `STOCKADE_UPDATE_DOCS=1 cargo test -p stockade-policy --lib builtin` to write both.

use crate::action::Action;
use crate::cedar::{Kind, Rule, Scope};
use crate::folder::PolicyFolder;
use crate::name::SandboxPath;
use crate::report::Report;
use crate::settings::Settings;
use crate::source::Place;

const TASKS: &str = include_str!("../../../policies/builtin/tasks.toml");

/// The id of the permits that every task has on its scratch folders.
pub(crate) const SCRATCH_ID: &str = "built-in scratch";

/// The id of the permit whose text carries `@privateVarTmp`.
const SETTINGS_ID: &str = "system-settings";

/// One permit of the built-in policy.
struct BuiltInPermit {
    /// The lines of the comment above its text.
    comment: &'static [&'static str],
    id: &'static str,
    /// The task group that it is for; `None` means everyone.
    group: Option<&'static str>,
    actions: &'static [Action],
    /// The paths that it covers, between spaces and `#` comments; none means every resource.
    paths: &'static str,
    /// See [`Rule::scratch_only`].
    scratch_only: bool,
}

const PERMITS: [BuiltInPermit; 4] = [
    BuiltInPermit {
        comment: &["The policy that applies when no folder is given. It permits no network."],
        id: "anyone-runs-tasks",
        group: None,
        actions: &[Action::Run],
        paths: "",
        scratch_only: false,
    },
    BuiltInPermit {
        comment: &[],
        id: "system-programs",
        group: None,
        actions: &[Action::Read, Action::Execute],
        paths: SYSTEM_PROGRAMS,
        scratch_only: false,
    },
    BuiltInPermit {
        comment: &[
            "What ordinary programs read in /etc and /var on Debian, Ubuntu and Fedora. A path that a host",
            "lacks is skipped. A file that can hold a credential, such as /etc/gitconfig, is given as a cleaned",
            "copy. @privateVarTmp gives each task a /var/tmp of its own, as `edition = 2` does.",
        ],
        id: SETTINGS_ID,
        group: None,
        actions: &[Action::Read],
        paths: include_str!("system-files.txt"),
        scratch_only: false,
    },
    BuiltInPermit {
        comment: &[
            "Every task may read and write its scratch folders. Running a program there needs a permit.",
        ],
        id: "code-runs-what-it-builds",
        group: Some("code"),
        actions: &[Action::Execute],
        paths: "/workspace /output /tmp /home/task /dev/shm",
        scratch_only: true,
    },
];

/// The one permit that is not about paths, and so not in [`PERMITS`].
const PAGES_ID: &str = "edits-keep-a-pages-scripts";

/// A new fleet starts with this policy. A node of the first version must load it too, and refuses
/// both a key that it does not know and a permit that plainly never matches.
const PAGES_TEXT: &str = r#"
// A patch may edit a page that has scripts, if it adds and alters none. This is the only release.
// `unless { context.introduced }` says the same, but a node of the first version refuses that.
@id("edits-keep-a-pages-scripts")
permit (
  principal,
  action == Action::"release",
  resource == Finding::"script"
)
unless
{
  if context has introduced then context.introduced else context.path like "*"
};
"#;

/// Debian installs Ruby's gems, with their compiled parts, in `/var/lib/gems`.
const SYSTEM_PROGRAMS: &str =
    "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc/alternatives /var/lib/gems";

impl PolicyFolder {
    /// The text of the built-in policy.
    #[expect(clippy::expect_used, reason = "two small files with fixed names")]
    pub fn builtin() -> Self {
        Self::from_files([("main.cedar", cedar_text().as_str()), ("tasks.toml", TASKS)])
            .expect("a valid folder")
    }
}

pub(crate) fn load(report: &Report) -> (Settings, Vec<Rule>) {
    let settings = Settings::load(&[Place::of_text("tasks.toml", TASKS.into())], report);
    let scope = Scope {
        exactly: Some(Kind::Finding.uid("script")),
        unless: Some("introduced"),
        ..Scope::default()
    };
    let pages = Rule::permit(PAGES_ID, &[Action::Release], scope);
    let rules = PERMITS.iter().map(BuiltInPermit::rule);
    (settings, rules.chain([pages]).collect())
}

/// The permits that are part of every policy set.
pub(crate) fn scratch_rules() -> [Rule; 5] {
    SandboxPath::SCRATCH.map(|path| {
        let scope = Scope {
            within: Some(Kind::Path.uid(path)),
            ..Scope::default()
        };
        let mut rule = Rule::permit(SCRATCH_ID, &[Action::Read, Action::Write], scope);
        rule.scratch_only = true;
        rule
    })
}

fn cedar_text() -> String {
    PERMITS.each_ref().map(BuiltInPermit::text).join("\n") + PAGES_TEXT
}

/// The folders in `/var` that the built-in policy lets programs read or run.
pub fn program_data() -> impl Iterator<Item = &'static str> {
    let paths = PERMITS.iter().flat_map(|permit| permit.paths());
    paths.filter(|path| path.starts_with("/var/"))
}

impl BuiltInPermit {
    fn paths(&self) -> impl Iterator<Item = &'static str> {
        let lines = self.paths.lines().filter(|line| !line.starts_with('#'));
        lines.flat_map(str::split_ascii_whitespace)
    }

    fn rule(&self) -> Rule {
        let scope = Scope {
            principal: self.group.map(|group| Kind::TaskGroup.uid(group)),
            within_any: self.paths().map(|path| Kind::Path.uid(path)).collect(),
            ..Scope::default()
        };
        let mut rule = Rule::permit(self.id, self.actions, scope);
        rule.scratch_only = self.scratch_only;
        rule.private_var_tmp = self.id == SETTINGS_ID;
        rule
    }

    /// The permit in Cedar, laid out as `stockade policy fmt` would.
    fn text(&self) -> String {
        let comment: String = self
            .comment
            .iter()
            .map(|line| format!("// {line}\n"))
            .collect();
        let principal = match self.group {
            Some(group) => format!("principal in {}", Kind::TaskGroup.uid(group)),
            None => "principal".into(),
        };
        let actions = self
            .actions
            .iter()
            .map(|action| Kind::Action.uid(action.as_str()).to_string());
        let action = match actions.collect::<Vec<_>>().as_slice() {
            [only] => format!("action == {only}"),
            several => format!("action in [{}]", several.join(", ")),
        };
        let paths = self.paths().map(|path| Kind::Path.uid(path).to_string());
        let condition = match paths.collect::<Vec<_>>().as_slice() {
            [] => String::new(),
            paths => format!("\nwhen\n{{\n  resource in [{}]\n}}", paths.join(",\n   ")),
        };
        let id = self.id;
        let more = if id == SETTINGS_ID {
            "@privateVarTmp\n"
        } else {
            ""
        };
        format!(
            "{comment}@id(\"{id}\")\n{more}permit (\n  {principal},\n  {action},\n  resource\n){condition};\n"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn program_data_is_all_that_the_policy_names_in_var() {
        let named = cedar_text().matches("Path::\"/var/").count();
        assert_eq!(program_data().count(), named);
    }

    /// With `STOCKADE_UPDATE_DOCS` set, this writes the copies.
    #[test]
    fn the_copies_in_the_repository_are_current() {
        const LAST_OWN_LINE: &str = "// The rest is as in the built-in policy.\n";
        let path = |name| {
            format!(
                "{}/../../policies/{name}/main.cedar",
                env!("CARGO_MANIFEST_DIR")
            )
        };
        let starter = std::fs::read_to_string(path("starter")).unwrap();
        let (own, _) = starter.split_once(LAST_OWN_LINE).unwrap();
        let system = PERMITS
            .iter()
            .filter(|permit| permit.id.starts_with("system-"));
        let system: Vec<_> = system.map(BuiltInPermit::text).collect();
        let starter = format!("{own}{LAST_OWN_LINE}{}", system.join("\n"));
        for (name, text) in [("builtin", cedar_text()), ("starter", starter)] {
            if std::env::var_os("STOCKADE_UPDATE_DOCS").is_some() {
                std::fs::write(path(name), &text).unwrap();
            }
            assert_eq!(
                std::fs::read_to_string(path(name)).unwrap(),
                text,
                "this file is made from `PERMITS`: change that, and run this test with STOCKADE_UPDATE_DOCS=1"
            );
        }
    }
}
