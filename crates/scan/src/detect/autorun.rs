//! Files that a tool runs, or takes commands from, without being asked to.

use super::{Detector, Marks, Window, contains, is_text};
use crate::finding::Kind;
use crate::name::Name;

/// What each group of paths is. A path matches at any depth; one that ends in `/` is a folder.
const PATHS: [(&str, &[&str]); 8] = [
    (
        "a git hook",
        &[
            ".git/hooks/",
            "git~1/hooks/",
            ".githooks/",
            ".husky/",
            ".pre-commit-config.yaml",
            "lefthook.yml",
            ".lefthook.yml",
        ],
    ),
    (
        "version control settings, which can name commands",
        &[
            ".git",
            ".git/config",
            "git~1/config",
            ".git/config.worktree",
            ".git/commondir",
            ".gitconfig",
            ".config/git/config",
            ".gitmodules",
            ".hg/hgrc",
            ".hgrc",
        ],
    ),
    (
        "a file that a shell runs",
        &[
            ".envrc",
            "mise.toml",
            ".mise.toml",
            ".profile",
            ".bashrc",
            ".bash_profile",
            ".bash_login",
            ".bash_logout",
            ".bash_aliases",
            ".zshrc",
            ".zshenv",
            ".zprofile",
            ".zlogin",
            ".config/fish/",
            "etc/profile.d/",
        ],
    ),
    (
        "a file that an interpreter or debugger runs when it starts",
        &[
            "sitecustomize.py",
            "usercustomize.py",
            "sitecustomize/__init__.py",
            "usercustomize/__init__.py",
            ".ipython/",
            ".pdbrc",
            ".rprofile",
            ".irbrc",
            ".gdbinit",
            ".lldbinit",
        ],
    ),
    (
        "editor or agent settings, which can name commands",
        &[
            ".vscode/tasks.json",
            ".vscode/settings.json",
            ".vscode/launch.json",
            ".vscode/mcp.json",
            ".devcontainer/",
            ".devcontainer.json",
            ".idea/workspace.xml",
            ".idea/watchertasks.xml",
            ".idea/runconfigurations/",
            ".zed/",
            ".vimrc",
            ".exrc",
            ".nvimrc",
            ".nvim.lua",
            ".dir-locals.el",
            ".mcp.json",
            ".cursor/mcp.json",
            ".cursor/hooks.json",
            ".claude/settings.json",
            ".claude/settings.local.json",
            ".gemini/settings.json",
            ".codex/config.toml",
        ],
    ),
    (
        "a CI workflow",
        &[
            ".github/workflows/",
            ".github/actions/",
            ".gitea/workflows/",
            ".forgejo/workflows/",
            ".gitlab-ci.yml",
            ".circleci/",
            ".buildkite/",
            ".travis.yml",
            ".drone.yml",
            ".woodpecker.yml",
            "azure-pipelines.yml",
            "bitbucket-pipelines.yml",
            "jenkinsfile",
        ],
    ),
    (
        "package manager settings, which can name commands",
        &[
            ".cargo/config",
            ".cargo/config.toml",
            ".npmrc",
            ".yarnrc",
            ".yarnrc.yml",
            ".pnpmfile.cjs",
        ],
    ),
    (
        "a file that takes effect at login or on a timer",
        &[
            ".ssh/authorized_keys",
            ".ssh/config",
            ".ssh/rc",
            ".config/autostart/",
            ".config/systemd/",
            "library/launchagents/",
            "etc/cron.d/",
            "etc/crontab",
            "autorun.inf",
        ],
    ),
];

/// Hooks of a repository whose folder is not called `.git`.
const GIT_HOOKS: [&str; 12] = [
    "pre-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "post-checkout",
    "post-merge",
    "pre-push",
    "pre-rebase",
    "pre-receive",
    "post-receive",
    "post-update",
    "reference-transaction",
];

/// What a file is, if its name alone makes some tool run it.
pub(crate) fn by_name(name: &Name) -> Option<&'static str> {
    let path = name.as_str();
    if path.ends_with(".sample") && path.contains("/hooks/") {
        return None;
    }
    if GIT_HOOKS.contains(&name.file())
        && name
            .ancestors()
            .last()
            .is_some_and(|folder| folder.ends_with("/hooks"))
    {
        return Some("a git hook");
    }
    if name.has_extension(&["code-workspace"]) {
        return Some("an editor's workspace, which can name commands");
    }
    let matches = |pattern: &&str| match pattern.strip_suffix('/') {
        // A link can take the place of the folder itself.
        Some(folder) => name
            .ancestors()
            .chain([path])
            .any(|above| ends_with_components(above, folder)),
        None => ends_with_components(path, pattern),
    };
    PATHS
        .iter()
        .find(|(_, patterns)| patterns.iter().any(matches))
        .map(|&(detail, _)| detail)
}

fn ends_with_components(path: &str, components: &str) -> bool {
    path.strip_suffix(components)
        .is_some_and(|above| above.ends_with('/'))
}

/// A file that is run only if it has certain content.
pub(super) enum Settings {
    /// Judged by its start.
    Known(&'static str),
    NpmPackage,
}

impl Settings {
    pub(super) fn of(name: &Name, head: &[u8]) -> Option<Self> {
        let is_git_config = || {
            let lower = head.to_ascii_lowercase();
            contains(&lower, "[core]") || contains(&lower, "[include")
        };
        match name.file() {
            "package.json" => Some(Self::NpmPackage),
            "config" if is_git_config() => {
                Some(Self::Known("git settings, which can name commands"))
            }
            // PyTorch gives its weights the same extension.
            _ if name.has_extension(&["pth"])
                && (is_text(head) || str::from_utf8(head).is_ok()) =>
            {
                Some(Self::Known(
                    "a path file, whose import lines Python runs when it starts",
                ))
            }
            _ => None,
        }
    }
}

impl Detector for Settings {
    fn inspect(&mut self, window: &Window<'_>, marks: &mut Marks) {
        if let Self::Known(detail) = self {
            return marks.add(Kind::Autorun, 0, *detail);
        }
        for key in ["\"preinstall\"", "\"install\"", "\"postinstall\""] {
            let is_key = |&at: &usize| {
                window
                    .from(at + key.len())
                    .trim_ascii_start()
                    .starts_with(b":")
            };
            if let Some(at) = window.find(key.as_bytes()).find(is_key) {
                marks.add(
                    Kind::Autorun,
                    at,
                    format!("the script {key}, which npm runs when it installs"),
                );
            }
        }
    }
}
