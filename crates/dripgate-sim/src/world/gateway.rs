//! The gateway's part: the calls that the real one makes on the engine, in the same order.

use dripgate_core::{
    Certainty, Decision, Engine, FlowId, Outcome, PoolId, QueueLimits, ReadAt, Request, Setback,
    Ticket, Time, Tokens,
};
use dripgate_wire::refusal::{Speaker, Subject, refusal};
use rand::RngExt;
use slotmap::SecondaryMap;

use super::{CallId, World};
use crate::client::Advice;
use crate::provider::{SUBJECT, read_refusal};
use crate::setting::Setting;

pub(super) struct Gateway {
    engine: Engine,
    flows: Vec<FlowId>,
    calls: SecondaryMap<Ticket, CallId>,
}

impl Gateway {
    pub fn new(start: Time, setting: &Setting) -> Gateway {
        let mut engine = Engine::new(setting.seed, QueueLimits::default());
        let org = engine.add_org(setting.gateway.clone());
        let account = engine.add_account();
        let lane = engine.add_lane(account, Default::default());
        let flows = setting.teams.iter().map(|team| {
            let workspace = engine.add_workspace(org, team.policy.clone());
            engine.flow(start, workspace, PoolId(0), Some(lane))
        });
        Gateway { flows: flows.collect(), engine, calls: SecondaryMap::new() }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.engine.next_deadline()
    }
}

impl World<'_> {
    pub(super) fn submit_to_gateway(&mut self, id: CallId) {
        let active = &mut self.calls[id];
        let call = &active.call;
        let error = self.rng.random_range(self.setting.estimate.clone());
        let input = (call.input as f64 * error) as u64;
        let request = Request {
            tokens: Tokens { input, ..Tokens::default() },
            certainty: Certainty::Estimated { uncacheable: input },
            max_tokens: call.max_tokens,
            max_wait: self.setting.teams[call.team].max_wait,
            ..Request::default()
        };
        let flow = self.gateway.flows[call.team];
        let (ticket, decision) = self.gateway.engine.submit(self.now, flow, request);
        active.at_gateway = Some(ticket);
        self.gateway.calls.insert(ticket, id);
        if let Some(decision) = decision {
            self.follow(id, decision);
        }
    }

    pub(super) fn poll_gateway(&mut self) {
        while let Some((ticket, decision)) = self.gateway.engine.poll(self.now) {
            self.follow(self.gateway.calls[ticket], decision);
        }
    }

    fn follow(&mut self, id: CallId, decision: Decision) {
        match decision {
            Decision::Admitted(_) => self.leave(id),
            Decision::Refused(obstacle) => {
                let subject = Subject { speaker: Speaker::Gateway, ..SUBJECT };
                self.caller_is_refused(id, Advice::of(&refusal(&obstacle, self.now, &subject)));
            }
        }
    }

    pub(super) fn gateway_retries(&mut self, id: CallId) -> bool {
        let active = &self.calls[id];
        let (Some(ticket), Some(refusal)) = (active.at_gateway, &active.refusal) else {
            return false;
        };
        let engine = &mut self.gateway.engine;
        let Some(throttle) = read_refusal(refusal, &active.headers) else {
            engine.settle(self.now, ticket, &Outcome::default());
            return false;
        };
        engine.failed(self.now, ticket, &Setback::Throttled(throttle), &active.headers)
    }

    pub(super) fn gateway_sees_beginning(&mut self, id: CallId) {
        let Some(active) = self.calls.get(id) else { return };
        let Some(ticket) = active.at_gateway else { return };
        let read_at = if active.call.stream { ReadAt::Admission } else { ReadAt::End };
        self.gateway.engine.accepted(self.now, ticket, &active.headers, read_at);
        self.gateway.engine.began(self.now, ticket, active.tokens);
    }

    pub(super) fn gateway_sees_output(&mut self, id: CallId) {
        let active = &self.calls[id];
        if let Some(ticket) = active.at_gateway.filter(|_| active.call.stream) {
            self.gateway.engine.generated(self.now, ticket, active.tokens.output);
        }
    }

    pub(super) fn gateway_sees_end(&mut self, id: CallId) {
        if !self.calls[id].call.stream {
            self.gateway_sees_beginning(id);
        }
        let active = &self.calls[id];
        if let Some(ticket) = active.at_gateway {
            let outcome = Outcome { tokens: active.tokens, measured: true, ..Outcome::default() };
            self.gateway.engine.settle(self.now, ticket, &outcome);
        }
    }
}
