//! Runs the catalog's probes with as few sandboxes as give the same verdicts.
//!
//! Attempts that would each get the same sandbox share one, and run one after another. That stands
//! only if it shows nothing at all. Otherwise each is tried again alone, so a verdict other than
//! `contained` always comes from a trial of its own.

use std::collections::HashMap;
use std::sync::PoisonError;

use stockade_protocol::suite::ProbeResult;

use super::catalog::{Probe, Setting};
use super::judge::{Finding, finding, verdict};
use super::lab::Lab;
use super::plan::Subject;
use super::trial::Trial;

/// On a slow host a low limit on time can end a trial before its attempt. It then gets more.
const STRETCHES: [u64; 4] = [1, 4, 16, 64];

type Findings = HashMap<Setting, Finding>;

#[derive(Clone, Copy)]
struct Pass<'a> {
    lab: &'a Lab,
    subject: Option<(&'a Subject, &'a str)>,
}

/// With a `subject`, the probes run under that task's grant, and their results carry its name.
pub(super) async fn run(
    lab: &Lab,
    probes: Vec<&'static Probe>,
    subject: Option<(&Subject, &str)>,
) -> Vec<ProbeResult> {
    let pass = Pass { lab, subject };
    let (mut attacks, mut controls) = (Findings::new(), Findings::new());
    for group in groups(probes.iter().map(|probe| probe.attack), |_| true) {
        let found = pass.attacks(&group).await;
        attacks.extend(group.into_iter().zip(found));
    }
    // A control does not depend on the subject, so one that has worked need not run again.
    let known = || lab.controls.lock().unwrap_or_else(PoisonError::into_inner);
    let mut owed: Vec<_> = probes.iter().map(|probe| probe.control).collect();
    owed.retain(|control| !known().contains(control));
    for group in groups(owed, Setting::leaves_things_as_they_were) {
        let found = pass.controls(&group).await;
        controls.extend(group.into_iter().zip(found));
    }
    let worked = controls.iter().filter(|(_, found)| is_reached(found));
    known().extend(worked.map(|(control, _)| *control));

    let task = subject.map(|(_, task)| task);
    let judge = |probe: &&Probe| {
        let attack = attacks.get(&probe.attack).cloned();
        let attack = attack.unwrap_or_else(|| Finding::Broken("it was not tried".to_owned()));
        let control = controls.get(&probe.control).cloned();
        let control = control.unwrap_or_else(|| Finding::Reached("it worked earlier".to_owned()));
        verdict(probe.id, task, attack, control, probe.host_may_refuse)
    };
    probes.iter().map(judge).collect()
}

/// Each distinct setting once, beside those that it may share a sandbox with.
fn groups(
    settings: impl IntoIterator<Item = Setting>,
    may_share: fn(&Setting) -> bool,
) -> Vec<Vec<Setting>> {
    let mut groups: Vec<Vec<Setting>> = Vec::new();
    for setting in settings {
        let fits = |group: &&mut Vec<Setting>| {
            group.first().is_some_and(|first| {
                *first == setting
                    || (may_share(first) && may_share(&setting) && first.can_share_with(&setting))
            })
        };
        match groups.iter_mut().find(fits) {
            Some(group) if group.contains(&setting) => {}
            Some(group) => group.push(setting),
            None => groups.push(vec![setting]),
        }
    }
    groups
}

fn is_reached(finding: &Finding) -> bool {
    matches!(finding, Finding::Reached(_))
}

impl Pass<'_> {
    async fn attacks(self, group: &[Setting]) -> Vec<Finding> {
        let (trace, together) = self.together(group).await;
        let is_stopped = |found: &Finding| matches!(found, Finding::Stopped(_));
        if trace.is_none() && together.len() == group.len() && together.iter().all(is_stopped) {
            return together;
        }
        let mut findings = Vec::new();
        for setting in group {
            findings.push(self.alone(*setting).await);
        }
        let got_through = trace.is_some() || together.iter().any(is_reached);
        if got_through && !findings.iter().any(is_reached) {
            let cause = "an attempt got through in a sandbox that it shared, and none did alone";
            findings.fill(Finding::Broken(cause.to_owned()));
        }
        findings
    }

    /// A control that shared a sandbox counts only by what it printed itself.
    async fn controls(self, group: &[Setting]) -> Vec<Finding> {
        let mut together = self.together(group).await.1.into_iter();
        let mut findings = Vec::new();
        for setting in group {
            findings.push(match together.next().filter(is_reached) {
                Some(reached) => reached,
                None => self.alone(*setting).await,
            });
        }
        findings
    }

    /// What shows on the decoys, and a finding for each attempt that ran to its end.
    async fn together(self, group: &[Setting]) -> (Option<&'static str>, Vec<Finding>) {
        if group.len() < 2 {
            return (None, Vec::new());
        }
        let Some(trial) = Trial::new(self.lab, group, self.subject) else {
            return (None, Vec::new());
        };
        let Ok((trace, each)) = Box::pin(trial.run_together()).await else {
            return (None, Vec::new());
        };
        let each = each.into_iter().zip(group);
        let findings = each.map(|(seen, setting)| finding(Ok(seen), setting));
        (trace, findings.collect())
    }

    async fn alone(self, setting: Setting) -> Finding {
        let mut seen = Err("it was not tried".into());
        for stretch in STRETCHES {
            let Some(trial) = Trial::new(self.lab, &[setting], self.subject) else {
                break;
            };
            seen = Box::pin(trial.stretched(stretch).run()).await;
            if !seen.as_ref().is_ok_and(|seen| !seen.began) {
                break;
            }
        }
        finding(seen, &setting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog;

    #[test]
    fn every_setting_is_tried_once_and_no_load_shares_a_sandbox() {
        let attacks = || catalog::all().map(|probe| probe.attack);
        let groups = groups(attacks().chain(attacks()), |_| true);
        assert_eq!(groups.concat().len(), attacks().count());
        for group in groups.iter().filter(|group| group.len() > 1) {
            assert!(group.iter().all(|one| one.limit.is_none()), "{group:?}");
        }
        assert!(groups.len() * 3 < attacks().count(), "{}", groups.len());
    }
}
