//! Finds the first moment that passes tests of the clock, the hour, the minute and the weekday.

use jiff::Timestamp;

use super::World;
use super::outcome::{Fact, HOUR, MINUTE, Pick, Value, WEEKDAY, holds, part_of_time};
use crate::cedar::clock::CLOCK;
use crate::cedar::formula::Test;
use crate::time::{MINUTE_MS, WEEKDAYS, minute_of};

/// Enough for every hour of three weeks, of which a change of the clocks can take one away.
const MAX_STEPS: usize = 3 * 7 * 24 + 3 * 60;

pub(super) fn pick(facts: &[Fact], world: &World<'_>) -> Pick {
    let fits = |subject: &str, value: &Value| {
        let mut about = facts.iter().filter(|(atom, _)| atom.subject == subject);
        about.all(|(atom, outcome)| holds(atom, value, world) == *outcome)
    };
    if !(0..24).any(|hour| fits(HOUR, &Value::Number(hour)))
        || !(0..60).any(|minute| fits(MINUTE, &Value::Number(minute)))
        || !(WEEKDAYS.into_iter()).any(|day| fits(WEEKDAY, &Value::Text(day.into())))
    {
        return Pick::Impossible;
    }
    let (mut next, mut last) = (world.since.as_millisecond(), i64::MAX);
    for (atom, outcome) in facts.iter().filter(|(atom, _)| atom.subject == CLOCK) {
        match (&atom.test, outcome) {
            (Test::AtMost(most), true) => last = last.min(*most),
            (Test::AtMost(most), false) => next = next.max(most.saturating_add(1)),
            _ => return Pick::Unknown,
        }
    }
    for _ in 0..MAX_STEPS {
        if next > last {
            return Pick::Impossible;
        }
        let Ok(at) = Timestamp::from_millisecond(next) else {
            break;
        };
        let passes = |subject| fits(subject, &part_of_time(subject, at, world));
        let minutes = match (passes(WEEKDAY) && passes(HOUR), passes(MINUTE)) {
            (true, true) => return Pick::Value(Value::Time(at)),
            (true, false) => 1,
            (false, _) => 60 - i64::from(world.zone.wall_clock(at).minute()),
        };
        next = minute_of(next) + minutes * MINUTE_MS;
    }
    Pick::Unknown
}
