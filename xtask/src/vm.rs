//! `cargo xtask vm`: the sandbox tests on the kernels that users have, under software emulation.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use crate::dist::toolchain::{ARM64, Toolchain};
use crate::shell::{Scratch, is_root, repository, run};
use crate::test::{copy_binaries, require_matches};
use crate::{Result, apt, dist};

struct Guest {
    name: &'static str,
    kernel: &'static str,
    /// `systemd`, or the version of cgroups to mount without it.
    boot: &'static str,
    user: &'static str,
    tests: &'static str,
}

// Emulation is too slow to run every test in every guest. Each sandbox test runs in at least one,
// and those of files, isolation and limits run on both kernels.

/// Landlock covers least on the older kernel, so guards are also switched off in turn there.
const ON_THE_OLDER_KERNEL: &str = "sandbox:: adversarial::verdicts::every_probe \
    adversarial::environments::all_together \
    guards_off::mounts_and_landlock guards_off::seccomp guards_off::namespaces \
    --skip=sandbox::freezing::a_frozen_run \
    --skip=sandbox::streams --skip=sandbox::up --skip=sandbox::stopped --skip=sandbox::shared_memory";
const ON_THE_NEWER_KERNEL: &str = "adversarial::verdicts sandbox::files sandbox::inputs \
    sandbox::hosts sandbox::image sandbox::root_inside adversarial::environments::all_together \
    sandbox::isolation sandbox::leftovers sandbox::limits sandbox::open sandbox::recording sandbox::freezing::a_frozen_task \
    sandbox::streams sandbox::up sandbox::stopped sandbox::shared_memory";
/// What differs most between root and a user on one kernel.
const BY_USER: &str = "sandbox::files sandbox::inputs sandbox::image::a_ sandbox::root_inside::root_owns \
    adversarial::verdicts::every_probe";
/// Only root has storage on disk, so the older kernel needs this guest to try the suite there.
const BY_ROOT: &str = "sandbox::files sandbox::inputs sandbox::image::a_ sandbox::root_inside::root_owns \
    sandbox::freezing::a_frozen_task adversarial::verdicts::every_probe adversarial::environments::all_together";

/// Between them: both kernels as root and as a user, and every way to get a cgroup. The slowest first.
const GUESTS: [Guest; 4] = [
    Guest {
        name: "6.1-user",
        kernel: "6.1",
        boot: "systemd",
        user: "tester",
        tests: ON_THE_OLDER_KERNEL,
    },
    Guest {
        name: "6.12-root",
        kernel: "6.12",
        boot: "v2",
        user: "root",
        tests: ON_THE_NEWER_KERNEL,
    },
    Guest {
        name: "6.12-user",
        kernel: "6.12",
        boot: "systemd",
        user: "tester",
        tests: BY_USER,
    },
    Guest {
        name: "6.1-root",
        kernel: "6.1",
        boot: "v1",
        user: "root",
        tests: BY_ROOT,
    },
];

/// It boots only when it is named, because it needs a second build of everything.
const ARM64_GUEST: Guest = Guest {
    name: "arm64",
    kernel: "6.12",
    boot: "v2",
    user: "root",
    tests: "sandbox:: adversarial::verdicts adversarial::environments::all_together \
        --skip=sandbox::freezing::a_frozen_run",
};

/// The guest that also installs the Debian package, and runs a fleet from its units.
const PACKAGE_GUEST: &str = "6.1-user";

pub fn main(args: &[&str]) -> Result {
    let wanted = args.first().copied().unwrap_or_default();
    let filter = args.get(1).copied();
    if wanted == ARM64_GUEST.name {
        return test_arm64(filter.unwrap_or(ARM64_GUEST.tests));
    }
    let guests: Vec<&Guest> = GUESTS
        .iter()
        .filter(|guest| guest.name.contains(wanted))
        .collect();
    if guests.is_empty() {
        let names = GUESTS.map(|guest| guest.name).join(", ");
        return Err(format!("the guests are {names} and {}", ARM64_GUEST.name).into());
    }
    let rig = prepare()?;
    let binaries = Scratch::new("vm")?;
    copy_binaries(&binaries.0)?;

    let queue = Mutex::new(guests.into_iter());
    let next = || queue.lock().ok()?.next();
    let failures = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(guest) = next() {
                    if let (Err(error), Ok(mut all)) =
                        (test(&rig, guest, &binaries.0, filter), failures.lock())
                    {
                        all.push(format!("{}: {error}", guest.name));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().map_err(|error| error.to_string())?;
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures.join("\n").into())
    }
}

/// Builds the x86-64 rig, unless one that the same script built is there.
pub fn prepare() -> Result<PathBuf> {
    prepare_with("prepare", "STOCKADE_VM_RIG", &[])
}

/// The same for arm64.
pub fn prepare_arm64() -> Result<PathBuf> {
    let tools = ["cpio", "e2fsprogs", "mmdebstrap", "python3", "xz-utils"];
    prepare_with("prepare-arm64", "STOCKADE_ARM64_RIG", &tools)
}

/// `variable` may name another place for the rig than the cache.
fn prepare_with(script: &str, variable: &str, packages: &[&str]) -> Result<PathBuf> {
    let script = repository().join("xtask/vm").join(script);
    let mut hasher = DefaultHasher::new();
    fs::read(&script)?.hash(&mut hasher);
    let default = || format!("/var/cache/stockade-vm-{:016x}", hasher.finish()).into();
    let rig: PathBuf = std::env::var_os(variable).map_or_else(default, Into::into);
    if !rig.join("ready").exists() {
        if !is_root()? {
            return Err(
                "the first `cargo xtask vm` builds a Debian image, which needs root".into(),
            );
        }
        apt::install(packages)?;
        run(Command::new("apt-get").args(["update", "-qq"]))?;
        run(Command::new(script).arg(&rig))?;
        fs::write(rig.join("ready"), "")?;
    }
    Ok(rig)
}

fn test(rig: &Path, guest: &Guest, binaries: &Path, filter: Option<&str>) -> Result {
    let filter = filter.unwrap_or(guest.tests);
    require_matches(&binaries.join("e2e"), filter)?;
    let job = job(guest, filter)?;
    for name in ["stockade", "e2e"] {
        fs::hard_link(binaries.join(name), job.0.join(name))?;
    }
    if guest.name == PACKAGE_GUEST {
        dist::package(&binaries.join("stockade"), &job.0, "none")?;
        let script = repository().join("xtask/vm/package.sh");
        fs::copy(script, job.0.join("package.sh"))?;
        apt::install(&["apparmor"])?;
        run(Command::new("cp")
            .args(["-r", "/usr/sbin/apparmor_parser", "/etc/apparmor.d"])
            .arg(&job.0))?;
    }
    boot(rig, guest, &job.0, 1800).map(drop)
}

fn test_arm64(filter: &str) -> Result {
    let rig = prepare_arm64()?;
    let toolchain = Toolchain::install()?;
    let built = toolchain.build(ARM64, &["test", "--workspace", "--test=e2e", "--no-run"])?;
    let job = job(&ARM64_GUEST, filter)?;
    for name in ["stockade", "e2e"] {
        run(Command::new(toolchain.tool(ARM64, "strip"))
            .arg(built.program(name)?)
            .arg("-o")
            .arg(job.0.join(name)))?;
    }
    let said = boot(&rig, &ARM64_GUEST, &job.0, 5400)?;
    // This host cannot ask these tests for their names beforehand.
    for part in filter.split_whitespace().filter(|it| !it.starts_with('-')) {
        let is_match = |line: &str| line.starts_with("test ") && line.contains(part);
        if !said.lines().any(is_match) {
            return Err(format!("no test matches `{part}`").into());
        }
    }
    Ok(())
}

/// A folder with all that `job.sh` needs but the binaries.
fn job(guest: &Guest, filter: &str) -> Result<Scratch> {
    let job = Scratch::new(&format!("vm-{}", guest.name))?;
    for script in ["job.sh", "fork-bomb.sh", "refusals.sh"] {
        fs::copy(
            repository().join("xtask/vm").join(script),
            job.0.join(script),
        )?;
    }
    fs::copy(
        repository().join("xtask/as-user.sh"),
        job.0.join("as-user.sh"),
    )?;
    fs::write(job.0.join("user"), guest.user)?;
    fs::write(job.0.join("filter"), filter)?;
    Ok(job)
}

/// Runs a job for at most `seconds`, and returns what it printed.
fn boot(rig: &Path, guest: &Guest, job: &Path, seconds: u32) -> Result<String> {
    let started = Instant::now();
    let outcome = Command::new(repository().join("xtask/vm/run"))
        .arg(rig)
        .args([guest.kernel, guest.boot])
        .arg(job)
        .env("RIG_TIMEOUT", seconds.to_string())
        .output()?;
    let said = String::from_utf8_lossy(&outcome.stdout);
    let seconds = started.elapsed().as_secs();
    println!("\nGuest {}, in {seconds} s:\n{said}", guest.name);
    if !outcome.status.success() {
        eprintln!(
            "{}",
            fs::read_to_string(job.join("console.log")).unwrap_or_default()
        );
        return Err(outcome.status.to_string().into());
    }
    Ok(said.into_owned())
}
