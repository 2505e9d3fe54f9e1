//! One attempt's trip to a provider and back.

use std::time::Duration;

use dripgate_core::{Cause, Limit, Meter, Obstacle, PerMeter, Time, Verdict};
use dripgate_wire::speed;
use rand::RngExt;

use super::caller::Trip;
use super::{CallEvent, Simulation};
use crate::caps::Buckets;
use crate::journal::Happened;
use crate::provider::{Admitted, Metering};
use crate::rejection::Rejection;
use crate::traffic::{Call, CallId};

impl Simulation<'_> {
    /// When something that is sent now reaches the other side.
    fn time_of_arrival(&mut self, provider: usize) -> Time {
        let trip = &self.setup.providers[provider].timing.network;
        let micros = trip.start().as_micros() as u32..=trip.end().as_micros() as u32;
        self.now + Duration::from_micros(self.rng.random_range(micros).max(1).into())
    }

    pub(super) fn leave(&mut self, id: CallId, provider: usize) {
        self.calls[id].trip =
            Some(Trip { provider, left_at: self.now, admitted: None, advice: None });
        self.note(id, Happened::Sent { provider });
        let at = self.time_of_arrival(provider);
        self.schedule(at, CallEvent::ReachProvider, id);
    }

    pub(super) fn reach_provider(&mut self, id: CallId) {
        let state = &mut self.calls[id];
        let Some(trip) = &mut state.trip else { return };
        let number = trip.provider;
        let waited = trip.left_at - state.began;
        let provider = &mut self.providers[number];
        let metering = provider.metering(self.now, &self.setup, &state.call);
        match provider.admit(self.now, metering, &state.call) {
            Ok(admitted) => {
                trip.admitted = Some(admitted);
                self.count_admission(id, number, &admitted, waited);
                self.begin_reply(id, number, &admitted);
            }
            Err(rejection) => self.reject(id, number, &metering, &rejection),
        }
    }

    fn reject(&mut self, id: CallId, number: usize, metering: &Metering, rejection: &Rejection) {
        let now = self.now;
        let state = &mut self.calls[id];
        let provider = &mut self.providers[number];
        if let Some(trip) = &mut state.trip {
            trip.advice = Some(provider.advice(now, rejection));
        }
        if let Some(paced) = &mut state.paced {
            paced.headers = provider.headers(now, &provider.levels(now, metering));
            paced.rejection = Some(provider.seen_by_gateway(now, rejection, &paced.headers));
        }
        if let Rejection::Limit(obstacle) = rejection {
            self.count_refusal(id, metering, obstacle);
            self.read_buckets(id, number, metering, PerMeter::default());
        }
        let at = self.time_of_arrival(number) + rejection.delay();
        self.schedule(at, CallEvent::RejectionReturns, id);
    }

    fn count_refusal(&mut self, id: CallId, metering: &Metering, obstacle: &Obstacle) {
        let mut verdict: Verdict = obstacle.verdict();
        if verdict.limit == Some(Limit::Itpm) {
            verdict.limit = Some(metering.reservation.limit());
        }
        self.calls[id].verdict = Some(verdict);
        if !self.is_measured() {
            return;
        }
        let report = &mut self.report;
        if verdict.cause == Cause::Overloaded {
            report.timeline.open.overloaded += 1;
            report.upstream_529s += 1;
        } else {
            report.timeline.open.rate_limited += 1;
            report.upstream_429s += 1;
        }
    }

    /// Notes the levels of the buckets that a call has just met, and counts what it has `used` of any cap. A
    /// reading at the end of each bin alone would miss a burst that is over by then.
    fn read_buckets(
        &mut self,
        id: CallId,
        provider: usize,
        metering: &Metering,
        used: PerMeter<u64>,
    ) {
        let state = &self.calls[id];
        // A reload or a restart ends a gateway's routes, so a run that has one reads only the providers.
        let paced = state.paced.as_ref().filter(|_| self.setup.maintenance.is_empty());
        let gateway = paced.map(|paced| (paced.gateway, paced.request.route.clone()));
        let buckets =
            Buckets { workspace: state.call.workspace, provider, metering: *metering, gateway };
        let reading = buckets.read(self.now, &self.providers, &self.gateways);
        reading.lower_levels_of(&mut self.report.timeline.open);
        if self.is_measured() {
            self.caps.count(
                &buckets,
                &reading,
                &self.providers[provider].quotas[metering.quota].pool,
                used,
            );
        }
    }

    fn count_admission(
        &mut self,
        id: CallId,
        provider: usize,
        admitted: &Admitted,
        waited: Duration,
    ) {
        let Admitted { metering, tokens, .. } = *admitted;
        let input = if metering.counts_cache_reads { tokens.prompt() } else { tokens.uncached() };
        let Call { workspace, output, .. } = self.calls[id].call;
        if self.setup.keeps_journal {
            let is_running_low = !self.providers[provider].has_room_for(self.now, &[]);
            self.note(id, Happened::Admitted { provider, input, output, waited, is_running_low });
        }
        let used = PerMeter::from_fn(|meter| match meter {
            Meter::Requests => 1,
            Meter::Input => input,
            Meter::TotalInput => tokens.prompt(),
            Meter::Output => 0,
        });
        self.read_buckets(id, provider, &metering, used);
        if !self.is_measured() {
            return;
        }
        let bin = &mut self.report.timeline.open;
        bin.count_served(workspace, waited);
        bin.cache_writes = bin.cache_writes.saturating_add(tokens.cache_write);
        let quota = &mut self.providers[provider].quotas[metering.quota];
        quota.count(Meter::Requests, 1);
        quota.count(Meter::Input, input);
        let report = &mut self.report;
        report.workspaces[workspace].count_served(waited, input);
        report.cache_writes = report.cache_writes.saturating_add(tokens.cache_write);
        report.cache_reads = report.cache_reads.saturating_add(tokens.cache_read);
    }

    fn begin_reply(&mut self, id: CallId, number: usize, admitted: &Admitted) {
        let now = self.now;
        let state = &mut self.calls[id];
        let provider = &mut self.providers[number];
        let timing = &self.setup.providers[number].timing;
        let first_token = timing.first_token;
        let first_piece = now + first_token + timing.to_generate(next_piece(&state.call, admitted));
        let caches = state.call.prompt.is_some();
        if let Some(paced) = &mut state.paced {
            paced.levels_at_admission = provider.levels(now, &admitted.metering);
            if state.call.stream {
                paced.headers = provider.headers(now + first_token, &paced.levels_at_admission);
                let at = self.time_of_arrival(number) + first_token;
                self.schedule(at, CallEvent::StreamBegins, id);
            }
        }
        if caches {
            self.schedule(now + first_token, CallEvent::CacheFills, id);
        }
        self.schedule(first_piece, CallEvent::Generate, id);
    }

    pub(super) fn cache_fills(&mut self, id: CallId) {
        let state = &self.calls[id];
        if let Some(Trip { provider, admitted: Some(admitted), .. }) = &state.trip {
            self.providers[*provider].begin_reply(admitted, &state.call);
        }
    }

    pub(super) fn generate(&mut self, id: CallId) {
        let now = self.now;
        let is_measured = self.is_measured();
        let state = &mut self.calls[id];
        let Some(Trip { provider: number, admitted: Some(admitted), .. }) = &mut state.trip else {
            return;
        };
        let number = *number;
        let provider = &mut self.providers[number];
        let metering = admitted.metering;
        let piece = next_piece(&state.call, admitted);
        if is_measured {
            let quota = &mut provider.quotas[metering.quota];
            quota.count(Meter::Output, piece);
            quota.count(Meter::Input, piece.saturating_mul(metering.reservation.output_weight()));
        }
        admitted.tokens.output += piece;
        let admitted = *admitted;
        if admitted.tokens.output < state.call.output {
            provider.generated(now, &admitted);
            let timing = &self.setup.providers[number].timing;
            let at = now + timing.to_generate(next_piece(&state.call, &admitted));
            self.schedule(at, CallEvent::Generate, id);
            self.gateway_sees_output(id, admitted.tokens.output);
            return;
        }

        provider.finish(now, &admitted);
        let in_flight = now.min(self.measured.end) - admitted.at.max(self.measured.start);
        self.report.slot_time = self.report.slot_time.saturating_add(in_flight);
        if let Some(paced) = &mut state.paced
            && !state.call.stream
        {
            let levels = provider.levels(now, &metering);
            paced.headers =
                provider.headers(now, &levels.with_requests_of(&paced.levels_at_admission));
        }
        let mut used = PerMeter::default();
        used[Meter::Output] = admitted.tokens.output;
        self.read_buckets(id, number, &metering, used);
        let at = self.time_of_arrival(number);
        self.schedule(at, CallEvent::ReplyReturns, id);
    }

    /// The connection of the attempt has been closed, so the provider stops working on it.
    pub(super) fn cut_trip(&mut self, id: CallId) {
        let Some(Trip { provider, admitted, .. }) = self.calls[id].trip.take() else { return };
        match admitted {
            Some(admitted) => self.providers[provider].finish(self.now, &admitted),
            None => self.note(id, Happened::AttemptFailed { provider }),
        }
    }
}

/// The tokens of the next piece of a call's output.
fn next_piece(call: &Call, admitted: &Admitted) -> u64 {
    let done = admitted.tokens.output;
    speed::next_piece(call.output, done).max(admitted.metering.piece).min(call.output - done)
}
