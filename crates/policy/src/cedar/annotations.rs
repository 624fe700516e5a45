//! The annotations of a policy. All of them are read here.

use cedar_policy_core::ast;
use jiff::Timestamp;

use crate::approval::{parse_group, parse_wait};
use crate::invalid::{Invalid, nearest, printable, quote};
use crate::quantity::TimeSpan;
use crate::report::Report;
use crate::settings::Edition;
use crate::source::Place;
use crate::time::parse_moment;

const MAX_ID_BYTES: usize = 200;
const MAX_ADVICE_BYTES: usize = 2000;

/// These count in every edition.
const PLAIN: [&str; 3] = ["id", "advice", "privateVarTmp"];

/// These change decisions, and version 0.1 ignores them, so they count only in edition 2, which it
/// refuses. Each has the stem by which a word of the same meaning is known: `@requiresApproval`.
const MARKS: [(&str, &str); 5] = [
    ("boundary", "boundar"),
    ("expires", "expir"),
    ("shadow", "shadow"),
    ("approval", "approv"),
    ("approvalWait", "approv"),
];

/// What a policy's annotations say.
#[derive(Default)]
pub(super) struct Annotations {
    pub id: Option<String>,
    pub advice: Option<String>,
    pub private_var_tmp: bool,
    pub marks: Marks,
}

/// What the annotations of edition 2 say. In the first edition it is always the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// When the rule stops matching. Its condition tests that.
    pub expires: Option<Timestamp>,
    /// Whether it is a forbid that only notes what it would deny.
    pub shadow: bool,
    /// The teams whose permits this one bounds, with commas between them.
    pub boundary: Option<String>,
    /// The group of which a member must agree.
    pub approval: Option<String>,
    /// How long a request waits for that.
    pub approval_wait: Option<TimeSpan>,
}

/// One annotation of a policy.
struct Annotation<'a> {
    key: &'a str,
    /// Empty if it has none.
    value: &'a str,
    is_on_permit: bool,
}

impl Annotations {
    pub(super) fn read(
        policy: &ast::Policy,
        statement: &Place,
        edition: Edition,
        report: &Report,
    ) -> Self {
        let mut read = Self::default();
        for (key, written) in policy.annotations() {
            let annotation = Annotation {
                key: key.as_ref(),
                value: &written.val,
                is_on_permit: policy.effect() == ast::Effect::Permit,
            };
            let place = annotation.place(statement);
            let is_mark = MARKS.iter().any(|(mark, _)| *mark == annotation.key);
            match (annotation.key, edition) {
                ("id", _) => read.id = report.accept(statement, annotation.words(MAX_ID_BYTES)),
                ("advice", _) => {
                    read.advice = report.accept(statement, annotation.words(MAX_ADVICE_BYTES));
                }
                ("privateVarTmp", _) => read.private_var_tmp = true,
                (_, Edition::Second) if is_mark => {
                    report.accept(&place, read.marks.add(&annotation));
                }
                (_, Edition::First) if is_mark => report.warn(&place, annotation.needs_edition_2()),
                (_, Edition::Second) => {
                    let meant = annotation.misspelt().or_else(|| annotation.reworded());
                    if let Some(meant) = meant {
                        report.error(&place, annotation.has_no_effect(meant));
                    }
                }
                (_, Edition::First) => {
                    if let Some(meant) = annotation.misspelt() {
                        report.warn(statement, annotation.has_no_effect(meant));
                    }
                }
            }
        }
        read
    }
}

impl Marks {
    /// Takes in one of [`MARKS`]. One that nothing enforces is refused.
    fn add(&mut self, annotation: &Annotation<'_>) -> Result<(), Invalid> {
        match annotation.key {
            "boundary" => annotation.teams().map(|teams| self.boundary = Some(teams)),

            "expires" => parse_moment(annotation.value).map(|end| self.expires = Some(end)),

            "shadow" => annotation.check_shadow().map(|()| self.shadow = true),

            "approval" => parse_group(annotation.value).map(|group| self.approval = Some(group)),
            "approvalWait" => {
                parse_wait(annotation.value).map(|wait| self.approval_wait = Some(wait))
            }

            _ => Err(annotation.unsupported()),
        }
    }
}

impl Annotation<'_> {
    /// Where `@key` stands in its policy.
    fn place(&self, statement: &Place) -> Place {
        let written = format!("@{}", self.key);
        match statement.text().find(&written) {
            Some(start) => statement.part(start..start + written.len()),
            None => statement.clone(),
        }
    }

    /// Its value on one line, safe to print.
    fn words(&self, most: usize) -> Result<String, Invalid> {
        let words: Vec<_> = self.value.split_whitespace().collect();
        if words.is_empty() || self.value.len() > most {
            let message = format!("this `@{}` is empty or too long", self.key);
            return Err(Invalid::new(message, format!("give it 1 to {most} bytes")));
        }
        Ok(printable(&words.join(" ")))
    }

    /// The value of `@boundary`.
    fn teams(&self) -> Result<String, Invalid> {
        if !self.is_on_permit {
            let hint = "remove it; a forbid at the top of the folder binds every team as it is";
            return Err(Invalid::new("only a permit can be a `@boundary`", hint));
        }
        self.words(MAX_ADVICE_BYTES).map_err(|problem| Invalid {
            hint: Some(
                "name a team, several with commas, or all with `*`: @boundary(\"web\")".into(),
            ),
            ..problem
        })
    }

    fn check_shadow(&self) -> Result<(), Invalid> {
        let (message, hint) = match (self.is_on_permit, self.value) {
            (false, "") => return Ok(()),
            (true, _) => (
                "`@shadow` can stand only on a forbid",
                "to see what a permit would allow, use `stockade policy replay`",
            ),
            (false, _) => (
                "`@shadow` takes no value",
                "write `@shadow` alone, or remove it to enforce the forbid",
            ),
        };
        Err(Invalid::new(message, hint))
    }

    fn misspelt(&self) -> Option<&'static str> {
        let marks = MARKS.map(|(mark, _)| mark);
        nearest(self.key, PLAIN.into_iter().chain(marks))
    }

    fn reworded(&self) -> Option<&'static str> {
        let key = self.key.to_lowercase();
        let found = MARKS.into_iter().find(|(_, stem)| key.contains(stem));
        found.map(|(mark, _)| mark)
    }

    fn has_no_effect(&self, meant: &str) -> Invalid {
        Invalid::new(
            format!("the annotation {} has no effect", quote(self.key)),
            format!("did you mean `@{meant}`?"),
        )
    }

    fn needs_edition_2(&self) -> Invalid {
        let effect = match self.is_on_permit {
            true => "permit allows",
            false => "forbid denies",
        };
        Invalid::new(
            format!(
                "`@{}` has no effect without edition 2, so this {effect} all that it matches",
                self.key
            ),
            "write `edition = 2` at the top of tasks.toml, once every node is upgraded",
        )
    }

    fn unsupported(&self) -> Invalid {
        Invalid::new(
            format!("this version of Stockade cannot enforce `@{}`", self.key),
            "remove the policy, or upgrade Stockade",
        )
    }
}
