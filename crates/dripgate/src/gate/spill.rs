//! Which upstreams a call should skip, and when to come back after one has refused it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use dripgate_core::{MINUTE, Request, Time};
use dripgate_wire::catalog::UNKNOWN_POOL;
use dripgate_wire::platform::Platform;

use super::{Call, Pass, Route};

/// An upstream that lacked a model is asked for it again after this long.
const RETRY_LACKING: Duration = Duration::from_mins(10);

impl Route {
    /// A bit for each exit that would refuse `call` outright. If all would, they say so themselves.
    pub(super) fn lacking(&self, now: Time, call: &Call) -> u64 {
        let refusals = self.exits.iter().map(|exit| {
            now.as_micros() < exit.lacks_until.load(Ordering::Relaxed)
                || !suits(call, self.tenant.config.upstreams[exit.upstream].platform)
        });
        let bits = refusals.rfold(0_u64, |bits, refuses| bits << 1 | u64::from(refuses));
        if bits.count_ones() as usize == self.exits.len() { 0 } else { bits }
    }
}

fn suits(call: &Call, platform: Platform) -> bool {
    (platform.capabilities().fast_mode || !call.modifiers.fast)
        && (platform.capabilities().automatic_caching || !call.caches_automatically)
        && call.bytes <= platform.capabilities().max_body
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
