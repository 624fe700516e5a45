//! Compiles rules to BPF as a binary search over the call number.
//!
//! seccompiler's own back end emits a linear list, which takes the kernel five times as long to
//! load, gives every rule the same answer, and kills on a foreign architecture.

use std::collections::BTreeSet;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use seccompiler::sock_filter;

use super::rules::{ARCHITECTURE, KNOWN, Rule, Test};

// Offsets in `struct seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

type Code = Vec<sock_filter>;

pub(super) fn compile(rules: &[Rule]) -> Code {
    let mut code = vec![
        load(ARCHITECTURE_OFFSET),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        refuse(libc::ENOSYS),
        load(NUMBER_OFFSET),
    ];
    code.extend(search(&spans(rules)));
    code
}

/// A second filter that stops these calls for a listener. A refusal by the first one still wins.
pub(crate) fn notifying(calls: &[libc::c_long]) -> Code {
    let notify = || instruction(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
    let mut code = vec![load(NUMBER_OFFSET)];
    code.extend(
        calls
            .iter()
            .flat_map(|call| [jump(BPF_JEQ, *call as u32, 0, 1), notify()]),
    );
    code.push(instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0));
    code
}

/// Divides the call numbers into spans that get the same answer: each one's start, and its code.
fn spans(rules: &[Rule]) -> Vec<(u32, Code)> {
    let edges = rules
        .iter()
        .map(|rule| rule.call as u32..=rule.call as u32)
        .chain(KNOWN);
    let starts: BTreeSet<u32> = edges
        .flat_map(|range| [*range.start(), range.end() + 1])
        .collect();
    let mut spans: Vec<_> = starts
        .into_iter()
        .map(|call| (call, answer(call, rules)))
        .collect();
    spans.dedup_by(|later, earlier| later.1 == earlier.1);
    spans
}

fn search(spans: &[(u32, Code)]) -> Code {
    match spans.split_at(spans.len() / 2) {
        ([], [(_, code)]) => code.clone(),
        (lower, upper @ [(middle, _), ..]) => {
            let lower = search(lower);
            let branch = match u8::try_from(lower.len()) {
                Ok(distance) => vec![jump(BPF_JGE, *middle, distance, 0)],
                Err(_) => vec![jump(BPF_JGE, *middle, 0, 1), skip(lower.len())],
            };
            [branch, lower, search(upper)].concat()
        }
        (_, []) => vec![refuse(libc::ENOSYS)],
    }
}

fn answer(call: u32, rules: &[Rule]) -> Code {
    if !KNOWN.iter().any(|known| known.contains(&call)) {
        return vec![refuse(libc::ENOSYS)];
    }
    let mut code = Code::new();
    for rule in rules.iter().filter(|rule| rule.call as u32 == call) {
        let refusal = vec![refuse(rule.errno)];
        code.extend(
            rule.when
                .iter()
                .rfold(refusal, |then, test| guard(test, then)),
        );
        if rule.when.is_empty() {
            return code;
        }
    }
    code.push(instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0));
    code
}

/// Runs `then` if the test holds, and otherwise goes on after it.
fn guard(test: &Test, then: Code) -> Code {
    let bit;
    let (argument, comparison, values, holds_on_match) = match test {
        Test::AnyBit(argument, mask) => {
            bit = [*mask];
            (argument, BPF_JSET, bit.as_slice(), true)
        }
        Test::OneOf(argument, values) => (argument, BPF_JEQ, *values, true),
        Test::NoneOf(argument, values) => (argument, BPF_JEQ, *values, false),
    };
    let mut code = vec![load(ARGUMENTS_OFFSET + 8 * argument)];
    // A match jumps over the other comparisons and the one instruction that handles no match.
    let distances = (1..=values.len() as u8).rev();
    code.extend(
        values
            .iter()
            .zip(distances)
            .map(|(&v, over)| jump(comparison, v as u32, over, 0)),
    );
    if !holds_on_match {
        code.push(skip(1));
    }
    code.push(skip(then.len()));
    code.extend(then);
    code
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn jump(comparison: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    instruction(BPF_JMP | comparison, value, if_true, if_false)
}

fn skip(count: usize) -> sock_filter {
    instruction(BPF_JMP | BPF_JA, count as u32, 0, 0)
}

fn refuse(errno: i32) -> sock_filter {
    instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0)
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    }
}

#[cfg(test)]
mod tests {
    use super::super::rules;
    use super::*;

    /// Runs the program as the kernel would, and returns the errno, or 0 for "allow".
    fn run(code: &[sock_filter], architecture: u32, call: u32, arguments: [i32; 4]) -> i32 {
        let (mut next, mut value) = (0, 0);
        loop {
            let step = &code[next];
            let branch = |taken: bool| usize::from(if taken { step.jt } else { step.jf });
            next += 1;
            match (u32::from(step.code), step.k) {
                (BPF_RET, answer) => return (answer & 0xffff) as i32,
                (0x20, NUMBER_OFFSET) => value = call,
                (0x20, ARCHITECTURE_OFFSET) => value = architecture,
                (0x20, at) => value = arguments[(at - ARGUMENTS_OFFSET) as usize / 8] as u32,
                (0x05, count) => next += count as usize,
                (0x15, k) => next += branch(value == k),
                (0x35, k) => next += branch(value >= k),
                (0x45, k) => next += branch(value & k != 0),
                other => panic!("unknown instruction {other:?}"),
            }
        }
    }

    fn by_the_rules(rules: &[Rule], call: u32, arguments: [i32; 4]) -> i32 {
        let holds = |test: &Test| match *test {
            Test::AnyBit(index, mask) => arguments[index as usize] & mask != 0,
            Test::OneOf(index, values) => values.contains(&arguments[index as usize]),
            Test::NoneOf(index, values) => !values.contains(&arguments[index as usize]),
        };
        if !KNOWN.iter().any(|known| known.contains(&call)) {
            return libc::ENOSYS;
        }
        let mut own = rules.iter().filter(|rule| rule.call as u32 == call);
        own.find(|rule| rule.when.iter().all(holds))
            .map_or(0, |rule| rule.errno)
    }

    #[test]
    fn the_program_answers_as_the_rules_say() {
        let mut rules = rules::always();
        rules.extend(rules::with_writable_host_grant());
        let code = compile(&rules);
        let values = [
            0,
            1,
            2,
            6,
            16,
            40,
            0o100,
            0o4755,
            0x5412,
            libc::CLONE_NEWUSER,
        ];
        for call in (0..520).chain([0x4000_0001, u32::MAX]) {
            for index in 0..values.len().pow(3) {
                let pick = |place: u32| values[index / values.len().pow(place) % values.len()];
                let arguments = [pick(0), pick(1), pick(2), pick(0)];
                let expected = by_the_rules(&rules, call, arguments);
                assert_eq!(
                    run(&code, ARCHITECTURE, call, arguments),
                    expected,
                    "{call} {arguments:?}"
                );
            }
            assert_eq!(run(&code, 0x4000_0003, call, [0; 4]), libc::ENOSYS);
        }
    }
}
