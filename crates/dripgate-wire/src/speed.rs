//! How fast a model writes. The emulator and the simulator answer at this speed, and the gateway
//! charges by it for output that it could not see. The figures are assumed.

use std::time::Duration;

pub const FIRST_TOKEN: Duration = Duration::from_millis(400);
pub const PER_TOKEN: Duration = Duration::from_millis(12);

/// Returns the tokens of the next piece of an answer of `total` tokens, of which `done` have come.
/// A very long answer comes in longer pieces, so that it has no more than about a thousand of them.
pub fn next_piece(total: u64, done: u64) -> u64 {
    (total / 1_000).max(25).min(total.saturating_sub(done))
}

/// Returns how many tokens have come `span` after the request.
pub fn output_in(span: Duration) -> u64 {
    span.saturating_sub(FIRST_TOKEN).div_duration_f64(PER_TOKEN) as u64
}
