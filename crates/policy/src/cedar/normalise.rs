//! Rewrites the names in a policy into the forms that requests have, so that spelling never
//! decides whether it matches.

use std::sync::Arc;

use cedar_policy_core::ast::{
    BinaryOp, EntityUID, Expr, ExprKind, Literal, Pattern, PatternElem, UnaryOp, Var,
};
use cedar_policy_core::parser::Loc;
use unicode_normalization::UnicodeNormalization;

use super::clock::{AGE, NOW};
use super::rule::{Named, context_key, entity, is_var, members};
use super::{Kind, id_of, range, version};
use crate::action::Action;
use crate::invalid::{Invalid, is_invisible, quote};
use crate::name::{
    HostName, ImageDigest, ImageName, PackageName, Registry, SandboxPath, check_variable_name,
    decode_query, decode_segment, image_registry,
};
use crate::report::Report;
use crate::settings::Edition;
use crate::source::Place;
use crate::time::parse_weekday;
use crate::verdict::{VERDICT, VERDICT_AGE, parse_verdict};

/// Names with accents in one denied path. Each multiplies its spellings by up to three.
const MAX_ACCENTED_NAMES: usize = 6;

/// Stands for `*` while a pattern is handled as text. A noncharacter, so no real text has it.
const WILDCARD: char = '\u{ffff}';

pub(super) struct Normaliser<'a> {
    pub statement: &'a Place,
    pub actions: &'a [Action],
    pub edition: Edition,
    pub report: &'a Report,
    pub named: Vec<Named>,
}

impl Normaliser<'_> {
    /// `expr` in normal form. `allows` tells whether its being true allows more.
    pub(super) fn expr(&mut self, expr: &Expr, allows: bool) -> Expr {
        if let Some(normal) = self.of_edition(expr) {
            return normal;
        }
        let mut inner = |e: &Expr| self.expr(e, allows);
        match expr.expr_kind() {
            ExprKind::And { left, right } => Expr::and(inner(left), inner(right)),
            ExprKind::Or { left, right } => Expr::or(inner(left), inner(right)),
            ExprKind::If {
                test_expr,
                then_expr,
                else_expr,
            } => Expr::ite(inner(test_expr), inner(then_expr), inner(else_expr)),
            ExprKind::UnaryApp { op, arg } => {
                Expr::unary_app(*op, self.expr(arg, allows != (*op == UnaryOp::Not)))
            }
            ExprKind::BinaryApp { op, arg1, arg2 } => self.binary(*op, arg1, arg2, allows),
            ExprKind::Like {
                expr: subject,
                pattern,
            } => Expr::like(inner(subject), self.pattern(pattern, subject, expr)),
            ExprKind::GetAttr { expr, attr } => Expr::get_attr(inner(expr), attr.clone()),
            ExprKind::HasAttr { expr, attr } => Expr::has_attr(inner(expr), attr.clone()),
            ExprKind::ExtHasAttr { expr, attrs } => {
                Expr::extended_has_attr(inner(expr), attrs.clone())
            }
            ExprKind::Is { expr, entity_type } => {
                Expr::is_entity_type(inner(expr), entity_type.clone())
            }
            ExprKind::Set(members) => Expr::set(members.iter().map(inner)),
            ExprKind::ExtensionFunctionApp { fn_name, args } => {
                Expr::call_extension_fn(fn_name.clone(), args.iter().map(inner).collect())
            }
            ExprKind::Record(fields) => {
                let fields = fields
                    .iter()
                    .map(|(key, value)| (key.clone(), inner(value)));
                Expr::record_arc(Arc::new(fields.collect()))
            }
            _ => {
                entity(expr).inspect(|uid| self.misplaced(uid));
                expr.clone()
            }
        }
    }

    /// What only edition 2 has: ranges of versions, and some keys of the context.
    fn of_edition(&self, expr: &Expr) -> Option<Expr> {
        let is_new_key = |of: &Expr, key: &str| {
            is_var(of, Var::Context) && [NOW, AGE, VERDICT, VERDICT_AGE].contains(&key)
        };
        match (expr.expr_kind(), self.edition) {
            (ExprKind::Like { expr: of, pattern }, Edition::Second)
                if context_key(of) == Some(version::KEY) =>
            {
                let text = pattern.to_string();
                let test = range::looks_like_range(&text).then(|| range::parse(&text))?;
                let test = self.report.accept(&self.place(expr.source_loc()), test);
                Some(test.unwrap_or_else(|| expr.clone()))
            }
            (ExprKind::HasAttr { expr: of, attr }, Edition::First) if is_new_key(of, attr) => {
                Some(Expr::val(false))
            }
            (ExprKind::ExtHasAttr { expr: of, attrs }, Edition::First)
                if is_new_key(of, attrs.first()) =>
            {
                Some(Expr::val(false))
            }
            _ => None,
        }
    }

    fn binary(&mut self, op: BinaryOp, left: &Expr, right: &Expr, allows: bool) -> Expr {
        use BinaryOp::{Contains, ContainsAll, ContainsAny, Eq, In};
        let (left, right) = match op {
            In if is_var(left, Var::Resource) => (left.clone(), self.containers(right, allows)),
            In => (self.expr(left, allows), self.operand(right, left, allows)),
            Eq | Contains | ContainsAll | ContainsAny => (
                self.operand(left, right, allows),
                self.operand(right, left, allows),
            ),
            _ => (self.expr(left, allows), self.expr(right, allows)),
        };
        Expr::binary_app(op, left, right)
    }

    /// The right side of `resource in`: the only place for a path.
    fn containers(&mut self, expr: &Expr, allows: bool) -> Expr {
        let is_path = |uid: &&EntityUID| Kind::of(uid) == Some(Kind::Path);
        let mut containers = Vec::new();
        for member in members(expr) {
            match entity(member).filter(is_path) {
                Some(path) => containers.extend(self.path(path, allows)),
                None if members(expr).iter().all(|member| entity(member).is_some()) => {
                    containers.push(self.operand(member, member, allows));
                }
                None => return self.operand(expr, expr, allows),
            }
        }
        <[Expr; 1]>::try_from(containers).map_or_else(Expr::set, |[only]| only)
    }

    /// One side of a comparison with `other`.
    fn operand(&mut self, expr: &Expr, other: &Expr, allows: bool) -> Expr {
        match expr.expr_kind() {
            ExprKind::Set(members) => Expr::set(
                members
                    .iter()
                    .map(|member| self.operand(member, other, allows)),
            ),
            ExprKind::Lit(Literal::String(text)) => Expr::val(self.text(text, other, expr)),
            ExprKind::Lit(Literal::EntityUID(uid)) if Kind::of(uid) != Some(Kind::Path) => {
                let place = self.place(uid.loc());
                let uid = self
                    .report
                    .accept(&place, canonical(uid))
                    .unwrap_or_else(|| (**uid).clone());
                self.name(uid, place, allows, false)
            }
            _ => self.expr(expr, allows),
        }
    }

    /// A path, and where it denies, its other Unicode spellings: the kernel compares bytes, and a
    /// folder made on a Mac may spell `é` differently from the policy.
    fn path(&mut self, uid: &EntityUID, allows: bool) -> Vec<Expr> {
        let place = self.place(uid.loc());
        let spellings = policy_path(id_of(uid)).and_then(|path| match allows {
            true => Ok(vec![path.to_string()]),
            false => spellings(&path),
        });
        let spellings = self.report.accept(&place, spellings).unwrap_or_default();
        let named = spellings.iter().enumerate();
        named
            .map(|(nth, path)| self.name(Kind::Path.uid(path), place.clone(), allows, nth > 0))
            .collect()
    }

    fn name(&mut self, uid: EntityUID, place: Place, allows: bool, respelt: bool) -> Expr {
        self.named.push(Named {
            uid: uid.clone(),
            allows,
            respelt,
            place: Some(place),
        });
        Expr::val(uid)
    }

    fn pattern(&self, pattern: &Pattern, subject: &Expr, whole: &Expr) -> Pattern {
        let to_char = |element: &PatternElem| match element {
            PatternElem::Char(c) => *c,
            PatternElem::Wildcard => WILDCARD,
        };
        let to_element = |c| {
            if c == WILDCARD {
                PatternElem::Wildcard
            } else {
                PatternElem::Char(c)
            }
        };
        let text: String = pattern.iter().map(to_char).collect();
        self.text(&text, subject, whole)
            .chars()
            .map(to_element)
            .collect()
    }

    /// A string that is compared with `subject`, in the form that the subject's values have.
    fn text(&self, text: &str, subject: &Expr, literal: &Expr) -> String {
        let on_urls = |action: &Action| matches!(action, Action::Request | Action::UseSecret);
        let place = self.place(literal.source_loc());
        let is_weekday = |e: &Expr| matches!(e.expr_kind(), ExprKind::GetAttr { expr, attr } if attr == "weekday" && context_key(expr) == Some(NOW));
        let normal = match members(subject).iter().find_map(context_key) {
            None if members(subject).iter().any(is_weekday) => match text.contains(WILDCARD) {
                true => Ok(text.to_ascii_lowercase()),
                false => parse_weekday(text).map(Into::into),
            },
            Some(version::KEY) if range::looks_like_range(text) => {
                let problem = range::misplaced(&text.replace(WILDCARD, "*"));
                match self.edition {
                    Edition::First => self.report.warn(&place, problem),
                    Edition::Second => self.report.error(&place, problem),
                }
                Ok(text.into())
            }
            Some(VERDICT) if self.edition == Edition::Second && !text.contains(WILDCARD) => {
                parse_verdict(text).map(Into::into)
            }
            Some("method") => Ok(text.to_ascii_uppercase()),
            Some("query") => Ok(decode_query(text)),
            Some("registry" | "digest") if text.is_empty() || text.contains(WILDCARD) => {
                Ok(text.to_ascii_lowercase())
            }
            Some("registry") => image_registry(text),
            Some("digest") => text.parse().map(|digest: ImageDigest| digest.to_string()),
            Some("repository") => Ok(text.to_ascii_lowercase()),
            Some("path") if !self.actions.iter().any(on_urls) => output_path(text),
            Some("path") if text.starts_with('/') || !self.actions.contains(&Action::Release) => {
                url_path(text)
            }
            _ => Ok(text.into()),
        };
        self.report.accept(&place, normal).unwrap_or_default()
    }

    fn misplaced(&self, uid: &EntityUID) {
        let problem = match Kind::of(uid) {
            Some(Kind::Path) => Invalid::new(
                "a path may stand only on the right of `resource in`",
                format!("write `resource in {uid}`, which covers it and all beneath it"),
            ),
            _ => Invalid::new(
                format!("`{uid}` cannot stand here"),
                "an entity can be compared with `==`, stand on the right of `in`, or be in a set \
                 that is tested with `contains`",
            ),
        };
        self.report.error(&self.place(uid.loc()), problem);
    }

    fn place(&self, loc: Option<&Loc>) -> Place {
        match loc {
            Some(loc) => self.statement.part(loc.start()..loc.end()),
            None => self.statement.clone(),
        }
    }
}

fn canonical(uid: &EntityUID) -> Result<EntityUID, Invalid> {
    let (id, Some(kind)) = (id_of(uid), Kind::of(uid)) else {
        return Ok(uid.clone());
    };
    let id = match kind {
        Kind::Host => id.parse::<HostName>()?.to_string(),
        Kind::Image => ImageName::in_policy(id)?,
        Kind::Package => id.parse::<PackageName>()?.to_string(),
        Kind::Registry => id.parse::<Registry>()?.to_string(),
        Kind::Secret => check_variable_name(id).map(|()| id.into())?,
        _ => check_exact(id).map(|()| id.into())?,
    };
    Ok(kind.uid(&id))
}

/// Refuses a name that its author probably did not mean character for character.
fn check_exact(name: &str) -> Result<(), Invalid> {
    let (problem, hint) = if name.contains('*') {
        (
            "holds `*`, which is no wildcard here",
            "name a folder or a group: `in` covers all that lies in it",
        )
    } else if name.contains(is_invisible) || name.contains('\u{a0}') {
        ("holds an invisible character", "type the name again")
    } else if name.is_empty() || name.trim() != name {
        (
            "is empty, or starts or ends with a space",
            "write the bare name",
        )
    } else if name.starts_with(['“', '‘', '„']) {
        (
            "is in curly quotes",
            "keep only the straight quotes around it",
        )
    } else {
        return Ok(());
    };
    Err(Invalid::new(format!("{} {problem}", quote(name)), hint))
}

fn policy_path(text: &str) -> Result<SandboxPath, Invalid> {
    check_exact(text)?;
    let path: SandboxPath = text.parse()?;
    if text.contains("/$") || text.contains("${") || text.contains("/~/") || text.contains('\\') {
        return Err(Invalid::new(
            format!(
                "the path {} holds a variable, `~` or a backslash",
                quote(text)
            ),
            "nothing in a path is expanded; write it in full, with `/` between the names",
        ));
    }
    Ok(path)
}

/// The path as written, then with each name composed or decomposed.
fn spellings(path: &SandboxPath) -> Result<Vec<String>, Invalid> {
    let mut spellings = vec![String::new()];
    let mut accented = 0;
    for name in path.as_str().split('/').skip(1) {
        let mut forms = vec![name.to_owned()];
        for form in [name.nfc().collect(), name.nfd().collect()] {
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
        accented += usize::from(forms.len() > 1);
        if accented > MAX_ACCENTED_NAMES {
            return Err(Invalid::new(
                format!("a denied path may have at most {MAX_ACCENTED_NAMES} names with accents"),
                "deny a folder higher up",
            ));
        }
        let longer = |start: &String| {
            forms
                .iter()
                .map(|form| format!("{start}/{form}"))
                .collect::<Vec<_>>()
        };
        spellings = spellings.iter().flat_map(longer).collect();
    }
    Ok(spellings)
}

fn url_path(text: &str) -> Result<String, Invalid> {
    let dotted = text.split('/').any(|segment| matches!(segment, "." | ".."));
    if !text.starts_with(['/', WILDCARD]) || text.contains(['?', '#']) || dotted {
        return Err(Invalid::new(
            format!(
                "no request has the path {}",
                quote(&text.replace(WILDCARD, "*"))
            ),
            "`context.path` starts with `/`, and has no host, query or dot segment; \
             the query is `context.query`",
        ));
    }
    let mut path = text
        .split('/')
        .map(decode_segment)
        .collect::<Vec<_>>()
        .join("/");
    while path.contains("//") {
        path = path.replace("//", "/");
    }
    Ok(path)
}

fn output_path(text: &str) -> Result<String, Invalid> {
    if text.starts_with('/') || text.starts_with("./") {
        return Err(Invalid::new(
            format!(
                "no output has the path {}",
                quote(&text.replace(WILDCARD, "*"))
            ),
            "for `release`, `context.path` is relative, such as \"reports/a.csv\"",
        ));
    }
    Ok(text.nfc().collect())
}
