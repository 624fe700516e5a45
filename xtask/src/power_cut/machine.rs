//! A guest with two data disks, and the switch for their power.
//!
//! At a cut the disks stop answering. The guest then kills the subject's processes and drops the
//! disks' file systems with all their cached pages, and nothing that it writes meanwhile is kept.
//! Its kernel stays up, because the emulator takes half a minute to translate the programs anew.
//!
//! Guest and host share a folder:
//!
//! | File | Written by | Means |
//! |---|---|---|
//! | `power` | the host | the subject should run |
//! | `last` | the host | it should check, and then stop |
//! | `acknowledged` | the subject | one line for each promise so far |
//! | `working` | the subject | it has found all those promises kept, and is collecting more |
//! | `lost` | the subject | these promises were broken |
//! | `killed`, `off` | the guest | the subject can promise no more; the disks are out of use |

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::disk::Drives;
use crate::Result;
use crate::shell::{Scratch, output, repository, run};

/// The server's and the node's. Were they one, a sync by either would also save the other's writes.
const DISKS: [&str; 2] = ["server", "node"];
const DISK_SIZE: &str = "256M";
const POLL: Duration = Duration::from_millis(10);
/// The longest wait for any one step of the guest.
const PATIENCE: Duration = Duration::from_secs(600);

/// When the power fails.
#[derive(Debug)]
pub enum Moment {
    /// In place of this flush since it came on, while file systems and stores recover.
    Starting { flush: u64 },
    /// After so many new promises and a delay: at once if `flush` is 0, or else in its place.
    Working {
        promises: usize,
        delay: Duration,
        flush: u64,
    },
}

pub struct Machine {
    guest: Child,
    job: Scratch,
    pub drives: Arc<Drives>,
}

impl Machine {
    /// Boots a guest that has `program` in `/opt`. Its subject is `command`, or else a fleet.
    pub fn boot(rig: &Path, program: &Path, command: &str) -> Result<Self> {
        let job = Scratch::new("power-cut")?;
        let path = |name: &str| job.0.join(name);
        fs::create_dir(path("opt"))?;
        let copy = path("opt").join(program.file_name().ok_or("no program")?);
        run(Command::new("strip").arg(program).arg("-o").arg(copy))?;
        let programs = [path("opt"), path("opt.img")];
        output(mke2fs().arg("-d").args(programs).arg("1G"))?;
        output(mke2fs().arg(path("empty.img")).arg(DISK_SIZE))?;
        for script in ["power_cut.py", "power_cut_fleet.py"] {
            fs::copy(repository().join("xtask/vm").join(script), path(script))?;
        }
        let script = format!("mount -r /dev/vdb /opt && python3 power_cut.py {command}");
        fs::write(path("job.sh"), script)?;
        fs::write(path("acknowledged"), "")?;

        let drives = Arc::new(Drives::new(&fs::read(path("empty.img"))?, DISKS.len()));
        let mut files = vec![format!("{},readonly=on", path("opt.img").display())];
        for (index, name) in DISKS.into_iter().enumerate() {
            let (listener, drives) = (UnixListener::bind(path(name))?, Arc::clone(&drives));
            std::thread::spawn(move || drives.serve(index, listener.accept()?.0));
            files.push(format!("nbd:unix:{}", path(name).display()));
        }
        let mut qemu = Command::new(repository().join("xtask/vm/run"));
        qemu.arg(rig).args(["6.12", "v2"]).arg(&job.0);
        for file in files {
            qemu.args(["-drive", &format!("file={file},format=raw,if=virtio")]);
        }
        qemu.arg("-pidfile").arg(path("pid"));
        let guest = qemu.env("RIG_TIMEOUT", "0").stdout(Stdio::null()).spawn()?;
        Ok(Self { guest, job, drives })
    }

    /// A shared file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Switches the power on, and cuts it at that moment. It fails if the guest stops, as it does
    /// when something is lost.
    pub fn run_until(&mut self, moment: &Moment) -> Result {
        match *moment {
            Moment::Starting { flush } => {
                self.drives.cut_at(flush);
                self.switch_on()?;
            }
            Moment::Working {
                promises,
                delay,
                flush,
            } => {
                self.switch_on()?;
                self.await_file("working")?;
                let count = |machine: &Self| machine.read("acknowledged").lines().count();
                let wanted = count(self) + promises;
                self.wait_until(|machine| count(machine) >= wanted)?;
                std::thread::sleep(delay);
                self.drives.cut_at(flush);
            }
        }
        self.wait_until(|machine| !machine.drives.have_power())?;
        fs::remove_file(self.path("power"))?;
        self.await_file("killed")?;
        self.drives.pretend();
        self.await_file("off")
    }

    /// Switches the power on for a last check.
    pub fn finish(&mut self) -> Result {
        fs::write(self.path("last"), "")?;
        self.switch_on()?;
        self.wait_until(|machine| !machine.read("status").is_empty())?;
        match self.read("status").trim() {
            "0" => Ok(()),
            _ => Err(self.failure("failed its last check")),
        }
    }

    fn switch_on(&self) -> Result {
        for name in ["working", "killed", "off"] {
            let _ = fs::remove_file(self.path(name));
        }
        Ok(fs::write(self.path("power"), "")?)
    }

    fn await_file(&mut self, name: &str) -> Result {
        self.wait_until(|machine| machine.path(name).exists())
    }

    fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) -> Result {
        let began = Instant::now();
        loop {
            let has_stopped = self.guest.try_wait()?.is_some();
            match condition(self) {
                true => return Ok(()),
                false if has_stopped => return Err(self.failure("has stopped")),
                false if began.elapsed() > PATIENCE => return Err(self.failure("is stuck")),
                false => std::thread::sleep(POLL),
            }
        }
    }

    fn failure(&self, what: &str) -> Box<dyn std::error::Error + Send + Sync> {
        let said = ["console.log", "out"].map(|name| self.read(name));
        format!("the guest {what}:\n{}", said.concat()).into()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.job.0.join(name)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Ok(None) = self.guest.try_wait() {
            let mut kill = Command::new("kill");
            let _ = kill.args(["-KILL", self.read("pid").trim()]).output();
            let _ = self.guest.wait();
        }
    }
}

fn mke2fs() -> Command {
    let mut command = Command::new("mke2fs");
    command.args(["-q", "-t", "ext4", "-b", "4096", "-E", "lazy_itable_init=0"]);
    command
}
