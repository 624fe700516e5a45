//! The standard input of a command that is running.

use std::io;
use std::sync::Arc;

use stockade_protocol::run::RunId;
use tokio::sync::Mutex;

use crate::isolation::Endpoint;

pub(super) struct Inlet {
    pub(super) terminal: Option<Arc<Endpoint>>,
    /// One input at a time, in the order in which they came.
    state: Mutex<State>,
}

struct State {
    /// `None` once a pipe is closed.
    to: Option<Arc<Endpoint>>,
    inside_a_line: bool,
    latest: Latest,
}

/// How far the latest input got, in case its caller sends it again.
#[derive(Default)]
struct Latest {
    id: Option<RunId>,
    written: usize,
    is_done: bool,
}

impl Inlet {
    pub(super) fn new(to: Arc<Endpoint>, is_terminal: bool) -> Self {
        Self {
            terminal: is_terminal.then(|| Arc::clone(&to)),
            state: Mutex::new(State {
                to: Some(to),
                inside_a_line: false,
                latest: Latest::default(),
            }),
        }
    }

    /// Waits until the command has room for all of `bytes`.
    pub(super) async fn write(
        &self,
        id: Option<RunId>,
        bytes: &[u8],
        close: bool,
    ) -> io::Result<()> {
        let mut state = self.state.lock().await;
        if id.is_none() || id != state.latest.id {
            state.latest = Latest {
                id,
                ..Latest::default()
            };
        }
        if state.latest.is_done {
            return Ok(());
        }
        while let Some(rest @ [.., last]) = bytes.get(state.latest.written..) {
            let to = state.to.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
            let written = to.write(rest).await?;
            state.latest.written += written;
            state.inside_a_line = !b"\r\n".contains(last);
        }
        match &self.terminal {
            Some(terminal) if close => terminal.type_end_of_file(state.inside_a_line).await?,
            None if close => state.to = None,
            _ => {}
        }
        state.inside_a_line &= !close;
        state.latest.is_done = true;
        Ok(())
    }
}
