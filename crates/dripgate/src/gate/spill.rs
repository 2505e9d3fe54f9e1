//! What a refusal leaves unsaid: which upstreams to skip from now on, and when to come back.

use std::sync::atomic::Ordering;
use std::time::Duration;

use dripgate_core::{MINUTE, Request, Time};
use dripgate_wire::catalog::UNKNOWN_POOL;

use super::{Pass, Route};

/// An upstream that lacked a model is asked for it again after this long.
const RETRY_LACKING: Duration = Duration::from_mins(10);

impl Route {
    /// A bit for each exit that has said that it lacks the model. If all have, all are asked.
    pub(super) fn lacking(&self, now: Time) -> u64 {
        let until = self.exits.iter().map(|exit| exit.lacks_until.load(Ordering::Relaxed));
        let bits = until.rfold(0_u64, |bits, until| bits << 1 | u64::from(now.as_micros() < until));
        if bits.count_ones() as usize == self.exits.len() { 0 } else { bits }
    }
}

impl Pass {
    /// The upstream that it was sent to does not have its model.
    pub fn note_lacking(&self) {
        // That route carries many models.
        if let Some(exit) = self.exit().filter(|_| &*self.route.model != UNKNOWN_POOL) {
            let until = self.gate.clock.now() + RETRY_LACKING;
            exit.lacks_until.store(until.as_micros(), Ordering::Relaxed);
        }
    }

    /// How long the same request would have to wait if it came now, as far as the mirror knows.
    pub fn likely_wait(&self) -> Duration {
        self.gate.locked(|state, now| {
            let (request, _) = self.gate.describe(state, now, &self.route, &self.call);
            // Only for a request that may wait does the engine weigh what it has merely guessed.
            let request = Request { max_wait: MINUTE, ..request };
            state.engine.predict_wait(now, self.route.flow, request)
        })
    }
}
