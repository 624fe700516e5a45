//! What an author does in the editor, for the tests that need it.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::browser::Browser;

/// WebDriver's keys: Control with another, and then the code that lets go of it.
const TO_THE_END: &str = "\u{e009}\u{e010}\u{e000}";
const SELECT_ALL: &str = "\u{e009}a\u{e000}";
pub(super) const UNDO: &str = "\u{e009}z\u{e000}";
pub(super) const BACKSPACE: &str = "\u{e003}";
const ENTER: &str = "\u{e007}";

impl Browser {
    /// Types where the editor's cursor is.
    #[track_caller]
    pub(super) fn keys(&self, keys: &str) {
        self.types(".cm-content", keys);
    }

    #[track_caller]
    pub(super) fn appends(&self, text: &str) {
        self.keys(&format!("{TO_THE_END}{text}"));
    }

    #[track_caller]
    pub(super) fn replaces(&self, text: &str) {
        self.keys(&format!("{SELECT_ALL}{text}"));
    }

    /// `button` is "New file" or "Rename".
    #[track_caller]
    pub(super) fn names_a_file(&self, button: &str, path: &str) {
        self.press(button);
        self.fills("[name=path]", &format!("{path}{ENTER}"));
    }

    #[track_caller]
    pub(super) fn pushes(&self, message: &str, canary: &str) {
        self.types("[name=message]", message);
        self.press(canary);
        self.press("Push");
    }
}

/// A daemon that answers nothing until this is dropped.
pub(super) struct Paused(Pid);

impl Paused {
    pub(super) fn new(daemon: Pid) -> Self {
        kill(daemon, Signal::SIGSTOP).unwrap();
        Self(daemon)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}
