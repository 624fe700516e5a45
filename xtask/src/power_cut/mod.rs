//! `cargo xtask power-cut`: nothing that was acknowledged is lost when a guest's power fails.

mod disk;
mod machine;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use self::machine::{Machine, Moment};
use crate::cargo::build;
use crate::{Result, upgrade, vm};

const CUTS: u64 = 50;
/// A delay is 2 to a power up to this, in milliseconds. Most are short: the sooner that a cut
/// follows a promise, the less a sync in the background can hide.
const DELAY_POWERS: u32 = 9;
/// About as many flushes as a start makes.
const STARTING_FLUSHES: u64 = 50;
/// The chances that a sector in a drive's cache survives a cut.
const CHANCES: [f64; 4] = [0.0, 0.0, 0.5, 0.98];

struct Subject {
    name: &'static str,
    program: fn() -> Result<PathBuf>,
    /// Empty for a fleet.
    command: &'static str,
    /// The most promises between two cuts.
    promises: usize,
    /// The test proves nothing unless it catches a version that is known to lose data.
    loses: bool,
}

const SUBJECTS: [Subject; 3] = [
    Subject {
        name: "release",
        program: || Ok(upgrade::build_release()?.join("stockade")),
        command: "",
        promises: 10,
        loses: true,
    },
    Subject {
        name: "fleet",
        program: || given_or_built("stockade", &["build"]),
        command: "",
        promises: 10,
        loses: false,
    },
    // An emulated fleet writes too little to make sled reuse much of its file.
    Subject {
        name: "store",
        program: || {
            let example = ["--package=stockade-durable", "--example=churn"];
            given_or_built("churn", &[&["build", "--release"], &example[..]].concat())
        },
        command: "/opt/churn /srv/server/map",
        promises: 40,
        loses: false,
    },
];

pub fn main(args: &[&str]) -> Result {
    let number = |index: usize, default| args.get(index).map_or(Ok(default), |it| it.parse());
    let (cuts, seed) = (number(1, CUTS)?, number(2, 1)?);
    let is_wanted = |it: &&Subject| args.first().is_none_or(|name| *name == it.name);
    let subjects = Vec::from_iter(SUBJECTS.iter().filter(is_wanted));
    if subjects.is_empty() {
        return Err(format!("the subjects are {:?}", SUBJECTS.map(|it| it.name)).into());
    }
    let rig = vm::prepare()?;
    for subject in subjects {
        println!("\n{}: up to {cuts} cuts with the seed {seed}", subject.name);
        let mut machine = Machine::boot(&rig, &(subject.program)()?, subject.command)?;
        let outcome = cut_repeatedly(&mut machine, subject, cuts, seed);
        match (machine.read("lost").as_str(), subject.loses) {
            ("", false) => outcome?,
            ("", true) => outcome.and(Err("the test did not catch the release".into()))?,
            (lost, false) => return Err(format!("acknowledged, and now lost:\n{lost}").into()),
            (lost, true) => print!("Caught, as it should be. It has lost:\n{lost}"),
        }
    }
    Ok(())
}

/// The program in the folder that `STOCKADE_POWER_CUT_PROGRAMS` names, or else a fresh build.
fn given_or_built(name: &str, arguments: &[&str]) -> Result<PathBuf> {
    match std::env::var_os("STOCKADE_POWER_CUT_PROGRAMS") {
        Some(folder) => Ok(PathBuf::from(folder).join(name)),
        None => build(arguments)?.program(name),
    }
}

/// Each start checks all that was acknowledged before it.
fn cut_repeatedly(machine: &mut Machine, subject: &Subject, cuts: u64, seed: u64) -> Result {
    let (mut random, started) = (StdRng::seed_from_u64(seed), Instant::now());
    for cut in 1..=cuts {
        let moment = choose_moment(cut, subject, &mut random);
        machine.run_until(&moment)?;
        let chance = CHANCES.get(random.random_range(0..CHANCES.len()));
        // How many sectors are cached differs from run to run, and must not change later moments.
        let mut fate = StdRng::seed_from_u64(random.random());
        let dropped = machine.drives.restart(*chance.unwrap_or(&0.0), &mut fate);
        println!("  cut {cut}: {moment:?}; the drives' caches lost {dropped} sectors");
    }
    machine.finish()?;
    let (acknowledged, mut kinds) = (machine.read("acknowledged"), BTreeMap::<_, u64>::new());
    for kind in acknowledged.lines().filter_map(|it| it.split(' ').next()) {
        *kinds.entry(kind).or_default() += 1;
    }
    if kinds.is_empty() {
        return Err("nothing was acknowledged, so nothing was tested".into());
    }
    let seconds = started.elapsed().as_secs();
    println!("Nothing lost of {kinds:?}, in {seconds} s");
    Ok(())
}

/// The first start founds the fleet, so it is never cut short.
fn choose_moment(cut: u64, subject: &Subject, random: &mut StdRng) -> Moment {
    match cut > 1 && random.random_ratio(1, 4) {
        true => Moment::Starting {
            flush: random.random_range(1..=STARTING_FLUSHES),
        },
        false => Moment::Working {
            promises: random.random_range(1..=subject.promises),
            delay: Duration::from_millis(1 << random.random_range(0..=DELAY_POWERS)),
            flush: random.random_range(0..3),
        },
    }
}
