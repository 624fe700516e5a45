//! Policy text -> rules: parsed, strictly validated against the schema, and normalised.

use std::sync::LazyLock;

use cedar_policy::{
    Policy, PolicyId, PolicySet, Schema, ValidationMode, ValidationWarning, Validator,
};
use cedar_policy_core::ast::{self, ActionConstraint, Effect, Expr};
use miette::Diagnostic;
use stockade_switches::{Guard, is_on};

use super::annotations::Annotations;
use super::clock;
use super::normalise::Normaliser;
use super::statement::unpaired_quote;
use super::{Kind, Named, Rule, SCHEMA, id_of, statements};
use crate::action::Action;
use crate::invalid::Invalid;
use crate::report::Report;
use crate::settings::Edition;
use crate::source::Place;

const MAX_POLICIES: usize = 20_000;

/// Cedar's messages name the policy by this id, which is then cut out of them.
const PARSED_ID: &str = "this";

const SHAPE_HINT: &str = "a policy reads `permit (principal, action, resource) when { ... };`";

static VALIDATOR: LazyLock<Validator> = LazyLock::new(|| validator(SCHEMA));

/// For the first edition.
static UNTIMED_VALIDATOR: LazyLock<Validator> = LazyLock::new(|| validator(&untimed(SCHEMA)));

/// For the schema as it was before it had images.
static FIRST_VALIDATOR: LazyLock<Validator> = LazyLock::new(|| {
    let (first, _) = SCHEMA.split_once("// Images, root").unwrap_or_default();
    validator(&untimed(first))
});

#[expect(
    clippy::expect_used,
    reason = "the schema is built in, and tests load it"
)]
fn validator(schema: &str) -> Validator {
    let (schema, _) = Schema::from_cedarschema_str(schema).expect("a valid schema");
    Validator::new(schema)
}

/// A schema without the keys that only edition 2 has.
fn untimed(schema: &str) -> String {
    schema
        .replace(", now: Now", "")
        .replace(", age: duration", "")
        .replace(", verdict: String, verdict_age: duration", "")
}

/// The rules of these files. What is wrong with them goes to `report`.
pub(crate) fn load_rules(files: &[Place], edition: Edition, report: &Report) -> Vec<Rule> {
    let all = files.iter().flat_map(|file| statements(file, report));
    let all: Vec<_> = all.take(MAX_POLICIES + 1).collect();
    if !check_count(&all, report) {
        return Vec::new();
    }
    let wanted = all.iter().take_while(|_| !report.is_full());
    wanted
        .filter_map(|statement| load(statement, edition, report))
        .collect()
}

/// False once it is reported that these are too many policies for one folder.
pub(crate) fn check_count<'a>(
    policies: impl IntoIterator<Item = &'a Place>,
    report: &Report,
) -> bool {
    let excess = policies.into_iter().nth(MAX_POLICIES).inspect(|excess| {
        let message = format!("the folder has more than {MAX_POLICIES} policies");
        let hint = "merge policies with sets and task groups";
        report.error(excess, Invalid::new(message, hint));
    });
    excess.is_none()
}

fn load(statement: &Place, edition: Edition, report: &Report) -> Option<Rule> {
    accept(&parse(statement, report)?, statement, edition, report)
}

/// The permit of an invariant, as the forbid that would deny all that it describes.
pub(crate) fn load_invariant(statement: &Place, edition: Edition, report: &Report) -> Option<Rule> {
    parse(statement, report)?;
    // The two words are equally long, so a mistake keeps its place.
    let rest = statement.text().strip_prefix("permit");
    let id = Some(PolicyId::new(PARSED_ID));
    let forbid = rest.and_then(|rest| Policy::parse(id, format!("forbid{rest}")).ok());
    let forbid = forbid.ok_or_else(|| {
        Invalid::new(
            "an invariant is a `permit` with no annotations",
            "describe the requests that must all be denied, as if to permit them",
        )
    });
    accept(
        &report.accept(statement, forbid)?,
        statement,
        edition,
        report,
    )
}

fn accept(policy: &Policy, statement: &Place, edition: Edition, report: &Report) -> Option<Rule> {
    let before = report.error_count();
    let impossible = validate(policy, statement, edition, report);
    let rule = build(policy.as_ref(), statement, edition, report);
    report.accept(statement, rule.check_approval());
    if impossible && report.error_count() == before {
        report.error(statement, rule.never_matches());
    }
    (report.error_count() == before).then_some(rule)
}

pub(crate) fn parse(statement: &Place, report: &Report) -> Option<Policy> {
    let parsed = Policy::parse(Some(PolicyId::new(PARSED_ID)), statement.text());
    let errors = match parsed {
        Ok(policy) => return Some(policy),
        Err(errors) => errors,
    };
    if let Some((place, problem)) = unpaired_quote(statement) {
        report.error(&place, problem);
        return None;
    }
    // Errors after the first mostly follow from it.
    let first = errors
        .iter()
        .next()
        .map_or(&errors as &dyn Diagnostic, |first| first);
    let (place, problem) = locate(first, statement, SHAPE_HINT);
    let expected = first
        .labels()
        .and_then(|mut labels| Some(labels.next()?.label()?.to_owned()));
    let problem = match expected {
        Some(expected) => Invalid {
            message: format!("{}: {expected}", problem.message),
            ..problem
        },
        None => problem,
    };
    report.error(&place, place.typographic_cause().unwrap_or(problem));
    None
}

/// Reports what Cedar's validator finds. True if it sees that the policy can never match.
fn validate(policy: &Policy, statement: &Place, edition: Edition, report: &Report) -> bool {
    let hint =
        "`stockade policy init` writes stockade.cedarschema, which lists all that a policy can use";
    let Ok(alone) = PolicySet::from_policies([policy.clone()]) else {
        report.error(
            statement,
            Invalid::new("this is not a plain policy", SHAPE_HINT),
        );
        return false;
    };
    let validator = match edition {
        Edition::First => &UNTIMED_VALIDATOR,
        Edition::Second => &VALIDATOR,
    };
    let mut result = validator.validate(&alone, ValidationMode::Strict);
    if !result.validation_passed() && policy.effect() == Effect::Forbid {
        // A forbid with an open action may reach a context key by ruling out the actions that lack
        // it. It stays valid, and where it reads that key of a newer action, it fails and so denies.
        let first = FIRST_VALIDATOR.validate(&alone, ValidationMode::Strict);
        if first.validation_passed() {
            let problem = Invalid::new(
                "this forbid may read a key that `useImage`, `beRoot`, `snapshot`, `restore` or `expose` lacks, and then denies that action",
                "name its actions, or test with `context has KEY` first",
            );
            report.warn(statement, problem);
            result = first;
        }
    }
    let passes_in_edition_2 = || {
        VALIDATOR
            .validate(&alone, ValidationMode::Strict)
            .validation_passed()
    };
    if !result.validation_passed() && passes_in_edition_2() {
        let problem = Invalid::new(
            "a policy that reads `context.now`, `context.age` or the node's verdict needs edition 2",
            "write `edition = 2` at the top of tasks.toml, once every node is upgraded",
        );
        report.error(statement, problem);
        return false;
    }
    for error in result.validation_errors() {
        let (place, problem) = locate(error, statement, hint);
        report.error(&place, problem);
    }
    let mut impossible = false;
    for warning in result.validation_warnings() {
        match warning {
            ValidationWarning::ImpossiblePolicy(_)
            | ValidationWarning::InvalidActionApplication(_) => {
                impossible = true;
            }
            _ => {
                let (place, problem) =
                    locate(warning, statement, "check that it says what it seems to");
                report.warn(&place, problem);
            }
        }
    }
    impossible
}

fn locate(diagnostic: &dyn Diagnostic, statement: &Place, default_hint: &str) -> (Place, Invalid) {
    let label = diagnostic.labels().and_then(|mut labels| labels.next());
    let place = label.map(|label| statement.part(label.offset()..label.offset() + label.len()));
    let message = diagnostic
        .to_string()
        .replace(&format!("for policy `{PARSED_ID}`, "), "");
    let hint = diagnostic.help().map(|help| help.to_string());
    let short = |text: &str| text.chars().take(500).collect::<String>();
    (
        place.unwrap_or_else(|| statement.clone()),
        Invalid::new(
            short(&message),
            short(hint.as_deref().unwrap_or(default_hint)),
        ),
    )
}

fn build(policy: &ast::Policy, statement: &Place, edition: Edition, report: &Report) -> Rule {
    let actions = actions(policy, statement, report);
    let mut normaliser = Normaliser {
        statement,
        actions: &actions,
        edition,
        report,
        named: Vec::new(),
    };
    let parts = [
        Some(policy.principal_constraint().as_expr()),
        Some(policy.resource_constraint().as_expr()),
        policy.non_scope_constraints().cloned(),
    ];
    let written = parts.into_iter().flatten().fold(Expr::val(true), Expr::and);
    let condition = normaliser.expr(&written, policy.effect() == Effect::Permit);
    let named = normaliser.named;
    let annotations = Annotations::read(policy, statement, edition, report);
    let condition = match annotations.marks.expires {
        Some(end) if is_on(Guard::Expiry) => clock::until(end, condition),
        _ => condition,
    };
    let brings_in_host_files = |named: &Named| {
        named.allows
            && Kind::of(&named.uid) == Some(Kind::Path)
            && id_of(&named.uid).starts_with("/tmp/")
    };
    if annotations.marks.expires.is_some()
        && policy.effect() == Effect::Permit
        && named.iter().any(brings_in_host_files)
    {
        let hint = "naming it shows the host's files there in place of the task's own, and a date cannot \
                    undo that; keep the files outside /tmp";
        report.error(
            statement,
            Invalid::new("a permit for a path beneath /tmp cannot expire", hint),
        );
    }
    Rule {
        advice: annotations.advice,
        named,
        private_var_tmp: annotations.private_var_tmp,
        marks: annotations.marks,
        place: Some(statement.clone()),
        ..Rule::new(
            annotations.id.unwrap_or_else(|| statement.to_string()),
            policy.effect(),
            actions,
            condition,
        )
    }
}

fn actions(policy: &ast::Policy, statement: &Place, report: &Report) -> Vec<Action> {
    let constraint = policy.action_constraint();
    if *constraint != ActionConstraint::Any {
        let named = |action: &Action| {
            constraint
                .iter_euids()
                .any(|uid| id_of(uid) == action.as_str())
        };
        return Action::ALL.into_iter().filter(named).collect();
    }
    if policy.effect() == Effect::Permit {
        let problem = Invalid::new(
            "a permit must name its actions",
            "write `action == Action::\"read\"` or `action in [Action::\"read\", Action::\"execute\"]`",
        );
        report.error(statement, problem);
    }
    Action::ALL.into()
}

impl Rule {
    /// The mistake of a policy that no request can match.
    pub(crate) fn never_matches(&self) -> Invalid {
        let effect = if self.is_permit() {
            "allows"
        } else {
            "protects"
        };
        Invalid::new(
            format!("this policy can never match, so it {effect} nothing"),
            "look for conditions that exclude each other, or a type that does not fit the action: \
             `run` has a Caller as principal and a Task as resource; every other action has a Task \
             as principal, and the caller as `context.caller`",
        )
    }
}
