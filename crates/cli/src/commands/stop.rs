//! The commands of `stockade fleet` that block and suspend.

use std::process::ExitCode;

use stockade_client::{
    Client,
    wire::{BlockOutcome, BlockTarget, NewSuspension, Reinstatement},
};

use crate::{print, remote::Format};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct Target {
    /// The caller
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// The group, as policies see it
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The task
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
}

impl From<Target> for BlockTarget {
    fn from(target: Target) -> Self {
        let named = (target.caller.map(Self::Caller)).or(target.group.map(Self::Group));
        named.unwrap_or_else(|| Self::Task(target.task.unwrap_or_default()))
    }
}

#[derive(clap::Args)]
pub(super) struct Suspend {
    /// The name of its tokens, or PROVIDER:NAME
    caller: String,
    /// Why, for other administrators and the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Reinstate {
    /// The suspended caller
    caller: String,
    /// First revoke its tokens and JWTs, and the tokens and invitations that it made
    #[arg(long)]
    revoke: bool,
}

pub(super) async fn block(
    client: &Client,
    target: &BlockTarget,
    format: Format,
) -> miette::Result<ExitCode> {
    let outcome = client.block_with_outcome(target).await?;
    let line = format!("the {target} is blocked; {}", summary(&outcome));
    format.value(&outcome, line)?;
    Ok(doubts(&outcome, target, ("block", "unblock")))
}

pub(super) async fn blocks(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let blocks = client.all_blocks().await?;
    format.list(&blocks, ["BLOCKED"], |block| [block.to_string()])?;
    // A server of the previous version has no suspensions, and no route for them.
    if !format.json && client.suspensions().await.is_ok_and(|all| !all.is_empty()) {
        print::message("there are suspensions too; see `stockade fleet suspensions`");
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn suspend(
    client: &Client,
    Suspend { caller, reason }: Suspend,
    format: Format,
) -> miette::Result<ExitCode> {
    let reason = reason.unwrap_or_default();
    let new = NewSuspension { caller, reason };
    let outcome = client.suspend(&new).await?;
    let target = BlockTarget::Caller(new.caller);
    let line = format!(
        "the {target} is suspended, with {}; {}",
        counted(outcome.tokens.len(), "token"),
        summary(&outcome.runs)
    );
    format.value(&outcome, line)?;
    if outcome.unattributed > 0 {
        print::hinted(
            format_args!(
                "cannot tell who made {} of an earlier version, still in force",
                counted(outcome.unattributed, "token")
            ),
            ["look for `token_created` in `stockade audit list --caller`, and revoke those"],
        );
    }
    Ok(doubts(&outcome.runs, &target, ("suspend", "reinstate")))
}

pub(super) async fn reinstate(
    client: &Client,
    Reinstate { caller, revoke }: Reinstate,
    format: Format,
) -> miette::Result<ExitCode> {
    let credentials = if revoke { "are revoked" } else { "work again" };
    let line = format!("`{caller}` is no longer suspended; its earlier credentials {credentials}");
    client.reinstate(&Reinstatement { caller, revoke }).await?;
    format.done(line)
}

pub(super) async fn suspensions(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let headings = ["CALLER", "SINCE", "BY", "MADE TOKENS FOR", "REASON"];
    format.list(&client.suspensions().await?, headings, |it| {
        [
            it.caller.clone(),
            format!("{:.0}", it.time),
            it.by.clone(),
            Vec::from_iter(it.holders.iter().cloned()).join(","),
            it.reason.clone(),
        ]
    })
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn summary(BlockOutcome { reach, ended, .. }: &BlockOutcome) -> String {
    let nodes = reach.confirmed + reach.unreached.len();
    let ended = ended.map(|count| format!("; {} ended", counted(count, "run")));
    let ended = ended.unwrap_or_default();
    format!("{} of {nodes} nodes confirmed it{ended}", reach.confirmed)
}

/// Says what is not known to have stopped. The verbs are those of the command and of its opposite.
fn doubts(outcome: &BlockOutcome, target: &BlockTarget, (verb, undo): (&str, &str)) -> ExitCode {
    if outcome.never_seen {
        print::hinted(
            format_args!("warning: this fleet has never seen the {target}"),
            [format_args!(
                "check the spelling against `stockade runs list`; `stockade fleet {undo}` lifts it"
            )],
        );
    }
    if !outcome.unconfirmed.is_empty() {
        let ids = Vec::from_iter(outcome.unconfirmed.iter().map(ToString::to_string));
        print::hinted(
            format_args!(
                "cannot tell whether these runs have ended: {}",
                ids.join(", ")
            ),
            [format_args!(
                "their tasks may still be running; {verb} again to ask once more"
            )],
        );
    }
    let unreached = &outcome.reach.unreached;
    if !unreached.is_empty() {
        print::hinted(
            format_args!(
                "could not reach {}, or got no confirmation from there",
                unreached.join(", ")
            ),
            ["a node that is away ends the runs when it connects, or at its --offline-limit"],
        );
    }
    print::exit_code(!unreached.is_empty() || !outcome.unconfirmed.is_empty())
}
