//! A bounded table that forgets what has not been written for longest.
//!
//! The entries are kept in two generations of half the capacity each. When the young one is full,
//! the old one is dropped whole. Eviction thus needs no search, and spares whatever was written in the
//! meantime.

use std::collections::HashMap;
use std::hash::Hash;

/// How much of a table's capacity a value takes.
pub(crate) trait Size {
    fn size(&self) -> usize;
}

#[derive(Debug)]
pub(crate) struct Generations<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    young_size: usize,
    generation_size: usize,
}

impl<K: Eq + Hash, V: Size> Generations<K, V> {
    pub fn new(capacity: usize) -> Generations<K, V> {
        Generations {
            young: HashMap::new(),
            old: HashMap::new(),
            young_size: 0,
            generation_size: capacity / 2,
        }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    /// As [`Generations::get`], but the entry counts as written now.
    pub fn renew(&mut self, key: &K) -> Option<&V> {
        if !self.young.contains_key(key) {
            let (key, value) = self.old.remove_entry(key)?;
            self.insert(key, value);
        }
        self.young.get(key)
    }

    /// A value that is larger than a whole generation is not kept.
    pub fn insert(&mut self, key: K, value: V) {
        if let Some(replaced) = self.young.remove(&key) {
            self.young_size -= replaced.size();
        }
        if value.size() > self.generation_size {
            return;
        }
        if self.young_size + value.size() > self.generation_size {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_size = 0;
        }
        self.young_size += value.size();
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Size for usize {
        fn size(&self) -> usize {
            *self
        }
    }

    #[test]
    fn stays_within_its_capacity_and_keeps_what_is_renewed() {
        let mut table = Generations::new(100);
        table.insert(0, 10);
        for key in 1..1_000 {
            table.insert(key, key % 40);
            assert_eq!(table.renew(&0), Some(&10));
            assert!(table.young.values().chain(table.old.values()).sum::<usize>() <= 100);
        }
    }
}
