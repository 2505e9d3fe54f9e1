//! One attempt's trip to a provider and back.

use std::time::Duration;

use dripgate_core::{Cause, Limit, Meter, Obstacle, Time, Verdict};
use dripgate_wire::speed;
use rand::RngExt;

use super::caller::CallState;
use super::{Event, Simulation};
use crate::provider::Route;
use crate::traffic::CallId;

impl CallState {
    /// The tokens of the next piece of its output.
    fn next_piece(&self, route: &Route) -> u64 {
        let (total, done) = (self.call.output, self.tokens.output);
        speed::next_piece(total, done).max(route.piece).min(total - done)
    }
}

impl Simulation<'_> {
    /// When something that is sent now reaches the other side.
    fn across(&mut self, id: CallId) -> Time {
        let trip = &self.setup.providers[self.calls[id].provider].timing.network;
        let micros = trip.start().as_micros() as u32..=trip.end().as_micros() as u32;
        self.now + Duration::from_micros(self.rng.random_range(micros).max(1).into())
    }

    pub(super) fn leave(&mut self, id: CallId) {
        self.calls[id].left_at = self.now;
        let at = self.across(id);
        self.schedule(at, Event::ReachProvider, id);
    }

    pub(super) fn reach_provider(&mut self, id: CallId) {
        let (now, active) = (self.now, &mut self.calls[id]);
        let provider = &mut self.providers[active.provider];
        let route = provider.route(now, &self.setup, &active.call);
        match provider.admit(now, &route, &active.call) {
            Ok((ticket, tokens)) => {
                (active.at_provider, active.admitted_at) = (Some((route, ticket)), now);
                active.tokens = tokens;
                self.count_admission(id, &route);
                self.begin_reply(id, &route);
            }
            Err(obstacle) => self.refuse(id, &route, &obstacle),
        }
    }

    fn refuse(&mut self, id: CallId, route: &Route, obstacle: &Obstacle) {
        let (now, measured, verdict) = (self.now, self.is_measured(), obstacle.verdict());
        let named = |limit| if limit == Limit::Itpm { route.reservation.limit() } else { limit };
        let verdict = Verdict { limit: verdict.limit.map(named), ..verdict };
        let active = &mut self.calls[id];
        let provider = &mut self.providers[active.provider];
        (active.verdict, active.advice) = (Some(verdict), Some(provider.advice(now, obstacle)));
        if let Some(paced) = &mut active.paced {
            paced.headers = provider.headers(now, &provider.levels(now, route));
            paced.throttle = provider.throttle(now, obstacle, &paced.headers);
        }
        let overloaded = verdict.cause == Cause::Overloaded;
        self.report.upstream_429s += u64::from(measured && !overloaded);
        self.report.upstream_529s += u64::from(measured && overloaded);
        self.report.timeline.open.refused += 1;
        let at = self.across(id);
        self.schedule(at, Event::RefusalReturns, id);
    }

    fn count_admission(&mut self, id: CallId, route: &Route) {
        let (measured, active, report) = (self.is_measured(), &self.calls[id], &mut self.report);
        let (wait, tokens) = (active.left_at - active.began, active.tokens);
        report.timeline.open.count_served(wait);
        if !measured {
            return;
        }
        let input = if route.counts_cache_reads { tokens.prompt() } else { tokens.uncached() };
        let quota = &mut self.providers[active.provider].quotas[route.quota];
        quota.count(Meter::Requests, 1);
        quota.count(Meter::Input, input);
        report.workspaces[active.call.workspace].count_served(wait, input);
        report.cache_writes = report.cache_writes.saturating_add(tokens.cache_write);
        report.cache_reads = report.cache_reads.saturating_add(tokens.cache_read);
    }

    fn begin_reply(&mut self, id: CallId, route: &Route) {
        let (now, active) = (self.now, &mut self.calls[id]);
        let timing = &self.setup.providers[active.provider].timing;
        let (first_token, provider) = (timing.first_token, &self.providers[active.provider]);
        let first_piece = now + first_token + timing.to_generate(active.next_piece(route));
        let (caches, streams) = (active.call.prompt.is_some(), active.call.stream);
        match &mut active.paced {
            Some(paced) if streams => {
                paced.headers = provider.headers(now + first_token, &provider.levels(now, route));
                let at = self.across(id) + first_token;
                self.schedule(at, Event::StreamBegins, id);
            }
            Some(paced) => paced.levels = provider.levels(now, route),
            None => {}
        }
        if caches {
            self.schedule(now + first_token, Event::CacheFills, id);
        }
        self.schedule(first_piece, Event::Generate, id);
    }

    pub(super) fn cache_fills(&mut self, id: CallId) {
        let active = &self.calls[id];
        self.providers[active.provider].begin_reply(active.admitted_at, &active.call);
    }

    pub(super) fn generate(&mut self, id: CallId) {
        let (now, measured, active) = (self.now, self.is_measured(), &mut self.calls[id]);
        let Some((route, ticket)) = active.at_provider else { return };
        let (provider, piece) = (&mut self.providers[active.provider], active.next_piece(&route));
        if measured {
            let quota = &mut provider.quotas[route.quota];
            quota.count(Meter::Output, piece);
            quota.count(Meter::Input, piece.saturating_mul(route.reservation.output_weight()));
        }
        active.tokens.output += piece;
        if active.tokens.output < active.call.output {
            provider.generated(now, ticket, active.tokens.output);
            let timing = &self.setup.providers[active.provider].timing;
            let at = now + timing.to_generate(active.next_piece(&route));
            self.schedule(at, Event::Generate, id);
            return self.gateway_sees_output(id);
        }
        provider.finish(now, ticket, active.tokens);
        let (from, to) = (active.admitted_at.max(self.measured.start), now.min(self.measured.end));
        self.report.slot_time = self.report.slot_time.saturating_add(to - from);
        if let Some(paced) = active.paced.as_mut().filter(|_| !active.call.stream) {
            let levels = provider.levels(now, &route).with_requests_of(&paced.levels);
            paced.headers = provider.headers(now, &levels);
        }
        let at = self.across(id);
        self.schedule(at, Event::ReplyReturns, id);
    }
}
