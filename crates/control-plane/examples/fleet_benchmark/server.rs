//! The `stockade server` process that is measured.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use nix::unistd::{SysconfVar, sysconf};
use stockade_control_plane::{Client, ClientSettings};
use tempfile::TempDir;

use crate::simulated::Result;

pub struct Server {
    /// Before `data`, so that it has ended when that is removed.
    process: Process,
    stockade: PathBuf,
    data: TempDir,
}

impl Server {
    pub fn start(stockade: &Path) -> Result<Self> {
        // `/tmp` may be in memory, where a flush costs nothing.
        let data = tempfile::tempdir_in("/var/tmp")?;
        Ok(Self {
            process: Process::start(stockade, data.path(), "127.0.0.1:0")?,
            stockade: stockade.to_owned(),
            data,
        })
    }

    /// SIGKILL, so that no node is told.
    pub fn kill_and_restart(&mut self) -> Result<()> {
        let url = self.settings()?.server;
        self.process.kill();
        let address = url.trim_start_matches("http://");
        self.process = Process::start(&self.stockade, self.data.path(), address)?;
        Ok(())
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.settings()?)?)
    }

    /// The most that the present process has had resident.
    pub fn peak_mebibytes(&self) -> Result<f64> {
        let status = self.proc_file("status")?;
        let mut words = status.split_whitespace();
        words.find(|word| *word == "VmHWM:");
        Ok(words.next().ok_or("no VmHWM")?.parse::<f64>()? / 1024.0)
    }

    /// User and system time, over all threads.
    pub fn processor_time(&self) -> Result<Duration> {
        let stat = self.proc_file("stat")?;
        let (_, after_name) = stat.rsplit_once(") ").ok_or("no name in stat")?;
        let times = after_name.split(' ').skip(11).take(2);
        let ticks = times.map(|ticks| Ok(ticks.parse::<f64>()?));
        let per_second = sysconf(SysconfVar::CLK_TCK)?.ok_or("no clock tick")?;
        let seconds = ticks.sum::<Result<f64>>()? / per_second as f64;
        Ok(Duration::from_secs_f64(seconds))
    }

    fn settings(&self) -> Result<ClientSettings> {
        Ok(ClientSettings::read(&self.data.path().join("env")).ok_or("the server wrote no env")?)
    }

    fn proc_file(&self, name: &str) -> Result<String> {
        let pid = self.process.0.id();
        Ok(fs::read_to_string(format!("/proc/{pid}/{name}"))?)
    }
}

/// Killed when dropped.
struct Process(Child);

impl Process {
    /// Returns once the server has printed its URL, which it does when it is ready.
    fn start(stockade: &Path, data: &Path, address: &str) -> Result<Self> {
        let mut command = Command::new(stockade);
        command
            .args(["server", "--log", "error", "--listen", address])
            .args(["--requests-per-second", "1000", "--data"])
            .arg(data);
        let mut process = Self(command.stdout(Stdio::piped()).spawn()?);
        let stdout = process.0.stdout.as_mut().ok_or("no pipe")?;
        match BufReader::new(stdout).read_line(&mut String::new())? {
            0 => Err("the server did not start".into()),
            _ => Ok(process),
        }
    }

    fn kill(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
