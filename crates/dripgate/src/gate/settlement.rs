//! A request that has been sent: what its reply shows, and what it costs in the end.

use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Outcome, ReadAt, Snapshot, Time, Tokens};
use dripgate_wire::usage::Usage;
use dripgate_wire::{price, speed};

use super::pass::Stage;
use super::state::State;
use super::{Pass, Route};
use crate::ledger::{Counts, Entry, Receipt, UsageKey};

/// How far a reply has come.
pub(super) struct Progress {
    sent_at: Time,
    reported: Option<Usage>,
    output: u64,
    is_hidden: bool,
}

impl Progress {
    pub fn new(sent_at: Time, is_hidden: bool) -> Progress {
        Progress { sent_at, reported: None, output: 0, is_hidden }
    }
}

impl Pass {
    /// The upstream has accepted the request, and its headers show `snapshot`.
    pub fn accepted(&self, snapshot: &Snapshot, read_at: ReadAt) {
        self.gate.locked(|state, now| state.engine.accepted(now, self.ticket, snapshot, read_at));
    }

    /// The reply has `reported` this usage so far, and has generated `output` tokens that could be
    /// seen. `is_hidden` says that it may be generating more.
    pub fn seen(&mut self, reported: Option<&Usage>, output: u64, is_hidden: bool) {
        if let Some(usage) = reported {
            self.begin(usage);
        }
        let Stage::Sent(progress) = &mut self.stage else { return };
        progress.is_hidden = is_hidden;
        if output > progress.output {
            progress.output = output;
            self.gate.locked(|state, now| {
                state.routes.touch(&self.route);
                state.engine.generated(now, self.ticket, output);
            });
        }
    }

    /// The first usage of a reply says how its prompt divides, and that its cache can be read.
    fn begin(&mut self, usage: &Usage) {
        let Stage::Sent(progress) = &mut self.stage else { return };
        let (sent_at, prompt) = (progress.sent_at, usage.tokens());
        let known = progress.reported.as_ref().map(Usage::tokens);
        if known != Some(prompt) {
            progress.reported = Some(usage.clone());
        }
        if known.is_some() {
            return;
        }
        let scope = self.exit().map_or(self.route.cache_scope, |exit| exit.cache_scope);
        self.gate.locked(|state, now| {
            // Reads must not be foreseen at an upstream that does not cache.
            if prompt.cache_read > 0 || prompt.cache_write > 0 {
                state.cache.record(sent_at, scope, &self.call.prompt);
            }
            state.engine.began(now, self.ticket, prompt);
        });
    }

    /// For how long it has been in flight.
    pub fn flight_time(&self) -> Option<Duration> {
        let Stage::Sent(progress) = &self.stage else { return None };
        Some(self.gate.clock.now() - progress.sent_at)
    }

    /// Ends with the usage that a whole reply reported.
    pub fn settle(&mut self, usage: &Usage) -> Receipt {
        self.begin(usage);
        self.charge(usage, true)
    }

    /// Ends with no tokens, as an error reply does.
    pub fn settle_free(&mut self) {
        drop(self.charge(&Usage::default(), false));
    }

    /// Ends a reply that was cut short, with what was [seen](Pass::seen) of it. Where output was
    /// hidden, it is charged what its time would have generated.
    pub fn settle_unfinished(&mut self) -> Receipt {
        let Stage::Sent(progress) = &self.stage else { return Receipt::default() };
        let mut output = progress.output;
        if progress.is_hidden {
            let likely = self.gate.locked(|state, now| {
                let usual = state.engine.likely_output(now, self.ticket);
                usual.unwrap_or_else(|| speed::output_in(now - progress.sent_at))
            });
            output = output.max(likely.min(self.call.most_output(self.model())));
        }
        let mut usage = progress.reported.clone().unwrap_or_else(|| self.foreseen());
        usage.raise_output_to(output);
        self.record.usage_estimated = !self.call.only_counts;
        self.charge(&usage, false)
    }

    fn charge(&mut self, usage: &Usage, measured: bool) -> Receipt {
        if !matches!(self.stage, Stage::Sent(_)) {
            return Receipt::default();
        }
        self.stage = Stage::Over;
        let nothing = Usage::default();
        let usage = if self.call.only_counts { &nothing } else { usage };
        let catalog = &self.route.tenant.config.catalog;
        self.record.tokens = usage.tokens();
        self.record.cost = price::cost(catalog, self.model(), usage, self.call.modifiers);

        let (entries, shared, is_busy) = self.gate.locked(|state, now| {
            let (tokens, entries) = self.apportion(state, now, usage);
            let outcome = Outcome { tokens, cost: self.record.cost, measured };
            let shared = state.settle(now, (&self.route, self.ticket), &outcome);
            (entries, shared, state.engine.in_flight() > 0)
        });
        let is_blank = self.record.tokens == Tokens::default() && usage.web_searches == 0;
        self.gate.scratch.iter().filter(|_| !is_blank).for_each(|scratch| scratch.record(&entries));
        let ledger = self.gate.ledger.as_ref().filter(|_| !is_blank);
        ledger.map(|ledger| ledger.record(entries, is_busy)).unwrap_or_default().and(shared)
    }

    /// Debits other pools for the passes that ran on their models. Returns the tokens that are
    /// left for the request's own pool, and a ledger entry for each pass.
    fn apportion(&self, state: &mut State, now: Time, usage: &Usage) -> (Tokens, Vec<Entry>) {
        let tenant = &self.route.tenant;
        let (catalog, served) = (&tenant.config.catalog, self.call.modifiers.as_served(usage));
        let month = state.roster.month(&mut state.engine, now, tenant.row);
        let entry = |route: &Route, counts| {
            let (org, workspace) = (tenant.org.clone(), tenant.workspace.clone());
            let account = UsageKey { org, workspace, model: route.model.clone() };
            Entry { account, minute: now.minute(), month, counts }
        };
        let (mut own, mut entries) = (Tokens::default(), Vec::with_capacity(1));
        for pass in usage.iterations() {
            let elsewhere = |name| state.route(now, &self.caller, name, self.call.kind());
            let route: Arc<Route> = pass.model.map_or_else(|| self.route.clone(), elsewhere);
            state.routes.touch(&route);
            if route.pool == self.route.pool {
                own = own + pass.tokens;
            } else {
                let counts_reads = catalog.model_or_unknown(&route.model).counts_cache_reads;
                state.engine.surcharge(now, route.flow, pass.tokens, counts_reads);
            }
            let cost = price::iteration_cost(catalog, self.model(), &pass, served);
            let (tokens, write_1h) = (pass.tokens, pass.write_1h);
            entries.push(entry(&route, Counts { tokens, write_1h, cost, ..Counts::default() }));
        }
        if let Some(first) = entries.first_mut() {
            let (web_searches, cost) = (usage.web_searches, price::tools_cost(usage));
            first.counts += Counts { requests: 1, web_searches, cost, ..Counts::default() };
        }
        (own, entries)
    }
}
