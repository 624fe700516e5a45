//! Which nodes a fleet has had, and when. The audit log knows those whose records are gone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stockade_evidence::{Departure, Member, Period};
use stockade_protocol::audit::{Event, Kind, What};

use super::service::Evidence;
use crate::{error::Result, fleet::roster, wire::AuditQuery};

/// The actions that end a membership. The detail of each starts with the node's id.
const DEPARTURES: [&str; 3] = ["node_revoked", "node_removed", "node_forgotten"];

/// The nodes of which the store or the log knows.
pub(super) struct Members {
    pub(super) all: BTreeMap<String, Member>,
    /// Those that are members now.
    pub(super) present: BTreeSet<String>,
    /// Those that enrolled before the period, and that an earlier version forgot without saying
    /// when. Only a pass in the period shows that one of them was still a member.
    pub(super) vanished: BTreeSet<String>,
}

impl Evidence {
    pub(super) async fn members(&self, period: &Period) -> Result<Members> {
        let stored = roster(&self.store).await?;
        let mut all = BTreeMap::new();
        let acts = AuditQuery {
            kind: Some(Kind::Admin.to_string()),
            ..AuditQuery::default()
        };
        let reading = self.audit.for_each_page(acts, |records| {
            for record in records {
                note(&mut all, record.event);
            }
            Ok(())
        });
        reading.await?;
        let has_vanished = |(id, member): &(&String, &Member)| {
            member.left.is_none() && member.joined < Some(period.since) && !stored.contains_key(*id)
        };
        let vanished = all.iter().filter(has_vanished).map(|(id, _)| id.clone());
        let (vanished, mut present) = (vanished.collect(), BTreeSet::new());
        let log_start = self.audit.retained_from().await?;
        for (id, (mut member, is_revoked)) in stored {
            let logged: Member = all.remove(&id).unwrap_or_default();
            member.joined = logged.joined.into_iter().chain(member.joined).min();
            if is_revoked {
                // A revocation that the log no longer has came before the log's start.
                member.left = logged
                    .left
                    .or(log_start.map(|time| departure(time, "revoked")));
            } else {
                present.insert(id.clone());
            }
            all.insert(id, member);
        }
        Ok(Members {
            all,
            present,
            vanished,
        })
    }
}

fn note(members: &mut BTreeMap<String, Member>, event: Event) {
    let What::Admin(act) = event.what else { return };
    if let Some(id) = event.caller.filter(|_| act.action == "node_enrolled") {
        let member = members.entry(id).or_default();
        member.joined.get_or_insert(event.time);
        member.left = None;
    } else if DEPARTURES.contains(&act.action.as_str()) {
        let id = act.detail.split([' ', ':', ',']).next().unwrap_or_default();
        let how = act.action.trim_start_matches("node_");
        let member = members.entry(id.to_owned()).or_default();
        member.left.get_or_insert(departure(event.time, how));
    }
}

fn departure(time: Timestamp, how: &str) -> Departure {
    let how = how.to_owned();
    Departure { time, how }
}
