//! Translates a grant into what the sandbox enforces.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_policy as policy;

use crate::host_files;
use crate::isolation::{
    Access, Command, Guard, HOME, Image, Kept, KeptPath, Limits, Program, Region, Source, Spec,
    TerminalSize, VAR_TMP, WORKSPACE, is_on,
};
use crate::job::Job;

/// Where a task finds programs, unless its grant sets `PATH`.
pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn for_grant(grant: &policy::Grant, job: &Job) -> Spec {
    Spec {
        regions: grant
            .regions
            .iter()
            .filter(|region| !is_idle_spelling(region, grant))
            .map(region)
            .collect(),
        covers: host_files::covers(grant, search_path(grant, job)),
        image: image(grant, job),
        as_root: grant.user == policy::User::Root,
        inputs: job.inputs.clone(),
        on_disk: grant.storage == policy::Storage::Disk,
        kept_paths: job
            .kept_paths
            .iter()
            .map(|kept| with_forbids(kept, grant))
            .collect(),
        snapshot: job.restored.clone(),
        keep_original: job.request.files.patch || job.request.open.is_some(),
        is_open: job.request.open.is_some(),
        records_programs: grant.decider.task().record_programs && job.observer.is_audited(),
        ..Spec::empty(limits(grant, job))
    }
}

/// Files in memory stay when their writer is killed. So those of an open sandbox must leave room
/// for the command that removes them.
pub(super) fn limits(grant: &policy::Grant, job: &Job) -> Limits {
    const ROOM_BYTES: u64 = 64 << 20;
    let mut limits = sandbox_limits(&grant.limits);
    if job.request.open.is_some() && grant.storage != policy::Storage::Disk {
        let room = ROOM_BYTES.min(limits.memory_bytes / 4);
        limits.disk_bytes = limits.disk_bytes.min(limits.memory_bytes - room);
    }
    limits
}

pub(super) fn command(grant: &policy::Grant, job: &Job) -> Command {
    let mut argv = grant.argv.iter().cloned();
    let terminal = job.request.terminal.map(|size| TerminalSize {
        rows: size.rows,
        cols: size.cols,
    });
    let mut env = default_env(grant.user, terminal.is_some());
    env.extend(host_files::git_variables(grant));
    env.extend(job.rootfs.iter().flat_map(|rootfs| rootfs.env(grant)));
    env.extend(job.base_env.clone());
    env.extend(grant.env.clone());
    Command {
        program: Program::File(argv.next().unwrap_or_default()),
        args: argv.collect(),
        env,
        cwd: working_folder(grant, job),
        terminal,
        joins_streams: job.request.join_streams,
        ends_sandbox: true,
        user: None,
    }
}

/// An input needs no permit, but a forbid of its path on the host still wins there.
fn with_forbids(kept: &KeptPath, grant: &policy::Grant) -> KeptPath {
    let path = policy::SandboxPath::try_from(kept.path.as_path());
    let is_forbidden = |action| match &path {
        Ok(path) => grant
            .decider
            .access(action, path)
            .is_err_and(|denial| denial.is_forbid()),
        Err(_) => true,
    };
    let forbidden = Access {
        read: is_forbidden(policy::Action::Read),
        write: is_forbidden(policy::Action::Write),
        execute: is_forbidden(policy::Action::Execute),
    };
    KeptPath {
        forbidden,
        ..kept.clone()
    }
}

/// Where the job's command starts. A fixed command always starts in `/workspace`, against which its parameters are checked.
pub(super) fn working_folder(grant: &policy::Grant, job: &Job) -> PathBuf {
    let mut kept = job.kept_paths.iter().filter(|_| !grant.fixed_command);
    let kept = kept.find(|kept| kept.holds == Kept::Workspace);
    let workspace = kept.map_or(Path::new(WORKSPACE), |kept| &kept.path);
    let of_image = || job.rootfs.as_ref()?.working_folder(grant);
    match &job.request.cwd {
        Some(cwd) => workspace.join(cwd),
        None if kept.is_some() => workspace.into(),
        None => of_image().unwrap_or_else(|| workspace.into()),
    }
}

/// The suite probes the grant of a task that has an image without pulling it, in an empty one.
fn image(grant: &policy::Grant, job: &Job) -> Option<Image> {
    let rootfs = job.rootfs.as_ref();
    let with_files = || {
        rootfs
            .map(|rootfs| rootfs.for_spec(grant))
            .unwrap_or_default()
    };
    grant.decider.is_in_image().then(with_files)
}

pub(crate) fn sandbox_limits(limits: &policy::Limits) -> Limits {
    Limits {
        memory_bytes: limits.memory_bytes,
        millicpus: limits.millicpus,
        processes: limits.processes,
        wall_time: Duration::from_millis(limits.wall_ms),
        cpu_time: Duration::from_millis(limits.cpu_ms),
        disk_bytes: limits.disk_bytes,
    }
}

/// Adds regions that no policy granted. The suite's decoys are in the host's `/var/tmp`, so the
/// task's own gives way to them.
pub(super) fn add_regions(spec: &mut Spec, more: &[Region]) {
    spec.regions.extend_from_slice(more);
    let in_var_tmp =
        |region: &Region, source| region.source == source && region.path.starts_with(VAR_TMP);
    let shows_the_hosts = |region| in_var_tmp(region, Source::Host);
    if spec.regions.iter().any(shows_the_hosts) || !is_on(Guard::Mounts) {
        spec.regions
            .retain(|region| !in_var_tmp(region, Source::Scratch));
    }
}

fn search_path<'a>(grant: &'a policy::Grant, job: &'a Job) -> &'a str {
    let own = grant.env.get("PATH").or(job.base_env.get("PATH"));
    own.map_or(SYSTEM_PATH, String::as_str)
}

/// Whether this is another spelling of a denied path, which a writable host folder does not have.
/// The sandbox cannot mask an absent path there, and would refuse the run.
fn is_idle_spelling(region: &policy::Region, grant: &policy::Grant) -> bool {
    if !region.respelt {
        return false;
    }
    let above = region
        .path
        .parent()
        .and_then(|parent| grant.region(&parent));
    above.is_some_and(|above| above.source == policy::Source::Host && above.allowed.write)
        && region
            .path
            .as_path()
            .symlink_metadata()
            .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

fn region(region: &policy::Region) -> Region {
    let access = |policy::Access {
                      read,
                      write,
                      execute,
                  }| Access {
        read,
        write,
        execute,
    };
    Region {
        path: region.path.as_path().to_owned(),
        source: match region.source {
            policy::Source::Host => Source::Host,
            policy::Source::Image => Source::Image,
            policy::Source::Scratch => Source::Scratch,
        },
        allowed: access(region.allowed),
        forbidden: access(region.forbidden),
    }
}

fn default_env(user: policy::User, has_terminal: bool) -> BTreeMap<String, String> {
    let user = &*user.to_string();
    [
        ("PATH", SYSTEM_PATH),
        ("HOME", HOME),
        ("USER", user),
        ("LOGNAME", user),
        ("LANG", "C.UTF-8"),
    ]
    .into_iter()
    .chain(has_terminal.then_some(("TERM", "xterm-256color")))
    .map(|(name, value)| (name.to_owned(), value.to_owned()))
    .collect()
}
