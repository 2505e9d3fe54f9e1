//! What one attempt has taken from the mirror of its upstream.

use super::Upstreams;
use super::send_log::SendPoint;
use crate::demand::Demand;
use crate::ids::{ScopeId, UpstreamPoolId};
use crate::meter::{Load, Meter};
use crate::reservation::Reservation;
use crate::time::Time;

/// An attempt's debits and slot at one upstream pool, from its sending until it is released.
#[derive(Debug)]
pub(crate) struct UpstreamCharge {
    pub pool: UpstreamPoolId,
    pub sent: SendPoint,
    /// How many other requests of the account were in flight when this one was sent.
    pub others_in_flight: u32,
    /// How the pool's input quota counts the request.
    pub reservation: Reservation,
    workspace: ScopeId,
    debited: Load,
    /// The output that is still expected of the request.
    expected_output: i64,
    /// The `max_tokens` that the pool's quota reserves for the request.
    reserved: i64,
    has_slot: bool,
}

impl UpstreamCharge {
    pub fn admit(
        upstreams: &mut Upstreams,
        id: UpstreamPoolId,
        now: Time,
        demand: &Demand,
    ) -> UpstreamCharge {
        let (pool, account) = upstreams.pool_and_account(id);
        let at_pool = Demand { load: demand.load_at(id), ..*demand };
        let prompt = pool.first_debit(now, &at_pool).with(Meter::Output, 0);
        let debited = pool.reservation.while_running(prompt, demand.max_tokens);
        let charge = UpstreamCharge {
            pool: id,
            sent: pool.on_sent(now, account, demand, debited),
            others_in_flight: account.slots.taken,
            reservation: pool.reservation,
            workspace: demand.workspace,
            debited,
            expected_output: demand.load[Meter::Output],
            reserved: if pool.reservation == Reservation::None { 0 } else { demand.max_tokens },
            has_slot: !demand.uses_no_tokens,
        };
        pool.expected_output += charge.expected_output;
        pool.reserved += charge.reserved;
        if charge.has_slot {
            account.on_sent(now, demand);
        }
        charge
    }

    /// Debits or refunds whatever brings the attempt's debit to `total`.
    pub fn set_debit(&mut self, upstreams: &mut Upstreams, now: Time, total: Load) {
        let change = total.minus(self.debited);
        self.debited = total;
        if change != Load::default() {
            let (pool, account) = upstreams.pool_and_account(self.pool);
            pool.correct(now, account, &self.sent, change);
        }
    }

    /// Debits `tokens` of output that have just been generated, and so are no longer expected.
    pub fn add_output(&mut self, upstreams: &mut Upstreams, now: Time, tokens: i64) {
        let (pool, account) = upstreams.pool_and_account(self.pool);
        self.debited[Meter::Output] += tokens;
        pool.on_output(now, account, tokens);
        let no_longer_expected = tokens.min(self.expected_output);
        self.expected_output -= no_longer_expected;
        pool.expected_output -= no_longer_expected;
    }

    /// The upstream has been silent for too long, so no output is expected of the attempt any more.
    pub fn expect_no_output(&mut self, upstreams: &mut Upstreams) {
        upstreams.pools[self.pool].expected_output -= std::mem::take(&mut self.expected_output);
    }

    /// Sets the debit of an attempt that failed without a reply. It has probably used no tokens, and
    /// an upstream that is serving nobody has not counted the request either.
    pub fn end_in_error(&mut self, upstreams: &mut Upstreams, now: Time) {
        let is_counted = upstreams.pools[self.pool].was_serving_at(self.sent.at);
        self.set_debit(upstreams, now, Load::default().with(Meter::Requests, is_counted.into()));
    }

    /// Sets the debit of an attempt that was not accepted, and is estimated to have used `total`.
    /// Nothing has confirmed its prompt, so the debit does not rise, and the mirror is put in doubt.
    pub fn end_unanswered(&mut self, upstreams: &mut Upstreams, now: Time, total: Load) {
        let input = total[Meter::Input].min(self.debited[Meter::Input]);
        self.set_debit(upstreams, now, total.with(Meter::Input, input));
        upstreams.pools[self.pool].mirror.on_unconfirmed_debit(now, total);
    }

    /// Gives up the attempt's slot and what is expected or reserved for it. Its debits stay.
    pub fn release(&self, upstreams: &mut Upstreams) {
        let (pool, account) = upstreams.pool_and_account(self.pool);
        pool.expected_output -= self.expected_output;
        pool.reserved -= self.reserved;
        pool.on_ended(self.workspace, self.sent.at);
        if self.has_slot {
            account.slots.release();
        }
    }
}
