//! Tells a fleet's caller what waits for someone's approval, so that a run does not just seem to hang.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use stockade_client::Client;
use stockade_client::wire::{Approval, ApprovalQuery, Page};

use crate::commands::approvals::groups;
use crate::print;

const POLL: Duration = Duration::from_secs(2);

/// Names each new request of the caller's once. It ends at the first error, as from an older server.
pub(super) async fn announce(client: Client) {
    let (since, mut named) = (Timestamp::now() - POLL, BTreeSet::new());
    let (query, page) = (ApprovalQuery::default(), Page::default());
    loop {
        tokio::time::sleep(POLL).await;
        let Ok(pending) = client.approvals(&query, &page).await else {
            return;
        };
        let is_new = |it: &&Approval| it.is_own && it.asked > since && named.insert(it.id);
        for approval in pending.iter().filter(is_new) {
            let matter = &approval.matter;
            let text = format!(
                "your `{}` waits until {:.0} for a member of {}",
                matter.action,
                approval.expires,
                groups(approval)
            );
            let hint = format!("they can run `stockade approvals show {}`", approval.id);
            print::hinted(text, [hint]);
        }
    }
}
