//! A call's passage through a gateway. The pacer makes every decision. This file only carries to it
//! what a reply would carry, and carries its answers back.

use dripgate_core::{AttemptFailure, ReadAt, Time};
use dripgate_pacer::{Ending, ReplyProgress, Step};
use dripgate_wire::error::Speaker;
use dripgate_wire::usage::Usage;
use http::StatusCode;
use rand::RngExt;

use super::Simulation;
use super::caller::Paced;
use crate::client::Advice;
use crate::setup::Balancer;
use crate::traffic::CallId;

impl Simulation<'_> {
    fn choose_gateway(&mut self) -> usize {
        let count = self.gateways.len();
        if count == 1 {
            return 0;
        }
        let first = self.rng.random_range(0..count);
        match self.setup.balancer {
            Balancer::Random => first,
            Balancer::LeastConnections => {
                let in_turn = (first..count).chain(0..first);
                in_turn.min_by_key(|&number| self.gateways[number].open_requests()).unwrap_or(first)
            }
        }
    }

    pub(super) fn submit_to_gateway(&mut self, id: CallId) {
        let number = self.choose_gateway();
        let error = self.rng.random_range(self.setup.estimate.clone());
        let gateway = &mut self.gateways[number];
        let mut request = gateway.open(self.now, &self.calls[id].call, error);
        let step = gateway.pacer.submit(self.now, &mut request);
        self.calls[id].paced = Some(Box::new(Paced::new(number, request)));
        self.take_step(id, step);
        self.poll_gateways();
    }

    pub(super) fn poll_gateways(&mut self) {
        self.gateways_wake = Time::NEVER;
        for number in 0..self.gateways.len() {
            while let Some((ticket, decision)) = self.gateways[number].pacer.poll(self.now) {
                let gateway = &mut self.gateways[number];
                let Some(id) = gateway.waiting.remove(ticket) else { continue };
                let Some(paced) = &mut self.calls[id].paced else { continue };
                let step = gateway.pacer.decided(self.now, &mut paced.request, decision);
                self.take_step(id, step);
            }
            let deadline = self.gateways[number].pacer.next_deadline();
            self.gateways_wake = self.gateways_wake.min(deadline.unwrap_or(Time::NEVER));
        }
    }

    fn take_step(&mut self, id: CallId, step: Step) {
        let active = &mut self.calls[id];
        let Some(paced) = &active.paced else { return };
        let gateway = &mut self.gateways[paced.gateway];
        match step {
            Step::Wait => {
                gateway.waiting.insert(paced.request.ticket(), id);
            }
            Step::Send => {
                active.provider = gateway.provider_of(&paced.request);
                self.leave(id);
            }
            Step::Refuse(obstacle) => {
                let advice =
                    Advice::of(&paced.request.refusal(self.now, &obstacle, Speaker::Gateway));
                self.finish_at_gateway(id, Ending::Refused(obstacle));
                self.caller_is_refused(id, advice);
            }
            Step::NoUpstream => {
                self.finish_at_gateway(id, Ending::Error(StatusCode::NOT_FOUND));
                self.caller_is_refused(id, Advice { retry: false, wait: None });
            }
        }
    }

    /// Hands a provider's refusal to the gateway, and says whether the gateway will try again.
    pub(super) fn gateway_retries(&mut self, id: CallId) -> bool {
        let Some(paced) = &mut self.calls[id].paced else { return false };
        let pacer = &mut self.gateways[paced.gateway].pacer;
        match paced.throttle.map(AttemptFailure::Throttled) {
            Some(failure)
                if pacer.attempt_failed(self.now, &mut paced.request, &failure, &paced.headers) =>
            {
                self.take_step(id, Step::Wait);
            }
            Some(_) => self.finish_at_gateway(id, Ending::Throttled),
            None => self.finish_at_gateway(id, Ending::Error(StatusCode::BAD_REQUEST)),
        }
        let retries = self.calls[id].paced.is_some();
        self.poll_gateways();
        retries
    }

    pub(super) fn gateway_sees_stream_begin(&mut self, id: CallId) {
        let Some(active) = self.calls.get_mut(id) else { return };
        let Some(paced) = &mut active.paced else { return };
        let pacer = &mut self.gateways[paced.gateway].pacer;
        pacer.accepted(self.now, &paced.request, &paced.headers, ReadAt::Admission);
        let prompt = Usage::of(active.tokens, 0);
        let progress =
            ReplyProgress { reported: Some(&prompt), output: 0, has_hidden_output: false };
        pacer.progressed(self.now, &mut paced.request, progress);
        self.poll_gateways();
    }

    pub(super) fn gateway_sees_output(&mut self, id: CallId) {
        let active = &mut self.calls[id];
        if let Some(paced) = &mut active.paced
            && active.call.stream
        {
            let progress = ReplyProgress {
                reported: None,
                output: active.tokens.output,
                has_hidden_output: false,
            };
            self.gateways[paced.gateway].pacer.progressed(self.now, &mut paced.request, progress);
            self.poll_gateways();
        }
    }

    pub(super) fn gateway_sees_end(&mut self, id: CallId) {
        let active = &self.calls[id];
        let Some(paced) = &active.paced else { return };
        if !active.call.stream {
            self.gateways[paced.gateway].pacer.accepted(
                self.now,
                &paced.request,
                &paced.headers,
                ReadAt::End,
            );
        }
        self.finish_at_gateway(id, Ending::Complete(Usage::of(active.tokens, 0)));
        self.poll_gateways();
    }

    fn finish_at_gateway(&mut self, id: CallId, ending: Ending) {
        let active = &mut self.calls[id];
        let Some(mut paced) = active.paced.take() else { return };
        self.gateways[paced.gateway].pacer.finish(self.now, &mut paced.request, ending);
        active.verdict = paced.request.history.verdict().or(active.verdict);
    }
}
