//! What the kernel alone charges for a sandbox like Stockade's. `floor.c` does that work and no other.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::timing::{command, compare_busy_and_idle};
use super::{Bench, peers, usual};
use crate::Result;
use crate::shell::{is_root, output, repository, run};

/// The program makes these itself, or has no use for them.
const OWN_MOUNTS: [&str; 4] = ["/proc", "/dev/pts", "/output", "/tmp"];

pub fn empty_and_usual(bench: &Bench) -> Result {
    let cgroups = own_v1_cgroups()?;
    if cgroups.is_empty() || !is_root()? {
        return Err("the benchmark `floor` needs root, and cgroups v1".into());
    }
    let program = bench.scratch.0.join("floor");
    run(Command::new("cc")
        .args(["-O2", "-o"])
        .args([&program, &repository().join("xtask/src/bench/floor.c")]))?;
    let like = |flags: &[&str], task: &[&str]| -> Result<Command> {
        let mut floor = Command::new(&program);
        floor.args(&cgroups).args(mounts(bench, flags)?);
        floor.arg("--").args(task);
        Ok(floor)
    };
    let policies = usual::policies(bench)?;
    let usual = like(
        &["--policies", &policies],
        &["/bin/sh", "-c", usual::SCRIPT],
    )?;
    let mut contenders = [
        command("bubblewrap", peers::bubblewrap()),
        command("floor, empty", like(&[], &["/bin/true"])?),
        command("floor, usual, no scan", usual),
    ];
    compare_busy_and_idle("The kernel's work alone, whole process", &mut contenders)
}

fn own_v1_cgroups() -> Result<Vec<String>> {
    let membership = fs::read_to_string("/proc/self/cgroup")?;
    let wanted = |name| ["memory", "pids", "cpu", "cpuacct"].contains(&name);
    let setting = |line| {
        let (controllers, path) = str::split_once(line, ':')?.1.split_once(':')?;
        let is_wanted = controllers.split(',').any(wanted);
        is_wanted.then(|| format!("cgroup=/sys/fs/cgroup/{controllers}{path}"))
    };
    Ok(membership.lines().filter_map(setting).collect())
}

/// The host's paths that a real run with these flags has mounts at, and the links in its root.
fn mounts(bench: &Bench, flags: &[&str]) -> Result<Vec<String>> {
    let table = output(&mut bench.run(flags, &["cat", "/proc/self/mountinfo"]))?;
    let points = table.lines().filter_map(|line| line.split(' ').nth(4));
    let is_hosts = |point: &&str| {
        let path = Path::new(point);
        *point != "/" && path.exists() && !OWN_MOUNTS.iter().any(|own| path.starts_with(own))
    };
    let mut settings = Vec::from_iter(points.filter(is_hosts).map(|it| format!("mount={it}")));
    settings.sort();
    let links = ["/bin", "/lib", "/lib64"].into_iter();
    let links = links.filter(|path| Path::new(path).is_symlink());
    settings.extend(links.map(|path| format!("link={path}")));
    Ok(settings)
}
