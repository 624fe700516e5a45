//! A sandbox's life: its start, its timeout, pauses, and its end.
//!
//! Whoever calls a function that changes a record holds that sandbox's lock.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use stockade_client::wire::{NewSandboxToken, Run};
use stockade_policy::TimeSpan;
use stockade_protocol::Code;
use stockade_protocol::offer::Offer;
use stockade_protocol::open::Operation;
use stockade_protocol::run::{RunId, RunRequest, Snapshot};
use stockade_protocol::snapshot::NewSnapshot;

use super::gateway::{Caller, Gateway, random_secret, sandbox};
use super::records::{Pass, Record, from_now, name};
use super::refusal::{Outcome, Refusal};
use super::sandbox::Sandbox;
use super::wish::{self, DEFAULT_TEMPLATES, DEFAULT_TIMEOUT_MS, Wish};

const WORKSPACE: &str = "/workspace";
/// The API keys that have access to one sandbox at a time.
const MOST_PASSES: usize = 32;
const TICK_MS: u64 = 250;
/// How often the folder is searched for the sandboxes of other instances, which may have stopped.
const SURVEY_TICKS: u64 = 240;
const RETRY_MS: u64 = 10_000;

/// Starts a sandbox from a template: a task, or a snapshot.
pub(super) async fn create(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    wish: Wish,
    timeout_ms: Option<u64>,
) -> Outcome<Record> {
    let offers = caller.backend.offers().await?;
    let mut flags = gateway.settings.request.clone();
    let mut is_in_image = false;
    if offers.iter().any(|offer| offer.name == wish.template) {
        flags.task = Some(wish.template.clone());
    } else if let Ok(id) = wish.template.parse::<RunId>() {
        let own = gateway.snapshots(caller).await?;
        let own = own.into_iter().find(|snapshot| snapshot.id == id);
        is_in_image = own.as_ref().is_none_or(|own| own.image.is_some());
        (flags.task, flags.from) = (own.map(|own| own.task), Some(id.to_string()));
    } else if !DEFAULT_TEMPLATES.contains(&wish.template.as_str()) {
        flags.task = Some(wish.template.clone());
    }
    let mut record = open(gateway, caller, wish, &flags, &offers, timeout_ms).await?;
    if is_in_image && flags.cwd.is_none() {
        record.folder.clear();
    }
    enter(gateway, caller, record, random_secret()).await
}

/// The record of a run that has just opened.
async fn open(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    wish: Wish,
    flags: &RunRequest,
    offers: &[Offer],
    timeout_ms: Option<u64>,
) -> Outcome<Record> {
    let Some(offer) = offers.iter().find(|offer| offer.name == flags.task_name()) else {
        return Err(why_not(caller, flags.clone()).await);
    };
    let (mut request, limits) = wish.request(flags, offer)?;
    let wall_ms = timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS.min(limits.wall_ms));
    wish::check_wall_time(wall_ms, &limits)?;
    request.limits.wall_time = Some(TimeSpan(wall_ms));
    let full = |_| Code::Busy.problem("this host has as many sandboxes as its --capacity allows");
    let room = gateway.room.clone().map(|room| room.try_acquire_owned());
    let room = room.transpose().map_err(full)?;
    let opened = caller
        .backend
        .open(request)
        .await
        .map_err(|result| *result)?;
    let (run, started) = (opened.id, Timestamp::now());
    if let Some(room) = room {
        tokio::spawn(async move {
            let _ = opened.held.await;
            drop(room);
        });
    }
    let folder = match (&flags.cwd, offer.image.is_some() || flags.image.is_some()) {
        (Some(cwd), _) => Path::new(WORKSPACE).join(cwd).display().to_string(),
        (None, true) => String::new(),
        (None, false) => WORKSPACE.to_owned(),
    };
    Ok(Record {
        id: run,
        run,
        owner: caller.name.clone(),
        task: offer.name.clone(),
        wish,
        limits,
        folder,
        started,
        ends: from_now(wall_ms),
        is_shortened: false,
        paused: None,
        passes: Vec::new(),
        contexts: Vec::new(),
    })
}

/// Asks for a task that is not on offer, to get policy's reason and advice.
async fn why_not(caller: &Caller, request: RunRequest) -> Refusal {
    match caller.backend.open(request).await {
        Err(result) => Refusal::from(*result),
        Ok(opened) => {
            let (backend, run, folder) = (caller.backend.clone(), opened.id, String::new());
            let _ = Sandbox {
                backend,
                run,
                folder,
            }
            .close()
            .await;
            Code::Unavailable
                .problem("the policy has just changed; try again")
                .into()
        }
    }
}

/// Gives the caller access to a new run and saves its record, or else closes it.
async fn enter(
    gateway: &Gateway,
    caller: &Caller,
    mut record: Record,
    access: String,
) -> Outcome<Record> {
    let sandbox = sandbox(caller.backend.clone(), &record);
    let entered = async {
        if record.wish.pauses_at_timeout {
            // A sandbox that was never used keeps no files past its time.
            sandbox.status().await?;
        }
        add_pass(caller, &mut record, access).await?;
        Outcome::Ok(gateway.records.put(&record).await?)
    };
    if let Err(refusal) = entered.await {
        let _ = sandbox.close().await;
        return Err(refusal);
    }
    Ok(record)
}

async fn add_pass(caller: &Caller, record: &mut Record, access: String) -> Outcome<()> {
    let (key, lifetime) = (caller.key.clone(), NewSandboxToken::default());
    let token = match &caller.fleet {
        Some(client) => {
            client
                .create_sandbox_token(record.run, &lifetime)
                .await?
                .token
        }
        None => String::new(),
    };
    // An instance that lacks the record can still pass the fleet's own token on.
    let is_first_run = caller.fleet.is_some() && record.id == record.run;
    let access = if is_first_run { token.clone() } else { access };
    if record.passes.len() >= MOST_PASSES {
        record.passes.remove(0);
    }
    record.passes.push(Pass { key, access, token });
    Ok(())
}

/// The caller's sandbox with this id. To anyone else it seems not to exist.
pub(super) async fn find(gateway: &Gateway, caller: &Caller, id: RunId) -> Outcome<Record> {
    let unknown = || Refusal::gone(format_args!("you have no sandbox {}", name(id)));
    let record = gateway.records.get(id).await?;
    if let Some(record) = record.filter(|record| record.owner == caller.name) {
        return Ok(record);
    }
    // The fleet is asked about another caller's sandbox too, so that its audit log has the attempt.
    let client = caller.fleet.as_ref().ok_or_else(unknown)?;
    match client.show(id).await {
        Ok(run) if run.open && run.result.is_none() && run.caller.owner() == caller.name => {
            adopt(gateway, &run, &caller.backend.offers().await?).ok_or_else(unknown)
        }
        Err(error) if error.code != Code::NotFound => Err(error.into()),
        _ => Err(unknown()),
    }
}

/// A record for a sandbox of the fleet that has none in this folder.
pub(super) fn adopt(gateway: &Gateway, run: &Run, offers: &[Offer]) -> Option<Record> {
    let offer = offers.iter().find(|offer| offer.name == run.task)?;
    let limits = wish::limits(&gateway.settings.request, offer);
    let mut wish = Wish::default();
    wish.template.clone_from(&run.task);
    Some(Record {
        id: run.id,
        run: run.id,
        owner: run.caller.owner().to_owned(),
        task: run.task.clone(),
        wish,
        limits,
        folder: String::new(),
        started: run.started,
        ends: run
            .started
            .checked_add(Duration::from_millis(limits.wall_ms))
            .ok()?,
        is_shortened: false,
        paused: None,
        passes: Vec::new(),
        contexts: Vec::new(),
    })
}

/// Brings a record up to date with its run. If that has ended, it is paused as it asked, or is gone.
pub(super) async fn settle(
    gateway: &Gateway,
    sandbox: &Sandbox,
    record: &mut Record,
) -> Outcome<()> {
    let ending = match record.paused {
        _ if record.is_overdue() => Refusal::gone("it has reached its timeout"),
        Some(_) => return Ok(()),
        None => match sandbox.status().await {
            Ok(_) if record.is_shortened => return Ok(()),
            Ok(status) => {
                record.ends = from_now(status.left_ms);
                return Ok(());
            }
            Err(refusal) if refusal.is_gone() => refusal,
            Err(refusal) => return Err(refusal),
        },
    };
    if record.paused.is_none() {
        if record.wish.pauses_at_timeout {
            match pause(gateway, sandbox, record).await {
                Ok(()) => return Ok(()),
                Err(refusal) if refusal.is_passing() => return Err(refusal),
                Err(Refusal { message, .. }) => {
                    tracing::warn!(sandbox = %record.id, reason = message, "cannot pause at the timeout");
                }
            }
        }
        sandbox.close().await?;
    }
    gateway.records.remove(record.id).await?;
    Err(ending)
}

/// Makes the sandbox end `timeout_ms` from now.
pub(super) async fn set_timeout(
    sandbox: &Sandbox,
    record: &mut Record,
    timeout_ms: u64,
) -> Outcome<()> {
    let status = sandbox.status().await?;
    let more_ms = timeout_ms.saturating_sub(status.left_ms);
    if more_ms > 0 {
        wish::check_wall_time(status.wall_ms + more_ms, &record.limits)?;
        sandbox
            .require(Operation::Extend {
                by: TimeSpan(more_ms),
            })
            .await?;
    }
    (record.ends, record.is_shortened) = (from_now(timeout_ms), more_ms == 0);
    Ok(())
}

/// Gives the caller access, after resuming the sandbox if need be. The sandbox then lasts for at
/// least the timeout, or for as long as its task may.
pub(super) async fn connect(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    mut record: Record,
    timeout_ms: u64,
) -> Outcome<Record> {
    if let Some(snapshot) = record.paused {
        return resume(gateway, caller, record, snapshot, timeout_ms).await;
    }
    if record.ends < from_now(timeout_ms) {
        let sandbox = sandbox(caller.backend.clone(), &record);
        let status = sandbox.status().await?;
        let most_ms = status.left_ms + record.limits.wall_ms.saturating_sub(status.wall_ms);
        // The margin is for the time that passes until the extension.
        let timeout_ms = timeout_ms.min(most_ms.saturating_sub(RETRY_MS));
        if record.ends < from_now(timeout_ms) {
            set_timeout(&sandbox, &mut record, timeout_ms).await?;
        }
    }
    if !record.passes.iter().any(|pass| pass.key == caller.key) {
        add_pass(caller, &mut record, random_secret()).await?;
    }
    gateway.records.put(&record).await?;
    Ok(record)
}

/// Only the key that resumes a sandbox keeps its access token, since another may have been revoked.
async fn resume(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    old: Record,
    snapshot: RunId,
    timeout_ms: u64,
) -> Outcome<Record> {
    let flags = RunRequest {
        task: Some(old.task),
        from: Some(snapshot.to_string()),
        ..gateway.settings.request.clone()
    };
    let (offers, timeout_ms) = (
        caller.backend.offers().await?,
        timeout_ms.min(old.limits.wall_ms),
    );
    let record = Record {
        id: old.id,
        started: old.started,
        folder: old.folder,
        ..open(gateway, caller, old.wish, &flags, &offers, Some(timeout_ms)).await?
    };
    let pass = old.passes.into_iter().find(|pass| pass.key == caller.key);
    let access = pass.map_or_else(random_secret, |pass| pass.access);
    let record = enter(gateway, caller, record, access).await?;
    if let Err(Refusal { message, .. }) = gateway.remove_snapshot(caller, snapshot).await {
        tracing::warn!(%snapshot, reason = message, "cannot remove the snapshot of a pause");
    }
    Ok(record)
}

pub(super) async fn snapshot(sandbox: &Sandbox) -> Outcome<Snapshot> {
    let saved = sandbox
        .require(Operation::Snapshot(NewSnapshot::default()))
        .await?;
    let missing = || Code::Internal.problem("the node named no snapshot");
    Ok(*saved.snapshot.ok_or_else(missing)?)
}

/// If the files cannot be saved, the sandbox goes on.
pub(super) async fn pause(
    gateway: &Gateway,
    sandbox: &Sandbox,
    record: &mut Record,
) -> Outcome<()> {
    let snapshot = snapshot(sandbox).await?;
    (record.paused, record.ends) = (Some(snapshot.id), snapshot.expires);
    record.contexts.clear();
    gateway.records.put(record).await?;
    sandbox.close().await.map(drop)
}

pub(super) async fn kill(gateway: &Gateway, caller: &Caller, record: &Record) -> Outcome<()> {
    let was_there = match record.paused {
        Some(snapshot) => {
            let own = gateway.snapshots(caller).await?;
            let is_there = own.iter().any(|own| own.id == snapshot);
            if is_there {
                gateway.remove_snapshot(caller, snapshot).await?;
            }
            is_there
        }
        None => sandbox(caller.backend.clone(), record).close().await?,
    };
    gateway.records.remove(record.id).await?;
    match was_there {
        true => Ok(()),
        false => Err(Refusal::gone("it had ended")),
    }
}

/// Ends or pauses each sandbox at its timeout. A run's own wall time holds without this.
pub(super) async fn keep_time(gateway: &Arc<Gateway>) {
    for tick in 0u64.. {
        if tick % SURVEY_TICKS == 0
            && let Err(error) = survey(gateway).await
        {
            tracing::error!(%error, "cannot read the folder of records");
        }
        for id in gateway.records.take_due() {
            let gateway = gateway.clone();
            tokio::spawn(async move {
                if let Err(refusal) = look_at(&gateway, id).await
                    && refusal.is_passing()
                {
                    gateway.records.remind(id, from_now(RETRY_MS));
                }
            });
        }
        tokio::time::sleep(Duration::from_millis(TICK_MS)).await;
    }
}

async fn survey(gateway: &Gateway) -> std::io::Result<()> {
    let soon = from_now(TICK_MS * SURVEY_TICKS * 2);
    for record in gateway
        .records
        .all(move |record| record.ends < soon)
        .await?
    {
        gateway.records.remind(record.id, record.ends);
    }
    gateway.records.remove_leftovers().await
}

/// Settles a sandbox with the newest of its tokens that still works.
async fn look_at(gateway: &Gateway, id: RunId) -> Outcome<()> {
    let _lock = gateway.records.lock(id).await?;
    let Some(mut record) = gateway.records.get(id).await? else {
        return Ok(());
    };
    for pass in record.passes.clone().iter().rev() {
        let sandbox = sandbox(gateway.backend(&pass.token), &record);
        match settle(gateway, &sandbox, &mut record).await {
            Ok(()) => return Ok(gateway.records.put(&record).await?),
            Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => {}
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(gateway.records.remove(id).await?)
}
