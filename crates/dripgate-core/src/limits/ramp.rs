//! The acceleration limit: a minute may use one step more than the busiest recent minute.

use std::collections::VecDeque;

use crate::meter::{Meter, signed};
use crate::policy::RampPolicy;
use crate::time::Time;
use crate::verdict::{Obstacle, Rule, ScopeKind};
use crate::view::RampView;

/// Use by clock minute, for one pool's input or output.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ramp {
    /// Minute numbers and their use, oldest first.
    pub minutes: VecDeque<(u64, u64)>,
    /// The minute of the latest admission.
    pub last_admitted: Option<u64>,
}

impl Ramp {
    /// The ramp that had used `minutes` by `then`.
    pub fn resumed(then: Time, minutes: &[(u64, u64)]) -> Ramp {
        let past = minutes.iter().copied().filter(|&(number, _)| number <= then.minute());
        let minutes: VecDeque<_> = past.collect();
        Ramp { last_admitted: minutes.back().map(|&(number, _)| number), minutes }
    }

    /// `cost` is what must still fit in this minute, under a rate limit of `limit`.
    pub fn check(
        &self,
        now: Time,
        policy: &RampPolicy,
        meter: Meter,
        limit: Option<u64>,
        cost: u64,
    ) -> Option<Obstacle> {
        let minute = now.minute();
        // Without this, a request larger than the allowance could never raise it.
        if self.last_admitted != Some(minute) {
            return None;
        }
        let RampView { allowed, used } = self.view(now, policy, limit)?;
        if used.saturating_add(cost) <= allowed {
            return None;
        }
        let next = self.allowance(minute + 1, policy, limit)?.min(limit.unwrap_or(u64::MAX));
        let rule = Rule::Ramp { meter, allowed, next };
        Some(Obstacle { scope: ScopeKind::Organization, rule, until: Some(now.next_minute()) })
    }

    /// `None` once the allowance has reached the rate limit.
    pub fn view(&self, now: Time, policy: &RampPolicy, limit: Option<u64>) -> Option<RampView> {
        let allowed = self.allowance(now.minute(), policy, limit)?;
        (allowed < limit.unwrap_or(u64::MAX))
            .then(|| RampView { allowed, used: self.used(now.minute()) })
    }

    fn allowance(&self, minute: u64, policy: &RampPolicy, limit: Option<u64>) -> Option<u64> {
        let (start, step) = (policy.start.resolve(limit)?, policy.step.resolve(limit)?);
        Some(start.max(self.peak_before(minute, policy).saturating_add(step)))
    }

    /// Adds to, or with a negative amount corrects, the use of the minute that holds `at`.
    pub fn add(&mut self, at: Time, policy: &RampPolicy, amount: i64) {
        if amount == 0 {
            return;
        }
        let minute = at.minute();
        let place = self.minutes.partition_point(|&(number, _)| number < minute);
        match self.minutes.get_mut(place) {
            Some((number, used)) if *number == minute => *used = used.saturating_add_signed(amount),
            _ => self.minutes.insert(place, (minute, amount.max(0).unsigned_abs())),
        }
        let oldest = minute.saturating_sub(policy.minutes());
        while self.minutes.front().is_some_and(|&(number, _)| number < oldest) {
            self.minutes.pop_front();
        }
    }

    /// Takes on a fleet's use of one minute.
    pub fn set(&mut self, minute: u64, used: u64, policy: &RampPolicy) {
        self.add(Time::start_of_minute(minute), policy, signed(used) - signed(self.used(minute)));
    }

    fn used(&self, minute: u64) -> u64 {
        self.minutes.iter().rfind(|&&(number, _)| number == minute).map_or(0, |&(_, used)| used)
    }

    fn peak_before(&self, minute: u64, policy: &RampPolicy) -> u64 {
        let window = minute.saturating_sub(policy.minutes())..minute;
        let recent = self.minutes.iter().filter(|(number, _)| window.contains(number));
        recent.map(|&(_, used)| used).max().unwrap_or(0)
    }
}
