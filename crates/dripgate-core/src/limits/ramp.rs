//! The ramp limit, which the provider also calls the acceleration limit.
//!
//! A clock minute may use `max(start, busiest completed minute within the window + step)`, for input
//! and for output apart. The limit stops binding once that allowance reaches the rate limit. The
//! first request of a minute always passes, since a request that is larger than the allowance could
//! otherwise never raise it. Input counts in the minute of its admission, and output in the minute
//! in which it is generated.

use std::collections::VecDeque;

use super::Question;
use crate::fleet::{Cell, Term};
use crate::meter::{Load, Meter, PerMeter, signed};
use crate::policy::RampPolicy;
use crate::saved::{MinuteUse, SavedState};
use crate::time::Time;
use crate::verdict::{Longest, Rule};
use crate::view::RampView;

/// The ramp limit of one scope for one pool.
#[derive(Debug, Default)]
pub(crate) struct RampLimit {
    input: History,
    output: History,
    /// The minute of the latest admission.
    last_admitted: Option<u64>,
    /// The rate limits, of which the policy's shares are taken and at which the ramp ends.
    pub rate_limits: PerMeter<Option<u64>>,
}

/// The use of one meter by clock minute, oldest first.
#[derive(Debug, Default)]
struct History(VecDeque<MinuteUse>);

impl RampLimit {
    /// The meters that have a ramp.
    pub const METERS: [Meter; 2] = [Meter::Input, Meter::Output];

    pub fn check(&self, question: &Question, found: &mut Longest) {
        let now = question.now;
        let Some(policy) = &question.policy.ramp else { return };
        if self.last_admitted != Some(now.minute()) {
            return;
        }
        for meter in RampLimit::METERS {
            let Some(RampView { allowed, used }) = self.view(now, policy, meter) else { continue };
            if used.saturating_add(question.demand.cost(meter).unsigned_abs()) <= allowed {
                continue;
            }
            let Some(next) = self.allowance(now.minute() + 1, policy, meter) else { continue };
            let next = next.min(self.rate_limits[meter].unwrap_or(u64::MAX));
            let rule = Rule::Ramp { meter, allowed, next };
            found.add(question.obstacle(rule, Some(now.next_minute())));
        }
    }

    pub fn terms(&self, question: &Question, terms: &mut Vec<Term<Cell>>) {
        let Question { now, scope, pool, demand, .. } = *question;
        let Some(policy) = &question.policy.ramp else { return };
        let cell = |meter| Cell::Ramp { scope, pool, meter, minute: now.minute() };
        let mut most_requests = None;
        for meter in RampLimit::METERS {
            let mut most = None;
            if let Some(view) = self.view(now, policy, meter) {
                let room = i128::from(view.allowed) - i128::from(demand.cost(meter));
                if i128::from(view.used) <= room {
                    most = question.enforced(room);
                } else {
                    // The request passed here only as the first of its minute, so it must be the
                    // first of the whole fleet.
                    most_requests = question.enforced(0);
                }
            }
            let amount = if meter == Meter::Output { 0 } else { demand.load[meter] };
            terms.push(Term::new(cell(meter), amount, most));
        }
        terms.push(Term::new(cell(Meter::Requests), 1, most_requests));
    }

    /// Counts `load` for a request that was `admitted` at that time. A negative load corrects it.
    pub fn debit(&mut self, now: Time, admitted: Time, policy: &RampPolicy, load: Load) {
        self.input.add(admitted.minute(), policy, load[Meter::Input]);
        self.output.add(now.minute(), policy, load[Meter::Output]);
        if load[Meter::Requests] > 0 {
            self.last_admitted = Some(now.minute());
        }
    }

    /// Takes on what a whole fleet has `used` of `meter` in one minute.
    pub fn adopt(&mut self, now: Time, policy: &RampPolicy, meter: Meter, fleet: MinuteUse) {
        match meter {
            Meter::Input => self.input.set(policy, fleet),
            Meter::Output => self.output.set(policy, fleet),
            Meter::Requests if fleet.minute == now.minute() => {
                self.last_admitted = (fleet.used > 0).then_some(fleet.minute);
            }
            Meter::Requests | Meter::TotalInput => {}
        }
    }

    /// The current minute. Returns `None` once the allowance has reached the rate limit.
    pub fn view(&self, now: Time, policy: &RampPolicy, meter: Meter) -> Option<RampView> {
        let allowed = self.allowance(now.minute(), policy, meter)?;
        if allowed >= self.rate_limits[meter].unwrap_or(u64::MAX) {
            return None;
        }
        Some(RampView { allowed, used: self.history(meter)?.used(now.minute()) })
    }

    pub fn save(&self, state: &mut SavedState) {
        state.input_ramp = self.input.0.iter().copied().collect();
        state.output_ramp = self.output.0.iter().copied().collect();
    }

    /// Takes on the saved history. Minutes after `at` come from a clock that was ahead.
    pub fn restore(&mut self, at: Time, state: &SavedState) {
        let until_then = |saved: &[MinuteUse]| {
            History(saved.iter().copied().filter(|past| past.minute <= at.minute()).collect())
        };
        self.input = until_then(&state.input_ramp);
        self.output = until_then(&state.output_ramp);
        let latest = |history: &History| history.0.back().map(|past| past.minute);
        self.last_admitted = latest(&self.input).max(latest(&self.output));
    }

    fn allowance(&self, minute: u64, policy: &RampPolicy, meter: Meter) -> Option<u64> {
        let start = policy.start.resolve(self.rate_limits[meter])?;
        let step = policy.step.resolve(self.rate_limits[meter])?;
        let peak = self.history(meter)?.peak_before(minute, policy);
        Some(start.max(peak.saturating_add(step)))
    }

    fn history(&self, meter: Meter) -> Option<&History> {
        match meter {
            Meter::Input => Some(&self.input),
            Meter::Output => Some(&self.output),
            Meter::Requests | Meter::TotalInput => None,
        }
    }
}

impl History {
    fn add(&mut self, minute: u64, policy: &RampPolicy, amount: i64) {
        if amount == 0 {
            return;
        }
        let position = self.0.partition_point(|past| past.minute < minute);
        match self.0.get_mut(position) {
            Some(past) if past.minute == minute => {
                past.used = past.used.saturating_add_signed(amount)
            }
            _ => self.0.insert(position, MinuteUse { minute, used: amount.max(0).unsigned_abs() }),
        }
        let oldest = minute.saturating_sub(policy.minutes());
        while self.0.front().is_some_and(|past| past.minute < oldest) {
            self.0.pop_front();
        }
    }

    fn set(&mut self, policy: &RampPolicy, MinuteUse { minute, used }: MinuteUse) {
        self.add(minute, policy, signed(used) - signed(self.used(minute)));
    }

    fn used(&self, minute: u64) -> u64 {
        self.0.iter().rfind(|past| past.minute == minute).map_or(0, |past| past.used)
    }

    fn peak_before(&self, minute: u64, policy: &RampPolicy) -> u64 {
        let window = minute.saturating_sub(policy.minutes())..minute;
        let recent = self.0.iter().filter(|past| window.contains(&past.minute));
        recent.map(|past| past.used).max().unwrap_or(0)
    }
}
