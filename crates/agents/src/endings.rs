//! Why this user's latest sandboxes ended. A holder exits with its sandbox, so it cannot be asked.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use stockade_protocol::Problem;
use stockade_protocol::open;
use stockade_protocol::run::{RunId, RunResult};

const MOST_KEPT: usize = 200;

/// Notes how a sandbox's run ended, and forgets the oldest note.
pub(crate) fn note(whole: &RunResult) -> io::Result<()> {
    let folder = folder().ok_or(io::ErrorKind::NotFound)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)?;
    let problem = serde_json::to_vec(&open::not_open_after(whole).problem)?;
    fs::write(folder.join(whole.id.to_string()), problem)?;
    // An id begins with its time.
    let mut notes = Vec::from_iter(fs::read_dir(folder)?.flatten().map(|note| note.path()));
    notes.sort();
    notes
        .iter()
        .rev()
        .skip(MOST_KEPT)
        .try_for_each(fs::remove_file)
}

/// The result of an operation on a sandbox that has no holder.
pub(crate) fn not_open(sandbox: RunId) -> RunResult {
    let noted = || -> Option<Problem> {
        serde_json::from_slice(&fs::read(folder()?.join(sandbox.to_string())).ok()?).ok()
    };
    let unknown = open::not_open(sandbox, "local", None);
    match noted() {
        Some(problem) => unknown.because(problem),
        None => unknown,
    }
}

pub(crate) fn folder() -> Option<PathBuf> {
    let named = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let state = named("XDG_STATE_HOME").or_else(|| Some(named("HOME")?.join(".local/state")))?;
    Some(state.join("stockade/endings"))
}
