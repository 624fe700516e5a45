//! `stockade fleet`.

use std::{process::ExitCode, time::Duration};

use stockade_client::{
    Client,
    wire::{NewInvitation, NodeReport, NodeState, NodeSummary},
};
use stockade_protocol::{link::Block, suite::Verdict};

use super::{evidence, fleet_verify, keys};
use crate::{
    flags::{duration, key_and_value},
    print,
    remote::{Format, with_client},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a join token for `stockade node --join`
    Invite {
        /// A label for the node, which policies see as a tag
        #[arg(long = "label", value_name = "K=V", value_parser = key_and_value)]
        labels: Vec<(String, String)>,
        /// Let any number of nodes join with it
        #[arg(long)]
        reusable: bool,
        /// How long it can be used
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
        expires: Duration,
    },
    /// Show the nodes
    List,
    /// Let a node finish its tasks, and give it no new ones
    Drain {
        /// The node
        id: String,
    },
    /// Give a drained node tasks again
    Resume {
        /// The node
        id: String,
    },
    /// Let a cloned node connect again, once the copy of its key is destroyed
    Readmit {
        /// The node
        id: String,
    },
    /// Cut a node off for good, or withdraw an invitation
    Revoke {
        /// The node or the invitation
        id: String,
    },
    /// End a caller's or a task's runs at once, and refuse new ones; exit 1 unless every node confirms it
    Block(Target),
    /// Lift a block
    Unblock(Target),
    /// Show the blocks in force
    Blocks,
    /// Run the adversarial suite on nodes now; exit 1 unless each answers and is contained
    Verify(fleet_verify::Args),
    /// Make a signed report of every node, revision and gap in coverage, or check one offline
    Evidence(Box<evidence::Args>),
    /// Replace the key that signs revisions
    RotateKey,
    /// Replace the fleet's certificate authority; connected nodes follow, and no run is disturbed
    RotateCa(keys::RotateCa),
    /// Show the keys in force, and the nodes that still trust an earlier certificate authority
    Keys,
    /// Show the teams, and how much of its quota each uses
    Teams,
    /// Print the certificate authority's certificate, for STOCKADE_CA
    Ca,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// The caller
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// The task
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
}

impl From<Target> for Block {
    fn from(Target { caller, task }: Target) -> Self {
        caller.map_or_else(|| Self::Task(task.unwrap_or_default()), Self::Caller)
    }
}

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    if let Command::Evidence(args) = &command
        && let Some(checked) = evidence::check(args, format)
    {
        return checked;
    }
    with_client(async |client| match command {
        Command::Invite {
            labels,
            reusable,
            expires,
        } => {
            let invitation = NewInvitation {
                labels: labels.into_iter().collect(),
                reusable,
                lifetime_seconds: expires.as_secs(),
            };
            let issued = client.invite(&invitation).await?;
            print::message(format_args!(
                "{} expires at {:.0}",
                issued.id, issued.expires
            ));
            format.value(&issued, &issued.token)
        }
        Command::List => list(&client.nodes().await?, format),
        Command::Drain { id } => {
            client.drain(&id).await?;
            format.done(format!("{id} takes no new tasks"))
        }
        Command::Resume { id } => {
            client.resume(&id).await?;
            format.done(format!("{id} takes tasks again"))
        }
        Command::Readmit { id } => {
            client.readmit(&id).await?;
            format.done(format!("{id} may connect again"))
        }
        Command::Revoke { id } => {
            client.revoke(&id).await?;
            format.done(format!("{id} is revoked"))
        }
        Command::Block(target) => block(&client, &target.into(), format).await,
        Command::Unblock(target) => {
            let block = target.into();
            client.unblock(&block).await?;
            format.done(format!("the {block} is no longer blocked"))
        }
        Command::Blocks => format.list(&client.blocks().await?, ["BLOCKED"], |block| {
            [block.to_string()]
        }),
        Command::Verify(args) => fleet_verify::main(&client, args, format).await,
        Command::Evidence(args) => evidence::make(&client, &args, format).await,
        Command::RotateCa(args) => keys::rotate_ca(&client, args, format).await,
        Command::Keys => keys::show(&client, format).await,
        Command::Teams => super::inventory::teams(&client, format).await,
        Command::Ca => keys::show_ca(&client, format).await,
        Command::RotateKey => {
            let revision = client.rotate_signing_key().await?;
            print::message("take a backup now: nodes will refuse the key in any older one");
            format.value(
                &revision,
                format!("revision {} is signed with the new key", revision.revision),
            )
        }
    })
}

fn list(nodes: &[NodeSummary], format: Format) -> miette::Result<ExitCode> {
    format.list(nodes, NODE_HEADINGS, node_row)?;
    if format.json {
        return Ok(ExitCode::SUCCESS);
    }
    for node in nodes {
        if let Some(cloned) = &node.cloned {
            let (id, addresses) = (&node.id, cloned.addresses.join(" and "));
            print::hinted(
                format_args!(
                    "at {:.0}, the key of {id} was in use from both {addresses}",
                    cloned.time
                ),
                [format_args!(
                    "run `stockade fleet revoke {id}`, or `stockade fleet readmit {id}` if the copy was yours and is destroyed"
                )],
            );
        }
        if let (NodeState::Offline, Some(report)) = (node.state, &node.report) {
            print::message(format_args!(
                "{} has been offline since {:.0}, and its row is from then",
                node.id, report.seen
            ));
        }
        let health = node
            .report
            .as_ref()
            .and_then(|report| report.suite.as_ref());
        let Some(health) = health else { continue };
        if let Some(probe) = health.suite.failures.first() {
            print::message(format_args!("on {}, {probe}", node.id));
        } else if health.suite.verdict == Verdict::Inconclusive {
            print::message(format_args!("on {}, some probes have not run yet", node.id));
        }
    }
    if nodes.iter().any(|node| lists_mark(node).is_some()) {
        print::hinted(
            "without safe lists, whoever takes over a node's agent can reach all of its host",
            ["start each node whose GUARDS say `no-…-list` or `lists-unknown` with --safe-lists"],
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// What a node lacks of the lists that protect its host, if anything.
fn lists_mark(node: &NodeSummary) -> Option<String> {
    let report = (node.report.as_ref()).filter(|_| node.state != NodeState::Revoked)?;
    let Some(lists) = &report.facts.unrestricted else {
        return Some(",lists-unknown".into());
    };
    let marks = lists.iter().map(|list| format!(",no-{list}-list"));
    marks.reduce(|all, mark| all + &mark)
}

async fn block(client: &Client, block: &Block, format: Format) -> miette::Result<ExitCode> {
    let outcome = client.block_with_outcome(block).await?;
    let reach = &outcome.reach;
    let nodes = reach.confirmed + reach.unreached.len();
    let ended = match outcome.ended {
        Some(1) => "; 1 run ended".to_owned(),
        Some(count) => format!("; {count} runs ended"),
        None => String::new(),
    };
    format.value(
        &outcome,
        format!(
            "the {block} is blocked; {} of {nodes} nodes confirmed it{ended}",
            reach.confirmed
        ),
    )?;
    if outcome.never_seen {
        print::hinted(
            format_args!("warning: this fleet has never seen the {block}"),
            [
                "check the spelling against `stockade runs list`; `stockade fleet unblock` lifts the block",
            ],
        );
    }
    if !outcome.unconfirmed.is_empty() {
        let ids: Vec<_> = outcome
            .unconfirmed
            .iter()
            .map(ToString::to_string)
            .collect();
        print::hinted(
            format_args!(
                "cannot tell whether these runs have ended: {}",
                ids.join(", ")
            ),
            ["their tasks may still be running; block again to ask once more"],
        );
    }
    if !reach.unreached.is_empty() {
        print::hinted(
            format_args!(
                "could not reach {}, or got no confirmation from there",
                reach.unreached.join(", ")
            ),
            ["a node that is away ends the runs when it connects, or at its --offline-limit"],
        );
    }
    let is_confirmed = reach.unreached.is_empty() && outcome.unconfirmed.is_empty();
    Ok(if is_confirmed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

const NODE_HEADINGS: [&str; 10] = [
    "ID", "HOST", "STATE", "SUITE", "REVISION", "LOAD", "VERSION", "KERNEL", "GUARDS", "LABELS",
];

fn node_row(node: &NodeSummary) -> [String; 10] {
    let reported =
        |cell: &dyn Fn(&NodeReport) -> String| node.report.as_ref().map(cell).unwrap_or_default();
    let labels: Vec<_> = node
        .labels
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    [
        node.id.clone(),
        reported(&|report| report.facts.hostname.clone()),
        match node.cloned {
            Some(_) => "cloned".into(),
            None => node.state.to_string(),
        },
        reported(&|report| {
            report
                .suite
                .as_ref()
                .map(|health| health.suite.verdict.to_string())
                .unwrap_or_default()
        }),
        reported(&|report| {
            report
                .revision
                .map(|number| number.to_string())
                .unwrap_or_default()
        }),
        reported(&|report| format!("{}/{}", node.running, report.facts.capacity)),
        reported(&|report| report.facts.version.clone()),
        reported(&|report| report.facts.kernel.clone()),
        reported(&|report| {
            let guards = &report.facts.enforcement;
            let seccomp = if guards.seccomp { ",seccomp" } else { "" };
            let lists = lists_mark(node).unwrap_or_default();
            format!(
                "landlock-{},cgroups-{}{seccomp}{lists}",
                guards.landlock_abi, guards.cgroups
            )
        }),
        labels.join(","),
    ]
}
