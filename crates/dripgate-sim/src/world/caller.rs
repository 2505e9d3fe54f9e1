//! A call's life on the callers' side of the network.

use dripgate_core::{Levels, Snapshot, Throttle, Ticket, Time, Tokens, Verdict};
use dripgate_pacer::PacedRequest;

use super::{Event, Simulation};
use crate::client::Advice;
use crate::provider::Route;
use crate::traffic::{Call, CallId};

pub(super) struct CallState {
    pub call: Call,
    group: Option<usize>,
    pub began: Time,
    retries: u32,
    /// What last refused or delayed it.
    pub verdict: Option<Verdict>,
    pub left_at: Time,
    pub provider: usize,
    pub at_provider: Option<(Route, Ticket)>,
    pub admitted_at: Time,
    /// What the provider charges it, with the output generated so far.
    pub tokens: Tokens,
    /// The refusal that is on its way back.
    pub advice: Option<Advice>,
    pub paced: Option<Box<Paced>>,
}

/// An attempt that passes a gateway, and what the provider's reply shows to that gateway.
pub(super) struct Paced {
    pub gateway: usize,
    pub request: PacedRequest,
    /// At admission, for an unstreamed reply.
    pub levels: Levels,
    pub headers: Snapshot,
    pub throttle: Option<Throttle>,
}

impl Paced {
    pub fn new(gateway: usize, request: PacedRequest) -> Paced {
        Paced {
            gateway,
            request,
            levels: Levels::default(),
            headers: Snapshot::default(),
            throttle: None,
        }
    }
}

impl Simulation<'_> {
    pub(super) fn open(&mut self, call: Call, group: Option<usize>) -> CallId {
        self.report.workspaces[call.workspace].requests += 1;
        self.report.timeline.open.offered += 1;
        self.calls.insert(CallState {
            call,
            group,
            began: self.now,
            retries: 0,
            verdict: None,
            left_at: self.now,
            provider: 0,
            at_provider: None,
            admitted_at: self.now,
            tokens: Tokens::default(),
            advice: None,
            paced: None,
        })
    }

    pub(super) fn next_of_group(&mut self, group: usize) {
        if self.now < self.measured.end
            && let Some(call) = self.worker_groups[group].calls.next()
        {
            let id = self.open(call, Some(group));
            self.schedule(self.now, Event::Attempt, id);
        }
    }

    pub(super) fn attempt(&mut self, id: CallId) {
        match self.gateways.is_empty()
            || self.setup.workspaces[self.calls[id].call.workspace].bypasses
        {
            true => self.leave(id),
            false => self.submit_to_gateway(id),
        }
    }

    pub(super) fn refusal_returns(&mut self, id: CallId) {
        if !self.gateway_retries(id)
            && let Some(advice) = self.calls[id].advice.take()
        {
            self.caller_is_refused(id, advice);
        }
    }

    pub(super) fn caller_is_refused(&mut self, id: CallId, advice: Advice) {
        let active = &mut self.calls[id];
        match self.strategy.retry_at(self.now, active.retries, advice, &mut self.rng) {
            Some(at) => {
                active.retries += 1;
                self.schedule(at, Event::Attempt, id);
            }
            None => {
                self.report.workspaces[active.call.workspace].failed += 1;
                self.report.timeline.open.failed += 1;
                self.end(id);
            }
        }
    }

    pub(super) fn end(&mut self, id: CallId) {
        let Some(CallState { group, verdict, .. }) = self.calls.remove(id) else { return };
        if let Some(Verdict { cause, limit, .. }) = verdict {
            *self.report.held_by.entry((cause, limit)).or_default() += 1;
        }
        if let Some(group) = group {
            self.next_of_group(group);
        }
    }
}
