//! The order in which requests were sent to one upstream pool.
//!
//! A reply's headers show the buckets as they were at some point in the past. To bring them up to
//! date, the mirror must know what has been sent since that point. The log keeps a running total of
//! everything sent, so that is the difference of two totals. A request that turns out to have taken
//! far less than its estimate, or nothing, is amended, or a late reply would debit it all over again.

use std::collections::VecDeque;
use std::time::Duration;

use crate::meter::Load;
use crate::time::Time;

/// We assume that an unstreamed reply does not count the requests sent within this time before it.
const ROUND_TRIP: Duration = Duration::from_millis(100);

/// Amendments are kept for this long, and no more than this many of them.
const AMENDMENTS_KEPT: Duration = Duration::from_secs(60);
const MOST_AMENDMENTS: usize = 128;

/// A point in the order of sending.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendPoint {
    pub at: Time,
    /// How many requests had been sent.
    pub number: u64,
    /// Their load as it was first estimated, with the output that had been seen.
    total: Load,
}

impl SendPoint {
    pub fn is_before(&self, other: &SendPoint) -> bool {
        (self.at, self.number) < (other.at, other.number)
    }
}

#[derive(Debug)]
pub(super) struct SendLog {
    latest: SendPoint,
    /// The points of the last round trip, and one before it.
    recent: VecDeque<SendPoint>,
    amendments: VecDeque<Amendment>,
    /// The highest number of a request whose amendment is no longer kept.
    latest_forgotten: u64,
}

/// A change to the load of the request with this number.
#[derive(Debug)]
struct Amendment {
    made_at: Time,
    number: u64,
    change: Load,
}

impl SendLog {
    pub fn new() -> SendLog {
        SendLog {
            latest: SendPoint::default(),
            recent: VecDeque::from([SendPoint::default()]),
            amendments: VecDeque::new(),
            latest_forgotten: 0,
        }
    }

    pub fn add_request(&mut self, now: Time, load: Load) -> SendPoint {
        while self.amendments.front().is_some_and(|old| now - old.made_at > AMENDMENTS_KEPT) {
            self.forget_oldest_amendment();
        }
        self.latest.number += 1;
        self.add_load(now, load);
        self.latest
    }

    pub fn add_load(&mut self, now: Time, load: Load) {
        self.latest.at = now;
        self.latest.total = self.latest.total.plus(load);
        // One point for each millisecond is enough, and bounds the list.
        let millisecond = |time: Time| time.as_micros() / 1_000;
        self.recent.pop_back_if(|last| millisecond(last.at) == millisecond(now));
        self.recent.push_back(self.latest);
        while self.recent.get(1).is_some_and(|next| next.at < now - ROUND_TRIP) {
            self.recent.pop_front();
        }
    }

    /// Changes the load of the request that was `sent` at that point.
    pub fn amend(&mut self, now: Time, sent: &SendPoint, change: Load) {
        if self.amendments.len() == MOST_AMENDMENTS {
            self.forget_oldest_amendment();
        }
        self.amendments.push_back(Amendment { made_at: now, number: sent.number, change });
    }

    fn forget_oldest_amendment(&mut self) {
        if let Some(oldest) = self.amendments.pop_front() {
            self.latest_forgotten = self.latest_forgotten.max(oldest.number);
        }
    }

    /// Returns `None` if the point is too old for that to be known.
    pub fn load_since(&self, point: &SendPoint) -> Option<Load> {
        if point.number < self.latest_forgotten {
            return None;
        }
        let later = self.amendments.iter().filter(|amendment| amendment.number > point.number);
        let as_estimated = self.latest.total.minus(point.total);
        Some(later.fold(as_estimated, |load, amendment| load.plus(amendment.change)))
    }

    /// The point at which the upstream read the token buckets for an unstreamed reply, which has
    /// just arrived for the request that was `sent` at that point.
    pub fn point_at_end_of(&self, now: Time, sent: &SendPoint) -> SendPoint {
        let at = (now - ROUND_TRIP).max(sent.at + Duration::from_micros(1));
        let before = self.recent.iter().rfind(|point| point.at < at && point.number >= sent.number);
        SendPoint { at, ..*before.unwrap_or(sent) }
    }
}
