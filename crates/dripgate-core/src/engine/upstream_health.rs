//! What an attempt that is not tried again says of its upstream's health. Server errors, broken
//! connections and silence count against it, so that later requests go elsewhere.

use std::time::Duration;

use super::Engine;
use super::attempt::Attempt;
use crate::ids::{Ticket, UpstreamPoolId};
use crate::time::Time;
use crate::upstream::STREAM_HEAD_DUE;

/// A caller who leaves a reply that has generated nothing for this long has probably met a stall.
const STALL: Duration = Duration::from_secs(8);
/// An unstreamed reply is overdue when it has also taken this many times as long as similar ones.
const USUAL_DURATIONS: u32 = 4;
/// The operator hears of an unstreamed reply only when even a model this slow would have reached `max_tokens`.
const SLOWEST_PER_TOKEN: Duration = Duration::from_millis(50);
/// A caller who leaves sooner than this has not waited for the upstream at all.
const LEAST_PATIENCE: Duration = Duration::from_millis(200);

impl Engine {
    /// The upstream has answered with a server error, or the connection has broken. Call this before
    /// the request is settled.
    pub fn upstream_erred(&mut self, now: Time, ticket: Ticket) {
        let state = self.requests.get_mut(ticket);
        let Some(attempt) = state.and_then(|state| state.attempt.as_mut()) else { return };
        let Some(pool) = attempt.upstream_pool() else { return };
        if attempt.is_counted_as_error {
            return;
        }
        attempt.is_counted_as_error = true;
        self.flows.upstreams.pools[pool].on_error(now, attempt.evidence(), attempt.stage());
    }

    /// The upstream has answered that the request is at fault. That is a reply all the same, so a
    /// cold start need not wait for one that is served.
    pub fn upstream_rejected(&mut self, now: Time, ticket: Ticket) {
        let Some(state) = self.requests.get(ticket) else { return };
        let Some(pool) = state.attempt.as_ref().and_then(Attempt::upstream_pool) else { return };
        let has_backlog = self.queue.has_backlog(state.flow);
        let workspace = self.flows.workspace(state.flow);
        self.flows.upstreams.pools[pool].on_rejected(now, workspace, has_backlog);
    }

    /// The caller has hung up, which may be because the upstream hangs. Call this before the request is
    /// settled.
    pub fn caller_left(&mut self, now: Time, ticket: Ticket) {
        let attempt = self.requests.get(ticket).and_then(|state| state.attempt.as_ref());
        let Some(attempt) = attempt else { return };
        if !attempt.is_accepted
            && let Some(pool) = attempt.upstream_pool()
        {
            let (_, account) = self.flows.upstreams.pool_and_account(pool);
            account.on_abandoned(now, attempt.sent_at);
        }
        if attempt.is_accepted && now - attempt.last_progress_at >= STALL {
            self.upstream_erred(now, ticket);
        } else if now - attempt.sent_at >= LEAST_PATIENCE {
            let has_waited_long = now - attempt.sent_at >= STREAM_HEAD_DUE;
            let is_reported = now >= self.reported_overdue_at(ticket);
            if let Some(pool) =
                self.count_silence(now, ticket).filter(|_| has_waited_long && !is_reported)
            {
                self.flows.upstreams.pools[pool].on_overdue(now);
            }
        }
    }

    /// Starts to watch for the answer to an attempt that has just been sent.
    pub(super) fn await_answer(&mut self, now: Time, ticket: Ticket) {
        let state = &self.requests[ticket];
        let Some(attempt) = state.attempt.as_ref().filter(|attempt| attempt.upstream.is_some())
        else {
            return;
        };
        let usual = attempt.demand.duration;
        let due = if state.request.is_stream {
            now + STREAM_HEAD_DUE
        } else if self.knows_when_due(ticket) {
            now + STREAM_HEAD_DUE + usual.saturating_mul(USUAL_DURATIONS)
        } else {
            self.reported_overdue_at(ticket)
        };
        self.watch_until(due, ticket);
    }

    /// Until similar replies have shown how long an unstreamed one takes, its silence moves no traffic.
    fn knows_when_due(&self, ticket: Ticket) -> bool {
        let state = &self.requests[ticket];
        state.request.is_stream
            || state.attempt.as_ref().is_some_and(|attempt| !attempt.demand.duration.is_zero())
    }

    fn watch_until(&mut self, due: Time, ticket: Ticket) {
        if let Some(attempt) = &mut self.requests[ticket].attempt {
            attempt.answer_due = Some(due);
            self.unanswered.insert((due, ticket));
        }
    }

    /// When the operator hears that an attempt has no answer. A suspicion is enough to move traffic away,
    /// but an alert waits until even the longest answer should have come.
    fn reported_overdue_at(&self, ticket: Ticket) -> Time {
        let state = &self.requests[ticket];
        let Some(attempt) = &state.attempt else { return Time::NEVER };
        let tokens = if state.request.is_stream { 0 } else { state.request.max_tokens };
        attempt.sent_at
            + STREAM_HEAD_DUE
            + SLOWEST_PER_TOKEN.saturating_mul(tokens.try_into().unwrap_or(u32::MAX))
    }

    /// Counts the answers that have become overdue. Silence matters only when a request is checked, so it
    /// needs no timer of its own.
    pub(super) fn count_overdue_answers(&mut self, now: Time) {
        while let Some(&(due, ticket)) = self.unanswered.first()
            && due <= now
        {
            self.unanswered.pop_first();
            let Some(pool) = self.silent_pool(ticket) else { continue };
            if self.knows_when_due(ticket) {
                self.count_silence(due, ticket);
            }
            match self.reported_overdue_at(ticket) {
                later if later > due => self.watch_until(later, ticket),
                _ => self.flows.upstreams.pools[pool].on_overdue(due),
            }
        }
    }

    /// Returns the pool of an attempt that has no answer, unless a later one has been accepted there.
    fn silent_pool(&self, ticket: Ticket) -> Option<UpstreamPoolId> {
        let attempt = self.requests.get(ticket)?.attempt.as_ref()?;
        let pool = attempt.upstream_pool()?;
        let latest_accepted = self.flows.upstreams.pools[pool].latest_accepted;
        (!attempt.is_accepted && latest_accepted <= Some(attempt.sent_at)).then_some(pool)
    }

    /// Counts a silent attempt as an error, and returns the pool against which it has counted.
    fn count_silence(&mut self, now: Time, ticket: Ticket) -> Option<UpstreamPoolId> {
        let pool = self.silent_pool(ticket)?;
        let charge = self.requests[ticket].attempt.as_mut()?.upstream.as_mut()?;
        charge.expect_no_output(&mut self.flows.upstreams);
        self.upstream_erred(now, ticket);
        Some(pool)
    }
}
