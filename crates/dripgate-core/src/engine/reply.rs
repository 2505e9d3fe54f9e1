//! What a reply shows, from its headers to its end. A spent ticket is ignored throughout.

use super::Engine;
use crate::ids::{FlowId, Ticket};
use crate::meter::{Meter, Tokens, signed};
use crate::request::{Certainty, Outcome};
use crate::snapshot::Snapshot;
use crate::time::Time;
use crate::upstream::ReadAt;

impl Engine {
    /// The upstream has accepted the request, and its headers show `snapshot`.
    pub fn accepted(&mut self, now: Time, ticket: Ticket, snapshot: &Snapshot, read_at: ReadAt) {
        let Some(flight) = self.jobs.get(ticket).and_then(|job| job.flight.as_ref()) else {
            return;
        };
        if let Some((lane, account)) = self.chain.upstream(flight.lane) {
            lane.observe(now, account, &flight.mark, snapshot, read_at);
            if !flight.demand.free {
                account.on_accepted(flight.others);
            }
        }
        self.chain.refresh(now, flight.flow);
    }

    /// The reply has begun and has stated its prompt. Whatever it caches can now be read.
    pub fn began(&mut self, now: Time, ticket: Ticket, prompt: Tokens) {
        let Some(job) = self.jobs.get_mut(ticket) else { return };
        let Some(flight) = &mut job.flight else { return };
        flight.see_input(&mut self.chain, now, job.request.load(prompt), job.request.reservation);
        let lane = flight.lane;
        self.queue.unpark_peers(job.flow);
        self.release_herds(now, ticket, lane, prompt);
    }

    /// The reply has generated `total` tokens so far.
    pub fn generated(&mut self, now: Time, ticket: Ticket, total: u64) {
        if let Some(flight) = self.jobs.get_mut(ticket).and_then(|job| job.flight.as_mut()) {
            flight.see_output(&mut self.chain, now, signed(total));
        }
    }

    /// Ends an admitted request with what it really used.
    pub fn settle(&mut self, now: Time, ticket: Ticket, outcome: &Outcome) {
        let Some(job) = self.remove(now, ticket) else { return };
        let Some(mut flight) = job.flight else { return };
        let load = job.request.load(outcome.tokens);
        let duration = now - flight.sent_at;
        flight.end(&mut self.chain, now, load, job.request.reservation, outcome.cost);
        if outcome.measured && job.request.certainty != Certainty::Exact && !job.request.free {
            let profile = &mut self.chain.own(job.flow).profile;
            profile.learn(job.request.tokens.prompt(), outcome.tokens, duration);
        }
        if let Some((binding, price)) = job.turn {
            let change = signed(binding.price(load, duration)) - signed(price);
            self.queue.correct_turn(job.flow, change);
        }
        self.queue.unpark_peers(job.flow);
    }

    /// Ends a request that was never sent, whether it waits or was admitted. It costs nothing.
    pub fn withdraw(&mut self, now: Time, ticket: Ticket) {
        if let Some(mut flight) = self.remove(now, ticket).and_then(|job| job.flight) {
            flight.undo(&mut self.chain, now);
            self.queue.unpark_peers(flight.flow);
        }
    }

    /// Debits `flow` for tokens that a request of another flow spent on this one's model.
    pub fn surcharge(&mut self, now: Time, flow: FlowId, tokens: Tokens, counts_cache_reads: bool) {
        self.chain.surcharge(now, flow, tokens.load(counts_cache_reads).with(Meter::Requests, 0));
    }

    /// What a request in flight has probably generated, going by the speed of its kind. `None`
    /// until a reply has been seen.
    pub fn likely_output(&self, now: Time, ticket: Ticket) -> Option<u64> {
        let flight = self.jobs.get(ticket)?.flight.as_ref()?;
        self.chain.profile(flight.flow).output_in(now - flight.sent_at)
    }
}
