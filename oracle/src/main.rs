//! Proves seeded random invariants with Stockade and with `cedar-policy-symcc`, and compares.
//!
//! `cargo xtask oracle [SETS [SEED]]` installs the solver and runs this.

mod confirm;
mod random;
mod vocabulary;

use std::collections::BTreeMap;
use std::error::Error;

use cedar_policy::{RequestEnv, Schema};
use cedar_policy_symcc::solver::LocalSolver;
use cedar_policy_symcc::{CedarSymCompiler, CompiledPolicySet, CompiledSchema};
use stockade_policy::{PolicySet, SCHEMA};

use crate::random::Case;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: stockade-oracle PYTHON [SETS [SEED]]";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let mut python = tokio::process::Command::new(args.next().ok_or(USAGE)?);
    let mut number = |usual| args.next().map_or(Ok(usual), |text| text.parse::<u64>());
    let (sets, first) = (number(3000)?, number(0)?);
    python.args(["-c", include_str!("../solver.py")]);
    let mut symcc = CedarSymCompiler::new(LocalSolver::from_command(&mut python)?)?;
    let (schema, _) = Schema::from_cedarschema_str(SCHEMA)?;
    let compiled = CompiledSchema::new(&schema)?;

    let (mut counts, mut wrong) = (BTreeMap::<_, [u64; 2]>::new(), 0);
    for seed in first..first + sets {
        let case = Case::new(seed);
        let (allowed, described) = (case.allowed().parse()?, case.described().parse()?);
        let [principal, resource] = case.topic.types;
        let action = format!("Action::\"{}\"", case.topic.action).parse()?;
        let requests = RequestEnv::new(principal.parse()?, action, resource.parse()?);
        let compile = |policies| CompiledPolicySet::compile(policies, &requests, &compiled);
        let (one, other) = (compile(&allowed)?, compile(&described)?);
        let holds = symcc.check_disjoint_opt(&one, &other).await?;

        let folder = case.folder()?;
        let ours = PolicySet::compile(&folder)?.examine(&folder)?;
        let agrees = match ours.counterexamples.first() {
            Some(example) => {
                !holds && confirm::by_cedar(example, [&allowed, &case.invariant().parse()?])?
            }
            None => holds && ours.proved.len() == 1,
        };
        counts.entry(case.topic.action).or_default()[usize::from(!holds)] += 1;
        if !agrees {
            wrong += 1;
            println!("seed {seed}: symcc says that it holds: {holds}\n{case}\n{ours:?}\n");
        }
    }
    for (action, [proved, broken]) in counts {
        println!("{action:<12} {proved:>5} hold {broken:>5} are broken");
    }
    println!("{sets} policy sets, {wrong} disagreements");
    match wrong {
        0 => Ok(()),
        _ => Err("the provers disagree".into()),
    }
}
