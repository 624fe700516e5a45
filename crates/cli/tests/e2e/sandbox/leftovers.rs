//! Nothing outlives a run, however it ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};

use crate::fleet::rig::release;
use crate::harness::{Decoys, Finish, binary, processes_marked, stockade, wait_until};

/// Runs Stockade apart from the other tests: in cgroups beneath the test's own, and with a home
/// and a temporary folder of its own, so that whatever it leaves can be told from theirs.
pub struct Cell {
    decoys: Decoys,
    /// Empty under systemd on cgroup v2, where each run gets a scope.
    cgroups: Vec<PathBuf>,
}

impl Cell {
    pub fn new() -> Self {
        // On v2 this moves the test to a leaf, so that its cgroup can have children with limits.
        stockade().arg("doctor").finish().ok();
        let decoys = Decoys::new();
        let name = Path::new(&decoys.path("")).file_name().unwrap().to_owned();
        let has_scopes = Path::new("/run/systemd/system").exists() && is_v2();
        let parents = cgroups_of("self").into_iter().filter(|_| !has_scopes);
        let cgroups: Vec<_> = parents
            .map(|own| {
                if own.ends_with("stockade-callers") {
                    own.with_file_name(&name)
                } else {
                    own.join(&name)
                }
            })
            .collect();
        cgroups
            .iter()
            .for_each(|folder| fs::create_dir(folder).unwrap());
        Self { decoys, cgroups }
    }

    /// `stockade run -- bash -c SCRIPT`, with a mark on the command line of all its processes.
    pub fn bash(&self, flags: &[&str], script: &str) -> Command {
        self.stockade(&[&["run"], flags, &["--", "bash", "-c", script, &self.mark()]].concat())
    }

    /// The binary, by a marked name.
    pub fn stockade(&self, args: &[&str]) -> Command {
        let enter = self.cgroups.iter().map(|folder| {
            let leaf = folder.join("stockade-callers");
            let entrance = if is_v2() { "cgroup.procs" } else { "tasks" };
            format!(
                "echo 0 >'{}/{entrance}' && ",
                if leaf.exists() { &leaf } else { folder }.display()
            )
        });
        let mut command = Command::new("bash");
        command.args([
            "-c",
            &format!("{}exec -a \"$0\" \"$@\"", String::from_iter(enter)),
            &self.mark(),
        ]);
        command.arg(binary()).args(args);
        command
            .env("HOME", self.mark())
            .env("TMPDIR", self.mark())
            .current_dir(self.mark());
        command.env_remove("STOCKADE_SERVER").stdin(Stdio::null());
        command
    }

    /// Limits the memory of all that runs here. Returns `false` if each run gets a scope instead.
    pub fn limit_memory(&self, bytes: u64) -> bool {
        let name = if is_v2() {
            "memory.max"
        } else {
            "memory.limit_in_bytes"
        };
        let mut files = self.cgroups.iter().map(|folder| folder.join(name));
        let file = files.find(|file| file.exists());
        file.map(|file| fs::write(file, bytes.to_string()).unwrap())
            .is_some()
    }

    /// Every process, cgroup, mount and file that these runs have now.
    pub fn contents(&self) -> Vec<String> {
        let entries = |folder: &Path| {
            fs::read_dir(folder)
                .unwrap()
                .map(|entry| entry.unwrap().path())
        };
        let processes = processes_marked(&self.mark())
            .into_iter()
            .map(|pid| format!("process {pid}"));
        let groups = self.cgroups.iter().flat_map(|folder| entries(folder));
        let groups = groups.filter(|path| path.is_dir() && !path.ends_with("stockade-callers"));
        let files = groups
            .chain(entries(Path::new(&self.mark())))
            .map(|path| path.display().to_string());
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let mounts = mounts
            .lines()
            .filter(|line| line.contains("workspace") && line.contains("overlay"));
        processes
            .chain(files)
            .chain(mounts.map(str::to_owned))
            .collect()
    }

    fn mark(&self) -> String {
        self.decoys.path("")
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        for folder in &self.cgroups {
            let _ = fs::remove_dir(folder.join("stockade-callers"));
            let _ = fs::remove_dir(folder);
        }
    }
}

fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// The folders of a process's cgroups, for the controllers that Stockade uses.
pub fn cgroups_of(process: impl std::fmt::Display) -> Vec<PathBuf> {
    let membership = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap();
    let used = |name: &str| ["memory", "pids", "cpu", "cpuacct"].contains(&name) || is_v2();
    let lines = membership
        .lines()
        .map(|line| line.split_once(':').unwrap().1.split_once(':').unwrap());
    lines
        .filter(|(controllers, _)| controllers.split(',').any(used))
        .map(|(controllers, path)| {
            Path::new(&format!("/sys/fs/cgroup/{controllers}{path}"))
                .components()
                .collect()
        })
        .collect()
}

const DAEMONS: &str = "for n in 1 2; do setsid bash -c 'sleep 300; :' $0 & done; echo ready";

#[test]
fn when_the_command_ends_everything_ends() {
    let cell = Cell::new();
    assert_eq!(cell.bash(&[], DAEMONS).finish().ok(), "ready");
    assert_eq!(cell.contents(), [""; 0]);
}

#[test]
fn a_scanner_that_was_set_up_early_is_removed_if_unused_and_replaced_if_killed() {
    let (cell, files) = (Cell::new(), Decoys::new());
    let flags = ["--out", &files.path("out")];
    cell.bash(&flags, "true").finish().ok();
    assert_eq!(cell.contents(), [""; 0]);

    let status = |pid: &_| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let is_collector = |pid: &_| {
        let is_second = |line: &str| line.starts_with("NSpid:") && line.ends_with("\t2");
        // The task is the second process of its sandbox too.
        let status = status(pid);
        status.starts_with("Name:\tstockade\n") && status.lines().any(is_second)
    };
    for victim in ["nobody", "the collector", "its PID 1"] {
        let script = format!("echo ready; read -r; echo {victim} >/output/a.txt");
        let out = files.path(victim);
        let mut run = cell.bash(&["--out", &out], &script);
        let (stockade, _) = run.stdin(Stdio::piped()).start();
        let ours = || processes_marked(&cell.mark()).into_iter();
        wait_until("it waits", || ours().any(|pid| is_collector(&pid)));
        let collector = ours().find(is_collector).unwrap();
        let is_parent = |pid: &_| status(&collector).contains(&format!("PPid:\t{pid}\n"));
        let first = ours().find(is_parent).unwrap();
        if victim != "nobody" {
            let pid = if victim == "its PID 1" {
                first
            } else {
                collector
            };
            kill(pid, Signal::SIGKILL).unwrap();
            // Either way the whole sandbox goes, since its cgroup would remember a lack of memory.
            wait_until("it is dead", || status(&first).contains("State:\tZ"));
        }
        release(stockade);
        let delivered = fs::read_to_string(format!("{out}/a.txt")).unwrap();
        assert_eq!(delivered, format!("{victim}\n"));
        assert_eq!(cell.contents(), [""; 0]);
    }
}

#[test]
fn killing_stockade_kills_its_tasks_and_the_next_run_removes_the_rest() {
    for kill_helpers_too in [false, true] {
        let cell = Cell::new();
        let (mut stockade, _) = cell.bash(&[], &format!("{DAEMONS}; sleep 300; :")).start();
        let name = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let in_a_task = |pid| {
            cgroups_of(pid)[0]
                .to_str()
                .unwrap()
                .contains("stockade-task-")
        };
        let ours = processes_marked(&cell.mark());
        let groups = cgroups_of(ours.iter().find(|pid| name(**pid) == "bash\n").unwrap());
        assert!(groups.iter().all(|folder| folder.exists()) && !cell.contents().is_empty());

        if kill_helpers_too {
            // Stopped first, so that none can clean up after another.
            let helpers: Vec<_> = ours
                .iter()
                .filter(|pid| name(**pid) == "stockade\n" && !in_a_task(**pid))
                .collect();
            assert_eq!(helpers.len(), 2);
            for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
                // The kernel may have ended one already, as a stopped orphan.
                helpers.iter().for_each(|pid| _ = kill(**pid, signal));
            }
        }
        stockade.kill().unwrap();
        stockade.wait().unwrap();
        wait_until("the task is dead", || {
            processes_marked(&cell.mark()).is_empty()
        });
        if kill_helpers_too {
            cell.bash(&[], "true").finish().ok();
        }
        wait_until("its cgroups are gone", || {
            groups.iter().all(|folder| !folder.exists())
        });
        assert_eq!(cell.contents(), [""; 0]);
    }
}
