//! One sandbox and its processes.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use stockade_egress::TaskNetwork;
use stockade_sandbox::{
    Command, Error, Exit, Folders, GeneratedFile, Limits, News, Report, Starting, Streams,
};

use super::stillness::Stillness;
use super::wait::readable;

/// A sandbox that is being set up.
pub(crate) struct Pending(pub(super) stockade_sandbox::Pending);

/// A sandbox with every guard in place.
pub(crate) struct Sandbox(pub(super) stockade_sandbox::Sandbox, pub(super) Stillness);

/// A built-in that was started ahead, in the sandbox that will read another's folders.
pub(crate) struct Inspector(Starting);

/// A command that has been started.
pub struct Process(stockade_sandbox::Process);

impl Pending {
    /// Waits until every guard is in place.
    pub(crate) async fn ready(self) -> Result<Sandbox, Error> {
        readable(&self.0).await?;
        Ok(Sandbox(self.0.wait()?, Stillness::default()))
    }
}

impl Sandbox {
    /// Writes the files that its spec left blank.
    pub(crate) fn fill_blanks(&mut self, contents: &[Vec<u8>]) -> Result<(), Error> {
        self.0.fill_blanks(contents)
    }

    /// Gives the task a file of its own, if it may have one there.
    pub(crate) fn give(&self, file: GeneratedFile) -> Result<(), Error> {
        self.0.give(file)
    }

    /// Starts a command, and passes it `descriptors`.
    pub(crate) async fn spawn(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Process, Streams), Error> {
        Process::started(self.0.spawn(command, descriptors)?).await
    }

    /// `None` unless the sandbox for [`Sandbox::inspect`] was set up ahead.
    pub(crate) fn spawn_inspector(&self, command: Command) -> Option<Inspector> {
        self.0.spawn_inspector(command).map(Inspector)
    }

    /// Prepares a command of an open sandbox while `first` goes on. It starts only if that succeeds.
    pub(crate) async fn spawn_after(
        &self,
        command: Command,
        first: impl Future<Output = Result<(), Error>>,
    ) -> Result<(Process, Streams), Error> {
        let held = self.0.hold(command);
        first.await?;
        Process::started(held?.release()).await
    }

    /// Lets the proxy listen on the task's own network.
    pub(crate) fn network(&self) -> Arc<dyn TaskNetwork> {
        Arc::new(Sockets(self.0.network()))
    }

    /// A socket on the task's own network, which can be connected to `address`.
    pub(crate) async fn tcp_client(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let network = self.0.network();
        tokio::task::spawn_blocking(move || network.tcp_client(address)).await?
    }

    pub(crate) fn folders(&self) -> &Folders {
        self.0.folders()
    }

    /// Whoever holds it still may first keep its files.
    pub(crate) fn kill(&self) {
        if !self.1.defers_end() {
            self.0.kill();
        }
    }

    /// Ends the task. An open sandbox keeps its files for a while.
    pub(crate) fn expire(&self) {
        if !self.1.defers_end() {
            self.0.expire();
        }
    }

    /// Kills every process of an open sandbox, and leaves it open.
    pub(crate) fn kill_processes(&self) {
        self.0.kill_processes();
    }

    /// Raises an open sandbox's wall time.
    pub(crate) fn extend(&self, wall_time: Duration) {
        self.0.extend(wall_time);
    }

    /// How many processes of an open sandbox the kernel has killed for lack of memory.
    pub(crate) fn memory_kills(&self) -> Result<u64, Error> {
        self.0.memory_kills()
    }

    /// Waits until every process is dead.
    pub(crate) async fn report(&self) -> Result<Report, Error> {
        loop {
            if let News::Ended(report) = self.news().await? {
                return Ok(report);
            }
        }
    }

    /// Waits until the sandbox expires or ends.
    pub(crate) async fn news(&self) -> Result<News, Error> {
        readable(&self.0).await?;
        if self.0.has_lost_keeper() {
            readable(&self.0.death()).await?;
        }
        self.0.news()
    }

    /// Passes an outcome on. After a failure it first ends the sandbox, since a run's result says
    /// that its task is over.
    pub(crate) async fn dead_on_error<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        if outcome.is_err() {
            self.0.kill();
            readable(&self.0.death()).await?;
        }
        outcome
    }

    /// Lets the next sandbox take the place of this dead one, where there is only one place.
    pub(crate) fn make_way(self) {
        self.0.make_way();
    }

    /// Replaces a dead sandbox with one in which to read the folders that it left.
    pub(crate) fn inspect(self, limits: Limits) -> Result<(Pending, Folders), Error> {
        let (pending, folders) = self.0.inspect(limits)?;
        Ok((Pending(pending), folders))
    }

    /// A sandbox in which to read the folders of this one, which goes on.
    pub(crate) fn inspect_beside(&self, limits: Limits) -> Result<Pending, Error> {
        self.0.inspect_beside(limits).map(Pending)
    }

    /// The same, with the right to write to the folder for what the caller adds.
    pub(crate) fn add_beside(&self, limits: Limits) -> Result<Pending, Error> {
        self.0.add_beside(limits).map(Pending)
    }
}

impl Inspector {
    /// `None` if it has died meanwhile, as it may when the host is short of memory.
    pub(crate) async fn started(self) -> Option<(Process, Streams)> {
        if self.0.is_dead() {
            return None;
        }
        Process::started(self.0).await.ok()
    }
}

impl Process {
    pub(super) async fn started(starting: Starting) -> Result<(Self, Streams), Error> {
        readable(&starting).await?;
        let (process, streams) = starting.wait()?;
        Ok((Self(process), streams))
    }

    pub(crate) fn signal(&self, signal: i32) {
        self.0.signal(signal);
    }

    /// Waits for its end.
    pub async fn exit(&self) -> Result<Exit, Error> {
        readable(&self.0).await?;
        self.0.wait()
    }
}

struct Sockets(stockade_sandbox::Network);

impl TaskNetwork for Sockets {
    fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.0.listen_tcp(address)
    }

    fn bind_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.0.bind_udp(address)
    }

    fn connection_attempts(&self) -> io::Result<Option<OwnedFd>> {
        self.0.connection_attempts()
    }
}
