//! A request -> all that its task gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::action::Action;
use crate::decider::Decider;
use crate::decision::{Allowed, Denial, Refusal};
use crate::environment::{Storage, User};
use crate::invalid::{Invalid, quote};
use crate::limits::{LimitOverrides, LimitRule, Limits};
use crate::name::{ImageDigest, ImageName, ImageRef, SandboxPath, check_variable, has_bare_nul};
use crate::party::{Caller, Node};
use crate::regions::{Region, Source};
use crate::set::PolicySet;
use crate::settings::Task;
use crate::typed::Bound;

/// The kernel's limit on one argument or variable.
const MAX_STRING_BYTES: usize = (128 << 10) - 1;
/// Arguments and variables together, each with its pointer. A default stack admits 2 MiB.
const MAX_TOTAL_BYTES: usize = 1536 << 10;

/// What a caller asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskRequest {
    /// The task; `None` means `shell`.
    pub task: Option<String>,
    /// The command, for a task that does not fix one.
    pub argv: Vec<String>,
    /// The values of the parameters, for a task that does.
    pub params: BTreeMap<String, String>,
    /// Variables to add, for a task that does not fix its command.
    pub env: BTreeMap<String, String>,
    /// Changes to the task's limits.
    pub limits: LimitOverrides,
    /// Whether those may raise a limit.
    pub limit_rule: LimitRule,
    /// Whether the sandbox stays open. Its commands come later, each as a request of its own.
    pub open: bool,
    /// The image, in place of the task's.
    pub image: Option<ImageRef>,
    /// The user, in place of the task's.
    pub user: Option<User>,
    /// The storage, in place of the task's.
    pub storage: Option<Storage>,
    /// The snapshot to start from.
    pub from: Option<String>,
}

/// All that one run gets.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The task's name.
    pub task: String,
    /// The command. A standing grant and an open sandbox's have none, nor has a run of an image's own.
    pub argv: Vec<String>,
    /// Whether the task fixes the command. It must then start in `/workspace`.
    pub fixed_command: bool,
    /// The task's variables with the caller's over them. The sandbox adds `PATH`, `HOME` and the like.
    pub env: BTreeMap<String, String>,
    /// The limits.
    pub limits: Limits,
    /// The file system, parents first, starting with `/`.
    pub regions: Arc<[Region]>,
    /// Each parameter that names a file, with its value relative to `/workspace` and free of `..`.
    /// Whoever starts the command must check that no link leads it out.
    pub workspace_paths: Vec<(String, String)>,
    /// Answers the questions that come up while it runs.
    pub decider: Decider,
    /// The image that the task runs in.
    pub image: Option<ImageRef>,
    /// Its digest, once that is known and `useImage` has been asked about it.
    pub image_digest: Option<ImageDigest>,
    /// Who the task is inside.
    pub user: User,
    /// Where its files are kept.
    pub storage: Storage,
    /// The snapshot that it starts from. Whoever finds it must still ask [`Decider::restore`].
    pub from: Option<String>,
}

impl PolicySet {
    /// Decides whether `caller` may make this run on `node`, and what it gets.
    pub fn grant(
        &self,
        request: &TaskRequest,
        caller: &Caller,
        node: &Node,
    ) -> Result<Grant, Refusal> {
        self.decider(request.task.as_deref(), caller, node)?
            .grant(request)
    }

    /// What a task gets whatever it is asked to run. It has no command, and it does not say that
    /// the caller may run the task.
    pub fn standing_grant(
        &self,
        task: Option<&str>,
        caller: &Caller,
        node: &Node,
    ) -> Result<Grant, Invalid> {
        self.decider(task, caller, node).map(Grant::standing)
    }
}

impl Decider {
    /// [`PolicySet::grant`], for a request of this decider's task.
    pub fn grant(&self, request: &TaskRequest) -> Result<Grant, Refusal> {
        let mut decider = self.clone();
        decider.admit(request)?;
        if request.image.is_some() {
            decider = decider.in_image();
        }
        let mut grant = Grant::standing(decider);
        grant.limits = grant.limits.with(&request.limits, request.limit_rule)?;
        grant.image = request.image.clone().or(grant.image);
        grant.image_digest = grant.image.as_ref().and_then(ImageRef::digest).cloned();
        grant.user = request.user.unwrap_or(grant.user);
        grant.storage = request.storage.unwrap_or(grant.storage);
        grant.from = request.from.clone();
        let bound = command(grant.decider.task(), request)?;
        (grant.argv, grant.workspace_paths) = (bound.argv, bound.workspace_paths);
        grant.env.extend(request.env.clone());
        check_sizes(&grant)?;
        Ok(grant)
    }

    /// Whether the caller may start the task with the request's limits, image, user and snapshot,
    /// as far as those are known. It gives the permits for `run`, and does not look at the command.
    pub fn admit(&self, request: &TaskRequest) -> Result<Allowed, Refusal> {
        let task = self.task();
        let allowed = self.run(&task.limits.with(&request.limits, request.limit_rule)?)?;
        check_image_choice(task, request)?;
        let image = request.image.as_ref().or(task.image.as_ref());
        let user = request.user.unwrap_or(task.user);
        self.environment(image, image.and_then(ImageRef::digest), user)?;
        if request.from.is_some() {
            self.may_restore(image.map(ImageRef::name).as_ref())?;
        }
        Ok(allowed)
    }
}

impl Grant {
    fn standing(decider: Decider) -> Self {
        let task = decider.task();
        Self {
            task: task.name.clone(),
            argv: Vec::new(),
            fixed_command: task.command.is_some(),
            env: task.env.clone(),
            limits: task.limits,
            regions: decider.regions(),
            workspace_paths: Vec::new(),
            image: task.image.clone(),
            image_digest: None,
            user: task.user,
            storage: task.storage,
            from: None,
            decider,
        }
    }

    /// The grant of one command in the open sandbox that has this grant.
    pub fn with_command(
        &self,
        argv: &[String],
        env: &BTreeMap<String, String>,
    ) -> Result<Self, Invalid> {
        let request = TaskRequest {
            argv: argv.to_vec(),
            ..TaskRequest::default()
        };
        let mut grant = self.clone();
        grant.argv = command(self.decider.task(), &request)?.argv;
        grant.env.extend(env.clone());
        check_sizes(&grant).map(|()| grant)
    }

    /// The resource of `useImage`, `beRoot`, `snapshot`, `restore` and `expose` in this run.
    pub fn image_name(&self) -> ImageName {
        self.image
            .as_ref()
            .map_or_else(ImageName::host, ImageRef::name)
    }

    /// Asks `decider` about the image, as far as it is known, and about being root.
    fn check_environment(&self, decider: &Decider) -> Result<(), Denial> {
        decider.environment(self.image.as_ref(), self.image_digest.as_ref(), self.user)
    }

    /// Something that the kernel holds open for this run and that `set` no longer allows: the run
    /// itself, its image, being root, or access to a path. The rest is decided anew each time it occurs.
    pub fn lost_under(&self, set: &PolicySet) -> Option<Denial> {
        let lost = |action: Action, resource: String, reason| Denial {
            action: action.to_string(),
            resource,
            policies: Vec::new(),
            reason,
            advice: None,
        };
        let (caller, node) = self.decider.parties();
        let now = match set.decider(Some(&self.task), caller, node) {
            Ok(now) if self.decider.is_in_image() => Self::standing(now.in_image()),
            Ok(now) if now.is_in_image() => {
                let reason = "the task now has to run in an image".into();
                return Some(lost(Action::Run, self.task.clone(), reason));
            }
            Ok(now) => Self::standing(now),
            Err(gone) => return Some(lost(Action::Run, self.task.clone(), gone.message)),
        };
        let lost_at = |path: &SandboxPath| {
            let (old, new) = (self.region(path)?, now.region(path)?);
            // A new permit for the host's /var/tmp takes nothing from a task that has its own.
            if old.source == Source::Scratch && path.is_within(crate::var_tmp::PATH) {
                let denied = |action| now.decider.access(action, path).err();
                return old
                    .allowed
                    .actions()
                    .filter_map(denied)
                    .find(Denial::is_forbid);
            }
            let exposed = old.source == Source::Host && new.source != Source::Host;
            let action = old
                .allowed
                .actions()
                .find(|had| exposed || new.allowed.actions().all(|has| has != *had))?;
            let unnamed = || {
                lost(
                    action,
                    path.to_string(),
                    "no policy permits the host's folder".into(),
                )
            };
            Some(
                now.decider
                    .access(action, path)
                    .err()
                    .unwrap_or_else(unnamed),
            )
        };
        let mut paths = self
            .regions
            .iter()
            .chain(&*now.regions)
            .map(|region| &region.path);
        now.decider
            .approved_like(&self.decider)
            .judged_like(&self.decider)
            .run(&self.limits)
            .err()
            .or_else(|| self.check_environment(&now.decider).err())
            .or_else(|| paths.find_map(lost_at))
    }

    /// The region that holds `path`.
    pub fn region(&self, path: &SandboxPath) -> Option<&Region> {
        path.as_path().ancestors().find_map(|folder| {
            let regions = &self.regions;
            let found = regions.binary_search_by(|region| region.path.as_path().cmp(folder));
            regions.get(found.ok()?)
        })
    }
}

/// The image says what a fixed command means, so on a fleet only the folder chooses it.
fn check_image_choice(task: &Task, request: &TaskRequest) -> Result<(), Invalid> {
    let Some(asked) = &request.image else {
        return Ok(());
    };
    let is_the_tasks = task.image.as_ref().is_some_and(|own| {
        own == asked
            || own.name() == asked.name()
                && own.digest().is_some()
                && own.digest() == asked.digest()
    });
    if task.command.is_none() || request.limit_rule == LimitRule::Set || is_the_tasks {
        return Ok(());
    }
    Err(Invalid::new(
        format!(
            "the task {} fixes its command, so a caller cannot choose its image",
            quote(&task.name)
        ),
        "leave out --image, or set `image` in the task's definition",
    ))
}

fn command(task: &Task, request: &TaskRequest) -> Result<Bound, Invalid> {
    let refuse = |problem: &str, hint: &str| {
        Err(Invalid::new(
            format!("the task {} {problem}", quote(&task.name)),
            hint,
        ))
    };
    let has_entry_point = request.image.is_some() || task.image.is_some();
    let params_only = "it takes only --param NAME=VALUE";
    match (&task.command, request.params.keys().next()) {
        (Some(_), _) if request.open => refuse(
            "fixes its command, so its sandbox cannot stay open",
            "run it with `stockade run`, or choose a task with no `command`",
        ),
        (None, _) if request.open && !request.argv.is_empty() => refuse(
            "gets no command as its sandbox opens",
            "run commands in it afterwards",
        ),
        (Some(_), _) if !request.argv.is_empty() => refuse(
            "fixes its command, so a caller cannot give one",
            params_only,
        ),
        (Some(_), _) if !request.env.is_empty() => refuse(
            "fixes its command, so a caller cannot set --env",
            params_only,
        ),
        (Some(command), _) => command.bind(&request.params),
        (None, Some(name)) => refuse(
            &format!("has no parameter {}", quote(name)),
            "give it a command after `--`",
        ),
        (None, None) if request.argv.is_empty() && has_entry_point => Ok(Bound {
            argv: Vec::new(),
            workspace_paths: Vec::new(),
        }),
        (None, None) if !request.open && request.argv.first().is_none_or(String::is_empty) => {
            refuse(
                "needs a command",
                "give one after `--`, as in `stockade run -- echo hello`",
            )
        }
        (None, None) => Ok(Bound {
            argv: request.argv.clone(),
            workspace_paths: Vec::new(),
        }),
    }
}

fn check_sizes(grant: &Grant) -> Result<(), Invalid> {
    let Grant { argv, env, .. } = grant;
    env.iter()
        .try_for_each(|(name, value)| check_variable(name, value))?;
    // A parameter was checked as text, so it must not turn into other bytes.
    let is_refused = |argument: &String| match grant.fixed_command {
        true => argument.contains('\0'),
        false => has_bare_nul(argument),
    };
    if argv.iter().any(is_refused) {
        return Err(Invalid::new(
            "an argument holds a NUL character",
            "pass binary data on stdin or as a file",
        ));
    }
    let variables = env.iter().map(|(name, value)| name.len() + 1 + value.len());
    let lengths = argv.iter().map(String::len).chain(variables);
    let total: usize = lengths.clone().map(|length| length + 9).sum();
    if total > MAX_TOTAL_BYTES || lengths.max() > Some(MAX_STRING_BYTES) {
        return Err(Invalid::new(
            "the command and its variables are too long",
            "each must be under 128KiB, and all together under 1536KiB; pass more on stdin or as a file",
        ));
    }
    Ok(())
}
