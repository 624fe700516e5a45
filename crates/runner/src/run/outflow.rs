//! What a task writes to one stream: counted against its `output` limit, and redacted.

use std::borrow::Cow;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use stockade_protocol::run::RunEvent;
use stockade_scan::{CredentialWatch, Redactor, Secrets};
use tokio_util::sync::CancellationToken;

use crate::isolation::Endpoint;
use crate::isolation::{Guard, is_on};
use crate::observe::{Activity, Observer};

/// What is left of a task's `output` limit.
pub(super) struct Allowance(AtomicU64);

impl Allowance {
    pub(super) fn new(limit: u64) -> Self {
        Self(AtomicU64::new(if is_on(Guard::Output) {
            limit
        } else {
            u64::MAX
        }))
    }

    pub(super) fn left(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Takes up to `wanted` bytes, and says how many there were.
    pub(super) fn take(&self, wanted: u64) -> u64 {
        self.take_above(0, wanted)
    }

    /// The same, leaving at least `reserve`.
    fn take_above(&self, reserve: u64, wanted: u64) -> u64 {
        let taken = |left: u64| wanted.min(left.saturating_sub(reserve));
        let reduce = |left| Some(left - taken(left));
        let before = self
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, reduce);
        before.map_or(0, taken)
    }
}

pub(super) struct Outflow<'a> {
    from: &'a Endpoint,
    allowance: &'a Allowance,
    /// What this stream's command may use of the allowance, and what it must leave of that.
    share: Option<(&'a Allowance, u64)>,
    /// `None` once the stream has ended or been cut.
    redactor: Option<Redactor>,
    is_cut: bool,
    lookout: Option<Lookout<'a>>,
}

/// Tells the audit log of credentials in a stream, and changes nothing in it.
struct Lookout<'a> {
    observer: &'a Observer,
    stream: &'static str,
    formats: CredentialWatch,
    has_seen_secret: bool,
}

impl Lookout<'_> {
    /// `secret` is the first stored secret that was redacted from the stream.
    fn see(&mut self, passed: &[u8], secret: Option<&str>) {
        let new_secret = secret.filter(|_| !std::mem::replace(&mut self.has_seen_secret, true));
        let by_format = self.formats.push(passed).iter().map(|what| (*what, true));
        for (what, released) in by_format.chain(new_secret.map(|what| (what, false))) {
            let stream = self.stream;
            self.observer.note(Activity::Printed {
                stream,
                what,
                released,
            });
        }
    }
}

impl<'a> Outflow<'a> {
    pub(super) fn new(from: &'a Endpoint, allowance: &'a Allowance, secrets: &Secrets) -> Self {
        Self {
            from,
            allowance,
            share: None,
            redactor: Some(Redactor::new(secrets)),
            is_cut: false,
            lookout: None,
        }
    }

    /// `event` is what the stream's bytes become.
    pub(super) fn observed(self, observer: &'a Observer, event: fn(Bytes) -> RunEvent) -> Self {
        let lookout = observer.is_audited().then(|| Lookout {
            observer,
            stream: match event(Bytes::new()) {
                RunEvent::Stderr(_) => "stderr",
                _ => "stdout",
            },
            formats: CredentialWatch::default(),
            has_seen_secret: false,
        });
        Self { lookout, ..self }
    }

    pub(super) fn within(self, share: Option<(&'a Allowance, u64)>) -> Self {
        Self { share, ..self }
    }

    /// The next bytes to pass on, which may be none. See [`Endpoint::read`] for `dead`.
    pub(super) async fn next(&mut self, dead: &CancellationToken) -> io::Result<Option<Bytes>> {
        let Some(redactor) = &mut self.redactor else {
            return Ok(None);
        };
        let Some(mut chunk) = self.from.read(dead).await? else {
            let last = redactor.finish();
            if let Some(lookout) = &mut self.lookout {
                lookout.see(&last, redactor.first_found());
            }
            self.redactor = None;
            return Ok(Some(last.into()));
        };
        let wanted = chunk.len() as u64;
        let allowed = match self.share {
            Some((share, reserve)) => self.allowance.take_above(reserve, share.take(wanted)),
            None => self.allowance.take(wanted),
        } as usize;
        self.is_cut = allowed < chunk.len();
        chunk.truncate(allowed);
        let redacted = match redactor.push(&chunk) {
            Cow::Borrowed(_) => chunk,
            Cow::Owned(bytes) => bytes.into(),
        };
        if let Some(lookout) = &mut self.lookout {
            lookout.see(&redacted, redactor.first_found());
        }
        // What is held back may be a secret that the limit cut.
        self.redactor.take_if(|_| self.is_cut);
        Ok(Some(redacted))
    }

    /// Whether the task wrote more than the limit allows.
    pub(super) fn is_cut(&self) -> bool {
        self.is_cut
    }
}
