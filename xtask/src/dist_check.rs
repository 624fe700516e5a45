//! `cargo xtask dist-check`: installs each artefact as a user would, and runs a task with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::dist::toolchain::{GLIBC, Toolchain, X86_64};
use crate::shell::{Scratch, cache, is_root, repository, run};
use crate::stages::Stages;
use crate::{Result, apt, dist, vm};

const ARCHIVE: &str = "-x86_64.tar.gz";

/// This check runs only if it is named, or if that architecture was built.
const ARM64: &str = "arm64";

/// Takes the artefact's path.
type Check = fn(&Path) -> Result;

/// Each check's name, and how the name of its artefact ends.
const CHECKS: [(&str, &str, Check); 7] = [
    ("archive", ARCHIVE, |file| debian(file)?.check(&["archive"])),
    ("deb", "_amd64.deb", |file| debian(file)?.check(&["deb"])),
    ("rpm", ".x86_64.rpm", |file| debian(file)?.check(&["rpm"])),
    ("wheel", "_x86_64.whl", wheel),
    ("old-glibc", ARCHIVE, old_glibc),
    ("guest", ARCHIVE, guest),
    (ARM64, "-aarch64.tar.gz", arm64_guest),
];

/// Their first Python examples must print 42. The second is the wheel's own description.
const READMES: [&str; 2] = ["README.md", "sdk/python/README.md"];

pub fn main(wanted: &[&str]) -> Result {
    let names = CHECKS.map(|(name, ..)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        return Err(format!("`{unknown}` is none of the checks {names:?}").into());
    }
    if !is_root()? {
        return Err("installing the artefacts needs root".into());
    }
    let folder = dist::folder()?;
    let sums = fs::read_to_string(folder.join(dist::CHECKSUMS))
        .map_err(|error| format!("{}: {error}; run `cargo xtask dist`", dist::CHECKSUMS))?;
    run(Command::new("sha256sum")
        .args(["--check", "--strict", dist::CHECKSUMS])
        .current_dir(&folder))?;
    let mut stages = Stages::default();
    for (name, ending, check) in CHECKS {
        let file = sums.split_whitespace().find(|file| file.ends_with(ending));
        let is_default = wanted.is_empty() && (name != ARM64 || file.is_some());
        if is_default || wanted.contains(&name) {
            stages.run(name, || {
                check(&folder.join(file.ok_or(format!("no artefact ends in {ending}"))?))
            });
        }
    }
    stages.finish()
}

fn wheel(wheel: &Path) -> Result {
    let root = debian(wheel)?;
    for readme in READMES {
        let text = fs::read_to_string(repository().join(readme))?;
        let example = first_example(&text).ok_or(format!("{readme} has no Python example"))?;
        let name = format!("{}.py", readme.replace('/', "-"));
        fs::write(root.home().join(name), example)?;
    }
    // Only the host has pip's settings, so it fetches what the wheel says that it needs.
    apt::install(&["python3-pip"])?;
    run(Command::new("/usr/bin/python3")
        .args(["-m", "pip", "download", "--quiet", "--dest"])
        .args([&root.home().join("dependencies"), wheel]))?;
    root.check(&["wheel"])
}

fn first_example(markdown: &str) -> Option<&str> {
    let (_, rest) = markdown.split_once("```python\n")?;
    Some(rest.split_once("```")?.0)
}

/// In a root that has only the oldest promised C library, and gcc's unwinder.
fn old_glibc(archive: &Path) -> Result {
    let toolchain = Toolchain::install()?;
    let root = Root::copy_of(&toolchain.sysroot(X86_64), archive)?;
    let top = &root.0.0;
    fs::copy(toolchain.unwinder(), top.join("lib64/libgcc_s.so.1"))?;
    fs::create_dir(top.join("tmp"))?;
    run(Command::new("cp")
        .arg("-a")
        .args([&prepared()?.join("root/dev"), top]))?;
    root.check(&["old-glibc", GLIBC])
}

/// On the oldest kernel that the VM rig has, and then under systemd by the manual's own steps.
fn guest(archive: &Path) -> Result {
    let manual = fs::read_to_string(repository().join("docs/install.md"))?;
    let mut blocks = manual
        .split("```")
        .filter_map(|part| part.strip_prefix("sh\n"));
    let steps = blocks.find(|block| block.contains("systemd-sysusers"));
    let job = Scratch::new("dist-guest")?;
    fs::write(
        job.0.join("steps.sh"),
        steps.ok_or("docs/install.md has no steps for systemd")?,
    )?;
    fs::write(
        job.0.join("job.sh"),
        "sh ./checks.sh archive && sh ./checks.sh units",
    )?;
    boot(&vm::prepare()?, ["6.1", "systemd"], &job.0, archive)
}

fn arm64_guest(archive: &Path) -> Result {
    let job = Scratch::new("dist-arm64")?;
    fs::write(
        job.0.join("job.sh"),
        "sh ./checks.sh archive && /opt/stockade-*/stockade verify",
    )?;
    boot(&vm::prepare_arm64()?, ["6.12", "v2"], &job.0, archive)
}

fn boot(rig: &Path, kernel_and_init: [&str; 2], job: &Path, archive: &Path) -> Result {
    copy_into(job, archive)?;
    run(Command::new(repository().join("xtask/vm/run"))
        .arg(rig)
        .args(kernel_and_init)
        .arg(job)
        .env("RIG_TIMEOUT", "900"))
}

/// A throw-away root with an artefact in root's home.
struct Root(Scratch);

fn debian(artefact: &Path) -> Result<Root> {
    Root::copy_of(&prepared()?.join("root"), artefact)
}

impl Root {
    fn copy_of(original: &Path, artefact: &Path) -> Result<Self> {
        let root = Self(Scratch::new("dist-root")?);
        run(Command::new("cp").arg("-a").args([
            &original.join("."),
            &prepared()?.join("busybox"),
            &root.0.0,
        ]))?;
        fs::create_dir_all(root.home())?;
        copy_into(&root.home(), artefact)?;
        Ok(root)
    }

    fn home(&self) -> PathBuf {
        self.0.0.join("root")
    }

    /// Runs `checks.sh ARGS` there, with busybox's programs where the root has none.
    fn check(&self, args: &[&str]) -> Result {
        let has_shell = self.0.0.join("bin/sh").exists();
        let shell = if has_shell { "sh" } else { "/busybox sh" };
        let script = format!("cd && {shell} ./checks.sh \"$@\"");
        run(Command::new(scripts().join("enter"))
            .arg(&self.0.0)
            .args(shell.split(' '))
            .args(["-c", &script, "sh"])
            .args(args))
    }
}

fn copy_into(folder: &Path, artefact: &Path) -> Result {
    run(Command::new("cp").args([artefact, &scripts().join("checks.sh"), folder]))
}

fn scripts() -> PathBuf {
    repository().join("xtask/dist-check")
}

/// Builds the clean root, unless the same script has built it.
fn prepared() -> Result<PathBuf> {
    let (folder, script) = (cache("clean-root")?, scripts().join("prepare"));
    let (wanted, record) = (fs::read(&script)?, folder.join("built-by.sh"));
    if !fs::read(&record).is_ok_and(|built_by| built_by == wanted) {
        apt::install(&["mmdebstrap"])?;
        run(Command::new("apt-get").args(["update", "-qq"]))?;
        run(Command::new(script).arg(&folder))?;
        fs::write(record, wanted)?;
    }
    Ok(folder)
}
