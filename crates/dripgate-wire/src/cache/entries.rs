//! A bounded table of cache entries.

use std::collections::HashMap;

use dripgate_core::Time;

use crate::estimate::Ttl;

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    /// The latest request that wrote or read the entry started at this time.
    pub last_used: Time,
    pub ttl: Ttl,
}

/// The entries are kept in two generations of half the capacity each. When the young one is full,
/// the old one is dropped whole. Eviction thus needs no search, and spares whatever was used in the
/// meantime.
#[derive(Debug)]
pub(super) struct Entries {
    young: HashMap<u64, Entry>,
    old: HashMap<u64, Entry>,
    generation_size: usize,
}

impl Entries {
    pub fn new(capacity: usize) -> Entries {
        Entries { young: HashMap::new(), old: HashMap::new(), generation_size: capacity / 2 }
    }

    pub fn live(&self, now: Time, key: u64) -> Option<Entry> {
        let entry = self.young.get(&key).or_else(|| self.old.get(&key))?;
        (now < entry.last_used + entry.ttl.duration()).then_some(*entry)
    }

    pub fn insert(&mut self, key: u64, entry: Entry) {
        if self.young.len() >= self.generation_size && !self.young.contains_key(&key) {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        if self.generation_size > 0 {
            self.young.insert(key, entry);
        }
    }
}
