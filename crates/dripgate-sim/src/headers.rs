//! The limit headers of an emulated provider, true or false.

use std::time::Duration;

use dripgate_core::{Level, Levels, MINUTE, Snapshot, Time};

use crate::fault::Fault;

const WRONG_DATE_BY: Duration = Duration::from_hours(1);
/// Tiny limits are one part in this many of the true ones.
const TINY_PART: u64 = 100;

pub(crate) struct HeaderWriter {
    hides_workspace_limits: bool,
    /// The headers that are repeated while they are stale.
    stale: Option<Snapshot>,
}

impl HeaderWriter {
    pub fn new(hides_workspace_limits: bool) -> HeaderWriter {
        HeaderWriter { hides_workspace_limits, stale: None }
    }

    /// The headers of a reply that shows `levels`. `now` is on the provider's clock.
    pub fn write(&mut self, now: Time, levels: &Levels, fault: Option<Fault>) -> Snapshot {
        let shown = self.truthful(now, levels);
        if fault != Some(Fault::ShowsStaleHeaders) {
            self.stale = None;
        }
        match fault {
            Some(Fault::ShowsEmptyBuckets) => {
                map_levels(shown, |level| Level { remaining: 0, full_at: now + MINUTE, ..level })
            }
            Some(Fault::ShowsTinyLimits) => map_levels(shown, |level| Level {
                limit: level.limit / TINY_PART,
                remaining: level.remaining / TINY_PART,
                ..level
            }),
            Some(Fault::ShowsStaleHeaders) => *self.stale.get_or_insert(shown),
            Some(Fault::ShowsWrongDate) => {
                Snapshot { date: shown.date.map(|date| date + WRONG_DATE_BY), ..shown }
            }
            Some(Fault::ShowsNoLimits | Fault::Overloaded) => {
                Snapshot { date: shown.date, ..Snapshot::default() }
            }
            _ => shown,
        }
    }

    fn truthful(&self, now: Time, levels: &Levels) -> Snapshot {
        let dated = Snapshot { date: Some(Time::from_secs(now.as_secs())), ..Snapshot::default() };
        let shown = Snapshot::of(levels, &dated);
        if !self.hides_workspace_limits {
            return shown;
        }
        let plain = Levels { organization: levels.organization, ..Levels::default() };
        Snapshot { tokens: shown.tokens, ..Snapshot::of(&plain, &dated) }
    }
}

fn map_levels(shown: Snapshot, change: impl Fn(Level) -> Level) -> Snapshot {
    Snapshot {
        requests: shown.requests.map(&change),
        input: shown.input.map(&change),
        output: shown.output.map(&change),
        tokens: shown.tokens.map(&change),
        date: shown.date,
    }
}
