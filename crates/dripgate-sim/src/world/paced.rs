//! The gateway's part: the calls that the real one makes on the engine, in the same order.

use dripgate_core::{AttemptFailure, Decision, Outcome, ReadAt, Time};
use dripgate_wire::refusal::{Speaker, Subject, refusal};
use rand::RngExt;

use super::caller::Paced;
use super::{CallId, Simulation};
use crate::client::Advice;
use crate::provider::SUBJECT;
use crate::setting::Balancer;

impl Simulation<'_> {
    fn choose_gateway(&mut self) -> usize {
        let count = self.gateways.len();
        let first = if count > 1 { self.rng.random_range(0..count) } else { return 0 };
        let connections = |&number: &usize| {
            let engine = &self.gateways[number].0.engine;
            engine.waiting() + engine.in_flight()
        };
        let least = (first..count).chain(0..first).min_by_key(connections);
        least.filter(|_| self.setting.balancer == Balancer::LeastConnections).unwrap_or(first)
    }

    pub(super) fn submit_to_gateway(&mut self, id: CallId) {
        let number = self.choose_gateway();
        let error = self.rng.random_range(self.setting.estimate.clone());
        let ((gateway, calls), active) = (&mut self.gateways[number], &mut self.calls[id]);
        let (ticket, decision) = gateway.submit(self.now, &self.setting, &active.call, error);
        active.paced = Some(Box::new(Paced { gateway: number, ticket, ..Paced::default() }));
        match decision {
            Some(decision) => self.follow(number, id, decision),
            None => drop(calls.insert(ticket, id)),
        }
        self.poll_gateways();
    }

    pub(super) fn poll_gateways(&mut self) {
        self.gateways_wake = Time::NEVER;
        for number in 0..self.gateways.len() {
            while let Some((ticket, decision)) = self.gateways[number].0.engine.poll(self.now) {
                self.follow(number, self.gateways[number].1[ticket], decision);
            }
            let deadline = self.gateways[number].0.engine.next_deadline();
            self.gateways_wake = self.gateways_wake.min(deadline.unwrap_or(Time::NEVER));
        }
    }

    fn follow(&mut self, gateway: usize, id: CallId, decision: Decision) {
        let active = &mut self.calls[id];
        match decision {
            Decision::Admitted(admission) => {
                let waited_for = admission.waited_for.map(|obstacle| obstacle.verdict());
                active.verdict = waited_for.or(active.verdict);
                active.provider = self.gateways[gateway].0.provider_of(admission.lane);
                self.leave(id);
            }
            Decision::Refused(obstacle) => {
                active.verdict = Some(obstacle.verdict());
                let subject = Subject { speaker: Speaker::Gateway, ..SUBJECT };
                self.caller_is_refused(id, Advice::of(&refusal(&obstacle, self.now, &subject)));
            }
        }
    }

    pub(super) fn gateway_retries(&mut self, id: CallId) -> bool {
        let active = &mut self.calls[id];
        let Some(paced) = &active.paced else { return false };
        let (gateway, calls) = &mut self.gateways[paced.gateway];
        let engine = &mut gateway.engine;
        let retries = paced.throttle.is_some_and(|throttle| {
            active.verdict = Some(engine.verdict_on(paced.ticket, &throttle));
            engine.failed(
                self.now,
                paced.ticket,
                &AttemptFailure::Throttled(throttle),
                &paced.headers,
            )
        });
        match retries {
            true => drop(calls.insert(paced.ticket, id)),
            false => engine.settle(self.now, paced.ticket, &Outcome::default()),
        }
        self.poll_gateways();
        retries
    }

    pub(super) fn gateway_sees_beginning(&mut self, id: CallId) {
        let Some(active) = self.calls.get(id) else { return };
        let Some(paced) = &active.paced else { return };
        let (gateway, _) = &mut self.gateways[paced.gateway];
        let read_at = if active.call.stream { ReadAt::Admission } else { ReadAt::End };
        gateway.engine.accepted(self.now, paced.ticket, &paced.headers, read_at);
        gateway.note_cached(active.left_at, &active.call, active.provider);
        gateway.engine.began(self.now, paced.ticket, active.tokens);
        if active.call.stream {
            self.poll_gateways();
        }
    }

    pub(super) fn gateway_sees_output(&mut self, id: CallId) {
        let active = &self.calls[id];
        if let Some(paced) = active.paced.as_ref().filter(|_| active.call.stream) {
            let (gateway, _) = &mut self.gateways[paced.gateway];
            gateway.engine.generated(self.now, paced.ticket, active.tokens.output);
            self.poll_gateways();
        }
    }

    pub(super) fn gateway_sees_end(&mut self, id: CallId) {
        if !self.calls[id].call.stream {
            self.gateway_sees_beginning(id);
        }
        let active = &self.calls[id];
        if let Some(paced) = &active.paced {
            let outcome = Outcome { tokens: active.tokens, measured: true, ..Outcome::default() };
            self.gateways[paced.gateway].0.engine.settle(self.now, paced.ticket, &outcome);
            self.poll_gateways();
        }
    }
}
