//! The first requests to an upstream pool, of which nothing is known yet.
//!
//! Four requests may go at once, and ten more each second. If that has held no request back by the
//! first reply, the cold start is over. Otherwise a backlog waits, and sending it at once would run
//! into any concurrency cap before the first 429 could return. So each reply lets two more requests go
//! and the rate doubles each second, as in TCP's slow start.

use std::time::Duration;

use crate::bucket::Bucket;
use crate::time::Time;

const FIRST_PER_MINUTE: u64 = 600;
const FIRST_BURST: Duration = Duration::from_millis(400);
const REQUESTS_PER_REPLY: i64 = 2;
/// The rate doubles for this many seconds after the first reply, and then the cold start is over.
const DOUBLINGS: u64 = 5;

#[derive(Debug)]
pub(super) struct ColdStart {
    allowance: Bucket,
    first_reply_at: Option<Time>,
}

impl ColdStart {
    pub fn new() -> ColdStart {
        let allowance = Bucket::new(Time::EPOCH, FIRST_PER_MINUTE, FIRST_BURST);
        ColdStart { allowance, first_reply_at: None }
    }

    /// When the next request may go. Returns `None` if it may go now.
    pub fn holds_until(&self, now: Time) -> Option<Time> {
        self.allowance.ready_at(now, 1, 0)
    }

    pub fn on_sent(&mut self, now: Time) {
        // Urgent requests go regardless, and put the others in no debt.
        if self.allowance.level(now) > 0 {
            self.allowance.take(now, 1);
        }
    }

    /// Returns false once the cold start is over.
    pub fn on_reply(&mut self, now: Time, has_backlog: bool) -> bool {
        self.first_reply_at.get_or_insert(now);
        self.allowance.take(now, -REQUESTS_PER_REPLY);
        has_backlog
    }

    /// Returns false once the cold start is over.
    pub fn advance(&mut self, now: Time) -> bool {
        let Some(first_reply_at) = self.first_reply_at else { return true };
        let doublings = (now - first_reply_at).as_secs().min(DOUBLINGS);
        self.allowance.resize(now, FIRST_PER_MINUTE << doublings, FIRST_BURST);
        doublings < DOUBLINGS
    }
}
