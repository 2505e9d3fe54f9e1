//! A bounded number of places for keys that no configuration names: credentials that are passed
//! through, and the emulator's callers.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::Time;

use dripgate_config::KeyDigest;

pub(super) const MOST_SEATS: usize = 1_024;

/// It stays its key's for as long as a request holds it.
#[derive(Debug)]
pub(super) struct Seat {
    pub number: usize,
    pub key: KeyDigest,
}

#[derive(Default)]
pub(super) struct Seats {
    numbers: HashMap<KeyDigest, usize>,
    /// With the time of the last use.
    seats: Vec<(Arc<Seat>, Time)>,
}

impl Seats {
    /// The key's seat, and whether it has just been given to it. `None` if all are in use.
    pub fn take(&mut self, now: Time, key: KeyDigest) -> Option<(Arc<Seat>, bool)> {
        if let Some(&number) = self.numbers.get(&key) {
            let (seat, used) = &mut self.seats[number];
            *used = now;
            return Some((seat.clone(), false));
        }
        let number = if self.seats.len() < MOST_SEATS { self.seats.len() } else { self.vacate()? };
        let seat = Arc::new(Seat { number, key });
        match self.seats.get_mut(number) {
            Some(place) => *place = (seat.clone(), now),
            None => self.seats.push((seat.clone(), now)),
        }
        self.numbers.insert(key, number);
        Some((seat, true))
    }

    /// Frees the seat that has been unused for longest.
    fn vacate(&mut self) -> Option<usize> {
        let idle = self.seats.iter().filter(|(seat, _)| Arc::strong_count(seat) == 1);
        let (seat, _) = idle.min_by_key(|(_, used)| *used)?;
        self.numbers.remove(&seat.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_seat_that_no_request_holds_is_given_away() {
        let mut seats = Seats::default();
        let mut take = |n: usize| seats.take(Time::EPOCH, KeyDigest::of(&n.to_le_bytes()));
        let mut held: Vec<_> = (0..MOST_SEATS).map(|n| take(n).unwrap().0).collect();
        assert!(take(MOST_SEATS).is_none());
        assert!(matches!(take(3), Some((seat, false)) if seat.number == 3));

        held.remove(7);
        assert!(matches!(take(MOST_SEATS), Some((seat, true)) if seat.number == 7));
    }
}
