//! What is believed of the upstreams, all of it learned from their replies.
//!
//! An [`Account`] is one credential at one upstream. It has an [`UpstreamPool`] for each group of
//! models that share a quota there. Start with `belief`, which lists the beliefs about limits and
//! health, and the rules that all of them follow.

mod account;
mod belief;
mod cache_prediction;
mod charge;
mod choice;
mod cold_start;
mod failure;
mod health;
mod hidden_workspace_limit;
mod learned_concurrency;
mod learned_ramp;
mod learned_rate;
mod mirror;
mod mirrored_bucket;
mod pool;
mod send_log;
mod stated_limit;
mod unshown_limit;

use slotmap::SlotMap;

pub(crate) use self::account::Account;
pub(crate) use self::belief::{Evidence, PROBE_INTERVAL};
pub(crate) use self::charge::UpstreamCharge;
pub(crate) use self::choice::{Candidates, Choice, Precedence};
pub use self::failure::{AttemptFailure, Throttle};
pub(crate) use self::health::{ReplyStage, STREAM_HEAD_DUE};
pub use self::mirror::ReadAt;
pub(crate) use self::pool::{ThrottleReach, UpstreamPool};
use crate::ids::{AccountId, UpstreamPoolId};
use crate::meter::PerMeter;
use crate::time::Time;

#[derive(Debug, Default)]
pub(crate) struct Upstreams {
    pub accounts: SlotMap<AccountId, Account>,
    pub pools: SlotMap<UpstreamPoolId, UpstreamPool>,
}

impl Upstreams {
    pub fn pool_and_account(&mut self, id: UpstreamPoolId) -> (&mut UpstreamPool, &mut Account) {
        let pool = &mut self.pools[id];
        let account = &mut self.accounts[pool.account];
        (pool, account)
    }

    pub fn account_of(&self, id: UpstreamPoolId) -> &Account {
        &self.accounts[self.pools[id].account]
    }

    /// Brings `pools` up to `now`, and returns the sum of their known limits.
    pub fn refresh(&mut self, now: Time, pools: &[UpstreamPoolId]) -> PerMeter<Option<u64>> {
        let mut sum = PerMeter::<Option<u64>>::default();
        for &id in pools {
            let (pool, account) = self.pool_and_account(id);
            pool.advance(now, account);
            for (meter, &limit) in pool.mirror.limits().present() {
                sum[meter] = Some(limit.saturating_add(sum[meter].unwrap_or(0)));
            }
        }
        sum
    }
}
