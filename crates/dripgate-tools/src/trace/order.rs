//! Puts rows in time order, in memory that does not depend on the file's length.

use std::collections::{BTreeMap, VecDeque};

use dripgate_core::Time;

use super::{Fault, Row};

/// How many rows are held back, and so how far out of place one may be.
pub(super) const ROWS: usize = 100_000;
/// So many block hashes take the memory of a row.
const BLOCKS_PER_ROW: usize = 32;

#[derive(Default)]
pub(super) struct Window {
    /// Most rows come in order, and cost no search.
    in_order: VecDeque<Row>,
    /// By time and line.
    stragglers: BTreeMap<(Time, u64), Row>,
    weight: usize,
    pushed: u64,
    released: u64,
    released_until: Time,
    moved: u64,
}

fn weight(row: &Row) -> usize {
    1 + row.record.blocks.len() / BLOCKS_PER_ROW
}

impl Window {
    pub fn has_room(&self) -> bool {
        self.weight < ROWS
    }

    pub fn is_unused(&self) -> bool {
        self.pushed == 0
    }

    pub fn share_released(&self) -> f64 {
        self.released as f64 / self.pushed.max(1) as f64
    }

    pub fn push(&mut self, mut row: Row) -> Result<(), Fault> {
        if row.record.time + row.lag < self.released_until {
            let cause = format!("it is about {ROWS} rows or more out of order; sort by time");
            return Err(Fault(Some(row.line), cause));
        }
        self.moved += u64::from(row.record.time < self.released_until);
        row.record.time = row.record.time.max(self.released_until);
        self.weight += weight(&row);
        self.pushed += 1;
        if self.in_order.back().is_some_and(|last| row.record.time < last.record.time) {
            self.stragglers.insert((row.record.time, row.line), row);
        } else {
            self.in_order.push_back(row);
        }
        Ok(())
    }

    pub fn pop(&mut self) -> Option<Row> {
        let next = self.in_order.front().map(|row| (row.record.time, row.line));
        let straggler = self.stragglers.first_entry();
        let row = match straggler.filter(|first| next.is_none_or(|next| *first.key() < next)) {
            Some(first) => first.remove(),
            None => self.in_order.pop_front()?,
        };
        self.weight -= weight(&row);
        self.released += 1;
        self.released_until = row.record.time;
        Some(row)
    }

    pub fn note(&self) -> Option<String> {
        let moved = self.moved;
        (moved > 0).then(|| format!("requests that outlasted {ROWS} others start late: {moved}"))
    }
}
