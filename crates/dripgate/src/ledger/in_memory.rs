//! Usage kept in memory, so that an emulator with no file can report it.

use std::ops::Range;

use dripgate_core::Time;
use parking_lot::Mutex;

use super::{UsageEntry, UsageRows, Width};

/// Beyond this many rows, the oldest minutes are forgotten.
const MOST_ROWS: usize = 100_000;

/// It holds one row for each minute, workspace and model.
#[derive(Default)]
pub struct InMemoryUsage(Mutex<UsageRows>);

impl InMemoryUsage {
    pub fn record(&self, entries: &[UsageEntry]) {
        let mut rows = self.0.lock();
        for UsageEntry { key, minute, totals, .. } in entries {
            *rows.entry((Time::start_of_minute(*minute), key.clone())).or_default() += *totals;
            if rows.len() > MOST_ROWS {
                rows.pop_first();
            }
        }
    }

    pub fn forget(&self, org: &str) {
        self.0.lock().retain(|(_, key), _| *key.org != *org);
    }

    pub fn usage(&self, org: &str, width: Width, starts: &Range<Time>) -> UsageRows {
        let mut rows = UsageRows::new();
        for ((minute, key), totals) in self.0.lock().iter() {
            let start = width.start_of(*minute);
            if *key.org == *org && starts.contains(&start) {
                *rows.entry((start, key.clone())).or_default() += *totals;
            }
        }
        rows
    }
}
