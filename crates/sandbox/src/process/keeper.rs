//! The keeper: stays outside a caller's sandboxes, and starts each that the caller asks for.

use std::os::fd::{AsFd, OwnedFd};

use super::messages::{FromKeeper, Outline, ToKeeper};
use super::shell::{Caller, Shell};
use super::watchdog::Watchdog;
use crate::cgroup::Hierarchy;
use crate::error::{Cause, Error, Result};
use crate::identity::Identity;
use crate::root_inside;
use crate::spec::{Config, Limits, Report, Spec};

struct Keeper<'a> {
    caller: &'a Caller,
    config: &'a Config,
    hierarchy: &'a Hierarchy,
    watchdog: &'a Watchdog,
    own: Identity,
    root_ids: root_inside::Ids,
    /// Begun while the first request may still be in the making.
    first: Option<Result<Shell>>,
    /// The sandbox that was set up to inspect the last one.
    inspection: Option<Result<(Shell, Outline)>>,
}

/// A request for a new sandbox.
struct Request {
    spec: Spec,
    /// PID 1's end of the caller's channel, and then any folders to inspect.
    passed: Vec<OwnedFd>,
    /// Whether those folders are another keeper's.
    is_beside: bool,
    /// The limits of the sandbox that will inspect this one, and its PID 1's end of a channel.
    inspection: Option<(Limits, OwnedFd)>,
}

/// Runs the sandboxes that one caller asks for, one after the other, under one identity.
/// `idle` runs while a PID 1 sets up.
pub(super) fn serve(
    caller: &Caller,
    config: &Config,
    hierarchy: &Hierarchy,
    watchdog: &Watchdog,
    idle: impl Fn(),
) {
    let own = Identity::for_this_keeper();
    let mut keeper = Keeper {
        caller,
        config,
        hierarchy,
        watchdog,
        own,
        root_ids: root_inside::Ids::default(),
        first: Some(Shell::begin(config, hierarchy, own, false)),
        inspection: None,
    };
    // Sandboxes whose processes are dead. Removing one takes a while, so no answer waits for that,
    // and neither does an inspection that is ready.
    let mut ended = Vec::new();
    while let Ok((message, passed)) = watchdog.receive(caller) {
        let mut shell = None;
        let outcome = match message {
            ToKeeper::Begin | ToKeeper::Extend(_) | ToKeeper::Expire => continue,
            ToKeeper::Errand(_) | ToKeeper::Kill => continue,
            ToKeeper::InspectAsPrepared => keeper.inspect_as_prepared(&mut shell),
            message => match Request::new(message, passed) {
                Some(request) => {
                    ended.clear();
                    keeper.run(request, &mut shell, &idle)
                }
                None => break,
            },
        };
        let answer = outcome.map_or_else(FromKeeper::Failed, FromKeeper::Ended);
        let _ = caller.send(&answer, &[]);
        ended.extend(shell);
        if keeper.inspection.is_none() {
            ended.clear();
        }
    }
    // Their identity stays reserved until they are gone.
    drop((keeper.inspection.take(), ended));
}

/// Answers the caller's first request with `error`.
pub(super) fn refuse(caller: &Caller, error: Error) {
    if caller.receive().is_ok() {
        let _ = caller.send(&FromKeeper::Failed(error), &[]);
    }
}

impl Request {
    /// `None` if the wrong descriptors came with the message.
    fn new(message: ToKeeper, mut passed: Vec<OwnedFd>) -> Option<Self> {
        let (as_root, writes_added) = (
            message.is_for_root(),
            matches!(message, ToKeeper::AddBeside(..)),
        );
        let empty = |limits| Spec {
            as_root,
            writes_added,
            ..Spec::empty(limits)
        };
        let (spec, is_beside, inspection) = match (message, passed.len()) {
            (ToKeeper::Create(spec, None), 1) => (*spec, false, None),
            (ToKeeper::Create(spec, limits @ Some(_)), 2) => {
                (*spec, false, limits.zip(passed.pop()))
            }
            (ToKeeper::Inspect(limits, _), 2..) => (empty(limits), false, None),
            (ToKeeper::InspectBeside(limits, _) | ToKeeper::AddBeside(limits, _), 2..) => {
                (empty(limits), true, None)
            }
            _ => return None,
        };
        Some(Self {
            spec,
            passed,
            is_beside,
            inspection,
        })
    }
}

impl Keeper<'_> {
    /// Returns once every process of the task is dead. Its sandbox is left in `slot`.
    fn run(
        &mut self,
        request: Request,
        slot: &mut Option<Shell>,
        idle: impl Fn(),
    ) -> Result<Report> {
        self.inspection = None;
        let (outline, as_root) = (Outline::from(&request.spec), request.spec.as_root);
        let (own, config, hierarchy) = (self.own, self.config, self.hierarchy);
        let begin = || Shell::begin(config, hierarchy, own, as_root);
        // An ordinary user's PID 1 that was begun ahead is in a user namespace with a single id.
        let fits = own.first_namespaces(as_root) == own.first_namespaces(false);
        let identity = self.identity_for(&request);
        let (first, identity) = (self.first.take().filter(|_| fits), identity?);
        let shell = slot.insert(first.unwrap_or_else(begin)?);
        let passed = Vec::from_iter(request.passed.iter().map(AsFd::as_fd));
        shell.limit(outline, hierarchy)?;
        shell.order(request.spec, identity, &passed)?;
        drop(request.passed);

        // The keeper has nothing else to do while PID 1 sets up.
        idle();
        let second = request.inspection.map(|(limits, commands)| -> Result<_> {
            let spec = Spec {
                as_root,
                ..Spec::empty(limits)
            };
            let second = begin()?;
            second.limit(Outline::from(&spec), hierarchy)?;
            Ok((second, spec, commands))
        });
        let folders = shell.announce(self.caller, outline, self.watchdog)?;
        self.inspection = second.map(|second| {
            let (second, spec, commands) = second?;
            let outline = Outline::from(&spec);
            let passed = [vec![commands.as_fd()], folders.descriptors()].concat();
            second.order(spec, identity, &passed)?;
            Ok((second, outline))
        });
        shell.keep(self.caller, outline, &folders, self.watchdog)
    }

    fn inspect_as_prepared(&mut self, slot: &mut Option<Shell>) -> Result<Report> {
        let none =
            || Err(Cause::Launcher.error("no sandbox was prepared to read the task's files"));
        let (shell, outline) = self.inspection.take().unwrap_or_else(none)?;
        let shell = slot.insert(shell);
        let folders = shell.announce(self.caller, outline, self.watchdog)?;
        shell.keep(self.caller, outline, &folders, self.watchdog)
    }

    fn identity_for(&mut self, request: &Request) -> Result<Identity> {
        let beside = request.passed.get(1).filter(|_| request.is_beside);
        match (beside, request.spec.as_root) {
            (None, false) => Ok(self.own),
            (None, true) => self.root_ids.for_task(self.own),
            (Some(folder), false) => self.own.of_owner(folder),
            (Some(folder), true) => self.own.of_owner(folder).and_then(root_inside::beside),
        }
    }
}
