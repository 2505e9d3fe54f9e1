//! How far our index of the upstream's prompt cache can be trusted.
//!
//! The index is empty after a start, while the upstream may hold every prefix. A prompt that we take
//! for a cache write of 100,000 tokens may then cost the input limit almost nothing. So for the
//! lifetime of a cache entry after the first request, a predicted write is only a guess. The last
//! reply to such a request says which way to lean.

use std::time::Duration;

use crate::meter::Tokens;
use crate::time::{MINUTE, Time};
use crate::warming::WORTH_WARMING;

/// A cache entry that has not been used for this long has expired, unless it was bought for an hour.
const CACHE_LIFETIME: Duration = MINUTE.saturating_mul(5);

#[derive(Debug, Default)]
pub(crate) struct CachePrediction {
    first_request_at: Option<Time>,
    last_result: Option<PredictedWrite>,
}

/// What a predicted write turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PredictedWrite {
    WasRead,
    WasWritten,
}

impl CachePrediction {
    pub fn on_sent(&mut self, now: Time) {
        self.first_request_at.get_or_insert(now);
    }

    pub fn on_reply(&mut self, predicted: Tokens, real: Tokens) {
        if predicted.cache_write >= WORTH_WARMING {
            let was_read =
                real.cache_read > real.uncached() && real.uncached() < predicted.cache_write / 2;
            self.last_result =
                Some(if was_read { PredictedWrite::WasRead } else { PredictedWrite::WasWritten });
        }
    }

    /// The upstream has refused a request for its input, so that was not all read from the cache.
    pub fn on_refused(&mut self) {
        self.last_result = Some(PredictedWrite::WasWritten);
    }

    /// Whether the upstream may hold prefixes that the index has not seen.
    pub fn is_incomplete(&self, now: Time) -> bool {
        self.first_request_at.is_none_or(|at| now - at < CACHE_LIFETIME)
    }

    /// Whether no reply has said yet if predicted writes are real.
    pub fn is_untested(&self, now: Time) -> bool {
        self.last_result.is_none() && self.is_incomplete(now)
    }

    /// Whether predicted writes are best taken for reads.
    pub fn expects_reads(&self, now: Time) -> bool {
        self.last_result == Some(PredictedWrite::WasRead) && self.is_incomplete(now)
    }
}
