//! Project chores: tests, lints, the VM rig, benchmarks and packages.

fn main() {}
