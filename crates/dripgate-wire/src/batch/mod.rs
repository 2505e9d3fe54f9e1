//! The formats of the Message Batches API. A batch and its results can each be hundreds of megabytes,
//! so both are read piece by piece.

mod requests;
mod results;

use std::time::Duration;

use twox_hash::XxHash3_64;

pub use self::requests::{BatchRequest, BatchSplitter};
pub use self::results::{LineOutcome, ResultLine, ResultSplitter};

/// The API takes a batch of this many bytes. Its "MB" is read in the sense that allows more.
pub const MAX_BATCH_BYTES: u64 = 256 << 20;
pub const MAX_REQUESTS: u64 = 100_000;
/// With a beta, a request of a batch may generate this many tokens, whatever its model's usual limit.
pub const LONGEST_OUTPUT: u64 = 300_000;
/// The requests that have not run after this long expire.
pub const LONGEST_RUN: Duration = Duration::from_hours(24);
/// Results can be read for this long after the batch was created.
pub const RESULTS_KEPT: Duration = Duration::from_hours(29 * 24);

/// A caller may put anything into a `custom_id`, so only this hash of it is stored. The function is
/// part of the ledger's and the store's format.
pub fn hash_of_custom_id(custom_id: &str) -> u64 {
    XxHash3_64::oneshot(custom_id.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hash_of_a_custom_id_never_changes() {
        assert_eq!(hash_of_custom_id("request-1"), 0x378a_5c79_d7a0_c29f);
    }
}
