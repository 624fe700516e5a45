//! Runs code that nobody trusts, under Cedar policies that the Linux kernel enforces.

fn main() {}
