//! What a caller asks of a sandbox, and what it hears back.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Where a task starts, and where its inputs appear.
pub const WORKSPACE: &str = "/workspace";
/// Where a task leaves the files that it wants delivered.
pub const OUTPUT: &str = "/output";
/// A task's home folder.
pub const HOME: &str = "/home/task";
/// The host folder whose disk holds the scratch space of a local run.
pub const DISK_FOLDER: &str = "/var/tmp";
/// A scratch folder that a task has only if a [`Region`] says so. Otherwise it is the host's.
pub const VAR_TMP: &str = "/var/tmp";
/// How long a sandbox that has [expired](News::Expired) lasts at most.
pub const COLLECTION_TIME: Duration = Duration::from_secs(600);

/// The launcher's own rules. They are fixed at its start, and no [`Spec`] can override them.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// Host folders that no task sees, whatever its grant says.
    pub hidden: Vec<PathBuf>,
    /// If set, a grant may name only host paths beneath these.
    pub grantable: Option<Vec<PathBuf>>,
    /// If set, a task may write only host paths beneath these.
    pub writable: Option<Vec<PathBuf>>,
    /// The user and group that root's caller will become. Nothing that it starts outside a
    /// sandbox has more rights.
    pub caller_ids: Option<(u32, u32)>,
    /// If set, an input must lie beneath this folder.
    pub inputs_beneath: Option<PathBuf>,
    /// An image must lie beneath this folder, given with no link in its path. Without it, none can.
    pub images_beneath: Option<PathBuf>,
    /// The suite's decoys. What the caller owns there may be a grant, an input or an image,
    /// whatever the rules above say. Only a decoy network's launcher has this.
    pub decoys: Option<PathBuf>,
    /// The functions that [`Program::Builtin`] can name.
    pub builtins: Vec<(&'static str, Builtin)>,
}

/// A function of this program that runs as a confined process. It returns the exit code.
pub type Builtin = fn(Call) -> i32;

/// What a [`Builtin`] is given, besides its environment and standard streams.
#[derive(Debug)]
pub struct Call {
    /// The command's arguments.
    pub args: Vec<String>,
    /// The descriptors that were passed to [`Sandbox::spawn`](crate::Sandbox::spawn).
    pub descriptors: Vec<OwnedFd>,
}

/// Everything that one sandbox may see and use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// Rights by path. The nearest region above a path decides; with none, there is no access.
    pub regions: Vec<Region>,
    /// What `/` is made of. Without one, it holds only what the regions name.
    pub image: Option<Image>,
    /// A folder beneath [`Config::images_beneath`] that holds what the scratch folders start with,
    /// at their own paths. With an image, it also takes the place of the image's folder.
    pub snapshot: Option<PathBuf>,
    /// Whether commands run as root of the sandbox's user namespace, with a few capabilities there.
    pub as_root: bool,
    /// Whether it serves many commands. It then outlives one that runs out of memory, `SIGKILL`
    /// reaches all that a command has started, and at its time it [expires](News::Expired).
    pub is_open: bool,
    /// Whether each program that starts in it is reported to [`Sandbox::programs`](crate::Sandbox::programs).
    pub records_programs: bool,
    /// What the sandbox may consume.
    pub limits: Limits,
    /// Whether scratch space is on disk and not in memory. That is the disk of
    /// [`Config::inputs_beneath`], or else of [`DISK_FOLDER`].
    pub on_disk: bool,
    /// Host files and folders, with no link in their paths, that make up the workspace.
    /// Where two hold the same name, the later folder wins, and a file wins over any folder.
    pub inputs: Vec<PathBuf>,
    /// More paths at which the task finds its inputs.
    pub kept_paths: Vec<KeptPath>,
    /// Whether to provide [`Folders::original`](crate::Folders::original).
    pub keep_original: bool,
    /// For an inspection: whether it may write to [`Folders::added`](crate::Folders::added).
    pub writes_added: bool,
    /// Read-only files to add, outside the scratch folders. They replace built-in ones.
    pub files: Vec<GeneratedFile>,
    /// Granted files of the host to hide or replace.
    pub covers: Vec<Cover>,
    /// More addresses for its loopback interface, so that a listener can stand in for their hosts.
    pub addresses: Vec<Ipv4Addr>,
    /// Networks of that interface, each with the length of its prefix, in which a TCP connection that
    /// finds no listener waits. See [`Network::connection_attempts`](crate::Network::connection_attempts).
    pub held_networks: Vec<(Ipv4Addr, u8)>,
    /// Up to four more read-only files, which start empty. The caller writes them with
    /// [`Sandbox::fill_blanks`](crate::Sandbox::fill_blanks), so the set-up need not wait for their contents.
    pub blanks: Vec<PathBuf>,
}

impl Spec {
    /// A sandbox that holds nothing of the host.
    pub fn empty(limits: Limits) -> Self {
        Self {
            regions: Vec::new(),
            image: None,
            snapshot: None,
            as_root: false,
            is_open: false,
            records_programs: false,
            limits,
            on_disk: false,
            inputs: Vec::new(),
            kept_paths: Vec::new(),
            keep_original: false,
            writes_added: false,
            files: Vec::new(),
            covers: Vec::new(),
            addresses: Vec::new(),
            held_networks: Vec::new(),
            blanks: Vec::new(),
        }
    }
}

/// A root file system. The task's changes go to a private layer, which counts as scratch space.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The folder beneath [`Config::images_beneath`] that holds its files. `None` if it has none.
    pub folder: Option<PathBuf>,
    /// Folders that are made if the image lacks them, such as its working folder.
    pub made: Vec<PathBuf>,
}

/// A path of the host at which the task finds private files, in place of the host's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptPath {
    /// An absolute path with no link in it.
    pub path: PathBuf,
    /// Which files those are.
    pub holds: Kept,
    /// What is expressly denied at this path.
    pub forbidden: Access,
}

impl KeptPath {
    /// The path beneath `/workspace` whose rights hold at `path`, if that is at or beneath this one.
    pub fn twin_of(&self, path: &Path) -> Option<PathBuf> {
        let rest = path.strip_prefix(&self.path).ok()?;
        Some(self.holds.twin().iter().chain(rest).collect())
    }
}

/// What a [`KeptPath`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kept {
    /// The workspace, with its rights.
    Workspace,
    /// The host's folder as one more input, with the rights of `/workspace/.git`.
    Repository,
}

impl Kept {
    pub(crate) fn twin(self) -> &'static Path {
        Path::new(match self {
            Self::Workspace => WORKSPACE,
            Self::Repository => "/workspace/.git",
        })
    }
}

/// A path and all beneath it, down to the next region.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// An absolute path, as the task sees it.
    pub path: PathBuf,
    /// Whose files these are.
    pub source: Source,
    /// What the task may do here.
    pub allowed: Access,
    /// What is expressly denied here, and so also wherever a link at this path leads.
    pub forbidden: Access,
}

/// Where the files of a region come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// The same path on the host.
    Host,
    /// The task's private memory.
    Scratch,
    /// The same path in the [`Image`].
    Image,
}

/// Rights on a path. Writing and executing count only together with reading.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Read files and list folders.
    pub read: bool,
    /// Create, change and remove.
    pub write: bool,
    /// Run programs and map libraries.
    pub execute: bool,
}

impl Access {
    /// No rights.
    pub const NONE: Self = Self {
        read: false,
        write: false,
        execute: false,
    };
    /// Reading alone.
    pub const READ: Self = Self {
        read: true,
        write: false,
        execute: false,
    };
    /// Every right.
    pub const ALL: Self = Self {
        read: true,
        write: true,
        execute: true,
    };

    /// The rights in `self` that are not in `other`.
    pub(crate) fn minus(self, other: Self) -> Self {
        Self {
            read: self.read && !other.read,
            write: self.write && !other.write,
            execute: self.execute && !other.execute,
        }
    }

    /// The rights that count: none, unless reading is among them.
    pub(crate) fn effective(self) -> Self {
        if self.read { self } else { Self::NONE }
    }

    pub(crate) fn exceeds(self, other: Self) -> bool {
        self.minus(other) != Self::NONE
    }
}

/// The limits that the kernel and the keeper enforce.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Memory, with scratch files unless they are on disk. There is no swap.
    pub memory_bytes: u64,
    /// The share of the processors, in thousandths of one.
    pub millicpus: u64,
    /// Processes and threads at one time.
    pub processes: u64,
    /// Time from when [`Pending::wait`](crate::Pending::wait) returns.
    pub wall_time: Duration,
    /// Processor time over all processes.
    pub cpu_time: Duration,
    /// Scratch space. It also allows one file for every 4 KiB.
    pub disk_bytes: u64,
}

/// One of the [`Limits`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    /// Ends the sandbox, or only one process of an open one.
    Memory,
    /// Slows it down.
    Cpus,
    /// Makes `fork` fail.
    Processes,
    /// Ends the sandbox.
    WallTime,
    /// Ends the sandbox.
    CpuTime,
    /// Makes writes fail.
    Disk,
}

/// A file that exists only in the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GeneratedFile {
    /// An absolute path, as the task sees it.
    pub path: PathBuf,
    /// Its bytes.
    pub contents: Vec<u8>,
}

/// What a task sees in place of a file of the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cover {
    /// An absolute path with no link among its folders.
    pub path: PathBuf,
    /// Its read-only text, or `None` to hide it.
    pub contents: Option<String>,
}

/// One process to start in a sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    /// What to run.
    pub program: Program,
    /// Its arguments, without its own name. In those of a file, in its name and in the values of
    /// its variables, a NUL and two hexadecimal digits stand for that byte.
    pub args: Vec<String>,
    /// Its whole environment.
    pub env: BTreeMap<String, String>,
    /// Its working directory.
    pub cwd: PathBuf,
    /// If set, its streams are a terminal of this size; otherwise they are pipes.
    pub terminal: Option<TerminalSize>,
    /// Whether its standard error is the pipe of its standard output.
    pub joins_streams: bool,
    /// Whether everything in the sandbox ends when this process does, and pauses with it.
    pub ends_sandbox: bool,
    /// With root inside: the name or number of the user that it runs as. That user's `HOME`, `USER`
    /// and `LOGNAME` are added to `env` where it lacks them.
    pub user: Option<String>,
}

/// What a [`Command`] runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Program {
    /// A file in the sandbox, by path or through the command's `PATH`.
    File(String),
    /// The same, reporting to the [`Tracer`](crate::Tracer) whose descriptor it is spawned with.
    Traced(String),
    /// A file that keeps the descriptor it is spawned with. `STOCKADE_DESCRIPTOR` has its number.
    Connected(String),
    /// One of [`Config::builtins`], by name.
    Builtin(String),
}

/// A program that has started in a sandbox. All of it is hostile.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ProgramStart {
    /// Whether the kernel has loaded it. Otherwise this is only what a process asked for.
    pub is_confirmed: bool,
    /// Its file, or a script's interpreter, if that could be read.
    pub file: Option<Vec<u8>>,
    /// The first 8 KiB of each of its first 64 arguments, starting with its own name.
    pub arguments: Vec<Vec<u8>>,
    /// Whether it has more arguments.
    pub has_more: bool,
}

/// A terminal's size in characters.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub cols: u16,
}

/// How a process ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
    /// Its program could not be started, for this `errno`.
    NotStarted(i32),
    /// Its working directory could not be entered, for this `errno`.
    NoDirectory(i32),
    /// The sandbox has no user of the name in [`Command::user`].
    NoUser,
    /// The sandbox ended or expired first. Its [`News`] say why.
    SandboxEnded,
}

/// What has become of a sandbox.
#[derive(Debug, Clone)]
pub enum News {
    /// An open sandbox has reached this limit on time, or was told to expire. Every process of the
    /// task has been killed, and only built-ins start, so that its files can still be collected.
    Expired(Option<Limit>),
    /// Every process is dead.
    Ended(Report),
}

/// What a sandbox used. It is made once every process is dead and its cgroups are removed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The limit that ended the sandbox, if one did.
    pub ended_by: Option<Limit>,
    /// Every limit that it ran into.
    pub limits_hit: Vec<Limit>,
    /// Time from its first use to its end.
    pub wall_time: Duration,
    /// Processor time over all processes.
    pub cpu_time: Duration,
    /// The most memory that it held at once.
    pub peak_memory_bytes: u64,
}

/// The memory of all of a launcher's sandboxes together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Memory {
    /// The most that they may hold.
    pub cap_bytes: u64,
    /// How much more they can take before they reach the cap, or fill the host or a cgroup above.
    pub free_bytes: u64,
}
