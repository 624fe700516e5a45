//! The spool's records on disk: the events that no replica has yet, and the runs under way.

use std::{collections::BTreeMap, io, ops::ControlFlow, path::Path};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockade_durable::{Earlier, Folder, Log, Position};
use stockade_protocol::audit::{Batch, Event, Spooled};

const SEGMENT_BYTES: u64 = 1 << 20;
const AHEAD_BYTES: u64 = 128 << 10;
const BATCH_EVENTS: usize = 256;
const BATCH_BYTES: u64 = 512 << 10;

/// An event is a [`Spooled`] in JSON. An ending is the [`Event`] that ends a run, should the node
/// die first.
#[derive(Clone, Copy, Deserialize, Serialize)]
enum Record<'a> {
    Event(&'a str),
    Begin {
        event: &'a str,
        run: &'a str,
        ending: &'a str,
    },
    End {
        event: &'a str,
        run: &'a str,
    },
    /// Repeats what a `Begin` said, before its segment is removed.
    Running {
        run: &'a str,
        ending: &'a str,
    },
    /// A replica has the events before this position.
    Delivered(Position),
}

/// What an event means for its run.
pub(super) enum Step<'a> {
    Other,
    /// Unless an `End` follows, the next start adds this event.
    Begin(&'a Event),
    End,
}

pub(super) struct Backlog {
    log: Log,
    boot: u64,
    state: Mutex<State>,
    _folder: Folder,
}

#[derive(Default)]
struct State {
    next_number: u64,
    after_last_event: Position,
    delivered: Position,
    /// The size of the events after `delivered`.
    bytes: u64,
    endings: BTreeMap<String, String>,
}

/// The oldest events, on their way to a replica.
pub(super) struct Parcel {
    end: Position,
    bytes: u64,
}

impl Backlog {
    /// Opens the backlog, and ends the runs that the last process left open.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let (folder, log) = Folder::open(path, |data, earlier| match earlier {
            Some(earlier) => import(earlier, Log::create(data, AHEAD_BYTES)?),
            None => Log::open(data, AHEAD_BYTES),
        })?;
        let mut state = State {
            after_last_event: log.end(),
            delivered: log.start(),
            ..State::default()
        };
        log.read(log.start()..log.end(), |bytes| {
            state.note(Record::decode(bytes)?);
            Ok(ControlFlow::Continue(()))
        })?;
        log.read(state.delivered..log.end(), |bytes| {
            state.bytes += Record::decode(bytes)?.event_bytes();
            Ok(ControlFlow::Continue(()))
        })?;
        let endings = state.endings.clone();
        let backlog = Self {
            log,
            boot: rand::random(),
            state: Mutex::new(state),
            _folder: folder,
        };
        for ending in endings.values() {
            let ending = Event {
                time: jiff::Timestamp::now(),
                ..serde_json::from_str(ending)?
            };
            backlog.add(ending, Step::End)?;
        }
        Ok(backlog)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.state.lock().bytes
    }

    pub(super) fn after_last_event(&self) -> Position {
        self.state.lock().after_last_event
    }

    pub(super) fn delivered(&self) -> Position {
        self.state.lock().delivered
    }

    pub(super) fn log(&self) -> &Log {
        &self.log
    }

    /// Writes an event, which then survives the process but not yet a power cut.
    pub(super) fn add(&self, event: Event, step: Step<'_>) -> io::Result<()> {
        let run = &event.run.map(String::from).unwrap_or_default();
        let mut state = self.state.lock();
        let event = &serde_json::to_string(&Spooled {
            boot: self.boot,
            number: state.next_number,
            event,
        })?;
        let record = match step {
            Step::Other => Record::Event(event),
            Step::Begin(ending) => Record::Begin {
                event,
                run,
                ending: &serde_json::to_string(ending)?,
            },
            Step::End => Record::End { event, run },
        };
        state.after_last_event = record.append_to(&self.log)?;
        state.next_number += 1;
        state.bytes += record.event_bytes();
        state.note(record);
        Ok(())
    }

    /// A batch of the oldest events before `end`. It may be empty.
    pub(super) fn oldest(&self, end: Position) -> io::Result<(Batch, Parcel)> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        let end = self.log.read(self.delivered()..end, |record| {
            if let Some(json) = Record::decode(record)?.event() {
                events.push(serde_json::from_str(json)?);
                bytes += json.len() as u64;
            }
            Ok(match events.len() < BATCH_EVENTS && bytes < BATCH_BYTES {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            })
        })?;
        Ok((Batch(events), Parcel { end, bytes }))
    }

    /// A power cut may undo this. The events then go again, and the replica knows them.
    pub(super) fn forget(&self, parcel: Parcel) -> io::Result<()> {
        let (mut state, record) = (self.state.lock(), Record::Delivered(parcel.end));
        record.append_to(&self.log)?;
        state.bytes -= parcel.bytes;
        state.note(record);
        Ok(())
    }

    /// Starts a new segment if the last is full, and removes those that were delivered. It blocks.
    pub(super) fn tidy(&self) -> io::Result<()> {
        roll_if_full(&self.log)?;
        let (start, state) = (self.log.start(), self.state.lock());
        let delivered = state.delivered;
        if delivered.segment == start.segment {
            return Ok(());
        }
        for (run, ending) in &state.endings {
            Record::Running { run, ending }.append_to(&self.log)?;
        }
        drop(state);
        self.log.sync(self.log.end())?;
        self.log.remove_before(delivered)
    }
}

impl State {
    fn note(&mut self, record: Record<'_>) {
        match record {
            Record::Event(_) => {}
            Record::Begin { run, ending, .. } | Record::Running { run, ending } => {
                self.endings.insert(run.to_owned(), ending.to_owned());
            }
            Record::End { run, .. } => drop(self.endings.remove(run)),
            Record::Delivered(end) => self.delivered = self.delivered.max(end),
        }
    }
}

impl<'a> Record<'a> {
    fn decode(bytes: &'a [u8]) -> io::Result<Self> {
        postcard::from_bytes(bytes).map_err(io::Error::other)
    }

    fn append_to(self, log: &Log) -> io::Result<Position> {
        log.append(&postcard::to_stdvec(&self).map_err(io::Error::other)?)
    }

    fn event(self) -> Option<&'a str> {
        match self {
            Self::Event(event) | Self::Begin { event, .. } | Self::End { event, .. } => Some(event),
            Self::Running { .. } | Self::Delivered(_) => None,
        }
    }

    fn event_bytes(self) -> u64 {
        self.event().map_or(0, |json| json.len() as u64)
    }
}

fn roll_if_full(log: &Log) -> io::Result<()> {
    match log.end().offset >= SEGMENT_BYTES {
        true => log.roll().map(drop),
        false => Ok(()),
    }
}

/// Version 0.1.0 kept events under `e` and a rising number, and endings under `r` and a run's id.
fn import(earlier: Earlier<'_>, log: Log) -> io::Result<Log> {
    for entry in earlier {
        let (key, value) = entry?;
        let json = str::from_utf8(&value).map_err(io::Error::other)?;
        let record = match key.strip_prefix(b"r") {
            Some(run) => Record::Running {
                run: str::from_utf8(run).map_err(io::Error::other)?,
                ending: json,
            },
            None => Record::Event(json),
        };
        record.append_to(&log)?;
        roll_if_full(&log)?;
    }
    log.sync(log.end())?;
    Ok(log)
}

#[cfg(test)]
mod tests {
    use stockade_protocol::{
        audit::{Act, What},
        run::RunId,
    };

    use super::*;

    fn event(run: RunId, detail: &str) -> Event {
        let act = Act {
            action: "test".into(),
            detail: detail.into(),
            count: 1,
        };
        Event::of_run(run, "task", "caller", What::Refusal(act))
    }

    /// Delivers all events, and gives their details.
    fn deliver(backlog: &Backlog) -> Vec<String> {
        let (end, mut details) = (backlog.after_last_event(), Vec::new());
        while backlog.delivered() < end {
            let (Batch(events), parcel) = backlog.oldest(end).unwrap();
            details.extend(events.into_iter().map(|spooled| match spooled.event.what {
                What::Refusal(act) => act.detail,
                other => panic!("{other:?}"),
            }));
            backlog.forget(parcel).unwrap();
        }
        assert_eq!(backlog.bytes(), 0);
        details
    }

    #[test]
    fn a_run_that_outlives_its_segment_still_gets_its_ending_once() {
        let folder = tempfile::tempdir().unwrap();
        let backlog = Backlog::open(folder.path()).unwrap();
        let [open, over] = [(); 2].map(|()| RunId::generate());
        for run in [open, over] {
            let step = Step::Begin(&event(run, "lost"));
            backlog.add(event(run, "began"), step).unwrap();
        }
        let filler = "x".repeat(SEGMENT_BYTES as usize);
        backlog.add(event(open, &filler), Step::Other).unwrap();
        backlog.tidy().unwrap();
        backlog.add(event(over, "ended"), Step::End).unwrap();
        assert_eq!(deliver(&backlog).len(), 4);
        backlog.tidy().unwrap();
        assert_eq!(backlog.log.start().segment, 1);
        backlog.add(event(open, "unsent"), Step::Other).unwrap();
        drop(backlog);

        let after_restart = || deliver(&Backlog::open(folder.path()).unwrap());
        assert_eq!(after_restart(), ["unsent", "lost"]);
        assert_eq!(after_restart(), [""; 0]);
    }

    #[test]
    fn an_earlier_versions_events_and_open_runs_are_kept() {
        let (folder, run) = (tempfile::tempdir().unwrap(), RunId::generate());
        let spooled = Spooled {
            boot: 1,
            number: 0,
            event: event(run, "began"),
        };
        let (key, ending) = (format!("r{run}").into_bytes(), event(run, "lost"));
        let entries = [
            (b"e\0\0\0\0\0\0\0\0".to_vec(), serde_json::to_vec(&spooled)),
            (key, serde_json::to_vec(&ending)),
        ];
        let mut earlier = entries.into_iter().map(|(key, json)| Ok((key, json?)));
        Folder::open(folder.path(), |data, _| {
            import(&mut earlier, Log::create(data, 0)?)
        })
        .unwrap();
        let backlog = Backlog::open(folder.path()).unwrap();
        assert_eq!(deliver(&backlog), ["began", "lost"]);
    }
}
