//! `stockade fleet`.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use stockade_client::{
    Client,
    wire::{NewInvitation, NodeReport, NodeState, NodeSummary, Relabelling},
};
use stockade_protocol::suite::Verdict;

use super::{evidence, fleet_verify, keys, stop};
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
    /// Show the invitations, and who has used them
    Invitations,
    /// Show the nodes
    List,
    /// Add, change or remove a node's labels; its running tasks go on
    Label(Label),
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
    /// Revoke a node that is gone, and take it off the list
    Remove {
        /// The node
        id: String,
    },
    /// End the runs of a caller, a group or a task at once, and refuse new ones; exit 1 unless every node confirms it
    Block(stop::Target),
    /// Lift a block
    Unblock(stop::Target),
    /// Show the blocks in force
    Blocks,
    /// Run the adversarial suite on nodes now; exit 1 unless each answers and is contained
    Verify(fleet_verify::Args),
    /// Make a signed report of every node, revision and gap in coverage, or check one offline
    Evidence(Box<evidence::Args>),
    /// Close every route to a caller and to the tokens that it made, and end their runs; exit 1 unless every node confirms it
    Suspend(stop::Suspend),
    /// Lift a suspension
    Reinstate(stop::Reinstate),
    /// Show the suspensions in force
    Suspensions,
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
struct Label {
    /// The node
    id: String,
    /// A label to add or replace
    #[arg(value_name = "K=V", value_parser = key_and_value, required_unless_present = "remove")]
    set: Vec<(String, String)>,
    /// A label to remove
    #[arg(long, value_name = "K")]
    remove: Vec<String>,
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
        Command::Label(args) => label(&client, args, format).await,
        Command::Remove { id } => {
            client.remove_node(&id).await?;
            format.done(format!("{id} is removed"))
        }
        Command::Invitations => invitations(&client, format).await,
        Command::Block(target) => stop::block(&client, &target.into(), format).await,
        Command::Unblock(target) => {
            let block = target.into();
            client.lift_block(&block).await?;
            format.done(format!("the {block} is no longer blocked"))
        }
        Command::Verify(args) => fleet_verify::main(&client, args, format).await,
        Command::Evidence(args) => evidence::make(&client, &args, format).await,
        Command::Blocks => stop::blocks(&client, format).await,
        Command::Suspend(args) => stop::suspend(&client, args, format).await,
        Command::Reinstate(args) => stop::reinstate(&client, args, format).await,
        Command::Suspensions => stop::suspensions(&client, format).await,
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
        for (task, probe) in &health.stopped {
            let id = &node.id;
            print::message(format_args!(
                "on {id}, {probe} has stopped the task `{task}`"
            ));
        }
        if let Some(late) = health.left_out.iter().find(|it| it.for_lack_of_time) {
            print::message(format_args!("on {}, {late}", node.id));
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

async fn label(client: &Client, args: Label, format: Format) -> miette::Result<ExitCode> {
    let (set, remove) = (args.set.into_iter().collect(), args.remove);
    let change = Relabelling { set, remove };
    let labels = client.relabel(&args.id, &change).await?;
    let line = match labels.is_empty() {
        true => format!("{} has no labels", args.id),
        false => format!("{} has the labels {}", args.id, joined(&labels)),
    };
    format.value(&labels, line)
}

async fn invitations(client: &Client, format: Format) -> miette::Result<ExitCode> {
    let headings = ["ID", "STATE", "FOR", "EXPIRES", "MADE BY", "LABELS"];
    format.list(&client.invitations().await?, headings, |it| {
        let whom = if it.reusable { "many" } else { "one" };
        [
            it.id.clone(),
            it.state.clone(),
            it.used_by.clone().unwrap_or_else(|| whom.into()),
            format!("{:.0}", it.expires),
            it.made_by.clone().unwrap_or_default(),
            joined(&it.labels),
        ]
    })
}

fn joined(labels: &BTreeMap<String, String>) -> String {
    let pairs = labels.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(pairs).join(",")
}

const NODE_HEADINGS: [&str; 11] = [
    "ID", "HOST", "STATE", "SUITE", "REVISION", "LOAD", "VERSION", "KERNEL", "GUARDS", "LABELS",
    "LINK",
];

fn node_row(node: &NodeSummary) -> [String; 11] {
    let reported =
        |cell: &dyn Fn(&NodeReport) -> String| node.report.as_ref().map(cell).unwrap_or_default();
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
        joined(&node.labels),
        reported(&|report| report.transport.clone().unwrap_or_default()),
    ]
}
