//! What the kernel alone charges for a sandbox like Stockade's. `floor.c` does that work and no other.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use super::node::in_parallel;
use super::timing::{Contender, command, compare_busy_and_idle};
use super::{Bench, peers, usual};
use crate::Result;
use crate::shell::{is_root, output, repository, run};

/// The program makes these itself, or has no use for them.
const OWN_MOUNTS: [&str; 4] = ["/proc", "/dev/pts", "/output", "/tmp"];
const RUNS: usize = 1000;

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
    let programs = [
        ("bubblewrap", peers::bubblewrap()),
        ("floor, empty", like(&[], &["/bin/true"])?),
        ("floor, usual, no scan", usual),
    ];
    let mut contenders = Vec::from_iter(programs.iter().map(|(name, it)| command(name, copy(it))));
    contenders.push(set_up_ahead(bench)?);
    compare_busy_and_idle("The kernel's work alone, whole process", &mut contenders)?;
    println!("\nThe same in a second, 32 at once, over {RUNS} runs");
    for (name, program) in &programs {
        let time = in_parallel(32, RUNS, || Ok(copy(program)), |it, _| run(it))?;
        println!("  {name:<24} {:.0}", RUNS as f64 / time.as_secs_f64());
    }
    Ok(())
}

/// What is left of a run on a node if its sandbox, its request and its answer cost nothing.
fn set_up_ahead(bench: &Bench) -> Result<Contender<'static>> {
    let mut spool = File::create(bench.scratch.0.join("floor-spool"))?;
    // As in a node's spool, the space is there already.
    spool.write_all(&[0; 1 << 20])?;
    spool.sync_all()?;
    let attempt = move || {
        let record = || {
            spool
                .write_all_at(&[1; 512], 0)
                .and_then(|()| spool.sync_data())
        };
        record()?;
        run(&mut Command::new("/bin/true"))?;
        Ok(record()?)
    };
    Ok(("two syncs and /bin/true", Box::new(attempt)))
}

fn copy(original: &Command) -> Command {
    let mut copy = Command::new(original.get_program());
    copy.args(original.get_args());
    copy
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
