//! Project chores, run as `cargo xtask CHORE`.

mod apt;
mod bench;
mod cargo;
mod conda;
mod dist;
mod dist_check;
mod e2b;
mod kubelet;
mod needs;
mod oidc;
mod oracle;
mod portable;
mod power_cut;
mod programs;
mod python;
mod shell;
mod stages;
mod test;
mod upgrade;
mod vm;

use std::process::ExitCode;

const USAGE: &str = "\
usage: cargo xtask test [FILTER]          install what the tests need, and run them
       cargo xtask programs [FILTER]      the same for large programs and real registries
       cargo xtask vm [GUEST [FILTER]]    run the sandbox tests on other kernels
       cargo xtask vm-image               only build the guests' image
       cargo xtask images [BINARY]        build the container images in target/images
       cargo xtask kubelet [BINARY]       run the Helm chart's pods under a kubelet in a guest
       cargo xtask power-cut [SUBJECT [CUTS [SEED]]]
                                          check that a power cut loses nothing acknowledged
       cargo xtask upgrade [CHECK]...     check that the latest release's promises are kept
       cargo xtask bench [NAME]...        measure an optimised build against its peers
       cargo xtask oracle [SETS [SEED]]   compare the prover with Cedar's symbolic compiler
       cargo xtask portable [SYSTEM]...   check that the command compiles for macOS and Windows
       cargo xtask lint-python            run ruff and mypy
       cargo xtask dist [x86-64|arm64]    build an archive, a .deb, an .rpm and a wheel
       cargo xtask dist binary ARCH       only build the binary
       cargo xtask dist pack BINARY...    only make the artefacts
       cargo xtask dist-check [CHECK]...  install the artefacts in clean roots and guests";

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome = match args.as_slice() {
        ["test", filter @ ..] => test::main(filter),
        ["programs", filters @ ..] => programs::main(filters),
        ["vm", rest @ ..] => vm::main(rest),
        ["vm-image"] => vm::prepare().map(drop),
        ["images", rest @ ..] => kubelet::images(rest),
        ["kubelet", rest @ ..] => kubelet::main(rest),
        ["power-cut", rest @ ..] => power_cut::main(rest),
        ["upgrade", names @ ..] => upgrade::main(names),
        ["bench", names @ ..] => bench::main(names),
        ["oracle", rest @ ..] => oracle::main(rest),
        ["portable", names @ ..] => portable::main(names),
        ["lint-python"] => python::lint(),
        ["dist", rest @ ..] => dist::main(rest),
        ["dist-check", names @ ..] => dist_check::main(names),
        _ => Err(USAGE.into()),
    };
    if let Err(error) = &outcome {
        eprintln!("xtask: {error}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
