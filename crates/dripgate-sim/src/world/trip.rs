//! One attempt's trip to the provider and back.

use std::time::Duration;

use dripgate_core::{Meter, Tokens};
use dripgate_wire::speed;
use rand::RngExt;

use super::{CallId, Event, World};

impl World<'_> {
    fn network(&mut self) -> Duration {
        let trip = &self.setting.provider.timing.network;
        let micros = trip.start().as_micros() as u64..=trip.end().as_micros() as u64;
        Duration::from_micros(self.rng.random_range(micros).max(1))
    }

    pub(super) fn leave(&mut self, id: CallId) {
        self.calls[id].left_at = self.now;
        let trip = self.network();
        self.schedule(trip, Event::ReachProvider, id);
    }

    pub(super) fn reach_provider(&mut self, id: CallId) {
        let (now, back, measured) = (self.now, self.network(), self.is_measured());
        let active = &mut self.calls[id];
        active.tokens = Tokens { input: active.call.input, ..Tokens::default() };
        let admitted = self.provider.admit(now, &active.call, active.tokens);
        active.levels = self.provider.levels(now, active.call.team);
        let ticket = match admitted {
            Ok(ticket) => ticket,
            Err(refusal) => {
                let overloaded = refusal.status.as_u16() == 529;
                let shown = if overloaded { Default::default() } else { active.levels };
                active.headers = self.provider.headers(now, &shown);
                active.refusal = Some(refusal);
                self.report.upstream_429s += u64::from(measured && !overloaded);
                self.report.upstream_529s += u64::from(measured && overloaded);
                return self.schedule(back, Event::RefusalReturns, id);
            }
        };
        (active.at_provider, active.admitted_at) = (Some(ticket), now);
        if measured {
            let input = active.tokens.uncached();
            self.report.used[Meter::Requests] += 1;
            self.report.used[Meter::Input] += input;
            self.report.teams[active.call.team].count_served(active.left_at - active.began, input);
        }
        let first_token = self.setting.provider.timing.first_token;
        if active.call.stream && active.at_gateway.is_some() {
            active.headers = self.provider.headers(now + first_token, &active.levels);
            self.schedule(first_token + back, Event::StreamBegins, id);
        }
        let next = first_token + self.next_stretch(id).1;
        self.schedule(next, Event::Generate, id);
    }

    /// The tokens of the next stretch of output, and the time that they take.
    fn next_stretch(&self, id: CallId) -> (u64, Duration) {
        let active = &self.calls[id];
        let tokens = speed::stretch(active.call.output, active.tokens.output);
        let per_token = self.setting.provider.timing.per_token;
        (tokens, per_token.saturating_mul(tokens.try_into().unwrap_or(u32::MAX)))
    }

    pub(super) fn generate(&mut self, id: CallId) {
        let (now, (tokens, _)) = (self.now, self.next_stretch(id));
        if self.is_measured() {
            self.report.used[Meter::Output] += tokens;
        }
        let active = &mut self.calls[id];
        let Some(ticket) = active.at_provider else { return };
        active.tokens.output += tokens;
        if active.tokens.output < active.call.output {
            self.provider.generated(now, ticket, active.tokens.output);
            self.gateway_sees_output(id);
            return self.schedule(self.next_stretch(id).1, Event::Generate, id);
        }
        self.provider.finish(now, ticket, active.tokens);
        let (from, to) = (active.admitted_at.max(self.measured.start), now.min(self.measured.end));
        self.report.slot_time += to - from;
        if !active.call.stream && active.at_gateway.is_some() {
            let levels = self.provider.levels(now, active.call.team);
            active.headers = self.provider.headers(now, &levels.with_requests_of(&active.levels));
        }
        let back = self.network();
        self.schedule(back, Event::ReplyReturns, id);
    }
}
