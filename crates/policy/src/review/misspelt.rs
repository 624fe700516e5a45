//! Finds the groups, labels and secrets in forbids that are probably misspelt.
//!
//! Nothing declares those names, and a forbid with a wrong one silently protects nothing. So a name
//! is suspect if the folder uses it nowhere else, and uses one that is very like it.

use std::collections::BTreeMap;

use super::accept::Warnings;
use super::cases::Case;
use crate::cedar::{Kind, Rule, id_of};
use crate::invalid::{Invalid, quote};
use crate::set::PolicySet;

const GROUP: &str = "group";
const LABEL: &str = "label";
const SECRET: &str = "secret";

impl PolicySet {
    pub(super) fn warn_of_misspellings(&self, cases: &[Case], warnings: &mut Warnings) {
        let in_tests = cases.iter().flat_map(|case| {
            let groups = case.caller.groups.iter().map(|group| (GROUP, &**group));
            groups.chain(case.node.labels.keys().map(|label| (LABEL, &**label)))
        });
        let upstreams = self.settings.registries.values();
        let logins = upstreams.filter_map(|upstream| upstream.secret.as_ref());
        let logins = logins.chain(self.settings.image_secrets.values());
        let in_rules = self.rules.iter().flat_map(|rule| names(rule));
        let mut uses = BTreeMap::<_, usize>::new();
        for name in in_rules
            .chain(in_tests)
            .chain(logins.map(|it| (SECRET, &**it)))
        {
            *uses.entry(name).or_default() += 1;
        }
        for rule in self.rules.iter().filter(|rule| !rule.is_permit()) {
            let own = names(rule);
            for &(noun, name) in own.iter().filter(|name| uses.get(*name) == Some(&1)) {
                let mut others = uses.keys().filter(|it| it.0 == noun && !own.contains(it));
                let meant = others.find(|(_, other)| is_slip(name, other));
                if let (Some((_, meant)), Some(place)) = (meant, &rule.place) {
                    let problem = Invalid::new(
                        format!(
                            "only this forbid names the {noun} {}, which is probably misspelt",
                            quote(name)
                        ),
                        format!("if you meant {}, write that", quote(meant)),
                    );
                    warnings.add("misspelt", place, problem);
                }
            }
        }
    }
}

/// Each name once, with what it names.
fn names(rule: &Rule) -> Vec<(&'static str, &str)> {
    let named = |noun, kind| rule.named(kind).map(move |named| (noun, id_of(&named.uid)));
    let all = named(GROUP, Kind::Group).chain(named(SECRET, Kind::Secret));
    let mut all: Vec<_> = all
        .chain(rule.labels().map(|label| (LABEL, label)))
        .collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Whether two names differ as by a slip of the hand. `team-1` and `team-2` do not, nor do
/// `sales-eu` and `sales-us`.
fn is_slip(one: &str, other: &str) -> bool {
    const LONGEST: usize = 128;
    let tolerance = match one.len() {
        0..4 => 0,
        4..9 => 1,
        _ => 2,
    };
    if one.len() > LONGEST || one.len().abs_diff(other.len()) > tolerance {
        return false;
    }
    let [one, other] = [one, other].map(|name| name.to_lowercase().replace('_', "-"));
    let family = |name: &str| match name.rsplit_once('-') {
        Some((start, end)) if end.len() <= 2 => start.replace(|c: char| c.is_ascii_digit(), ""),
        _ => name.replace(|c: char| c.is_ascii_digit(), ""),
    };
    one == other
        || (strsim::osa_distance(&one, &other) <= tolerance && family(&one) != family(&other))
}
