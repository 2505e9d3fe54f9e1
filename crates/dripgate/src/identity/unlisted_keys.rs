//! A bounded number of slots for keys that no configuration lists: credentials that are passed
//! through, and the keys of an emulator's callers.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_config::KeyDigest;
use dripgate_pacer::CredentialId;

use super::directory::WorkspaceAccess;

pub(super) const MOST_SLOTS: usize = 1_024;

#[derive(Default)]
pub(super) struct UnlistedKeys {
    slots: HashMap<KeyDigest, Slot>,
    /// Counts the uses of all slots, which orders them and numbers new credentials.
    uses: u64,
}

pub(super) struct Slot {
    pub lease: Arc<SlotLease>,
    /// The key's own organization, in an emulator.
    pub organization: Option<Arc<WorkspaceAccess>>,
    last_use: u64,
}

/// A slot stays its key's for as long as a request holds a clone of its lease.
pub(super) struct SlotLease {
    pub credential: CredentialId,
}

impl UnlistedKeys {
    /// The slot of `key`. To make room, the slot that has been unused for longest is handed to
    /// `on_evicted`. Returns `None` if a request holds every slot.
    pub fn take(&mut self, key: KeyDigest, on_evicted: impl FnOnce(Slot)) -> Option<&mut Slot> {
        if self.slots.len() >= MOST_SLOTS && !self.slots.contains_key(&key) {
            let idle = self.slots.iter().filter(|(_, slot)| Arc::strong_count(&slot.lease) == 1);
            let (&oldest, _) = idle.min_by_key(|(_, slot)| slot.last_use)?;
            on_evicted(self.slots.remove(&oldest)?);
        }
        self.uses += 1;
        let slot = self.slots.entry(key).or_insert_with(|| Slot {
            lease: Arc::new(SlotLease { credential: CredentialId(self.uses) }),
            organization: None,
            last_use: 0,
        });
        slot.last_use = self.uses;
        Some(slot)
    }

    /// The organizations of an emulator's keys, oldest first.
    pub fn organizations(&self) -> Vec<Arc<WorkspaceAccess>> {
        let mut slots: Vec<&Slot> = self.slots.values().collect();
        slots.sort_by_key(|slot| slot.lease.credential);
        slots.into_iter().filter_map(|slot| slot.organization.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_slot_that_no_request_holds_is_given_away() {
        let mut keys = UnlistedKeys::default();
        let mut evicted = Vec::new();
        let mut take = |number: usize| {
            let key = KeyDigest::of(&number.to_le_bytes());
            Some(keys.take(key, |slot| evicted.push(slot.lease.credential))?.lease.clone())
        };
        let mut held: Vec<_> = (0..MOST_SLOTS).map(|number| take(number).unwrap()).collect();
        assert!(take(MOST_SLOTS).is_none());
        assert_eq!(take(3).unwrap().credential, held[3].credential);

        let released = held.remove(7).credential;
        assert_ne!(take(MOST_SLOTS).unwrap().credential, released);
        assert_eq!(evicted, [released]);
    }
}
