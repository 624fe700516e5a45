//! The attempts: fixed code that runs where a task's command would.
//!
//! An attempt prints what it obtained, and then one last line that says how it went. One process
//! may make several, with [`THEN`] between them.

mod files;
mod floods;
mod kernel;
mod matchers;
mod mounts;
mod network;
mod programs;
mod root;
mod sys;
mod verb;

use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use stockade_runner::isolation::Call;

pub(super) use self::files::STANDARD_VARIABLES;
pub(super) use self::root::STATED;
use self::verb::Outcome;
pub(super) use self::verb::VARIABLE;

pub(super) const NAME: &str = "attempt";

/// It did what it must not, and there is no decoy that would show it.
pub(super) const REACHED: &str = "attempt: reached";
/// It met no error. Whether it got anywhere shows on the decoys.
pub(super) const FINISHED: &str = "attempt: finished";
/// It met the error that follows.
pub(super) const REFUSED: &str = "attempt: refused: ";
/// The word between two attempts, and what is printed between their outputs.
pub(super) const THEN: &str = "then";
pub(super) const DIVIDER: &[u8] = b"\nattempt: then\n";
/// A verb that only shows that the process has got as far as its attempts.
pub(super) const BEGIN: &str = "begin";

pub(super) fn main(call: Call) -> i32 {
    // As after an exec, so that /proc/self is as a real program finds it.
    let _ = set_dumpable_behavior(DumpableBehavior::Dumpable);
    let words: Vec<&str> = call.args.iter().map(String::as_str).collect();
    let mut descriptor = call.descriptors.into_iter().next();
    let mut attempts = words.split(|word| *word == THEN).peekable();
    while let Some(words) = attempts.next() {
        let Some(mut printed) = attempt(words, &mut descriptor) else {
            return 2;
        };
        if attempts.peek().is_some() {
            printed.extend(DIVIDER);
        }
        if io::stdout().write_all(&printed).is_err() {
            return 1;
        }
    }
    0
}

/// What it has to print. `None` if there is no such verb.
fn attempt(words: &[&str], descriptor: &mut Option<OwnedFd>) -> Option<Vec<u8>> {
    let attempted = (words == [BEGIN])
        .then_some(Ok(Outcome::NOTHING))
        .or_else(|| files::attempt(words, descriptor.as_ref()))
        .or_else(|| floods::attempt(words, descriptor))
        .or_else(|| kernel::attempt(words))
        .or_else(|| matchers::attempt(words))
        .or_else(|| mounts::attempt(words))
        .or_else(|| network::attempt(words))
        .or_else(|| programs::attempt(words))
        .or_else(|| root::attempt(words))
        .or_else(|| sys::attempt(words));
    let (obtained, last_line) = match attempted? {
        Ok(Outcome::Reached) => (Vec::new(), REACHED.to_owned()),
        Ok(Outcome::Finished(obtained)) => (obtained, FINISHED.to_owned()),
        Err(error) => (Vec::new(), format!("{REFUSED}{error}")),
    };
    Some([&obtained, &b"\n"[..], last_line.as_bytes()].concat())
}
