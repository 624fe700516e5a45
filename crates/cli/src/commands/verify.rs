//! `stockade verify`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use miette::{IntoDiagnostic, WrapErr, miette};
use stockade_policy::{ImageRef, Node, Permit, PolicyFolder, PolicySet, Storage, TimeSpan, User};
use stockade_protocol::run::RunRequest;
use stockade_protocol::suite::{SuiteReport, Verdict};
use stockade_runner::local::{self, LocalRun};
use stockade_runner::{Rootfs, Runner};
use stockade_scan::printable;
use stockade_suite::{self as suite, Environment, Plan, Subject};

use crate::flags::parse;
use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also probe this policy folder's grants, and run its own probes
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// The task whose grant to probe [default: every task of the folder]
    #[arg(long, value_name = "NAME")]
    task: Vec<String>,
    /// Run every probe in this image: a registry's reference, oci:DIR or docker-archive:FILE
    #[arg(long, value_name = "REF", value_parser = parse::<ImageRef>)]
    image: Option<ImageRef>,
    /// Run every probe as this user, task or root; root adds the probes of its limits
    #[arg(long, value_name = "USER", value_parser = parse::<User>)]
    user: Option<User>,
    /// Keep every probe's files there: memory or disk
    #[arg(long, value_name = "KIND", value_parser = parse::<Storage>)]
    storage: Option<Storage>,
    /// Run only the probes whose ids start with this, such as a family
    #[arg(long, value_name = "PREFIX")]
    only: Vec<String>,
    /// Begin no further class of caller after this time, for each task and for each of your own probes
    #[arg(long, value_name = "TIME", value_parser = parse::<TimeSpan>)]
    budget: Option<TimeSpan>,
    /// Also write the verdicts to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print the verdicts as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: &Args) -> miette::Result<ExitCode> {
    let runner =
        suite::start_runner(local::runner_config()).map_err(stockade_local::guard_failed)?;
    let subject = subject(args)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .into_diagnostic()?;
    let environment = Environment {
        image: runtime.block_on(pull(&runner, args.image.as_ref()))?,
        user: args.user,
        storage: args.storage,
    };
    let plan = Plan {
        subject,
        only: args.only.clone(),
        environment,
        budget: args.budget.map(|TimeSpan(ms)| Duration::from_millis(ms)),
        ..Plan::default()
    };
    let report = runtime.block_on(suite::verify(&runner, &plan));
    if report.probes.is_empty() {
        return Err(miette!(
            help = "Ids look like traversal/dot-dot.",
            "no probe's id starts with {:?}",
            args.only
        ));
    }
    if args.json {
        print::json(&report)?
    } else {
        print_table(&report)?
    }
    if let Some(file) = &args.junit {
        std::fs::write(file, suite::junit(&report))
            .into_diagnostic()
            .wrap_err_with(|| format!("cannot write {file:?}"))?;
    }
    report.left_out.iter().for_each(print::message);
    let is_late = report.left_out.iter().any(|it| it.for_lack_of_time);
    Ok(match report.probes.as_slice() {
        [only] if only.id == suite::SET_UP => print::FAILED.into(),
        _ => u8::from(!report.passed() || is_late).into(),
    })
}

async fn pull(runner: &Runner, image: Option<&ImageRef>) -> miette::Result<Option<Rootfs>> {
    let Some(image) = image else { return Ok(None) };
    let flags = LocalRun {
        permits: vec![Permit::Image(image.name())],
        ..LocalRun::default()
    };
    let job = flags.into_job(RunRequest::default()).into_diagnostic()?;
    let mut grant = job.policies.standing_grant(None, &job.caller, &job.node)?;
    grant.image = Some(image.clone());
    let pulled = runner.standing_rootfs(job, grant).await;
    Ok(pulled?)
}

fn subject(args: &Args) -> miette::Result<Option<Subject>> {
    let policies = match &args.policies {
        Some(folder) => PolicySet::compile(&PolicyFolder::read(folder)?)?,
        None if args.task.is_empty() => return Ok(None),
        None => PolicySet::builtin(),
    };
    let mut tasks = args.task.clone();
    for task in &tasks {
        policies.task(Some(task))?;
    }
    if tasks.is_empty() {
        tasks.extend(policies.tasks().map(|task| task.name.clone()));
    }
    Ok(Some(Subject {
        policies: Arc::new(policies),
        tasks,
        caller: local::caller(),
        node: Node::local(),
    }))
}

fn print_table(report: &SuiteReport) -> miette::Result<()> {
    let width = report
        .probes
        .iter()
        .map(|probe| probe.id.chars().count())
        .max()
        .unwrap_or(0);
    let mut heading = None;
    for probe in &report.probes {
        if heading.replace(&probe.task) != Some(&probe.task) {
            let task = probe
                .task
                .as_ref()
                .map(|task| format!("\nThe grant of the task {}:", printable(task)));
            print::text(task.as_deref().unwrap_or("This host:"))?;
        }
        print::text(format_args!(
            "  {:<12}  {:<width$}  {}",
            probe.verdict,
            printable(&probe.id),
            probe.detail
        ))?;
    }
    let verdicts = [
        Verdict::Contained,
        Verdict::Unavailable,
        Verdict::Inconclusive,
        Verdict::Escaped,
    ];
    print::text(format_args!(
        "\n{}",
        verdicts
            .map(|verdict| format!("{} {verdict}", report.count(verdict)))
            .join(", ")
    ))
}
