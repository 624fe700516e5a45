//! Passes the questions of this node's runs to every replica, and the first ruling back.
//!
//! The node keeps each question for as long as its run waits, and tells every new connection of it.
//! So a question outlasts the replica that first heard it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use stockade_policy::TimeSpan;
use stockade_protocol::{
    approval::{Ask, Desk, News, Pending, Ruled, Ruling},
    frame::{self, FrameError},
    quic::Channel,
    run::RunId,
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};

/// A new question is denied if no replica is in contact, and none comes within this time.
const GRACE: Duration = Duration::from_secs(3);

type Waiting = watch::Sender<BTreeMap<RunId, Arc<Question>>>;

/// The questions that wait.
pub(super) struct Approvals {
    pub(super) desk: Desk,
    waiting: Waiting,
}

struct Question {
    ask: Ask,
    deadline: Instant,
    rulings: mpsc::Sender<Ruling>,
}

impl Approvals {
    /// `contacts` counts the replicas that are in contact.
    pub(super) fn start(contacts: watch::Receiver<usize>) -> Self {
        let (desk, mut arrivals) = mpsc::unbounded_channel();
        let waiting = Waiting::default();
        let table = waiting.clone();
        tokio::spawn(async move {
            while let Some(pending) = arrivals.recv().await {
                tokio::spawn(attend(table.clone(), contacts.clone(), pending));
            }
        });
        Self { desk, waiting }
    }

    /// Serves one replica's stream until that ends.
    pub(super) async fn answer(&self, channel: Channel) -> Result<(), FrameError> {
        let Channel {
            mut writer,
            mut reader,
        } = channel;
        let listen = async {
            while let Some(Ruled(id, ruling)) = reader.next().await? {
                if let Some(question) = self.waiting.borrow().get(&id) {
                    question.rulings.try_send(ruling).ok();
                }
            }
            Ok(())
        };
        tokio::select! {
            ended = listen => ended,
            Err(error) = self.tell(&mut writer) => Err(error),
        }
    }

    async fn tell(&self, writer: &mut quinn::SendStream) -> Result<Infallible, FrameError> {
        let (mut changes, mut told) = (self.waiting.subscribe(), BTreeMap::new());
        loop {
            let (waiting, now) = (changes.borrow_and_update().clone(), Instant::now());
            let gone = told.extract_if(.., |id, _| !waiting.contains_key(id));
            let mut news: Vec<_> = gone
                .map(|(id, deadline)| match deadline <= now {
                    true => News::Expired(id),
                    false => News::Over(id),
                })
                .collect();
            for (id, question) in waiting {
                if let Entry::Vacant(untold) = told.entry(id) {
                    let left = untold.insert(question.deadline).duration_since(now);
                    let left = TimeSpan(left.as_millis() as u64);
                    news.push(News::Asked(question.ask.clone().into(), left));
                }
            }
            for piece in news {
                frame::write(writer, piece).await?;
            }
            changes.changed().await.ok();
        }
    }
}

/// Lists one question until it has a ruling, or its run no longer waits.
async fn attend(waiting: Waiting, mut contacts: watch::Receiver<usize>, mut pending: Pending) {
    let patience = GRACE.min(pending.deadline.duration_since(Instant::now()) / 2);
    let contact = async { contacts.wait_for(|count| *count > 0).await.is_ok() };
    if timeout(patience, contact).await != Ok(true) {
        return pending.answer(Ruling::Unasked("the server is out of reach".into()));
    }
    let (id, (rulings, mut first)) = (pending.ask.id, mpsc::channel(1));
    let question = Arc::new(Question {
        ask: pending.ask.clone(),
        deadline: pending.deadline,
        rulings,
    });
    waiting.send_modify(|waiting| drop(waiting.insert(id, question)));
    let ruling = tokio::select! {
        Some(ruling) = first.recv() => ruling,
        () = pending.over() => Ruling::Unanswered,
    };
    waiting.send_modify(|waiting| drop(waiting.remove(&id)));
    pending.answer(ruling);
}
