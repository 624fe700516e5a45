//! Makes an empty Landlock ruleset, by what the kernel accepts and not only by the ABI it claims.
//!
//! Some RHEL 9 kernels claim ABI 6 and reject its scope for signals. A scope is a second wall behind
//! a namespace, which stands alone below ABI 6, so a task may start without it. Nothing stands in
//! for the rights to files.

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, CreateRulesetError, Ruleset,
    RulesetAttr, RulesetCreated, RulesetError, Scope,
};

use crate::error::Result;
use crate::landlock_abi::{UNIX_SOCKET_ABI, abi, failure};
use crate::switches::{Guard, is_on};

/// A scope, and the namespace that keeps a task from the same things.
pub(crate) struct Overlap {
    scope: Scope,
    guard: Guard,
    pub(crate) subject: &'static str,
    pub(crate) namespace: &'static str,
}

static SIGNALS: Overlap = Overlap {
    scope: Scope::Signal,
    guard: Guard::PidNamespace,
    subject: "signals",
    namespace: "PID",
};
static SOCKETS: Overlap = Overlap {
    scope: Scope::AbstractUnixSocket,
    guard: Guard::NetworkNamespace,
    subject: "abstract sockets",
    namespace: "network",
};

/// What to leave out, least first. A kernel that keeps its word is asked only once.
static OMISSIONS: [&[&Overlap]; 4] = [&[], &[&SIGNALS], &[&SOCKETS], &[&SIGNALS, &SOCKETS]];

/// A ruleset that the kernel has accepted.
pub(crate) struct Accepted {
    pub(crate) rules: RulesetCreated,
    pub(crate) abi: ABI,
    /// The scopes that the kernel claims and rejects.
    pub(crate) left_out: &'static [&'static Overlap],
}

pub(crate) fn create() -> Result<Accepted> {
    let claimed = abi()?;
    // Later versions add nothing for files, and are untested here.
    let abi = ABI::from(claimed.min(UNIX_SOCKET_ABI) as i32);
    let all = Scope::from_all(abi);
    for left_out in OMISSIONS {
        let omitted: BitFlags<Scope> = left_out.iter().map(|overlap| overlap.scope).collect();
        if !all.contains(omitted) {
            continue;
        }
        let rules = match ask(abi, all & !omitted) {
            Err(error) if is_rejection(&error) => continue,
            outcome => outcome.map_err(failure)?,
        };
        if let Some(bare) = left_out.iter().find(|overlap| !is_on(overlap.guard)) {
            return Err(failure(format_args!(
                "the kernel rejects the scope for {}, and nothing else covers them",
                bare.subject
            )));
        }
        return Ok(Accepted {
            rules,
            abi,
            left_out,
        });
    }
    Err(failure(format_args!(
        "the kernel claims ABI {claimed}, but rejects its rights to files"
    ))
    .hint("There is no fix on this kernel. Update it, and report the fault to its maker."))
}

fn ask(abi: ABI, scopes: BitFlags<Scope>) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    ruleset.create()
}

/// The kernel answers `EINVAL` to a bit that it does not know, and `E2BIG` to a whole field.
fn is_rejection(error: &RulesetError) -> bool {
    matches!(
        error,
        RulesetError::CreateRuleset(CreateRulesetError::CreateRulesetCall { source, .. })
            if matches!(source.raw_os_error(), Some(libc::EINVAL | libc::E2BIG))
    )
}
