//! Stands in for the people who approve. It answers each request as its last word says.

use stockade_protocol::approval::{Desk, Extent, Pending, Ruling};
use tokio::sync::mpsc;

/// The group that the suite's policy asks for.
const GROUP: &str = "approvers";

/// A desk that is answered until its last sender has gone.
pub(super) fn desk() -> Desk {
    let (desk, mut questions) = mpsc::unbounded_channel::<Pending>();
    tokio::spawn(async move {
        let mut has_agreed_once = false;
        while let Some(question) = questions.recv().await {
            let matter = &question.ask.matter;
            let yes = |group: &str, extent| Ruling::Yes {
                group: group.to_owned(),
                extent,
            };
            let ruling = match matter.resource.rsplit('/').next() {
                Some("unanswered") => Ruling::Unanswered,
                Some("agreed" | "forbidden") if !matter.details.contains_key("query") => {
                    yes(GROUP, Extent::Run)
                }
                Some("stranger") => yes("strangers", Extent::Run),
                Some("once") if !std::mem::replace(&mut has_agreed_once, true) => {
                    yes(GROUP, Extent::Once)
                }
                _ => Ruling::No("the suite refused".to_owned()),
            };
            question.answer(ruling);
        }
    });
    desk
}
